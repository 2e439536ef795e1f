use std::io;

use bytes::Bytes;
use http::Request;
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    task::{JoinHandle, JoinSet},
};

use super::{Provider, provider::request_to};
use crate::wire::Dialect;

/// A [`Provider`] on a loopback port, over HTTP/1. Dropping it closes the port and its connections.
#[derive(Debug)]
pub struct Server {
    url: String,
    task: JoinHandle<()>,
}

impl Provider {
    /// Serves the script on a free loopback port.
    ///
    /// # Errors
    ///
    /// If no port can be bound.
    pub async fn serve(&self) -> io::Result<Server> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        Ok(Server { url, task: tokio::spawn(accept(listener, self.clone())) })
    }
}

async fn accept(listener: TcpListener, provider: Provider) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        // Without it, only the timing would suffer.
        socket.set_nodelay(true).ok();
        let provider = provider.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let provider = provider.clone();
            let (head, body) = request.into_parts();
            async move {
                let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                provider.respond(Request::from_parts(head, body)).await
            }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

impl Server {
    /// The origin, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// As [`request`](super::request), addressed to this server.
    pub fn request(&self, dialect: Dialect, stream: bool) -> Request<Bytes> {
        request_to(&self.url, dialect, stream)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

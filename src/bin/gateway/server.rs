//! Accepts connections, drops those of slow clients, and drains the rest at the end.

use std::{
    convert::Infallible,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutWriter;
use tower_retry_hook::ModelError;

pub type Answer = Response<UnsyncBoxBody<Bytes, ModelError>>;

pub fn answer(status: StatusCode, kind: &'static str, body: String) -> Answer {
    let mut response =
        Response::new(Full::from(body).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub struct Server {
    pub listener: TcpListener,
    pub client_timeout: Duration,
    pub drain: Duration,
}

impl Server {
    pub async fn serve<F, Fut>(self, respond: F, stop: impl Future<Output = ()>)
    where
        F: Fn(Request<Incoming>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Answer> + Send + 'static,
    {
        let (mut stop, stopping) = (pin!(stop), watch::Sender::new(()));
        loop {
            let accepted = tokio::select! {
                () = &mut stop => break,
                accepted = self.listener.accept() => accepted,
            };
            match accepted {
                Ok((socket, _)) => {
                    tokio::spawn(converse(
                        socket,
                        respond.clone(),
                        self.client_timeout,
                        stopping.subscribe(),
                    ));
                }
                // Such as too many open files, which passes.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(self.listener);
        tracing::info!(connections = stopping.receiver_count(), "draining");
        stopping.send_replace(());
        if timeout(self.drain, stopping.closed()).await.is_err() {
            tracing::warn!(connections = stopping.receiver_count(), "cutting what is still open");
        }
    }
}

/// hyper drops the response's future or its body when the client leaves, and that ends the call.
async fn converse<Fut: Future<Output = Answer>>(
    mut socket: TcpStream,
    respond: impl Fn(Request<Incoming>) -> Fut,
    patience: Duration,
    mut stopping: watch::Receiver<()>,
) {
    // Tokens are small writes, and should not wait for each other.
    let _ = socket.set_nodelay(true);
    let is_old = AtomicBool::new(false);
    let ended = {
        let service = service_fn(|request: Request<Incoming>| {
            is_old.store(request.version() == Version::HTTP_10, Relaxed);
            let answer = respond(request);
            async { Ok::<_, Infallible>(answer.await) }
        });
        let mut writer = TimeoutWriter::new(&mut socket);
        writer.set_timeout(Some(patience));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(patience);
        let mut connection =
            pin!(builder.serve_connection(TokioIo::new(Box::pin(writer)), service));
        tokio::select! {
            ended = &mut connection => ended,
            _ = stopping.changed() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    let Err(error) = ended else { return };
    tracing::debug!(?error, "a connection broke");
    // In HTTP/1.0 a close is a clean end. A reset is none, but discards what the client has not read.
    if is_old.load(Relaxed) {
        sleep(Duration::from_millis(250)).await;
        let _ = socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO));
    }
}

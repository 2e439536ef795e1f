//! A Chat server in a process of its own, so that its work and memory are not the client's.

use std::{
    convert::Infallible,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use tokio::net::TcpSocket;
use tower_retry_hook::{Dialect, testing};

use super::work::{SAMPLES, event};

/// A child that is killed when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub struct Server {
    _process: Process,
    url: String,
}

impl Server {
    /// Each response has this many events, each an HTTP chunk. Then it `ends`, or hangs.
    ///
    /// They are sent as fast as the socket takes them, unless the request has `x-pause-ms`.
    pub fn start(events: usize, ends: bool) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["serve", &events.to_string(), &ends.to_string()]).stdout(Stdio::piped());
        let (mut process, mut url) = (command.spawn().unwrap(), String::new());
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut url).unwrap();
        Self { _process: Process(process), url: url.trim().to_owned() }
    }

    pub fn request(&self) -> http::Request<Bytes> {
        let mut request = testing::request(Dialect::Chat, true);
        *request.uri_mut() = self.url.parse().unwrap();
        request
    }
}

pub fn client() -> Client<HttpConnector, Full<Bytes>> {
    Client::builder(TokioExecutor::new()).build_http()
}

pub async fn serve(events: usize, ends: bool) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(4096).unwrap();
    println!("http://{}/v1/chat/completions", listener.local_addr().unwrap());
    let event = event(SAMPLES[0].1);
    while let Ok((socket, _)) = listener.accept().await {
        socket.set_nodelay(true).unwrap();
        let event = event.clone();
        let respond = service_fn(move |request: http::Request<Incoming>| {
            let pause = request.headers().get("x-pause-ms");
            let pause =
                pause.map(|ms| Duration::from_millis(ms.to_str().unwrap().parse().unwrap()));
            let events = stream::repeat(event.clone()).take(events).then(move |event| async move {
                if let Some(pause) = pause {
                    tokio::time::sleep(pause).await;
                }
                event
            });
            let end = stream::once(async move {
                if ends { SAMPLES[0].3.into() } else { std::future::pending().await }
            });
            let frames = events.chain(end).map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)));
            async {
                request.into_body().collect().await?;
                Ok::<_, hyper::Error>(http::Response::new(StreamBody::new(frames)))
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), respond));
    }
}

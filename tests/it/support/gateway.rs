//! The gateway's program, started on loopback.

use std::{io::Write, process::Stdio, time::Duration};

use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::TcpStream,
    process::{Child, ChildStderr, Command},
    time::timeout,
};

use super::*;

pub const LONG_ENOUGH: Duration = secs(30);

pub struct Gateway {
    pub process: Child,
    pub log: Option<Lines<BufReader<ChildStderr>>>,
    pub address: String,
}

/// A child inherits a signal that is ignored, as under `nohup` or `&`, but not one that is handled.
#[cfg(unix)]
fn handle_signals() {
    use signal_hook::{consts, flag};
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        flag::register(consts::SIGHUP, Default::default()).unwrap();
        flag::register_conditional_default(consts::SIGINT, std::sync::Arc::new(true.into()))
            .unwrap();
    });
}

pub fn program(flags: &str) -> Command {
    #[cfg(unix)]
    handle_signals();
    let mut command = Command::new(env!("CARGO_BIN_EXE_retry-gateway"));
    command.env_clear().stdout(Stdio::null()).kill_on_drop(true).args(flags.split_whitespace());
    command
}

/// The same, started by a shell that first runs `setup`.
pub fn program_after(setup: &str, flags: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args([
        "-c",
        &format!(r#"{setup} && exec "$0" "$@""#),
        env!("CARGO_BIN_EXE_retry-gateway"),
    ]);
    command.env_clear().stdout(Stdio::null()).kill_on_drop(true).args(flags.split_whitespace());
    command
}

pub fn file(name: &str, content: &str) -> String {
    let path = format!("{}/{}-{name}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    std::fs::File::create(&path).unwrap().write_all(content.as_bytes()).unwrap();
    path
}

impl Gateway {
    pub async fn start(upstream: &str, flags: &str) -> Self {
        Self::run(&mut program(flags), upstream).await
    }

    pub async fn run(command: &mut Command, upstream: &str) -> Self {
        command.args(["--listen", "127.0.0.1:0", "--backoff", "1ms"]);
        command.args(["--upstream", upstream].into_iter().filter(|_| !upstream.is_empty()));
        Self::spawn(command).await
    }

    pub async fn spawn(command: &mut Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = Some(BufReader::new(process.stderr.take().unwrap()).lines());
        let mut gateway = Self { process, log, address: String::new() };
        gateway.address = gateway.announced("listening on").await;
        gateway
    }

    pub async fn announced(&mut self, what: &str) -> String {
        self.line_with(what).await.rsplit("//").next().unwrap().trim_end_matches(['"', '}']).into()
    }

    pub async fn line_with(&mut self, text: &str) -> String {
        loop {
            let line = timeout(LONG_ENOUGH, self.log.as_mut().unwrap().next_line()).await;
            let line = line.unwrap().unwrap().unwrap();
            if line.contains(text) {
                return line;
            }
        }
    }

    pub async fn send(&self, request: ModelRequest) -> http::Response<hyper::body::Incoming> {
        let mut request = http::Request::from(request).map(Full::new);
        *request.uri_mut() =
            format!("http://{}{}", self.address, request.uri().path_and_query().unwrap())
                .parse()
                .unwrap();
        timeout(LONG_ENOUGH, client().request(request)).await.unwrap().unwrap()
    }

    /// Sends a streamed Chat request in this version of HTTP, and reads nothing.
    pub async fn send_raw(&self, version: &str) -> TcpStream {
        let (mut socket, body) =
            (TcpStream::connect(&self.address).await.unwrap(), chat().body().clone());
        let head = format!(
            "POST /v1/chat/completions HTTP/{version}\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        socket.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
        socket
    }

    pub async fn signal(&self, name: &str) {
        send_signal(&self.process, name).await;
    }
}

pub async fn send_signal(process: &Child, name: &str) {
    let kill = format!("kill -{name} {}", process.id().unwrap());
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
}

pub fn client() -> Client<HttpConnector, Full<bytes::Bytes>> {
    Client::builder(TokioExecutor::new()).build_http()
}

/// The body so far, and whether it ended cleanly.
pub async fn read(response: http::Response<hyper::body::Incoming>) -> (String, bool) {
    let (mut body, mut bytes) = (response.into_body(), Vec::new());
    let is_clean = loop {
        match timeout(LONG_ENOUGH, body.frame()).await.unwrap() {
            Some(Ok(frame)) => bytes.extend(frame.into_data().unwrap()),
            end => break end.is_none(),
        }
    };
    (String::from_utf8_lossy(&bytes).into(), is_clean)
}

/// A page of the admin listener.
pub async fn page(admin: &str, path: &str) -> String {
    let response = client().request(
        http::Request::get(format!("http://{admin}{path}")).body(Default::default()).unwrap(),
    );
    read(timeout(LONG_ENOUGH, response).await.unwrap().unwrap()).await.0
}

//! The gateway's memory under calls that wait, and past its budget.

use std::{
    convert::Infallible,
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::LazyLock,
    time::Duration,
};

use bytes::Bytes;
use futures::future::join_all;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{Instant, sleep},
};

use crate::common::{
    loopback::{Process, client},
    row,
};

const MIB: f64 = (1 << 20) as f64;

pub async fn report() {
    let gateway = Gateway::start("unlimited", "", 8).await;
    let statuses = gateway.send(2000, padded(400_000)).await;
    let failed: Vec<_> = statuses.iter().filter(|status| **status != Some(200)).collect();
    assert!(failed.is_empty(), "{failed:?}");
    row("gateway, 2,000 waiting calls of 400 KB, peak MiB", gateway.mebibytes("VmHWM"), None, None);
    sleep(Duration::from_secs(30)).await;
    let left = gateway.mebibytes("VmRSS");
    row(
        "gateway, the same 30 s after their end, MiB",
        left,
        None,
        Some(("under 100", left < 100.0)),
    );

    let gateway = Gateway::start("unlimited", "", 0).await;
    let numbers =
        format!(r#"{{"model":"small","messages":[],"ids":[{}1]}}"#, "1,".repeat(30_000_000));
    let size = numbers.len() as f64 / MIB;
    assert_eq!(gateway.send(1, numbers.into()).await, [Some(200)]);
    let peak = gateway.mebibytes("VmHWM");
    let target = Some(("3x its size or less", peak <= 3.0 * size));
    row("gateway, a request of 60 MB of numbers, peak MiB", peak, Some(size), target);

    let gateway = Gateway::start("1048576", "--max-buffered 256MiB", 8).await;
    let statuses = gateway.send(540, padded(5_000_000)).await;
    let count = |status| statuses.iter().filter(|other| **other == Some(status)).count();
    let lost = statuses.len() - count(200) - count(503);
    println!("ten budgets' worth of calls: {} answered, {} got the 503", count(200), count(503));
    let target = Some(("0", lost == 0 && count(200) >= 50));
    row("gateway, 10x its budget under ulimit -v 1 GiB, calls lost", lost as f64, None, target);

    for (calls, address_space) in [(100, "unlimited"), (1000, "1048576")] {
        let gateway =
            Gateway::start(address_space, "--max-buffered 64MiB --delivery complete", 0).await;
        let statuses = gateway.send(calls, r#"{"model":"small","stream":true}"#.into()).await;
        let count = |status| statuses.iter().filter(|other| **other == Some(status)).count();
        println!("{calls} held answers of 5 MB: {} whole, {} got the 503", count(200), count(503));
        let peak = gateway.mebibytes("VmHWM");
        let holds = peak < 250.0 && count(200) > 0 && count(200) + count(503) == calls;
        let work = format!("gateway, {calls} held answers of 5 MB in 64 MiB, peak MiB");
        row(&work, peak, None, Some(("under 250, each whole or refused", holds)));
    }
}

/// A Chat stream of 5 MB, in events of 350 bytes.
static LONG_ANSWER: LazyLock<Bytes> = LazyLock::new(|| {
    let event = format!(
        "data: {{\"id\":\"{}\",\"choices\":[{{\"delta\":{{\"content\":\"word \"}}}}]}}\n\n",
        "c".repeat(291)
    );
    (event.repeat(5_000_000 / event.len()) + "data: [DONE]\n\n").into()
});

fn padded(size: usize) -> Bytes {
    format!(
        r#"{{"model":"small","messages":[{{"role":"user","content":"{}"}}]}}"#,
        "w".repeat(size)
    )
    .into()
}

struct Gateway {
    process: Process,
    url: String,
}

impl Gateway {
    /// In front of a provider that tells calls to wait for its first `seconds`.
    async fn start(address_space: &str, flags: &str, seconds: u64) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let flags = format!(
            "--listen 127.0.0.1:0 --upstream http://{} --log-level error {flags}",
            socket.local_addr().unwrap()
        );
        tokio::spawn(provide(socket.listen(4096).unwrap(), seconds));
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit -v {address_space} && exec "$GATEWAY" {flags}"#)]);
        let (mut process, mut line) =
            (Process(shell.stderr(Stdio::piped()).spawn().unwrap()), String::new());
        BufReader::new(process.0.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self {
            process,
            url: format!("{}/v1/chat/completions", line.trim().rsplit(' ').next().unwrap()),
        }
    }

    /// The status of each call that got a whole response.
    async fn send(&self, calls: usize, body: Bytes) -> Vec<Option<u16>> {
        let client = client();
        let call = async |_| {
            let response = client
                .request(Request::post(&self.url).body(Full::new(body.clone())).unwrap())
                .await
                .ok()?;
            let status = response.status().as_u16();
            let body = response.collect().await.ok()?.to_bytes();
            (body.ends_with(b"}") || body == *LONG_ANSWER).then_some(status)
        };
        join_all((0..calls).map(call)).await
    }

    fn mebibytes(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }
}

async fn provide(listener: TcpListener, seconds: u64) {
    let back = Instant::now() + Duration::from_secs(seconds);
    let respond = move |request: Request<Incoming>| async move {
        let mut body = request.into_body();
        let mut streams = false;
        while let Some(Ok(frame)) = body.frame().await {
            streams |= frame.data_ref().is_some_and(|data| data.ends_with(br#""stream":true}"#));
        }
        let response = match Instant::now() < back {
            true => {
                Response::builder().status(503).header("retry-after", seconds).body(Full::default())
            }
            false if streams => Response::builder().body(Full::new(LONG_ANSWER.clone())),
            false => Response::builder()
                .body(Full::<Bytes>::from(r#"{"choices":[{"message":{"content":"Hi"}}]}"#)),
        };
        Ok::<_, Infallible>(response.unwrap())
    };
    while let Ok((socket, _)) = listener.accept().await {
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(respond)),
        );
    }
}

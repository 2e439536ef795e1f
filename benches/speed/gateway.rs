//! The gateway's CPU time beside nginx's, each with one worker and a log line for each call.

use std::{
    fs::{self, File},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Command,
    time::Duration,
};

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use serde_json::json;
use tokio::{task::JoinSet, time::sleep};

use crate::common::{
    loopback::{Process, Server, client},
    median, row,
    work::SAMPLES,
};

const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");

/// What each round sends: `streams` at once, each of which makes `calls` in a row.
struct Load {
    request: Request<Bytes>,
    streams: u32,
    calls: usize,
    events: usize,
}

pub async fn report() {
    let server = Server::start(50, true);
    let mut request = server.request();
    request.headers_mut().insert("x-pause-ms", 20.into());
    let (ours, peer) = compare(Load { request, streams: 100, calls: 1, events: 50 }).await;
    let target = ("1.25x or less", ours <= 1.25 * peer);
    row(
        "gateway beside nginx, CPU microseconds an event",
        ours / 50.0,
        Some(peer / 50.0),
        Some(target),
    );

    let server = Server::start(1, true);
    let request = server.request().map(|_| conversation());
    let (ours, peer) = compare(Load { request, streams: 4, calls: 100, events: 1 }).await;
    let target = ("2x or less", ours <= 2.0 * peer);
    row("gateway beside nginx, CPU microseconds a 400 KB request", ours, Some(peer), Some(target));
}

/// 400 KB in 200 turns, with the escapes of prose and code.
fn conversation() -> Bytes {
    let paragraph = "The keeper climbed the stairs at dusk, and wrote the weather in the log, as \
        he had on every evening since the early spring.\n\n    log.write(\"wind from the west\", 7);\n";
    let turn = |role| json!({"role": role, "content": paragraph.repeat(12)});
    let turns: Vec<_> = ["assistant", "user"].into_iter().cycle().take(200).map(turn).collect();
    let body = json!({"model": "small", "stream": true, "messages": turns}).to_string();
    assert!((400_000..420_000).contains(&body.len()), "{}", body.len());
    body.into()
}

/// The microseconds of a call through each, in the median of interleaved pairs of rounds.
async fn compare(load: Load) -> (f64, f64) {
    let upstream = load.request.uri().authority().unwrap().as_str();
    let (ours, peer) = (Proxy::start(gateway, upstream), Proxy::start(nginx, upstream));
    let (client, mut pairs) = (client(), Vec::new());
    let round = async |proxy: &Proxy| {
        let mut request = load.request.clone().map(Full::new);
        let url = format!("http://{}{}", proxy.address, request.uri().path());
        *request.uri_mut() = url.parse().unwrap();
        let (before, mut streams) = (proxy.microseconds(), JoinSet::new());
        for stream in 0..load.streams {
            let (client, request) = (client.clone(), request.clone());
            streams.spawn(async move {
                // Real streams are not in step with each other.
                sleep(Duration::from_micros(200) * stream).await;
                for _ in 0..load.calls {
                    let body = client.request(request.clone()).await.unwrap().collect().await;
                    let whole = 250 * load.events + SAMPLES[0].3.len();
                    assert_eq!(body.unwrap().to_bytes().len(), whole);
                }
            });
        }
        streams.join_all().await;
        (proxy.microseconds() - before) / f64::from(load.streams) / load.calls as f64
    };
    for _ in 0..=15 {
        pairs.push((round(&ours).await, round(&peer).await));
    }
    // The first round opened the connections.
    pairs.remove(0);
    median(pairs)
}

struct Proxy {
    process: Process,
    address: String,
}

impl Proxy {
    fn start(command: fn(&str, &str) -> Command, upstream: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut process = Process(command(&address, upstream).spawn().unwrap());
        while TcpStream::connect(&address).is_err() {
            assert!(process.0.try_wait().unwrap().is_none(), "a proxy did not start: see {FOLDER}");
            std::thread::sleep(Duration::from_millis(10));
        }
        Self { process, address }
    }

    /// The time that all its threads have run, in the kernel too.
    fn microseconds(&self) -> f64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.0.id())).unwrap();
        let stats =
            threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("schedstat")));
        let nanoseconds = |stat: String| stat.split(' ').next().unwrap().parse::<f64>().unwrap();
        stats.flatten().map(nanoseconds).sum::<f64>() / 1000.0
    }
}

fn gateway(address: &str, upstream: &str) -> Command {
    let mut command = Command::new(std::env::var("GATEWAY").expect("benches/run sets GATEWAY"));
    command.args(["--listen", address, "--upstream", &format!("http://{upstream}")]);
    command.env("TOKIO_WORKER_THREADS", "1");
    command.stderr(File::create(Path::new(FOLDER).join("gateway.log")).unwrap());
    command
}

fn nginx(address: &str, upstream: &str) -> Command {
    let config =
        include_str!("nginx.conf").replace("ADDRESS", address).replace("UPSTREAM", upstream);
    fs::write(Path::new(FOLDER).join("nginx.conf"), config).unwrap();
    let mut command = Command::new("nginx");
    command.args(["-p", FOLDER, "-c", "nginx.conf", "-e", "error.log"]);
    command
}

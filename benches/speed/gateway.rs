//! The gateway's CPU time beside that of nginx and of a bare hyper proxy, each with one worker and a log line for each call.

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

/// The CPU microseconds of a call through each proxy, measured one after the other.
struct Round {
    gateway: f64,
    nginx: f64,
    hyper: f64,
}

pub async fn report() {
    let server = Server::start(50, true);
    let mut request = server.request();
    request.headers_mut().insert("x-pause-ms", 20.into());
    let rounds = measure(Load { request, streams: 100, calls: 1, events: 50 }).await;
    let compare = |work: &str, pair: fn(&Round) -> (f64, f64), most: Option<f64>| {
        let (ours, peer) = median(rounds.iter().map(pair).collect());
        let asked = format!("{}x or less", most.unwrap_or_default());
        let target = most.map(|most| (&*asked, ours <= most * peer));
        row(&format!("{work}, CPU microseconds an event"), ours / 50.0, Some(peer / 50.0), target);
    };
    compare("gateway beside nginx", |round| (round.gateway, round.nginx), Some(1.55));
    compare("gateway beside bare hyper", |round| (round.gateway, round.hyper), Some(1.35));
    compare("bare hyper beside nginx", |round| (round.hyper, round.nginx), None);

    let server = Server::start(1, true);
    let request = server.request().map(|_| conversation());
    let rounds = measure(Load { request, streams: 4, calls: 100, events: 1 }).await;
    let (ours, peer) = median(rounds.iter().map(|round| (round.gateway, round.nginx)).collect());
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

async fn measure(load: Load) -> Vec<Round> {
    let upstream = load.request.uri().authority().unwrap().as_str();
    let [gateway, nginx, hyper] =
        [gateway, nginx, bare_proxy].map(|command| Proxy::start(command, upstream));
    let client = client();
    let time = async |proxy: &Proxy| {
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
    let mut rounds = Vec::new();
    for _ in 0..=15 {
        rounds.push(Round {
            gateway: time(&gateway).await,
            nginx: time(&nginx).await,
            hyper: time(&hyper).await,
        });
    }
    // The first round opened the connections.
    rounds.remove(0);
    rounds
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

fn bare_proxy(address: &str, upstream: &str) -> Command {
    let mut command =
        Command::new(std::env::var("BARE_PROXY").expect("benches/run sets BARE_PROXY"));
    command.args([address, upstream]);
    command.stderr(File::create(Path::new(FOLDER).join("bare_proxy.log")).unwrap());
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

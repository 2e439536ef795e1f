//! Two gateways and a real Redis. `.ci/run` runs the tests that need one.

use std::{process::Stdio, time::Duration};

use http_body_util::{BodyExt, Full};
use redis::AsyncTypedCommands;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::{Child, Command},
    time::{sleep, timeout},
};
use tower::Layer;
use tower_retry_hook::client::hyper_client;

use crate::support::{fleet::*, gateway::program, *};

/// Reads a process's output up to the line with `marker`, and gives the rest of that line.
async fn after(marker: &str, output: impl tokio::io::AsyncRead + Unpin + Send + 'static) -> String {
    let mut lines = BufReader::new(output).lines();
    loop {
        if let Some((_, rest)) = lines.next_line().await.unwrap().unwrap().split_once(marker) {
            tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
            return rest.to_owned();
        }
    }
}

async fn free_port() -> String {
    TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port().to_string()
}

async fn redis_server(args: &[&str]) -> Child {
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--save", ""]).args(args);
    let mut server = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    after("Ready to accept connections", server.stdout.take().unwrap()).await;
    server
}

async fn gateway(store: &str, upstream: &str) -> (Child, String) {
    start(program(""), store, upstream).await
}

async fn start(mut command: Command, store: &str, upstream: &str) -> (Child, String) {
    command.args([
        "--listen",
        "127.0.0.1:0",
        "--upstream",
        upstream,
        "--redis",
        "--fallback-model",
        "backup",
    ]);
    command.env("RETRY_REDIS_URL", store).env("RETRY_REDIS_SECRET", "a shared secret");
    let mut gateway = command.stderr(Stdio::piped()).spawn().unwrap();
    let url = after("listening on ", gateway.stderr.take().unwrap()).await;
    (gateway, url)
}

async fn ask_through(gateway: &str, key: &str) {
    let mut request = testing::request(Dialect::Chat, true).map(Full::new);
    *request.uri_mut() = format!("{gateway}/v1/chat/completions").parse().unwrap();
    request.headers_mut().insert("authorization", key.parse().unwrap());
    let response = timeout(secs(20), hyper_client().request(request)).await.unwrap().unwrap();
    assert!(response.status().is_success());
    response.into_body().collect().await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_limit_that_one_process_meets_keeps_another_away_and_the_stores_death_fails_no_call() {
    let port = free_port().await;
    let mut store = redis_server(&["--port", &port]).await;
    let url = format!("redis://127.0.0.1:{port}");
    let provider = Provider::new([Turn::status(429).header("retry-after", "90"), healthy()]);
    let server = provider.clone().serve().await.unwrap();
    let (first, second) = (gateway(&url, server.url()).await, gateway(&url, server.url()).await);
    let last_model = || json_of(provider.requests().pop().unwrap().body())["model"].clone();

    ask_through(&first.1, "Bearer sk-limited").await;
    sleep(secs(1)).await;
    ask_through(&second.1, "Bearer sk-limited").await;
    assert_eq!(last_model(), "backup");

    let mut link =
        redis::Client::open(url).unwrap().get_multiplexed_async_connection().await.unwrap();
    let [set] = &link.keys("*").await.unwrap()[..] else { panic!("one set") };
    let stored = link.zrange(set, 0, -1).await.unwrap().concat();
    assert!(stored.chars().all(|c| c.is_ascii_hexdigit() || c == ':'), "{stored}");
    assert!((1..=90).contains(&link.ttl(set).await.unwrap().raw()));
    for junk in ["", "zz:1:1", "1:1:9", "1:1:ffffffffffffffff", &"f".repeat(100_000)] {
        link.zadd(set, junk, link.clone().zscore(set, &stored).await.unwrap().unwrap())
            .await
            .unwrap();
    }
    link.zadd(set, "1:1:1", f64::MAX).await.unwrap();
    sleep(Duration::from_millis(2500)).await;
    ask_through(&second.1, "Bearer sk-limited").await;
    assert_eq!(last_model(), "backup");

    store.kill().await.unwrap();
    for (_, gateway) in [&first, &second].repeat(5) {
        ask_through(gateway, "Bearer sk-other").await;
        assert_eq!(last_model(), "test-model");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_behind_tls_hears_of_a_hold_again_after_its_restart() {
    let (port, issued) =
        (free_port().await, rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let pem = format!("{}/redis-{port}.pem", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&pem, issued.cert.pem() + &issued.signing_key.serialize_pem()).unwrap();
    let args = ["--port", "0", "--tls-port", &port, "--tls-auth-clients", "no"];
    let args = [&args[..], &["--tls-cert-file", &pem, "--tls-key-file", &pem]].concat();
    let mut store = redis_server(&args).await;
    let provider = Provider::new([Turn::status(429).header("retry-after", "90"), healthy()]);
    let server = provider.clone().serve().await.unwrap();
    let url = format!("rediss://localhost:{port}");
    let gateway = async || {
        let mut command = program("");
        command.env("SSL_CERT_FILE", &pem);
        start(command, &url, server.url()).await
    };
    let first = gateway().await;
    ask_through(&first.1, "Bearer sk-limited").await;
    sleep(secs(1)).await;
    store.kill().await.unwrap();
    let (_store, second) = (redis_server(&args).await, gateway().await);
    sleep(secs(2)).await;
    ask_through(&second.1, "Bearer sk-limited").await;
    assert_eq!(json_of(provider.requests().pop().unwrap().body())["model"], "backup");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_distant_store_does_not_lengthen_our_own_hold() {
    let port = free_port().await;
    let _store = redis_server(&["--port", &port]).await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let health = Health::with_redis(&format!("redis://{}", relay.local_addr().unwrap()), "s");
    tokio::spawn(async move {
        let (mut from_us, mut to_us) = relay.accept().await?.0.into_split();
        let store = TcpStream::connect(format!("127.0.0.1:{port}")).await?;
        let (mut from_store, mut to_store) = store.into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_store, &mut to_us).await });
        let mut bytes = Vec::new();
        while from_us.read_buf(&mut bytes).await? > 0 {
            sleep(ms(300)).await;
            to_store.write_all(&std::mem::take(&mut bytes)).await?;
        }
        std::io::Result::Ok(())
    });
    let health = health.unwrap();
    let limited = Provider::new([Turn::status(429).header("retry-after", "90")]);
    let model = Model::new().with_health(health.clone()).max_retries(0).layer(limited);
    one(&model, chat()).await.unwrap_err();
    sleep(secs(3)).await;
    assert!(health.targets()[0].held_for <= secs(87), "{health:?}");
}

#[tokio::test(start_paused = true)]
async fn a_silent_store_adds_no_wait() {
    let store = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let health =
        Health::with_redis(&format!("redis://{}", store.local_addr().unwrap()), "s").unwrap();
    let model = Model::new().with_health(health).layer(Provider::new([healthy()]));
    assert_eq!(many(&model, 30, ms(100)).await, [ms(100); 30]);
}

#[tokio::test]
async fn a_bad_url_is_refused_without_its_password() {
    let error = Health::with_redis("http://user:hunter2@127.0.0.1", "secret").unwrap_err();
    assert!(error.to_string().contains("redis://") && !format!("{error:?}").contains("hunter2"));
    assert!(Health::with_redis("redis://127.0.0.1:1", " ").is_err());
}

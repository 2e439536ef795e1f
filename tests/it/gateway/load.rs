//! The gateway under overload, at its end, and what it shows meanwhile.

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::support::{fleet::ms, gateway::*, *};

const SEEN: &str = "--admin 127.0.0.1:0 --log-json";

fn busy_for(seconds: &str) -> Turn {
    Turn::error(429, "slow_down", "SECRET words of a prompt.").header("retry-after", seconds)
}

/// Writes all of a request before it reads, and returns the whole response.
async fn write_then_read(address: &str, path: &str, body: &[u8], is_chunked: bool) -> String {
    let (framing, end) = match is_chunked {
        true => {
            (format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n", body.len()), "\r\n0\r\n\r\n")
        }
        false => (format!("content-length: {}\r\n\r\n", body.len()), ""),
    };
    let (mut socket, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    let head = format!("POST {path} HTTP/1.1\r\nconnection: close\r\n{framing}");
    socket.write_all(&[head.as_bytes(), body, end.as_bytes()].concat()).await.unwrap();
    timeout(LONG_ENOUGH, socket.read_to_string(&mut response)).await.unwrap().unwrap();
    response
}

fn chat_of(megabytes: usize) -> Vec<u8> {
    [&chat().body()[..], &vec![b' '; megabytes << 20]].concat()
}

async fn next_call(gateway: &mut Gateway) -> Value {
    json_of(gateway.line_with(r#""message":"call""#).await.as_bytes())
}

#[tokio::test]
async fn past_the_budget_a_new_call_gets_a_503_and_the_others_go_on() {
    let server =
        Provider::new([busy_for("10"), busy_for("10"), Turn::answer(TEXT)]).serve().await.unwrap();
    let mut gateway = Gateway::start(server.url(), "--max-buffered 25MiB").await;
    let address = gateway.address.clone();
    let send = async |is_chunked| {
        write_then_read(&address, "/v1/chat/completions", &chat_of(20), is_chunked).await
    };
    let refused = async {
        gateway.line_with("retrying").await;
        gateway.line_with("retrying").await;
        send(false).await
    };
    // One may pass the budget, and one fits in it.
    let (first, second, refused) = tokio::join!(send(false), send(false), refused);
    assert!(refused.starts_with("HTTP/1.1 503") && refused.contains("retry-after: 1"), "{refused}");
    assert!(
        first.contains("[DONE]")
            && second.contains("[DONE]")
            && send(true).await.contains("[DONE]")
    );
}

#[tokio::test]
async fn a_client_whose_upload_is_ended_for_room_may_finish_it_and_then_reads_its_503() {
    let server = Provider::new([busy_for("10"), Turn::answer(TEXT)]).serve().await.unwrap();
    let mut gateway = Gateway::start(server.url(), "--max-buffered 25MiB").await;
    let begin = async |address: &str, length: usize, start: &[u8]| {
        let mut socket = TcpStream::connect(address).await.unwrap();
        let head = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
        );
        socket.write_all(&[head.as_bytes(), start].concat()).await.unwrap();
        socket
    };
    let (largest, ended) = (chat_of(24), chat_of(23));
    let _waiting = begin(&gateway.address, largest.len(), &largest).await;
    gateway.line_with("retrying").await;
    let (start, rest) = ended.split_at(11 << 20);
    let mut paused = begin(&gateway.address, ended.len(), start).await;

    let smaller =
        write_then_read(&gateway.address, "/v1/chat/completions", &chat_of(15), false).await;
    assert!(smaller.contains("[DONE]"));
    paused.write_all(rest).await.unwrap();
    let mut response = String::new();
    paused.read_to_string(&mut response).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 503"), "{response}");
}

#[tokio::test]
async fn an_upload_that_is_too_large_to_keep_is_sent_once_and_such_a_model_call_is_refused() {
    for is_chunked in [false, true] {
        let provider = Provider::new([Turn::status(429), Turn::status(429)]);
        let server = provider.serve().await.unwrap();
        let gateway = Gateway::start(server.url(), "--max-request-bytes 1MiB").await;
        let body = chat_of(9);
        for (path, status) in [("/v1/audio/transcriptions", "429"), ("/v1/chat/completions", "413")]
        {
            let response = write_then_read(&gateway.address, path, &body, is_chunked).await;
            assert_eq!(response.split(' ').nth(1), Some(status), "{response}");
        }
        let [upload] = &provider.requests()[..] else { panic!() };
        assert!(
            *upload.body() == body && upload.headers().contains_key("content-length") != is_chunked
        );
    }
}

#[tokio::test]
async fn with_few_descriptors_every_call_is_answered_and_the_admin_listener_too() {
    let server = Provider::new([Turn::answer(TEXT).delay(ms(200))]).serve().await.unwrap();
    let mut command =
        program_after("ulimit -n 128", &format!("{SEEN} --max-retries 0 --log-level info"));
    let mut gateway = Gateway::run(&mut command, server.url()).await;
    let admin = gateway.announced("admin on").await;
    let call = async |_| read(gateway.send(chat()).await).await.0.contains("[DONE]");
    let live = async {
        sleep(ms(300)).await;
        page(&admin, "/live").await
    };
    let (answered, live) = tokio::join!(join_all((0..150).map(call)), live);
    assert_eq!((answered, &*live), (vec![true; 150], "ok\n"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_soft_limit_on_open_files_is_raised() {
    let gateway =
        Gateway::run(&mut program_after("ulimit -Sn 128", "--max-retries 0"), "http://127.0.0.1:1")
            .await;
    gateway.send(chat()).await;
    let limits =
        std::fs::read_to_string(format!("/proc/{}/limits", gateway.process.id().unwrap())).unwrap();
    let files: Vec<_> = limits.split("Max open files").nth(1).unwrap().split_whitespace().collect();
    assert!(files[0] == files[1] && files[0] != "128", "{files:?}");
}

#[tokio::test]
async fn at_a_signal_a_waiting_call_ends_at_once_and_an_open_attempt_goes_on() {
    for signal in ["TERM", "HUP"] {
        let script = [
            busy_for("100"),
            Turn::answer(TEXT).end_after(0),
            busy_for("100"),
            Turn::answer(TEXT).delay(secs(1)),
        ];
        let provider = Provider::new(script);
        let server = provider.serve().await.unwrap();
        let mut gateway = Gateway::start(server.url(), "--drain-ms 90000 --keep-alive 50ms").await;
        let until = async |requests| {
            while provider.requests().len() < requests {
                sleep(ms(10)).await
            }
        };
        let others = async {
            until(1).await;
            let behind_its_head = gateway.send(chat()).await;
            let stop = async {
                until(4).await;
                gateway.signal(signal).await;
            };
            until(3).await;
            let (open, ()) = tokio::join!(gateway.send(chat()), stop);
            (read(behind_its_head).await, read(open).await)
        };
        let (waiting, (behind_its_head, open)) = tokio::join!(gateway.send(chat()), others);
        assert!(waiting.status() == 503 && !waiting.headers().contains_key("x-should-retry"));
        assert!(
            !behind_its_head.1 && behind_its_head.0.contains("shutting down"),
            "{behind_its_head:?}"
        );
        assert!(open.1 && open.0.contains("[DONE]"));
        assert!(timeout(LONG_ENOUGH, gateway.process.wait()).await.unwrap().unwrap().success());
    }
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_or_a_second_ctrl_c_gets_its_error_event() {
    for (flags, signals) in [("--drain-ms 100", 1), ("--drain-ms 90000", 2)] {
        let server = Provider::new([Turn::answer(TEXT).stall_after(2)]).serve().await.unwrap();
        let mut gateway = Gateway::start(server.url(), flags).await;
        let response = gateway.send(request(Dialect::Anthropic, true)).await;
        for said in ["draining", "cutting"].iter().take(signals) {
            gateway.signal("INT").await;
            gateway.line_with(said).await;
        }
        let (body, is_clean) = read(response).await;
        assert!(
            !is_clean && body.contains("overloaded_error") && body.contains("shutting down"),
            "{body}"
        );
        assert!(gateway.line_with("outcome").await.contains("stopped"));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn under_nohup_a_hang_up_is_still_ignored() {
    let gateway =
        Gateway::run(&mut program_after("trap '' HUP", "--max-retries 0"), "http://127.0.0.1:1")
            .await;
    gateway.signal("HUP").await;
    sleep(ms(200)).await;
    assert_eq!(gateway.send(chat()).await.status(), 502);
}

#[tokio::test]
async fn a_call_says_what_it_waits_for_and_counts_even_if_its_client_hangs_up() {
    let script = [Turn::answer(TEXT).usage(7, 1).overload_after(0), busy_for("100")];
    let server = Provider::new(script).serve().await.unwrap();
    let mut gateway = Gateway::start(server.url(), SEEN).await;
    let admin = gateway.announced("admin on").await;
    let mut call = request(Dialect::Anthropic, true).bearer_auth("SECRET");
    *call.uri_mut() = "/v1/messages?key=SECRET".parse().unwrap();
    let waiting = async {
        loop {
            let calls = page(&admin, "/calls").await;
            if calls.contains("rate limit") {
                return calls;
            }
        }
    };
    let calls = tokio::select! { _ = gateway.send(call) => panic!("it was answered"), calls = waiting => calls };
    let open = &json_of(calls.as_bytes())[0];
    assert!(
        open["attempt"] == 2 && open["age_seconds"].is_f64() && !calls.contains("SECRET"),
        "{calls}"
    );
    assert!(open["target"].as_str().unwrap().starts_with("test-model at "));

    let line = next_call(&mut gateway).await;
    let fields = ["level", "outcome", "method", "path", "attempts", "waiting_for"]
        .map(|name| line[name].clone());
    assert_eq!(
        Value::from(fields),
        json!(["WARN", "dropped", "POST", "/v1/messages", 2, open["waiting_for"]])
    );
    assert_eq!(page(&admin, "/calls").await, "[]");
    assert!(
        page(&admin, "/metrics")
            .await
            .contains(r#"retry_tokens_total{model="test-model",kind="input"} 7"#)
    );
}

#[tokio::test]
async fn every_request_has_a_line_with_its_status_and_the_time_that_it_really_took() {
    let server =
        Provider::new([busy_for("100"), Turn::answer(TEXT).delay(ms(200))]).serve().await.unwrap();
    let flags = format!("{SEEN} --health --fallback-model backup --max-request-bytes 1kB");
    let mut gateway = Gateway::start(server.url(), &flags).await;
    read(gateway.send(chat()).await).await;
    assert!(gateway.line_with("retrying").await.contains(r#""delay":"0ns""#));
    let line = next_call(&mut gateway).await;
    assert!(
        line["status"] == 200 && (200..30_000).contains(&line["ms"].as_u64().unwrap()),
        "{line}"
    );

    write_then_read(&gateway.address, "/v1/chat/completions", &chat_of(1), false).await;
    assert_eq!(next_call(&mut gateway).await["status"], 413);
}

#[tokio::test]
async fn a_call_that_may_have_acted_gets_a_424_at_the_end_of_a_drain_and_when_it_is_ended_for_room()
{
    let tools = serde_json::json!({"tools": [{"type": "mcp"}]});
    let acting = || with_fields(request(Dialect::Responses, false), tools.clone());
    let large = |megabytes: usize| Turn::answer("x".repeat(megabytes << 20));
    let provider = Provider::new([large(20).stall_after(1), large(4).delay(secs(2))]);
    let server = provider.serve().await.unwrap();
    let gateway = Gateway::start(server.url(), "--drain-ms 50 --max-buffered 1MiB").await;
    let others = async {
        while provider.requests().is_empty() {
            sleep(ms(10)).await;
        }
        let for_room = gateway.send(acting()).await;
        gateway.signal("TERM").await;
        for_room
    };
    let (drained, for_room) = tokio::join!(gateway.send(acting()), others);
    for response in [drained, for_room] {
        assert!(response.status() == 424 && !response.headers().contains_key("retry-after"));
    }
}

#[tokio::test]
async fn uploads_that_only_announce_their_size_leave_room_for_a_call() {
    let server = Provider::new([Turn::answer(TEXT)]).serve().await.unwrap();
    let gateway = Gateway::start(server.url(), "--max-buffered 8MiB").await;
    let mut uploads = Vec::new();
    for _ in 0..17 {
        let mut upload = TcpStream::connect(&gateway.address).await.unwrap();
        let head = "POST /v1/files HTTP/1.1\r\ncontent-length: 8000000\r\n\r\n";
        upload.write_all(&[head.as_bytes(), &[b'x'; 8192]].concat()).await.unwrap();
        uploads.push(upload);
    }
    let response =
        write_then_read(&gateway.address, "/v1/chat/completions", &chat_of(2), false).await;
    assert!(response.contains("[DONE]"));
}

/// A provider that takes any WebSocket and never closes it, and answers anything else with a 404.
async fn holds_websockets() -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut open = Vec::new();
        loop {
            let (mut socket, _) = listener.accept().await.unwrap();
            let mut head = [0; 4096];
            let length = socket.read(&mut head).await.unwrap();
            let answer = match head[..length].starts_with(b"GET") {
                true => "101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket",
                false => "404 Not Found\r\nconnection: close\r\ncontent-length: 0",
            };
            socket.write_all(format!("HTTP/1.1 {answer}\r\n\r\n").as_bytes()).await.unwrap();
            open.push(socket);
        }
    });
    url
}

async fn websocket(gateway: &Gateway) -> (TcpStream, bool) {
    let mut socket = TcpStream::connect(&gateway.address).await.unwrap();
    let head = "GET /v1/realtime HTTP/1.1\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut answer = [0; 4096];
    assert!(timeout(LONG_ENOUGH, socket.read(&mut answer)).await.unwrap().unwrap() > 0);
    (socket, answer.starts_with(b"HTTP/1.1 101"))
}

#[tokio::test]
async fn idle_websockets_leave_descriptors_for_calls_and_the_log_says_when_one_is_refused() {
    let mut gateway =
        Gateway::run(&mut program_after("ulimit -n 256", ""), &holds_websockets().await).await;
    let mut open = Vec::new();
    while let (socket, true) = websocket(&gateway).await {
        open.push(socket);
    }
    assert!(open.len() >= 58, "{}", open.len());
    gateway.line_with("ulimit -n").await;
    assert_eq!(gateway.send(chat()).await.status(), 404);
}

#[tokio::test]
async fn a_websocket_that_is_half_closed_is_not_kept() {
    let gateway = Gateway::start(&holds_websockets().await, "").await;
    let (mut socket, is_open) = websocket(&gateway).await;
    socket.shutdown().await.unwrap();
    assert!(is_open && timeout(LONG_ENOUGH, socket.read(&mut [0])).await.unwrap().unwrap() == 0);
}

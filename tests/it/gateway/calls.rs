//! The gateway as an operator runs it.

use std::{process::Stdio, sync::Arc};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, rustls};

use crate::support::{fleet::ms, gateway::*, *};

#[tokio::test]
async fn a_late_failure_has_an_error_event_a_log_line_and_no_clean_end() {
    let server = Provider::new([Turn::answer(TEXT).end_after(2)]).serve().await.unwrap();
    let mut gateway = Gateway::start(server.url(), "").await;
    for dialect in DIALECTS {
        let (body, is_clean) = read(gateway.send(request(dialect, true)).await).await;
        assert!(
            !is_clean && body.contains("keeper") && body.contains("output was already delivered"),
            "{body}"
        );
        assert!(gateway.line_with("failed after it had begun").await.contains("cut"));
    }
    let (mut old, mut body) = (gateway.send_raw("1.0").await, Vec::new());
    assert!(old.read_to_end(&mut body).await.is_err());
    assert!(String::from_utf8(body).unwrap().contains(r#"data: {"error":"#));
}

#[tokio::test]
async fn a_header_names_the_variable_of_the_key_that_answered() {
    let server = Provider::new([Turn::status(403), Turn::answer("Sure")]).serve().await.unwrap();
    let config = file("pool.toml", "fallbacks = [{ api_key_env = 'SECOND_KEY' }]");
    let mut program = program(&format!("--config {config}"));
    let gateway = Gateway::run(program.env("SECOND_KEY", "secret"), server.url()).await;
    let target = format!("{} with SECOND_KEY", server.url().replace("http://", "test-model at "));
    assert_eq!(gateway.send(chat()).await.headers()["x-retry-target"], target);
}

#[tokio::test]
async fn headers_name_the_attempts_and_the_target_and_a_spent_check_is_an_error() {
    let script = [
        Turn::error(429, "insufficient_quota", "No credit."),
        Turn::answer("{}"),
        Turn::answer("Sure"),
    ];
    let server = Provider::new(script).serve().await.unwrap();
    let mut gateway =
        Gateway::start(server.url(), "--fallback-model backup --require-json --log-json").await;
    let response = gateway.send(chat()).await;
    assert_eq!(response.headers()["x-retry-attempts"], "2");
    assert_eq!(response.headers()["x-retry-target"], server.url().replace("http://", "backup at "));
    let line = json_of(gateway.line_with(r#""message":"call""#).await.as_bytes());
    assert_eq!((&line["outcome"], &line["attempts"]), (&json!("ok"), &json!(2)));

    let response = gateway.send(chat()).await;
    assert_eq!(response.status(), 502);
    assert!(read(response).await.0.contains("rejected"));
}

#[tokio::test]
async fn sigterm_and_ctrl_c_drain_open_streams_up_to_a_limit() {
    for (signal, pace, flags, is_whole) in [
        ("TERM", ms(100), "", true),
        ("INT", ms(100), "", true),
        ("TERM", secs(2), "--drain-ms 100", false),
    ] {
        let server = Provider::new([Turn::answer(TEXT).pace(pace)]).serve().await.unwrap();
        let mut gateway = Gateway::start(server.url(), flags).await;
        let response = gateway.send(chat()).await;
        gateway.signal(signal).await;
        gateway.line_with("draining").await;
        let (body, is_clean) = read(response).await;
        assert_eq!((is_clean, body.contains("[DONE]")), (is_whole, is_whole));
        assert!(timeout(LONG_ENOUGH, gateway.process.wait()).await.unwrap().unwrap().success());
    }
}

#[tokio::test]
async fn a_full_or_closed_log_pipe_holds_up_no_call() {
    let server = Provider::new([Turn::error(503, "busy", &"x".repeat(400))]).serve().await.unwrap();
    for is_closed in [false, true] {
        // Each call logs more than a pipe holds, and together they overflow the log's queue.
        let mut command = program("--max-retries 1500");
        let mut gateway = Gateway::run(command.env("RETRY_MAX_BACKOFF", "0s"), server.url()).await;
        gateway.log.take_if(|_| is_closed);
        for _ in 0..3 {
            assert_eq!(gateway.send(chat()).await.status(), 503);
        }
        gateway.signal("TERM").await;
        assert!(timeout(LONG_ENOUGH, gateway.process.wait()).await.unwrap().unwrap().success());
    }
}

#[tokio::test]
async fn a_client_that_never_reads_or_never_finishes_sending_is_dropped() {
    let upstream = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", upstream.local_addr().unwrap());
    let gateway = Gateway::start(&url, "--client-timeout-ms 300").await;
    let _deaf = gateway.send_raw("1.1").await;
    let (mut call, _) = upstream.accept().await.unwrap();
    call.read_u8().await.unwrap();
    call.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    let event = data(&json!({"choices": [{"delta": {"content": "w".repeat(60_000)}}]}));
    let flood = async { while call.write_all(event.as_bytes()).await.is_ok() {} };
    timeout(LONG_ENOUGH, flood).await.expect("the upstream call is dropped too");

    for unfinished in ["POST / HTTP/1.1\r\nhost", "POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"] {
        let mut slow = TcpStream::connect(&gateway.address).await.unwrap();
        slow.write_all(unfinished.as_bytes()).await.unwrap();
        assert!(timeout(LONG_ENOUGH, slow.read_to_end(&mut Vec::new())).await.is_ok());
    }
}

#[tokio::test]
async fn an_upload_that_trickles_is_dropped_and_a_steady_one_may_outlast_the_timeout() {
    let provider = Provider::new([Turn::answer(TEXT)]);
    let server = provider.serve().await.unwrap();
    let gateway = Gateway::start(server.url(), "--client-timeout-ms 1000").await;
    let body = [&chat().body()[..], &[b' '; 100_000]].concat();
    let head =
        format!("POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n", body.len());
    for (piece, status) in [(1, "400"), (1000, "200")] {
        let (reader, mut writer) = TcpStream::connect(&gateway.address).await.unwrap().into_split();
        writer.write_all(head.as_bytes()).await.unwrap();
        let body = body.clone();
        let upload = tokio::spawn(async move {
            for piece in body.chunks(piece) {
                writer.write_all(piece).await?;
                tokio::time::sleep(ms(20)).await;
            }
            std::io::Result::Ok(writer)
        });
        let line = timeout(LONG_ENOUGH, BufReader::new(reader).lines().next_line()).await;
        assert_eq!(line.unwrap().unwrap().unwrap().split(' ').nth(1), Some(status));
        upload.abort();
    }
    assert_eq!(provider.requests().len(), 1);
}

#[tokio::test]
async fn the_admin_listener_has_liveness_health_and_metrics_with_bounded_labels() {
    let server =
        Provider::new([Turn::status(429), Turn::answer(TEXT).usage(3, 5)]).serve().await.unwrap();
    let mut gateway =
        Gateway::start(server.url(), "--health --admin 127.0.0.1:0 --log-level error").await;
    let admin = gateway.announced("admin on").await;
    for n in 0..100 {
        let mut request = chat();
        request.set_model(&format!("m\"{n}")).unwrap();
        read(gateway.send(request).await).await;
    }
    assert_eq!(page(&admin, "/live").await, "ok\n");
    assert!(json_of(page(&admin, "/targets").await.as_bytes())[0]["held_for_seconds"].is_number());
    let metrics = page(&admin, "/metrics").await;
    for line in [
        "retry_calls_in_flight 0",
        r#"retry_attempts_total{model="m0",outcome="rate_limit"} 1"#,
        r#"retry_attempts_total{model="other",outcome="ok"} 36"#,
        r#"retry_tokens_total{model="m1",kind="output"} 5"#,
        r#"retry_first_output_seconds_count{model="m1"} 1"#,
        "retry_recoveries_total 1",
        "retry_holds_total 1",
        "retry_hedges_total 0",
    ] {
        assert!(metrics.lines().any(|given| given == line), "{line}");
    }
}

#[tokio::test]
async fn printed_settings_and_errors_show_no_credentials() {
    for (content, succeeds, says) in [
        (
            "fallbacks = [{ url = 'https://me:SECRET@h.example/v1?key=SECRET' }]",
            true,
            "@h.example/v1?",
        ),
        ("fallbacks = [{ model = 'm', api_key_env = 'sk-SECRET' }]", false, "not set"),
        ("fallbacks = [{ url = 'SECRET' }]", false, "absolute"),
        ("\napi_key = 'SECRET'", false, "api_key"),
        ("\nfallbacks = [{ api_key_env = SECRET }]", false, "line 2"),
        ("backoff = 'sk-SECRET-SECRET'", false, "backoff"),
    ] {
        let mut command = program("--print-config --config");
        let output =
            command.stdout(Stdio::piped()).arg(file("retry.toml", content)).output().await.unwrap();
        let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.success() == succeeds
                && shown.contains(says)
                && !shown.contains("SECRET"),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn https_goes_through_a_connect_proxy_and_trusts_an_extra_root() {
    let key = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let private = rustls::pki_types::PrivateKeyDer::Pkcs8(key.signing_key.serialize_der().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = TlsAcceptor::from(Arc::new(
        tls.with_single_cert(vec![key.cert.der().clone()], private).unwrap(),
    ));
    let server = Provider::new([Turn::answer(TEXT)]).serve().await.unwrap();

    // One listener is both the proxy and, behind the tunnel or without one, the provider's front.
    let (front, connects) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Notes::new());
    let (address, noted, behind) =
        (front.local_addr().unwrap(), connects.clone(), server.url()[7..].to_owned());
    tokio::spawn(async move {
        loop {
            let mut socket = BufReader::new(front.accept().await.unwrap().0);
            let mut head = String::new();
            if socket.fill_buf().await.unwrap().starts_with(b"CONNECT") {
                while socket.read_line(&mut head).await.unwrap() > 2 {}
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            }
            noted.push(head);
            let (mut outer, mut inner) =
                (tls.accept(socket).await.unwrap(), TcpStream::connect(&behind).await.unwrap());
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut outer, &mut inner).await },
            );
        }
    });
    for exempt in ["", "localhost"] {
        let mut command = program("--root-certificate");
        command.arg(file("root.pem", &key.cert.pem()));
        command.env("HTTPS_PROXY", format!("http://me:dummy@{address}")).env("NO_PROXY", exempt);
        let gateway =
            Gateway::run(&mut command, &format!("https://localhost:{}", address.port())).await;
        assert!(read(gateway.send(chat().bearer_auth("SECRET")).await).await.0.contains("[DONE]"));
    }
    let [tunnel, direct] = &connects.all()[..] else { panic!("{:?}", connects.all()) };
    assert!(
        tunnel.starts_with("CONNECT localhost:")
            && tunnel.contains("Basic ")
            && !tunnel.contains("SECRET")
    );
    assert_eq!(direct, "");
}

#[tokio::test]
async fn a_proxy_that_wants_a_key_or_cannot_be_used_gets_one_attempt() {
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = proxy.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            let mut socket = BufReader::new(proxy.accept().await.unwrap().0);
            while socket.read_line(&mut String::new()).await.unwrap() > 2 {}
            socket.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await.unwrap();
        }
    });
    for (scheme, kind) in [("http", "auth"), ("socks5", "invalid_request")] {
        let mut command = program("");
        let gateway = Gateway::run(
            command.env("HTTPS_PROXY", format!("{scheme}://{address}")),
            "https://localhost:1",
        )
        .await;
        let response = gateway.send(chat()).await;
        assert_eq!(response.headers()["x-retry-attempts"], "1");
        let body = json_of(read(response).await.0.as_bytes());
        assert!(
            body["error"]["type"] == kind && body["message"].as_str().unwrap().contains("proxy"),
            "{body}"
        );
    }
}

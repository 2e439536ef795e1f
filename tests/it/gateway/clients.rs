//! The gateway, with requests as real clients send them and with several upstreams.

use std::{io::Write, process::Stdio};

use flate2::write::GzEncoder;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{gateway::*, *};

fn packed(mut request: ModelRequest, encoding: &str) -> ModelRequest {
    let mut gzip = GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(request.body()).unwrap();
    request.set_body(match encoding {
        "gzip" => gzip.finish().unwrap(),
        _ => zstd::encode_all(&request.body()[..], 0).unwrap(),
    });
    request.with_header("content-encoding", encoding)
}

fn under(prefix: &str, mut request: ModelRequest) -> ModelRequest {
    *request.uri_mut() = format!("http://h{prefix}{}", request.uri().path()).parse().unwrap();
    request
}

#[tokio::test]
async fn a_compressed_call_is_read_and_goes_out_as_it_came_until_it_is_edited() {
    for encoding in ["gzip", "zstd"] {
        let overload = sse(&[r#"{"type":"error","error":{"type":"overloaded_error"}}"#]);
        let provider = Provider::new([overload.clone(), overload, Turn::answer(TEXT)]);
        let server = provider.serve().await.unwrap();
        let gateway = Gateway::start(server.url(), "--max-retries 1 --fallback-model backup").await;
        let call = packed(request(Dialect::Anthropic, true), encoding);
        assert!(read(gateway.send(call.clone()).await).await.0.contains("message_stop"));

        let [_, again, moved] = &provider.requests()[..] else { panic!() };
        assert!(again.body() == call.body() && again.headers()["content-encoding"] == encoding);
        assert!(
            json_of(moved.body())["model"] == "backup"
                && !moved.headers().contains_key("content-encoding")
        );
    }
}

#[tokio::test]
async fn a_call_that_unpacks_to_too_much_is_refused_and_a_broken_one_is_the_providers_to_judge() {
    let provider = Provider::new([Turn::status(400)]);
    let server = provider.serve().await.unwrap();
    let gateway = Gateway::start(server.url(), "--max-request-bytes 100kB").await;
    for encoding in ["gzip", "zstd"] {
        let large = with_fields(chat(), serde_json::json!({"user": "a".repeat(100_000)}));
        assert_eq!(gateway.send(packed(large, encoding)).await.status(), 413);
        assert_eq!(
            gateway.send(chat().with_header("content-encoding", encoding)).await.status(),
            400
        );
    }
    assert_eq!(sent(&provider), [str::from_utf8(chat().body()).unwrap(); 2]);
}

#[tokio::test]
async fn a_websocket_for_responses_gets_a_426_unless_it_names_a_client_other_than_codex() {
    let provider = Provider::new([Turn::status(405)]);
    let server = provider.serve().await.unwrap();
    let gateway = Gateway::start(server.url(), "").await;
    for (name, value, status) in [
        ("originator", "codex_exec", 426),
        ("user-agent", "codex_cli_rs/1", 426),
        ("accept", "*/*", 426),
        ("user-agent", "OpenAI/JS 6", 405),
    ] {
        let handshake = http::Request::get("/v1/responses")
            .header("connection", "upgrade")
            .header("upgrade", "WebSocket")
            .header(name, value);
        assert_eq!(gateway.send(handshake.body("").unwrap().into()).await.status(), status);
    }
    assert_eq!(provider.requests().len(), 1);
}

#[tokio::test]
async fn any_other_websocket_is_passed_through() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gateway = Gateway::start(&format!("http://{}", listener.local_addr().unwrap()), "").await;
    let mut client = tokio::net::TcpStream::connect(&gateway.address).await.unwrap();
    let upgrade = "connection: upgrade\r\nupgrade: websocket\r\n\r\n";
    let head = async |socket: &mut tokio::net::TcpStream| {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(socket.read_u8().await.unwrap().into());
        }
        head
    };
    client
        .write_all(format!("GET /v1/realtime HTTP/1.1\r\nhost: h\r\n{upgrade}").as_bytes())
        .await
        .unwrap();
    let (mut provider, _) = listener.accept().await.unwrap();
    assert!(head(&mut provider).await.contains("upgrade: websocket"));
    provider
        .write_all(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}a").as_bytes())
        .await
        .unwrap();
    assert!(head(&mut client).await.contains("upgrade: websocket"));
    client.write_all(b"b").await.unwrap();
    assert_eq!((client.read_u8().await.unwrap(), provider.read_u8().await.unwrap()), (b'a', b'b'));
    drop(provider);
    assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_redirect_to_the_upstream_leads_back_through_the_gateway_and_many_headers_pass() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let upstream = format!("http://{}", listener.local_addr().unwrap());
    let app = axum::Router::new().fallback(async |request: axum::extract::Request| {
        let moved =
            http::Response::builder().status(307).header("location", &request.headers()["x-to"]);
        let moved = (0..120).fold(moved, |moved, n| moved.header(format!("x-{n}"), n));
        moved.body(axum::body::Body::empty()).unwrap()
    });
    tokio::spawn(async { axum::serve(listener, app).await });
    let config = file("redirect.toml", &format!("[upstreams.one]\nurl = '{upstream}/api'"));
    let gateway = Gateway::run(&mut program(&format!("--config {config}")), &upstream).await;
    let client = tower_retry_hook::client::hyper_client();
    for (given, expected) in [
        (&*format!("{upstream}/api/v2?a=b"), "/one/v2?a=b"),
        ("/api/v2", "/one/v2"),
        ("v2", "/one/v2"),
        ("/other/v2", &format!("{upstream}/other/v2")),
        ("/api/../v2", &format!("{upstream}/api/../v2")),
        ("../v2", &format!("{upstream}/api/../v2")),
        ("https://other.example/api/v2", "https://other.example/api/v2"),
    ] {
        let request = http::Request::get(format!("http://{}/one/v1", gateway.address));
        let response =
            client.request(request.header("x-to", given).body("".into()).unwrap()).await.unwrap();
        assert_eq!(response.headers()["location"], expected);
        assert_eq!(response.headers()["x-119"], "119");
    }
    // At the gateway, that path is another upstream's.
    let request =
        http::Request::get(format!("http://{}/v1", gateway.address)).header("x-to", "/one/v2");
    let response = client.request(request.body("".into()).unwrap()).await.unwrap();
    assert_eq!(response.headers()["location"], format!("{upstream}/one/v2"));
}

#[tokio::test]
async fn a_client_is_told_not_to_retry_only_if_that_is_hopeless_or_we_had_patience() {
    for (turn, flags, is_told) in [
        (Turn::status(503), "", false),
        (Turn::reset(), "", false),
        (Turn::status(503), "--patience 200ms", true),
        (Turn::error(429, "insufficient_quota", "No credit."), "", true),
    ] {
        let server = Provider::new([turn]).serve().await.unwrap();
        let response = Gateway::start(server.url(), flags).await.send(chat()).await;
        assert_eq!(response.headers().contains_key("x-should-retry"), is_told, "{flags}");
    }
}

#[tokio::test]
async fn each_upstream_has_its_prefix_its_settings_and_its_own_fallbacks() {
    let providers = [(); 3].map(|()| Provider::new([Turn::status(503)]));
    let mut servers = Vec::new();
    for provider in &providers {
        servers.push(provider.serve().await.unwrap());
    }
    let content = format!(
        "max_retries = 1\nfallbacks = [{{ api_key_env = 'KEY' }}, 'top']\n\
         [upstreams.a]\nurl = '{}/base'\nmax_retries = 0\nfallbacks = ['backup']\n[upstreams.ab]\nurl = '{}'",
        servers[0].url(),
        servers[1].url()
    );
    let mut command = program(&format!("--config {}", file("upstreams.toml", &content)));
    let gateway = Gateway::run(command.env("KEY", "second"), servers[2].url()).await;
    for prefix in ["/a", "/ab", "/abc"] {
        assert_eq!(gateway.send(under(prefix, chat())).await.status(), 503);
    }
    let seen = providers.map(|provider| {
        let models =
            provider.requests().into_iter().map(|r| json_of(r.body())["model"].to_string());
        (
            provider.requests()[0].uri().path().to_owned(),
            models.collect::<String>().replace("test-model", ""),
        )
    });
    assert_eq!(seen[0], ("/base/v1/chat/completions".into(), r#""""backup""#.into()));
    assert_eq!(seen[1], ("/v1/chat/completions".into(), r#""""""#.into()));
    assert_eq!(seen[2], ("/abc/v1/chat/completions".into(), r#""""""top""top""#.into()));
}

#[tokio::test]
async fn without_a_default_upstream_another_path_gets_a_404_that_names_the_prefixes() {
    let config = file("named.toml", "\u{feff}[upstreams.openai]\r\nurl = 'http://127.0.0.1:1'\r\n");
    let response = Gateway::start("", &format!("--config {config}")).await.send(chat()).await;
    assert!(response.status() == 404 && read(response).await.0.contains("/openai"));
}

#[tokio::test]
async fn a_mistake_in_an_upstreams_table_is_named() {
    let two =
        "[upstreams.a]\nurl = 'http://127.0.0.1:1'\n[upstreams.b]\nurl = 'http://127.0.0.1:2'";
    for (content, says) in [
        ("[upstreams.a]\nmax_retries = 1", "`url` in `[upstreams.a]`"),
        ("[upstreams.a]\nurl = 'http://127.0.0.1:1'\npatience = 5", "line 3"),
        ("[upstreams.'a/b']\nurl = 'http://127.0.0.1:1'", "only letters"),
        ("[[upstreams]]\nurl = 'http://127.0.0.1:1'", "[upstreams.NAME]"),
        ("max_retries = 1", "--upstream"),
        ("fallbacks = [\n'a',\n{ modle = 'b' },\n]", "line 3"),
        ("version = 1\n[agents.a]\nbackoff = '1s'\nmax_retries = 'many'", "line 4"),
        ("version = 1\n[upstreams.a]\nfallbacks = [\n7]", "line 4"),
        ("upstreem = 1", "agents, upstreams, listen"),
        ("[upstreams.a]\nuri = 'http://127.0.0.1:1'", "agents, url"),
        (
            "[upstreams.a]\nurl = 'http://127.0.0.1:1'\nfallbacks = [{ api_key_env = 'KEY2' }]",
            "`[upstreams.a]`: `api_key_env` of the fallback to the original target names `KEY2`",
        ),
        (&format!("fallbacks = [{{ api_key_env = 'KEY' }}]\n{two}"), "every upstream"),
    ] {
        let output = program("--config").arg(file("mistake.toml", content)).output().await.unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(says), "{said}");
    }
}

#[tokio::test]
async fn every_setting_is_a_flag_with_the_files_units() {
    let printed = async |flags: Vec<String>| {
        let output =
            program("--print-config").args(flags).stdout(Stdio::piped()).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        toml::from_slice::<toml::Table>(&output.stdout).unwrap()
    };
    let mut wanted = printed(Vec::new()).await;
    assert_eq!(wanted["keep_alive"].as_str(), Some("15s"));
    wanted.insert("delivery".into(), "resume".into());
    wanted.insert("repair".into(), true.into());
    let mut flags = Vec::new();
    for (key, value) in wanted.iter_mut().filter(|(key, _)| *key != "version") {
        *value = match value.as_str() {
            Some(text) if text.ends_with('s') => "7s".into(),
            Some(text) if text.ends_with('B') => "7 KiB".into(),
            _ if value.is_bool() => true.into(),
            _ if value.is_integer() => 7.into(),
            _ => value.clone(),
        };
        flags.push(format!("--{}={}", key.replace('_', "-"), value.to_string().trim_matches('"')));
    }
    assert_eq!(printed(flags).await, wanted);
}

async fn printed(flags: &str, content: &str) -> (bool, String) {
    let config = file(&format!("printed-{}.toml", fastrand::u64(..)), content);
    let mut command = program(&format!("--print-config --config {config} {flags}"));
    let output = command.env("KEY", "second").stdout(Stdio::piped()).output().await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn the_fallbacks_of_a_flag_or_an_agent_come_after_a_tables_own() {
    let content = "fallbacks = ['top']\n[agents.a]\nfallbacks = ['late']\n[agents.b]\n\
        [upstreams.u]\nurl = 'http://127.0.0.1:1'\nfallbacks = [{ api_key_env = 'KEY' }]";
    for (flags, expected) in
        [("--fallback-model late", 2), ("--agent a", 2), ("--agent b", 1), ("", 1)]
    {
        let all: toml::Table = printed(flags, content).await.1.parse().unwrap();
        let fallbacks = all["upstreams"]["u"]["fallbacks"].as_array().unwrap();
        assert!(
            fallbacks.len() == expected && fallbacks[0].get("api_key_env").is_some(),
            "{flags}"
        );
    }
}

#[tokio::test]
async fn a_setting_that_would_do_nothing_is_refused_or_warned_of() {
    let (is_taken, said) = printed("--delivery restart", "").await;
    assert!(!is_taken && said.contains("`complete` or `resume`"), "{said}");
    let foreign = "fallbacks = [{ url = 'https://other.example/v1/messages' }]";
    let (is_taken, said) = printed("--upstream https://api.openai.com", foreign).await;
    assert!(!is_taken && said.contains("dialect Anthropic"), "{said}");
    assert!(printed("--upstream https://api.anthropic.com", foreign).await.0);

    let shared = file("restart.toml", "delivery = 'restart'");
    let mut command =
        program(&format!("--config {shared} --upstream http://127.0.0.1:1 --listen 127.0.0.1:0"));
    let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
    let log = Some(BufReader::new(process.stderr.take().unwrap()).lines());
    let mut gateway = Gateway { process, log, address: String::new() };
    assert!(gateway.line_with("").await.contains("`restart` does nothing"));
    gateway.line_with("listening").await;
}

#[tokio::test]
async fn a_version_that_the_upstream_and_the_request_both_have_stands_once() {
    let provider = Provider::new([Turn::answer(TEXT)]);
    let server = provider.serve().await.unwrap();
    Gateway::start(&format!("{}/api/v1", server.url()), "").await.send(chat()).await;
    assert_eq!(provider.requests()[0].uri(), "/api/v1/chat/completions");
}

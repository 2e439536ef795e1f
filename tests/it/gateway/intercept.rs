//! `retry-gateway run --intercept`.

use std::{process::Stdio, sync::Arc};

use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Child,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use crate::support::{gateway::*, *};

const MODEL_HOST: &str = "llm.example";
const OTHER_HOST: &str = "other.example";

/// A command that waits under `run --intercept`. The user's own proxy leads every host to one provider.
struct Intercepted {
    process: Child,
    proxy: String,
    our_root: String,
    providers_root: String,
    connects: Notes<String>,
    folder: tempfile::TempDir,
}

impl Intercepted {
    async fn start(provider: &Provider, is_trusted: bool, config: &str) -> Self {
        let key = rcgen::generate_simple_self_signed([MODEL_HOST, OTHER_HOST].map(String::from));
        let key = key.unwrap();
        let private = key.signing_key.serialize_der().try_into().unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(cryptography());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = tls.with_single_cert(vec![key.cert.der().clone()], private).unwrap();
        let tls = TlsAcceptor::from(Arc::new(tls));
        let (front, connects) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Notes::new());
        let (address, noted) = (front.local_addr().unwrap(), connects.clone());
        let server = provider.serve().await.unwrap();
        tokio::spawn(async move {
            loop {
                let mut socket = BufReader::new(front.accept().await.unwrap().0);
                let mut head = String::new();
                while socket.read_line(&mut head).await.unwrap() > 2 {}
                noted.push(head.split(' ').nth(1).unwrap().to_owned());
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                let (tls, behind) = (tls.clone(), server.url()[7..].to_owned());
                tokio::spawn(async move {
                    let mut outer = tls.accept(socket).await?;
                    let mut inner = TcpStream::connect(behind).await?;
                    tokio::io::copy_bidirectional(&mut outer, &mut inner).await
                });
            }
        });

        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("provider.pem"), key.cert.pem()).unwrap();
        std::fs::write(folder.path().join("retry.toml"), config).unwrap();
        let flags = "--backoff 1ms --config retry.toml -- /bin/sh -c";
        let mut command =
            program(&format!("run --intercept=LLM.example:8443,https://third.example./v1 {flags}"));
        command.arg("echo $HTTPS_PROXY $NODE_EXTRA_CA_CERTS $OPENAI_BASE_URL; read line");
        command.current_dir(folder.path()).env("TMPDIR", folder.path());
        command.env("HTTPS_PROXY", format!("http://{address}")).env("NO_PROXY", "127.0.0.1");
        command.envs(is_trusted.then_some(("SSL_CERT_FILE", "provider.pem")));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let line = timeout(LONG_ENOUGH, lines.next_line()).await.unwrap().unwrap().unwrap();
        let (proxy, bundle) = line.split_once(' ').unwrap();
        let (proxy, our_root) = (proxy[7..].into(), std::fs::read_to_string(bundle).unwrap());
        Self { process, proxy, our_root, providers_root: key.cert.pem(), connects, folder }
    }

    async fn ask(&self, line: &str) -> (String, TcpStream) {
        let mut socket = TcpStream::connect(&self.proxy).await.unwrap();
        socket.write_all(format!("{line} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(timeout(LONG_ENOUGH, socket.read_u8()).await.unwrap().unwrap());
        }
        (String::from_utf8_lossy(&head[9..12]).into(), socket)
    }

    async fn tls(&self, host: &'static str, root: &str) -> std::io::Result<TlsStream<TcpStream>> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(root.as_bytes()).unwrap()).unwrap();
        let tls = rustls::ClientConfig::builder_with_provider(cryptography());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let (_, socket) = self.ask(&format!("CONNECT {host}:443")).await;
        let tls = TlsConnector::from(Arc::new(tls.with_no_client_auth()));
        tls.connect(host.try_into().unwrap(), socket).await
    }

    async fn call(&self, target: &str, headers: &str) -> String {
        post(self.tls(MODEL_HOST, &self.our_root).await.unwrap(), target, headers).await
    }

    async fn last_words(mut self) -> String {
        drop(self.process.stdin.take());
        String::from_utf8(self.process.wait_with_output().await.unwrap().stderr).unwrap()
    }
}

fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

async fn post(mut io: impl AsyncRead + AsyncWrite + Unpin, target: &str, headers: &str) -> String {
    let body = chat().body().clone();
    let length = body.len();
    let head = format!("POST {target} HTTP/1.1\r\n{headers}content-length: {length}\r\n");
    io.write_all(&[head.as_bytes(), b"connection: close\r\n\r\n", &body].concat()).await.unwrap();
    let mut response = String::new();
    timeout(LONG_ENOUGH, io.read_to_string(&mut response)).await.unwrap().unwrap();
    response
}

const PATH: &str = "/v1/chat/completions";

#[tokio::test]
async fn a_model_host_is_retried_with_its_tables_settings_and_the_roots_key_is_in_no_file() {
    let provider = Provider::new([Turn::status(503), Turn::status(402), Turn::answer(TEXT)]);
    let table = "[upstreams.mine]\nurl = 'https://LLM.example:443/v1'\nfallbacks = ['backup']";
    let run = Intercepted::start(&provider, true, table).await;
    assert!(run.call(PATH, "").await.contains("[DONE]"));
    assert_eq!(models(&provider), ["test-model", "test-model", "backup"]);

    let entries = |folder: &_| std::fs::read_dir(folder).unwrap().map(|e| e.unwrap().path());
    let (folders, mut files): (Vec<_>, Vec<_>) =
        entries(&run.folder.path().to_owned()).partition(|path| path.is_dir());
    let bundles: Vec<_> = folders.iter().flat_map(entries).collect();
    assert_eq!(bundles.len(), 5);
    for bundle in &bundles {
        let blocks = pem::parse_many(std::fs::read(bundle).unwrap()).unwrap();
        assert!(blocks.iter().all(|block| block.tag() == "CERTIFICATE"));
        assert_eq!(blocks.len(), if bundle.ends_with("NODE_EXTRA_CA_CERTS.pem") { 1 } else { 2 });
    }
    files.extend(bundles);
    assert!(!files.iter().any(|file| std::fs::read_to_string(file).unwrap().contains("PRIVATE")));
    assert!(run.last_words().await.contains("1 call, 1 recovered"));
}

#[tokio::test]
async fn a_host_inside_a_tunnel_cannot_send_a_request_elsewhere() {
    let provider = Provider::new([Turn::answer(TEXT)]);
    let run = Intercepted::start(&provider, true, "").await;
    assert!(run.call(PATH, "host: other.example\r\n").await.contains("[DONE]"));
    assert!(run.call("https://other.example/v1/messages", "").await.starts_with("HTTP/1.1 403"));
    let [request] = &provider.requests()[..] else { panic!() };
    assert_eq!(request.headers()["host"], MODEL_HOST);
    assert_eq!(run.connects.all(), ["llm.example:443"]);
}

#[tokio::test]
async fn a_signed_request_is_retried_as_it_came() {
    let provider = Provider::new([Turn::status(503), Turn::answer(TEXT)]);
    let run = Intercepted::start(&provider, true, "").await;
    let signature =
        "AWS4-HMAC-SHA256 Credential=a, SignedHeaders=accept-encoding;host, Signature=b";
    let headers = format!("authorization: {signature}\r\naccept-encoding: br\r\n");
    assert!(run.call(PATH, &headers).await.contains("[DONE]"));
    let sent = &provider.requests()[1];
    assert_eq!(sent.body(), chat().body());
    let values = ["authorization", "accept-encoding", "host"].map(|name| &sent.headers()[name]);
    assert_eq!(values, [signature, "br", MODEL_HOST]);
}

#[tokio::test]
async fn an_upstreams_bad_certificate_is_still_refused() {
    let provider = Provider::new([Turn::answer(TEXT)]);
    let response = Intercepted::start(&provider, false, "").await.call(PATH, "").await;
    assert!(response.starts_with("HTTP/1.1 502") && response.contains("certificate"), "{response}");
    assert!(provider.requests().is_empty());
}

#[tokio::test]
async fn another_host_shows_its_own_certificate_and_is_named_at_the_end() {
    let run = Intercepted::start(&Provider::new([Turn::status(503)]), true, "").await;
    let tunnel = run.tls(OTHER_HOST, &run.providers_root).await.unwrap();
    assert!(post(tunnel, PATH, "").await.starts_with("HTTP/1.1 503"));
    assert!(run.last_words().await.contains("it tunnelled to other.example"));
}

#[tokio::test]
async fn a_host_is_tunnelled_once_a_client_has_refused_our_certificate() {
    let run = Intercepted::start(&Provider::new([Turn::answer(TEXT)]), true, "").await;
    assert!(run.tls(MODEL_HOST, &run.providers_root).await.is_err());
    let next_try = async { while run.tls(MODEL_HOST, &run.providers_root).await.is_err() {} };
    timeout(LONG_ENOUGH, next_try).await.unwrap();
    assert_eq!(run.last_words().await.matches("refused our certificate").count(), 1);
}

#[tokio::test]
async fn a_bad_connect_gets_a_status_and_a_socks_proxy_stops_the_start() {
    let run = Intercepted::start(&Provider::new([Turn::answer(TEXT)]), true, "").await;
    for (line, status) in [
        ("CONNECT llm.example", "400"),
        ("CONNECT llm.example:99999", "400"),
        ("GET http://llm.example/", "405"),
        ("CONNECT 127.0.0.1:1", "502"),
    ] {
        assert_eq!(run.ask(line).await.0, status, "{line}");
    }
    let mut command = program("run --intercept -- /bin/true");
    command.env("ALL_PROXY", "socks5://127.0.0.1:1").env("TMPDIR", run.folder.path());
    let output = command.output().await.unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("SOCKS"));
}

#[tokio::test]
async fn only_model_hosts_are_opened_and_the_flag_takes_only_whole_names() {
    let run = Intercepted::start(&Provider::new([Turn::answer(TEXT)]), true, "").await;
    for host in
        ["third.example", "mine.openai.azure.com", "bedrock-runtime.us-east-1.amazonaws.com"]
    {
        assert!(run.tls(host, &run.our_root).await.is_ok(), "{host}");
    }
    for host in ["notopenai.azure.com", "s3.us-east-1.amazonaws.com"] {
        assert!(run.tls(host, &run.our_root).await.is_err(), "{host}");
    }
    assert_eq!(run.connects.all().len(), 2);
    for wrong in ["*.example.com", "10.0.0.1", "[::1]", "localhost", "http://a.example"] {
        let output = program(&format!("run --intercept={wrong} -- /bin/true")).output().await;
        assert_eq!(output.unwrap().status.code(), Some(2), "{wrong}");
    }
}

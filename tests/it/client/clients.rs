//! Real clients over real sockets.

use std::{sync::Arc, time::Duration};

use h2::Reason;
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ClientConfig, RootCertStore, ServerConfig, crypto::aws_lc_rs},
};
use tower::{Layer, ServiceExt};
use tower_retry_hook::client::{HttpClient, hyper_client, hyper_client_with_tls};

use crate::support::*;

fn quick<B>() -> ModelRetryLayer<B> {
    ModelRetryLayer::new().backoff(Duration::from_millis(1))
}

fn clients() -> Vec<ModelRetry> {
    vec![
        quick().layer(hyper_client()),
        quick().layer(HttpClient::new()),
        #[cfg(feature = "reqwest")]
        quick().layer(client::ReqwestClient::new(
            reqwest::Client::builder().no_proxy().retry(reqwest::retry::never()).build().unwrap(),
        )),
    ]
}

fn at(origin: &str) -> ModelRequest {
    let mut request = chat();
    *request.uri_mut() = format!("{origin}/v1/chat/completions?key=SECRET").parse().unwrap();
    request
}

fn faults() -> Provider {
    Provider::new([
        Turn::reset(),
        Turn::status(503),
        Turn::answer(TEXT).cut_after(0),
        Turn::answer(TEXT),
    ])
}

#[tokio::test]
async fn hyper_and_reqwest_recover_over_http1() {
    for model in clients() {
        let server = faults().serve().await.unwrap();
        let response = model.oneshot(at(server.url())).await.unwrap();
        assert!(
            response.history().records().map(Record::outcome).eq(["network", "overload", "cut"])
        );
        assert_eq!(response.into_reply().await.unwrap().text(), TEXT);
    }
}

#[tokio::test]
async fn a_refused_connection_is_retried_and_known_to_be_unsent() {
    // Bound but not listening, so that nothing else can take the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for model in clients() {
        let error = model
            .oneshot(at(&format!("http://{}", socket.local_addr().unwrap())))
            .await
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.is_unsent(), error.history().attempts()),
            (ErrorKind::Network, true, 6)
        );
        assert_eq!(
            error.downcast_ref::<std::io::Error>().unwrap().kind(),
            std::io::ErrorKind::ConnectionRefused
        );
        assert!(error.downcast_ref::<hyper_util::client::legacy::Error>().is_some());
        assert!(
            !format!("{error} {error:?} {:?}", std::error::Error::source(&error))
                .contains("SECRET")
        );
    }
}

#[tokio::test]
async fn a_url_that_no_client_can_use_is_final() {
    for model in clients() {
        let error = model.oneshot(at("")).await.unwrap_err();
        assert_eq!((error.kind(), error.history().attempts()), (ErrorKind::InvalidRequest, 1));
    }
}

#[derive(Clone, Copy)]
enum Act {
    Reset(Reason),
    ResetBody,
    GoAway,
    /// Holds the socket open and answers nothing more, not even pings.
    Die,
    Answer,
}

/// An HTTP/2 server over TLS with a certificate of its own, and a client setting that trusts it.
async fn h2_server(acts: &[Act]) -> (String, ClientConfig) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let crypto = Arc::new(aws_lc_rs::default_provider());
    let tls = ServerConfig::builder_with_provider(crypto.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let mut tls = tls
        .with_single_cert(vec![identity.cert.der().clone()], identity.signing_key.into())
        .unwrap();
    tls.alpn_protocols = vec![b"h2".to_vec()];

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("https://{}", listener.local_addr().unwrap());
    let (acceptor, mut acts) = (TlsAcceptor::from(Arc::new(tls)), Vec::from(acts).into_iter());
    let answer = wire(Dialect::Chat, true, Turn::answer(TEXT)).await;
    tokio::spawn(async move {
        let mut dead = Vec::new();
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(socket) = acceptor.accept(socket).await else { continue };
            let mut connection = h2::server::handshake(socket).await.unwrap();
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                match acts.next().unwrap() {
                    Act::Reset(reason) => respond.send_reset(reason),
                    Act::GoAway => connection.abrupt_shutdown(Reason::NO_ERROR),
                    Act::Die => {
                        dead.push((connection, request, respond));
                        break;
                    }
                    act => {
                        let mut body =
                            respond.send_response(http::Response::new(()), false).unwrap();
                        let whole = matches!(act, Act::Answer);
                        body.send_data(
                            if whole { answer.clone() } else { answer.slice(..9) },
                            whole,
                        )
                        .unwrap();
                        tokio::spawn(async move {
                            tokio::time::sleep(Duration::from_millis(20)).await;
                            drop((request, body));
                        });
                    }
                }
            }
        }
    });
    let tls =
        ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions().unwrap();
    (origin, tls.with_root_certificates(roots).with_no_client_auth())
}

#[tokio::test]
async fn http2_resets_and_goaway_are_retried_over_tls() {
    let acts = [
        Act::Reset(Reason::REFUSED_STREAM),
        Act::Reset(Reason::INTERNAL_ERROR),
        Act::ResetBody,
        Act::GoAway,
        Act::Answer,
    ];
    let (origin, tls) = h2_server(&acts).await;
    let unsent = Notes::new();
    let notes = unsent.clone();
    let layer = quick().decide(move |a| {
        a.failure().inspect(|failure| notes.push(failure.is_unsent()));
        Verdict::Pass
    });
    let response = layer.layer(hyper_client_with_tls(tls)).oneshot(at(&origin)).await.unwrap();
    assert_eq!(response.into_reply().await.unwrap().text(), TEXT);
    // The GOAWAY covers the stream, so the server may have acted on it.
    assert_eq!(unsent.all()[..4], [true, false, false, false]);
}

#[tokio::test]
async fn a_dead_http2_connection_is_evicted_by_its_keep_alive() {
    let (origin, tls) = h2_server(&[Act::Answer, Act::Die, Act::Answer]).await;
    let model = quick().layer(hyper_client_with_tls(tls));
    model.clone().oneshot(at(&origin)).await.unwrap().into_reply().await.unwrap();
    let call = tokio::spawn(model.oneshot(at(&origin)));
    // The sockets need real time. In between, the clock jumps past the ping and its timeout.
    while !call.is_finished() {
        tokio::time::sleep(Duration::from_millis(100)).await;
        tokio::time::pause();
        tokio::time::advance(secs(4)).await;
        tokio::time::resume();
    }
    let response = call.await.unwrap().unwrap();
    assert_eq!(response.history().records().next().unwrap().outcome(), "network");
    assert_eq!(response.into_reply().await.unwrap().text(), TEXT);
}

#[tokio::test]
async fn an_untrusted_certificate_is_final() {
    let (origin, _) = h2_server(&[]).await;
    let error = quick().layer(hyper_client()).oneshot(at(&origin)).await.unwrap_err();
    assert_eq!((error.kind(), error.history().attempts()), (ErrorKind::Certificate, 1));
}

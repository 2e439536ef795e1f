//! `HttpClient`, where a network misbehaves.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Barrier,
    time::Instant,
};
use tower::Layer;
use tower_retry_hook::client::HttpClient;

use crate::support::{fleet::*, *};

fn at(origin: String) -> ModelRequest {
    let mut request = request(Dialect::Chat, false);
    request.set_endpoint(&origin.parse().unwrap()).unwrap();
    request
}

#[tokio::test(start_paused = true)]
async fn a_silent_handshake_ends_with_the_time_to_connect() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (model, start) = (Model::new().max_retries(0).layer(HttpClient::new()), Instant::now());
    let call = one(&model, at(format!("https://{}", silent.local_addr().unwrap())));
    // A blocking task keeps the clock still until the handshake has begun.
    let silent = silent.into_std().unwrap();
    let accepted = tokio::task::spawn_blocking(move || {
        silent.set_nonblocking(false).unwrap();
        let (socket, _) = silent.accept().unwrap();
        socket.peek(&mut [0]).map(|_| socket)
    });
    let error = tokio::join!(call, accepted).0.unwrap_err();
    assert!(error.is_unsent() && error.to_string().contains("within 10 s"), "{error}");
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test]
async fn a_pool_of_stale_connections_costs_one_attempt() {
    const POOLED: usize = 50;
    for hangs in [false, true] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let request = at(format!("http://{}", listener.local_addr().unwrap()));
        let (all_open, is_stale) =
            (Arc::new(Barrier::new(POOLED)), Arc::new(AtomicBool::new(false)));
        let (stale, reply) =
            (is_stale.clone(), wire(Dialect::Chat, false, Turn::answer(TEXT)).await);
        let response = [
            format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", reply.len()).as_bytes(),
            &reply,
        ]
        .concat();
        let converse = move |mut socket: TcpStream| {
            let (is_new, all_open, response) =
                (stale.load(Relaxed), all_open.clone(), response.clone());
            async move {
                while socket.read_u8().await.is_ok_and(|byte| byte != b']') {}
                if !is_new {
                    all_open.wait().await;
                }
                socket.write_all(&response).await.unwrap();
                // An old connection was forgotten on the way, which shows only when it is used.
                while socket.read_u8().await.is_ok_and(|byte| byte != b']' || hangs) {}
            }
        };
        tokio::spawn(async move {
            loop {
                tokio::spawn(converse(listener.accept().await.unwrap().0));
            }
        });
        let model = Model::new().backoff(ms(1)).stall_timeout(secs(2)).layer(HttpClient::new());
        futures::future::try_join_all((0..POOLED).map(|_| one(&model, request.clone())))
            .await
            .unwrap();
        is_stale.store(true, Relaxed);
        assert_eq!(one(&model, request).await.unwrap().history().attempts(), 2);
    }
}

#[test]
fn a_root_that_is_not_pem_is_refused_with_what_was_expected() {
    for given in ["", "MIIB", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"] {
        assert!(
            HttpClient::with_root_certificates(given.as_bytes())
                .unwrap_err()
                .to_string()
                .contains("PEM")
        );
    }
}

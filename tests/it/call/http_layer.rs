use std::{convert::Infallible, future::ready, io};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, Request};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_http::set_header::SetRequestHeaderLayer;

use crate::support::*;

fn to(method: &str, path: &str) -> Request<Full<Bytes>> {
    Request::builder().method(method).uri(format!("http://h{path}")).body(Full::from("{}")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn only_requests_that_are_safe_to_repeat_are_retried() {
    for (method, path, expected) in [
        ("POST", "/v1/chat/completions", 2),
        ("POST", "/v1/embeddings", 2),
        ("POST", "/v1/messages/count_tokens", 2),
        ("POST", "/v1/models/m:countTokens", 2),
        ("POST", "/v1beta/interactions", 2),
        ("POST", "/v1/responses/compact", 2),
        ("POST", "/v1/images/edits", 2),
        ("POST", "/v1/ocr", 2),
        ("GET", "/v1/batches", 2),
        ("POST", "/opted/in", 2),
        ("POST", "/v1/files", 1),
        ("POST", "/v1/messages/batches", 1),
        ("POST", "/v1/threads/t/messages", 1),
        ("PATCH", "/x", 1),
    ] {
        for fault in [Turn::status(503), Turn::reset()] {
            let provider = Provider::new([fault, Turn::answer(TEXT)]);
            let layer = Model::new().repeat_if(|head| head.uri.path() == "/opted/in").for_http();
            let _ = layer.layer(provider.clone()).oneshot(to(method, path)).await;
            assert_eq!(provider.requests().len(), expected, "{method} {path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_compressed_request_is_safe_to_repeat_at_a_models_path_alone() {
    for (path, expected) in [("/v1/responses", 2), ("/v1/messages", 2), ("/v1/files", 1)] {
        let provider = Provider::new([Turn::status(503), Turn::answer(TEXT)]);
        let request = to("POST", path).map(|_| Full::<Bytes>::from(&b"\x1f\x8b\x08"[..]));
        Model::new().for_http().layer(provider.clone()).oneshot(request).await.unwrap();
        assert_eq!(provider.requests().len(), expected, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_was_never_sent_is_retried() {
    let client = Script::new([Err(io::ErrorKind::ConnectionRefused), Ok(())]);
    let client = client
        .map_err(io::Error::from)
        .map_response(|()| http::Response::new(Full::<Bytes>::from("stored")));
    let response =
        Model::new().for_http().layer(client).oneshot(to("POST", "/v1/files")).await.unwrap();
    assert_eq!(response.extensions().get::<History>().unwrap().attempts(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_streamed_request_body_is_buffered_once_under_tower_http() {
    let provider = Provider::new([Turn::status(503), Turn::answer(TEXT)]);
    let stack = ServiceBuilder::new()
        .layer(SetRequestHeaderLayer::overriding(
            http::header::USER_AGENT,
            http::HeaderValue::from(7),
        ))
        .layer(Model::new().for_http())
        .service(provider.clone());
    let frames = |body: Bytes| {
        StreamBody::new(
            stream::iter(body)
                .map(|byte| Ok::<_, Infallible>(Frame::data(Bytes::from(vec![byte])))),
        )
    };
    let response = stack.oneshot(testing::request(Dialect::Chat, false).map(frames)).await.unwrap();
    assert!(response.body().size_hint().exact().is_some());
    let requests = provider.requests();
    assert!(
        requests.len() == 2
            && requests.iter().all(|r| r.body() == request(Dialect::Chat, false).body()
                && r.headers()["user-agent"] == "7")
    );
}

#[tokio::test(start_paused = true)]
async fn an_endless_or_silent_request_body_is_a_typed_error_and_nothing_is_sent() {
    let endless = stream::repeat_with(|| Ok::<_, Infallible>(Frame::data(Bytes::from("more"))));
    for (frames, kind) in [
        (endless.boxed(), ErrorKind::RequestTooLarge),
        (stream::pending().boxed(), ErrorKind::InvalidRequest),
    ] {
        let provider = Provider::new([]);
        let service = Model::new().max_request_bytes(1000).for_http().layer(provider.clone());
        let error = service.oneshot(Request::new(StreamBody::new(frames))).await.unwrap_err();
        assert_eq!((error.kind(), provider.requests().len()), (kind, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn trailers_reach_the_caller() {
    for stream in [true, false] {
        let trailers = HeaderMap::from_iter([(http::header::ETAG, 7.into())]);
        let (bytes, sent) =
            (wire(Dialect::Chat, stream, Turn::answer(TEXT)).await, trailers.clone());
        let body = move || Full::new(bytes.clone()).with_trailers(ready(Some(Ok(sent.clone()))));
        let client = service_fn(move |_| ready(Ok::<_, Infallible>(http::Response::new(body()))));
        let response = Model::new()
            .for_http()
            .layer(client)
            .oneshot(testing::request(Dialect::Chat, stream).map(Full::new));
        assert_eq!(
            response.await.unwrap().into_body().collect().await.unwrap().trailers(),
            Some(&trailers)
        );
    }
}

#[tokio::test]
async fn a_chunked_response_that_was_held_whole_can_be_served_on() {
    for turn in [Turn::answer(TEXT), Turn::error(400, "", TEXT)] {
        let upstream = Provider::new([turn]).serve().await.unwrap();
        let request = upstream.request(Dialect::Chat, false).map(Full::new);
        let retry = Model::new().for_http().layer(client::hyper_client());
        let forward =
            async move || retry.oneshot(request).await.unwrap().map(axum::body::Body::new);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(forward)).into_future());

        let response = client::hyper_client()
            .request(http::Request::get(url).body(Default::default()).unwrap())
            .await
            .unwrap();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        assert!(str::from_utf8(&body).unwrap().contains(TEXT));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_body_that_trickles_ends_at_the_call_timeout() {
    let drip = || async {
        tokio::time::sleep(secs(1)).await;
        Ok::<_, Infallible>(Frame::data(Bytes::from(" ")))
    };
    let request =
        Request::new(StreamBody::new(stream::repeat(()).take(100).then(move |()| drip())));
    let service =
        Model::new().call_timeout(secs(10)).for_http().layer(Provider::new([Turn::answer(TEXT)]));
    assert!(service.oneshot(request).await.unwrap_err().message().contains("too long"));
}

#[tokio::test(start_paused = true)]
async fn reading_the_request_and_making_the_call_share_one_call_timeout() {
    let late = async {
        tokio::time::sleep(secs(9)).await;
        Ok::<_, Infallible>(Frame::data(Bytes::from("{}")))
    };
    let service =
        Model::new().call_timeout(secs(10)).for_http().layer(Provider::new([Turn::silence()]));
    let start = tokio::time::Instant::now();
    let error =
        service.oneshot(Request::new(StreamBody::new(stream::once(late)))).await.unwrap_err();
    assert_eq!((error.kind(), start.elapsed()), (ErrorKind::CallTimeout, secs(10)));
}

#[tokio::test(start_paused = true)]
async fn only_a_causes_whole_text_proves_that_a_request_was_not_sent() {
    for (text, expected) in [("service overloaded", 6), ("upstream said: service overloaded", 1)] {
        let client = Script::<_, http::Response<Full<Bytes>>, _>::new([Err(text)]);
        let service = Model::new().for_http().layer(client.clone());
        service.oneshot(to("POST", "/v1/batches")).await.unwrap_err();
        assert_eq!(client.requests().len(), expected, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_is_handed_over_as_it_comes_and_a_short_document_whole() {
    for (kind, piece, held_for) in
        [("application/jsonl", 9, 1), ("application/json", 1 << 20, 1), ("application/json", 9, 3)]
    {
        let file =
            Turn::raw(200, vec![vec![b'1'; piece]; 3]).header("content-type", kind).pace(secs(1));
        let start = tokio::time::Instant::now();
        Model::new()
            .for_http()
            .layer(Provider::new([file]))
            .oneshot(to("GET", "/v1/files/f/content"))
            .await
            .unwrap();
        assert_eq!(start.elapsed(), secs(held_for), "{kind}, {piece}");
    }
}

//! The layers among tower's own.

use std::{
    cell::Cell,
    future::{Ready, ready},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::StreamExt;
use http_body::{Body, Frame};
use tokio::time::{sleep, timeout};
use tower::{
    BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn, util::BoxCloneService,
};

use crate::support::*;

fn flaky() -> Provider {
    Provider::new([Turn::status(503), Turn::answer(TEXT).stall_after(0), Turn::answer(TEXT)])
}

async fn text_from(model: ModelRetry) -> String {
    let reply = tokio::spawn(async { model.oneshot(chat()).await?.into_reply().await });
    reply.await.unwrap().unwrap().text().to_owned()
}

#[tokio::test(start_paused = true)]
async fn calls_share_a_concurrency_limit_of_one() {
    let model = ServiceBuilder::new().layer(Model::new()).concurrency_limit(1).service(flaky());
    assert_eq!(
        tokio::join!(text_from(model.clone()), text_from(model)),
        (TEXT.into(), TEXT.into())
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_not_clone_works_behind_a_buffer() {
    let model = ServiceBuilder::new()
        .layer(Model::new())
        .buffer(1)
        .rate_limit(1, secs(30))
        .service(flaky());
    assert_eq!(text_from(model).await, TEXT);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_below_is_a_stall_and_is_retried() {
    let provider = Provider::new([Turn::silence(), Turn::answer(TEXT)]);
    let model = ServiceBuilder::new().layer(Model::new()).timeout(secs(5)).service(provider);
    let reply = reply_of(model.oneshot(chat()).await).await.unwrap();
    assert_eq!(Vec::from_iter(reply.history().records().map(Record::outcome)), ["stall", "ok"]);
}

#[tokio::test(start_paused = true)]
async fn shed_requests_say_nothing_against_the_provider() {
    let held = Notes::new();
    let notes = held.clone();
    let layer = Model::new().health(true).max_retries(30).observe(move |event| {
        if let CallEvent::Held { reason, .. } = event {
            notes.push(reason.to_string());
        }
    });
    let provider = Provider::new([Turn::answer(TEXT).delay(secs(2))]);
    let model =
        ServiceBuilder::new().layer(layer).load_shed().concurrency_limit(1).service(provider);
    let texts = futures::future::join_all((0..12).map(|_| text_from(model.clone()))).await;
    assert_eq!((texts, held.all()), (vec![TEXT.to_owned(); 12], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_shed_request_is_retried() {
    let provider = Provider::new([Turn::answer(TEXT).delay(secs(2))]);
    let model = ServiceBuilder::new()
        .layer(Model::new())
        .load_shed()
        .concurrency_limit(1)
        .service(provider.clone());
    assert_eq!(
        tokio::join!(text_from(model.clone()), text_from(model)),
        (TEXT.into(), TEXT.into())
    );
    assert_eq!(provider.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_box_error_service_can_be_called_inside_spawn() {
    let inner = BoxCloneService::new(Script::new([Err("down"), Ok(7)]).map_err(BoxError::from));
    let stack = ServiceBuilder::new()
        .layer(RetryHookLayer::<(), u32, BoxError>::new().retry_if(|a| a.error().is_some()))
        .concurrency_limit(1)
        .service(inner);
    assert_eq!(tokio::spawn(async move { stack.oneshot(()).await }).await.unwrap().unwrap(), 7);

    let by_hand = ServiceBuilder::new()
        .layer(RetryHookLayer::for_models())
        .layer(StallTimeoutLayer::default())
        .layer(TransportLayer::new())
        .service(BoxCloneService::new(flaky().map_err(BoxError::from)));
    let reply = tokio::spawn(async move { by_hand.oneshot(chat()).await?.into_reply().await });
    assert_eq!(reply.await.unwrap().unwrap().text(), TEXT);
}

#[tokio::test(start_paused = true)]
async fn a_body_need_not_be_sync() {
    struct NotSync(Cell<Option<Bytes>>);
    impl Body for NotSync {
        type Data = Bytes;
        type Error = BoxError;
        fn poll_frame(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
            Poll::Ready(self.0.take().map(|data| Ok(Frame::data(data))))
        }
    }
    let bytes = wire(Dialect::Chat, true, Turn::answer(TEXT)).await;
    let client = service_fn(move |_| {
        ready(Ok::<_, BoxError>(http::Response::new(NotSync(Some(bytes.clone()).into()))))
    });
    assert_eq!(text_from(Model::new().layer(client)).await, TEXT);
}

/// Panics if it is called unready. Its clones start unready, and it breaks at the third attempt.
struct Strict {
    ready: bool,
    calls: Notes<()>,
}

impl Clone for Strict {
    fn clone(&self) -> Self {
        Self { ready: false, calls: self.calls.clone() }
    }
}

impl Service<()> for Strict {
    type Response = ();
    type Error = &'static str;
    type Future = Ready<Result<(), &'static str>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        self.ready = true;
        Poll::Ready(if self.calls.all().len() < 2 { Ok(()) } else { Err("broken") })
    }

    fn call(&mut self, (): ()) -> Self::Future {
        assert!(std::mem::take(&mut self.ready));
        self.calls.push(());
        ready(Err("failed"))
    }
}

#[tokio::test(start_paused = true)]
async fn every_attempt_is_readied_and_a_readiness_error_ends_the_call() {
    let calls = Notes::new();
    let service = RetryHookLayer::new()
        .retry_if(|_| true)
        .layer(Strict { ready: false, calls: calls.clone() });
    assert_eq!((service.oneshot(()).await, calls.all().len()), (Err("broken"), 2));
}

#[tokio::test(start_paused = true)]
async fn a_rejected_response_is_dropped_before_the_wait() {
    let token = Arc::new(());
    let layer = RetryHookLayer::<(), Arc<()>, ()>::new()
        .retry_if(|_| true)
        .with_backoff(Backoff::constant(secs(9)));
    let mut call = Box::pin(layer.layer(service_fn(|()| ready(Ok(token.clone())))).oneshot(()));
    assert!(timeout(secs(1), &mut call).await.is_err());
    assert_eq!(Arc::strong_count(&token), 1);
}

#[tokio::test(start_paused = true)]
async fn every_attempt_sends_identical_bytes_headers_and_extensions() {
    let (_, provider) =
        call(Model::new(), chat().bearer_auth("key").with_extension(7_u8), [Turn::reset()]).await;
    let requests = provider.requests();
    assert_eq!(requests.len(), 6);
    for request in &requests {
        assert_eq!((request.uri(), request.body()), (chat().uri(), chat().body()));
        assert_eq!(
            (request.headers(), request.extensions().get()),
            (requests[0].headers(), Some(&7_u8))
        );
        assert_eq!(request.headers()["accept-encoding"], "identity");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_dropped_in_its_backoff_or_its_body_sends_nothing_more() {
    let in_backoff = Provider::new([Turn::status(429).header("retry-after", "10")]);
    assert!(
        timeout(secs(5), Model::new().layer(in_backoff.clone()).oneshot(chat())).await.is_err()
    );

    let (outcome, in_body) =
        call(Model::new().delivery(Delivery::Resume), chat(), [Turn::answer(TEXT).stall_after(1)])
            .await;
    assert!(timeout(secs(5), outcome.unwrap().into_events().count()).await.is_err());

    sleep(secs(10_000)).await;
    assert_eq!((in_backoff.requests().len(), in_body.requests().len()), (1, 1));
}

/// A client whose readiness fails from its nth poll on.
#[derive(Clone)]
struct Unready(Notes<()>, usize);

impl Service<http::Request<http_body_util::Full<Bytes>>> for Unready {
    type Response = http::Response<testing::ScriptedBody>;
    type Error = BoxError;
    type Future = Ready<Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.push(());
        let error = ModelError::new(ErrorKind::Auth, "cannot refresh sk-0123456789abcdef");
        Poll::Ready(if self.0.all().len() < self.1 { Ok(()) } else { Err(error.into()) })
    }

    fn call(&mut self, _: http::Request<http_body_util::Full<Bytes>>) -> Self::Future {
        ready(Err("lost".into()))
    }
}

#[tokio::test(start_paused = true)]
async fn a_readiness_error_keeps_its_kind_and_shows_no_key() {
    for nth in [1, 2] {
        let error =
            Model::new().layer(Unready(Notes::new(), nth)).oneshot(chat()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Auth && !error.to_string().contains("sk-0"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn slow_readiness_can_pass_retry_for_but_not_the_call_timeout() {
    let slow = |layer: Model| {
        let provider = Provider::new([Turn::status(503), Turn::answer(TEXT)]);
        ServiceBuilder::new().layer(layer).buffer(1).rate_limit(1, secs(30)).service(provider)
    };
    assert_eq!(text_from(slow(Model::new().retry_for(secs(10)))).await, TEXT);
    let error = slow(Model::new().call_timeout(secs(10))).oneshot(chat()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CallTimeout);
}

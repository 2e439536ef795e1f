//! No check is skipped without a word.

use http_body_util::Full;
use serde_json::json;
use tower::{Layer, ServiceBuilder, ServiceExt};

use crate::{support::*, traces::log};

/// Answers the first failure by putting a new request in the place of the call's.
fn replacing(layer: Model) -> Model {
    layer.decide(|a| match a.number() == 1 && a.failure().is_some() {
        true => Retry::because("rebuilt").edit(|request| *request = chat()).into(),
        false => Verdict::Pass,
    })
}

fn by_closure() -> Model {
    Model::new().retry_if(|a| a.reply().is_some_and(|reply| reply.text() == "bad"))
}

#[tokio::test(start_paused = true)]
async fn judges_and_watchers_outlive_an_edit_that_replaces_the_request() {
    let script = |bad: &str| [Turn::status(503), Turn::answer(bad), Turn::answer(TEXT)];
    let judged = replacing(Model::new().retry_if_reply(|reply| reply.text() == "bad"));
    let (events, _) = events_of(call(judged, chat(), script("bad")).await.0).await;
    assert_eq!((text_of(&events), &events[0]), (TEXT.into(), &Event::Text("The".into())));

    let guarded = replacing(Model::new().policy(policy::repetition_guard()));
    let request = chat().with_delivery(Delivery::Complete);
    let (outcome, _) = call(guarded, request, script(&"loop ".repeat(2000))).await;
    assert_eq!(outcome.unwrap().reply().unwrap().text(), TEXT);
}

#[tokio::test(start_paused = true)]
async fn extensions_outlive_a_replacement_but_can_still_be_removed() {
    let script = [Turn::status(503), Turn::answer(TEXT)];
    let (_, provider) =
        call(replacing(Model::new()), chat().with_extension(7_u8), script.clone()).await;
    assert_eq!(provider.requests()[1].extensions().get(), Some(&7_u8));

    let remove = |request: &mut ModelRequest| _ = request.extensions_mut().remove::<u8>();
    let layer = Model::new().decide(move |_| Retry::because("").edit(remove).into()).times(1);
    let (_, provider) = call(layer, chat().with_extension(7_u8), script).await;
    assert_eq!(provider.requests()[1].extensions().get::<u8>(), None);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_an_edit_replaced_is_still_sent_only_once() {
    let client = Script::new([Err(std::io::ErrorKind::ConnectionRefused), Ok(())]);
    let overloaded =
        |()| http::Response::builder().status(503).body(Full::<bytes::Bytes>::default());
    let service = client
        .clone()
        .map_err(std::io::Error::from)
        .map_response(move |()| overloaded(()).unwrap());
    let upload =
        http::Request::post("http://h/v1/files").body(Full::<bytes::Bytes>::from("x")).unwrap();
    replacing(Model::new()).for_http().layer(service).oneshot(upload).await.unwrap();
    assert_eq!(client.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_asks_for_the_reply_gets_it_at_the_end_of_a_live_stream() {
    let script = [Turn::answer("bad"), Turn::answer(TEXT)];
    for dialect in DIALECTS {
        let (outcome, _) = call(by_closure(), request(dialect, true), script.clone()).await;
        assert!(outcome.as_ref().unwrap().is_live());
        let (bytes, error) = bytes_of(outcome).await;
        assert_eq!(
            (error.unwrap().kind(), grammar::hear(dialect, &bytes).endings),
            (ErrorKind::Rejected, 0)
        );

        let (reply, sent) = ask(by_closure(), request(dialect, true), script.clone()).await;
        assert_eq!((reply.unwrap().text(), sent), (TEXT, 2));
    }
    let at_once = sse(&[r#"{"choices":[{"delta":{"content":"bad"},"finish_reason":"stop"}]}"#]);
    let (bytes, error) = bytes_of(call(by_closure(), chat(), [at_once]).await.0).await;
    assert_eq!((bytes.len(), error.unwrap().kind()), (0, ErrorKind::Rejected));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_no_judge_can_read_is_a_failure() {
    for layer in [Model::new().retry_if_reply(|_| false), by_closure()] {
        for turn in [
            body(200, "brotli").header("content-encoding", "br"),
            body(200, json!({"result": "Hi"})),
            body(202, ""),
        ] {
            let error = call(layer.clone(), chat(), [turn]).await.0.unwrap_err();
            assert_eq!((error.kind(), error.history().attempts()), (ErrorKind::UnknownFormat, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_warns_once_that_its_judge_cannot_run_on_a_path_of_no_dialect() {
    let (log, provider) = (log(), Provider::new([body(200, "{}")]));
    let model = Model::new().retry_if_reply(|_| true).layer(provider);
    let mut warnings = Vec::new();
    for path in ["/v1/embeddings", "/v1/batches", "/generate", "/generate"] {
        let request = ModelRequest::post(format!("http://h{path}"), &json!({"input": "Hi"}));
        model.clone().oneshot(request.unwrap()).await.unwrap().into_result().unwrap();
        warnings.push(log.all().iter().filter(|line| line.contains("cannot run")).count());
    }
    assert_eq!(warnings, [0, 0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn under_http_a_rejected_answer_has_its_error_or_becomes_one() {
    let layer = Model::new().retry_if_reply(|_| true).times(0).for_http();
    let send = async |layer: HttpRetryLayer<_>, turn| {
        let request = testing::request(Dialect::Chat, true).map(Full::new);
        layer.layer(Provider::new([turn])).oneshot(request).await
    };
    let response = send(layer.clone(), Turn::answer(TEXT)).await.unwrap();
    assert_eq!(response.extensions().get::<ModelError>().unwrap().kind(), ErrorKind::Rejected);

    let strict = layer.fail_on_rejection();
    let error = send(strict.clone(), Turn::answer(TEXT)).await.unwrap_err();
    assert_eq!((error.kind(), error.reply().unwrap().text()), (ErrorKind::Rejected, TEXT));
    assert_eq!(send(strict, Turn::status(400)).await.unwrap().status(), 400);
}

#[tokio::test(start_paused = true)]
async fn the_vote_at_the_end_of_a_stream_sees_its_headers() {
    let layer =
        Model::new().retry_if(|a| a.response().is_some_and(|r| !r.headers().contains_key("x-id")));
    let (outcome, provider) = call(layer, chat(), [Turn::answer(TEXT).header("x-id", "7")]).await;
    let (events, error) = events_of(outcome).await;
    assert!(error.is_none() && text_of(&events) == TEXT && provider.requests().len() == 1);
}

type Hook = RetryHookLayer<ModelRequest, ModelResponse, ModelError>;

async fn by_hand(hook: Hook, script: [Turn; 2]) -> String {
    let model = ServiceBuilder::new()
        .layer(hook)
        .layer(ReadReplyLayer::new())
        .layer(StallTimeoutLayer::default())
        .layer(TransportLayer::new())
        .service(Provider::new(script));
    model.oneshot(chat()).await.unwrap().into_reply().await.unwrap().text().into()
}

#[tokio::test(start_paused = true)]
async fn a_stack_built_by_hand_judges_a_stream_or_warns_that_it_cannot() {
    let (log, script) = (log(), || [Turn::answer("bad"), Turn::answer(TEXT)]);
    let warnings = || log.all().iter().filter(|line| line.contains("use `retry_if_reply`")).count();

    let judged = Hook::new().retry_if_reply(|reply| reply.text() == "bad");
    assert_eq!((by_hand(judged, script()).await, warnings()), (TEXT.into(), 0));
    let defaults = Hook::new().policy(policy::transient()).policy(policy::bad_sample());
    assert_eq!((by_hand(defaults, script()).await, warnings()), ("bad".into(), 0));
    call(by_closure(), chat(), script()).await.0.unwrap().into_reply().await.unwrap();
    assert_eq!(warnings(), 0);

    let misspelt = Hook::new().retry_if(|a| a.reply().is_some_and(|reply| reply.text() == "bad"));
    assert_eq!((by_hand(misspelt, script()).await, warnings()), ("bad".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_stack_built_by_hand_retries_a_stall_after_an_opening_chunk_without_words() {
    let script = [Turn::answer("Too late").stall_after(0), Turn::answer(TEXT)];
    assert_eq!(by_hand(Hook::new().retry_if(|a| a.failure().is_some()), script).await, TEXT);
}

//! No judge is skipped without a word.

use http_body_util::{BodyExt, Full};
use serde_json::json;
use tower::{Layer, ServiceExt};

use crate::{call::traces::log, support::*};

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
    assert_eq!(reply_of(outcome).await.unwrap().text(), TEXT);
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
    let another =
        |request: &mut _| *request = ModelRequest::post("http://h/v1/files", "y").unwrap();
    let layer = Model::new().decide(move |_| Retry::because("rebuilt").edit(another).into());
    layer.for_http().layer(service).oneshot(upload).await.unwrap();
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
    let (events, _) =
        events_of(call(by_closure(), chat(), [at_once, Turn::answer(TEXT)]).await.0).await;
    assert_eq!(text_of(&events), TEXT);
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
async fn a_judge_refuses_a_request_of_no_dialect_before_it_is_sent() {
    let judged = || Model::new().retry_if_reply(|_| true);
    let post =
        |path| ModelRequest::post(format!("http://h{path}"), &json!({"input": "Hi"})).unwrap();
    for path in ["/generate", "/v1/completions"] {
        let (outcome, provider) = call(judged(), post(path), [body(200, "{}")]).await;
        assert!(outcome.unwrap_err().to_string().contains("with_dialect"));
        assert_eq!(provider.requests().len(), 0);
    }
    for has_no_answer in ["/v1/embeddings", "/v1/batches"] {
        let (outcome, _) = call(judged(), post(has_no_answer), [body(200, "{}")]).await;
        assert_eq!(outcome.unwrap().into_result().unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxy_passes_a_request_of_no_dialect_and_warns_once_that_its_judge_cannot_run() {
    let (log, provider) = (log(), Provider::new([body(200, "{}")]));
    let proxy = Model::new().retry_if_reply(|_| true).for_http().layer(provider);
    let mut warnings = Vec::new();
    for path in ["/v1/embeddings", "/v1/batches", "/generate", "/generate"] {
        let request = http::Request::post(format!("http://h{path}")).body("{}".to_owned());
        assert_eq!(proxy.clone().oneshot(request.unwrap()).await.unwrap().status(), 200);
        warnings.push(log.all().iter().filter(|line| line.contains("cannot run")).count());
    }
    assert_eq!(warnings, [0, 0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_answer_is_no_success_however_it_is_read() {
    let layer = Model::new().retry_if_reply(|_| true).times(0);
    for (dialect, stream) in forms() {
        let response = call(layer.clone(), request(dialect, stream), [Turn::answer(TEXT)]).await.0;
        let response = response.unwrap();
        assert!(response.status() == 502);
        let (head, body) = response.into_http().into_parts();
        let error = head.extensions.get::<ModelError>().unwrap();
        assert_eq!((error.kind(), error.reply().unwrap().text()), (ErrorKind::Rejected, TEXT));
        let body = json_of(&body.collect().await.unwrap().to_bytes());
        assert_eq!((head.status.as_u16(), &body["error"]["type"]), (502, &json!("rejected")));

        let proxy = layer.clone().for_http().layer(Provider::new([Turn::answer(TEXT)]));
        let error =
            proxy.oneshot(testing::request(dialect, stream).map(Full::new)).await.unwrap_err();
        assert_eq!((error.kind(), error.reply().unwrap().text()), (ErrorKind::Rejected, TEXT));
    }
}

#[tokio::test(start_paused = true)]
async fn under_http_an_error_inside_a_200_can_be_made_an_err() {
    let send = async |layer: HttpRetryLayer<_>, turn| {
        let request = testing::request(Dialect::Chat, true).map(Full::new);
        layer.layer(Provider::new([turn])).oneshot(request).await
    };
    let (layer, overload) = (Model::new().for_http(), Turn::answer(TEXT).overload_after(0));
    assert_eq!(send(layer.clone(), overload.clone()).await.unwrap().status(), 200);
    let strict = layer.fail_on_rejection();
    assert_eq!(send(strict.clone(), overload).await.unwrap_err().kind(), ErrorKind::Overload);
    assert_eq!(send(strict, Turn::status(400)).await.unwrap().status(), 400);
}

#[tokio::test(start_paused = true)]
async fn a_proxy_may_pass_an_empty_answer_but_not_past_a_judge() {
    let send = async |layer: HttpRetryLayer<_>| {
        let request = testing::request(Dialect::Chat, true).map(Full::new);
        let response = layer.layer(Provider::new([Turn::answer("")])).oneshot(request).await;
        response.map(|response| response.status().as_u16()).map_err(|error| error.kind())
    };
    let judged = Model::new().policy(policy::parses_as::<u8>().times(1));
    assert_eq!(send(Model::new().for_http()).await, Err(ErrorKind::Rejected));
    assert_eq!(send(Model::new().for_http().pass_bad_samples()).await, Ok(200));
    assert_eq!(send(judged.for_http().pass_bad_samples()).await, Err(ErrorKind::Rejected));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_sent_again_brings_its_callers_choices_and_nothing_of_its_policies() {
    let strict = Model::new().policy(policy::repetition_guard()).retry_if_reply(|_| false);
    let (first, _) = call(strict, chat().keep_turn(), [Turn::answer(TEXT)]).await;
    let again = first.unwrap().request().clone();
    let (outcome, _) = call(Model::new(), again, [Turn::answer("loop ".repeat(2000))]).await;
    assert!(outcome.as_ref().unwrap().is_live());
    assert!(reply_of(outcome).await.unwrap().turn().is_some());
}

#[tokio::test(start_paused = true)]
async fn the_vote_at_the_end_of_a_stream_sees_its_headers() {
    let layer =
        Model::new().retry_if(|a| a.response().is_some_and(|r| !r.headers().contains_key("x-id")));
    let (outcome, provider) = call(layer, chat(), [Turn::answer(TEXT).header("x-id", "7")]).await;
    let (events, error) = events_of(outcome).await;
    assert!(error.is_none() && text_of(&events) == TEXT && provider.requests().len() == 1);
}

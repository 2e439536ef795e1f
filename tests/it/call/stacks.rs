//! One loop keeps the promise over every kind of service.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use serde_json::json;
use tokio::time::Instant;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt};

use crate::support::*;

const KEY: &str = "added-below-0123456789";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stack {
    HttpClient,
    /// The two layers over a `Service<ModelRequest>` that adds a key.
    HandWritten,
    /// The same over one that answers with events.
    NotHttp,
}

const STACKS: [Stack; 3] = [Stack::HttpClient, Stack::HandWritten, Stack::NotHttp];

/// The service of a `Stack` over a script, with `$setup` applied to its layer.
macro_rules! model {
    ($stack:expr, $provider:expr, $($setup:tt)*) => {{
        let provider: Provider = $provider.clone();
        let stall = StallTimeoutLayer::new(secs(30));
        match $stack {
            Stack::HttpClient => ModelRetryLayer::new()$($setup)*.layer(provider),
            Stack::HandWritten => ServiceBuilder::new()
                .layer(RetryHookLayer::for_models()$($setup)*)
                .map_err(|error: BoxError| error)
                .layer(stall)
                .service_fn(move |request: ModelRequest| {
                    let request = http::Request::<Bytes>::from(request.with_header("x-api-key", KEY));
                    provider.clone().oneshot(request.map(Full::new))
                }),
            Stack::NotHttp => ServiceBuilder::new()
                .layer(RetryHookLayer::for_models()$($setup)*)
                .layer(stall.for_streams())
                .service_fn(move |request| sdk(provider.clone(), request)),
        }
    }};
}

/// Stands for a vendor's SDK, which sends once and has no clocks.
async fn sdk(provider: Provider, request: ModelRequest) -> Result<EventStream, BoxError> {
    let once = Model::new().without_defaults().delivery(Delivery::FirstOutput);
    let once = once.stall_timeout(Duration::ZERO).no_output_timeout(Duration::ZERO);
    let mut request = http::Request::<Bytes>::from(request);
    request.extensions_mut().clear();
    Ok(once.layer(provider).oneshot(request.into()).await?.into_result()?.into_events())
}

fn good() -> Turn {
    Turn::answer(TEXT)
}

fn long_chat() -> ModelRequest {
    let mut request = chat();
    for role in [Role::Assistant, Role::User].repeat(3) {
        request.append_message(role, "Words").unwrap();
    }
    request
}

/// Runs each row over each stack. It gives the answer's text or the error's kind, and the requests.
macro_rules! table {
    ($([$($setup:tt)*], $request:expr, $script:expr => $expected:expr, $requests:expr;)*) => {
        for stack in STACKS {$({
            let provider = Provider::new($script);
            let (events, error) = events_of(model!(stack, provider, $($setup)*).oneshot($request).await).await;
            let outcome = error.map_or(Ok(text_of(&events)), |error| Err(error.kind()));
            let expected: Result<&str, ErrorKind> = $expected;
            assert_eq!(
                (outcome, provider.requests().len()),
                (expected.map(str::to_owned), $requests),
                "{stack:?} with {}", stringify!($($setup)*)
            );
        })*}
    };
}

#[tokio::test(start_paused = true)]
async fn every_ready_made_policy_and_delivery_works_over_every_kind_of_service() {
    use ErrorKind::*;
    use policy::*;
    let tools = || with_tools(Dialect::Chat, true, false);
    let calls = |name| Turn::answer("").tool_call(name, r#"{"city":"Paris"}"#);
    let bad = || Turn::answer("bad");
    let check = |text: &str| if text == "bad" { Err("it is bad") } else { Ok(()) };
    let refresh = || refresh_token("http://provider.invalid", async || Ok("new".into())).unwrap();
    let renamed = Turn::error(400, "unsupported_parameter", "Use 'max_completion_tokens' instead.");
    let after = |count, turn| std::iter::repeat_n(turn, count).chain([good()]);
    table! {
        [], chat(), [Turn::status(503), Turn::reset(), good().stall_after(0), good()] => Ok(TEXT), 4;
        [], chat(), [Turn::status(503)] => Err(Overload), 6;
        [], chat(), [Turn::status(401)] => Err(Auth), 1;
        [], chat(), [Turn::answer(""), good()] => Ok(TEXT), 2;
        [.without_defaults().policy(transient()).policy(server_wait())], chat(), after(2, Turn::status(500)) => Ok(TEXT), 3;
        [.without_defaults().policy(bad_sample())], chat(), [Turn::answer("")] => Err(Rejected), 3;
        [.policy(failure_backoff(Backoff::constant(secs(500))))], chat(), [Turn::status(500)] => Err(Server), 1;
        [.retry_if_reply(|reply| reply.text() == "bad")], chat(), [bad(), good()] => Ok(TEXT), 2;
        [.policy(validate(move |reply| check(reply.text())).with_feedback())], chat(), [bad(), good()] => Ok(TEXT), 2;
        [.policy(validate_async(move |reply| async move { check(reply.text()) }))], chat(), [bad(), good()] => Ok(TEXT), 2;
        [.policy(parses_as::<u8>())], chat(), [bad(), Turn::answer("7")] => Ok("7"), 2;
        [.policy(valid_tool_calls())], tools(), [calls("wether"), calls("weather")] => Ok(""), 2;
        [.policy(leaked_markup())], chat(), [Turn::answer("<think>Let me see."), good()] => Ok(TEXT), 2;
        [.policy(fit_context())], long_chat(), [Turn::error(400, "context_length_exceeded", "No."), good()] => Ok(TEXT), 2;
        [.policy(repair())], chat(), [renamed.clone(), good()] => Ok(TEXT), 2;
        [.policy(refresh())], chat(), [Turn::status(401), good()] => Ok(TEXT), 2;
        [.policy(raise_token_limit(512))], chat(), [bad().at_token_limit(), good()] => Ok(TEXT), 2;
        [.policy(repetition_guard()).delivery(Delivery::Restart)], chat(), [Turn::answer("loop ".repeat(2000)), good()] => Ok(TEXT), 2;
        [.policy(fallback(["other"]))], chat(), [Turn::status(402), good()] => Ok(TEXT), 2;
        [.policy(patient(secs(3600)))], chat(), after(12, Turn::status(529)) => Ok(TEXT), 13;
        [.without_defaults().policy(throttled())], chat(), after(3, Turn::status(429)) => Ok(TEXT), 4;
        [.policy(error_retry())], chat(), [Turn::status(400), good()] => Ok(TEXT), 2;
        [.policy(stop_after_tokens(20)).policy(parses_as::<u8>())], chat(), [bad()] => Err(Rejected), 3;
        [.delivery(Delivery::FirstOutput)], chat(), [good().cut_after(8), good()] => Err(Cut), 1;
        [.delivery(Delivery::Complete)], chat(), [good().cut_after(8), good()] => Ok(TEXT), 2;
        [.delivery(Delivery::Restart)], chat(), [good().stall_after(8), good()] => Ok(TEXT), 2;
        [.delivery(Delivery::Resume)], chat(), [good().cut_after(8), Turn::continues(TEXT)] => Ok(TEXT), 2;
        [.hedge_after(secs(2))], chat(), [Turn::silence(), good()] => Ok(TEXT), 2;
    }
}

#[tokio::test(start_paused = true)]
async fn a_judge_whose_retries_are_spent_fails_the_call() {
    let unknown_tool = Turn::answer("").tool_call("wether", "{}");
    table! {
        [.retry_if_reply(|_| true).times(1)], chat(), [good()] => Err(ErrorKind::Rejected), 2;
        [.policy(policy::valid_tool_calls())], with_tools(Dialect::Chat, true, false), [unknown_tool.clone()]
            => Err(ErrorKind::Rejected), 3;
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_the_server_names_binds_a_closure_too() {
    for stack in STACKS {
        let provider = Provider::new([Turn::status(429).header("retry-after", "30"), good()]);
        let model = model!(stack, provider, .retry_if(|a| a.failure().is_some()));
        let start = Instant::now();
        reply_of(model.oneshot(chat()).await).await.unwrap();
        assert!((30..=36).contains(&start.elapsed().as_secs()), "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_of_a_day_is_not_slept() {
    let day = || [Turn::status(429).header("retry-after", "86400"), good()];
    table! { [.policy(policy::server_wait())], chat(), day() => Err(ErrorKind::RateLimit), 1; }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_stays_empty_is_a_failure() {
    table! { [], chat(), [Turn::answer("")] => Err(ErrorKind::Rejected), 3; }
}

#[tokio::test(start_paused = true)]
async fn the_history_has_every_attempt_and_its_tokens() {
    for stack in STACKS {
        let provider = Provider::new([Turn::answer("").usage(10, 1), good().usage(10, 20)]);
        let reply = reply_of(model!(stack, provider,).oneshot(chat()).await).await.unwrap();
        assert_eq!((reply.history().attempts(), reply.history().usage().total_tokens()), (2, 41));
    }
}

#[tokio::test(start_paused = true)]
async fn an_observer_hears_that_a_stream_was_cut() {
    for stack in STACKS {
        let heard = Notes::new();
        let notes = heard.clone();
        let observer = move |event: &CallEvent<'_>| {
            if let CallEvent::Finished { history, .. } = event {
                history.records().for_each(|record| notes.push(record.outcome().to_owned()));
            }
        };
        let model = model!(stack, Provider::new([good().cut_after(3)]), .observe(observer));
        events_of(model.oneshot(chat()).await).await;
        assert_eq!(heard.all(), ["cut"], "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_requests_config_and_delivery_are_obeyed_and_a_closure_sees_the_reply() {
    let is_bad =
        |a: &policy::ModelAttempt<'_>| a.reply().is_some_and(|reply| reply.text() == "bad");
    let restarting = || chat().with_delivery(Delivery::Restart);
    table! {
        [], chat().with_extension(Config::new().max_retries(1)), [Turn::status(500)] => Err(ErrorKind::Server), 2;
        [], restarting(), [good().cut_after(3), good()] => Ok(TEXT), 2;
        [.retry_if(is_bad)], restarting(), [Turn::answer("bad"), good()] => Ok(TEXT), 2;
        [.retry_if(is_bad)], chat(), [Turn::answer("bad"), good()] => Err(ErrorKind::Rejected), 1;
    }
}

#[tokio::test(start_paused = true)]
async fn into_reply_retries_a_cut_that_its_caller_never_saw() {
    for stack in STACKS {
        let model = model!(stack, Provider::new([good().cut_after(3), good()]),);
        assert_eq!(reply_of(model.oneshot(chat()).await).await.unwrap().text(), TEXT);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_was_added_below_is_not_in_the_errors_text() {
    let message =
        format!("Bad key {KEY} for test-model: see https://docs.example/account/api-keys.");
    let echo = body(401, json!({"error": {"message": message}}));
    for stack in STACKS {
        let model = model!(stack, Provider::new([echo.clone()]),);
        let error = reply_of(model.oneshot(chat()).await).await.unwrap_err();
        assert_eq!(error.message(), message.replace(KEY, "[redacted]"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_timeout_below_takes_the_place_of_the_default_clocks_but_not_of_set_ones() {
    let slow = || Turn::answer("Slow words").delay(secs(400)).pace(secs(100));
    let first_outcome = async |layer: ModelRetryLayer<_>, limit| {
        let model = ServiceBuilder::new()
            .layer(layer)
            .buffer(1)
            .layer(StallTimeoutLayer::new(secs(limit)))
            .layer(TransportLayer::new())
            .service(Provider::new([slow(), good()]));
        let reply = reply_of(model.oneshot(chat()).await).await.unwrap();
        let first = reply.history().records().next().unwrap();
        (first.outcome().to_owned(), first.duration().as_secs(), first.reason().map(str::to_owned))
    };
    let layer = RetryHookLayer::for_models();
    let stall = |text: &str| Some(format!("stall: no response for {text}"));
    assert_eq!(first_outcome(layer.clone(), 550).await, ("ok".into(), 600, None));
    assert_eq!(
        first_outcome(layer.clone(), 5).await,
        ("stall".into(), 5, stall("5s (see `StallTimeoutLayer`)"))
    );
    assert_eq!(
        first_outcome(layer.stall_timeout(secs(7)), 550).await,
        ("stall".into(), 7, stall("7s (see `stall_timeout`)"))
    );
}

#[tokio::test(start_paused = true)]
async fn the_loop_can_stand_above_another() {
    let provider = Provider::new([Turn::status(503), Turn::answer("bad"), good()]);
    let outer = RetryHookLayer::for_models().retry_if_reply(|reply| reply.text() == "bad");
    let model = outer.layer(Model::new().layer(provider));
    assert_eq!(reply_of(model.oneshot(chat()).await).await.unwrap().text(), TEXT);
}

#[tokio::test(start_paused = true)]
async fn what_a_model_layer_below_has_given_up_on_is_not_retried_again() {
    for (turn, requests) in [
        (Turn::status(503), 6),
        (Turn::reset(), 6),
        (good().overload_after(0), 6),
        (Turn::answer(""), 3),
    ] {
        let provider = Provider::new([turn.clone()]);
        let model = RetryHookLayer::for_models().layer(Model::new().layer(provider.clone()));
        reply_of(model.oneshot(chat()).await).await.unwrap_err();
        assert_eq!(provider.requests().len(), requests, "{turn:?}");
    }
    // The outer layer still has its fallback, and recovers what the inner one could not.
    let script = [vec![Turn::status(503); 7], vec![good().cut_after(3), good()]].concat();
    let outer = RetryHookLayer::for_models().policy(policy::fallback(["other"]));
    let model = outer.layer(Model::new().layer(Provider::new(script)));
    assert_eq!(reply_of(model.oneshot(chat()).await).await.unwrap().text(), TEXT);
}

#[tokio::test(start_paused = true)]
async fn a_header_that_is_not_valid_fails_the_call_though_it_is_set_below() {
    let provider = Provider::new([good()]);
    let with_key = |request: ModelRequest| request.bearer_auth("two\nlines");
    let mapped = ServiceBuilder::new()
        .layer(RetryHookLayer::for_models())
        .map_request(with_key)
        .layer(TransportLayer::new())
        .service(provider.clone());
    let by_hand =
        RetryHookLayer::for_models().layer(tower::service_fn(move |request| async move {
            let request = http::Request::<Bytes>::from(with_key(request));
            assert!(request.uri().host().is_none() && request.body().is_empty());
            Err::<Reply, _>("no host")
        }));
    for model in [mapped, by_hand] {
        let error = model.oneshot(chat()).await.unwrap_err();
        assert_eq!((error.kind(), error.history().attempts()), (ErrorKind::InvalidRequest, 1));
        assert!(error.message().contains("`authorization`"), "{error}");
    }
    assert!(provider.requests().is_empty());
}

//! The library against a real `llama-server`. `tests/real_server/run` sets that up and runs these.

mod agent;
mod llama;
mod resume;

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Full;
use tower::{Layer, ServiceExt};
use tower_retry_hook::{client::hyper_client, *};

use self::llama::Llama;

const DIALECTS: [Dialect; 3] = [Dialect::Chat, Dialect::Anthropic, Dialect::Responses];
const CAPITAL: &str = "What is the capital of France?";
const STORY: &str = "Tell a short story about a lighthouse keeper.";

/// Knocks often, since the server loads in about a second.
fn layer() -> ModelRetryLayer<Full<Bytes>> {
    let pause = Duration::from_millis(10);
    ModelRetryLayer::new()
        .backoff(pause)
        .max_backoff(pause)
        .max_retries(20_000)
        .call_timeout(Duration::from_secs(240))
}

async fn ask(
    layer: ModelRetryLayer<Full<Bytes>>,
    request: ModelRequest,
) -> (Reply, History, ModelRequest) {
    let response = layer.layer(hyper_client()).oneshot(request).await.unwrap();
    let (history, request) = (response.history().clone(), response.request().clone());
    (response.into_reply().await.unwrap(), history, request)
}

async fn loaded() -> Llama {
    let llama = Llama::start();
    ask(layer(), llama.request(Dialect::Chat, true, "Hi", 1)).await;
    llama
}

fn outcomes(history: &History) -> Vec<&str> {
    history.records().map(Record::outcome).collect()
}

#[tokio::test]
#[ignore = "needs llama-server"]
async fn a_call_outlasts_the_503_of_a_loading_model() {
    for dialect in DIALECTS {
        let llama = Llama::start();
        let (reply, history, _) = ask(layer(), llama.request(dialect, true, CAPITAL, 20)).await;
        assert!(
            outcomes(&history).contains(&"overload") && reply.text().contains("Paris"),
            "{history:?} {reply:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs llama-server"]
async fn a_call_outlasts_a_sigstop_before_the_first_token() {
    let llama = loaded().await;
    for dialect in DIALECTS {
        llama.signal("STOP");
        let server = llama.clone();
        let layer = layer().stall_timeout(Duration::from_secs(4)).observe(move |event| {
            if matches!(event, CallEvent::RetryScheduled { .. }) {
                server.signal("CONT");
            }
        });
        let (reply, history, _) = ask(layer, llama.request(dialect, true, CAPITAL, 20)).await;
        assert!(
            outcomes(&history)[0] == "stall" && reply.text().contains("Paris"),
            "{history:?} {reply:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs llama-server"]
async fn the_two_layers_recover_an_answer_from_a_loading_and_then_a_frozen_server() {
    let llama = Llama::start();
    let (server, frozen) = (llama.clone(), AtomicBool::new(false));
    let pause = Duration::from_millis(10);
    let retry = RetryHookLayer::for_models()
        .retry_if_reply(|reply| reply.text().len() < 10)
        .times(2)
        .backoff(pause)
        .max_backoff(pause)
        .max_retries(20_000)
        .observe(move |event| match event {
            CallEvent::Receiving { .. } if !frozen.swap(true, Relaxed) => server.signal("STOP"),
            CallEvent::RetryScheduled { .. } => server.signal("CONT"),
            _ => {}
        });
    let model = tower::ServiceBuilder::new()
        .layer(retry)
        .layer(StallTimeoutLayer::new(Duration::from_secs(4)))
        .layer(TransportLayer::new())
        .service(hyper_client());

    let response = model.oneshot(llama.request(Dialect::Chat, true, STORY, 60)).await.unwrap();
    let reply = response.into_reply().await.unwrap();
    let (uncut, ..) = ask(layer(), llama.request(Dialect::Chat, false, STORY, 60)).await;
    let outcomes = outcomes(reply.history());
    assert!(outcomes.contains(&"overload") && outcomes.contains(&"stall"), "{outcomes:?}");
    assert_eq!(reply.text(), uncut.text());
}

#[tokio::test]
#[ignore = "needs llama-server"]
async fn a_call_outlasts_a_kill_and_restart_in_the_middle_of_its_answer() {
    let llama = loaded().await;
    for dialect in DIALECTS {
        let (uncut, ..) = ask(layer(), llama.request(dialect, false, STORY, 30)).await;
        let (server, killed) = (llama.clone(), AtomicBool::new(false));
        let layer = layer().delivery(Delivery::Complete).observe(move |event| {
            if matches!(event, CallEvent::Receiving { .. }) && !killed.swap(true, Relaxed) {
                server.kill_and_restart();
            }
        });
        let (reply, history, _) = ask(layer, llama.request(dialect, true, STORY, 30)).await;
        assert!(history.attempts() > 2);
        assert_eq!(reply.text(), uncut.text());
    }
}

#[tokio::test]
#[ignore = "needs llama-server"]
async fn a_closure_rejects_a_real_answer() {
    let llama = loaded().await;
    let layer = layer().retry_if_reply(|reply| reply.text().contains("Paris")).times(1);
    let response =
        layer.layer(hyper_client()).oneshot(llama.request(Dialect::Chat, true, CAPITAL, 20));
    let error = response.await.unwrap().into_reply().await.unwrap_err();
    let (history, expected) = (error.history(), (ErrorKind::Rejected, 2));
    assert_eq!((error.kind(), history.attempts()), expected, "{history:?}");
}

#[tokio::test]
#[ignore = "needs llama-server"]
async fn feedback_changes_the_answer() {
    let llama = loaded().await;
    for dialect in DIALECTS {
        let berlin = policy::validate(|reply| match reply.text().contains("Berlin") {
            true => Ok(()),
            false => Err("I meant Germany. What is the capital of Germany?"),
        });
        let (reply, history, request) = ask(
            layer().policy(berlin.with_feedback().times(2)),
            llama.request(dialect, true, CAPITAL, 40),
        )
        .await;
        println!("{dialect:?}, attempt {}: {:?}", history.attempts(), reply.text());
        assert!(
            history.attempts() > 1
                && str::from_utf8(request.body()).unwrap().contains("I meant Germany")
        );
    }
}

/// Not in Responses, where llama.cpp calls a cut answer completed.
#[tokio::test]
#[ignore = "needs llama-server"]
async fn a_raised_limit_completes_a_cut_answer() {
    let llama = loaded().await;
    for dialect in [Dialect::Chat, Dialect::Anthropic] {
        let (reply, history, _) = ask(
            layer().policy(policy::raise_token_limit(512)),
            llama.request(dialect, false, CAPITAL, 4),
        )
        .await;
        assert!(
            history.attempts() > 1 && *reply.finish_reason() == FinishReason::Stop,
            "{reply:?}"
        );
    }
}

use std::{io, sync::Arc};

use tower::{BoxError, Layer, ServiceExt};
use tower_retry_hook::policy::{Handled, Repairable, Scope, error_retry};

use crate::support::*;

type Hook = RetryHookLayer<ModelRequest, (), BoxError>;
type Agent = Script<ModelRequest, (), String>;

fn script(results: &[&str]) -> Agent {
    Script::new(
        results.iter().map(|result| if *result == "ok" { Ok(()) } else { Err(result.to_string()) }),
    )
}

async fn step(layer: &Hook, agent: &Agent, scope: &Scope) -> bool {
    let agent = agent.clone().map_err(|error| match &*error {
        "handled" => Handled::new("shown").into(),
        "repairable" => io::Error::other(Repairable::new("bad input")).into(),
        _ => BoxError::from(error),
    });
    layer
        .layer(agent)
        .oneshot(chat().bearer_auth("SECRET").with_extension(scope.clone()))
        .await
        .is_ok()
}

#[tokio::test(start_paused = true)]
async fn it_waits_three_seconds_and_tells_the_model_what_failed() {
    let (agent, scope) =
        (script(&[&format!("disk full, key SECRET {}", "x".repeat(99_999)), "ok"]), Scope::new());
    assert!(step(&Hook::new().policy(error_retry()), &agent, &scope).await);
    assert_eq!(agent.waits(), [3]);
    let kept = scope.last_request().unwrap();
    assert_eq!(kept.body(), agent.requests()[1].body());
    let note = json_of(kept.body())["messages"][1]["content"].to_string();
    assert!(
        note.contains("disk full")
            && note.contains("Carry on")
            && !note.contains("SECRET")
            && note.len() < 2048,
        "{note}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_scope_has_one_retry_which_a_success_does_not_restore() {
    let (layer, agent, scope) =
        (Hook::new().policy(error_retry()), script(&["a", "ok", "b", "c", "ok"]), Scope::new());
    assert!(step(&layer, &agent, &scope).await);
    assert!(!step(&layer, &agent, &scope).await);
    assert!(step(&layer, &agent, &Scope::new()).await);
    assert_eq!(agent.requests().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn controlled_flow_is_never_retried_and_resets_the_count() {
    let policy = error_retry().controlled_if(|error: &BoxError| error.to_string() == "mine");
    let layer = Hook::new().policy(policy);
    for controlled in ["handled", "repairable", "mine"] {
        let (agent, scope) = (script(&["a", "ok", controlled, "b", "ok"]), Scope::new());
        assert!(step(&layer, &agent, &scope).await);
        assert!(!step(&layer, &agent, &scope).await);
        assert_eq!((agent.requests().len(), scope.retries()), (3, 0));
        assert!(step(&layer, &agent, &scope).await);
    }
}

#[tokio::test(start_paused = true)]
async fn the_count_the_wait_and_the_note_are_settable() {
    let policy = error_retry()
        .with_note(|error| format!("Oops: {error}"))
        .times(2)
        .with_backoff(Backoff::constant(secs(1)));
    let agent = script(&["down"]);
    assert!(!step(&Hook::new().policy(policy), &agent, &Scope::new()).await);
    assert_eq!(agent.waits(), [1, 1]);
    assert_eq!(json_of(agent.requests()[1].body())["messages"][1]["content"], "Oops: down");
}

#[tokio::test(start_paused = true)]
async fn a_vetoed_retry_spends_nothing_and_a_scope_does_not_keep_itself_alive() {
    let (token, scope) = (Arc::new(()), Scope::new());
    let layer = Model::new().decide(|_| Verdict::Stop).policy(error_retry());
    let request = chat().with_extension(scope.clone()).with_extension(token.clone());
    assert_eq!((ask(layer, request, [Turn::status(400)]).await.1, scope.retries()), (1, 0));
    drop(scope);
    assert_eq!(Arc::strong_count(&token), 1);
}

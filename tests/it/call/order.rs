//! Policies say whether, and the route says where.

use fastrand::Rng;
use tower::{BoxError, Layer, ServiceExt};
use tower_retry_hook::policy::Target;

use crate::support::*;

type Link = fn(Model) -> Model;

const VOTERS: [Link; 8] = [
    |layer| layer.policy(policy::parses_as::<Vec<u32>>().times(2)),
    |layer| layer.policy(policy::parses_as::<Vec<u32>>().with_feedback().times(1)),
    |layer| layer.policy(policy::raise_token_limit(256)),
    |layer| layer.policy(policy::error_retry()),
    |layer| layer.policy(policy::throttled()),
    |layer| layer.policy(Backoff::constant(secs(3))),
    |layer| layer.retry_if(|a| a.failure().is_some()).times(1),
    |layer| layer.decide(|a| if a.number() == 7 { Verdict::Stop } else { Verdict::Pass }),
];

fn turn(rng: &mut Rng) -> Turn {
    match rng.u8(..12) {
        0 => Turn::status(503),
        1 => Turn::status(429).header("retry-after", "30"),
        2 => Turn::error(429, "insufficient_quota", "No credit."),
        3 => Turn::status(400),
        4 => Turn::silence(),
        5 => Turn::answer(""),
        6 => Turn::answer("[1,").at_token_limit(),
        7 => Turn::answer("[1, 2]").cut_after(1),
        8 => Turn::answer("[1]"),
        _ => Turn::answer("no").usage(100, 100),
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_and_a_limit_on_tokens_do_the_same_from_every_place_in_the_chain() {
    let (mut moved, mut capped) = (0, 0);
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let voters: Vec<_> = (0..rng.usize(1..4)).map(|_| *rng.choice(&VOTERS).unwrap()).collect();
        let script: Vec<_> = (0..20).map(|_| turn(&mut rng)).collect();
        let mut runs = Vec::new();
        for fallback_at in 0..=voters.len() {
            for limit_at in 0..=voters.len() + 1 {
                let mut chain = voters.clone();
                chain.insert(fallback_at, |layer| layer.policy(policy::fallback(["b", "c"])));
                chain.insert(limit_at, |layer| layer.policy(policy::stop_after_tokens(500)));
                let layer = chain.into_iter().fold(Model::new(), |layer, add| add(layer));
                let request = chat();
                fastrand::seed(seed);
                let (outcome, provider) = call(layer, request, script.clone()).await;
                let reply = reply_of(outcome).await;
                let end =
                    reply.map(|reply| reply.text().to_owned()).map_err(|error| error.to_string());
                runs.push((sent(&provider), end));
            }
        }
        assert!(runs.iter().all(|run| *run == runs[0]), "seed {seed}: {runs:#?}");
        moved += usize::from(runs[0].0.iter().any(|body| body.contains(r#""model":"b""#)));
        capped +=
            usize::from(runs[0].1.as_ref().is_err_and(|why| why.contains("stop_after_tokens")));
    }
    assert!(moved > 30 && capped > 5, "{moved} moved, and {capped} were capped");
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_is_added_after_a_judge_is_used() {
    let layer =
        Model::new().policy(policy::parses_as::<u32>().times(1)).policy(policy::fallback(["big"]));
    let (outcome, provider) = call(layer, chat(), ["no", "no", "7"].map(Turn::answer)).await;
    assert_eq!(reply_of(outcome).await.unwrap().text(), "7");
    assert_eq!(models(&provider), ["test-model", "test-model", "big"]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_is_asked_once_about_a_live_stream_when_it_has_ended() {
    let votes = Notes::new();
    let noted = votes.clone();
    let layer = Model::new().retry_if(move |a| {
        noted.push(a.with_state(|count: &mut u32| std::mem::replace(count, *count + 1)));
        a.reply().is_none_or(|reply| reply.text() != TEXT)
    });
    let (outcome, provider) = call(layer.times(2), chat(), [Turn::answer(TEXT)]).await;
    assert!(outcome.as_ref().unwrap().is_live() && votes.all().is_empty());
    let (events, error) = events_of(outcome).await;
    assert!(error.is_none() && text_of(&events) == TEXT, "{error:?}");
    assert_eq!((votes.all(), provider.requests().len()), (vec![0], 1));
}

#[tokio::test(start_paused = true)]
async fn no_policy_sees_a_fallbacks_key_or_sends_its_own_there() {
    let seen = Notes::new();
    let noted = seen.clone();
    let other = Target::endpoint("https://other.example").unwrap().bearer_auth("theirs").unwrap();
    let layer = Model::new().policy(policy::fallback([other])).decide(move |a| {
        noted.push((a.request().headers()["authorization"].clone(), a.target_name()));
        match a.failure().map(ModelError::kind) {
            Some(ErrorKind::Auth) => Retry::because("logged in")
                .edit(|request: &mut ModelRequest| request.set_header("x-api-key", "fresh"))
                .into(),
            _ => Verdict::Pass,
        }
    });
    let script = [Turn::status(402), Turn::status(401), Turn::answer(TEXT)];
    let (outcome, provider) =
        call(layer, request(Dialect::Chat, false).bearer_auth("mine"), script).await;

    let last = provider.requests().pop().unwrap();
    assert!(
        last.headers()["authorization"] == "Bearer theirs"
            && !last.headers().contains_key("x-api-key")
    );
    assert!(seen.all().iter().all(|(key, _)| key == "Bearer mine"));
    let response = outcome.unwrap();
    assert_eq!([&seen.all()[2].1, &response.target_name()], ["test-model at other.example"; 2]);
    assert_eq!(response.request().uri().host(), Some("provider.invalid"));
}

#[tokio::test(start_paused = true)]
async fn the_history_names_the_target_that_a_call_goes_back_to() {
    let layer = Model::new().policy(policy::fallback(["backup"]));
    let first =
        call(layer.clone(), chat(), [Turn::status(402), Turn::answer(TEXT)]).await.0.unwrap();
    let script =
        [Turn::status(429).header("retry-after", "30"), Turn::status(402), Turn::answer(TEXT)];
    let reply = ask(layer, first.request().clone(), script).await.0.unwrap();
    let reasons: Vec<_> = reply.history().records().filter_map(Record::reason).collect();
    assert!(reasons[0].starts_with("falling back to test-model at"), "{reasons:?}");
    assert!(reasons[1].starts_with("going back to backup at"), "{reasons:?}");
}

#[tokio::test(start_paused = true)]
async fn a_plain_closure_over_a_model_service_is_legal_with_any_error() {
    let model =
        || Model::new().max_retries(0).layer(Provider::new([Turn::reset(), Turn::answer(TEXT)]));
    let typed = RetryHookLayer::<ModelRequest, ModelResponse, ModelError>::new()
        .retry_if(|a| a.error().is_some());
    let boxed = RetryHookLayer::<ModelRequest, ModelResponse, BoxError>::new()
        .retry_if(|a| a.error().is_some());
    assert!(typed.layer(model()).oneshot(chat()).await.is_ok());
    assert!(boxed.layer(model().map_err(BoxError::from)).oneshot(chat()).await.is_ok());
}

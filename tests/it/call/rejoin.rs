//! A background job is rejoined, and not started again.

use serde_json::json;

use crate::support::*;

const DELIVERIES: [Delivery; 4] =
    [Delivery::FirstOutput, Delivery::Complete, Delivery::Restart, Delivery::Resume];

fn background() -> ModelRequest {
    with_fields(request(Dialect::Responses, true), json!({"background": true})).bearer_auth("key")
}

async fn events() -> Vec<String> {
    let stream =
        wire(Dialect::Responses, true, Turn::answer("One two three").tool_call("t", "{}")).await;
    str::from_utf8(&stream).unwrap().split_inclusive("\n\n").map(str::to_owned).collect()
}

fn turn(events: &[String]) -> Turn {
    Turn::raw(200, events.to_vec())
}

fn lines(provider: &Provider) -> Vec<String> {
    provider
        .requests()
        .iter()
        .map(|r| format!("{} {}", r.method(), r.uri().path_and_query().unwrap()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_cut_at_any_event_gives_the_same_bytes_and_events_in_every_delivery() {
    let all = events().await;
    let (uncut, _) = events_of(call(Model::new(), background(), [turn(&all)]).await.0).await;
    for (delivery, cut) in
        DELIVERIES.into_iter().flat_map(|d| (1..all.len()).map(move |cut| (d, cut)))
    {
        // Half an event is lost, or a whole one that lacks its blank line.
        let torn = &all[cut][..if cut % 2 == 0 { 40 } else { all[cut].len() - 2 }];
        let first = turn(&[&all[..cut], &[torn.to_owned()]].concat());
        // One server goes on from the cursor, and one sends everything again.
        for (first, second) in
            [(first.clone(), &all[cut..]), (first.stall_after(usize::MAX), &all[..])]
        {
            let start = || {
                call(Model::new().delivery(delivery), background(), [first.clone(), turn(second)])
            };
            let (outcome, provider) = start().await;
            let (bytes, error) = bytes_of(outcome).await;
            assert!(
                error.is_none() && bytes == all.concat().as_bytes(),
                "{delivery:?} {cut} {error:?}"
            );
            let rejoin = format!("GET /v1/responses/resp_1?stream=true&starting_after={}", cut - 1);
            assert_eq!(lines(&provider), ["POST /v1/responses", &rejoin]);
            assert_eq!(provider.requests()[1].headers()["authorization"], "Bearer key");
            assert_eq!(events_of(start().await.0).await.0, uncut);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_cursor_is_never_a_keep_alives_or_an_errors() {
    let all = events().await;
    let keep_alive = data(&json!({"type": "keepalive", "sequence_number": 40}));
    let error = data(&json!({"type": "error", "code": "server_error", "sequence_number": 41}));
    let first = turn(&[&all[..4], &[keep_alive, error]].concat());
    let script = [first, Turn::status(503), turn(&all[4..5]), turn(&all[5..])];
    let (outcome, provider) = call(Model::new(), background(), script).await;
    let (bytes, error) = bytes_of(outcome).await;
    assert!(error.is_none() && !String::from_utf8(bytes).unwrap().contains("server_error"));
    let cursors = lines(&provider)
        .into_iter()
        .skip(1)
        .map(|line| line.rsplit('=').next().unwrap().to_owned());
    assert_eq!(cursors.collect::<Vec<_>>(), ["3", "3", "4"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_cannot_be_rejoined_is_named_and_never_started_elsewhere() {
    let all = events().await;
    let document = body(200, json!({"object": "response", "status": "completed", "output": []}));
    for delivery in DELIVERIES {
        for rejoined in
            [Turn::status(404), Turn::status(503), document.clone(), turn(&all[all.len() - 1..])]
        {
            let layer = Model::new().delivery(delivery).policy(policy::fallback(["other"]));
            let (outcome, provider) = call(layer, background(), [turn(&all[..4]), rejoined]).await;
            let error = bytes_of(outcome).await.1.unwrap();
            assert_eq!((error.kind(), error.job_id()), (ErrorKind::CannotResume, Some("resp_1")));
            assert!(error.to_string().contains("`resp_1`"), "{error}");
            assert!(lines(&provider)[1..].iter().all(|line| line.starts_with("GET")));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_has_failed_is_over_and_may_be_started_anew() {
    let script = [Turn::answer(TEXT).overload_after(0), Turn::answer(TEXT)];
    let (outcome, provider) = call(Model::new(), background(), script).await;
    assert_eq!(reply_of(outcome).await.unwrap().text(), TEXT);
    assert_eq!(lines(&provider), ["POST /v1/responses"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_jobs_id_stays_one_segment_of_the_path() {
    let created =
        json!({"type": "response.created", "sequence_number": 0, "response": {"id": "../files?a"}});
    let (_, provider) =
        call(Model::new().max_retries(1), background(), [turn(&[data(&created)])]).await;
    assert_eq!(provider.requests()[1].uri().path(), "/v1/responses/%2E%2E%2Ffiles%3Fa");
}

#[tokio::test(start_paused = true)]
async fn an_error_that_was_the_jobs_own_leads_to_its_end() {
    let all = events().await;
    let error = |code| data(&json!({"type": "error", "code": code, "sequence_number": 1}));
    let failed =
        json!({"type": "response.failed", "sequence_number": 2, "response": {"status": "failed"}});
    let script = [
        turn(&[all[0].clone(), error("server_error")]),
        turn(&[error("server_error"), data(&failed)]),
        turn(&all),
    ];
    assert_eq!(ask(Model::new(), background(), script).await.0.unwrap().text(), "One two three");

    let script = [turn(&[all[0].clone(), error("insufficient_quota")])];
    assert_eq!(
        ask(Model::new(), background(), script).await.0.unwrap_err().kind(),
        ErrorKind::Quota
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_is_not_rejoined_past_an_event_that_a_watcher_refused() {
    let mut request = background();
    request.add_watcher(|| |_: &Event| Err(ModelError::new(ErrorKind::BadSample, "no")));
    let (reply, sent) = ask(Model::new(), request, [turn(&events().await)]).await;
    let error = reply.unwrap_err();
    assert_eq!((error.kind(), error.job_id(), sent), (ErrorKind::BadSample, Some("resp_1"), 1));
}

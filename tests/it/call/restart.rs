use crate::support::*;

fn restarting() -> Model {
    Model::new().delivery(Delivery::Restart)
}

#[tokio::test(start_paused = true)]
async fn a_late_failure_shows_as_one_restart_and_then_the_new_attempt() {
    let turn = || Turn::answer("A lost answer").tool_call("t", "{}");
    for dialect in DIALECTS {
        for (fault, why) in [
            (turn().cut_after(4), "cut"),
            (turn().stall_after(2), "stall"),
            (turn().overload_after(2), "overload"),
        ] {
            let script = [fault, Turn::status(503), Turn::answer(TEXT)];
            let (events, error) =
                events_of(call(restarting(), request(dialect, true), script.clone()).await.0).await;
            let restarts: Vec<_> =
                events.iter().filter(|event| matches!(event, Event::Restart { .. })).collect();
            assert!(
                matches!(restarts[..], [Event::Restart { next_attempt: 3, reason, .. }] if reason.starts_with(why)),
                "{restarts:?}"
            );
            assert!(
                error.is_none() && events[0] == Event::Text("A".into()) && text_of(&events) == TEXT
            );

            let reply = ask(restarting(), request(dialect, true), script).await.0.unwrap();
            assert!(reply.text() == TEXT && reply.tool_calls().is_empty());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_answer_restarts_without_a_finish() {
    let layer = restarting().retry_if_reply(|reply| reply.text() == "Too short");
    let (events, _) =
        events_of(call(layer, chat(), [Turn::answer("Too short"), Turn::answer(TEXT)]).await.0)
            .await;
    assert!(matches!(events[2], Event::Restart { next_attempt: 2, .. }));
    assert_eq!(
        events.iter().position(|event| matches!(event, Event::Finish(_))),
        Some(events.len() - 1)
    );
}

#[tokio::test(start_paused = true)]
async fn bytes_are_never_restarted() {
    let (outcome, provider) =
        call(restarting(), chat(), [Turn::answer(TEXT).cut_after(2), Turn::answer(TEXT)]).await;
    let (bytes, error) = bytes_of(outcome).await;
    assert_eq!(grammar::hear(Dialect::Chat, &bytes).text, "The keeper");
    assert_eq!((error.unwrap().kind(), provider.requests().len()), (ErrorKind::Cut, 1));
}

#[tokio::test(start_paused = true)]
async fn one_count_covers_the_call_before_and_after_release() {
    let script = [Turn::status(503), Turn::answer(TEXT).cut_after(2), Turn::status(429)];
    let (reply, sent) = ask(restarting().max_retries(3), chat(), script).await;
    let error = reply.unwrap_err();
    assert_eq!((error.kind(), error.history().attempts(), sent), (ErrorKind::RateLimit, 4, 4));
}

#[tokio::test(start_paused = true)]
async fn a_reply_starts_over_unseen_unless_a_delivery_was_chosen() {
    let script = [Turn::answer("A lost answer").cut_after(2), Turn::answer(TEXT)];
    for dialect in DIALECTS {
        let (reply, sent) = ask(Model::new(), request(dialect, true), script.clone()).await;
        assert_eq!((reply.unwrap().text(), sent), (TEXT, 2));
    }
    let error = ask(Model::new().max_retries(0), chat(), script.clone()).await.0.unwrap_err();
    assert!(!error.to_string().contains("delivered"), "{error}");
    let error =
        ask(Model::new().delivery(Delivery::FirstOutput), chat(), script).await.0.unwrap_err();
    assert_eq!(error.history().stop_reason(), Some(StopReason::Delivered));
}

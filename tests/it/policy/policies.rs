//! The ready-made policies, other than fallback and error retry.

use std::{collections::HashSet, sync::Arc};

use futures::future::join_all;
use serde_json::json;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, retry::budget::TpsBudget};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_empty_or_malformed_answer_is_asked_for_twice_more_and_then_rejected() {
    for (dialect, stream) in forms() {
        for turn in [
            Turn::answer(""),
            Turn::answer(" \n"),
            Turn::answer("").reasoning("hm"),
            Turn::answer("").tool_call("t", "{oops"),
        ] {
            let (reply, sent) = ask(
                Model::new().delivery(Delivery::Complete),
                request(dialect, stream),
                [turn.clone()],
            )
            .await;
            let error = reply.unwrap_err();
            assert_eq!(
                (error.kind(), sent, error.reply().is_some()),
                (ErrorKind::Rejected, 3, true),
                "{dialect:?} {turn:?}"
            );
        }
        let (reply, sent) =
            ask(Model::new(), request(dialect, stream), [Turn::answer("\n\n"), Turn::answer(TEXT)])
                .await;
        assert_eq!((reply.unwrap().text(), sent), (TEXT, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn the_defaults_let_legitimate_answers_stand() {
    let plain = || request(Dialect::Chat, false);
    let choice = |choice| body(200, json!({"choices": [choice]}));
    let cut_call = json!({"tool_calls": [{"function": {"name": "t", "arguments": "{\"a"}}]});
    for (request, turn) in [
        (with_fields(plain(), json!({"stop": ["x"]})), Turn::answer("")),
        (with_fields(plain(), json!({"messages": [{"role": "tool"}]})), Turn::answer("")),
        (
            with_fields(
                request(Dialect::Anthropic, true),
                json!({"messages": [{"content": [{"type": "tool_result"}]}]}),
            ),
            Turn::answer(""),
        ),
        (
            with_fields(
                request(Dialect::Responses, true),
                json!({"input": [{"type": "function_call_output"}]}),
            ),
            Turn::answer(""),
        ),
        (
            with_fields(
                request(Dialect::Gemini, true),
                json!({"contents": [{"parts": [{"functionResponse": {}}]}]}),
            ),
            Turn::answer(""),
        ),
        (request(Dialect::Responses, false), body(200, json!({"status": "queued", "output": []}))),
        (plain(), Turn::answer("").reasoning("hm").at_token_limit()),
        (plain(), Turn::answer("").tool_call("t", "")),
        (
            plain(),
            choice(
                json!({"message": cut_call, "finish_reason": "tool_calls", "native_finish_reason": "max_tokens"}),
            ),
        ),
        (plain(), choice(json!({"message": {"refusal": "No."}, "finish_reason": "stop"}))),
        (plain(), choice(json!({"message": {}, "finish_reason": "content_filter"}))),
        (chat(), Turn::answer("").reasoning("already delivered")),
    ] {
        let (reply, sent) = ask(Model::new(), request, [turn.clone()]).await;
        assert!(reply.is_ok() && sent == 1, "{turn:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_judge_holds_the_stream_and_its_latest_feedback_replaces_the_earlier() {
    for (dialect, stream) in forms() {
        let layer = Model::new().policy(policy::parses_as::<Vec<u8>>().with_feedback());
        let script = [
            Turn::answer("first try"),
            Turn::answer("second \"try\""),
            Turn::answer("```json\n[1, 2]\n```"),
        ];
        let (outcome, provider) = call(layer, request(dialect, stream), script).await;
        assert!(!outcome.as_ref().unwrap().is_live());
        assert_eq!(reply_of(outcome).await.unwrap().parse::<Vec<u8>>().unwrap(), [1, 2]);
        let last = json_of(provider.requests()[2].body()).to_string();
        assert!(
            last.contains(r#"second \"try\""#)
                && last.contains("Hello")
                && !last.contains("first try"),
            "{last}"
        );
        assert_eq!(last.matches("was rejected").count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn feedback_is_bounded_and_leaves_no_tool_call_without_a_result() {
    let layer =
        Model::new().policy(policy::validate(|_| Err("é".repeat(50_000))).with_feedback().times(1));
    let (_, provider) = call(layer.clone(), chat(), [Turn::answer("灯".repeat(50_000))]).await;
    assert!(sent(&provider)[1].len() < 19 << 10);
    let (_, provider) = call(layer, chat(), [Turn::answer("").tool_call("weather", "{}")]).await;
    assert!(sent(&provider)[1].contains("weather") && !sent(&provider)[1].contains("tool_calls"));
}

#[tokio::test(start_paused = true)]
async fn parses_as_takes_fences_passes_tool_calls_and_keeps_the_answer_out_of_its_reason() {
    let layer = || Model::new().policy(policy::parses_as::<Vec<u8>>().times(0));
    for text in [
        " [1] ",
        "```\n[1]\n```",
        "```JSON [1]```",
        "\n````json\r\n[1]\r\n````\n",
        "~~~json\n[1]\n~~~",
    ] {
        assert_eq!(
            ask(layer(), chat(), [Turn::answer(text)]).await.0.unwrap().parse::<Vec<u8>>().unwrap(),
            [1]
        );
    }
    assert!(ask(layer(), chat(), [Turn::answer("Looking").tool_call("t", "{}")]).await.0.is_ok());
    for text in
        ["Here: ```json\n[1]\n```", "```json\n[1]", "```", "[\"PRIVATE, expected PRIVATE\"]"]
    {
        let error = ask(layer(), chat(), [Turn::answer(text)]).await.0.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Rejected && !error.to_string().contains("PRIVATE"),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_answer_that_a_judge_rejects_has_no_ending() {
    for delivery in [Delivery::FirstOutput, Delivery::Resume] {
        for dialect in DIALECTS {
            let layer =
                Model::new().delivery(delivery).retry_if_reply(|reply| reply.text() == TEXT);
            let (outcome, provider) =
                call(layer, request(dialect, true), [Turn::answer(TEXT)]).await;
            let (bytes, error) = bytes_of(outcome).await;
            let heard = grammar::hear(dialect, &bytes);
            assert_eq!((&*heard.text, heard.endings), (TEXT, 0));
            assert_eq!(
                (error.unwrap().kind(), provider.requests().len()),
                (ErrorKind::Rejected, 1)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_token_limit_doubles_to_its_cap_and_is_never_resent_unchanged() {
    for (dialect, stream) in forms() {
        let layer = Model::new()
            .policy(policy::parses_as::<u8>())
            .times(0)
            .policy(policy::raise_token_limit(200));
        let (outcome, provider) =
            call(layer, request(dialect, stream), [Turn::answer("cut").at_token_limit()]).await;
        let limits: Vec<_> = provider
            .requests()
            .into_iter()
            .map(|r| ModelRequest::from(r).token_limit().unwrap())
            .collect();
        assert_eq!(limits, [64, 128, 200]);
        assert_eq!(reply_of(outcome).await.unwrap_err().reply().unwrap().text(), "cut");
    }
    let unlimited = with_fields(chat(), json!({"max_tokens": null}));
    let script = [Turn::answer("cut").at_token_limit().usage(1, 40), Turn::answer(TEXT)];
    let (outcome, _) =
        call(Model::new().policy(policy::raise_token_limit(200)), unlimited, script).await;
    assert_eq!(outcome.unwrap().request().token_limit(), Some(80));
}

fn guarded() -> Model {
    Model::new().delivery(Delivery::Complete).policy(policy::repetition_guard())
}

#[tokio::test(start_paused = true)]
async fn a_loop_is_aborted_while_it_streams() {
    let paragraph: String = (0..150).map(|n| format!("w{n} ")).collect();
    for dialect in DIALECTS {
        for turn in [
            Turn::answer(format!("So {}", paragraph.repeat(8))),
            Turn::answer("x").reasoning("灯灯灯灯 ".repeat(400)),
            Turn::answer(format!("{{{}", "\n \t".repeat(400))),
        ] {
            let start = Instant::now();
            let (reply, sent) = ask(
                guarded(),
                request(dialect, true),
                [turn.stall_after(usize::MAX), Turn::answer(TEXT)],
            )
            .await;
            assert_eq!((reply.unwrap().text(), sent, start.elapsed()), (TEXT, 2, secs(0)));
        }
    }
    let (reply, sent) = ask(guarded(), chat(), [Turn::answer("a".repeat(5000))]).await;
    assert_eq!((reply.unwrap_err().kind(), sent), (ErrorKind::Repetition, 3));
}

#[tokio::test(start_paused = true)]
async fn tables_rules_lists_and_code_are_not_loops() {
    let rows = |row: fn(usize) -> String| (0..400).map(row).collect::<String>();
    for text in [
        rows(|n| format!("| row {n} | yes | yes |{}|\n", " ".repeat(200))),
        format!("{}\n{TEXT}\n{}", "-".repeat(2000), "=".repeat(2000)),
        rows(|n| format!("{n}. Repeat the step.\n")),
        rows(|n| format!("        assert_eq!(f({}), 0);\n", n * n)),
        format!("[{}]", "0, ".repeat(1000)),
    ] {
        assert_eq!(ask(guarded(), chat(), [Turn::answer(&text)]).await.0.unwrap().text(), text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fifth_of_a_budget_sends_at_most_a_fifth_more_plus_its_reserve() {
    let provider = Provider::new([Turn::status(503)]);
    let model = Model::new()
        .budget(Arc::new(TpsBudget::new(secs(10), 1, 0.2)))
        .backoff(secs(1) / 10)
        .layer(provider.clone());
    join_all((0..1000).map(|_| model.clone().oneshot(chat()))).await;
    assert!(
        (1150..=1200 + 10).contains(&provider.requests().len()),
        "{}",
        provider.requests().len()
    );
}

#[tokio::test(start_paused = true)]
async fn callers_given_the_same_wait_do_not_wake_together() {
    let model = Model::new()
        .max_retries(1)
        .layer(Provider::new([Turn::status(429).header("retry-after", "30")]));
    let responses = join_all((0..100).map(|_| model.clone().oneshot(chat()))).await;
    let waits = responses.iter().map(|response| {
        response.as_ref().unwrap().history().records().next().unwrap().wait().unwrap()
    });
    assert!(waits.map(|wait| wait.as_millis()).collect::<HashSet<_>>().len() > 80);
}

#[tokio::test(start_paused = true)]
async fn patience_is_bounded_by_time_and_not_by_count() {
    let (patient, start) = (
        || Model::new().max_wait(secs(3600)).max_retries(5).policy(policy::patient(secs(3600))),
        Instant::now(),
    );
    let (reply, sent) = ask(patient(), chat(), [Turn::status(529)]).await;
    assert!(reply.is_err() && sent > 60 && (3540..=3600).contains(&start.elapsed().as_secs()));
    assert!(
        ask(
            patient(),
            chat(),
            [Turn::status(429).header("retry-after", "900"), Turn::answer(TEXT)]
        )
        .await
        .0
        .is_ok()
    );
    assert_eq!(ask(patient(), chat(), [Turn::status(401)]).await.1, 1);
}

#[tokio::test(start_paused = true)]
async fn a_token_stop_counts_failed_attempts_and_spares_a_good_answer() {
    let layer = || Model::new().policy(policy::stop_after_tokens(250));
    let anthropic = || request(Dialect::Anthropic, true);
    assert_eq!(
        ask(layer(), anthropic(), [Turn::answer(TEXT).usage(100, 0).cut_after(0)]).await.1,
        3
    );
    assert!(ask(layer(), anthropic(), [Turn::answer(TEXT).usage(900, 900)]).await.0.is_ok());
}

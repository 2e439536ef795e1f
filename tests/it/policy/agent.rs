//! Checked tool calls, leaked markup, a context that overflows, and a token that expires.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tower::Layer;

use crate::support::{fleet::*, *};

fn calling(name: &str, arguments: &str) -> Turn {
    Turn::answer("").tool_call(name, arguments)
}

fn checked() -> Model {
    Model::new().policy(policy::valid_tool_calls())
}

#[tokio::test(start_paused = true)]
async fn an_invalid_call_gets_a_tool_result_that_reports_the_error() {
    for (dialect, stream) in forms() {
        for (forced, bad, error) in [
            (false, calling("wether", "{}"), "there is no tool `wether`"),
            #[cfg(feature = "json-schema")]
            (false, calling("weather", r#"{"city":7}"#), "at `#/city`"),
            (false, calling("clock", "{}").tool_call("wether", "{}"), "not run, since"),
            (true, calling("clock", "{}"), "`clock` may not be called"),
        ] {
            let script = [bad.clone(), bad, calling("weather", r#"{"city":"Paris"}"#)];
            let (outcome, provider) =
                call(checked(), with_tools(dialect, stream, forced), script).await;
            assert_eq!(reply_of(outcome).await.unwrap().history().attempts(), 3);
            let last = provider.requests().pop().unwrap();
            assert!(ModelRequest::from(last).allows_empty_reply(), "it ends in a tool result");
            assert_eq!(sent(&provider)[2].matches(error).count(), 1, "{}", sent(&provider)[2]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn text_is_an_answer_unless_a_call_was_forced() {
    for dialect in DIALECTS {
        assert_eq!(
            ask(checked(), with_tools(dialect, true, false), [Turn::answer(TEXT)]).await.1,
            1
        );
        let (reply, requests) =
            ask(checked(), with_tools(dialect, true, true), [Turn::answer(TEXT)]).await;
        assert_eq!((reply.unwrap_err().kind(), requests), (ErrorKind::Rejected, 3));
    }
}

#[cfg(feature = "json-schema")]
#[tokio::test(start_paused = true)]
async fn a_schema_is_never_fetched_and_a_call_that_it_cannot_check_does_not_pass() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let offering = |schema| {
        with_fields(chat(), json!({"tools": [{"function": {"name": "f", "parameters": schema}}]}))
    };
    for place in
        [format!("http://{}/s.json", listener.local_addr().unwrap()), "file:///s.json".into()]
    {
        let (reply, requests) =
            ask(checked(), offering(json!({"$ref": place})), [calling("f", "{}")]).await;
        assert!(reply.unwrap_err().message().contains("cannot be checked") && requests == 1);
    }
    assert!(listener.accept().is_err());
    for circle in [
        json!({"$ref": "#"}),
        json!({"allOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"$ref": "#"}}}),
    ] {
        assert_eq!(ask(checked(), offering(circle), [calling("f", "{}")]).await.1, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn leaked_markup_is_rejected_and_talk_of_it_stands() {
    let call = r#"<tool_call>{"name": "weather"}</tool_call>"#;
    for (text, has_tools, leaks) in [
        ("<think>\nThe user wants</think>\n", false, true),
        ("<think>The user wants", false, true),
        (call, true, true),
        (&format!("I will look. {call}"), true, true),
        ("Sure.\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"weather\">", true, true),
        ("[TOOL_CALLS]weather{\"city\":", true, true),
        (call, false, false),
        ("<think>Hm.</think>It is Paris.", true, false),
        ("<think> opens a block of reasoning.", true, false),
        ("<tool_call> is the tag that Qwen uses.", true, false),
        (&format!("Qwen writes {call} for a call."), true, false),
        (&format!("Like so:\n```xml\n{call}\n```"), true, false),
        (&format!("`{call}`"), true, false),
    ] {
        let request = if has_tools { with_tools(Dialect::Chat, true, false) } else { chat() };
        let layer = Model::new().policy(policy::leaked_markup().times(0));
        assert_eq!(ask(layer, request, [Turn::answer(text)]).await.0.is_err(), leaks, "{text}");
    }
}

fn overflow(message: &str) -> Turn {
    Turn::error(400, "context_length_exceeded", message)
}

fn fitting() -> Model {
    Model::new().policy(policy::fit_context())
}

#[tokio::test(start_paused = true)]
async fn the_output_limit_is_lowered_where_the_figures_show_that_to_be_enough() {
    for (message, lowered) in [
        (
            "The maximum context length is 8192 tokens. You requested 10192 tokens (6192 in the messages, 4000 in the completion).",
            Some(1980),
        ),
        (
            "Input and `max_tokens` exceed context limit: 6192 + 4000 > 8192, so lower one.",
            Some(1980),
        ),
        (
            "Its maximum context length is 8,192 tokens, but you requested about 10192 tokens (6000 of text input, 192 of tool input, 4000 in the output).",
            Some(1980),
        ),
        (
            "`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 6192 `inputs` tokens and 4000 `max_new_tokens`",
            Some(1980),
        ),
        ("max_tokens=4000 cannot be greater than max_model_len=2048.", Some(1024)),
        (
            "The maximum context length is 8192 tokens. You requested 4000 output tokens and have at least 4193 input tokens.",
            Some(2000),
        ),
        ("prompt is too long: 9000 tokens > 8192 maximum", None),
        ("Input and `max_tokens` exceed context limit: 8150 + 4000 > 8192", None),
        ("Too long.", None),
    ] {
        let mut request = chat();
        request.set_token_limit(4000).unwrap();
        let (outcome, provider) = call(fitting(), request, [overflow(message), healthy()]).await;
        let response = outcome.unwrap();
        let limit = response.error().is_none().then(|| response.request().token_limit().unwrap());
        assert_eq!(
            (limit, provider.requests().len()),
            (lowered, 1 + lowered.iter().len()),
            "{message}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_for_thinking_stays_under_a_lowered_limit() {
    let fields =
        json!({"max_tokens": 32000, "thinking": {"type": "enabled", "budget_tokens": 16000}});
    let script = [overflow("exceed context limit: 190000 + 32000 > 200000"), healthy()];
    let response = call(fitting(), with_fields(request(Dialect::Anthropic, true), fields), script)
        .await
        .0
        .unwrap();
    let body = json_of(response.request().body());
    assert_eq!(
        (&body["max_tokens"], &body["thinking"]["budget_tokens"]),
        (&json!(9900), &json!(4950))
    );
}

/// Rounds of a call, its result, an answer and the user's next turn. The last ends at its result.
async fn conversation(dialect: Dialect) -> ModelRequest {
    let mut request = request(dialect, true).keep_turn();
    for round in 0..6 {
        let turn =
            calling(&format!("tool{round}"), &json!({"n": format!("CALL{round}")}).to_string());
        let reply = ask(Model::new(), request.clone(), [turn]).await.0.unwrap();
        request.append_reply(&reply).unwrap();
        request
            .append_tool_results([(
                &reply.tool_calls()[0],
                Ok::<_, &str>(format!("RESULT{round}")),
            )])
            .unwrap();
        if round < 5 {
            request.append_message(Role::Assistant, &format!("ANSWER{round}")).unwrap();
            request.append_message(Role::User, &format!("USER{round}")).unwrap();
        }
    }
    request
}

#[tokio::test(start_paused = true)]
async fn the_oldest_turns_go_in_whole_pairs_at_once_and_before_a_fallback() {
    for dialect in DIALECTS {
        let (request, start) = (conversation(dialect).await, Instant::now());
        let layer = Model::new().policy(policy::fallback(["larger"])).policy(policy::fit_context());
        let (outcome, provider) = call(layer, request, [overflow("Too long.")]).await;
        let (response, mut bodies) = (outcome.unwrap(), sent(&provider));
        assert_eq!((response.request().model(), start.elapsed()), (Some("test-model"), secs(0)));
        assert_eq!(models(&provider).last().unwrap(), "larger");
        bodies.pop();
        assert!(bodies.len() > 2 && bodies.is_sorted_by(|a, b| a.len() > b.len()), "{bodies:#?}");
        let first =
            String::from_utf8(crate::support::request(dialect, true).body().to_vec()).unwrap();
        for body in &bodies {
            let has = |word: &str, round: u8| body.contains(&format!("{word}{round}"));
            assert!((0..6).all(|round| has("CALL", round) == has("RESULT", round)), "{body}");
            assert!(
                (0..6).map(|round| has("CALL", round)).is_sorted()
                    && has("USER", 4)
                    && has("CALL", 5)
            );
            assert!(body.contains("Hello") && first.contains("Hello"));
        }
        let dropped =
            response.request().extensions().get::<policy::DroppedTurns>().unwrap().as_json();
        assert!(dropped[0].contains("CALL0") && dropped.concat().contains("USER3"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_figures_say_how_much_to_drop_and_the_system_prompt_stays() {
    let turn = |role, n: usize| json!({"role": role, "content": format!("{n:0100}")});
    let turns =
        (0..101).map(|n| turn(if n == 3 { "system" } else { ["user", "assistant"][n % 2] }, n));
    let request = with_fields(chat(), json!({"messages": turns.collect::<Vec<_>>()}));
    let script = [overflow("prompt is too long: 4000 tokens > 2064 maximum"), healthy()];
    let body = json_of(call(fitting(), request, script).await.0.unwrap().request().body());
    let kept = body["messages"].as_array().unwrap();
    assert_eq!(kept[..2], [turn("user", 0), turn("system", 3)]);
    assert!((40..50).contains(&kept.len()), "{}", kept.len());
}

#[tokio::test(start_paused = true)]
async fn an_overflow_after_feedback_keeps_the_latest_real_exchange_and_the_stream_has_the_request()
{
    let mut request = with_tools(Dialect::Chat, true, false).keep_turn();
    for result in ["first result", "second result", "latest result"] {
        let (response, _) = call(Model::new(), request.clone(), [calling("clock", "{}")]).await;
        let reply = response.unwrap().into_reply().await.unwrap();
        request.append_reply(&reply).unwrap();
        request.append_tool_results([(&reply.tool_calls()[0], Ok::<_, &str>(result))]).unwrap();
    }
    let layer = checked().policy(policy::fit_context()).delivery(Delivery::Restart);
    let full = overflow("prompt is too long: 40000 tokens > 2064 maximum");
    let script = [calling("wether", "{}"), full, calling("klock", "{}"), healthy()];
    let mut events = call(layer, request, script).await.0.unwrap().into_events();
    while futures::TryStreamExt::try_next(&mut events).await.unwrap().is_some() {}

    let sent = str::from_utf8(events.request().body()).unwrap();
    let has = ["second result", "latest result", "wether", "klock"].map(|text| sent.contains(text));
    assert_eq!(has, [false, true, false, true], "{sent}");
    let dropped = events.request().extensions().get::<policy::DroppedTurns>().unwrap();
    assert_eq!(dropped.as_json().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_closure_may_shorten_and_its_request_must_be_shorter() {
    for (messages, requests) in [(json!([]), 2), (json!([{"role": "user", "content": TEXT}]), 1)] {
        let shorten = move |request, _| {
            let messages: Value = messages.clone();
            async { Ok(with_fields(request, Value::from_iter([("messages", messages)]))) }
        };
        let layer = Model::new().policy(policy::fit_context().shorten_with(shorten));
        assert_eq!(ask(layer, chat(), [overflow("Too long."), healthy()]).await.1, requests);
    }
}

/// A layer whose n-th fetch gives `token-n`, and the count of fetches.
fn refreshing(layer: Model) -> (Model, Arc<AtomicU32>) {
    let fetches = Arc::new(AtomicU32::new(0));
    let counted = fetches.clone();
    let fetch = move || {
        let n = counted.fetch_add(1, Relaxed) + 1;
        async move {
            sleep(secs(1)).await;
            Ok(format!("token-{n}\n"))
        }
    };
    (layer.policy(policy::refresh_token(chat().uri().to_string(), fetch).unwrap()), fetches)
}

#[tokio::test(start_paused = true)]
async fn calls_share_one_refresh_and_later_ones_start_with_its_token() {
    let fleet =
        Fleet::new(|seen| if seen.key == "Bearer token-1" { healthy() } else { Turn::status(401) });
    let (layer, fetches) = refreshing(Model::new());
    many(&layer.layer(fleet.clone()), 20, ms(110)).await;
    assert_eq!((fetches.load(Relaxed), fleet.seen().len()), (1, 30));
}

#[tokio::test(start_paused = true)]
async fn a_revoked_token_ends_after_one_try_and_goes_to_no_other_origin() {
    let elsewhere = policy::Target::endpoint("https://other.example").unwrap();
    let (layer, fetches) =
        refreshing(Model::new().max_retries(0).policy(policy::fallback([elsewhere])));
    let fleet = Fleet::new(|seen| {
        Turn::status(if seen.user == "moves" && seen.host != "other.example" { 503 } else { 401 })
    });
    let model = layer.layer(fleet.clone());
    let mut foreign = chat();
    foreign.set_endpoint(&"https://third.example".parse().unwrap()).unwrap();
    let moves = (chat().with_header("x-user", "moves"), ErrorKind::Overload);
    for (request, kind) in [(chat(), ErrorKind::Auth), moves, (foreign, ErrorKind::Auth)] {
        assert_eq!(one(&model, request).await.unwrap_err().kind(), kind);
    }
    let keys: Vec<_> = fleet.seen().into_iter().map(|seen| seen.key).collect();
    assert_eq!(keys, ["", "Bearer token-1", "Bearer token-1", "", ""]);
    assert_eq!(fetches.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_token_for_a_fallbacks_origin_is_fetched_again_when_it_has_expired() {
    let start = Instant::now();
    let fleet = Fleet::new(move |seen| match &*seen.host {
        "first.example" => Turn::status(503),
        _ if seen.key == format!("Bearer token-{}", start.elapsed().as_secs() / 3600 + 1) => {
            healthy()
        }
        _ => Turn::status(401),
    });
    let second = policy::Target::endpoint(chat().uri().to_string()).unwrap();
    let (layer, fetches) =
        refreshing(Model::new().max_retries(0).policy(policy::fallback([second])));
    let (model, mut request) = (layer.layer(fleet), chat());
    request.set_endpoint(&"https://first.example".parse().unwrap()).unwrap();
    for hour in 1..=3 {
        one(&model, request.clone()).await.unwrap();
        assert_eq!(fetches.load(Relaxed), hour);
        tokio::time::sleep(secs(3600)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_for_another_header_is_sent_as_it_is() {
    let refresh = policy::refresh_token(chat().uri().to_string(), || async { Ok("new".into()) });
    let layer = Model::new().policy(refresh.unwrap().in_header("x-api-key".parse().unwrap()));
    let response = call(layer, chat(), [Turn::status(401), healthy()]).await.0.unwrap();
    let headers = response.request().headers();
    assert_eq!(
        (headers["x-api-key"].as_bytes(), headers.get("authorization")),
        (&b"new"[..], None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_hangs_ends_in_the_providers_error_and_says_why() {
    let never = policy::refresh_token(chat().uri().to_string(), std::future::pending).unwrap();
    let model = Model::new().policy(never).layer(Provider::new([Turn::status(401)]));
    let start = Instant::now();
    for end in futures::future::join_all((0..3).map(|_| one(&model, chat()))).await {
        let error = end.unwrap_err();
        assert!(
            error
                .history()
                .records()
                .any(|r| r.reason().unwrap().contains("could not be refreshed"))
        );
        assert_eq!((error.kind(), start.elapsed()), (ErrorKind::Auth, secs(60)));
    }
}

//! Failures whose status and body disagree, stops that are meant, and the user's own rules.

use serde_json::{Value, json};

use crate::support::{fleet::healthy, *};

fn says(status: u16, message: &str) -> Turn {
    body(status, json!({"error": {"message": message, "type": "invalid_request_error"}}))
}

#[tokio::test(start_paused = true)]
async fn a_4xx_that_speaks_of_a_passing_fault_is_retried_unless_it_names_a_mistake() {
    for (turn, is_retried) in [
        (body(400, json!({"error": {"message": "Provider returned error", "code": 502}})), true),
        (says(400, "The model's server returned status 503."), true),
        (says(400, "upstream connect error or disconnect before headers"), true),
        (says(400, "Invalid response from the upstream server, which failed."), true),
        (says(400, "The request timed out."), true),
        (says(400, "Model is unloaded."), true),
        (says(404, "The model is currently loading."), true),
        (says(422, "Something went wrong. Please try again."), true),
        (says(400, "服务暂时不可用"), true),
        (says(400, "This node finds the model unknown. Retry later."), true),
        (says(400, "Invalid image: the download timed out."), true),
        (Turn::error(400, "invalid_image_url", "The upstream failed to fetch it."), true),
        (body(403, "Blocked for now. Try again later."), true),
        (body(400, json!({"error": {"message": "Provider returned error", "code": 400}})), false),
        (says(400, "Upstream error: `top_p` must be at most 1."), false),
        (says(400, "Upstream request failed with status 400."), false),
        (says(400, "timeout must be positive"), false),
        (says(400, "max_tokens: 500 is under the least that is taken."), false),
        (says(400, "Shorten the name and try again."), false),
        (says(400, "Please try again with another voice."), false),
        (says(400, "Cannot parse 'the upstream timed out, try again later'"), false),
        (says(401, "No. Try again later."), false),
        (says(403, "Invalid API key. Please try again."), false),
    ] {
        let requests = ask(Model::new(), chat(), [turn.clone(), healthy()]).await.1;
        assert_eq!(requests == 2, is_retried, "{turn:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_cannot_serve_the_request_is_left_at_once_or_else_retried() {
    for (status, message, is_left) in [
        (500, "Jinja Exception: Conversation roles must alternate.", true),
        (500, "model requires more system memory (9 GiB) than is available (4 GiB)", true),
        (503, "The model `m` does not exist.", true),
        (429, "This model is not available on your plan.", true),
        (500, "Something broke.", false),
        (429, "Slow down, or upgrade your plan.", false),
    ] {
        let turn = || [body(status, json!({"error": {"message": message}}))];
        let layer = Model::new().policy(policy::fallback(["backup"]));
        let requests = models(&call(layer, chat(), turn()).await.1);
        assert_eq!((requests[1] == "backup", requests.len()), (is_left, 12), "{message}");
        assert_eq!(ask(Model::new(), chat(), turn()).await.1, 6);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_with_a_token_to_go_on_or_at_a_documented_limit_is_an_answer() {
    let incomplete = json!({"output": [], "status": "incomplete", "incomplete_details": {"reason": "reasoning_deadline_exceeded"}});
    let continued = json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "CONTINUATION"}]});
    for (dialect, answer, reason) in [
        (
            Dialect::Anthropic,
            json!({"content": [], "stop_reason": "server_timeout"}),
            FinishReason::Pending,
        ),
        (Dialect::Responses, incomplete, FinishReason::OtherLimit),
        (Dialect::Gemini, continued, FinishReason::Pending),
    ] {
        let layer = Model::new().policy(policy::raise_token_limit(9000));
        let (reply, requests) = ask(layer, request(dialect, false), [body(200, answer)]).await;
        assert_eq!((reply.unwrap().finish_reason(), requests), (&reason, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn azures_wait_and_geminis_tokens_from_tools_are_read() {
    let limited = [Turn::status(429).header("x-ms-retry-after-ms", "7000")];
    assert_eq!(
        ask(Model::new(), chat(), limited).await.0.unwrap_err().retry_after(),
        Some(secs(7))
    );

    let usage =
        json!({"promptTokenCount": 30, "toolUsePromptTokenCount": 981, "candidatesTokenCount": 61});
    let answer =
        json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}], "usageMetadata": usage});
    let reply =
        ask(Model::new(), request(Dialect::Gemini, false), [body(200, answer)]).await.0.unwrap();
    assert_eq!(reply.usage().unwrap().total_tokens(), 1072);
}

const RULES: &str = r#"
    [[rules]]
    status = 400
    contains = "BEACON"
    kind = "server_fault"

    [[rules]]
    code = "FAILED_PRECONDITION"
    kind = "overload"

    [[rules]]
    code = 77
    kind = "quota"

    [[agents.a.rules]]
    contains = "beacon"
    kind = "auth"
"#;

#[tokio::test(start_paused = true)]
async fn the_first_rule_whose_conditions_all_hold_gives_the_kind() {
    let config: Config = toml::from_str(RULES).unwrap();
    assert_eq!(toml::from_str::<Config>(&toml::to_string(&config).unwrap()).unwrap(), config);
    let kind = async |config: &Config, status, error: &Value| {
        let layer = Model::new().config(config).unwrap();
        ask(layer, chat(), [body(status, json!({"error": error}))]).await.0.unwrap_err().kind()
    };
    let (unlit, agent) =
        (json!({"message": "The beacon is unlit.", "code": 77}), config.for_agent("a").unwrap());
    let routed = json!({"message": "Provider returned error", "metadata": {"raw": "No beacon."}});
    for (config, status, error, expected) in [
        (&config, 400, &unlit, ErrorKind::Server),
        (&config, 400, &routed, ErrorKind::Server),
        (&config, 404, &unlit, ErrorKind::Quota),
        (&config, 404, &routed, ErrorKind::InvalidRequest),
        (&config, 400, &json!({"code": 400, "status": "FAILED_PRECONDITION"}), ErrorKind::Overload),
        (&agent, 400, &unlit, ErrorKind::Auth),
        (&agent, 500, &json!({"code": "77"}), ErrorKind::Quota),
    ] {
        assert_eq!(kind(config, status, error).await, expected, "{status} {error}");
    }
}

#[test]
fn a_rule_without_a_condition_or_a_known_kind_is_an_error_that_names_it() {
    for (rule, names, says) in [
        ("kind = 'quota'", "quota", "needs a `status`, a `code` or a `contains`"),
        ("code = 'E7'\nkind = 'retry'", "E7", "one of rate_limit, overload"),
        ("code = 'E7'", "E7", "needs a `kind`"),
        ("contains = ''\nkind = 'quota'", "quota", "blank"),
        ("status = '4xx'\nkind = 'quota'", "4xx", "such as 400"),
        ("message = 'a'", "message", "`contains`"),
    ] {
        let error = toml::from_str::<Config>(&format!("[[rules]]\n{rule}")).unwrap_err();
        assert!(error.message().contains(names) && error.message().contains(says), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_line_that_is_no_event_only_a_finish_reason_makes_an_answer_whole() {
    let chat = [
        r#"{"choices":[{"delta":{"content":"Hi"}}]}"#,
        r#"{"choices":[{"finish_reason":"stop"}]}"#,
        "[DONE]",
    ];
    let claude = [
        r#"{"type":"content_block_delta","delta":{"type":"text_delta","text":"Hi"}}"#,
        r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"}}"#,
        r#"{"type":"message_stop"}"#,
    ];
    for (dialect, events) in [(Dialect::Chat, chat), (Dialect::Anthropic, claude)] {
        let [text, finish, end] = events.map(|event| format!("data: {event}\n\n"));
        for (line, is_harmless) in [
            ("data: Internal Server Error\n\n", false),
            ("data: \"failed\"\n\n", false),
            ("Bad Gateway\n\n", false),
            (": a comment\n\nretry: 10\n\nevent: ping\ndata:\n\n", true),
        ] {
            for finish in ["", &finish] {
                let stream = body(200, format!("{text}{line}{finish}{end}"));
                let reply = ask(Model::new(), request(dialect, true), [stream]).await.0;
                assert_eq!(reply.is_ok(), is_harmless || !finish.is_empty(), "{line:?} {finish:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_200_with_no_answer_and_no_error_is_asked_for_again() {
    let usage = json!({"input_tokens": 3, "tier": "usual"});
    for (dialect, stream) in forms() {
        for empty in [
            json!({"id": "c1", "usage": usage}),
            json!({"id": "c1", "object": "chat.completion", "model": "m"}),
            json!({"id": "c1", "object": "response", "usage": usage}),
            json!({"id": "c1", "type": "message", "role": "assistant"}),
            json!({"responseId": "c1", "usageMetadata": {"promptTokenCount": 3}}),
            json!({"data": null, "created": 1}),
        ] {
            // Even where an empty answer may be right.
            let mut request = request(dialect, stream);
            request.append_message(Role::Assistant, "So").unwrap();
            assert_eq!(
                ask(Model::new(), request, [body(200, &empty), healthy()]).await.1,
                2,
                "{dialect:?} {empty}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_block_or_a_mistake_in_an_interaction_is_not_retried() {
    use ErrorKind::{ContentFilter, InvalidRequest};
    for (code, kind) in [
        ("spii", ContentFilter),
        ("image_prohibited_content", ContentFilter),
        ("parameter_unknown", InvalidRequest),
        ("unimplemented", InvalidRequest),
    ] {
        let event = json!({"event_type": "error", "error": {"code": code, "message": "No."}});
        let (reply, sent) =
            ask(Model::new(), request(Dialect::Interactions, true), [sse(&[&event.to_string()])])
                .await;
        assert_eq!((reply.unwrap_err().kind(), sent), (kind, 1));
    }
}

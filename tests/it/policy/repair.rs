//! Repairs, a target's own fields, and what our own edits leave of a conversation.

use serde_json::{Value, json};

use crate::support::{fleet::healthy, *};

fn invalid(words: &str) -> Turn {
    body(400, json!({"error": {"type": "invalid_request_error", "message": words}}))
}

const NEEDS_THINKING: &str = "A final `assistant` message must start with a thinking block.";

fn spent() -> Turn {
    Turn::error(429, "insufficient_quota", "No credit.")
}

async fn bodies(
    layer: Model,
    request: ModelRequest,
    script: impl IntoIterator<Item = Turn>,
) -> Vec<Value> {
    sent(&call(layer, request, script).await.1)
        .iter()
        .map(|body| json_of(body.as_bytes()))
        .collect()
}

fn chat_with(extra: Value) -> ModelRequest {
    let call = json!({"id": "functions.weather:0", "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let mut turn = json!({"role": "assistant", "content": "Hm.", "tool_calls": [call]});
    turn.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    let result = json!({"role": "tool", "tool_call_id": call["id"], "content": "Rain."});
    with_fields(chat(), json!({"messages": [{"role": "user", "content": "Hello"}, turn, result]}))
}

fn claude(thinking: Value, turns: Value) -> ModelRequest {
    with_fields(request(Dialect::Anthropic, true), json!({"thinking": thinking, "messages": turns}))
}

/// Claude's call, and its result with `more` beside it.
fn exchange(n: usize, more: &[Value]) -> [Value; 2] {
    let thinking =
        json!({"type": "thinking", "thinking": "Hm.", "signature": format!("SIGNED{n}")});
    let call = json!({"type": "tool_use", "id": format!("t{n}"), "name": "f", "input": {}});
    let result = json!({"type": "tool_result", "tool_use_id": call["id"], "content": "Rain."});
    [
        json!({"role": "assistant", "content": [thinking, call]}),
        json!({"role": "user", "content": ([&[result], more].concat())}),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_points_at_a_turn_or_names_a_cure_is_mended_in_one_step() {
    let pydantic = json!({"detail": [{"type": "extra_forbidden", "loc": ["body", "messages", 1, "reasoning"],
        "msg": "Extra inputs are not permitted"}]});
    let routed = json!({"error": {"message": "Provider returned error", "code": 400, "metadata": {
        "raw": r#"{"error":{"message":"messages.1.content.0.thinking.signature: Field required"}}"#}}});
    for (refusal, gone, new) in [
        (
            invalid("Tool call id was x but must be a-z, A-Z, 0-9, with a length of 9."),
            "functions.weather",
            "Rain.",
        ),
        (
            invalid("messages.1.content.1.tool_use.id: String should match pattern '^[a-z]+$'"),
            "functions.weather",
            "Rain.",
        ),
        (
            invalid("Missing `reasoning_content` field in the assistant message at index 1."),
            "\0",
            r#""reasoning_content":" ""#,
        ),
        (
            invalid(
                "Unable to submit request because function call `f` is missing a `thought_signature`.",
            ),
            "\0",
            "skip_thought",
        ),
        (
            invalid("Unsupported parameter: 'max_tokens'."),
            r#""max_tokens""#,
            r#""max_completion_tokens":64"#,
        ),
        (invalid("Unknown parameter: 'messages[1].reasoning_details'."), "DETAILS", "THOUGHT"),
        (body(422, pydantic), "THOUGHT", "DETAILS"),
        (body(400, routed), "DETAILS", "Hm."),
    ] {
        let request = chat_with(json!({"reasoning": "THOUGHT", "reasoning_details": ["DETAILS"]}));
        let start = tokio::time::Instant::now();
        let sent =
            bodies(Model::new().repair(true), request, [refusal.clone(), Turn::answer(TEXT)]).await;
        let [_, repaired] = &sent[..] else { panic!("{refusal:?}: {sent:?}") };
        assert!(
            !repaired.to_string().contains(gone) && repaired.to_string().contains(new),
            "{repaired}"
        );
        assert_eq!((strict::disorder(Dialect::Chat, repaired), start.elapsed()), (None, secs(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_something_else_stands_and_so_does_one_that_we_did_not_cause() {
    let request = || chat_with(json!({"name": "Ada", "reasoning": "Hm."}));
    for words in [
        "tools[0].function.name is too long",
        "Unsupported value for 'stream'.",
        "The model `old` has been decommissioned.",
        "max_tokens is too large: 9000.",
        "Your prompt was flagged by moderation.",
    ] {
        assert_eq!(
            ask(Model::new().repair(true), request(), [invalid(words)]).await.1,
            1,
            "{words}"
        );
    }
    let refusal = || [invalid("Use 'max_completion_tokens' instead.")];
    let signed = request().with_header("authorization", "AWS4-HMAC-SHA256 Credential=a");
    assert_eq!(ask(Model::new(), request(), refusal()).await.1, 1);
    assert_eq!(ask(Model::new().repair(true), signed, refusal()).await.1, 1);
    assert_eq!(ask(Model::new().policy(policy::fallback(["b"])), request(), refusal()).await.1, 2);
    let by_field = body(400, json!({"error": {"message": "No.", "param": "stream"}}));
    for refusal in [by_field, Turn::status(404)] {
        assert_eq!(ask(Model::new().repair(true), request(), [refusal]).await.1, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_goes_in_two_steps_then_thinking_which_is_back_at_the_users_next_turn() {
    let turns =
        [&[json!({"role": "user", "content": "Hello"})][..], &exchange(1, &[]), &exchange(2, &[])]
            .concat();
    let request = claude(json!({"type": "enabled", "budget_tokens": 1024}), turns.into());
    let request = with_fields(request, json!({"max_tokens": 2048}));
    let refusal = invalid("Invalid `signature` in `thinking` block");
    let (outcome, provider) = call(
        Model::new().repair(true),
        request,
        [refusal.clone(), refusal, invalid(NEEDS_THINKING), healthy()],
    )
    .await;
    let has = |body: &str| ["SIGNED1", "SIGNED2", "budget_tokens"].map(|part| body.contains(part));
    let seen: Vec<_> = sent(&provider).iter().map(|body| has(body)).collect();
    assert_eq!(seen, [[true; 3], [false, true, true], [false, false, true], [false; 3]]);

    let mut next = outcome.unwrap().request().clone();
    next.append_message(Role::Assistant, "Rain.").unwrap();
    next.append_message(Role::User, "Thanks.").unwrap();
    let (_, provider) = call(Model::new().repair(true), next, [healthy()]).await;
    assert_eq!(has(&sent(&provider)[0]), [false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn thinking_is_never_turned_off_to_hide_a_mistake_in_the_settings() {
    let turns = [&[json!({"role": "user", "content": "Hello"})][..], &exchange(1, &[])].concat();
    let request = claude(json!({"type": "enabled", "budget_tokens": 1024}), turns.into());
    for (settings, later) in [
        (json!({"max_tokens": 2048, "temperature": 0.2}), NEEDS_THINKING),
        (json!({"max_tokens": 2048, "tool_choice": {"type": "any"}}), NEEDS_THINKING),
        (json!({"max_tokens": 1000}), NEEDS_THINKING),
        (json!({"max_tokens": 2048}), "No."),
        (json!({"max_tokens": 2048}), "This model does not support thinking."),
    ] {
        let request = with_fields(request.clone(), settings);
        let sent =
            bodies(Model::new().repair(true), request, [invalid("No."), invalid(later)]).await;
        assert!(sent.len() > 1 && sent.iter().all(|body| body["thinking"].is_object()), "{sent:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_an_id_costs_no_reasoning() {
    let turns =
        [&[json!({"role": "user", "content": "Hello"})][..], &exchange(1, &[]), &exchange(2, &[])]
            .concat();
    let items = json!([
        {"type": "reasoning", "id": "rs_1", "encrypted_content": "SIGNED1"},
        {"type": "web_search_call", "id": "odd_1", "status": "completed"},
        {"type": "reasoning", "id": "rs_2", "encrypted_content": "SIGNED2"},
        {"type": "function_call", "id": "fc_2", "call_id": "c2"},
    ]);
    let claude = claude(json!({"type": "adaptive"}), turns.into());
    let openai = with_fields(request(Dialect::Responses, true), json!({"input": items}));
    for (request, words, gone, kept) in [
        (&claude, "messages.3.content.1.tool_use.id: no match", r#""t2""#, "tool_use_id"),
        (&claude, "A tool call id must have nine letters.", r#""t2""#, "tool_use_id"),
        (&openai, "Invalid 'input[1].id'.", "odd_1", r#""id":"ws_"#),
        (&openai, "There is no item 'odd_1'.", "odd_1", "fc_2"),
    ] {
        let sent =
            bodies(Model::new().repair(true), request.clone(), [invalid(words), healthy()]).await;
        let has = [gone, kept, "SIGNED1", "SIGNED2"].map(|part| sent[1].to_string().contains(part));
        assert_eq!(has, [false, true, true, true], "{words}: {}", sent[1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_field_goes_only_if_it_cannot_be_content() {
    for (field, value, goes) in [
        ("text", json!("The document"), false),
        ("attachments", json!([{"file_data": "AAAA"}]), false),
        ("image_url", json!({"url": "https://a.example"}), false),
        ("reasoning", json!("The user's own"), false),
        ("attachments", json!([]), true),
        ("seq", json!(7), true),
        ("pinned", json!(true), true),
        ("cache_control", json!({"type": "ephemeral"}), true),
    ] {
        let turn = json!({"role": "user", "content": "Sum this up.", field: value});
        let request = with_fields(chat(), json!({"messages": [turn]}));
        let refusal = invalid(&format!("messages.0.{field}: Extra inputs are not permitted"));
        let (reply, sent) = ask(Model::new().repair(true), request, [refusal, healthy()]).await;
        assert_eq!((reply.is_ok(), sent), (goes, 1 + usize::from(goes)), "{turn}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_repair_and_a_targets_own_fields_stay_with_that_target_in_later_calls_too() {
    let file = "fallbacks = [{ model = 'b', omit = ['top_k', 'extra.a'], set = { temperature = 1, extra.c = 3 } }]";
    let config: Config = toml::from_str(file).unwrap();
    assert_eq!(toml::from_str::<Config>(&toml::to_string(&config).unwrap()).unwrap(), config);
    let layer = || Model::new().config(&config).unwrap();
    let request =
        with_fields(chat(), json!({"top_k": 5, "temperature": 0, "extra": {"a": 1, "b": 2}}));
    let script = [spent(), invalid("Use 'max_completion_tokens' instead."), healthy()];
    let moved = call(layer(), request.clone(), script).await.0.unwrap().request().clone();

    let [at_backup, at_home] = &bodies(layer(), moved, [spent(), healthy()]).await[..] else {
        panic!()
    };
    let fields = ["top_k", "temperature", "extra", "max_completion_tokens"]
        .map(|key| at_backup[key].clone());
    assert_eq!(fields, [Value::Null, json!(1), json!({"b": 2, "c": 3}), json!(64)]);
    assert_eq!(*at_home, json_of(request.body()));

    for (wrong, says) in [
        ("omit = 'top_k'", "omit = ["),
        ("set = [1]", "set = {"),
        ("set.stream = false", "`stream`"),
    ] {
        let error = toml::from_str::<Config>(&format!("fallbacks = [{{ model = 'b', {wrong} }}]"))
            .unwrap_err();
        assert!(error.message().contains(says), "{error}");
    }
}

async fn shortest(request: ModelRequest) -> Value {
    let overflow = Turn::error(
        400,
        "context_length_exceeded",
        "prompt is too long: 90000 tokens > 100 maximum",
    );
    bodies(Model::new().policy(policy::fit_context()), request, [overflow]).await.pop().unwrap()
}

#[tokio::test(start_paused = true)]
async fn shortening_keeps_the_latest_instruction_and_a_place_for_each_system_turn() {
    let (user, system) = (
        json!({"role": "user", "content": "Hello"}),
        json!({"role": "system", "content": "Be brief."}),
    );
    let instruction = [json!({"type": "text", "text": "Do not delete anything."})];
    let turns = [
        &[user.clone(), system.clone()][..],
        &exchange(1, &[]),
        &exchange(2, &[]),
        &[system],
        &[json!({"role": "assistant", "content": "Yes."}), user],
        &exchange(3, &[]),
        &exchange(4, &instruction),
        &exchange(5, &[]),
        &exchange(6, &[]),
    ];
    for (thinking, keeps_thinking) in
        [(json!({"type": "adaptive"}), false), (json!({"budget_tokens": 1024}), true)]
    {
        let body = shortest(claude(thinking, turns.concat().into())).await;
        let kept = (1..=6).filter(|n| body.to_string().contains(&format!("\"t{n}\"")));
        assert_eq!(
            (kept.collect(), strict::disorder(Dialect::Anthropic, &body)),
            (vec![2, 4, 6], None)
        );
        assert_eq!(body.to_string().contains("SIGNED"), keeps_thinking);
    }
}

#[tokio::test(start_paused = true)]
async fn shortening_keeps_summaries_and_changes_to_the_configuration() {
    let said = |role, text| json!({"role": role, "content": text});
    let input = json!([
        said("user", "Hello"), {"type": "compaction", "encrypted_content": "SUMMARY"}, said("assistant", "OLD"),
        {"type": "configuration_update", "reasoning": {"effort": "low"}}, said("user", "OLD"),
        said("assistant", "Yes."), said("user", "More."),
    ]);
    let body =
        shortest(with_fields(request(Dialect::Responses, true), json!({"input": input}))).await;
    assert_eq!(
        ["SUMMARY", "effort", "OLD"].map(|part| body.to_string().contains(part)),
        [true, true, false]
    );
}

#[tokio::test(start_paused = true)]
async fn a_streamed_chat_turn_leaves_groqs_channel_out() {
    let event = r#"{"choices":[{"delta":{"reasoning":"Hm.","channel":"analysis","content":"Hi"},"finish_reason":"stop"}]}"#;
    let reply = ask(Model::new(), chat().keep_turn(), [sse(&[event])]).await.0.unwrap();
    assert_eq!(
        json_of(reply.turn().unwrap().as_bytes()),
        json!([{"role": "assistant", "content": "Hi", "reasoning": "Hm."}])
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_is_judged_by_all_that_was_offered_and_passes_where_that_is_not_known() {
    let claude = |name, toolset: Value| json!({"content": [{"type": "tool_use", "id": "t", "name": name, "toolset_name": toolset, "input": {}}]});
    let openai = |name, space: Value| json!({"output": [{"type": "function_call", "call_id": "c", "name": name, "namespace": space, "arguments": "{}"}]});
    let gemini = |n: Value| json!({"candidates": [{"content": {"parts": [{"functionCall": {"name": "f", "args": {"n": n}}}]}}]});
    let strict = json!({"name": "f", "parameters": {"required": ["x"]}});
    let spaces = json!({"tools": [{"name": "a", "tools": [strict]}, {"name": "b", "tools": [{"name": "f"}]}]});
    let addition = json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "new"}}});
    let added = json!({"messages": [{"role": "system", "content": [addition]}]});
    let updated =
        json!({"input": [{"type": "configuration_update", "tools": {"add": [{"name": "new"}]}}]});
    let schema = json!({"type": "OBJECT", "properties": {"n": {"type": "INTEGER", "format": "enum", "enum": ["101"]}}});
    let numbers =
        json!({"tools": [{"functionDeclarations": [{"name": "f", "parameters": schema}]}]});
    let toolset = json!({"tools": [{"type": "computer_toolset_20260801"}]});
    let has_schemas = cfg!(feature = "json-schema");
    for (dialect, fields, answer, passes) in [
        (Dialect::Anthropic, &toolset, claude("left_click", "computer".into()), true),
        (Dialect::Anthropic, &added, claude("new", Value::Null), true),
        (Dialect::Anthropic, &added, claude("other", Value::Null), false),
        (Dialect::Responses, &updated, openai("new", Value::Null), true),
        (Dialect::Responses, &updated, openai("other", Value::Null), false),
        (
            Dialect::Responses,
            &json!({"previous_response_id": "r"}),
            openai("other", Value::Null),
            true,
        ),
        (Dialect::Responses, &spaces, openai("f", "a".into()), !has_schemas),
        (Dialect::Responses, &spaces, openai("f", "b".into()), true),
        (Dialect::Responses, &spaces, openai("f", "c".into()), false),
        (Dialect::Gemini, &numbers, gemini(101.into()), true),
        (Dialect::Gemini, &numbers, gemini("101".into()), true),
        (Dialect::Gemini, &numbers, gemini(102.into()), !has_schemas),
    ] {
        let mut request = with_fields(request(dialect, false), fields.clone());
        let layer = Model::new().policy(policy::valid_tool_calls().times(0));
        let reply = ask(layer, request.clone(), [body(200, &answer)]).await.0;
        assert_eq!(reply.is_ok(), passes, "{fields}: {answer}");
        if let Some(reply) = reply.ok().filter(|_| *fields == toolset) {
            request
                .append_tool_results([(&reply.tool_calls()[0], Ok::<_, &str>("Done."))])
                .unwrap();
            assert_eq!(
                json_of(request.body())["messages"][1]["content"][0]["toolset_name"],
                "computer"
            );
        }
    }
}

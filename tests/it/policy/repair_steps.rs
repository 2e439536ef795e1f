//! Repair by trial, in conversations that mix providers' turns.

use std::convert::identity;

use bytes::Bytes;
use fastrand::Rng;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{fleet::*, *};

fn invalid(words: &str) -> Turn {
    body(400, json!({"error": {"type": "invalid_request_error", "message": words}}))
}

/// The user's turn, the model's and a result. All that `maker` signed or named has its name in it, and
/// all that must stay has `KEEP`.
fn exchange(dialect: Dialect, n: usize, maker: &str, id: &str) -> Vec<Value> {
    let [asked, said, name, result] =
        ["ask", "say", "f", "result"].map(|what| format!("KEEP_{what}{n}"));
    let item = |kind: &str| format!("{maker}_{kind}{n}");
    let turns = match dialect {
        Dialect::Anthropic => json!([{"role": "user", "content": asked},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": maker},
                {"type": "server_tool_use", "id": item("search"), "name": "web_search", "input": {"query": said}},
                {"type": "web_search_tool_result", "tool_use_id": item("search"), "content": []},
                {"type": "tool_use", "id": id, "name": name, "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}]),
        Dialect::Responses => json!([{"role": "user", "content": asked},
            {"type": "reasoning", "id": item("rs"), "content": [{"type": "reasoning_text", "text": "Hm."}]},
            {"type": "web_search_call", "id": item("ws"), "action": {"query": said}},
            {"type": "function_call", "id": item("fc"), "call_id": id, "name": name, "arguments": "{}"},
            {"type": "function_call_output", "id": item("out"), "call_id": id, "output": result}]),
        Dialect::Gemini => json!([{"role": "user", "parts": [{"text": asked}]},
            {"role": "model", "parts": [{"text": maker, "thought": true}, {"text": said},
                {"functionCall": {"id": id, "name": name, "args": {}}, "thoughtSignature": maker}]},
            {"role": "user", "parts": [{"functionResponse": {"id": id, "name": name, "response": {"a": result}}}]}]),
        Dialect::Converse => json!([{"role": "user", "content": [{"text": asked}]},
            {"role": "assistant", "content": [{"reasoningContent": {"reasoningText": {"signature": maker}}},
                {"text": said}, {"toolUse": {"toolUseId": id, "name": name, "input": {}}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": [{"text": result}]}}]}]),
        Dialect::Interactions => {
            json!([{"type": "user_input", "content": [{"type": "text", "text": asked}]},
            {"type": "thought", "signature": maker},
            {"type": "google_search_call", "id": item("search"), "signature": maker, "arguments": {"queries": [said]}},
            {"type": "google_search_result", "call_id": item("search"), "signature": maker},
            {"type": "function_call", "id": id, "name": name, "arguments": {}},
            {"type": "function_result", "call_id": id, "result": result}])
        }
        _ => json!([{"role": "user", "content": asked},
            {"role": "assistant", "content": said, "reasoning_content": maker, "thinking": maker,
                "tool_calls": [{"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": id, "content": result}]),
    };
    turns.as_array().unwrap().clone()
}

fn turns_key(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Responses | Dialect::Interactions => "input",
        Dialect::Gemini => "contents",
        _ => "messages",
    }
}

fn with_turns(dialect: Dialect, turns: impl Into<Value>) -> ModelRequest {
    with_fields(request(dialect, false), json!({turns_key(dialect): turns.into()}))
}

/// Every string under one of `keys`, in order.
fn strings<'a>(json: &'a Value, keys: &[&str]) -> Vec<&'a str> {
    match json {
        Value::Array(items) => items.iter().flat_map(|item| strings(item, keys)).collect(),
        Value::Object(members) => (members.iter())
            .flat_map(|(key, value)| match value.as_str() {
                Some(text) if keys.contains(&&**key) => vec![text],
                _ => strings(value, keys),
            })
            .collect(),
        _ => Vec::new(),
    }
}

#[tokio::test(start_paused = true)]
async fn a_mixed_conversation_is_answered_within_three_more_requests_whatever_the_words() {
    const WORDS: [&str; 8] =
        ["payload", "rejected", "E1214", "bad", "block", "nein", "格式", "item"];
    let mut repaired = 0;
    for seed in 0..420 {
        let (rng, dialect) = (&mut Rng::with_seed(seed), DIALECTS[seed as usize % DIALECTS.len()]);
        let exchanges = (0..rng.usize(1..5)).map(|n| {
            let [maker, namer] = [(); 2].map(|()| if rng.bool() { "FOREIGN" } else { "own" });
            exchange(dialect, n, maker, &format!("{namer}.call:{n}"))
        });
        let mut turns: Vec<_> = exchanges.flatten().collect();
        // Any field that we do not know may be content, even one that a refusal names.
        for turn in turns
            .iter_mut()
            .filter(|turn| !matches!(turn["type"].as_str(), Some("reasoning" | "thought")))
        {
            let holders = [json!("KEEP_note"), json!({"text": "KEEP_note"}), json!(["KEEP_note"])];
            turn[*rng.choice(&WORDS).unwrap()] = rng.choice(holders).unwrap();
        }
        let request = with_turns(dialect, turns);
        let seen = Notes::new();
        let noted = seen.clone();
        let strict = service_fn(move |sent: http::Request<Full<Bytes>>| {
            let noted = noted.clone();
            async move {
                let body = json_of(&sent.body().clone().collect().await.unwrap().to_bytes());
                let rng = &mut Rng::with_seed(seed + noted.all().len() as u64);
                let mut turns = body[turns_key(dialect)].as_array().unwrap().iter();
                let foreign = turns.position(|turn| turn.to_string().contains("FOREIGN"));
                let words = [(); 4].map(|()| rng.choice(WORDS).unwrap()).join(" ");
                let turn = match foreign {
                    Some(at) if rng.bool() => {
                        invalid(&format!("{}.{at}: {words}", turns_key(dialect)))
                    }
                    Some(_) => invalid(&words),
                    None => healthy(),
                };
                noted.push(body);
                Provider::new([turn]).oneshot(sent).await
            }
        });
        let reply = one(&Model::new().repair(true).layer(strict), request.clone()).await;
        let (seen, asked) = (seen.all(), json_of(request.body()));
        let last = seen.last().unwrap();
        assert!(reply.is_ok() && seen.len() <= 4, "{seed}: {last}");
        let kept = |body: &Value| body.to_string().matches("KEEP_").count();
        assert_eq!(kept(last), kept(&asked), "{seed}: {last}");
        // Each result still names a call.
        let names = strings(last, &["id", "call_id", "toolUseId", "tool_call_id", "tool_use_id"]);
        for id in strings(last, &["call_id", "toolUseId", "tool_call_id", "tool_use_id"]) {
            assert_eq!(names.iter().filter(|name| **name == id).count(), 2, "{seed}: {last}");
        }
        repaired += usize::from(seen.len() > 1);
    }
    assert!(repaired > 300);
}

#[tokio::test(start_paused = true)]
async fn if_nothing_helps_the_caller_gets_the_first_refusal_and_no_repair_is_kept() {
    let turns = [0, 1].map(|n| exchange(Dialect::Anthropic, n, "own", &format!("t{n}"))).concat();
    let request = with_turns(Dialect::Anthropic, turns);
    let script = [invalid("The first."), invalid("A later one.")];
    let (outcome, provider) = call(Model::new().repair(true), request.clone(), script).await;
    let response = outcome.unwrap();
    assert_eq!((response.error().unwrap().message(), sent(&provider).len()), ("The first.", 4));
    assert_eq!(response.request().body(), request.body());
    assert!(sent(&provider)[3].contains("srvtoolu_"));
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_must_be_there_gets_a_placeholder_in_each_form() {
    let passed_back =
        |what| format!("The `{what}` in the thinking mode must be passed back to the API.");
    let call_of =
        |id: &str| json!({"type": "function_call", id: "c", "name": "f", "arguments": {}});
    for (dialect, turn, refusal, place, placeholder) in [
        (
            Dialect::Anthropic,
            json!({"role": "assistant", "content": "Hi"}),
            passed_back("content[].thinking"),
            "/messages/1/content/0/thinking",
            " ",
        ),
        (
            Dialect::Responses,
            call_of("call_id"),
            passed_back("reasoning_text"),
            "/input/1/content/0/text",
            " ",
        ),
        (
            Dialect::Interactions,
            call_of("id"),
            "A call is missing a thought signature.".into(),
            "/input/1/signature",
            "skip_thought_signature_validator",
        ),
    ] {
        let user = exchange(dialect, 0, "own", "c").remove(0);
        let request = with_turns(dialect, [user.clone(), turn, user]);
        let (_, provider) =
            call(Model::new().repair(true), request, [invalid(&refusal), healthy()]).await;
        assert_eq!(json_of(sent(&provider)[1].as_bytes()).pointer(place).unwrap(), placeholder);
    }
}

#[tokio::test(start_paused = true)]
async fn attachments_go_only_on_request_first_the_one_pointed_at_and_never_the_users_latest() {
    let image = |data: &str| json!({"type": "image", "source": {"type": "base64", "data": data}});
    let request = with_turns(
        Dialect::Anthropic,
        json!([
            {"role": "user", "content": [image("EARLY")]},
            {"role": "assistant", "content": "I see."},
            {"role": "user", "content": [image("ASKED")]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": [image("SHOT")]}]},
        ]),
    );
    let has = |body: &String| ["EARLY", "ASKED", "SHOT"].map(|image| body.contains(image));
    let script = [
        invalid("messages.4.content.0.tool_result.content.0.image.source: too large"),
        invalid("No."),
    ];
    let (outcome, provider) =
        call(Model::new().repair_media(true), request.clone(), script.clone()).await;
    let bodies = sent(&provider);
    assert_eq!(
        [has(&bodies[1]), has(bodies.last().unwrap())],
        [[true, true, false], [false, true, false]]
    );
    let first = outcome.unwrap().history().records().next().unwrap().clone();
    assert!(first.reason().unwrap().ends_with("left out: image in messages[4]"), "{first:?}");

    let (_, provider) = call(Model::new().repair(true), request, script).await;
    assert!(sent(&provider).iter().flat_map(has).all(identity));
}

#[tokio::test(start_paused = true)]
async fn an_attachment_gets_a_note_in_its_dialects_form() {
    let user = |key: &str, part| json!({"role": "user", key: [part]});
    for (dialect, turn, place, expected) in [
        (
            Dialect::Chat,
            user("content", json!({"type": "file", "file": {"file_data": "DATA"}})),
            "/content/0/type",
            "text",
        ),
        (
            Dialect::Responses,
            user("content", json!({"type": "input_image", "image_url": "DATA"})),
            "/content/0/type",
            "input_text",
        ),
        (
            Dialect::Gemini,
            user("parts", json!({"inlineData": {"data": "DATA"}})),
            "/parts/0/text",
            "[An attachment",
        ),
        (
            Dialect::Converse,
            user("content", json!({"image": {"source": {"bytes": "DATA"}}})),
            "/content/0/text",
            "[An attachment",
        ),
        (
            Dialect::Ollama,
            json!({"role": "user", "content": "See.", "images": ["DATA"]}),
            "/content",
            "See.\n[An attachment",
        ),
        (
            Dialect::Interactions,
            json!({"type": "user_input", "content": [{"type": "image", "data": "DATA"}]}),
            "/content/0/type",
            "text",
        ),
    ] {
        let later = [
            json!({"role": "assistant", "content": "Yes."}),
            json!({"role": "user", "content": "More."}),
        ];
        let request = with_turns(dialect, [&[turn][..], &later].concat());
        let (_, provider) =
            call(Model::new().repair_media(true), request, [invalid("No."), healthy()]).await;
        let turn = &json_of(sent(&provider)[1].as_bytes())[turns_key(dialect)][0];
        let note = turn.pointer(place).unwrap().as_str().unwrap();
        assert!(note.starts_with(expected) && !turn.to_string().contains("DATA"), "{turn}");
    }
}

fn image(data: &str) -> Value {
    json!({"type": "image", "source": {"type": "base64", "data": data}})
}

#[tokio::test(start_paused = true)]
async fn the_attachment_that_is_asked_about_stays_behind_our_feedback_and_beside_a_result() {
    let early = [
        json!({"role": "user", "content": [image("EARLY")]}),
        json!({"role": "assistant", "content": "I see."}),
    ];
    let asked = json!({"role": "user", "content": [image("ASKED")]});
    let calls = json!({"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "f", "input": {}}]});
    let result = json!({"type": "tool_result", "tool_use_id": "t", "content": "Done."});
    let plain = Model::new().repair_media(true);
    let judged = plain.clone().policy(policy::parses_as::<u32>().with_feedback().times(1));
    let noted = plain.clone().policy(policy::error_retry());
    for (layer, first, turns) in [
        (judged, Turn::answer("No number."), vec![asked.clone()]),
        (
            noted,
            Turn::status(401),
            vec![asked.clone(), calls.clone(), json!({"role": "user", "content": [result]})],
        ),
        (
            plain,
            Turn::status(503),
            vec![
                json!({"role": "user", "content": "Go."}),
                calls,
                json!({"role": "user", "content": [result, image("ASKED")]}),
            ],
        ),
    ] {
        let request = with_turns(Dialect::Anthropic, [&early[..], &turns].concat());
        let bodies = sent(&call(layer, request, [first, invalid("No.")]).await.1);
        assert!(bodies.iter().all(|body| body.contains("ASKED")), "{bodies:#?}");
        assert!(bodies.iter().any(|body| !body.contains("EARLY")), "{bodies:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn many_attachments_take_two_more_requests_and_a_404_one() {
    let seen = (0..30).flat_map(|n| {
        [
            json!({"role": "user", "content": [image(&format!("SHOT{n}"))]}),
            json!({"role": "assistant", "content": "I see."}),
        ]
    });
    let turns: Vec<_> = seen.chain([json!({"role": "user", "content": "Well?"})]).collect();
    let too_large = |turn| invalid(&format!("messages.{turn}.content.0.image.source: too large"));
    let no_route = Turn::error(404, "", "No endpoints found that support image input");
    for (script, left) in [
        (vec![too_large(0), too_large(2), healthy()], vec![30, 29, 0]),
        (vec![no_route, healthy()], vec![30, 0]),
    ] {
        let request = with_turns(Dialect::Anthropic, turns.clone());
        let bodies = sent(&call(Model::new().repair_media(true), request, script).await.1);
        assert_eq!(Vec::from_iter(bodies.iter().map(|body| body.matches("SHOT").count())), left);
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_gets_at_most_five_more_requests() {
    let turns = [0, 1].map(|n| exchange(Dialect::Chat, n, "own", &format!("t{n}"))).concat();
    let cures = [
        "Unsupported parameter: max_tokens",
        "A thought signature is missing.",
        "reasoning_content is required",
    ];
    let script = cures.into_iter().chain(["No."]).map(invalid);
    assert_eq!(ask(Model::new().repair(true), with_turns(Dialect::Chat, turns), script).await.1, 6);
}

//! `ModelRequest`: edits and credentials.

use serde_json::json;

use crate::support::*;

fn raw(url: &str, body: &str) -> ModelRequest {
    http::Request::post(url).body(body.to_owned()).unwrap().into()
}

#[test]
fn edits_keep_every_other_byte() {
    let before = r#"{ "z" : 1.10, "model":"a", "messages" : [ {"role":"user","content":"\u00e9"} ], "max_tokens":5 ,"big":123456789012345678901234567890}"#;
    let mut request = raw("http://h/v1/chat/completions", before);
    request.headers_mut().insert("content-length", before.len().into());
    request.set_model("b\"").unwrap();
    request.set_token_limit(50).unwrap();
    request.append_message(Role::User, "x\n\"}]").unwrap();
    let after = before
        .replace(r#""a""#, r#""b\"""#)
        .replace(":5 ", ":50 ")
        .replace("} ]", r#"} ,{"role":"user","content":"x\n\"}]"}]"#);
    assert_eq!(request.body(), &after);
    assert_eq!(request.headers()["content-length"], after.len().to_string());
}

#[test]
fn every_dialect_takes_every_edit() {
    for (dialect, stream) in forms() {
        let mut request = request(dialect, stream);
        request.set_model("other").unwrap();
        request.set_token_limit(99).unwrap();
        request.append_message(Role::Assistant, "said").unwrap();
        assert_eq!(
            (request.dialect(), request.model(), request.token_limit()),
            (Some(dialect), Some("other"), Some(99))
        );
        let body = json_of(request.body());
        let expected = match dialect {
            Dialect::Gemini => {
                (&body["contents"][1], json!({"role": "model", "parts": [{"text": "said"}]}))
            }
            Dialect::Responses => (
                &body["input"][1],
                json!({"type": "message", "role": "assistant", "content": "said"}),
            ),
            Dialect::Converse => {
                (&body["messages"][1], json!({"role": "assistant", "content": [{"text": "said"}]}))
            }
            Dialect::Interactions => (
                &body["input"][1],
                json!({"type": "model_output", "content": [{"type": "text", "text": "said"}]}),
            ),
            _ => (&body["messages"][1], json!({"role": "assistant", "content": "said"})),
        };
        assert_eq!(*expected.0, expected.1);
    }
}

#[test]
fn the_token_limit_goes_where_the_request_or_its_server_wants_it() {
    for (url, before, after) in [
        (
            "http://h/chat/completions",
            r#"{"max_completion_tokens":1}"#,
            r#"{"max_completion_tokens":9}"#,
        ),
        (
            "http://h/chat/completions",
            r#"{"max_tokens":1,"max_completion_tokens":2}"#,
            r#"{"max_tokens":9,"max_completion_tokens":9}"#,
        ),
        ("http://h/chat/completions", "{}", r#"{"max_tokens":9}"#),
        ("http://h/openai/deployments/d/chat/completions", "{}", r#"{"max_completion_tokens":9}"#),
        ("https://api.openai.com/v1/chat/completions", "{}", r#"{"max_completion_tokens":9}"#),
        (
            "http://h/api/chat",
            r#"{"model":"m","options":null}"#,
            r#"{"model":"m","options":{"num_predict":9}}"#,
        ),
        (
            "http://h/models/m:generateContent",
            "{}",
            r#"{"generationConfig":{"maxOutputTokens":9}}"#,
        ),
        (
            "http://h/models/m:generateContent",
            r#"{"generation_config":{}}"#,
            r#"{"generation_config":{"max_output_tokens":9}}"#,
        ),
    ] {
        let mut request = raw(url, before);
        request.set_token_limit(9).unwrap();
        assert_eq!(request.body(), after);
    }
}

#[test]
fn a_model_in_the_url_cannot_leave_its_segment() {
    let mut azure = raw("http://h/openai/deployments/a/chat/completions?api-version=1", "{}");
    azure.set_model("../b?x=#").unwrap();
    assert_eq!(
        azure.uri(),
        "http://h/openai/deployments/..%2Fb%3Fx%3D%23/chat/completions?api-version=1"
    );
    assert_eq!(azure.body(), "{}");
}

#[test]
fn a_failed_edit_changes_nothing() {
    for body in ["not json", "[]", r#"{"messages":7}"#] {
        let mut request = raw("http://h/v1/chat/completions", body);
        assert!(
            request.append_message(Role::User, "x").is_err()
                && request.set_feedback("a", "b").is_err()
        );
        assert_eq!(request.body(), body);
    }
}

#[test]
fn feedback_replaces_feedback_and_keeps_the_edits_in_between() {
    let mut request = chat();
    request.set_feedback("first answer", "first reason").unwrap();
    request.set_model("other").unwrap();
    request.set_feedback("", "second reason").unwrap();
    let body = json_of(request.body());
    let turns: Vec<_> = body["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|turn| turn["content"].as_str().unwrap())
        .collect();
    assert_eq!(
        (turns, request.model()),
        (vec!["Hello", "(no answer)", "second reason"], Some("other"))
    );
}

#[test]
fn feedback_joins_a_prefill_and_clears_the_flags_that_continue_it() {
    let body = r#"{"messages":[{"role":"assistant","content":"{","prefix":true}],"continue_final_message":true,"add_generation_prompt":false}"#;
    let mut request = raw("http://h/v1/chat/completions", body);
    request.set_feedback("oops", "no").unwrap();
    assert_eq!(
        request.body(),
        r#"{"messages":[{"role":"assistant","content":"{oops"},{"role":"user","content":"no"}]}"#
    );
}

#[test]
fn the_path_and_the_body_choose_the_dialect() {
    for (path, body, expected) in [
        ("/openai/deployments/x/chat/completions/?api-version=1", "{}", Some(Dialect::Chat)),
        ("/publishers/anthropic/models/claude:streamRawPredict", "{}", Some(Dialect::Anthropic)),
        ("/v1/threads/t/messages", r#"{"role":"user"}"#, None),
        ("/v1/messages/count_tokens", r#"{"messages":[]}"#, None),
        ("/api/chat", r#"{"messages":[]}"#, None),
        ("/v1/chat/completions", "\x1f not json", None),
    ] {
        assert_eq!(raw(&format!("http://h{path}"), body).dialect(), expected, "{path}");
    }
    assert_eq!(
        raw("http://h/custom", "{}").with_dialect(Dialect::Gemini).dialect(),
        Some(Dialect::Gemini)
    );
}

#[test]
fn debug_and_redact_show_no_credentials() {
    let url =
        "https://me:SECRET-1@h/v1/chat/completions?key=SECRET-2&alt=sse&SECRET-5-with-no-name";
    let request = raw(url, r#"{"prompt":"SECRET-6"}"#)
        .bearer_auth("SECRET-3\n")
        .with_header("x-odd", "SECRET-4-of-some-length");
    let shown = format!(
        "{request:?} {}",
        request.redact(&format!("{url} SECRET-3, SECRET-4-of-some-length sk-SECRET-7"))
    );
    assert!(
        !shown.contains("SECRET") && shown.contains("alt=sse") && shown.contains("x-odd"),
        "{shown}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_be_a_header_fails_the_call_and_sends_nothing() {
    let (reply, sent) =
        ask(Model::new(), chat().bearer_auth("SECRET\r\nx-evil: 1"), [Turn::answer(TEXT)]).await;
    let error = reply.unwrap_err();
    assert_eq!((error.kind(), sent), (ErrorKind::InvalidRequest, 0));
    assert!(!error.to_string().contains("SECRET"));
    assert_eq!(ModelRequest::post("not a url", &()).unwrap_err().kind(), ErrorKind::InvalidRequest);
}

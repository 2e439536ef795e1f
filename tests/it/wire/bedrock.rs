//! What is particular to Bedrock: its framing, its errors, its paths and its signatures.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tower_retry_hook::policy::Target;

use crate::support::{amazon::*, *};

fn converse() -> ModelRequest {
    request(Dialect::Converse, true)
}

fn once() -> Model {
    Model::new().without_defaults()
}

async fn kind_of(body: Vec<u8>) -> ErrorKind {
    ask(once(), converse(), [Turn::raw(200, [body])]).await.0.unwrap_err().kind()
}

#[tokio::test(start_paused = true)]
async fn any_damaged_byte_is_a_cut_and_no_damaged_text_is_delivered() {
    let whole = wire(Dialect::Converse, true, Turn::answer("One two")).await;
    for place in 0..whole.len() {
        let mut damaged = whole.to_vec();
        damaged[place] ^= 0x04;
        let (events, error) =
            events_of(call(once(), converse(), [Turn::raw(200, [damaged])]).await.0).await;
        assert!("One two".starts_with(&text_of(&events)));
        assert_eq!(error.unwrap().kind(), ErrorKind::Cut, "{place}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_length_is_bounded_before_it_is_trusted() {
    for (total, headers, kind) in [
        (u32::MAX, 0, ErrorKind::EventTooLarge),
        (15, 0, ErrorKind::Cut),
        (16, 1, ErrorKind::Cut),
        (100, u32::MAX, ErrorKind::Cut),
    ] {
        let prelude = sealed(&[total.to_be_bytes(), u32::to_be_bytes(headers)].concat());
        let script = [Turn::raw(200, [prelude]).stall_after(1)];
        assert_eq!(ask(once(), converse(), script).await.0.unwrap_err().kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn every_type_of_header_is_known() {
    let values: [&[u8]; 10] =
        [&[], &[], &[1], &[1; 2], &[1; 4], &[1; 8], b"\0\x01x", b"\0\x01x", &[1; 8], &[1; 16]];
    let header = |(kind, value): (u8, &[u8])| [&[1, b'a' + kind, kind], value].concat();
    let headers: Vec<_> = (0..).zip(values).flat_map(header).collect();
    let delta = |headers: &[u8]| {
        let names = [(":message-type", "event"), (":event-type", "contentBlockDelta")];
        [
            message(headers, &names, r#"{"delta":{"text":"Hi"}}"#),
            event("messageStop", &json!({"stopReason": "end_turn"})),
        ]
        .concat()
    };
    assert_eq!(
        ask(once(), converse(), [Turn::raw(200, [delta(&headers)])]).await.0.unwrap().text(),
        "Hi"
    );
    assert_eq!(kind_of(delta(&header((10, &[])))).await, ErrorKind::Cut);
}

#[tokio::test(start_paused = true)]
async fn exception_and_error_frames_are_classified_like_any_error() {
    let nova = "Model produced invalid sequence as part of ToolUse. See the guide.";
    for (name, said, kind) in [
        ("throttlingException", "Too many tokens, please wait.", ErrorKind::RateLimit),
        ("serviceUnavailableException", "Unable to process.", ErrorKind::Overload),
        ("modelStreamErrorException", "Something broke.", ErrorKind::Server),
        ("modelStreamErrorException", nova, ErrorKind::BadSample),
        (
            "validationException",
            "Input is too long for requested model.",
            ErrorKind::ContextOverflow,
        ),
    ] {
        let exception = [(":message-type", "exception"), (":exception-type", name)];
        assert_eq!(
            kind_of(message(&[], &exception, &json!({"message": said}).to_string())).await,
            kind
        );
        let error = [(":message-type", "error"), (":error-code", name), (":error-message", said)];
        assert_eq!(kind_of(message(&[], &error, "")).await, kind);
    }
    let broken =
        body(424, json!({"message": nova})).header("x-amzn-errortype", "ModelErrorException");
    assert_eq!(ask(Model::new(), converse(), [broken]).await.1, 3);
    assert_eq!(kind_of(br#"{"message":"Too many requests"}"#.to_vec()).await, ErrorKind::RateLimit);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_keeps_the_operation_and_takes_an_arn_or_another_region() {
    let arn = "arn:aws:bedrock:us-east-1:1:inference-profile/us.m-v1:0";
    let targets = [
        Target::model(arn),
        Target::endpoint("https://bedrock-runtime.eu-west-1.amazonaws.com").unwrap(),
        Target::endpoint("https://other.example/model/m/invoke").unwrap(),
        Target::endpoint("https://other.example/model/m/converse").unwrap(),
    ];
    let layer = Model::new().max_retries(0).policy(policy::fallback(targets));
    let (outcome, provider) = call(layer, converse(), [Turn::status(503)]).await;
    let paths: Vec<_> =
        provider.requests().iter().map(|request| request.uri().path().to_owned()).collect();
    let escaped = arn.replace(':', "%3A").replace('/', "%2F");
    assert_eq!(
        paths,
        ["test-model", &escaped, "test-model", "m"]
            .map(|model| format!("/model/{model}/converse-stream"))
    );
    assert!(sent(&provider).iter().all(|body| body.as_bytes() == converse().body()));
    assert_eq!(outcome.unwrap().history().records().nth(1).unwrap().model(), Some(arn));
    let unescaped =
        ModelRequest::post(format!("https://h/model/{arn}/converse"), &json!({})).unwrap();
    assert_eq!(unescaped.model(), Some(arn));
}

fn invoke(operation: &str, body: &Value) -> ModelRequest {
    ModelRequest::post(
        format!("https://bedrock-runtime.us-east-1.amazonaws.com/model/m/{operation}"),
        body,
    )
    .unwrap()
}

/// Anthropic's stream for `turn`, each event in a chunk.
async fn chunks(turn: Turn) -> Vec<Vec<u8>> {
    let events = String::from_utf8(wire(Dialect::Anthropic, true, turn).await.into()).unwrap();
    let chunk = |data| event("chunk", &json!({"bytes": BASE64_STANDARD.encode(data), "p": "abc"}));
    events.lines().filter_map(|line| line.strip_prefix("data: ")).map(chunk).collect()
}

#[tokio::test(start_paused = true)]
async fn claude_through_invoke_is_the_anthropic_dialect_and_resumes_in_chunks_in_another_region() {
    let claude = json!({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]});
    assert_eq!(
        ask(once(), invoke("invoke", &claude), [Turn::answer(TEXT)]).await.0.unwrap().text(),
        TEXT
    );

    let whole = chunks(Turn::answer(TEXT)).await;
    let script = [Turn::raw(200, whole[..7].to_vec()), Turn::raw(200, whole)];
    let region = Target::endpoint("https://bedrock-runtime.eu-west-1.amazonaws.com").unwrap();
    let layer =
        Model::new().max_retries(0).delivery(Delivery::Resume).policy(policy::fallback([region]));
    let (outcome, provider) =
        call(layer, invoke("invoke-with-response-stream", &claude), script).await;
    let unwrap = |(_, chunk): &(String, Value)| {
        let event = json_of(&BASE64_STANDARD.decode(chunk["bytes"].as_str().unwrap()).unwrap());
        format!("event: {}\n{}", event["type"].as_str().unwrap(), data(&event))
    };
    let events: String = read(&bytes_of(outcome).await.0).iter().map(unwrap).collect();
    let heard = grammar::hear(Dialect::Anthropic, events.as_bytes());
    assert_eq!((&*heard.text, heard.endings), (TEXT, 1));

    let second = provider.requests().remove(1);
    let keys: Vec<_> = json_of(second.body()).as_object().unwrap().keys().cloned().collect();
    assert_eq!(keys, ["anthropic_version", "max_tokens", "messages"]);
    assert_eq!(second.uri().path(), "/model/m/invoke-with-response-stream");
}

#[tokio::test(start_paused = true)]
async fn another_models_body_on_invoke_passes_through() {
    let request = invoke("invoke-with-response-stream", &json!({"messages": [], "max_tokens": 9}));
    let stream = event("chunk", &json!({"bytes": "e30="}));
    assert_eq!(request.dialect(), None);
    let (bytes, error) =
        bytes_of(call(Model::new(), request, [Turn::raw(200, [stream.clone()])]).await.0).await;
    assert!(bytes == stream && error.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_signed_above_is_never_changed_and_the_reason_says_to_sign_below() {
    let signed =
        converse().with_header("authorization", "AWS4-HMAC-SHA256 Credential=a, Signature=1");
    let region = Target::endpoint("https://bedrock-runtime.eu-west-1.amazonaws.com").unwrap();
    let judge = policy::retry_if_reply(|_| true).with_feedback().times(1);
    for (layer, turn) in [
        (Model::new().delivery(Delivery::Resume), Turn::answer(TEXT).cut_after(5)),
        (Model::new().policy(policy::raise_token_limit(999)), Turn::answer(TEXT).at_token_limit()),
        (
            Model::new().policy(policy::fit_context()),
            Turn::error(400, "context_length_exceeded", "Too long."),
        ),
        (Model::new().policy(judge), Turn::answer(TEXT)),
        (
            Model::new().policy(policy::fallback([Target::model("other"), region])),
            Turn::status(503),
        ),
    ] {
        let log = crate::call::traces::log();
        let lines_before = log.all().len();
        let (outcome, provider) = call(layer, signed.clone(), [turn]).await;
        let error = events_of(outcome).await.1.unwrap();
        let said = format!("{error} {:?} {:?}", error.history(), &log.all()[lines_before..]);
        assert!(said.contains("sign it in a layer below"), "{said}");
        assert!(
            provider
                .requests()
                .iter()
                .all(|sent| (sent.uri(), sent.body()) == (signed.uri(), signed.body()))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_leaves_out_a_blank_text_block_and_keeps_any_other() {
    for (text, blocks) in [("\n\n", 1), ("\"", 2)] {
        let script = [Turn::answer(text).tool_call("weather", "{}")];
        let reply = ask(once(), converse().keep_turn(), script).await.0.unwrap();
        let turn = json_of(reply.turn().unwrap().as_bytes());
        assert_eq!(turn[0]["content"].as_array().unwrap().len(), blocks);
    }
}

#[tokio::test(start_paused = true)]
async fn a_targets_header_that_is_no_key_does_not_replace_a_signature() {
    let signed = converse().with_header("authorization", "AWS4-HMAC-SHA256 Signature=1");
    let target = Target::model("other").with_header("anthropic-beta", "x").unwrap();
    let layer = Model::new().max_retries(0).policy(policy::fallback([target]));
    assert_eq!(ask(layer, signed, [Turn::status(503)]).await.1, 1);
}

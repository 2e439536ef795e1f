//! What a user would write in place of this crate: `sse-stream`, and `serde_json` on each event.

#![allow(dead_code, non_snake_case, reason = "the fields are the providers', and only parsed")]

use std::{borrow::Cow, error::Error, hint::black_box, pin::pin};

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use futures::StreamExt;
use http_body::Body;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use tower_retry_hook::Dialect;

/// Counts the events in which `has_text` finds some.
pub async fn count_texts(
    body: impl Body<Error: Error + Send + Sync + 'static>,
    has_text: impl Fn(&str) -> bool,
) -> usize {
    let (mut events, mut texts) = (pin!(sse_stream::SseStream::new(body)), 0);
    while let Some(event) = events.next().await {
        if let Some(data) = event.unwrap().data.filter(|data| data != "[DONE]") {
            texts += usize::from(has_text(&data));
        }
    }
    texts
}

/// The same for Bedrock's binary messages, with AWS's own decoder. Each chunk must be one message.
pub async fn count_messages(body: impl Body<Error: Error>) -> usize {
    let (mut body, mut decoder, mut texts) = (pin!(body), MessageFrameDecoder::new(), 0);
    while let Some(frame) = body.frame().await {
        let chunk = frame.unwrap().into_data().ok().unwrap();
        if let DecodedFrame::Complete(message) = decoder.decode_frame(chunk).unwrap() {
            let event: ConverseEvent = serde_json::from_slice(message.payload()).unwrap();
            texts += usize::from(event.delta.text.is_some());
        }
    }
    texts
}

/// The usual way: `serde_json::Value`, with the text at `path`.
pub fn with_value(path: &str) -> impl Fn(&str) -> bool + Clone {
    let steps: Vec<_> = path.split('/').skip(1).collect();
    move |data| {
        let value: Value = serde_json::from_str(data).unwrap();
        let step = |value, step: &&str| -> &Value {
            if *step == "0" { Value::get(value, 0) } else { Value::get(value, step) }.unwrap()
        };
        steps.iter().fold(&value, step).is_string()
    }
}

/// The fastest way: derived structs that borrow. They have what any client must read (the text, the
/// event's type, the finish reason and the usage) and skip the rest.
pub fn with_structs(dialect: Dialect) -> fn(&str) -> bool {
    fn read<'a, T: Deserialize<'a>>(data: &'a str) -> T {
        black_box(serde_json::from_str(data).unwrap())
    }
    match dialect {
        Dialect::Chat => |data| read::<Chunk>(data).choices[0].delta.content.is_some(),
        Dialect::Responses => |data| read::<ResponsesEvent>(data).delta.is_some(),
        Dialect::Anthropic => |data| read::<AnthropicEvent>(data).delta.is_some(),
        Dialect::Gemini => |data| !read::<Candidates>(data).candidates[0].content.parts.is_empty(),
        Dialect::Ollama => |data| read::<Line>(data).message.content.is_some(),
        Dialect::Interactions => |data| read::<StepEvent>(data).delta.is_some(),
        _ => |data| read::<ConverseEvent>(data).delta.text.is_some(),
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Declares a struct that serde fills, borrowing where it can.
macro_rules! borrowing {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[derive(Deserialize)]
        #[serde(bound(deserialize = "'de: 'a"))]
        struct $name<'a> { $($field: $type),* }
    )*};
}

borrowing! {
    Chunk { choices: Vec<Choice<'a>>, usage: Option<Usage> }
    Choice { delta: Message<'a>, finish_reason: Option<&'a str> }
    Message { content: Option<Text<'a>> }
    ResponsesEvent { r#type: &'a str, delta: Option<Text<'a>> }
    AnthropicEvent { r#type: &'a str, delta: Option<Delta<'a>>, usage: Option<Usage> }
    Delta { text: Option<Text<'a>>, stop_reason: Option<&'a str> }
    Candidates { candidates: Vec<Candidate<'a>>, usageMetadata: Option<Usage> }
    Candidate { content: Parts<'a>, finishReason: Option<&'a str> }
    Parts { parts: Vec<Part<'a>> }
    Part { text: Option<Text<'a>> }
    Line { message: Message<'a>, done: bool, eval_count: Option<u64> }
    StepEvent { event_type: &'a str, delta: Option<Part<'a>>, usage: Option<Usage> }
    ConverseEvent { delta: Part<'a> }
}

#[derive(Deserialize)]
struct Usage {
    #[serde(alias = "prompt_tokens", alias = "promptTokenCount")]
    input_tokens: Option<u64>,
    #[serde(alias = "completion_tokens", alias = "candidatesTokenCount")]
    output_tokens: Option<u64>,
}

//! Google's `generateContent`, plain or streamed as events or as one JSON array.

use std::ops::Range;

use http::{HeaderMap, Uri};

use super::{
    Offer,
    draft::{Draft, Frames, ToolResult, as_object, turn_of},
    jobs::{Decoded, Paths, ReadAnswer, Requests, Splice, Turns, WriteStream},
};
use crate::wire::{
    Failure, Reply, Role,
    answer::{Answer, Block, Fragment, PartialArguments, total},
    framing::{Layout, Output},
    json::{Json, Key, quote},
    late_error::LateError,
    url,
};

pub(super) struct Gemini;

const STREAMING: &str = ":streamGenerateContent";

impl Requests for Gemini {
    fn serves(&self, path: &str, body: Json<'_>) -> bool {
        // Code Assist has the same methods, but wraps the request and every chunk.
        (path.ends_with(":generateContent") || path.ends_with(STREAMING))
            && !body.get("request").exists()
    }

    fn streams(&self, path: &str, _: Json<'_>) -> bool {
        path.ends_with(STREAMING)
    }

    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        url::between(path, "/models/", ':')
    }

    fn turns_key(&self) -> &'static str {
        "contents"
    }

    fn token_limits(&self) -> Paths {
        &[
            &["generation_config", "maxOutputTokens"],
            &["generation_config", "max_output_tokens"],
            &["generationConfig", "max_output_tokens"],
            &["generationConfig", "maxOutputTokens"],
        ]
    }

    fn choice_counts(&self) -> Paths {
        &[&["generationConfig", "candidateCount"], &["generation_config", "candidate_count"]]
    }

    fn stop_sequences(&self) -> Paths {
        &[&["generationConfig", "stopSequences"], &["generation_config", "stop_sequences"]]
    }

    fn is_constrained(&self, body: Json<'_>) -> bool {
        let config = body.get("generationConfig").or(body.get("generation_config"));
        config.members().any(|(key, value)| match key.name() {
            b"responseMimeType" | b"response_mime_type" => {
                value.is_set() && value.name() != b"text/plain"
            }
            key => key.starts_with(b"response") && key.ends_with(b"chema") && value.is_set(),
        })
    }

    fn turn(&self, role: Role, text: &str) -> String {
        let role = if role == Role::Assistant { "model" } else { role.name() };
        format!(r#"{{"role":"{role}","parts":[{}]}}"#, self.text_part(text))
    }

    fn text_part(&self, text: &str) -> String {
        format!(r#"{{"text":{}}}"#, quote(text))
    }

    fn as_turns(&self, conversation: Json<'_>) -> Option<String> {
        conversation.is_object().then(|| conversation.source().into())
    }
}

impl ReadAnswer for Gemini {
    fn decode<'a>(&self, json: Json<'a>, bare: bool, answer: &mut Answer) -> Decoded<'a> {
        let [candidates, usage, feedback] =
            json.pick(["candidates", "usageMetadata", "promptFeedback"]);
        if !candidates.or(usage).or(feedback).exists() && !json.get("modelVersion").exists() {
            return Decoded::Unknown;
        }
        let [input, from_tools, output, thoughts, cached] = usage.pick([
            "promptTokenCount",
            "toolUsePromptTokenCount",
            "candidatesTokenCount",
            "thoughtsTokenCount",
            "cachedContentTokenCount",
        ]);
        answer.count(total([input, from_tools]), total([output, thoughts]));
        if cached.or(thoughts).exists() {
            answer.count_parts([cached, Json::default(), thoughts]);
        }
        for candidate in candidates.items() {
            let [index, content, finish] = candidate.pick(["index", "content", "finishReason"]);
            answer.choose(index.u64().unwrap_or(0));
            content.get("parts").items().for_each(|part| read_part(part, answer));
            if finish.name() == b"STOP"
                && answer.partial.as_ref().is_some_and(|open| !open.in_string)
            {
                close_call(answer);
            }
            if finish.name() != b"FINISH_REASON_UNSPECIFIED" {
                answer.finish(finish);
            }
        }
        if feedback.get("blockReason").is_set() {
            answer.finish_blocked();
        }
        if bare && !answer.streamed && !candidates.or(feedback).exists() {
            answer.failure = Some(Box::new(Failure::no_answer()));
        } else if bare && !answer.streamed {
            answer.end();
        }
        if candidates.or(feedback).exists() { Decoded::Known } else { Decoded::Hollow }
    }

    fn identity<'a>(&self, json: Json<'a>) -> [Json<'a>; 2] {
        json.pick(["responseId", "modelVersion"])
    }

    fn has_end_marker(&self) -> bool {
        false
    }
}

impl WriteStream for Gemini {
    fn text_layout(&self, uri: &Uri) -> Layout {
        let asks_for_events = uri.query().is_some_and(|query| query.contains("alt=sse"));
        if asks_for_events { Layout::Events } else { Layout::Array }
    }

    /// Google's SDKs raise on a comment, and on an event that they do not know. The one for Go splits
    /// at blank lines, and raises if a lone newline is left before the next `data:`.
    fn filler(&self, _: &HeaderMap, out: &mut Output) {
        out.empty_event();
    }

    fn error_event(&self, error: &LateError, out: &mut Output) {
        let name = match error.status {
            _ if error.code.starts_with(char::is_uppercase) => &error.code,
            429 => "RESOURCE_EXHAUSTED",
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            500 => "INTERNAL",
            501.. => "UNAVAILABLE",
            _ => "INVALID_ARGUMENT",
        };
        let code = error.status;
        let name = quote(name);
        let message = &error.message;
        out.frame(format!(r#"{{"error":{{"code":{code},"status":{name},"message":{message}}}}}"#));
    }

    fn splice(&self) -> Box<dyn Splice> {
        Box::<GeminiSplice>::default()
    }
}

impl Turns for Gemini {
    fn native_turn(&self, frames: Frames<'_>, reply: &Reply) -> Vec<String> {
        let mut parts = Vec::<Draft>::new();
        let mut calls = reply.tool_calls().iter();
        // Whether the last part is thought, if more text may join it. None joins a signed part.
        let mut open = None;
        frames(&mut |json| {
            let is_first = |candidate: &Json<'_>| candidate.get("index").u64().unwrap_or(0) == 0;
            let candidate = json.get("candidates").items().find(is_first).unwrap_or_default();
            for part in candidate.at(&["content", "parts"]).items() {
                let [text, thought, call] = part.pick(["text", "thought", "functionCall"]);
                let is_plain =
                    part.members().all(|(key, _)| matches!(key.name(), b"text" | b"thought"));
                let kind = is_plain.then_some(thought.is_set());
                if is_plain && !text.is_set() || call.exists() && !call.get("name").is_set() {
                    continue;
                } else if let Some(last) = parts.last_mut().filter(|_| is_plain && open == kind) {
                    last.append("text", &text.source());
                    continue;
                }
                let mut draft = Draft::of(part);
                // Arguments that came by paths have been put together.
                if let Some(whole) = call.exists().then(|| calls.next()).flatten() {
                    let named = call.members_source(|key, _| matches!(key, b"id" | b"name"));
                    draft.set(
                        "functionCall",
                        format!(r#"{{{named}"args":{}}}"#, as_object(whole.arguments())),
                    );
                }
                parts.push(draft);
                open = kind;
            }
        });
        turn_of("model", "parts", parts)
    }

    fn tool_result(&self, (call, result): &ToolResult<'_>) -> String {
        let (Ok(text) | Err(text)) = result;
        let name = quote(call.name());
        let key = if result.is_ok() { "output" } else { "error" };
        let id = (!call.id().is_empty()).then(|| format!(r#""id":{},"#, quote(call.id())));
        let id = id.unwrap_or_default();
        format!(
            r#"{{"functionResponse":{{{id}"name":{name},"response":{{"{key}":{}}}}}}}"#,
            quote(text)
        )
    }

    fn results_key(&self) -> Option<&'static str> {
        Some("parts")
    }

    fn offer(&self, body: Json<'_>) -> Offer {
        fn either<'a>(json: Json<'a>, camel: &str, snake: &str) -> Json<'a> {
            json.get(camel).or(json.get(snake))
        }
        let mut offer =
            Offer { is_partial: body.get("cachedContent").is_set(), ..Offer::default() };
        for tool in body.get("tools").items().chain([body.get("tools")]) {
            offer.is_partial |= either(tool, "computerUse", "computer_use").exists();
            for function in either(tool, "functionDeclarations", "function_declarations").items() {
                let schema = either(function, "parametersJsonSchema", "parameters_json_schema");
                offer.open_api |= function.get("parameters").exists();
                offer.add("", function.get("name"), schema.or(function.get("parameters")));
            }
        }
        let config = either(body, "toolConfig", "tool_config");
        let config = either(config, "functionCallingConfig", "function_calling_config");
        let mode = config.get("mode").name();
        let names = either(config, "allowedFunctionNames", "allowed_function_names");
        offer.must_call = mode.eq_ignore_ascii_case(b"any");
        if names.is_set() || mode.eq_ignore_ascii_case(b"none") {
            offer.allow(names.items());
        }
        offer
    }
}

fn read_part(part: Json<'_>, answer: &mut Answer) {
    let [text, thought, call] = part.pick(["text", "thought", "functionCall"]);
    let is_content =
        |(key, value): (Key<'_>, Json<'_>)| !key.name().starts_with(b"thought") && value.is_set();
    if call.exists() {
        read_call(call, answer);
    } else if thought.is_set() {
        answer.marks.reasoning = true;
        answer.reasoning(text);
    } else if text.exists() {
        answer.text(text);
    } else if part.members().any(is_content) {
        answer.other();
        // An image is part of the answer. Anything else is a server-side tool at work.
        answer.block = match part.pick(["inlineData", "executableCode"]) {
            [image, _] if image.exists() => Block::Text,
            [_, code] if code.exists() => Block::Code,
            _ => Block::Other,
        };
    }
}

fn read_call(call: Json<'_>, answer: &mut Answer) {
    let [id, name, arguments, values, more] =
        call.pick(["id", "name", "args", "partialArgs", "willContinue"]);
    let start = Fragment::start(id, name, arguments);
    answer.marks.tool = true;
    if name.is_set() {
        close_call(answer);
        if arguments.is_set() || !values.is_set() && !more.is_set() {
            return answer.tool_call(start);
        }
        // Until the rest follows, the call is not well formed.
        answer.tool_call_with(&start, "{");
        answer.partial = Some(Box::new(PartialArguments::new()));
    }
    for value in values.items() {
        let has_room = answer.has_room();
        let Some(open) = answer.partial.as_mut().filter(|_| has_room) else { break };
        open.add(value);
        let string = value.get("stringValue");
        answer.marks.progress |= !string.exists() || !string.is_blank();
    }
    let in_string = values.is_set() && answer.partial.as_ref().is_some_and(|open| open.in_string);
    if !more.is_set() && !in_string {
        close_call(answer);
    }
}

fn close_call(answer: &mut Answer) {
    if let Some(arguments) = answer.partial.take() {
        answer.tool_call_with(&Fragment::default(), &arguments.rest());
    }
}

#[derive(Default)]
struct GeminiSplice {
    /// The members that name the stream.
    head: String,
    /// The members of the finishing candidate, without its content.
    finish: Option<String>,
    /// The verdict on a prompt that was blocked.
    feedback: String,
}

impl GeminiSplice {
    fn chunk(&self, out: &mut Output, parts: &str, in_candidate: &str, beside: &str) {
        let candidate = format!(
            r#"{{{in_candidate}"content":{{"role":"model","parts":[{parts}]}},"index":0}}"#
        );
        out.frame(format!(r#"{{{}{beside}"candidates":[{candidate}]}}"#, self.head));
    }
}

impl Splice for GeminiSplice {
    fn usage<'a>(&self, json: Json<'a>) -> Json<'a> {
        json.get("usageMetadata")
    }

    fn delivered(&mut self, json: Json<'_>, _: &str) {
        if self.head.is_empty() {
            self.head = json.members_source(|key, _| {
                matches!(key, b"responseId" | b"modelVersion" | b"createTime")
            });
        }
    }

    fn text(&mut self, text: &str, out: &mut Output) {
        self.chunk(out, &format!(r#"{{"text":{}}}"#, quote(text)), "", "");
    }

    fn carry(&mut self, json: Json<'_>, out: &mut Output) {
        let candidate = json.get("candidates").first();
        for part in candidate.at(&["content", "parts"]).items() {
            let [text, thought, signature] = part.pick(["text", "thought", "thoughtSignature"]);
            if !text.exists() || thought.is_set() {
                self.chunk(out, &part.source(), "", "");
            } else if signature.is_set() {
                let part = format!(r#"{{"text":"","thoughtSignature":{}}}"#, signature.source());
                self.chunk(out, &part, "", "");
            }
        }
        if candidate.get("finishReason").is_set() {
            self.finish = Some(candidate.members_source(|key, _| {
                matches!(
                    key,
                    b"finishReason" | b"finishMessage" | b"safetyRatings" | b"continuationToken"
                )
            }));
        }
        if json.at(&["promptFeedback", "blockReason"]).is_set() {
            self.feedback = json.members_source(|key, _| key == b"promptFeedback");
        }
    }

    fn end(&mut self, usage: Option<&str>, out: &mut Output) {
        // Only a blocked prompt ends without a finish reason.
        let finish = self.finish.as_deref().unwrap_or_default();
        let usage = usage.map(|usage| format!(r#""usageMetadata":{usage},"#)).unwrap_or_default();
        self.chunk(out, r#"{"text":""}"#, finish, &(usage + &self.feedback));
    }
}

//! Chat Completions, as OpenAI, Azure, OpenRouter, DeepSeek, Groq, Mistral, vLLM and llama.cpp
//! speak it.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use http::Uri;

use super::{
    draft::{Draft, Frames, ToolResult, as_text, list},
    jobs::{Decoded, Paths, ReadAnswer, Requests, Splice, Turns, WriteStream},
};
use crate::wire::{
    Failure, Reply,
    answer::{Answer, Fragment, Part},
    classify::has_error,
    framing::Output,
    json::{Json, quote},
    url,
};

pub(super) struct Chat;

impl Requests for Chat {
    fn serves(&self, path: &str, _: Json<'_>) -> bool {
        path.ends_with("/chat/completions")
    }

    /// Azure names the model in the path.
    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        url::between(path, "/deployments/", '/')
    }

    fn token_limits(&self) -> Paths {
        &[&["max_completion_tokens"], &["max_tokens"]]
    }

    fn choice_counts(&self) -> Paths {
        &[&["n"]]
    }

    fn stop_sequences(&self) -> Paths {
        &[&["stop"]]
    }

    fn is_constrained(&self, body: Json<'_>) -> bool {
        !matches!(body.at(&["response_format", "type"]).name(), b"" | b"text")
            || body.members().any(|(key, value)| {
                let key = key.name();
                let constrains = matches!(key, b"grammar" | b"json_schema" | b"structured_outputs");
                (constrains || key.starts_with(b"guided_")) && value.is_set()
            })
    }

    /// OpenAI's reasoning models reject the older field, and Ollama reads no other.
    fn usual_token_limit(&self, uri: &Uri) -> &'static [&'static str] {
        let host = uri.host().unwrap_or_default();
        let path = uri.path();
        let azure = path.contains("/openai/deployments/")
            || host.ends_with(".azure.com") && path.starts_with("/openai/");
        let openai = host == "api.openai.com" || host.ends_with(".api.openai.com");
        if openai || azure { &["max_completion_tokens"] } else { &["max_tokens"] }
    }
}

impl ReadAnswer for Chat {
    fn decode<'a>(&self, json: Json<'a>, bare: bool, answer: &mut Answer) -> Decoded<'a> {
        let [choices, usage, error, groq] = json.pick(["choices", "usage", "error", "x_groq"]);
        let [groq_usage, groq_error] = groq.pick(["usage", "error"]);
        if usage.or(groq_usage).exists() {
            count(usage.or(groq_usage), answer);
        }
        if has_error(error) {
            return Decoded::Error(json);
        } else if has_error(groq_error) {
            return Decoded::Error(groq);
        } else if !choices.is_array()
            && !json.get("object").name().starts_with(b"chat.completion")
            && choices.bytes() != b"null"
        {
            return Decoded::Unknown;
        }
        let mut plain = bare && !answer.streamed;
        for (place, choice) in choices.items().enumerate() {
            let [index, delta, message, finish, native, error] = choice.pick([
                "index",
                "delta",
                "message",
                "finish_reason",
                "native_finish_reason",
                "error",
            ]);
            if has_error(error) {
                return Decoded::Error(choice);
            }
            answer.choose(index.u64().unwrap_or(place as u64));
            // Perplexity sends both: in a stream the message repeats all the deltas so far.
            let whole = message.exists() && (bare || !delta.exists() && !answer.has_output());
            plain |= bare && whole;
            read_message(if whole { message } else { delta }, whole, answer);
            answer.finish(finish);
            answer.finish_natively(native);
        }
        if plain && !choices.is_set() {
            answer.failure = Some(Box::new(Failure::no_answer()));
        } else if plain {
            answer.end();
        }
        // MiniMax reports beside choices that are empty.
        let is_hollow =
            !choices.is_set() || !answer.marks.progress && (answer.marks.ending || plain);
        if is_hollow { Decoded::Hollow } else { Decoded::Known }
    }

    fn ends_with_done(&self, _: &Answer) -> bool {
        true
    }
}

impl WriteStream for Chat {
    fn end_marker(&self, out: &mut Output) {
        out.frame("[DONE]");
    }

    fn splice(&self) -> Box<dyn Splice> {
        Box::<ChatSplice>::default()
    }
}

impl Turns for Chat {
    fn native_turn(&self, frames: Frames<'_>, reply: &Reply) -> Vec<String> {
        let mut whole = None;
        let mut message = Message::default();
        frames(&mut |json| {
            let is_first = |choice: &Json<'_>| choice.get("index").u64().unwrap_or(0) == 0;
            let choice = json.get("choices").items().find(is_first).unwrap_or_default();
            let [delta, plain] = choice.pick(["delta", "message"]);
            message.add(delta);
            if plain.is_object() {
                whole = Some(plain.source().into_owned());
            }
        });
        vec![whole.unwrap_or_else(|| message.finish(reply))]
    }

    fn tool_result(&self, (call, result): &ToolResult<'_>) -> String {
        let id = quote(call.id());
        let content = quote(&as_text(result));
        format!(r#"{{"role":"tool","tool_call_id":{id},"content":{content}}}"#)
    }
}

fn read_message(message: Json<'_>, whole: bool, answer: &mut Answer) {
    let [mut content, mut reasoning, mut details, mut calls] = [Json::default(); 4];
    for (key, value) in message.members().filter(|(_, value)| value.is_set()) {
        match key.name() {
            b"content" => content = value,
            b"reasoning" | b"reasoning_content" | b"reasoning_text" | b"thinking"
                if value.is_string() =>
            {
                reasoning = value
            }
            b"reasoning_details" => details = value,
            b"tool_calls" => calls = value,
            b"refusal" => answer.refusal(value),
            b"function_call" => {
                let [name, arguments] = value.pick(["name", "arguments"]);
                answer.tool_call(Fragment { name, ..Fragment::piece(Some(0), arguments) });
            }
            b"audio" | b"images" | b"executed_tools" => answer.other(),
            b"role" | b"name" | b"id" | b"type" | b"channel" | b"phase" | b"status"
            | b"obfuscation" => {}
            // Whatever else has text in it shows that the model is at work.
            _ => answer.marks.progress |= has_text(value),
        }
    }
    answer.reasoning(reasoning);
    for detail in details.items() {
        answer.hidden_reasoning(detail.has_any(["data", "signature"]));
        // The details repeat `reasoning`, where there is one.
        if !reasoning.exists() {
            answer.reasoning(detail.get("text").or(detail.get("summary")));
        }
    }
    answer.text(content);
    for part in content.items() {
        match part.get("type").name() {
            b"text" => answer.text(part.get("text")),
            b"thinking" | b"reasoning" => {
                let [thinking, summary, text] = part.pick(["thinking", "summary", "text"]);
                let parts = thinking.or(summary).items().map(|part| part.get("text"));
                parts.chain([thinking, text]).for_each(|text| answer.reasoning(text));
            }
            _ => answer.other(),
        }
    }
    for call in calls.items() {
        let [index, id, function, custom] = call.pick(["index", "id", "function", "custom"]);
        let [name, arguments, input] = function.or(custom).pick(["name", "arguments", "input"]);
        answer.tool_call(Fragment {
            key: index.u64(),
            part: if whole { Part::Start } else { Part::Piece },
            id,
            name,
            arguments: arguments.or(input),
            free_form: custom.is_set(),
            namespace: call.get("namespace"),
        });
    }
}

fn has_text(value: Json<'_>) -> bool {
    let inside = value.members().filter(|(key, _)| key.name() != b"type").map(|(_, value)| value);
    !value.is_blank() || inside.chain(value.items()).any(has_text)
}

fn count(usage: Json<'_>, answer: &mut Answer) {
    answer.count(usage.get("prompt_tokens").u64(), usage.get("completion_tokens").u64());
    let [cached, written] =
        usage.get("prompt_tokens_details").pick(["cached_tokens", "cache_write_tokens"]);
    let reasoning = usage.at(&["completion_tokens_details", "reasoning_tokens"]);
    answer.count_parts([cached.or(usage.get("prompt_cache_hit_tokens")), written, reasoning]);
}

/// Members of a delta that are not joined as plain strings or lists.
const NESTED: [&str; 5] = ["content", "tool_calls", "reasoning_details", "audio", "function_call"];

#[derive(Default)]
struct Message {
    members: Draft,
    objects: BTreeMap<&'static str, Draft>,
    /// The content, for a server that sends it as a list of parts.
    parts: Vec<Draft>,
    details: Vec<Draft>,
    /// What else came with each tool call, such as a signature, by the call's id.
    extras: HashMap<String, Draft>,
    last_call: String,
}

impl Message {
    fn add(&mut self, delta: Json<'_>) {
        let [content, calls, details, ..] = delta.pick(NESTED);
        // Groq labels each delta with a channel, and refuses that in a request.
        self.members.merge(delta, &[&NESTED[..], &["channel"]].concat());
        for key in ["audio", "function_call"].into_iter().filter(|key| delta.get(key).is_set()) {
            self.objects.entry(key).or_default().merge(delta.get(key), &[]);
        }
        if content.is_string() && content.is_set() {
            let text = like(&mut self.parts, &[("type", r#""text""#)]);
            text.append("text", &content.source());
        }
        for part in content.items() {
            let kind = part.get("type");
            if !matches!(kind.name(), b"text" | b"thinking") {
                self.parts.push(Draft::of(part));
            } else {
                like(&mut self.parts, &[("type", &kind.source())]).merge(part, &[]);
            }
        }
        for detail in details.items() {
            let [kind, index, data] = detail.pick(["type", "index", "data"]);
            if data.exists() {
                self.details.push(Draft::of(detail));
            } else {
                let names = [("type", &*kind.source()), ("index", &index.source())];
                like(&mut self.details, &names).merge(detail, &[]);
            }
        }
        for call in calls.items() {
            if call.get("id").is_set() {
                self.last_call = call.get("id").text().into();
            }
            let known = ["index", "id", "type", "function", "custom"];
            self.extras.entry(self.last_call.clone()).or_default().merge(call, &known);
        }
    }

    fn finish(mut self, reply: &Reply) -> String {
        let mut message = self.members;
        message.set("role", r#""assistant""#);
        let content = match (reply.text(), reply.tool_calls()) {
            _ if self.parts.iter().any(|part| part.get("type") != r#""text""#) => list(self.parts),
            ("", [_, ..]) => "null".into(),
            (text, _) => quote(text),
        };
        message.set("content", content);
        if !self.details.is_empty() {
            message.set("reasoning_details", list(self.details));
        }
        let calls = reply.tool_calls().iter().map(|call| {
            let (kind, input) =
                if call.free_form { ("custom", "input") } else { ("function", "arguments") };
            let mut entry = self.extras.remove(call.id()).unwrap_or_default();
            let name = quote(call.name());
            let arguments = quote(call.arguments());
            entry.set("id", quote(call.id()));
            entry.set("type", quote(kind));
            entry.set(kind, format!(r#"{{"name":{name},"{input}":{arguments}}}"#));
            entry
        });
        if !reply.tool_calls().is_empty() && !self.objects.contains_key("function_call") {
            message.set("tool_calls", list(calls));
        }
        self.objects.iter().for_each(|(key, object)| message.set(key, object.to_string()));
        message.to_string()
    }
}

/// The last draft if it has these members, or else a new draft with them.
fn like<'a>(drafts: &'a mut Vec<Draft>, names: &[(&str, &str)]) -> &'a mut Draft {
    let names = names.iter().filter(|(_, value)| *value != "null");
    if !drafts.last().is_some_and(|last| names.clone().all(|(key, value)| last.get(key) == *value))
    {
        let mut draft = Draft::default();
        names.for_each(|(key, value)| draft.set(key, *value));
        drafts.push(draft);
    }
    drafts.last_mut().expect("there was one, or one was pushed")
}

#[derive(Default)]
struct ChatSplice {
    /// The id, model and similar members, from the stream's first real chunk.
    head: String,
    finish: Option<String>,
    /// Usage came in a chunk of its own. A caller that did not ask for that may not expect it.
    usage_alone: bool,
}

impl ChatSplice {
    fn chunk(&self, out: &mut Output, delta: &str, finish: &str, tail: &str) {
        let choice = format!(r#"{{"index":0,"delta":{{{delta}}},"finish_reason":{finish}}}"#);
        out.frame(format!(r#"{{{}"choices":[{choice}]{tail}}}"#, self.head));
    }
}

impl Splice for ChatSplice {
    fn usage<'a>(&self, json: Json<'a>) -> Json<'a> {
        json.get("usage").or(json.at(&["x_groq", "usage"]))
    }

    fn delivered(&mut self, json: Json<'_>, _: &str) {
        if self.head.is_empty() && json.get("choices").is_set() {
            self.head = json.members_source(|key, _| {
                matches!(key, b"id" | b"object" | b"created" | b"model" | b"system_fingerprint")
            });
        }
    }

    fn text(&mut self, text: &str, out: &mut Output) {
        self.chunk(out, &format!(r#""content":{}"#, quote(text)), "null", "");
    }

    fn carry(&mut self, json: Json<'_>, out: &mut Output) {
        let choice = json.get("choices").first();
        let rest = choice.get("delta").members_source(|key, value| {
            (key.starts_with(b"reasoning")
                || matches!(key, b"tool_calls" | b"function_call")
                || matches!(key, b"audio" | b"images" | b"executed_tools" | b"extra_content"))
                && value.is_set()
        });
        if let Some(rest) = rest.strip_suffix(',') {
            self.chunk(out, rest, "null", "");
        }
        let finish = choice.get("finish_reason");
        // A repeated finish that only says "stop" must not hide the first.
        if finish.is_set() && (self.finish.is_none() || finish.name() != b"stop") {
            let native = choice.members_source(|key, _| key == b"native_finish_reason");
            self.finish =
                Some(format!("{},{native}", finish.source()).trim_end_matches(',').into());
        }
        if self.usage(json).is_set() {
            self.usage_alone = !choice.exists();
        }
    }

    fn end(&mut self, usage: Option<&str>, out: &mut Output) {
        let finish = self.finish.as_deref().unwrap_or("null");
        let usage = usage.map(|usage| format!(r#","usage":{usage}"#)).unwrap_or_default();
        self.chunk(out, "", finish, if self.usage_alone { "" } else { &usage });
        if self.usage_alone {
            out.frame(format!(r#"{{{}"choices":[]{usage}}}"#, self.head));
        }
        out.frame("[DONE]");
    }
}

//! Chat Completions, as OpenAI, Azure, OpenRouter, DeepSeek, Groq, Mistral, vLLM and llama.cpp
//! speak it.

mod splice;
mod turn;

use std::ops::Range;

use http::Uri;

use super::{
    draft::{Frames, ToolResult},
    jobs::{Decoded, EditRequest, Paths, ReadAnswer, ReadRequest, Turns, WriteStream},
};
use crate::wire::{
    Failure, Reply,
    answer::{Answer, Fragment, Part},
    classify::has_error,
    dialect::splice::Splice,
    framing::Output,
    json::Json,
    url,
};

pub(super) struct Chat;

impl ReadRequest for Chat {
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
}

impl EditRequest for Chat {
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

    fn splice(&self) -> Option<Box<dyn Splice>> {
        Some(Box::<splice::ChatSplice>::default())
    }
}

impl Turns for Chat {
    fn native_turn(&self, frames: Frames<'_>, reply: &Reply) -> Vec<String> {
        turn::assemble(frames, reply)
    }

    fn tool_results(&self, results: &[ToolResult<'_>]) -> Vec<String> {
        turn::results(results)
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
                answer.tool_call(Fragment { key: Some(0), name, arguments, ..Fragment::default() });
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
        answer
            .hidden_reasoning(detail.pick(["data", "signature"]).iter().any(|data| data.is_set()));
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
            ..Fragment::default()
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

//! Reads a stream as a strict SDK would, independently of the crate, and panics at a breach.

use std::collections::BTreeSet;

use serde_json::Value;
use tower_retry_hook::Dialect;

#[derive(Debug, Default)]
pub struct Heard {
    pub text: String,
    /// The arguments of each tool call.
    pub tools: Vec<String>,
    pub starts: usize,
    pub endings: usize,
    pub output_tokens: u64,
    ids: BTreeSet<String>,
    /// Blocks or items so far: their ids, and the text of each.
    blocks: Vec<(Value, String)>,
    open: bool,
    sequence: Option<u64>,
}

pub fn hear(dialect: Dialect, body: &[u8]) -> Heard {
    let mut heard = Heard::default();
    if dialect == Dialect::Converse {
        super::amazon::read(body).iter().for_each(|(name, payload)| heard.converse(name, payload));
        assert!(heard.starts <= 1 && heard.endings <= 1, "{heard:?}");
        return heard;
    }
    let body = str::from_utf8(body).unwrap().replace("\r\n", "\n");
    for value in values(dialect, &body) {
        match dialect {
            Dialect::Chat => heard.chat(&value),
            Dialect::Responses => heard.responses(&value),
            Dialect::Anthropic => heard.anthropic(&value),
            Dialect::Gemini => heard.gemini(&value),
            Dialect::Interactions => heard.interactions(&value),
            _ => heard.ollama(&value),
        }
    }
    assert!(heard.starts <= 1 && heard.endings <= 1 && heard.ids.len() <= 1, "{heard:?}\n{body}");
    assert!(body.matches("[DONE]").count() <= 1, "{body}");
    heard
}

fn values(dialect: Dialect, body: &str) -> Vec<Value> {
    let parse =
        |text: &str| serde_json::from_str::<Value>(text).unwrap_or_else(|e| panic!("{e}: {body}"));
    if dialect == Dialect::Ollama {
        return body.lines().filter(|line| !line.is_empty()).map(parse).collect();
    } else if body.starts_with('[') {
        let unclosed = body.trim_end().trim_end_matches(',');
        let closed = if unclosed.ends_with(']') { body.to_owned() } else { format!("{unclosed}]") };
        return parse(&closed).as_array().unwrap().clone();
    }
    let events = body.split("\n\n").filter_map(|event| {
        let field = |name| event.lines().filter_map(move |line| line.strip_prefix(name));
        assert!(field("data: ").count() <= 1, "events run together: {body}");
        let value = parse(field("data: ").find(|data| *data != "[DONE]")?);
        assert_eq!(
            field("event: ").next(),
            value["type"].as_str().or(value["event_type"].as_str()),
            "{body}"
        );
        Some(value)
    });
    events.collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Heard {
    fn count(&mut self, tokens: &Value) {
        self.output_tokens = tokens.as_u64().unwrap_or(self.output_tokens);
    }

    fn open(&mut self, index: &Value, id: &Value) {
        assert!(!self.open && *index == self.blocks.len(), "a block starts out of order: {self:?}");
        assert!(
            id.is_null() || self.blocks.iter().all(|(other, _)| other != id),
            "{id} is used twice"
        );
        self.blocks.push((id.clone(), String::new()));
        self.open = true;
    }

    fn block(&mut self, index: &Value) -> &mut (Value, String) {
        assert!(
            self.open && *index == self.blocks.len() - 1,
            "block {index} is not open: {self:?}"
        );
        self.blocks.last_mut().unwrap()
    }

    fn interactions(&mut self, value: &Value) {
        let (index, delta) = (&value["index"], &value["delta"]);
        self.ids.extend(value["interaction"]["id"].as_str().map(Into::into));
        self.count(&value["interaction"]["usage"]["total_output_tokens"]);
        match text(&value["event_type"]) {
            "interaction.created" => self.starts += 1,
            "step.start" => {
                self.open(index, &value["step"]["id"]);
                self.tools.extend((value["step"]["type"] == "function_call").then(String::new));
            }
            "step.delta" => {
                self.block(index);
                self.text += text(&delta["text"]);
                self.tools
                    .last_mut()
                    .into_iter()
                    .for_each(|call| *call += text(&delta["arguments"]));
            }
            "step.stop" => {
                self.block(index);
                self.open = false;
            }
            "interaction.completed" => self.endings += usize::from(!self.open),
            _ => {}
        }
    }

    fn chat(&mut self, value: &Value) {
        self.ids.extend(value["id"].as_str().map(Into::into));
        self.count(&value["usage"]["completion_tokens"]);
        let choice = &value["choices"][0];
        self.starts += usize::from(choice["delta"]["role"].is_string());
        self.endings += usize::from(choice["finish_reason"].is_string());
        self.text += text(&choice["delta"]["content"]);
        for call in items(&choice["delta"]["tool_calls"]) {
            if call["id"].is_string() {
                assert_eq!(call["index"], self.tools.len());
                self.tools.push(String::new());
            }
            *self.tools.last_mut().unwrap() += text(&call["function"]["arguments"]);
        }
    }

    fn anthropic(&mut self, value: &Value) {
        self.count(&value["usage"]["output_tokens"]);
        match text(&value["type"]) {
            "message_start" => self.starts += 1,
            "content_block_start" => {
                self.open(&value["index"], &value["content_block"]["id"]);
                self.tools.extend((value["content_block"]["type"] == "tool_use").then(String::new));
            }
            "content_block_delta" => {
                self.block(&value["index"]);
                self.text += text(&value["delta"]["text"]);
                if let Some(arguments) = value["delta"]["partial_json"].as_str() {
                    *self.tools.last_mut().unwrap() += arguments;
                }
            }
            "content_block_stop" => {
                self.block(&value["index"]);
                self.open = false;
            }
            "message_delta" => {
                assert!(!self.open, "a block is left open");
                self.endings += 1;
            }
            _ => {}
        }
    }

    fn converse(&mut self, name: &str, value: &Value) {
        self.count(&value["usage"]["outputTokens"]);
        let (index, delta) = (&value["contentBlockIndex"], &value["delta"]);
        match name {
            "messageStart" => self.starts += 1,
            "contentBlockStart" => {
                self.open(index, &value["start"]["toolUse"]["toolUseId"]);
                self.tools.push(String::new());
            }
            "contentBlockDelta" if !index.is_null() => {
                if !self.open {
                    self.open(index, &Value::Null);
                }
                assert_eq!(self.block(index).0.is_string(), delta["toolUse"].is_object());
                self.text += text(&delta["text"]);
                if let Some(arguments) = delta["toolUse"]["input"].as_str() {
                    *self.tools.last_mut().unwrap() += arguments;
                }
            }
            "contentBlockStop" => {
                self.block(index);
                self.open = false;
            }
            "messageStop" => {
                assert!(!self.open, "a block is left open");
                self.endings += 1;
            }
            _ => {}
        }
    }

    fn responses(&mut self, value: &Value) {
        let sequence = value["sequence_number"].as_u64();
        assert_eq!(sequence, Some(self.sequence.map_or(0, |last| last + 1)), "{value}");
        self.sequence = sequence;
        self.ids.extend(value["response"]["id"].as_str().map(Into::into));
        self.count(&value["response"]["usage"]["output_tokens"]);
        let (index, item) = (&value["output_index"], &value["item"]);
        if value["item_id"].is_string() {
            assert_eq!(self.block(index).0, value["item_id"]);
        }
        let text_in = |item: &Value| {
            items(&item["content"]).iter().map(|part| text(&part["text"])).collect::<String>()
        };
        match text(&value["type"]).trim_start_matches("response.") {
            "created" => self.starts += 1,
            "output_item.added" => {
                self.open(index, &item["id"]);
                self.tools.extend((item["type"] == "function_call").then(String::new));
            }
            "output_text.delta" => {
                self.block(index).1 += text(&value["delta"]);
                self.text += text(&value["delta"]);
            }
            "output_text.done" => assert_eq!(self.block(index).1, text(&value["text"])),
            "content_part.done" => assert_eq!(self.block(index).1, text(&value["part"]["text"])),
            "function_call_arguments.delta" => {
                *self.tools.last_mut().unwrap() += text(&value["delta"])
            }
            "output_item.done" => {
                assert_eq!(*self.block(index), (item["id"].clone(), text_in(item)));
                self.open = false;
            }
            "completed" | "incomplete" => {
                let output = items(&value["response"]["output"])
                    .iter()
                    .map(|item| (item["id"].clone(), text_in(item)));
                assert!(
                    !self.open && output.eq(self.blocks.clone()),
                    "the last event differs: {value}"
                );
                self.endings += 1;
            }
            _ => {}
        }
    }

    fn gemini(&mut self, value: &Value) {
        self.ids.extend(value["responseId"].as_str().map(Into::into));
        self.count(&value["usageMetadata"]["candidatesTokenCount"]);
        let candidate = &value["candidates"][0];
        self.endings += usize::from(candidate["finishReason"].is_string());
        for part in
            items(&candidate["content"]["parts"]).iter().filter(|part| part["thought"] != true)
        {
            self.text += text(&part["text"]);
            self.tools.extend(part.get("functionCall").map(|call| call["args"].to_string()));
        }
    }

    fn ollama(&mut self, value: &Value) {
        self.count(&value["eval_count"]);
        self.endings += usize::from(value["done"] == true);
        self.text += text(&value["message"]["content"]);
        self.tools.extend(
            items(&value["message"]["tool_calls"])
                .iter()
                .map(|c| c["function"]["arguments"].to_string()),
        );
    }
}

use serde_json::{Value, json};

use super::{Answer, Block, Encoded, as_json};

fn content(block: Block<'_>, number: usize) -> Value {
    match block {
        Block::Reasoning(text) => {
            json!({"reasoningContent": {"reasoningText": {"text": text, "signature": "signed"}}})
        }
        Block::Text(text) => json!({"text": text}),
        Block::Call { index, name, arguments } => {
            json!({"toolUse": {"toolUseId": format!("call_{number}_{index}"), "name": name, "input": as_json(arguments)}})
        }
    }
}

pub(super) fn stream(answer: &Answer, number: usize, out: &mut Encoded) {
    out.message("event", "messageStart", json!({"role": "assistant"})).end_preamble();
    for (index, block) in answer.blocks().enumerate() {
        let mut opening = content(block, number);
        if let Some(call) = opening.get_mut("toolUse").and_then(Value::as_object_mut) {
            call.remove("input");
            let start = json!({"contentBlockIndex": index, "start": opening});
            out.message("event", "contentBlockStart", start);
        }
        let event = |delta| json!({"contentBlockIndex": index, "delta": delta, "p": "abcd"});
        for piece in block.pieces() {
            let delta = match block {
                Block::Reasoning(_) => json!({"reasoningContent": {"text": piece}}),
                Block::Text(_) => json!({"text": piece}),
                Block::Call { .. } => json!({"toolUse": {"input": piece}}),
            };
            out.message("event", "contentBlockDelta", event(delta)).end_piece();
        }
        if let Block::Reasoning(_) = block {
            let signed = json!({"reasoningContent": {"signature": "signed"}});
            out.message("event", "contentBlockDelta", event(signed));
        }
        out.message("event", "contentBlockStop", json!({"contentBlockIndex": index}));
    }
    let whole = plain(answer, number);
    out.message("event", "messageStop", json!({"stopReason": whole["stopReason"]}));
    out.message("event", "metadata", json!({"usage": whole["usage"], "metrics": whole["metrics"]}));
}

pub(super) fn plain(answer: &Answer, number: usize) -> Value {
    let (input, output) = answer.usage;
    json!({
        "output": {"message": {"role": "assistant", "content": Vec::from_iter(answer.blocks().map(|block| content(block, number)))}},
        "stopReason": answer.finish("end_turn", "tool_use", "max_tokens"),
        "usage": {"inputTokens": input, "outputTokens": output, "totalTokens": input.saturating_add(output)},
        "metrics": {"latencyMs": 1},
    })
}

impl Encoded {
    /// One message of Amazon's event stream. Its `kind` is `event` or `exception`.
    pub(super) fn message(&mut self, kind: &str, name: &str, payload: Value) -> &mut Self {
        let typed = format!(":{kind}-type");
        let payload = payload.to_string();
        let mut headers = Vec::new();
        for (name, value) in
            [(&*typed, name), (":content-type", "application/json"), (":message-type", kind)]
        {
            headers.extend([name.len() as u8].iter().chain(name.as_bytes()));
            headers.extend([7, 0, value.len() as u8].iter().chain(value.as_bytes()));
        }
        let sealed = |bytes: Vec<u8>| [&bytes[..], &crc32fast::hash(&bytes).to_be_bytes()].concat();
        let lengths =
            [16 + headers.len() + payload.len(), headers.len()].map(|n| (n as u32).to_be_bytes());
        self.rest.extend(sealed([sealed(lengths.concat()), headers, payload.into()].concat()));
        self
    }
}

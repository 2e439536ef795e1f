use serde_json::{Value, json};

use super::{Answer, Writer, as_json, halves, words};

fn blocks(answer: &Answer, number: usize) -> Vec<Value> {
    let reasoning = json!({"reasoningContent": {"reasoningText": {"text": answer.reasoning, "signature": "signed"}}});
    let said =
        [(reasoning, &answer.reasoning), (json!({"text": answer.text}), &answer.text)].into_iter();
    let calls = answer.tool_calls.iter().enumerate().map(|(index, (name, arguments))| {
        json!({"toolUse": {"toolUseId": format!("call_{number}_{index}"), "name": name, "input": as_json(arguments)}})
    });
    said.filter(|(_, text)| !text.is_empty()).map(|(block, _)| block).chain(calls).collect()
}

pub(super) fn stream(answer: &Answer, number: usize, out: &mut Writer) {
    out.message("event", "messageStart", json!({"role": "assistant"})).end_preamble();
    let mut calls = answer.tool_calls.iter();
    for (index, mut block) in blocks(answer, number).into_iter().enumerate() {
        let is_reasoning = block["reasoningContent"].is_object();
        let pieces: Vec<_> =
            if let Some(call) = block.get_mut("toolUse").and_then(Value::as_object_mut) {
                call.remove("input");
                out.message(
                    "event",
                    "contentBlockStart",
                    json!({"contentBlockIndex": index, "start": block}),
                );
                let pieces = calls.next().into_iter().flat_map(|call| halves(&call.1));
                pieces.map(|input| json!({"toolUse": {"input": input}})).collect()
            } else if is_reasoning {
                words(&answer.reasoning)
                    .map(|text| json!({"reasoningContent": {"text": text}}))
                    .collect()
            } else {
                words(&answer.text).map(|text| json!({"text": text})).collect()
            };
        let event = |delta| json!({"contentBlockIndex": index, "delta": delta, "p": "abcd"});
        for piece in pieces {
            out.message("event", "contentBlockDelta", event(piece)).end_piece();
        }
        if is_reasoning {
            out.message(
                "event",
                "contentBlockDelta",
                event(json!({"reasoningContent": {"signature": "signed"}})),
            );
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
        "output": {"message": {"role": "assistant", "content": blocks(answer, number)}},
        "stopReason": answer.finish("end_turn", "tool_use", "max_tokens"),
        "usage": {"inputTokens": input, "outputTokens": output, "totalTokens": input.saturating_add(output)},
        "metrics": {"latencyMs": 1},
    })
}

impl Writer {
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
        self.pending.extend(sealed([sealed(lengths.concat()), headers, payload.into()].concat()));
        self
    }
}

use serde_json::{Value, json};

use super::{Answer, Writer, as_json, halves, words};

fn blocks(answer: &Answer, number: usize) -> Vec<Value> {
    let thinking = json!({"type": "thinking", "thinking": answer.reasoning, "signature": "signed"});
    let text = json!({"type": "text", "text": answer.text});
    let said = [(thinking, &answer.reasoning), (text, &answer.text)].into_iter();
    let calls = answer.tool_calls.iter().enumerate().map(|(index, (name, arguments))| {
        json!({"type": "tool_use", "id": format!("call_{number}_{index}"), "name": name, "input": as_json(arguments)})
    });
    said.filter(|(_, text)| !text.is_empty()).map(|(block, _)| block).chain(calls).collect()
}

pub(super) fn stream(answer: &Answer, number: usize, out: &mut Writer) {
    let whole = plain(answer, number);
    let mut start = whole.clone();
    start["content"] = json!([]);
    start["stop_reason"] = Value::Null;
    start["usage"]["output_tokens"] = 1.into();
    out.event("message_start", json!({"message": start})).end_preamble();

    let mut calls = answer.tool_calls.iter();
    for (index, mut block) in blocks(answer, number).into_iter().enumerate() {
        let (field, kind, key, pieces): (_, _, _, Vec<_>) = match block["type"].as_str() {
            Some("thinking") => {
                ("thinking", "thinking_delta", "thinking", words(&answer.reasoning).collect())
            }
            Some("text") => ("text", "text_delta", "text", words(&answer.text).collect()),
            _ => (
                "input",
                "input_json_delta",
                "partial_json",
                calls.next().map_or(Vec::new(), |call| halves(&call.1).into()),
            ),
        };
        block[field] = if field == "input" { json!({}) } else { json!("") };
        let signature =
            block.get_mut("signature").map(|signature| std::mem::replace(signature, json!("")));
        out.event("content_block_start", json!({"index": index, "content_block": block}));
        let delta = |delta| json!({"index": index, "delta": delta});
        for piece in pieces {
            out.event("content_block_delta", delta(json!({"type": kind, key: piece}))).end_piece();
        }
        if let Some(signature) = signature {
            out.event(
                "content_block_delta",
                delta(json!({"type": "signature_delta", "signature": signature})),
            );
        }
        out.event("content_block_stop", json!({"index": index}));
    }
    let delta = json!({"stop_reason": whole["stop_reason"], "stop_sequence": null});
    out.event("message_delta", json!({"delta": delta, "usage": {"output_tokens": answer.usage.1}}));
    out.event("message_stop", json!({}));
}

pub(super) fn plain(answer: &Answer, number: usize) -> Value {
    json!({
        "type": "message", "id": format!("msg_{number}"), "role": "assistant", "model": "test-model",
        "content": blocks(answer, number),
        "stop_reason": answer.finish("end_turn", "tool_use", "max_tokens"), "stop_sequence": null,
        "usage": {"input_tokens": answer.usage.0, "output_tokens": answer.usage.1},
    })
}

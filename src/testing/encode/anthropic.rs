use serde_json::{Value, json};

use super::{Answer, Block, Encoded, as_json};

fn content(block: Block<'_>, number: usize) -> Value {
    match block {
        Block::Reasoning(text) => {
            json!({"type": "thinking", "thinking": text, "signature": "signed"})
        }
        Block::Text(text) => json!({"type": "text", "text": text}),
        Block::Call { index, name, arguments } => {
            json!({"type": "tool_use", "id": format!("call_{number}_{index}"), "name": name, "input": as_json(arguments)})
        }
    }
}

pub(super) fn stream(answer: &Answer, number: usize, out: &mut Encoded) {
    let whole = plain(answer, number);
    let mut start = whole.clone();
    start["content"] = json!([]);
    start["stop_reason"] = Value::Null;
    start["usage"]["output_tokens"] = 1.into();
    out.event("message_start", json!({"message": start})).end_preamble();

    for (index, block) in answer.blocks().enumerate() {
        let mut opening = content(block, number);
        let (field, empty, kind, key) = match block {
            Block::Reasoning(_) => ("thinking", json!(""), "thinking_delta", "thinking"),
            Block::Text(_) => ("text", json!(""), "text_delta", "text"),
            Block::Call { .. } => ("input", json!({}), "input_json_delta", "partial_json"),
        };
        opening[field] = empty;
        let signature =
            opening.get_mut("signature").map(|signature| std::mem::replace(signature, json!("")));
        out.event("content_block_start", json!({"index": index, "content_block": opening}));
        let delta = |delta| json!({"index": index, "delta": delta});
        for piece in block.pieces() {
            out.event("content_block_delta", delta(json!({"type": kind, key: piece}))).end_piece();
        }
        if let Some(signature) = signature {
            let signed = json!({"type": "signature_delta", "signature": signature});
            out.event("content_block_delta", delta(signed));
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
        "content": Vec::from_iter(answer.blocks().map(|block| content(block, number))),
        "stop_reason": answer.finish("end_turn", "tool_use", "max_tokens"), "stop_sequence": null,
        "usage": {"input_tokens": answer.usage.0, "output_tokens": answer.usage.1},
    })
}

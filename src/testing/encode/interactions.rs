use serde_json::{Value, json};

use super::{Answer, Block, Encoded, as_json};

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn step(block: Block<'_>, number: usize) -> Value {
    match block {
        Block::Reasoning(said) => {
            json!({"type": "thought", "summary": [text(said)], "signature": "signed"})
        }
        Block::Text(said) => json!({"type": "model_output", "content": [text(said)]}),
        Block::Call { index, name, arguments } => {
            json!({"type": "function_call", "id": format!("call_{number}_{index}"), "name": name, "arguments": as_json(arguments)})
        }
    }
}

pub(super) fn event<'a>(out: &'a mut Encoded, name: &str, mut value: Value) -> &'a mut Encoded {
    value["event_type"] = name.into();
    out.rest.extend(format!("event: {name}\n").bytes());
    out.data(value)
}

pub(super) fn stream(answer: &Answer, number: usize, out: &mut Encoded) {
    let mut whole = plain(answer, number);
    let start = json!({"id": whole["id"], "model": whole["model"], "status": "in_progress"});
    event(out, "interaction.created", json!({"interaction": start})).end_preamble();

    for (index, block) in answer.blocks().enumerate() {
        let mut step = step(block, number);
        let opening = if let Block::Call { .. } = block {
            step["arguments"] = json!({});
            step.clone()
        } else {
            json!({"type": step["type"]})
        };
        event(out, "step.start", json!({"index": index, "step": opening}));
        for piece in block.pieces() {
            let delta = match block {
                Block::Reasoning(_) => json!({"type": "thought_summary", "content": text(piece)}),
                Block::Text(_) => text(piece),
                Block::Call { .. } => json!({"type": "arguments_delta", "arguments": piece}),
            };
            event(out, "step.delta", json!({"index": index, "delta": delta})).end_piece();
        }
        if let Some(signature) = step.get("signature") {
            let delta = json!({"type": "thought_signature", "signature": signature});
            event(out, "step.delta", json!({"index": index, "delta": delta}));
        }
        event(out, "step.stop", json!({"index": index}));
    }
    whole.as_object_mut().map(|members| members.remove("steps"));
    event(out, "interaction.completed", json!({"interaction": whole}));
    out.rest.extend(b"event: done\ndata: [DONE]\n\n");
}

pub(super) fn plain(answer: &Answer, number: usize) -> Value {
    json!({
        "id": format!("v1_{number}"), "object": "interaction", "model": "test-model",
        "status": answer.finish("completed", "requires_action", "incomplete"),
        "steps": Vec::from_iter(answer.blocks().map(|block| step(block, number))),
        "usage": {"total_input_tokens": answer.usage.0, "total_output_tokens": answer.usage.1},
    })
}

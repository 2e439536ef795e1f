use serde_json::{Value, json};

use super::{Answer, Block, Encoded};

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}

fn item(block: Block<'_>, number: usize) -> Value {
    match block {
        Block::Reasoning(text) => {
            let summary = json!({"type": "summary_text", "text": text});
            json!({"type": "reasoning", "id": format!("rs_{number}"), "summary": [summary]})
        }
        Block::Text(text) => {
            json!({"type": "message", "id": format!("msg_{number}"), "role": "assistant", "status": "completed", "content": [part(text)]})
        }
        Block::Call { index, name, arguments } => {
            let id = format!("fc_{number}_{index}");
            let call_id = format!("call_{number}_{index}");
            json!({"type": "function_call", "id": id, "call_id": call_id, "name": name, "arguments": arguments})
        }
    }
}

pub(super) fn stream(answer: &Answer, number: usize, out: &mut Encoded) {
    let mut sequence = 0..;
    let mut event = |out: &mut Encoded, kind: &str, mut value: Value| {
        value["sequence_number"] = sequence.next().into();
        out.event(&format!("response.{kind}"), value);
    };
    let whole = plain(answer, number);
    let start = json!({"id": whole["id"], "object": "response", "model": "test-model", "status": "in_progress", "output": []});
    event(out, "created", json!({"response": start}));
    out.end_preamble();

    for (index, block) in answer.blocks().enumerate() {
        let (item, pieces) = (item(block, number), block.pieces());
        let (field, empty, kind, key) = match block {
            Block::Reasoning(_) => ("summary", json!([]), "reasoning_summary_text", "text"),
            Block::Text(_) => ("content", json!([]), "output_text", "text"),
            Block::Call { .. } => ("arguments", json!(""), "function_call_arguments", "arguments"),
        };
        let about = |key: &str, value: Value| json!({"item_id": item["id"], "output_index": index, "content_index": 0, key: value});
        let mut opening = item.clone();
        opening[field] = empty;
        event(out, "output_item.added", json!({"output_index": index, "item": opening}));
        if field == "content" {
            event(out, "content_part.added", about("part", part("")));
        }
        for piece in &pieces {
            event(out, &format!("{kind}.delta"), about("delta", json!(piece)));
            out.end_piece();
        }
        event(out, &format!("{kind}.done"), about(key, pieces.concat().into()));
        if field == "content" {
            event(out, "content_part.done", about("part", item["content"][0].clone()));
        }
        event(out, "output_item.done", json!({"output_index": index, "item": item}));
    }
    event(out, answer.finish("completed", "completed", "incomplete"), json!({"response": whole}));
}

pub(super) fn plain(answer: &Answer, number: usize) -> Value {
    let (input, output) = answer.usage;
    json!({
        "id": format!("resp_{number}"), "object": "response", "model": "test-model", "error": null,
        "status": answer.finish("completed", "completed", "incomplete"),
        "incomplete_details": answer.at_token_limit.then(|| json!({"reason": "max_output_tokens"})),
        "output": Vec::from_iter(answer.blocks().map(|block| item(block, number))),
        "usage": {"input_tokens": input, "output_tokens": output, "total_tokens": input.saturating_add(output)},
    })
}

use serde_json::{Value, json};

use super::{Answer, Writer, halves, words};

fn items(answer: &Answer, number: usize) -> Vec<Value> {
    let summary = json!({"type": "summary_text", "text": answer.reasoning});
    let reasoning =
        json!({"type": "reasoning", "id": format!("rs_{number}"), "summary": [summary]});
    let part = json!({"type": "output_text", "text": answer.text, "annotations": []});
    let message = json!({"type": "message", "id": format!("msg_{number}"), "role": "assistant", "status": "completed", "content": [part]});
    let said = [(reasoning, &answer.reasoning), (message, &answer.text)].into_iter();
    let calls = answer.tool_calls.iter().enumerate().map(|(index, (name, arguments))| {
        let id = format!("fc_{number}_{index}");
        let call_id = format!("call_{number}_{index}");
        json!({"type": "function_call", "id": id, "call_id": call_id, "name": name, "arguments": arguments})
    });
    said.filter(|(_, text)| !text.is_empty()).map(|(item, _)| item).chain(calls).collect()
}

pub(super) fn stream(answer: &Answer, number: usize, out: &mut Writer) {
    let mut sequence = 0..;
    let mut event = |out: &mut Writer, kind: &str, mut value: Value| {
        value["sequence_number"] = sequence.next().into();
        out.event(&format!("response.{kind}"), value);
    };
    let whole = plain(answer, number);
    let start = json!({"id": whole["id"], "object": "response", "model": "test-model", "status": "in_progress", "output": []});
    event(out, "created", json!({"response": start}));
    out.end_preamble();

    for (index, item) in items(answer, number).into_iter().enumerate() {
        let (field, kind, pieces): (_, _, Vec<_>) = match item["type"].as_str() {
            Some("reasoning") => {
                ("summary", "reasoning_summary_text", words(&answer.reasoning).collect())
            }
            Some("message") => ("content", "output_text", words(&answer.text).collect()),
            _ => (
                "arguments",
                "function_call_arguments",
                halves(item["arguments"].as_str().unwrap_or_default()).into(),
            ),
        };
        let about = |key: &str, value: Value| json!({"item_id": item["id"], "output_index": index, "content_index": 0, key: value});
        let mut opening = item.clone();
        opening[field] = if field == "arguments" { json!("") } else { json!([]) };
        event(out, "output_item.added", json!({"output_index": index, "item": opening}));
        if field == "content" {
            event(
                out,
                "content_part.added",
                about("part", json!({"type": "output_text", "text": "", "annotations": []})),
            );
        }
        for piece in &pieces {
            event(out, &format!("{kind}.delta"), about("delta", json!(piece)));
            out.end_piece();
        }
        let key = if field == "arguments" { field } else { "text" };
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
        "output": items(answer, number),
        "usage": {"input_tokens": input, "output_tokens": output, "total_tokens": input.saturating_add(output)},
    })
}

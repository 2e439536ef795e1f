use serde_json::{Value, json};

use super::{Answer, Writer, as_json, halves, words};

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn steps(answer: &Answer, number: usize) -> Vec<Value> {
    let thought =
        json!({"type": "thought", "summary": [text(&answer.reasoning)], "signature": "signed"});
    let output = json!({"type": "model_output", "content": [text(&answer.text)]});
    let said = [(thought, &answer.reasoning), (output, &answer.text)].into_iter();
    let calls = answer.tool_calls.iter().enumerate().map(|(index, (name, arguments))| {
        json!({"type": "function_call", "id": format!("call_{number}_{index}"), "name": name, "arguments": as_json(arguments)})
    });
    said.filter(|(_, text)| !text.is_empty()).map(|(step, _)| step).chain(calls).collect()
}

pub(super) fn event<'a>(out: &'a mut Writer, name: &str, mut value: Value) -> &'a mut Writer {
    value["event_type"] = name.into();
    out.pending.extend(format!("event: {name}\n").bytes());
    out.data(value)
}

pub(super) fn stream(answer: &Answer, number: usize, out: &mut Writer) {
    let mut whole = plain(answer, number);
    let start = json!({"id": whole["id"], "model": whole["model"], "status": "in_progress"});
    event(out, "interaction.created", json!({"interaction": start})).end_preamble();

    let mut calls = answer.tool_calls.iter();
    for (index, mut step) in steps(answer, number).into_iter().enumerate() {
        let (opening, pieces): (_, Vec<_>) = match step["type"].as_str() {
            Some("thought") => {
                let summary = |word| json!({"type": "thought_summary", "content": text(word)});
                (json!({"type": "thought"}), words(&answer.reasoning).map(summary).collect())
            }
            Some("model_output") => {
                (json!({"type": "model_output"}), words(&answer.text).map(text).collect())
            }
            _ => {
                step["arguments"] = json!({});
                let pieces = calls.next().into_iter().flat_map(|call| halves(&call.1));
                (
                    step.clone(),
                    pieces
                        .map(|half| json!({"type": "arguments_delta", "arguments": half}))
                        .collect(),
                )
            }
        };
        event(out, "step.start", json!({"index": index, "step": opening}));
        for delta in pieces {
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
    out.pending.extend(b"event: done\ndata: [DONE]\n\n");
}

pub(super) fn plain(answer: &Answer, number: usize) -> Value {
    json!({
        "id": format!("v1_{number}"), "object": "interaction", "model": "test-model",
        "status": answer.finish("completed", "requires_action", "incomplete"),
        "steps": steps(answer, number),
        "usage": {"total_input_tokens": answer.usage.0, "total_output_tokens": answer.usage.1},
    })
}

use serde_json::{Value, json};

use super::{Answer, Encoded, as_json, words};

fn line(mut message: Value) -> Value {
    message["role"] = "assistant".into();
    json!({"model": "test-model", "created_at": "2026-01-01T00:00:00Z", "message": message, "done": false})
}

fn calls(answer: &Answer) -> impl Iterator<Item = Value> {
    answer.tool_calls.iter().map(
        |(name, arguments)| json!({"function": {"name": name, "arguments": as_json(arguments)}}),
    )
}

fn finished(mut line: Value, answer: &Answer) -> Value {
    line["done"] = true.into();
    line["done_reason"] = answer.finish("stop", "stop", "length").into();
    line["prompt_eval_count"] = answer.usage.0.into();
    line["eval_count"] = answer.usage.1.into();
    line
}

pub(super) fn stream(answer: &Answer, _: usize, out: &mut Encoded) {
    let thoughts = words(&answer.reasoning).map(|word| json!({"content": "", "thinking": word}));
    let text = words(&answer.text).map(|word| json!({"content": word}));
    let calls = calls(answer).map(|call| json!({"content": "", "tool_calls": [call]}));
    thoughts.chain(text).chain(calls).for_each(|message| out.line(line(message)).end_piece());
    out.line(finished(line(json!({"content": ""})), answer));
}

pub(super) fn plain(answer: &Answer, _: usize) -> Value {
    let calls: Vec<_> = calls(answer).collect();
    finished(
        line(json!({"content": answer.text, "thinking": answer.reasoning, "tool_calls": calls})),
        answer,
    )
}

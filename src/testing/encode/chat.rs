use serde_json::{Value, json};

use super::{Answer, Encoded, halves, words};

fn envelope(number: usize, object: &str, choices: Value) -> Value {
    let id = format!("chatcmpl-{number}");
    json!({"id": id, "object": object, "created": 1, "model": "test-model", "choices": choices})
}

fn with_usage(mut value: Value, answer: &Answer) -> Value {
    let (input, output) = answer.usage;
    value["usage"] = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input.saturating_add(output)});
    value
}

fn call(number: usize, index: usize, name: &str, arguments: &str) -> Value {
    let id = format!("call_{number}_{index}");
    json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

pub(super) fn stream(answer: &Answer, number: usize, out: &mut Encoded) {
    let chunk = |choices| envelope(number, "chat.completion.chunk", choices);
    let delta = |delta| chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]));
    out.data(delta(json!({"role": "assistant", "content": ""}))).end_preamble();
    for (key, text) in [("reasoning_content", &answer.reasoning), ("content", &answer.text)] {
        words(text).for_each(|word| out.data(delta(json!({key: word}))).end_piece());
    }
    for (index, (name, arguments)) in answer.tool_calls.iter().enumerate() {
        let [first, second] = halves(arguments);
        for call in [
            call(number, index, name, first),
            json!({"index": index, "function": {"arguments": second}}),
        ] {
            out.data(delta(json!({"tool_calls": [call]}))).end_piece();
        }
    }
    let finish = answer.finish("stop", "tool_calls", "length");
    out.data(chunk(json!([{"index": 0, "delta": {}, "finish_reason": finish}])));
    out.data(with_usage(chunk(json!([])), answer)).rest.extend(b"data: [DONE]\n\n");
}

pub(super) fn plain(answer: &Answer, number: usize) -> Value {
    let calls = answer.tool_calls.iter().enumerate();
    let calls: Vec<_> =
        calls.map(|(index, (name, arguments))| call(number, index, name, arguments)).collect();
    let message = json!({"role": "assistant", "content": answer.text, "reasoning_content": answer.reasoning, "tool_calls": calls});
    let choice = json!({"index": 0, "message": message, "finish_reason": answer.finish("stop", "tool_calls", "length")});
    with_usage(envelope(number, "chat.completion", json!([choice])), answer)
}

use serde_json::{Value, json};

use super::{Answer, Encoded, as_json, words};

fn parts(answer: &Answer) -> impl Iterator<Item = Value> {
    let thoughts = words(&answer.reasoning).map(|word| json!({"text": word, "thought": true}));
    let text = words(&answer.text).map(|word| json!({"text": word}));
    let calls = answer.tool_calls.iter().map(
        |(name, arguments)| json!({"functionCall": {"name": name, "args": as_json(arguments)}}),
    );
    thoughts.chain(text).chain(calls)
}

fn chunk(parts: Vec<Value>, number: usize) -> Value {
    let candidate = json!({"content": {"role": "model", "parts": parts}, "index": 0});
    json!({"candidates": [candidate], "modelVersion": "test-model", "responseId": format!("resp_{number}")})
}

fn finished(mut chunk: Value, answer: &Answer) -> Value {
    let (input, output) = answer.usage;
    chunk["candidates"][0]["finishReason"] = answer.finish("STOP", "STOP", "MAX_TOKENS").into();
    chunk["usageMetadata"] = json!({"promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": input.saturating_add(output)});
    chunk
}

pub(super) fn stream(answer: &Answer, number: usize, out: &mut Encoded) {
    parts(answer).for_each(|part| out.data(chunk(vec![part], number)).end_piece());
    out.data(finished(chunk(vec![json!({"text": ""})], number), answer));
}

pub(super) fn plain(answer: &Answer, number: usize) -> Value {
    finished(chunk(parts(answer).collect(), number), answer)
}

use std::collections::HashMap;

use crate::wire::{
    dialect::draft::{Draft, Frames, ToolResult, as_object, list},
    json::quote,
};

pub(super) fn assemble(frames: Frames<'_>) -> Vec<String> {
    // Each block, with the pieces of its input.
    let mut blocks = Vec::<(Draft, String)>::new();
    let mut places = HashMap::new();
    frames(&mut |json| {
        let [index, start, delta] = json.pick(["index", "content_block", "delta"]);
        let given = json.get("message").or(json).get("content").items().chain([start]);
        blocks
            .extend(given.filter(|block| block.is_object()).map(|b| (Draft::of(b), String::new())));
        if start.is_object() {
            places.insert(index.u64(), blocks.len() - 1);
        }
        let Some((block, input)) = places.get(&index.u64()).map(|&at| &mut blocks[at]) else {
            return;
        };
        match delta.get("type").name() {
            b"input_json_delta" => *input += &delta.get("partial_json").text(),
            b"citations_delta" => {
                block.append("citations", &list([delta.get("citation").source()]))
            }
            b"" => {}
            _ => block.merge(delta, &["type", "estimated_tokens"]),
        }
    });
    for (block, input) in blocks.iter_mut().filter(|(_, input)| !input.is_empty()) {
        block.set("input", as_object(input));
    }
    // The API refuses an empty text block, and an empty turn.
    blocks.retain(|(block, _)| block.get("text") != r#""""#);
    let content = (!blocks.is_empty()).then(|| list(blocks.iter().map(|(block, _)| block)));
    content.iter().map(|content| format!(r#"{{"role":"assistant","content":{content}}}"#)).collect()
}

pub(super) fn results(results: &[ToolResult<'_>]) -> Vec<String> {
    let blocks = results.iter().map(|(call, result)| {
        let (Ok(text) | Err(text)) = result;
        let id = quote(call.id());
        let text = quote(text);
        let is_error = result.is_err();
        let toolset = call.namespace().map(|name| format!(r#""toolset_name":{},"#, quote(name)));
        let toolset = toolset.unwrap_or_default();
        format!(
            r#"{{"type":"tool_result","tool_use_id":{id},{toolset}"content":{text},"is_error":{is_error}}}"#
        )
    });
    vec![format!(r#"{{"role":"user","content":{}}}"#, list(blocks))]
}

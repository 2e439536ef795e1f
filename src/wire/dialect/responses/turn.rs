use crate::wire::{
    dialect::draft::{Frames, ToolResult, as_text},
    json::quote,
};

/// The output items. Some servers leave them out of the last event, and some send no other.
pub(super) fn assemble(frames: Frames<'_>) -> Vec<String> {
    let mut done = Vec::new();
    let mut last = Vec::new();
    frames(&mut |json| {
        let [kind, index, item] = json.pick(["type", "output_index", "item"]);
        if kind.name() == b"response.output_item.done" && item.is_object() {
            done.push((index.u64(), item.source().into_owned()));
        }
        let output = json.get("response").or(json).get("output");
        if output.is_array() {
            last = output.items().map(|item| item.source().into_owned()).collect();
        }
    });
    done.sort_by_key(|(index, _)| *index);
    if last.len() >= done.len() { last } else { done.into_iter().map(|(_, item)| item).collect() }
}

pub(super) fn results(results: &[ToolResult<'_>]) -> Vec<String> {
    let item = |(call, result): &ToolResult<'_>| {
        let kind = if call.free_form { "custom_tool_call" } else { "function_call" };
        let id = quote(call.id());
        let output = quote(&as_text(result));
        format!(r#"{{"type":"{kind}_output","call_id":{id},"output":{output}}}"#)
    };
    results.iter().map(item).collect()
}

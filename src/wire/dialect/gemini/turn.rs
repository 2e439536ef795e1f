use crate::wire::{
    Reply,
    dialect::draft::{Draft, Frames, ToolResult, as_object, list},
    json::{Json, quote},
};

pub(super) fn assemble(frames: Frames<'_>, reply: &Reply) -> Vec<String> {
    let mut parts = Vec::<Draft>::new();
    let mut calls = reply.tool_calls().iter();
    // Whether the last part is thought, if more text may join it. None joins a signed part.
    let mut open = None;
    frames(&mut |json| {
        let is_first = |candidate: &Json<'_>| candidate.get("index").u64().unwrap_or(0) == 0;
        let candidate = json.get("candidates").items().find(is_first).unwrap_or_default();
        for part in candidate.at(&["content", "parts"]).items() {
            let [text, thought, call] = part.pick(["text", "thought", "functionCall"]);
            let is_plain =
                part.members().all(|(key, _)| matches!(key.name(), b"text" | b"thought"));
            let kind = is_plain.then_some(thought.is_set());
            if is_plain && !text.is_set() || call.exists() && !call.get("name").is_set() {
                continue;
            } else if let Some(last) = parts.last_mut().filter(|_| is_plain && open == kind) {
                last.append("text", &text.source());
                continue;
            }
            let mut draft = Draft::of(part);
            // Arguments that came by paths have been put together.
            if let Some(whole) = call.exists().then(|| calls.next()).flatten() {
                let named = call.members_source(|key, _| matches!(key, b"id" | b"name"));
                draft.set(
                    "functionCall",
                    format!(r#"{{{named}"args":{}}}"#, as_object(whole.arguments())),
                );
            }
            parts.push(draft);
            open = kind;
        }
    });
    let parts = (!parts.is_empty()).then(|| list(parts));
    parts.iter().map(|parts| format!(r#"{{"role":"model","parts":{parts}}}"#)).collect()
}

pub(super) fn results(results: &[ToolResult<'_>]) -> Vec<String> {
    let parts = results.iter().map(|(call, result)| {
        let (Ok(text) | Err(text)) = result;
        let name = quote(call.name());
        let key = if result.is_ok() { "output" } else { "error" };
        let id = if call.id().is_empty() {
            String::new()
        } else {
            format!(r#""id":{},"#, quote(call.id()))
        };
        format!(
            r#"{{"functionResponse":{{{id}"name":{name},"response":{{"{key}":{}}}}}}}"#,
            quote(text)
        )
    });
    vec![format!(r#"{{"role":"user","parts":{}}}"#, list(parts))]
}

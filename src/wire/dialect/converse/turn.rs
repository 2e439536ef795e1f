use std::collections::BTreeMap;

use crate::wire::{
    dialect::draft::{Draft, Frames, ToolResult, as_object, list},
    json::{Index, Json, Key, quote},
};

pub(super) fn assemble(frames: Frames<'_>) -> Vec<String> {
    let mut whole = Vec::new();
    let mut blocks = BTreeMap::<_, Block>::new();
    frames(&mut |json| {
        whole.extend(
            json.at(&["output", "message", "content"]).items().map(|block| block.source().into()),
        );
        let event = json.get("contentBlockStart").or(json.get("contentBlockDelta"));
        for (kind, content) in event.get("start").or(event.get("delta")).members() {
            blocks.entry(event.get("contentBlockIndex").u64()).or_default().add(kind, content);
        }
    });
    whole.extend(blocks.into_values().filter_map(Block::finish));
    let content = (!whole.is_empty()).then(|| list(whole));
    content.iter().map(|content| format!(r#"{{"role":"assistant","content":{content}}}"#)).collect()
}

#[derive(Default)]
struct Block {
    /// The block's one key, unless it is text.
    kind: Option<String>,
    members: Draft,
    input: String,
}

impl Block {
    fn add(&mut self, kind: Key<'_>, content: Json<'_>) {
        match kind.name() {
            b"text" => return self.members.append("text", &content.source()),
            b"citation" => return self.members.append("citations", &list([content.source()])),
            b"toolUse" => self.input += &content.get("input").text(),
            _ if content.is_array() => self.members.append("content", &content.source()),
            _ => {}
        }
        self.kind = Some(kind.text().into());
        self.members.merge(content, &["input"]);
    }

    fn finish(self) -> Option<String> {
        let Self { kind, mut members, input } = self;
        let text = members.get("text");
        let citations = members.get("citations");
        Some(match kind.as_deref() {
            // The API refuses a blank text block.
            None if Index::default().parse(text.as_bytes()).unwrap_or_default().is_blank() => {
                return None;
            }
            None if citations.is_empty() => members.to_string(),
            None => format!(
                r#"{{"citationsContent":{{"content":[{{"text":{text}}}],"citations":{citations}}}}}"#
            ),
            Some("reasoningContent") if members.get("redactedContent").is_empty() => {
                members.append("text", r#""""#);
                format!(r#"{{"reasoningContent":{{"reasoningText":{members}}}}}"#)
            }
            Some(kind) => {
                if kind == "toolUse" {
                    members.set("input", as_object(&input));
                }
                format!("{{{}:{members}}}", quote(kind))
            }
        })
    }
}

pub(super) fn results(results: &[ToolResult<'_>]) -> Vec<String> {
    let blocks = results.iter().map(|(call, result)| {
        let (Ok(text) | Err(text)) = result;
        // Only some models take a status, so a success has none.
        let status = if result.is_err() { r#","status":"error""# } else { "" };
        let id = quote(call.id());
        let text = quote(text);
        format!(r#"{{"toolResult":{{"toolUseId":{id},"content":[{{"text":{text}}}]{status}}}}}"#)
    });
    vec![format!(r#"{{"role":"user","content":{}}}"#, list(blocks))]
}

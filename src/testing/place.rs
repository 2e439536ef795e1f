//! Finds where a model that follows a request to continue would begin.

use serde_json::Value;

/// What is left to write of `whole`, going by the conversation in a request's body.
pub(super) fn rest<'a>(whole: &'a str, body: &[u8]) -> &'a str {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let turns = ["messages", "input", "contents"].into_iter().find_map(|key| body[key].as_array());
    let is_own = |turn: &Value| turn["role"] == "assistant" || turn["role"] == "model";
    let rest = match turns.map_or(&[][..], Vec::as_slice) {
        [.., said] if is_own(said) => whole.strip_prefix(&text(said)),
        [.., said, asked] if is_own(said) => {
            let said = text(said);
            let asked = text(asked);
            let quote = asked.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
            let before = quote.and_then(|(quote, _)| said.trim_end().strip_suffix(quote));
            before.and_then(|before| whole.strip_prefix(before))
        }
        _ => None,
    };
    rest.unwrap_or(whole)
}

fn text(turn: &Value) -> String {
    let content = turn.get("content").unwrap_or(&turn["parts"]);
    let parts = content.as_array().into_iter().flatten().map(|part| &part["text"]);
    parts.chain([content]).filter_map(Value::as_str).collect()
}

//! The refusals that a repair can cure, by what they name. The lists are in [`Words::has`]'s form.

use crate::wire::words::Words;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// Reasoning that was signed, encrypted or stored elsewhere.
    ForeignReasoning,
    /// Claude thinks, and the tool turn that it is to go on with has no thinking.
    MissingThinking,
    MissingThoughtSignature,
    MissingReasoningContent,
    CallId,
    TokenLimitName,
    /// A field of a message, which is one of these names.
    Field(Vec<String>),
}

const MISSING: &str = "missing|must be passed|must be provided|must be present|must include|required|pass back|passed back";
const UNKNOWN: &str = "unsupported|not support|t support|unknown|unrecognized|unexpected|not permitted|not allowed|extra forbidden|additional propert|instead";
const NOT_VALID: &str = "invalid|not valid|corrupt|missing|required|verif|decrypt|mismatch|not match|modified|must contain|bound to|empty|malformed";
const BAD_FORM: &str = "too long|max length|maximum length|length of|length less|at most|pattern|regular expression|characters";

/// A refusal names something from each of its lists. The first row that matches counts.
const TABLE: &[(&[&str], Refusal)] = &[
    (&["thought signature", "missing"], Refusal::MissingThoughtSignature),
    (&["thinking", "must start with|must begin with|expected thinking"], Refusal::MissingThinking),
    (&["reasoning content", MISSING], Refusal::MissingReasoningContent),
    (&["signature", "thinking|thought|reasoning", NOT_VALID], Refusal::ForeignReasoning),
    (
        &["thinking block|redacted thinking|encrypted content|encrypted reasoning", NOT_VALID],
        Refusal::ForeignReasoning,
    ),
    (&["item", "rs$|reasoning", "not found|not exist|without its"], Refusal::ForeignReasoning),
    (&["tool call|tool use|call id|function call", "id$|ids$", BAD_FORM], Refusal::CallId),
    (&["max tokens|max completion tokens", UNKNOWN], Refusal::TokenLimitName),
];

/// `said` is in the server's own words, with its codes. `whole` may also quote the request.
pub(super) fn named(said: &str, whole: &str) -> Option<Refusal> {
    let (words, all_words) = (Words::new(said), Words::new(whole));
    let row = TABLE.iter().find(|(lists, _)| lists.iter().all(|list| words.has(list)));
    row.map(|(_, refusal)| refusal.clone()).or_else(|| {
        let names = whole
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|name| name.len() > 2);
        let is_of_a_message =
            all_words.has("messages|input$|role$|assistant|content$") && all_words.has(UNKNOWN);
        is_of_a_message.then(|| Refusal::Field(names.take(200).map(str::to_owned).collect()))
    })
}

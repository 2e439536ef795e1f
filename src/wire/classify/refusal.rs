//! What a repair needs to know of a refusal. Words are read only for the cures that add or rename
//! something, since no trial would find those. The lists are in [`Words::has`]'s form.

use crate::wire::words::Words;

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) cure: Option<Cure>,
    /// The field that it names in its structure, such as OpenAI's `param`, or nothing.
    pub(crate) field: String,
    /// Its message, and what a router passed on.
    pub(crate) said: String,
    pub(crate) blames: Blames,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cure {
    SignCalls,
    PadReasoning,
    RenameTokenLimit,
}

/// Which repairs are worth trying for a refusal that names no field or turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blames {
    /// A 400 or a 422.
    Anything,
    /// A 413, or a 404 from a router that has no route for them.
    Attachments,
    /// Any other, such as a failure that may pass.
    Nothing,
}

const MISSING: &str = "missing|must be passed|must be provided|must be present|must include|required|pass back|passed back";
const UNKNOWN: &str = "unsupported|not support|t support|unknown|unrecognized|unexpected|not permitted|not allowed|extra forbidden|additional propert|instead";

/// A refusal names something from both lists. The first row that matches counts.
const CURES: &[([&str; 2], Cure)] = &[
    (["thought signature", "missing"], Cure::SignCalls),
    (["reasoning content|reasoning text|content thinking", MISSING], Cure::PadReasoning),
    (["max tokens|max completion tokens", UNKNOWN], Cure::RenameTokenLimit),
];

/// `said` is in the server's own words, with its codes.
pub(super) fn cure(said: &str) -> Option<Cure> {
    let words = Words::new(said);
    CURES.iter().find(|(lists, _)| lists.iter().all(|list| words.has(list))).map(|(_, cure)| *cure)
}

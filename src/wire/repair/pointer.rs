//! Finds what a refusal points at, by the paths and ids in it and not by its words.

use memchr::memmem;

use crate::wire::{classify::Refusal, json::Json, turn_kind::parts};

/// What a refusal may name in the conversation.
pub(super) struct Pointer<'a> {
    /// The number of a turn, and the steps from there, as in `messages.1.content.0` or `input[3]`.
    path: Option<(usize, Vec<&'a str>)>,
    words: Vec<&'a str>,
}

impl<'a> Pointer<'a> {
    /// The conversation stands under `key`.
    pub(super) fn new(refusal: &'a Refusal, key: &str) -> Self {
        let words = refusal.said.split([' ', '\'', '"', '`', ',', '\\']).chain([&*refusal.field]);
        let words: Vec<_> = words.map(|word| word.trim_end_matches('.')).collect();
        let path = words.iter().find_map(|word| {
            let mut steps = names(word).skip_while(|step| *step != key).skip(1);
            Some((steps.next()?.parse().ok()?, steps.take(16).collect()))
        });
        Self { path, words }
    }

    /// The value that is meant, if it is in the `turn` that was sent with this `number`.
    pub(super) fn find<'t>(&self, turn: Json<'t>, number: usize) -> Option<Json<'t>> {
        let Some((meant, steps)) = &self.path else {
            let holders = parts(turn).chain(turn.get("tool_calls").items()).chain([turn]);
            // A short id could match an ordinary word by chance.
            let is_named = |id: &Json<'_>| {
                id.name().len() > 3 && self.words.iter().any(|word| word.as_bytes() == id.name())
            };
            return holders.flat_map(|holder| holder.pick(["id", "call_id"])).find(is_named);
        };
        // A step that leads nowhere, such as a part's type, is passed over.
        let follow = |at: Json<'t>, step: &&str| {
            step.parse().ok().and_then(|place| at.items().nth(place)).unwrap_or(at.get(step)).or(at)
        };
        (*meant == number).then(|| steps.iter().fold(turn, follow))
    }
}

/// Whether `refusal` names one of the `settings` beside the `turns`, which no repair would mend.
pub(super) fn is_about_a_setting(
    refusal: &Refusal,
    settings: Json<'_>,
    turns: &[u8],
    key: &str,
) -> bool {
    let is_in_the_turns = |name| memmem::find(turns, format!("\"{name}\"").as_bytes()).is_some();
    match names(&refusal.field).next() {
        Some(root) if settings.get(root).exists() => root != key,
        // A block of reasoning is called `thinking`, as the setting is.
        _ => fields(&refusal.said, settings)
            .any(|name| name != key && name != "thinking" && !is_in_the_turns(name)),
    }
}

/// The runs of letters, digits and underscores.
pub(super) fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|name| !name.is_empty())
}

/// The first step of each path in `text`, and each name there that is written as a field of `body`.
fn fields<'t>(text: &'t str, body: Json<'_>) -> impl Iterator<Item = &'t str> {
    text.split_whitespace().enumerate().filter_map(move |(place, word)| {
        let mut steps = names(word);
        let root = steps.next()?;
        let next = steps.next();
        let is_a_name = root.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        let has_an_index =
            next.is_some_and(|step| step.parse::<u32>().is_ok()) && !word.contains('-');
        let stands_out = place == 0
            || root.contains('_')
            || word.starts_with(['\'', '"', '`'])
            || word.ends_with(':');
        match next.filter(|next| body.at(&[root, next]).exists()) {
            // Such as `thinking.budget_tokens`, whose first step is a name in the conversation too.
            Some(next) => Some(next),
            None => {
                (is_a_name && has_an_index || stands_out && body.get(root).exists()).then_some(root)
            }
        }
    })
}

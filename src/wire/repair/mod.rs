//! Mends a conversation for one target that has refused it.
//!
//! [`Repairs`] says what to do, and leaves the conversation itself alone. So another target gets it
//! whole, and this one gets the same earlier turns at every later step.

mod call_ids;
mod reasoning;

use std::collections::BTreeSet;

pub(super) use self::reasoning::without_thinking;
use super::{
    Dialect,
    classify::Refusal,
    json::{
        Json,
        patch::{Change, Patch},
    },
    turn_kind::{TurnKind, is_assistant},
};

use crate::base::text;

/// The fields of a turn that say something, or hold it together.
const ESSENTIAL: &str = "role type id name content parts tool_calls tool_call_id function_call function custom \
    call_id arguments input output result namespace action actions operation tools audio images refusal prefix \
    encrypted_content summary signature is_error";

#[derive(Clone, Default)]
pub(crate) struct Repairs {
    /// The hashes of the turns that lose their reasoning.
    without_reasoning: BTreeSet<u64>,
    /// Thinking is off while the tool turn that is open has none.
    stops_thinking: bool,
    signs_calls: bool,
    pads_reasoning: bool,
    renamed_ids: BTreeSet<String>,
    /// The token limit's name in the request, and its new one.
    token_limit: Option<[&'static str; 2]>,
    dropped_fields: BTreeSet<String>,
}

#[derive(Clone, Copy)]
enum Step {
    DropEarlierReasoning,
    DropAllReasoning,
    StopThinking,
    SignCalls,
    PadReasoning,
    RenameIds,
    RenameTokenLimit,
    DropFields,
}

impl Repairs {
    /// These with the first further step against `refusal` that changes what is sent, and its name.
    pub(crate) fn extended(
        &self,
        refusal: &Refusal,
        body: &[u8],
        dialect: Dialect,
    ) -> Option<(Self, String)> {
        use Step::*;
        let steps: &[Step] = match refusal {
            Refusal::ForeignReasoning => &[DropEarlierReasoning, DropAllReasoning],
            Refusal::MissingThinking => &[StopThinking, DropAllReasoning],
            Refusal::MissingThoughtSignature => &[SignCalls],
            Refusal::MissingReasoningContent if dialect == Dialect::Chat => &[PadReasoning],
            Refusal::CallId => &[RenameIds],
            Refusal::TokenLimitName if dialect == Dialect::Chat && self.token_limit.is_none() => {
                &[RenameTokenLimit]
            }
            // Converse has a block for it, where the others have a field.
            Refusal::Field(names)
                if dialect == Dialect::Converse
                    && names.iter().any(|n| n.starts_with("reasoning")) =>
            {
                &[DropAllReasoning]
            }
            Refusal::Field(_) => &[DropFields],
            _ => &[],
        };
        let (sent, conversation) = (self.apply(body, dialect), Patch(body.to_vec()));
        steps.iter().find_map(|step| {
            let mut extended = self.clone();
            let done = conversation.read(|root| extended.add(*step, refusal, root, dialect))?;
            (extended.apply(body, dialect) != sent).then_some((extended, done))
        })
    }

    /// Returns what the step does, for the history.
    fn add(&mut self, step: Step, refusal: &Refusal, body: Json<'_>, dialect: Dialect) -> String {
        let turns: Vec<_> = body.get(dialect.wire().turns_key()).items().collect();
        let done = match step {
            Step::DropEarlierReasoning => {
                let is_the_models = |turn: &Json<'_>| TurnKind::of(*turn) == TurnKind::Assistant;
                let last = turns.iter().rposition(is_the_models).unwrap_or(0);
                let latest =
                    turns[..last].iter().rposition(|turn| !is_the_models(turn)).unwrap_or(0);
                self.without_reasoning
                    .extend(turns[..latest].iter().map(|turn| text::hash(None, turn.bytes())));
                "the reasoning of earlier turns was dropped"
            }
            Step::DropAllReasoning => {
                self.without_reasoning
                    .extend(turns.iter().map(|turn| text::hash(None, turn.bytes())));
                self.stops_thinking = true;
                "all reasoning was dropped"
            }
            Step::StopThinking => {
                self.stops_thinking = true;
                "thinking is off for this tool turn"
            }
            Step::SignCalls => {
                self.signs_calls = true;
                "calls without a thought signature got the placeholder"
            }
            Step::PadReasoning => {
                self.pads_reasoning = true;
                "turns without `reasoning_content` got a blank one"
            }
            Step::RenameIds => {
                self.renamed_ids.extend(turns.iter().flat_map(|turn| call_ids::of_calls(*turn)));
                "the ids of tool calls were renamed"
            }
            Step::RenameTokenLimit => {
                let (old, new) = ("max_tokens", "max_completion_tokens");
                self.token_limit =
                    Some(if body.get(old).exists() { [old, new] } else { [new, old] });
                "the token limit was renamed"
            }
            Step::DropFields => {
                let Refusal::Field(named) = refusal else { return String::new() };
                let objects =
                    turns.iter().flat_map(|turn| turn.get("tool_calls").items().chain([*turn]));
                let fields =
                    objects.flat_map(Json::members).map(|(key, value)| (key.text(), value));
                let may_go = |name: &str, value: Json<'_>| {
                    named.iter().any(|n| n == name)
                        && (!is_essential(name) || name == "refusal" && !value.exists())
                };
                self.dropped_fields.extend(
                    fields
                        .filter(|(name, value)| may_go(name, *value))
                        .map(|(name, _)| name.into()),
                );
                return format!(
                    "the fields {:?} were left out of its turns",
                    Vec::from_iter(&self.dropped_fields)
                );
            }
        };
        done.into()
    }

    /// The body as the target gets it.
    pub(crate) fn apply(&self, body: &[u8], dialect: Dialect) -> Vec<u8> {
        let (key, mut body) = (dialect.wire().turns_key(), Patch(body.to_vec()));
        if !self.without_reasoning.is_empty() {
            body.change(&[key, "*"], |turn| {
                match self.without_reasoning.contains(&text::hash(None, turn.bytes())) {
                    true => reasoning::without_any(turn),
                    false => Change::Keep,
                }
            });
        }
        if self.stops_thinking {
            reasoning::stop_thinking(&mut body, key);
        }
        if self.signs_calls {
            body.change(&[key, "*"], |turn| Change::by(turn, reasoning::sign_first_call));
        }
        if self.pads_reasoning {
            body.change(&[key, "*"], |turn| {
                match is_assistant(turn) && !turn.get("reasoning_content").is_set() {
                    // DeepSeek refuses an empty one.
                    true => Change::by(turn, |turn| _ = turn.set(&["reasoning_content"], r#"" ""#)),
                    false => Change::Keep,
                }
            });
        }
        if !self.renamed_ids.is_empty() {
            body.change(&[key, "*"], |turn| call_ids::rename(turn, &self.renamed_ids));
        }
        if let Some([old, new]) = self.token_limit
            && let Some(limit) = body.read(|root| root.get(new).or(root.get(old)).u64()).flatten()
        {
            body.remove(|root| root, old);
            body.set(&[new], &limit.to_string());
        }
        for field in &self.dropped_fields {
            let unless_it_says_something =
                |value: Json<'_>| Change::remove_if(!is_essential(field) || !value.exists());
            body.change(&[key, "*", field], unless_it_says_something);
            body.change(&[key, "*", "tool_calls", "*", field], unless_it_says_something);
        }
        body.0
    }
}

fn is_essential(field: &str) -> bool {
    ESSENTIAL.split(' ').any(|essential| essential == field)
}

//! Mends a conversation for one target that has refused it.
//!
//! A refusal costs nothing, so the provider is asked and its words are not read: each step of a
//! ladder is tried in turn. [`Repairs`] says what to do, and leaves the conversation itself alone. So
//! another target gets it whole, and this one gets the same earlier turns in every later call.

mod call_ids;
mod media;
mod pointer;
mod reasoning;

use std::{cell::RefCell, collections::BTreeSet};

use memchr::memmem;

use self::pointer::Pointer;
pub(super) use self::reasoning::without_thinking;
use super::{
    Dialect,
    classify::{Blames, Cure, Refusal},
    json::{
        Index, Json,
        patch::{Change, Patch},
    },
    turn_kind::TurnKind,
};
use crate::base::text;

/// The fields of a turn that carry its content or its structure, and are never dropped.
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
    /// The hashes of the attachments that are left out.
    without_attachments: BTreeSet<u64>,
}

/// Which repairs a call may make.
#[derive(Clone, Copy)]
pub(crate) struct Permitted {
    /// Repairs that drop nothing but reasoning.
    pub(crate) conversation: bool,
    pub(crate) media: bool,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Cure(Cure),
    DropEarlierReasoning,
    /// It also renames the calls.
    DropAllReasoning,
    /// Drops the fields that the refusal names, from this turn or else from all.
    DropFields(Option<Json<'a>>),
    /// Drops the attachments in this part of a turn, or else all of them.
    DropAttachments(Option<Json<'a>>),
}

impl Repairs {
    /// These repairs plus the next step for `refusal` that changes the body, and that step's
    /// description.
    pub(crate) fn extended(
        &self,
        refusal: &Refusal,
        body: &[u8],
        dialect: Dialect,
        permitted: Permitted,
    ) -> Option<(Self, String)> {
        let sent = self.apply(body, dialect);
        let mut index = Index::default();
        let mut sent_index = Index::default();
        let conversation = index.parse(body).ok()?;
        let pointer =
            pointer::find(refusal, sent_index.parse(&sent).ok()?, dialect.wire().turns_key());
        let mut first = None;
        for step in ladder(refusal, &pointer) {
            let is_media = matches!(step, Step::DropAttachments(_));
            if is_media && !permitted.media || !is_media && !permitted.conversation {
                continue;
            }
            let mut extended = self.clone();
            let done = extended.add(step, refusal, conversation, dialect);
            let repaired = extended.apply(body, dialect);
            // The step that changes what is pointed at comes before the others.
            let misses = match (&pointer, step) {
                (_, Step::Cure(_) | Step::DropFields(Some(_))) => false,
                (Pointer::Inside { part, .. }, _) => count(&repaired, *part) >= count(&sent, *part),
                _ => false,
            };
            if repaired != sent && !misses {
                return Some((extended, done));
            } else if repaired != sent {
                first = first.or(Some((extended, done)));
            }
        }
        first
    }

    /// Returns what the step does, for the history.
    fn add(
        &mut self,
        step: Step<'_>,
        refusal: &Refusal,
        body: Json<'_>,
        dialect: Dialect,
    ) -> String {
        let key = dialect.wire().turns_key();
        let turns: Vec<_> = body.get(key).items().collect();
        let hash = |json: &Json<'_>| text::hash(None, json.bytes());
        match step {
            Step::Cure(Cure::SignCalls) => {
                self.signs_calls = true;
                "calls without a thought signature got the placeholder".into()
            }
            Step::Cure(Cure::PadReasoning) => {
                self.pads_reasoning = true;
                "turns without reasoning got a blank in its place".into()
            }
            Step::Cure(Cure::RenameTokenLimit) => {
                let old = "max_tokens";
                let new = "max_completion_tokens";
                let names = if body.get(old).exists() { [old, new] } else { [new, old] };
                self.token_limit = self.token_limit.or((dialect == Dialect::Chat).then_some(names));
                "the token limit was renamed".into()
            }
            Step::DropEarlierReasoning => {
                let is_the_models = |turn: &Json<'_>| TurnKind::of(*turn) == TurnKind::Assistant;
                let last = turns.iter().rposition(is_the_models).unwrap_or(0);
                let latest =
                    turns[..last].iter().rposition(|turn| !is_the_models(turn)).unwrap_or(0);
                self.without_reasoning.extend(turns[..latest].iter().map(hash));
                "the reasoning of earlier turns was dropped".into()
            }
            Step::DropAllReasoning => {
                self.without_reasoning.extend(turns.iter().map(hash));
                self.stops_thinking = true;
                let calls = turns.iter().flat_map(|turn| call_ids::of_calls(*turn, dialect));
                self.renamed_ids.extend(calls.map(|(id, _)| id));
                "all reasoning was dropped, and the calls got new ids".into()
            }
            Step::DropFields(turn) => {
                let named: BTreeSet<_> =
                    pointer::names(&refusal.field).chain(pointer::names(&refusal.said)).collect();
                let turns = turn.map_or(turns, |turn| vec![turn]);
                let objects =
                    turns.iter().flat_map(|turn| turn.get("tool_calls").items().chain([*turn]));
                for (name, value) in objects.flat_map(Json::members) {
                    let name = name.text();
                    if named.contains(&*name)
                        && (!is_essential(&name) || name == "refusal" && !value.exists())
                    {
                        self.dropped_fields.insert(name.into());
                    }
                }
                format!(
                    "the fields {:?} were left out of its turns",
                    Vec::from_iter(&self.dropped_fields)
                )
            }
            Step::DropAttachments(within) => {
                let found = RefCell::new(Vec::new());
                media::each(&mut Patch::of(body), key, |part, kind, turn| {
                    if within.is_none_or(|within| count(within.bytes(), part) > 0) {
                        found.borrow_mut().push((hash(&part), format!("{kind} in {key}[{turn}]")));
                    }
                    false
                });
                let (hashes, names): (Vec<_>, Vec<_>) = found.into_inner().into_iter().unzip();
                self.without_attachments.extend(hashes);
                format!("attachments were left out: {}", names.join(", "))
            }
        }
    }

    /// The body as the target gets it.
    pub(crate) fn apply(&self, body: &[u8], dialect: Dialect) -> Vec<u8> {
        let key = dialect.wire().turns_key();
        let mut body = Patch(body.to_vec());
        // This goes first, since it knows a turn by the hash of its bytes.
        if !self.without_reasoning.is_empty() {
            body.change(&[key, "*"], |turn| {
                match self.without_reasoning.contains(&text::hash(None, turn.bytes())) {
                    true => reasoning::without_any(turn, dialect),
                    false => Change::Keep,
                }
            });
        }
        if !self.without_attachments.is_empty() {
            media::leave_out(&mut body, key, &self.without_attachments);
        }
        if self.pads_reasoning {
            reasoning::pad(&mut body, dialect);
        }
        if self.stops_thinking {
            reasoning::stop_thinking(&mut body, key);
        }
        if self.signs_calls {
            reasoning::sign(&mut body, dialect);
        }
        if !self.renamed_ids.is_empty() {
            call_ids::rename(&mut body, dialect, &self.renamed_ids);
        }
        if let Some([old, new]) = self.token_limit
            && let Some(limit) = body.read(|root| root.get(new).or(root.get(old)).u64()).flatten()
        {
            body.remove(&[old]);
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

/// The steps to try against `refusal`, in order.
fn ladder<'a>(refusal: &Refusal, pointer: &Pointer<'a>) -> Vec<Step<'a>> {
    use Step::{DropAllReasoning, DropAttachments, DropEarlierReasoning, DropFields};
    let general = [DropEarlierReasoning, DropAllReasoning, DropFields(None)];
    let mut steps = Vec::from_iter(refusal.cure.map(Step::Cure));
    match (pointer, refusal.blames) {
        (&Pointer::Inside { turn, part }, _) => {
            steps.push(DropFields(Some(turn)));
            steps.extend(general);
            steps.extend([DropAttachments(Some(part)), DropAttachments(None)]);
        }
        (Pointer::Nowhere, Blames::Anything) => {
            steps.extend(general);
            steps.push(DropAttachments(None));
        }
        (Pointer::Nowhere, Blames::Attachments) => steps.push(DropAttachments(None)),
        (Pointer::Nowhere, Blames::Nothing) | (Pointer::Outside, _) => {}
    }
    steps
}

/// How often `json` stands in `body`.
fn count(body: &[u8], json: Json<'_>) -> usize {
    memmem::find_iter(body, json.bytes()).count()
}

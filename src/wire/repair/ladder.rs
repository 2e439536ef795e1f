//! Chooses the next repair for a refusal, by what that points at.

use std::{collections::BTreeSet, ops::Range};

use memchr::memmem;

use super::{
    apply::{Repairs, has_valid_thinking},
    conversation::{Conversation, Turn},
    pieces::{Kind, Piece},
};
use crate::wire::{
    classify::{Blames, Cure, Refusal},
    json::{Index, Json},
    turn_kind::{TurnKind, is_tool_result, parts},
    words::Words,
};

/// Which repairs a call may make now.
#[derive(Clone, Copy)]
pub(crate) struct Permitted {
    /// Repairs that drop nothing but reasoning.
    pub(crate) conversation: bool,
    pub(crate) media: bool,
    /// It has made none at this target.
    pub(crate) is_first: bool,
    /// How many bytes at the end of the turns are our own feedback, and not the caller's.
    pub(crate) feedback: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Fields,
    EarlierReasoning,
    AllReasoning,
    Ids,
    OneAttachment,
    AllAttachments,
}

/// A piece that has not been changed yet.
struct Found {
    kind: Kind,
    key: u64,
    turn: usize,
    is_pointed_at: bool,
    is_in_a_result: bool,
    name: Box<str>,
}

/// What one pass over the turns shows.
#[derive(Default)]
struct Survey {
    found: Vec<Found>,
    points_at_a_turn: bool,
    points_at_an_id: bool,
    /// There is an id that many providers refuse.
    has_an_odd_id: bool,
    /// The first turn of the model's latest run of them.
    latest_answer: usize,
    /// The caller passes reasoning back.
    has_reasoning: bool,
    /// The latest run of the user's turns.
    latest_message: Range<usize>,
    /// The latest turn in which the user says or shows anything, perhaps beside a tool's result.
    latest_user_content: usize,
}

impl Repairs {
    /// Takes the next step for `refusal`, and describes it for the history. `None` if no step is left.
    pub(crate) fn extend(
        &mut self,
        refusal: &Refusal,
        conversation: &Conversation<'_>,
        permitted: Permitted,
    ) -> Option<String> {
        use Step::*;

        let key = conversation.dialect.wire().turns_key();
        let (mut index, settings) = (Index::default(), conversation.settings());
        let settings = index.parse(&settings).ok()?;
        if let Some(done) = refusal
            .cure
            .filter(|_| permitted.conversation)
            .and_then(|cure| self.cure(cure, settings))
        {
            return Some(done.into());
        } else if refusal.cure == Some(Cure::RenameTokenLimit) {
            return None;
        }

        let survey = self.survey(refusal, conversation, permitted);
        let turns = &conversation.body[conversation.turns.clone()];
        let blames = match survey.points_at_a_turn {
            true => Blames::Anything,
            false if is_about_a_setting(refusal, settings, turns, key) => return None,
            false => refusal.blames,
        };
        let may_mend = permitted.conversation && blames == Blames::Anything;
        let words = Words::new(&refusal.said);
        // If the caller passes thinking back, a turn can lack it only by an earlier step: we dropped it,
        // or had turned it off when that turn was written.
        let misses_thinking = survey.has_reasoning
            && words.has("thinking")
            && !words.has("signature|budget|temperature|support");
        if may_mend && misses_thinking && !self.stops_thinking && has_valid_thinking(settings) {
            self.stops_thinking = true;
            return Some("thinking is off for the rest of this tool turn".into());
        }

        let blames_an_id = survey.points_at_an_id
            || words.has("call id|use id")
            || survey.has_an_odd_id && !survey.points_at_a_turn;
        let mut ladder = match may_mend {
            true if blames_an_id => vec![Fields, Ids, EarlierReasoning, AllReasoning],
            true => vec![Fields, EarlierReasoning, AllReasoning, Ids],
            false => Vec::new(),
        };
        if permitted.media && blames != Blames::Nothing {
            // One at a time, many attachments would take as many requests.
            if permitted.is_first || !self.kinds.contains(&Kind::Attachment) {
                ladder.push(OneAttachment);
            }
            ladder.push(AllAttachments);
        }
        let named: BTreeSet<_> = names(&refusal.field).chain(names(&refusal.said)).collect();
        let changed_by = |step| {
            survey.found.iter().filter({
                let (survey, named) = (&survey, &named);
                move |found| survey.is_changed_by(step, found, named)
            })
        };
        ladder.retain(|step| changed_by(*step).next().is_some());
        // The step that changes what is pointed at comes before the others.
        let step = ladder
            .into_iter()
            .min_by_key(|step| !changed_by(*step).any(|found| found.is_pointed_at))?;

        self.changed.extend(changed_by(step).map(|found| found.key));
        self.kinds.extend(changed_by(step).map(|found| found.kind));
        let list = |name: &dyn Fn(&Found) -> String| {
            Vec::from_iter(BTreeSet::from_iter(changed_by(step).map(name))).join(", ")
        };
        Some(match step {
            Fields => format!(
                "fields were left out of its turns: {}",
                list(&|found| found.name.to_string())
            ),
            EarlierReasoning => "the reasoning of earlier turns was dropped".into(),
            AllReasoning => "all reasoning was dropped".into(),
            Ids => "its ids were replaced".into(),
            OneAttachment | AllAttachments => {
                format!(
                    "attachments were left out: {}",
                    list(&|found| format!("{} in {key}[{}]", found.name, found.turn))
                )
            }
        })
    }

    /// Takes the step that a refusal names, unless it has been taken.
    fn cure(&mut self, cure: Cure, settings: Json<'_>) -> Option<&'static str> {
        let (is_taken, done) = match cure {
            Cure::SignCalls => {
                (&mut self.signs_calls, "calls without a thought signature got the placeholder")
            }
            Cure::PadReasoning => {
                (&mut self.pads_reasoning, "turns without reasoning got a blank in its place")
            }
            Cure::RenameTokenLimit => {
                let [old, new] = ["max_tokens", "max_completion_tokens"];
                let names = [[old, new], [new, old]]
                    .into_iter()
                    .find(|[from, _]| settings.get(from).exists());
                self.token_limit = Some(names.filter(|_| self.token_limit.is_none())?);
                return Some("the token limit was renamed");
            }
        };
        (!std::mem::replace(is_taken, true)).then_some(done)
    }

    fn survey(
        &self,
        refusal: &Refusal,
        conversation: &Conversation<'_>,
        permitted: Permitted,
    ) -> Survey {
        let pointer = Pointer::new(refusal, conversation.dialect.wire().turns_key());
        let mut survey = Survey::default();
        let mut previous = TurnKind::System;
        let mut sent = 0;
        let mut follows_reasoning = false;
        conversation.each_turn(
            |kind| permitted.media || kind != Kind::Attachment,
            |turn| {
                survey.has_reasoning |=
                    turn.pieces.iter().any(|piece| piece.kind == Kind::Reasoning);
                if self.removes(&turn) {
                    return;
                }
                let Turn { json, number, start, kind, pieces } = turn;
                if kind == TurnKind::Assistant && previous != kind {
                    survey.latest_answer = number;
                }
                let is_the_callers = start + permitted.feedback < conversation.turns.end;
                if is_the_callers && kind == TurnKind::User {
                    let first = if previous == kind { survey.latest_message.start } else { number };
                    survey.latest_message = first..number + 1;
                } else if is_the_callers
                    && json.get("role").name() == b"user"
                    && !parts(json).all(is_tool_result)
                {
                    survey.latest_user_content = number;
                }
                follows_reasoning = kind == TurnKind::Assistant
                    && (follows_reasoning || json.get("type").name() == b"reasoning");

                let meant =
                    pointer.find(json, sent).filter(|_| !survey.points_at_a_turn).map(Json::span);
                survey.points_at_a_turn |= meant.is_some();
                for piece in pieces.iter().filter(|piece| !self.changes(piece)) {
                    survey.add(piece, number, meant.as_ref(), follows_reasoning);
                }
                previous = kind;
                sent += 1;
            },
        );
        survey
    }
}

impl Survey {
    /// `meant` is the part of the piece's turn that the refusal points at.
    fn add(
        &mut self,
        piece: &Piece<'_>,
        turn: usize,
        meant: Option<&Range<usize>>,
        follows_reasoning: bool,
    ) {
        let Piece { kind, key, value, name, is_in_a_result, .. } = *piece;
        let span = value.span();
        let is_pointed_at =
            meant.is_some_and(|meant| meant.start < span.end && span.start < meant.end);
        let is_usual = |id: &[u8]| {
            id.len() <= 40 && id.iter().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(c))
        };
        if matches!(kind, Kind::CallId | Kind::ItemId) {
            self.points_at_an_id |= meant == Some(&span);
            self.has_an_odd_id |= !is_usual(value.name());
        }
        // Reasoning is refused without the ids of the items that follow it, so those go with it.
        if kind != Kind::ItemId || !follows_reasoning || is_pointed_at {
            let name = String::from_utf8_lossy(name).into();
            self.found.push(Found { kind, key, turn, is_pointed_at, is_in_a_result, name });
        }
    }

    /// `named` has the words of the refusal.
    fn is_changed_by(&self, step: Step, found: &Found, named: &BTreeSet<&str>) -> bool {
        match found.kind {
            Kind::Field => step == Step::Fields && named.contains(&*found.name),
            Kind::Reasoning => {
                step == Step::AllReasoning
                    || step == Step::EarlierReasoning && found.turn < self.latest_answer
            }
            Kind::CallId | Kind::ItemId => step == Step::Ids,
            Kind::Attachment => {
                let is_asked_about = self.latest_message.contains(&found.turn)
                    || found.turn == self.latest_user_content
                        && found.turn >= self.latest_message.end;
                (found.is_in_a_result || !is_asked_about)
                    && (step == Step::AllAttachments
                        || step == Step::OneAttachment && found.is_pointed_at)
            }
        }
    }
}

// Finds what a refusal points at, by the paths and ids in it and not by its words.

/// What a refusal may name in the conversation.
struct Pointer<'a> {
    /// The number of a turn, and the steps from there, as in `messages.1.content.0` or `input[3]`.
    path: Option<(usize, Vec<&'a str>)>,
    words: Vec<&'a str>,
}

impl<'a> Pointer<'a> {
    /// The conversation stands under `key`.
    fn new(refusal: &'a Refusal, key: &str) -> Self {
        let words = refusal.said.split([' ', '\'', '"', '`', ',', '\\']).chain([&*refusal.field]);
        let words: Vec<_> = words.map(|word| word.trim_end_matches('.')).collect();
        let path = words.iter().find_map(|word| {
            let mut steps = names(word).skip_while(|step| *step != key).skip(1);
            Some((steps.next()?.parse().ok()?, steps.take(16).collect()))
        });
        Self { path, words }
    }

    /// The value that is meant, if it is in the `turn` that was sent with this `number`.
    fn find<'t>(&self, turn: Json<'t>, number: usize) -> Option<Json<'t>> {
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
fn is_about_a_setting(refusal: &Refusal, settings: Json<'_>, turns: &[u8], key: &str) -> bool {
    let is_in_the_turns = |name| memmem::find(turns, format!("\"{name}\"").as_bytes()).is_some();
    match names(&refusal.field).next() {
        Some(root) if settings.get(root).exists() => root != key,
        // A block of reasoning is called `thinking`, as the setting is.
        _ => fields(&refusal.said, settings)
            .any(|name| name != key && name != "thinking" && !is_in_the_turns(name)),
    }
}

/// The runs of letters, digits and underscores.
fn names(text: &str) -> impl Iterator<Item = &str> {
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

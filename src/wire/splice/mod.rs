//! Joins a broken stream and its continuations into one that is valid in its dialect.
//!
//! The first attempt reaches the caller untouched, and the splicer only takes notes. Of a
//! continuation, text is rewritten into the first attempt's stream as it arrives. All else waits
//! for a proper ending, so that a second break leaves nothing half delivered.

mod seam;

use serde_json::Value;

pub(crate) use self::seam::AFTER_QUOTE;
use self::seam::{Anchor, QUOTED_CHARS, Seam, State, reads_as_finished};
use super::{
    Answer, Dialect, ErrorKind, Event, Failure, FinishReason,
    dialect::jobs::Splice,
    framing::Output,
    json::{Index, Json},
    parser::Frame,
};

const OTHER_OUTPUT: &str =
    "it has output other than text, such as a server-side tool's or a second choice";
const REFUSAL: &str = "the model declined";
const HALF_A_CHARACTER: &str = "it broke off between the two halves of a character";
const NO_ANCHOR: &str = "it repeats itself so much that no place in it can be named";
const NO_SEAM: &str = "the continuation does not go on from the delivered text";

#[derive(Default)]
pub(crate) struct Splicer {
    dialect: Box<dyn Splice>,
    out: Output,
    /// The request's own prefill, and from `start` on all the text that the caller has.
    text: String,
    start: usize,
    usage: UsageSum,
    obstacle: Option<&'static str>,
    /// Bytes kept for delivered frames other than text.
    notes: usize,
    ends_in_half_a_character: bool,
    /// Some attempt began a tool call, so the answer is not whole without one.
    tool_begun: bool,
    /// How many continuations in a row did not go on from the text.
    misses: u32,
    continuation: Option<Continuation>,
}

#[derive(Default)]
struct Continuation {
    seam: Seam,
    /// The continuation's own reasoning. It is passed on only with a tool call, which may need its
    /// signature.
    reasoning: Vec<HeldFrame>,
    /// Everything from the first tool call or ending on.
    tail: Vec<HeldFrame>,
    has_tool: bool,
    /// An earlier attempt had begun a tool call.
    was_in_tool: bool,
    size: usize,
}

struct HeldFrame {
    json: Vec<u8>,
    events: Vec<Event>,
}

impl Splicer {
    pub(crate) fn new(dialect: Dialect, prefill: &str) -> Self {
        let dialect = dialect.wire().splice();
        Self { dialect, text: prefill.to_owned(), start: prefill.len(), ..Self::default() }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text[self.start..]
    }

    /// Bytes held, roughly.
    pub(crate) fn size(&self) -> usize {
        let held = self.continuation.as_ref().map_or(0, |state| state.size + state.seam.held.len());
        self.text().len() + self.notes + held + self.out.len()
    }

    pub(crate) fn is_continuing(&self) -> bool {
        self.continuation.is_some()
    }

    /// Why a continuation could not be spliced in faithfully, if it could not.
    pub(crate) fn obstacle(&self, prefill: bool) -> Option<&'static str> {
        let no_anchor = || !prefill && !self.text().trim().is_empty() && self.anchor().is_none();
        (self.obstacle.or_else(|| self.dialect.obstacle()))
            .or(self.ends_in_half_a_character.then_some(HALF_A_CHARACTER))
            .or_else(|| no_anchor().then_some(NO_ANCHOR))
    }

    fn anchor(&self) -> Option<Anchor> {
        let quoted = if self.misses == 0 { QUOTED_CHARS } else { 3 * QUOTED_CHARS };
        Anchor::of(&self.text, self.start, quoted).filter(|_| !self.text().trim().is_empty())
    }

    /// The last words of the text, with which a continuation is asked to begin. If the model
    /// did not repeat them, it is asked for the whole text, and after that for a longer quote.
    pub(crate) fn quote(&self) -> Option<String> {
        Some(self.anchor().filter(|_| self.misses.is_multiple_of(2))?.quote)
    }

    pub(crate) fn expect_tool(&mut self) {
        self.tool_begun = true;
    }

    pub(crate) fn has_missed(&self) -> bool {
        self.misses > 0
    }

    pub(crate) fn turn_member(&self) -> Option<(&'static str, &str)> {
        self.dialect.turn_member()
    }

    /// Takes note of any frame of any attempt, delivered or not.
    pub(crate) fn observe(&mut self, frame: Frame<'_>) {
        self.usage.note(self.dialect.usage(frame.json));
        self.tool_begun |= frame.marks.tool;
        if frame.marks.other && !frame.marks.tool {
            self.obstacle = Some(OTHER_OUTPUT);
        }
    }

    /// Takes note of a frame of the first attempt that the caller gets.
    pub(crate) fn delivered(&mut self, frame: Frame<'_>, events: &[Event]) {
        self.out.follow(frame.raw, frame.layout);
        self.ends_in_half_a_character = frame.ends_in_half_a_character;
        let before = self.text.len();
        self.notes += if events.is_empty() { frame.json.bytes().len() } else { 0 };
        for event in events {
            match event {
                Event::Text(text) => self.text.push_str(text),
                Event::Refusal(_) => self.obstacle = Some(REFUSAL),
                _ => {}
            }
        }
        self.dialect.delivered(frame.json, &self.text[before..]);
    }

    /// Starts on a continuation, and forgets what the last one held back.
    pub(crate) fn begin_continuation(&mut self, prefill: bool) {
        self.usage.next_attempt();
        let seam = Seam::new(if prefill { None } else { self.anchor() }, self.start);
        let was_in_tool = self.tool_begun;
        self.continuation = Some(Continuation { seam, was_in_tool, ..Continuation::default() });
    }

    /// Takes a frame of the continuation. What the caller may have now goes to `ready` and
    /// [`take`](Self::take).
    pub(crate) fn feed(
        &mut self,
        frame: Frame<'_>,
        events: &[Event],
        ready: &mut impl Extend<Event>,
    ) -> Result<(), Failure> {
        let (Frame { json, marks, .. }, Some(state)) = (frame, &mut self.continuation) else {
            return Ok(());
        };
        if events.iter().any(|event| matches!(event, Event::Refusal(_))) {
            return Err(Failure::new(ErrorKind::ContentFilter, "the model declined to go on"));
        } else if !json.exists() {
            return Ok(());
        } else if !self.out.fits(frame.layout) {
            return Err(Failure::new(
                ErrorKind::CannotResume,
                "the continuation is not a stream of the same form",
            ));
        }
        state.has_tool |= marks.tool;
        let mut hold = |events: Vec<Event>| {
            state.size +=
                json.bytes().len() + size_of::<HeldFrame>() + events.len() * Answer::EVENT_SIZE;
            HeldFrame { json: json.bytes().to_vec(), events }
        };
        if marks.tool || marks.other || marks.ending || !state.tail.is_empty() {
            state.tail.push(hold(events.to_vec()));
            return Ok(());
        }
        if marks.reasoning {
            let reasoning = events.iter().filter(|event| matches!(event, Event::Reasoning(_)));
            state.reasoning.push(hold(reasoning.cloned().collect()));
        }
        for event in events {
            if let (Event::Text(piece), Some(state)) = (event, &mut self.continuation) {
                let text = state.seam.push(&self.text, piece);
                if state.seam.state == State::Lost && !state.was_in_tool {
                    return Err(self.miss(NO_SEAM));
                }
                self.emit(text, ready);
            }
        }
        if !marks.reasoning {
            self.notes += if events.is_empty() { json.bytes().len() } else { 0 };
            self.dialect.carry(json, &mut self.out);
        }
        Ok(())
    }

    /// The continuation's events that wait for its ending.
    pub(crate) fn held_events(&self) -> impl Iterator<Item = &Event> {
        self.continuation.iter().flat_map(|state| &state.tail).flat_map(|held| &held.events)
    }

    /// The continuation has ended properly: writes what was held, and the ending.
    pub(crate) fn finish(
        &mut self,
        ready: &mut impl Extend<Event>,
        reason: &FinishReason,
        max_held: usize,
    ) -> Result<(), Failure> {
        let Some(state) = &mut self.continuation else { return Ok(()) };
        let reasoning =
            if state.has_tool { std::mem::take(&mut state.reasoning) } else { Vec::new() };
        let mut tail = std::mem::take(&mut state.tail);

        // The seam is settled first, since nothing may be written for an attempt that fails.
        let delivered = self.text.len();
        for event in tail.iter_mut().flat_map(|held| &mut held.events) {
            if let (Event::Text(piece), false) = (event, state.seam.is_open()) {
                let new = state.seam.push(&self.text, &std::mem::take(piece));
                self.text += &new;
            }
        }
        let last = state.seam.finish(&self.text);
        self.text += &last;
        let left_a_fence = state.seam.left_a_fence(&self.text);
        let flaw = self.flaw(reason);
        let text = self.text.split_off(delivered);
        if left_a_fence && *reason == FinishReason::Stop {
            // The caller has it, so no further attempt can mend that.
            let message = "the continuation closed a code fence that the answer never opened";
            return Err(Failure::new(ErrorKind::CannotResume, message));
        } else if let Some(flaw) = flaw {
            return Err(self.miss(flaw));
        }
        self.emit(text, ready);

        let mut index = Index::default();
        for HeldFrame { json, events } in reasoning.into_iter().chain(tail) {
            let has_tool = events.iter().any(|event| matches!(event, Event::ToolCall(_)));
            for event in events {
                match event {
                    Event::Text(text) => self.emit(text, ready),
                    event => ready.extend([event]),
                }
            }
            let before = self.out.len();
            self.dialect.carry(index.parse(&json).unwrap_or_default(), &mut self.out);
            if has_tool && self.out.len() == before {
                let message = "the continuation has a tool call in a form that cannot be passed on";
                return Err(Failure::new(ErrorKind::CannotResume, message));
            } else if self.out.len() > max_held {
                return Err(Failure::too_much_held(max_held));
            }
        }
        self.dialect.end(self.usage.total().as_deref(), &mut self.out);
        self.out.close();
        Ok(())
    }

    /// Why the text, with a continuation that has ended for this reason, is not a whole answer.
    fn flaw(&self, reason: &FinishReason) -> Option<&'static str> {
        let Continuation { seam, has_tool, was_in_tool, .. } = self.continuation.as_ref()?;
        let is_cut_short = !matches!(reason, FinishReason::Stop | FinishReason::ToolCalls);
        match seam.state {
            // A filtered answer ends here, and its finish reason tells the caller.
            _ if *reason == FinishReason::ContentFilter => None,
            _ if self.tool_begun && !has_tool => Some("the continuation drops a tool call"),
            // Whatever came before a tool call was whole.
            State::Lost if !was_in_tool => Some(NO_SEAM),
            State::Joined => None,
            _ if *has_tool || !is_cut_short && reads_as_finished(&self.text) => None,
            _ => Some("the continuation adds nothing to an unfinished text"),
        }
    }

    fn miss(&mut self, flaw: &'static str) -> Failure {
        self.misses = self.misses.saturating_add(1);
        Failure::new(ErrorKind::BadSample, flaw)
    }

    /// The bytes written since the last call.
    pub(crate) fn take(&mut self) -> Vec<u8> {
        self.out.take()
    }

    fn emit(&mut self, text: String, ready: &mut impl Extend<Event>) {
        if !text.is_empty() {
            self.dialect.text(&text, &mut self.out);
            self.text.push_str(&text);
            self.misses = 0;
            ready.extend([Event::Text(text)]);
        }
    }
}

/// Adds up the attempts' usage objects, whatever counts they hold.
#[derive(Default)]
struct UsageSum {
    earlier: Value,
    /// This attempt's first and latest report. Reports are running totals, but the latest may
    /// leave out what the first said.
    reports: [Vec<u8>; 2],
}

impl UsageSum {
    fn note(&mut self, usage: Json<'_>) {
        if usage.is_object() {
            let report = &mut self.reports[usize::from(!self.reports[0].is_empty())];
            usage.bytes().clone_into(report);
        }
    }

    fn next_attempt(&mut self) {
        let [first, latest] = std::mem::take(&mut self.reports);
        let mut attempt = serde_json::from_slice(&first).unwrap_or_default();
        merge(&mut attempt, serde_json::from_slice(&latest).unwrap_or_default(), false);
        merge(&mut self.earlier, attempt, true);
    }

    fn total(&mut self) -> Option<String> {
        self.next_attempt();
        self.earlier.is_object().then(|| self.earlier.to_string())
    }
}

fn merge(into: &mut Value, from: Value, add: bool) {
    match (into, from) {
        (_, Value::Null) => {}
        (Value::Object(into), Value::Object(from)) => {
            for (key, value) in from {
                merge(into.entry(key).or_insert(Value::Null), value, add);
            }
        }
        (into, from) => {
            *into = match (into.as_u64().zip(from.as_u64()), into.as_f64().zip(from.as_f64())) {
                (Some((a, b)), _) if add => a.saturating_add(b).into(),
                (_, Some((a, b))) if add => (a + b).into(),
                _ => from,
            }
        }
    }
}

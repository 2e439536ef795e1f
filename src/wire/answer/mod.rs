//! The state of one attempt's answer, which the dialects update as they decode it.

mod tools;

use std::collections::BTreeMap;

use self::tools::Tools;
pub(super) use self::tools::{Fragment, Part, PartialArguments};
use super::{ErrorKind, Event, Failure, FinishReason, json::Json, reply::Identity, words::Words};
use crate::base::{text, usage::Usage};

/// What one frame held.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Marks {
    /// Any sign that the model is at work. A run of blanks is none.
    pub(crate) progress: bool,
    /// How many bytes of text that was.
    pub(crate) text_bytes: u32,
    /// Output that a caller could show: not blank, and not a tool call.
    pub(crate) visible: bool,
    pub(crate) tool: bool,
    /// Part of a reasoning block.
    pub(crate) reasoning: bool,
    /// Output that has no event.
    pub(crate) other: bool,
    /// A finish reason or an end marker.
    pub(crate) ending: bool,
}

/// The type of a block, in the dialects whose later frames do not repeat it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Block {
    #[default]
    Text,
    Reasoning,
    Tool,
    /// Code for the server to run, whose result is still due.
    Code,
    Other,
}

#[derive(Default)]
pub(crate) struct Answer {
    /// The current frame's events. Filled only while `collect` is set, since they allocate.
    pub(crate) events: Vec<Event>,
    pub(crate) collect: bool,
    pub(crate) marks: Marks,
    pub(crate) usage: Option<Usage>,
    /// A tool call or a reasoning block is open, so long silences are normal.
    pub(crate) block_open: bool,
    /// The end marker has come, or the whole of a plain body.
    pub(crate) ended: bool,
    pub(crate) has_other_output: bool,
    /// There is output that may be that of a tool which acts on the outside world.
    pub(super) may_have_acted: bool,
    pub(crate) identity: Identity,
    /// The block that was opened last.
    pub(super) block: Block,
    pub(super) failure: Option<Box<Failure>>,
    /// The request asked for a stream.
    pub(super) streamed: bool,
    pub(super) has_text: bool,
    pub(super) has_reasoning: bool,
    /// Output has followed a finish reason.
    pub(super) went_on: bool,
    has_visible: bool,
    /// The last piece of text or reasoning was not blank.
    was_solid: bool,
    /// The escape of a character's first half, whose second is due in the next frame.
    pub(super) half_character: Option<[u8; 6]>,
    reason: Option<FinishReason>,
    /// Boxed, as `failure` is, to keep small what every event touches.
    tools: Option<Box<Tools>>,
    choices: Choices,
    /// The arguments of a call that is being streamed by paths.
    pub(super) partial: Option<Box<PartialArguments>>,
    /// A finish reason said that there are tool calls.
    announced_call: bool,
    /// There is output without an event, which may be a tool call.
    may_have_call: bool,
    /// The most that the parsed form may take, in bytes.
    limit: usize,
}

impl Answer {
    /// What an event takes beside its text: once in a queue, and once in a reply.
    pub(crate) const EVENT_SIZE: usize = 2 * size_of::<Event>();

    pub(super) fn new(streamed: bool, choices: u64, limit: usize) -> Self {
        let mut answer = Self { collect: true, streamed, limit, ..Self::default() };
        answer.choices.expected = choices.max(1);
        answer
    }

    /// Makes what follows belong to the choice with this index.
    pub(super) fn choose(&mut self, index: u64) {
        if index == 0 || self.has_room() {
            self.choices.current = index;
        }
    }

    /// Whether the parsed form may grow. If not, the frame fails.
    pub(super) fn has_room(&mut self) -> bool {
        let partial = self.partial.as_ref().map_or(0, |partial| partial.size);
        let size = self.events.len() * Self::EVENT_SIZE
            + self.tools_size()
            + self.choices.size()
            + partial;
        if size > self.limit && self.failure.is_none() {
            self.failure = Some(Box::new(Failure::too_much_held(self.limit)));
        }
        size <= self.limit
    }

    fn tools_size(&self) -> usize {
        self.tools.as_ref().map_or(0, |tools| tools.size())
    }

    fn has_tool_call(&self) -> bool {
        self.tools_size() > 0
    }

    pub(super) fn text(&mut self, text: Json<'_>) {
        self.has_text |= self.output(text, Event::Text);
    }

    pub(super) fn refusal(&mut self, text: Json<'_>) {
        self.has_text |= self.output(text, Event::Refusal);
    }

    #[inline]
    pub(super) fn reasoning(&mut self, text: Json<'_>) {
        if self.output(text, Event::Reasoning) {
            self.has_reasoning = true;
            self.marks.reasoning = true;
            self.block_open = true;
        }
    }

    /// Part of a reasoning block that has no text: a signature, encrypted data, or the block's frame.
    pub(super) fn hidden_reasoning(&mut self, is_progress: bool) {
        self.marks.reasoning = true;
        self.block_open = true;
        self.marks.progress |= is_progress;
    }

    /// The end of the block that was opened last.
    #[inline]
    pub(super) fn close_block(&mut self) {
        self.marks.reasoning = self.block == Block::Reasoning;
        self.block = Block::Text;
        self.block_open = false;
    }

    /// Output of a type that has no event.
    pub(super) fn other(&mut self) {
        self.may_have_acted = true;
        self.harmless_other();
    }

    /// The same, where the type is called `kind`.
    pub(super) fn other_named(&mut self, kind: Json<'_>) {
        self.may_have_acted |= !super::tools::is_harmless(&kind.text());
        self.harmless_other();
    }

    /// Output without an event that is known not to act on the outside world, or that continues earlier output.
    pub(super) fn harmless_other(&mut self) {
        self.reopen();
        self.marks.progress = true;
        self.marks.visible = true;
        self.may_have_call = true;
        self.marks.other = true;
        self.block_open = true;
        self.has_other_output = true;
    }

    pub(super) fn tool_call(&mut self, fragment: Fragment<'_>) {
        let given = fragment.arguments;
        let arguments = if given.is_object() { given.source() } else { given.text() };
        self.tool_call_with(&fragment, &arguments);
    }

    pub(super) fn tool_call_with(&mut self, fragment: &Fragment<'_>, arguments: &str) {
        if self.choices.current != 0 {
            return self.other();
        } else if !self.has_room() {
            return;
        }
        let calls = self.tools_size();
        let Some(call) = self.tools.get_or_insert_default().add(fragment, arguments) else {
            return;
        };
        self.reopen();
        self.marks.tool = true;
        self.block_open = true;
        self.marks.progress |= !call.arguments.trim().is_empty() || self.tools_size() > calls;
        if self.collect {
            self.events.push(Event::ToolCall(call));
        }
    }

    #[inline(always)]
    fn output(&mut self, text: Json<'_>, event: impl FnOnce(String) -> Event) -> bool {
        if text.name().is_empty() {
            return false;
        }
        self.reopen();
        self.block_open = false;
        // One blank between words is a token like any other. A run of them is not.
        let is_solid = !text.is_blank();
        self.marks.progress |= std::mem::replace(&mut self.was_solid, is_solid) || is_solid;
        if is_solid {
            self.has_visible = true;
            self.marks.text_bytes = self.marks.text_bytes.saturating_add(text.name().len() as u32);
        }
        self.marks.visible = self.has_visible;
        if self.choices.current != 0 {
            self.marks.other = true;
            self.block_open = true;
            self.has_other_output = true;
        } else if self.collect && (self.events.is_empty() || self.has_room()) {
            self.events.push(event(text.text_after(&mut self.half_character)));
        }
        true
    }

    /// Output after a finish reason undoes it: Gemini sends `STOP` in mid-stream.
    fn reopen(&mut self) {
        self.went_on |= self.choices.set(false);
    }

    /// Takes the provider's finish reason for the current choice. An empty one is none.
    #[inline(always)]
    pub(super) fn finish(&mut self, reason: Json<'_>) {
        if !reason.name().is_empty() {
            match read_finish_reason(&reason.text()) {
                Ok(reason) => self.finish_as(reason),
                Err(failure) => self.failure = Some(Box::new(failure)),
            }
        }
    }

    pub(super) fn finish_as(&mut self, reason: FinishReason) {
        self.marks.ending = true;
        self.choices.set(true);
        self.announced_call |= reason == FinishReason::ToolCalls;
        // A repeated finish that only says "stop" must not hide the first.
        if self.choices.current == 0 && (self.reason.is_none() || reason != FinishReason::Stop) {
            self.reason = Some(reason);
        }
    }

    /// The prompt was blocked, so no choice will come.
    pub(super) fn finish_blocked(&mut self) {
        self.choices.current = 0;
        self.choices.expected = 1;
        self.finish_as(FinishReason::ContentFilter);
    }

    /// Takes a provider's own finish reason, passed on by a router that may have hidden a cut or a
    /// failure.
    pub(super) fn finish_natively(&mut self, reason: Json<'_>) {
        match reason.is_set().then(|| read_finish_reason(&reason.text())) {
            Some(Ok(cut @ (FinishReason::TokenLimit | FinishReason::ContentFilter))) => {
                self.finish_as(cut)
            }
            Some(Err(failure)) => self.failure = Some(Box::new(failure)),
            _ => {}
        }
    }

    pub(super) fn end(&mut self) {
        self.marks.ending = true;
        self.ended = true;
    }

    /// Takes token counts. One that is `None` keeps its earlier value.
    pub(super) fn count(&mut self, input: Option<u64>, output: Option<u64>) {
        if input.is_some() || output.is_some() {
            let usage = self.usage.get_or_insert_default();
            usage.input = input.unwrap_or(usage.input);
            usage.output = output.unwrap_or(usage.output);
        }
    }

    /// Takes the cached, cache-write and reasoning tokens among those that were counted.
    pub(super) fn count_parts(&mut self, parts: [Json<'_>; 3]) {
        let Some(Usage { cached, cache_write, reasoning, .. }) = &mut self.usage else { return };
        for (count, given) in [cached, cache_write, reasoning].into_iter().zip(parts) {
            *count = given.u64().unwrap_or_default().max(*count);
        }
    }

    /// Every choice has its finish reason.
    pub(crate) fn is_finished(&self) -> bool {
        self.choices.open == 0 && self.choices.finished >= self.choices.expected
    }

    /// The failure of an ended answer whose finish reason says that there are tool calls, when
    /// there are none.
    pub(crate) fn missing_tool_call(&self) -> Option<Failure> {
        let is_cut =
            matches!(self.reason, Some(FinishReason::TokenLimit | FinishReason::ContentFilter));
        let missing =
            self.announced_call && !self.has_tool_call() && !self.may_have_call && !is_cut;
        missing.then(|| {
            Failure::new(ErrorKind::BadSample, "the answer ends with a tool call that is not there")
        })
    }

    pub(crate) fn has_output(&self) -> bool {
        self.has_text || self.has_reasoning || self.has_other_output || self.has_tool_call()
    }

    pub(crate) fn finish_reason(&self) -> FinishReason {
        match self.reason.clone().unwrap_or_default() {
            FinishReason::Stop if self.has_tool_call() => FinishReason::ToolCalls,
            reason => reason,
        }
    }
}

/// The sum of the counts that are there, if any is.
pub(super) fn total<const N: usize>(counts: [Json<'_>; N]) -> Option<u64> {
    counts.into_iter().filter_map(Json::u64).reduce(u64::saturating_add)
}

/// Which of an answer's choices have begun, and which have finished.
#[derive(Default)]
struct Choices {
    /// The index of the choice that is being read.
    current: u64,
    expected: u64,
    /// `Some(true)` for a choice that has finished. Nearly every answer has only the first.
    first: Option<bool>,
    others: BTreeMap<u64, Option<bool>>,
    open: u64,
    finished: u64,
}

impl Choices {
    /// Sets whether the current choice has finished, and returns whether it had.
    fn set(&mut self, finished: bool) -> bool {
        let state = if self.current == 0 {
            &mut self.first
        } else {
            self.others.entry(self.current).or_default()
        };
        let before = state.replace(finished);
        if before != Some(finished) {
            self.open = self.open + u64::from(!finished) - u64::from(before == Some(false));
            self.finished = self.finished + u64::from(finished) - u64::from(before == Some(true));
        }
        before == Some(true)
    }

    /// Bytes held, roughly.
    fn size(&self) -> usize {
        self.others.len() * 32
    }
}

const BAD_SAMPLE: &str = "malformed|invalid|unexpected tool|too many tool|repetition";
const FAILURE: &str = "error|fail|timeout|timed out|time out|deadline|abort|interrupt|disconnect|exception|\
    crash|cancel|unavailable|rate limit";
const FILTER: &str = "filter|safety|block|prohibited|guardrail|moderation|sensitive|censor";

/// Reads a finish reason, by its words if it is not a known one. That serves all dialects, since
/// routers pass on each other's.
fn read_finish_reason(reason: &str) -> Result<FinishReason, Failure> {
    let reason = text::truncate(reason, 100);
    let failed = |kind| {
        let message = format!("the answer ended with `{reason}`");
        Err(Failure { code: Some(reason.to_owned()), ..Failure::new(kind, message) })
    };
    Ok(match reason.to_ascii_lowercase().as_str() {
        "stop" | "end_turn" | "stop_sequence" | "completed" | "eos" | "eos_token" => {
            FinishReason::Stop
        }
        "tool_calls" | "function_call" | "tool_use" => FinishReason::ToolCalls,
        "length" | "max_tokens" | "max_output_tokens" => FinishReason::TokenLimit,
        "reasoning_deadline_exceeded" | "budget_exceeded" => FinishReason::OtherLimit,
        "model_context_window_exceeded" | "model_length" => FinishReason::ContextFull,
        "refusal"
        | "recitation"
        | "language"
        | "spii"
        | "image_recitation"
        | "model_armor"
        | "escalation"
        | "pup_limited_disabled" => FinishReason::ContentFilter,
        "queued" | "in_progress" | "pause_turn" | "max_messages" | "steered" => {
            FinishReason::Pending
        }
        // With these, the provider gives a token or a summary from which the caller can continue.
        "continuation" | "server_timeout" | "compaction" => FinishReason::Pending,
        // Someone wanted it stopped.
        "cancelled" | "canceled" => {
            return failed(ErrorKind::Server)
                .map_err(|failure| Failure { should_retry: Some(false), ..failure });
        }
        "missing_thought_signature" => return failed(ErrorKind::InvalidRequest),
        // Gemini's `OTHER` is a failure. A router writes `other` for any reason that it has no name for.
        "other" if reason == "OTHER" => return failed(ErrorKind::BadSample),
        "insufficient_system_resource" => return failed(ErrorKind::Overload),
        "no_image" | "image_other" | "schema_enforcement_failed" => {
            return failed(ErrorKind::BadSample);
        }
        _ => match Words::new(reason) {
            words if words.has("no error|without error") => FinishReason::Other(reason.to_owned()),
            words if words.has(BAD_SAMPLE) => return failed(ErrorKind::BadSample),
            words if words.has("overload|capacity") => return failed(ErrorKind::Overload),
            words if words.has(FAILURE) => return failed(ErrorKind::Server),
            words if words.has(FILTER) => FinishReason::ContentFilter,
            words if words.has("max tokens|max length|token limit|length$") => {
                FinishReason::TokenLimit
            }
            _ => FinishReason::Other(reason.to_owned()),
        },
    })
}

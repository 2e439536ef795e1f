//! Restarts a reader's limits on time as output arrives.

use std::time::Duration;

use crate::{model::read::source::Source, stall::Clock, wire::Parser};

/// What decides which of the source's clocks run.
pub(super) struct Clocks {
    /// A server may hold a tool call back until it is whole, so any pause gets the longer limit.
    pub(super) offers_tools: bool,
    /// The finish reason has come, and `finish_timeout` runs.
    closing: bool,
    /// Bytes of text since the clock on throughput was last restarted, while that clock runs.
    trickled: Option<usize>,
}

impl Clocks {
    pub(super) fn new(offers_tools: bool) -> Self {
        Self { offers_tools, closing: false, trickled: None }
    }

    /// Restarts the clocks that the frame which `parser` has just read bears on.
    #[inline(always)]
    pub(super) fn restart(&mut self, source: &mut Source, parser: &Parser) {
        let marks = parser.answer.marks;
        if !marks.progress && !marks.ending {
            return;
        }
        let was_closing = std::mem::replace(&mut self.closing, parser.is_closing());
        let exchange = &mut source.exchange;
        if marks.progress {
            exchange.report_output();
        }
        let settings = &exchange.settings;
        let answer = &parser.answer;
        // Only text has a pace: a model may rightly be silent while it thinks or calls a tool.
        if settings.min_bytes_per_minute > 0
            && marks.text_bytes > 0
            && !answer.block_open
            && !self.closing
        {
            let so_far = self.trickled.map(|bytes| bytes + marks.text_bytes as usize);
            self.trickled = so_far.filter(|bytes| *bytes < settings.min_bytes_per_minute);
            if self.trickled.is_none() {
                self.trickled = Some(0);
                let minute = exchange.stretch(Duration::from_secs(60).min(settings.no_output));
                source.allow_on(Clock::Throughput, minute);
            }
        } else if marks.progress || self.closing != was_closing {
            let limit = if self.closing {
                settings.closing()
            } else {
                exchange.stretch(settings.no_output)
            };
            self.trickled = None;
            source.allow(limit);
        }
    }
}

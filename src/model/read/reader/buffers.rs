//! What a [`Reader`] needs only while it reads a chunk.
//!
//! A reader that waits leaves its buffers to the next one on its thread. So an open stream holds
//! none, and a thousand streams share one set, which stays in the cache.

use std::{cell::RefCell, collections::VecDeque, mem};

use super::Reader;
use crate::wire::{Event, ParserBuffers};

thread_local! {
    static SPARE: RefCell<(ParserBuffers, VecDeque<Event>)> = RefCell::default();
}

impl Reader {
    pub(super) fn take_buffers(&mut self) {
        if !self.has_buffers {
            self.swap_buffers();
        }
    }

    pub(super) fn leave_buffers(&mut self) {
        if self.has_buffers {
            self.swap_buffers();
        }
    }

    fn swap_buffers(&mut self) {
        self.has_buffers = !self.has_buffers;
        // On a thread that is ending there is no spare set, and the reader keeps its own.
        _ = SPARE.try_with(|spare| {
            let (parser, queue) = &mut *spare.borrow_mut();
            self.parser.swap_buffers(parser);
            if self.unsent.events.is_empty()
                && self.unsent.events.capacity() <= ParserBuffers::MAX_EVENTS
            {
                mem::swap(&mut self.unsent.events, queue);
            }
        });
    }
}

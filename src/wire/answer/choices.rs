use std::collections::BTreeMap;

/// Which of an answer's choices have begun, and which have finished.
#[derive(Default)]
pub(super) struct Choices {
    /// The index of the choice that is being read.
    pub(super) current: u64,
    pub(super) expected: u64,
    /// `Some(true)` for a choice that has finished. Nearly every answer has only the first.
    first: Option<bool>,
    others: BTreeMap<u64, Option<bool>>,
    open: u64,
    finished: u64,
}

impl Choices {
    /// Sets whether the current choice has finished, and returns whether it had.
    pub(super) fn set(&mut self, finished: bool) -> bool {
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

    pub(super) fn all_finished(&self) -> bool {
        self.open == 0 && self.finished >= self.expected
    }

    /// Bytes held, roughly.
    pub(super) fn size(&self) -> usize {
        self.others.len() * 32
    }
}

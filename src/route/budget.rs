use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const CALLS_FOR_A_HEDGE: u32 = 10;
const BURST: u32 = 10;

/// Limits hedges to a tenth of calls, plus a burst. The number is how many more calls it takes to
/// pay for the hedges so far.
#[derive(Default)]
pub(crate) struct HedgeBudget(AtomicU32);

impl HedgeBudget {
    pub(crate) fn count_call(&self) {
        self.repay(1);
    }

    pub(crate) fn has_one(&self) -> bool {
        owing_one_more(self.0.load(Relaxed)).is_some()
    }

    pub(crate) fn take(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, owing_one_more).is_ok()
    }

    pub(crate) fn give_back(&self) {
        self.repay(CALLS_FOR_A_HEDGE);
    }

    fn repay(&self, calls: u32) {
        let less = |owed: u32| (owed > 0).then(|| owed.saturating_sub(calls));
        let _ = self.0.fetch_update(Relaxed, Relaxed, less);
    }
}

fn owing_one_more(owed: u32) -> Option<u32> {
    Some(owed + CALLS_FOR_A_HEDGE).filter(|owed| *owed <= BURST * CALLS_FOR_A_HEDGE)
}

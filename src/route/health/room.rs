//! Keeps a table bounded, since a gateway's callers choose the models and keys.

use std::collections::BTreeMap;

use tokio::time::Instant;

/// Orders entries for eviction, lowest first: whether one has a hold or a pace, and when it was
/// last used.
pub(super) type KeepOrder = (bool, Option<Instant>);

/// Once the table has `most` entries, evicts those with the lowest [`KeepOrder`]. The closure
/// returns `None` for an entry that is in use, which is never evicted.
pub(super) fn make_room<V>(
    map: &mut BTreeMap<u64, V>,
    most: usize,
    worth: impl Fn(&V) -> Option<KeepOrder>,
) {
    let batch = most / 4;
    if map.len() < most || !map.len().is_multiple_of(batch) {
        return;
    }
    let mut idle: Vec<_> = map.iter().filter_map(|(id, v)| Some((worth(v)?, *id))).collect();
    idle.sort_unstable();
    idle.truncate(map.len() + batch - most);
    for (_, id) in idle {
        map.remove(&id);
    }
}

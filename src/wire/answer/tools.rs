use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hasher},
};

use crate::wire::{ToolCall, json::Json};

/// A piece of a tool call, as a dialect found it.
#[derive(Default)]
pub(in crate::wire) struct Fragment<'a> {
    /// The provider's index for the call, if it gives one.
    pub(in crate::wire) key: Option<u64>,
    pub(in crate::wire) id: Json<'a>,
    pub(in crate::wire) name: Json<'a>,
    /// A string with the next piece of the arguments, or an object with all of them.
    pub(in crate::wire) arguments: Json<'a>,
    pub(in crate::wire) free_form: bool,
    /// This is all of a new call.
    pub(in crate::wire) whole: bool,
    /// This is the whole call once more, which is news only if its pieces never came.
    pub(in crate::wire) recap: bool,
}

impl Fragment<'_> {
    pub(super) fn into_call(self, index: usize) -> ToolCall {
        let Self { id, name, arguments, free_form, .. } = self;
        let arguments = if arguments.is_object() { arguments.source() } else { arguments.text() };
        let [id, name, arguments] = [id.text(), name.text(), arguments].map(Into::into);
        ToolCall { index, id, name, arguments, free_form }
    }
}

/// Works out which call a fragment belongs to, in constant memory.
#[derive(Default)]
pub(super) struct Tools {
    recent: VecDeque<Slot>,
    count: usize,
}

struct Slot {
    index: usize,
    key: Option<u64>,
    id: Option<u64>,
    has_arguments: bool,
}

impl Tools {
    /// Calls that may be open at once.
    const REMEMBERED: usize = 256;

    pub(super) fn any(&self) -> bool {
        self.count > 0
    }

    /// The index of the fragment's call, or `None` if the fragment adds nothing.
    pub(super) fn place(&mut self, fragment: &Fragment<'_>) -> Option<usize> {
        let id = fragment.id.is_set().then(|| hash(fragment.id.bytes()));
        let (named, has_arguments) = (fragment.name.is_set(), fragment.arguments.is_set());
        if id.is_none() && !named && !has_arguments {
            return None;
        }
        // Some servers number every call 0, or not at all: there, a name under a new id, or
        // under no id and no index, opens a call.
        let belongs = |slot: &&mut Slot| match (fragment.key, id) {
            _ if fragment.whole && named => false,
            (_, Some(_)) if fragment.recap => slot.id == id,
            (Some(_), _) if slot.key != fragment.key => false,
            (_, Some(_)) if named => slot.id.is_none() || slot.id == id,
            (None, Some(_)) => slot.id == id,
            (None, None) => !named,
            (Some(_), _) => true,
        };
        if let Some(slot) = self.recent.iter_mut().rev().find(belongs) {
            let known = fragment.recap && slot.has_arguments;
            slot.has_arguments |= has_arguments;
            slot.id = slot.id.or(id);
            return (!known).then_some(slot.index);
        }
        if self.recent.len() == Self::REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(Slot { index: self.count, key: fragment.key, id, has_arguments });
        self.count += 1;
        Some(self.count - 1)
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    base::text::hash,
    wire::{
        ToolCall,
        json::{Json, MAX_DEPTH},
    },
};

/// A piece of a tool call, as a dialect found it.
#[derive(Default)]
pub(in crate::wire) struct Fragment<'a> {
    /// The provider's index for the call, if it gives one.
    pub(in crate::wire) key: Option<u64>,
    pub(in crate::wire) id: Json<'a>,
    pub(in crate::wire) name: Json<'a>,
    pub(in crate::wire) namespace: Json<'a>,
    /// A string with the next piece of the arguments, or an object with all of them.
    pub(in crate::wire) arguments: Json<'a>,
    pub(in crate::wire) free_form: bool,
    pub(in crate::wire) part: Part,
}

impl<'a> Fragment<'a> {
    /// The opening of a call, or the whole of one.
    #[inline]
    pub(in crate::wire) fn start(id: Json<'a>, name: Json<'a>, arguments: Json<'a>) -> Self {
        Self { id, name, arguments, part: Part::Start, ..Self::default() }
    }

    /// More arguments for the call with this `key`.
    #[inline]
    pub(in crate::wire) fn piece(key: Option<u64>, arguments: Json<'a>) -> Self {
        Self { key, arguments, ..Self::default() }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::wire) enum Part {
    /// More of a call, or the start of one.
    #[default]
    Piece,
    /// Surely a new call, if it has a name.
    Start,
    /// The whole call once more, which outranks its pieces.
    Recap,
    /// The same in an answer's last event, where its id may have changed.
    Last,
}

/// Works out which call a fragment belongs to, in a few bytes for each call.
#[derive(Default)]
pub(super) struct Tools {
    slots: Vec<Slot>,
    /// The latest call under each of the provider's indices, and under the hash of each id.
    by_key: HashMap<u64, usize>,
    by_id: HashMap<u64, usize>,
}

struct Slot {
    key: Option<u64>,
    id: Option<u64>,
    /// The length and the hash of the arguments so far.
    length: usize,
    hash: u64,
}

impl Tools {
    /// Bytes held, roughly.
    pub(super) fn size(&self) -> usize {
        self.slots.len() * 2 * (size_of::<Slot>() + 32)
    }

    /// What the fragment adds to its call, if anything.
    pub(super) fn add(&mut self, fragment: &Fragment<'_>, arguments: &str) -> Option<ToolCall> {
        let id = fragment.id.is_set().then(|| hash(None, fragment.id.bytes()));
        if id.is_none() && !fragment.name.is_set() && arguments.is_empty() {
            return None;
        }
        let known = self.find(fragment, id);
        let index = known.unwrap_or_else(|| {
            self.slots.push(Slot { key: fragment.key, id, length: 0, hash: hash(None, &[]) });
            self.by_key.extend(fragment.key.map(|key| (key, self.slots.len() - 1)));
            self.slots.len() - 1
        });
        let slot = &mut self.slots[index];
        if let Some(id) = id.filter(|_| known.is_none() || slot.id.is_none()) {
            slot.id = Some(id);
            self.by_id.insert(id, index);
        }

        let mut new = arguments;
        let mut replaces = false;
        if known.is_some() && matches!(fragment.part, Part::Recap | Part::Last) {
            let split = arguments.split_at_checked(slot.length);
            match split.filter(|(before, _)| hash(None, before.as_bytes()) == slot.hash) {
                _ if arguments.is_empty() => return None,
                Some((_, "")) => return None,
                Some((_, rest)) => new = rest,
                None => (replaces, slot.length, slot.hash) = (true, 0, hash(None, &[])),
            }
        }
        slot.length += new.len();
        slot.hash = hash(Some(slot.hash), new.as_bytes());
        let id = fragment.id.text().into();
        let name = fragment.name.text().into();
        Some(ToolCall {
            index,
            id,
            name,
            namespace: fragment
                .namespace
                .is_set()
                .then(|| Box::new(fragment.namespace.text().into())),
            arguments: new.into(),
            free_form: fragment.free_form,
            replaces,
        })
    }

    /// Finds the call that a fragment continues. Some servers give every call the index 0, or none.
    /// So a fragment with a name starts a new call if its id is new, or if it has neither id nor
    /// index.
    fn find(&self, fragment: &Fragment<'_>, id: Option<u64>) -> Option<usize> {
        let named = fragment.name.is_set();
        let key = fragment.key;
        let same_id = id.and_then(|id| self.by_id.get(&id).copied());
        let latest =
            key.map_or(self.slots.len().checked_sub(1), |key| self.by_key.get(&key).copied());
        match (fragment.part, key, id) {
            (Part::Start, ..) if named => None,
            (Part::Last, ..) => same_id.or(latest),
            (Part::Recap, _, Some(_)) => same_id.or(latest.filter(|&i| self.slots[i].id.is_none())),
            (Part::Recap, ..) => latest,
            (_, _, Some(_)) if named => (latest.filter(|&i| self.slots[i].id.is_none()))
                .or(same_id.filter(|&i| key.is_none() || self.slots[i].key == key)),
            (_, None, Some(_)) => same_id,
            (_, None, None) => latest.filter(|_| !named),
            (_, Some(_), _) => latest,
        }
    }
}

// Vertex can stream a call's arguments as values at JSON paths.

pub(in crate::wire) struct PartialArguments {
    /// `None` once a path has not fitted.
    value: Option<Value>,
    /// The last value is a string that goes on.
    pub(in crate::wire) in_string: bool,
    /// Bytes held, roughly.
    pub(super) size: usize,
}

impl PartialArguments {
    pub(in crate::wire) fn new() -> Self {
        Self { value: Some(Value::Object(Default::default())), in_string: false, size: 0 }
    }

    pub(in crate::wire) fn add(&mut self, argument: Json<'_>) {
        let [path, string, number, boolean, more] =
            argument.pick(["jsonPath", "stringValue", "numberValue", "boolValue", "willContinue"]);
        self.in_string = more.is_set();
        self.size += argument.bytes().len();
        let place = self.value.as_mut().and_then(|root| place(root, &path.text(), &mut self.size));
        match place {
            None => self.value = None,
            Some(Value::String(text)) if !number.or(boolean).exists() => {
                text.push_str(&string.text())
            }
            Some(place) if string.exists() => *place = string.text().into(),
            Some(place) => {
                *place = serde_json::from_slice(number.or(boolean).bytes()).unwrap_or_default()
            }
        }
    }

    /// The JSON after its opening brace. If the values did not fit together, it stays unclosed.
    pub(in crate::wire) fn rest(self) -> String {
        let whole = self.value.filter(|_| !self.in_string).map(|value| value.to_string());
        whole.and_then(|whole| Some(whole.strip_prefix('{')?.to_owned())).unwrap_or_default()
    }
}

/// The value at a path such as `$.stops[0]['full name']`, which is made if it is not there.
fn place<'a>(mut value: &'a mut Value, path: &str, size: &mut usize) -> Option<&'a mut Value> {
    let mut rest = path.strip_prefix('$')?;
    for _ in 1..MAX_DEPTH {
        let key;
        (key, rest) = match rest.as_bytes() {
            [] => return Some(value),
            [b'.', ..] => rest[1..].split_at(rest[1..].find(['.', '[']).unwrap_or(rest.len() - 1)),
            [b'[', b'\'', ..] => rest[2..].split_once("']")?,
            [b'[', b'"', ..] => rest[2..].split_once("\"]")?,
            _ => {
                let index;
                (index, rest) = rest.strip_prefix('[')?.split_once(']')?;
                if value.is_null() {
                    *value = Value::Array(Vec::new());
                }
                let items = value.as_array_mut()?;
                let index = index.parse::<usize>().ok()?;
                if index == items.len() {
                    *size += 4 * size_of::<Value>();
                    items.push(Value::Null);
                }
                value = items.get_mut(index)?;
                continue;
            }
        };
        if value.is_null() {
            // The first member of a map allocates a whole B-tree node.
            *size += 640;
            *value = Value::Object(Default::default());
        }
        value = value.as_object_mut()?.entry(key).or_insert(Value::Null);
    }
    None
}

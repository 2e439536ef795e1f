//! Changes places in a JSON text and leaves every other byte alone.

use std::ops::Range;

use super::{Index, Json, quote};

/// Changes to the values of one text, which are then made in one pass. A change inside a value that
/// is itself replaced or removed has no effect.
#[derive(Default)]
pub(crate) struct Changes(Vec<(Range<usize>, Option<String>)>);

impl Changes {
    /// Replaces `value` with `new`, or else removes it. A missing value stays missing.
    pub(crate) fn put(&mut self, value: Json<'_>, new: Option<String>) -> Option<()> {
        let node = value.nodes.first()?;
        // A member that is removed takes its key along.
        let key = node.key.0.checked_sub(1).filter(|_| new.is_none());
        self.0.push((key.unwrap_or(node.start) as usize..node.end as usize, new));
        Some(())
    }

    pub(crate) fn remove(&mut self, value: Json<'_>) {
        self.put(value, None);
    }

    /// Adds an item in front of `next`.
    pub(crate) fn insert(&mut self, next: Json<'_>, item: &str) {
        let start = next.span().start;
        self.0.push((start..start, Some(format!("{item},"))));
    }

    /// Adds an item to the end of an array, or a member to the end of an object.
    pub(crate) fn push(&mut self, container: Json<'_>, child: &str) {
        let end = container.span().end - 1;
        self.0.push((end..end, Some(format!(",{child}"))));
    }

    /// As [`push`](Self::push), but fails for anything other than an array.
    pub(crate) fn push_item(&mut self, array: Json<'_>, item: &str) -> Option<()> {
        array.is_array().then(|| self.push(array, item))
    }

    /// Sets the value at `path`, and creates the objects that lead to it.
    pub(crate) fn set(&mut self, json: Json<'_>, path: &[&str], value: &str) -> Option<()> {
        match path {
            [key, deeper @ ..] if json.is_object() && json.get(key).nodes.is_empty() => {
                self.push(json, &format!("{}:{}", quote(key), nest(deeper, value)));
                Some(())
            }
            [key, deeper @ ..] if json.is_object() => self.set(json.get(key), deeper, value),
            [_, ..] if json.exists() => None,
            _ => self.put(json, Some(nest(path, value))),
        }
    }

    /// Appends `text`, with the changes made, to `out`.
    pub(crate) fn write(mut self, text: &[u8], out: &mut Vec<u8>) {
        self.0.sort_by_key(|(span, _)| (span.start, !span.is_empty()));
        let mut done = 0;
        for (span, new) in self.0 {
            let Some(unchanged) = text.get(done..span.start) else { continue };
            out.extend_from_slice(unchanged);
            done = span.end;
            let written = out.trim_ascii_end();
            match (new, text[done..].trim_ascii_start(), written.last()) {
                (Some(new), _, Some(b'[' | b'{')) => {
                    out.extend(new.trim_start_matches(',').bytes())
                }
                (Some(new), ..) => out.extend(new.bytes()),
                // One of the commas next to a value goes with it.
                (None, [b',', rest @ ..], _) => done = text.len() - rest.len(),
                (None, _, Some(b',')) => out.truncate(out.trim_ascii_end().len() - 1),
                (None, ..) => {}
            }
        }
        out.extend_from_slice(&text[done..]);
    }
}

/// A JSON object that is being edited. An edit fails, with `None`, where the shape does not fit.
pub(crate) struct Patch(pub(crate) Vec<u8>);

impl Patch {
    pub(crate) fn of(json: Json<'_>) -> Self {
        Self(json.bytes().to_vec())
    }

    /// As [`Changes::set`].
    pub(crate) fn set(&mut self, path: &[&str], value: &str) -> Option<()> {
        self.edit(|root, changes| changes.set(root, path, value))
    }

    /// Removes the value at `path`, if it is there.
    pub(crate) fn remove(&mut self, path: &[&str]) {
        self.edit(|root, changes| changes.put(root.at(path), None));
    }

    /// Reads from the object as it is now.
    pub(crate) fn read<T>(&self, read: impl FnOnce(Json<'_>) -> T) -> Option<T> {
        Index::default().parse(&self.0).ok().filter(|root| root.is_object()).map(read)
    }

    pub(crate) fn edit(
        &mut self,
        plan: impl FnOnce(Json<'_>, &mut Changes) -> Option<()>,
    ) -> Option<()> {
        let mut changes = Changes::default();
        self.read(|root| plan(root, &mut changes))??;
        let added: usize = changes.0.iter().flat_map(|(_, new)| new).map(String::len).sum();
        let mut edited = Vec::with_capacity(self.0.len() + added);
        changes.write(&self.0, &mut edited);
        self.0 = edited;
        Some(())
    }
}

fn nest(path: &[&str], value: &str) -> String {
    path.iter().rev().fold(value.to_owned(), |inner, key| format!("{{{}:{inner}}}", quote(key)))
}

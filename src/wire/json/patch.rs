//! Changes one place in a JSON object and leaves every other byte alone.

use std::ops::Range;

use super::{Index, Json, quote};

/// A JSON object that is being edited. An edit fails, with `None`, where the shape does not fit.
pub(crate) struct Patch(pub(crate) Vec<u8>);

/// What becomes of a value.
pub(crate) enum Change {
    Keep,
    Remove,
    To(String),
}

impl Change {
    pub(crate) fn remove_if(condition: bool) -> Self {
        if condition { Self::Remove } else { Self::Keep }
    }

    /// The outcome of `edit` on a copy of `object`.
    pub(crate) fn by(object: Json<'_>, edit: impl FnOnce(&mut Patch)) -> Self {
        let mut patch = Patch::of(object);
        edit(&mut patch);
        if patch.0 == object.bytes() {
            Self::Keep
        } else {
            Self::To(String::from_utf8_lossy(&patch.0).into())
        }
    }

    /// What is left of `value`.
    pub(crate) fn apply_to(self, value: Json<'_>) -> Option<String> {
        match self {
            Self::Keep => Some(value.source().into()),
            Self::Remove => None,
            Self::To(text) => Some(text),
        }
    }

    fn at(json: Json<'_>, path: &[&str], change: &dyn Fn(Json<'_>) -> Self) -> Self {
        let Some((&step, rest)) = path.split_first() else { return change(json) };
        let items = json.items().filter(|_| step == "*").map(|item| (None, item));
        let members = json.members().map(|(key, value)| (Some(key), value));
        let children: Vec<_> = (items.chain(members))
            .map(|(key, value)| match key.is_none_or(|key| key.name() == step.as_bytes()) {
                true => (key, value, Self::at(value, rest, change)),
                false => (key, value, Self::Keep),
            })
            .collect();
        if children.iter().all(|(.., change)| matches!(change, Self::Keep)) {
            return Self::Keep;
        }
        let kept = children.into_iter().filter_map(|(key, value, change)| {
            Some(key.map(|key| key.source() + ":").unwrap_or_default() + &change.apply_to(value)?)
        });
        let kept = kept.collect::<Vec<_>>().join(",");
        Self::To(if json.is_array() { format!("[{kept}]") } else { format!("{{{kept}}}") })
    }
}

impl Patch {
    /// Changes each value at `path`, in which `*` stands for every item of an array. Only the
    /// whitespace around a change may go with it.
    pub(crate) fn change(&mut self, path: &[&str], change: impl Fn(Json<'_>) -> Change) {
        if let Some(Change::To(text)) = self.read(|root| Change::at(root, path, &change)) {
            self.0 = text.into_bytes();
        }
    }

    pub(crate) fn of(json: Json<'_>) -> Self {
        Self(json.bytes().to_vec())
    }

    /// Sets the value at `path`, and creates the objects that lead to it.
    pub(crate) fn set(&mut self, path: &[&str], value: &str) -> Option<()> {
        self.edit(|mut json| {
            let mut rest = path;
            while let [key, deeper @ ..] = rest {
                if !json.is_object() {
                    return (!json.exists()).then(|| (json.span(), nest(rest, value)));
                }
                if json.get(key).nodes.is_empty() {
                    return Some(last_child(
                        json,
                        &format!("{}:{}", quote(key), nest(deeper, value)),
                    ));
                }
                json = json.get(key);
                rest = deeper;
            }
            Some((json.span(), value.to_owned()))
        })
    }

    /// Replaces the value that `find` picks.
    pub(crate) fn replace(
        &mut self,
        find: impl FnOnce(Json<'_>) -> Json<'_>,
        value: &str,
    ) -> Option<()> {
        self.edit(|root| {
            let json = find(root);
            (!json.nodes.is_empty()).then(|| (json.span(), value.to_owned()))
        })
    }

    /// Appends to the array that `find` picks.
    pub(crate) fn push(
        &mut self,
        find: impl FnOnce(Json<'_>) -> Json<'_>,
        item: &str,
    ) -> Option<()> {
        self.edit(|root| Some(find(root)).filter(|a| a.is_array()).map(|a| last_child(a, item)))
    }

    /// Removes each value at `path`.
    pub(crate) fn remove(&mut self, path: &[&str]) {
        self.change(path, |_| Change::Remove);
    }

    /// Reads from the object as it is now.
    pub(crate) fn read<T>(&self, read: impl FnOnce(Json<'_>) -> T) -> Option<T> {
        Index::default().parse(&self.0).ok().filter(|root| root.is_object()).map(read)
    }

    fn edit(
        &mut self,
        plan: impl FnOnce(Json<'_>) -> Option<(Range<usize>, String)>,
    ) -> Option<()> {
        let (span, text) = self.read(plan)??;
        self.0.splice(span, text.into_bytes());
        Some(())
    }
}

fn nest(path: &[&str], value: &str) -> String {
    path.iter().rev().fold(value.to_owned(), |inner, key| format!("{{{}:{inner}}}", quote(key)))
}

fn last_child(container: Json<'_>, child: &str) -> (Range<usize>, String) {
    let before_close = container.span().end - 1;
    let comma = if container.is_set() { "," } else { "" };
    (before_close..before_close, format!("{comma}{child}"))
}

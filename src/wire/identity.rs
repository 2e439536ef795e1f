use crate::base::text;

/// A response's id and model, fit for a log. They share one allocation.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity {
    both: String,
    id_length: usize,
}

impl Identity {
    pub(crate) fn id(&self) -> Option<&str> {
        Some(&self.both[..self.id_length]).filter(|id| !id.is_empty())
    }

    pub(crate) fn model(&self) -> Option<&str> {
        Some(&self.both[self.id_length..]).filter(|model| !model.is_empty())
    }

    /// Keeps the first id and the last model that are not empty.
    pub(crate) fn note(&mut self, id: &str, model: &str) {
        let id = text::printable_or_same(id);
        let model = text::printable_or_same(model);
        let id = self.id().unwrap_or(&id);
        let model = if model.is_empty() { self.model().unwrap_or_default() } else { &model };
        *self = Self { id_length: id.len(), both: [id, model].concat() };
    }
}

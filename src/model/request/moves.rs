//! A request's address, and the edits that a move is made of.

use super::{
    ModelRequest,
    address::{self, Address, Endpoint},
    secrets,
};
use crate::{
    base::{authority, text},
    wire::{EditError, url},
};

impl ModelRequest {
    pub(crate) fn address(&self) -> Address {
        Address {
            uri: self.uri().clone(),
            headers: self.headers().clone(),
            model: self.profile().model.clone(),
            dialect: self.dialect(),
        }
    }

    pub(crate) fn endpoint(&self) -> Endpoint<'_> {
        Endpoint::new(self.uri(), self.model())
    }

    pub(crate) fn account(&self) -> Vec<&[u8]> {
        address::account(self.uri(), self.headers())
    }

    /// Names the request's target for a log: the model, the host, and the variable that holds its
    /// key if a fallback's `api_key_env` named one.
    pub fn target_name(&self) -> String {
        match self.memory().moved.as_ref().and_then(|moved| moved.target.key_name.as_ref()) {
            Some(key) => format!("{} with {}", self.endpoint_name(), text::printable(key)),
            None => self.endpoint_name(),
        }
    }

    pub(crate) fn endpoint_name(&self) -> String {
        let host = authority::host_and_port(self.uri());
        let names = [self.model().map(|model| text::truncate(model, 200)), host];
        text::printable(&names.into_iter().flatten().collect::<Vec<_>>().join(" at "))
    }

    /// Whether its key is a target's, and not the caller's own.
    pub(crate) fn has_configured_key(&self) -> bool {
        self.memory().moved.as_ref().is_some_and(|moved| moved.target.has_key())
    }

    /// Points the request back at `home`, and keeps the edits to its body.
    pub(crate) fn return_to(&mut self, home: &Address) -> Result<(), EditError> {
        let model = home.model.as_deref();
        if let Some(model) = model.filter(|model| self.model() != Some(model)) {
            self.set_model(model)?;
        }
        self.uri_mut().clone_from(&home.uri);
        self.headers_mut().clone_from(&home.headers);
        // The length in those headers may be that of an earlier body.
        self.replace_body(self.common_body().clone(), self.inner.without_feedback.clone());
        self.fit_to_uri(home.dialect, model);
        Ok(())
    }

    /// Removes its credentials, and the headers that name its account.
    pub(crate) fn remove_account(&mut self) {
        let kept = self.headers().iter().filter(|(name, v)| !secrets::is_of_the_account(name, v));
        *self.headers_mut() = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        let kept =
            secrets::parameters(self.uri()).filter(|(name, _)| !secrets::is_credential(name));
        let query = kept.map(|(_, pair)| pair).collect::<Vec<_>>().join("&");
        let mark = if query.is_empty() { "" } else { "?" };
        if let Some(uri) = url::with_target(self.uri(), &[self.uri().path(), mark, &query].concat())
        {
            *self.uri_mut() = uri;
        }
    }
}

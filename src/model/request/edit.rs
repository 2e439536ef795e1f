//! Edits to a request.

use std::fmt::Display;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Uri, header};

use super::{Inner, ModelRequest, secrets};
use crate::wire::{Dialect, EditError, Reply, Role, ToolCall, edit, model_in_url, shorten, url};

const URL_TOO_LONG: EditError = EditError("its URL would be too long");

/// Edits. Each leaves the bytes and the order of every other field alone, and on an error leaves
/// the request unchanged. Those that can fail do so for a request with an AWS signature, which they
/// would break: sign in a layer below.
impl ModelRequest {
    /// Replaces the body.
    pub fn set_body(&mut self, body: impl Into<Bytes>) {
        self.replace_body(body.into(), None);
    }

    /// Appends a turn of text to the conversation. Assistant text joins a prefill that is last.
    ///
    /// # Errors
    ///
    /// If the body has no conversation in a known dialect.
    pub fn append_message(&mut self, role: Role, text: &str) -> Result<(), EditError> {
        let dialect = self.shape()?;
        self.edit_body(|body| edit::append(body, dialect, role, text))
    }

    /// Appends a rejected `answer` and the user's `feedback` on it, in place of the pair that this
    /// method appended before.
    ///
    /// # Errors
    ///
    /// If the body has no conversation in a known dialect.
    pub fn set_feedback(&mut self, answer: &str, feedback: &str) -> Result<(), EditError> {
        // Providers refuse a blank turn, and some refuse two user turns in a row.
        let answer = if answer.trim().is_empty() { "(no answer)" } else { answer };
        self.give_feedback(|request| {
            request.append_message(Role::Assistant, answer)?;
            request.append_message(Role::User, feedback)
        })
    }

    /// Appends with `append`, in place of any earlier feedback.
    pub(crate) fn give_feedback(
        &mut self,
        append: impl FnOnce(&mut Self) -> Result<(), EditError>,
    ) -> Result<(), EditError> {
        let base = self.without_feedback().clone();
        let mut edited = self.clone();
        edited.set_body(base.clone());
        append(&mut edited)?;
        self.replace_body(edited.body().clone(), Some(base));
        Ok(())
    }

    /// Sets the model, in the URL if it is named there (Azure, Bedrock, Gemini, Vertex), and in
    /// the body unless it is named in the URL alone.
    ///
    /// # Errors
    ///
    /// If it belongs in a body that is not a JSON object, or in a URL that has no place for it.
    pub fn set_model(&mut self, model: &str) -> Result<(), EditError> {
        let with_model = || model_in_url::with_model(self.uri(), model).ok_or(URL_TOO_LONG);
        let uri = model_in_url::names_model(self.uri()).then(with_model).transpose()?;
        if uri.is_none() && self.dialect() == Some(Dialect::Gemini) && self.model().is_none() {
            return Err(EditError("its URL has no place for a model"));
        }
        self.edit_body(|body| edit::set_model(body, model, uri.is_some()))?;
        if let Some(uri) = uri {
            *self.uri_mut() = uri;
        }
        Ok(())
    }

    /// Sets the limit on output tokens, in the field that the request already uses if it has one.
    ///
    /// # Errors
    ///
    /// If the body is not in a known dialect.
    pub fn set_token_limit(&mut self, limit: u64) -> Result<(), EditError> {
        let dialect = self.shape()?;
        let uri = self.uri().clone();
        self.edit_body(|body| edit::set_token_limit(body, dialect, limit, &uri))
    }

    /// Sends the request to `endpoint`, in the same dialect.
    ///
    /// That is a whole URL, or a base URL that ends in a version or a slash (`…/api/v1`), or an
    /// origin alone, under which the request keeps its path. Anthropic's Messages also moves to and
    /// from Foundry, Bedrock's `/anthropic`, and Vertex's `…/v1/projects/P/locations/L`.
    ///
    /// If the origin changes, all headers and query parameters go, apart from a few that are known
    /// to be harmless, such as `content-type`, `anthropic-version` and `alt`.
    ///
    /// # Errors
    ///
    /// If `endpoint` lacks a scheme or a host, or has a dialect's path while the request has none.
    pub fn set_endpoint(&mut self, endpoint: &Uri) -> Result<(), EditError> {
        let (Some(scheme), Some(authority)) = (endpoint.scheme(), endpoint.authority()) else {
            return Err(EditError("the endpoint is not an absolute URL"));
        };
        let same_origin = secrets::origin(self.uri()) == secrets::origin(endpoint);
        if same_origin {
            self.check_unsigned()?;
        }
        let own = edit::path_at(self.profile(), endpoint, self.uri())?;
        let mut target = own
            .or_else(|| url::path_at(self.uri(), endpoint))
            .unwrap_or_else(|| endpoint.path().into());
        if self.dialect().is_none() && Dialect::at(endpoint).is_some() && target == endpoint.path()
        {
            return Err(EditError("the endpoint is for another kind of request"));
        }
        let given = |name| secrets::parameters(endpoint).any(|(other, _)| other == name);
        let kept = secrets::parameters(self.uri()).filter(|(name, _)| {
            (same_origin || secrets::is_harmless_parameter(name)) && !given(*name)
        });
        for (place, (_, pair)) in secrets::parameters(endpoint).chain(kept).enumerate() {
            target.push(if place == 0 { '?' } else { '&' });
            target.push_str(pair);
        }
        let uri = Uri::builder().scheme(scheme.clone()).authority(authority.clone());
        let uri = uri.path_and_query(target).build().map_err(|_| URL_TOO_LONG)?;

        let dialect = self.dialect();
        let model = self.model().map(str::to_owned);
        let inner = self.reshape();
        inner.head.uri = uri;
        inner.dialect = dialect;
        if !same_origin {
            self.retain_headers(secrets::is_harmless_header);
        }
        self.fit_to_uri(dialect, model.as_deref());
        Ok(())
    }

    /// Appends the assistant's turn as the provider gave it, signatures and unknown blocks included.
    ///
    /// # Errors
    ///
    /// If the reply's request did not have [`keep_turn`](Self::keep_turn) or was in another dialect,
    /// or if this one has no conversation.
    pub fn append_reply(&mut self, reply: &Reply) -> Result<(), EditError> {
        match &reply.facts.turn {
            None => Err(EditError("the reply has no turn: ask for it with `keep_turn`")),
            Some((dialect, _)) if *dialect != self.shape()? => {
                Err(EditError("the reply is in another dialect"))
            }
            Some((dialect, turn)) => {
                self.check_unsigned()?;
                // Feedback that the reply answers is now part of the conversation.
                let turn = &turn[1..turn.len() - 1];
                self.set_body(edit::append_json(self.body(), *dialect, turn)?);
                Ok(())
            }
        }
    }

    /// Appends the results of a reply's tool calls, all at once. An `Err` is reported to the model
    /// as the tool's error. For tools that cannot fail, name any error type:
    ///
    /// ```
    /// # use tower_retry_hook::*;
    /// # fn step(mut request: ModelRequest, reply: Reply) -> Result<(), EditError> {
    /// request.append_tool_results(reply.tool_calls().iter().map(|call| (call, Ok::<_, &str>("done"))))?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the body has no conversation in a known dialect.
    pub fn append_tool_results<'a>(
        &mut self,
        results: impl IntoIterator<Item = (&'a ToolCall, Result<impl Display, impl Display>)>,
    ) -> Result<(), EditError> {
        let dialect = self.shape()?;
        let as_text = |result: Result<_, _>| match result {
            Ok(output) => Ok(format!("{output}")),
            Err(error) => Err(self.redact(&format!("{error}"))),
        };
        let results: Vec<_> =
            results.into_iter().map(|(call, result)| (call, as_text(result))).collect();
        self.edit_body(|body| edit::append_results(body, dialect, &results))
    }

    /// Drops about `bytes` of the oldest turns, and returns them. `None` if none can go.
    pub(crate) fn drop_turns(&mut self, bytes: usize) -> Option<Vec<String>> {
        // Feedback on a rejected answer must not be mistaken for the conversation's latest
        // exchange.
        let conversation = self.without_feedback();
        let dialect = self.shape().ok()?;
        let dropped = shorten::oldest_turns(conversation, dialect, bytes);
        let drop = |body: &[u8]| shorten::without_turns(body, dialect, &dropped);
        self.edit_body(|body| drop(body).ok_or(EditError("it has no conversation"))).ok()?;
        (!dropped.is_empty()).then(|| dropped.into_values().collect())
    }

    /// Sets the token limit, and keeps any budget for thinking under it.
    pub(crate) fn lower_token_limit(&mut self, limit: u64) -> Result<(), EditError> {
        let dialect = self.shape()?;
        self.edit_body(|body| edit::fit_thinking(body, dialect, limit))?;
        self.set_token_limit(limit)
    }

    fn fit_to_uri(&mut self, dialect: Option<Dialect>, model: Option<&str>) {
        let Some(dialect) = dialect else { return };
        let body = &self.body().clone();
        let Inner { head, without_feedback, .. } = self.inner();
        let mut fit = |body: &Bytes| {
            Bytes::from(edit::fit_to(body, dialect, &head.uri, model, &mut head.headers))
        };
        let body = fit(body);
        let without_feedback = without_feedback.as_ref().map(fit);
        self.replace_body(body, without_feedback);
    }

    pub(crate) fn retain_headers(&mut self, keep: impl Fn(&HeaderName, &HeaderValue) -> bool) {
        let kept = self.headers().iter().filter(|(name, value)| keep(name, value));
        *self.headers_mut() = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    }

    pub(crate) fn check_unsigned(&self) -> Result<(), EditError> {
        let authorization = self.headers().get(header::AUTHORIZATION);
        let is_signed = authorization.is_some_and(|value| value.as_bytes().starts_with(b"AWS4-"))
            || secrets::parameters(self.uri()).any(|(name, _)| name == "X-Amz-Signature");
        if is_signed {
            Err(EditError("its signature would not hold: sign it in a layer below"))
        } else {
            Ok(())
        }
    }

    fn shape(&self) -> Result<Dialect, EditError> {
        self.profile().shape.ok_or(EditError("its dialect is not known"))
    }

    fn edit_body(
        &mut self,
        edit: impl Fn(&[u8]) -> Result<Vec<u8>, EditError>,
    ) -> Result<(), EditError> {
        self.check_unsigned()?;
        let body = edit(self.body())?;
        let without_feedback = self.inner.without_feedback.as_deref().map(&edit).transpose()?;
        self.replace_body(body.into(), without_feedback.map(Bytes::from));
        Ok(())
    }

    fn replace_body(&mut self, body: Bytes, without_feedback: Option<Bytes>) {
        let inner = self.reshape();
        if let Some(length) = inner.head.headers.get_mut(header::CONTENT_LENGTH) {
            *length = HeaderValue::from(body.len());
        }
        inner.body = body;
        inner.without_feedback = without_feedback;
    }
}

pub(crate) mod address;
mod edit;
mod moves;
mod plan;
mod redact;
pub(crate) mod secrets;
mod tailoring;
mod turns;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header, request::Parts,
};
use serde::Serialize;

use self::address::Moved;
pub(crate) use self::plan::Plan;
use super::{Delivery, ModelError, Target};
use crate::wire::{
    Dialect, ErrorKind, Event, Message, OwnEvents, repair::Repairs, request::Profile,
};

pub(crate) type Watcher = Box<dyn FnMut(&Event) -> Result<(), ModelError> + Send>;
type MakeWatcher = Arc<dyn Fn() -> Watcher + Send + Sync>;

/// A request to a model, which can be sent many times.
///
/// Cloning does not allocate, and every clone keeps the extensions. `Debug` shows no credentials
/// and no prompt.
///
/// ```
/// use serde_json::json;
/// use tower_retry_hook::{ModelRequest, Role};
///
/// # fn main() -> Result<(), tower::BoxError> {
/// let body = json!({"model": "small", "messages": []});
/// let mut request =
///     ModelRequest::post("https://api.example.com/v1/chat/completions", &body)?.bearer_auth("sk-123");
/// request.append_message(Role::User, "Hello")?;
/// request.set_model("large")?;
///
/// assert_eq!(request.body(), r#"{"messages":[{"role":"user","content":"Hello"}],"model":"large"}"#);
/// assert!(!format!("{request:?}").contains("sk-123"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ModelRequest {
    inner: Arc<Inner>,
    pub(crate) choices: Choices,
    /// Empty once its call has taken them.
    asks: Option<Arc<Asks>>,
    /// A call has begun with it, or with the request that it is a clone of.
    was_sent: bool,
}

#[derive(Clone)]
struct Inner {
    head: Parts,
    body: Bytes,
    /// The body before repairs and a target's own fields, if `body` has any.
    common_body: Option<Bytes>,
    /// The body without a judge's feedback, if `body` has any. Edits apply to both.
    without_feedback: Option<Bytes>,
    dialect: Option<Dialect>,
    memory: Memory,
    /// A builder method was given a header that cannot be sent.
    defect: Option<ModelError>,
    /// Cleared by whatever changes the URI, the body or the dialect.
    profile: OnceLock<Profile>,
    /// Cleared by any change.
    target_hashes: OnceLock<TargetHashes>,
}

/// What one `Health` knows a request's endpoint and account by.
#[derive(Clone, Copy)]
pub(crate) struct TargetHashes {
    /// Tells that `Health` from those with other secrets.
    pub(crate) health: u64,
    pub(crate) endpoint: u64,
    pub(crate) account: u64,
}

/// What a request remembers from one call to the next, for a caller that goes on from it.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    /// Its original address and its current target, if it has moved.
    pub(crate) moved: Option<Arc<Moved>>,
    /// The repairs for each target that has refused it, by a hash of the target.
    repairs: Vec<(u64, Arc<Repairs>)>,
    /// A policy has shortened its conversation.
    pub(crate) was_shortened: bool,
}

/// What the caller chose, for every call that it makes with the request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Choices {
    delivery: Option<Delivery>,
    turn: bool,
}

/// What a policy's `prepare` asks of one call.
#[derive(Clone, Default)]
pub(crate) struct Asks {
    reply: bool,
    pub(crate) turn: bool,
    watchers: Vec<MakeWatcher>,
    pub(crate) fallbacks: Vec<Arc<Target>>,
}

impl ModelRequest {
    /// A `POST` of `body`, as JSON, to `url`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidRequest`] if the URL is not valid or the body does not serialise.
    pub fn post<T>(url: impl AsRef<str>, body: &T) -> Result<Self, ModelError>
    where
        T: Serialize + ?Sized,
    {
        let invalid = |what, why: &dyn std::error::Error| {
            ModelError::new(ErrorKind::InvalidRequest, format!("the {what} is not valid: {why}"))
        };
        let body = serde_json::to_vec(body).map_err(|error| invalid("body", &error))?;
        let request = Request::post(url.as_ref()).header(header::CONTENT_TYPE, "application/json");
        request.body(body).map(Self::from).map_err(|error| invalid("URL", &error))
    }

    /// A request with no URL, for a service that does not speak HTTP. `body` has the form of Chat
    /// Completions: a `model`, `messages`, and whatever else the service reads.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidRequest`] if the body does not serialise.
    pub fn chat<T: Serialize + ?Sized>(body: &T) -> Result<Self, ModelError> {
        Self::post("/v1/chat/completions", body)
    }

    /// Sets `Authorization: Bearer`, as [`with_header`](Self::with_header) would.
    pub fn bearer_auth(self, key: impl AsRef<str>) -> Self {
        self.with_header("authorization", format!("Bearer {}", key.as_ref().trim()))
    }

    /// Sets a header, without the whitespace around its value.
    ///
    /// If it is not a valid header, the call fails with [`ErrorKind::InvalidRequest`] and sends
    /// nothing.
    pub fn with_header(mut self, name: &str, value: impl AsRef<str>) -> Self {
        self.set_header(name, value);
        self
    }

    /// As [`with_header`](Self::with_header), in place, for an edit.
    pub fn set_header(&mut self, name: &str, value: impl AsRef<str>) {
        match parse_header(name, value.as_ref()) {
            Ok((name, value)) => drop(self.headers_mut().insert(name, value)),
            Err(why) => self.inner().defect = Some(ModelError::new(ErrorKind::InvalidRequest, why)),
        }
    }

    /// Adds an extension, such as a [`Config`](crate::Config) for this call or a
    /// [`Scope`](crate::policy::Scope).
    pub fn with_extension<T: Clone + Send + Sync + 'static>(mut self, extension: T) -> Self {
        self.extensions_mut().insert(extension);
        self
    }

    /// Reads the response in this dialect, whatever the path.
    pub fn with_dialect(mut self, dialect: Dialect) -> Self {
        self.reshape().dialect = Some(dialect);
        self
    }

    /// The method.
    pub fn method(&self) -> &Method {
        &self.inner.head.method
    }

    /// The URI.
    pub fn uri(&self) -> &Uri {
        &self.inner.head.uri
    }

    /// The URI, to change. [`set_endpoint`](Self::set_endpoint) also guards the credentials.
    pub fn uri_mut(&mut self) -> &mut Uri {
        &mut self.reshape().head.uri
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.inner.head.headers
    }

    /// The headers, to change.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        &mut self.inner().head.headers
    }

    /// The extensions.
    pub fn extensions(&self) -> &Extensions {
        &self.inner.head.extensions
    }

    /// The extensions, to change.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.inner().head.extensions
    }

    /// The body, as it goes to the current target.
    pub fn body(&self) -> &Bytes {
        &self.inner.body
    }

    /// The dialect that was chosen or recognised, if any.
    pub fn dialect(&self) -> Option<Dialect> {
        self.profile().dialect
    }

    /// The model's name, from the URL or else the body.
    pub fn model(&self) -> Option<&str> {
        self.profile().model.as_deref()
    }

    /// The conversation as text, with any feedback that a policy has added. Attachments and tool
    /// calls are only in the [`body`](Self::body).
    pub fn messages(&self) -> Vec<Message> {
        self.profile()
            .shape
            .map(|dialect| Message::all_in(self.body(), dialect))
            .unwrap_or_default()
    }

    /// The limit on output tokens, if the request sets one.
    pub fn token_limit(&self) -> Option<u64> {
        self.profile().token_limit
    }

    /// Whether an empty answer can be right: the request has stop sequences, ends in a tool result
    /// or a prefill, or only warms a cache.
    pub fn allows_empty_reply(&self) -> bool {
        self.profile().may_be_empty
    }

    pub(crate) fn profile(&self) -> &Profile {
        let Inner { head, body, dialect, profile, .. } = &*self.inner;
        profile.get_or_init(|| Profile::read(&head.method, &head.uri, body, *dialect))
    }

    pub(crate) fn target_hashes(&self) -> &OnceLock<TargetHashes> {
        &self.inner.target_hashes
    }

    /// A writer for the stream that these headers of a `response` announce, if they announce one.
    pub(crate) fn own_events(&self, response: &HeaderMap) -> Option<OwnEvents> {
        OwnEvents::after_head(self.profile(), self.uri(), response)
    }

    pub(crate) fn head(&self) -> &Parts {
        &self.inner.head
    }

    /// Each form of its body that it keeps.
    pub(crate) fn bodies(&self) -> impl Iterator<Item = &Bytes> {
        let Inner { body, common_body, without_feedback, .. } = &*self.inner;
        [body].into_iter().chain(common_body).chain(without_feedback)
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.inner.memory
    }

    pub(crate) fn remember(&mut self, change: impl FnOnce(&mut Memory)) {
        change(&mut self.inner().memory);
        self.tailor();
    }

    /// Any feedback that an earlier call gave is now a part of the conversation.
    pub(crate) fn begin_call(&mut self) {
        self.was_sent = true;
        self.tailor();
        if self.inner.without_feedback.is_some() {
            self.inner().without_feedback = None;
        }
    }

    /// If a policy built this request from scratch to replace `earlier`, copies over the dialect,
    /// extensions, choices and memory, and returns `true`.
    pub(crate) fn inherit(&mut self, earlier: &Self) -> bool {
        if std::mem::replace(&mut self.was_sent, true) {
            return false;
        }
        if self.dialect().is_none() || self.uri().path() == earlier.uri().path() {
            self.reshape().dialect = self.inner.dialect.or(earlier.inner.dialect);
        }
        let own = std::mem::replace(self.extensions_mut(), earlier.extensions().clone());
        self.extensions_mut().extend(own);
        self.choices.delivery = self.choices.delivery.or(earlier.choices.delivery);
        self.choices.turn |= earlier.choices.turn;
        self.remember(|memory| {
            let was_shortened = memory.was_shortened || earlier.memory().was_shortened;
            *memory = Memory { was_shortened, ..earlier.memory().clone() };
        });
        true
    }

    /// The request, unless it cannot be sent.
    pub(super) fn checked(self) -> Result<Self, ModelError> {
        self.inner.defect.clone().map_or(Ok(self), Err)
    }

    fn inner(&mut self) -> &mut Inner {
        let inner = Arc::make_mut(&mut self.inner);
        inner.target_hashes.take();
        inner
    }

    fn reshape(&mut self) -> &mut Inner {
        let inner = self.inner();
        inner.profile.take();
        inner
    }
}

/// The error leaves the value out, since that may be a key.
fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let name = HeaderName::try_from(name).map_err(|_| "a header's name is not valid")?;
    let mut value = HeaderValue::try_from(value.trim())
        .map_err(|_| format!("the value of the `{name}` header has a control character"))?;
    value.set_sensitive(secrets::is_credential(name.as_str()));
    Ok((name, value))
}

/// A [`Dialect`] among the extensions has the effect of [`ModelRequest::with_dialect`].
impl<B: Into<Bytes>> From<Request<B>> for ModelRequest {
    fn from(request: Request<B>) -> Self {
        let (head, body) = request.into_parts();
        let inner = Inner {
            dialect: head.extensions.get().copied(),
            head,
            body: body.into(),
            common_body: None,
            without_feedback: None,
            memory: Memory::default(),
            defect: None,
            profile: OnceLock::new(),
            target_hashes: OnceLock::new(),
        };
        Self { inner: Arc::new(inner), choices: Choices::default(), asks: None, was_sent: false }
    }
}

impl From<ModelRequest> for Request<Bytes> {
    fn from(request: ModelRequest) -> Self {
        let from = &request.inner.head;
        let mut to = Request::new(request.body().clone());
        *to.method_mut() = from.method.clone();
        *to.uri_mut() = from.uri.clone();
        *to.version_mut() = from.version;
        *to.extensions_mut() = from.extensions.clone();
        // With room for the headers that clients add.
        let headers = to.headers_mut();
        let _or_else_it_grows = headers.try_reserve(from.headers.keys_len() + 2);
        from.headers.iter().for_each(|(name, value)| _ = headers.append(name, value.clone()));
        to
    }
}

pub(crate) mod address;
mod edit;
mod moves;
mod needs;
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
use super::{Delivery, ModelError, Target};
use crate::wire::{Dialect, ErrorKind, Event, OwnEvents, repair::Repairs, request::Profile};

pub(crate) type Watcher = Box<dyn FnMut(&Event) -> Result<(), ModelError> + Send>;
type MakeWatcher = Arc<dyn Fn() -> Watcher + Send + Sync>;

/// An HTTP request to a model, which can be sent many times.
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
    /// The call that it belongs to, or zero.
    call: u64,
    pub(crate) proposed_move: Option<Move>,
}

/// What a policy asks of its call's route.
#[derive(Clone, Copy)]
pub(crate) enum Move {
    /// The target at this place in it.
    To(u32),
    /// The first target that was left for a failure that passes.
    NextRound,
}

#[derive(Clone)]
struct Inner {
    head: Parts,
    body: Bytes,
    /// While `body` is tailored to its target: the one that it was made from.
    common_body: Option<Bytes>,
    /// Those of each target that has refused it, by a hash of the target.
    repairs: Vec<(u64, Arc<Repairs>)>,
    /// While the body carries feedback: the same one, with the same edits, without it.
    without_feedback: Option<Bytes>,
    dialect: Option<Dialect>,
    moved: Option<Arc<Moved>>,
    needs: Needs,
    /// A builder method was given a header that cannot be sent.
    defect: Option<ModelError>,
    /// Cleared by whatever changes the URI, the body or the dialect.
    profile: OnceLock<Profile>,
}

/// What the caller and the policies' `prepare` asked for.
#[derive(Clone, Default)]
pub(crate) struct Needs {
    pub(crate) delivery: Option<Delivery>,
    /// A policy needs the whole reply.
    pub(crate) reply: bool,
    /// The provider's own turn is wanted.
    pub(crate) turn: bool,
    pub(crate) watchers: Vec<MakeWatcher>,
    /// Those of `watchers` that a call's policies added, and that end with it.
    watchers_of_the_call: Vec<MakeWatcher>,
    /// The targets that the policy which is being prepared has named.
    pub(crate) fallbacks: Vec<Arc<Target>>,
    /// It came through `for_http()`, so nobody chose it for this layer.
    pub(crate) forwarded: bool,
    /// A policy has shortened its conversation, in this call or an earlier one.
    pub(crate) was_shortened: bool,
    /// The request is not safe to repeat.
    pub(crate) only_if_unsent: bool,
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

    /// A writer for the stream that these headers of a `response` announce, if they announce one.
    pub(crate) fn own_events(&self, response: &HeaderMap) -> Option<OwnEvents> {
        OwnEvents::after_head(self.profile(), self.uri(), response)
    }

    pub(crate) fn needs(&self) -> &Needs {
        &self.inner.needs
    }

    pub(crate) fn needs_mut(&mut self) -> &mut Needs {
        &mut self.inner().needs
    }

    /// A copy with room for the headers that clients add.
    fn to_http(&self) -> Request<Bytes> {
        let (from, mut to) = (&self.inner.head, Request::new(self.body().clone()));
        (*to.method_mut(), *to.uri_mut()) = (from.method.clone(), from.uri.clone());
        (*to.version_mut(), *to.extensions_mut()) = (from.version, from.extensions.clone());
        let headers = to.headers_mut();
        let _or_else_it_grows = headers.try_reserve(from.headers.keys_len() + 2);
        from.headers.iter().for_each(|(name, value)| _ = headers.append(name, value.clone()));
        to
    }

    /// The request, unless it cannot be sent.
    pub(super) fn checked(self) -> Result<Self, ModelError> {
        self.inner.defect.clone().map_or(Ok(self), Err)
    }

    fn inner(&mut self) -> &mut Inner {
        Arc::make_mut(&mut self.inner)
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
        let (dialect, body) = (head.extensions.get().copied(), body.into());
        let (common_body, repairs, without_feedback, moved, needs, defect, profile) =
            Default::default();
        let inner = Inner {
            head,
            body,
            common_body,
            repairs,
            without_feedback,
            dialect,
            moved,
            needs,
            defect,
            profile,
        };
        Self { inner: Arc::new(inner), call: 0, proposed_move: None }
    }
}

impl From<ModelRequest> for Request<Bytes> {
    fn from(request: ModelRequest) -> Self {
        request.to_http()
    }
}

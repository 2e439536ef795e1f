mod edit;
pub(crate) mod secrets;

use std::{
    fmt,
    hash::Hash,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header, request::Parts,
};
use serde::Serialize;

use super::{Delivery, ModelError, Target};
use crate::{
    base::{authority, duration, history::AttemptFacts, text},
    wire::{Dialect, ErrorKind, Event, Message, OwnEvents, repair::Repairs, request::Profile},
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
    /// What its caller and the policies have asked for. `None` while that is nothing.
    pub(crate) plan: Option<Arc<Plan>>,
    /// It is part of a call, unlike a request that an edit has just built from scratch.
    is_in_a_call: bool,
    /// Its call has fallbacks, so its conversation may have turns from another provider.
    pub(crate) has_fallbacks: bool,
    /// Those of the attempt that it has been sent as, which hear of a defect that it gets below.
    attempt: Option<Arc<AttemptFacts>>,
}

#[derive(Clone)]
struct Inner {
    head: Parts,
    body: Bytes,
    /// The body without a judge's feedback, if `body` has any. Edits apply to both.
    without_feedback: Option<Bytes>,
    dialect: Option<Dialect>,
    memory: Memory,
    /// A builder method was given a header that cannot be sent.
    defect: Option<String>,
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

/// What is applied to a request when it is sent, and so is hidden from the policies. It lasts from
/// one call to the next, for a caller that goes on from an answer.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    /// The fallback that it goes to, if not to its own address.
    pub(crate) target: Option<Arc<Target>>,
    /// The request's own URI and model when that target was chosen. If either changes, it goes there.
    pub(crate) chosen_for: Option<Arc<(Uri, Option<Arc<str>>)>>,
    /// The repairs for each target that has refused it, by a hash of the target, the latest first.
    pub(crate) repairs: Vec<(u64, Arc<Repairs>)>,
    /// Refreshed tokens, each for the origin of a fallback.
    pub(crate) tokens: Vec<(Uri, HeaderName, HeaderValue)>,
    /// A policy has shortened its conversation.
    pub(crate) was_shortened: bool,
    /// How many bytes at the end of its turns are notes of this call's about errors.
    pub(crate) notes: usize,
    /// A policy has sent it to another origin than its caller did.
    pub(crate) has_left_its_origin: bool,
}

/// What is asked of a call. The caller and the policies say it to the request, and the call takes it
/// from there.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    /// The caller's choices, which hold for every call that it makes with the request.
    pub(crate) delivery: Option<Delivery>,
    pub(crate) keeps_turn: bool,
    /// The rest is asked for by policies, for one call.
    pub(crate) needs_turn: bool,
    pub(crate) needs_reply: bool,
    pub(crate) watchers: Vec<MakeWatcher>,
    pub(crate) fallbacks: Vec<Arc<Target>>,
    pub(crate) max_tokens: Option<u64>,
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
        match secrets::parse_header(name, value.as_ref()) {
            Ok((name, value)) => drop(self.headers_mut().insert(name, value)),
            Err(why) => {
                self.attempt.iter().for_each(|attempt| drop(attempt.defect.set(why.clone())));
                self.inner().defect = Some(why);
            }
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

    /// Chooses the delivery for this request, over that of the layer.
    pub fn with_delivery(mut self, delivery: Delivery) -> Self {
        self.ask().delivery = Some(delivery);
        self
    }

    /// Keeps the provider's own form of the answer, for [`append_reply`](Self::append_reply).
    ///
    /// The stream is not held back, but its bytes are kept, up to `max_held_bytes`.
    pub fn keep_turn(mut self) -> Self {
        self.ask().keeps_turn = true;
        self
    }

    /// Makes sure that policies see the whole [`Reply`](crate::Reply). For a policy's `prepare`.
    ///
    /// It switches the call to [`Delivery::Complete`]. If a delivery was chosen, that stays, and the
    /// answer is judged at the end of its stream.
    pub fn require_reply(&mut self) {
        self.ask().needs_reply = true;
    }

    /// Shows each event of output (text, reasoning, refusal, tool call) to a watcher before the
    /// caller gets it, for the length of one call. For a policy's `prepare`.
    ///
    /// `make` makes one for each attempt. If the watcher returns an error, the attempt fails with
    /// it, and the policies decide as usual.
    pub fn add_watcher<F, W>(&mut self, make: F)
    where
        F: Fn() -> W + Send + Sync + 'static,
        W: FnMut(&Event) -> Result<(), ModelError> + Send + 'static,
    {
        self.ask().watchers.push(Arc::new(move || Box::new(make()) as Watcher));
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

    /// The body.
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

    /// Names the target that the request goes to, for a log: the model, the host, and the variable
    /// that holds its key if a fallback's `api_key_env` named one.
    ///
    /// That is its own address, unless a call has moved it to a fallback.
    pub fn target_name(&self) -> String {
        let target = self.memory().target.as_ref();
        match target.and_then(|target| target.key_name.as_ref()) {
            Some(key) => format!("{} with {}", self.endpoint_name(), text::printable(key)),
            None => self.endpoint_name(),
        }
    }

    /// `text` without this request's credentials, and without anything that looks like an API key.
    ///
    /// Error messages may quote a key or a URL. Pass one through here before it goes into a prompt
    /// or a log. Those of a [`ModelError`](crate::ModelError) have been.
    pub fn redact(&self, text: &str) -> String {
        let hidden = secrets::hide(text, Some(self.uri()), self.headers());
        secrets::without_key_shapes(&hidden).replace('\0', secrets::REDACTED)
    }

    pub(crate) fn endpoint_name(&self) -> String {
        let target = self.memory().target.as_ref();
        let model = target.and_then(|target| target.model_for(self.profile())).or(self.model());
        let host = authority::host_and_port(self.destination());
        let names = [model.map(|model| text::truncate(model, 200)), host];
        text::printable(&names.into_iter().flatten().collect::<Vec<_>>().join(" at "))
    }

    /// A URI with the origin that it goes to.
    pub(crate) fn destination(&self) -> &Uri {
        let target = self.memory().target.as_ref();
        target.and_then(|target| target.endpoint.as_ref()).unwrap_or(self.uri())
    }

    /// Whether it goes with a fallback's key, and not with the caller's own.
    pub(crate) fn has_configured_key(&self) -> bool {
        self.memory().target.as_ref().is_some_and(|target| target.has_key())
    }

    /// How often an SDK says that it has sent this request before.
    pub(crate) fn earlier_tries(&self) -> u32 {
        let mut fields = self.header("amz-sdk-request").unwrap_or_default().split(';');
        let attempt = fields.find_map(|field| field.trim().strip_prefix("attempt=")?.parse().ok());
        let retries = self.header("x-stainless-retry-count").and_then(|count| count.parse().ok());
        retries.or(attempt.map(|attempt: u32| attempt.saturating_sub(1))).unwrap_or(0)
    }

    /// How long an SDK says that it waits for a response.
    pub(crate) fn clients_timeout(&self) -> Option<Duration> {
        let stated = ["x-stainless-read-timeout", "x-stainless-timeout"].into_iter();
        let stated =
            stated.filter_map(|name| duration::parse_number(self.header(name)?, duration::SECOND));
        stated.filter(|timeout| !timeout.is_zero()).min()
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers().get(name)?.to_str().ok()
    }

    /// A model at a URL. With an account, it is a target.
    pub(crate) fn endpoint(&self) -> impl Hash + Eq {
        // Gemini's plain and streamed methods are one endpoint.
        (secrets::origin(self.uri()), self.uri().path().split(':').next(), self.model())
    }

    /// The keys and names that say whose request it is.
    pub(crate) fn account(&self) -> Vec<&[u8]> {
        let mut values: Vec<_> = secrets::account(self.uri(), self.headers()).collect();
        values.sort_unstable();
        values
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

    /// The body as its caller wrote it, without a judge's feedback.
    pub(crate) fn without_feedback(&self) -> &Bytes {
        self.inner.without_feedback.as_ref().unwrap_or(self.body())
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.inner.memory
    }

    pub(crate) fn memory_mut(&mut self) -> &mut Memory {
        &mut self.inner().memory
    }

    pub(crate) fn ask(&mut self) -> &mut Plan {
        Arc::make_mut(self.plan.get_or_insert_default())
    }

    /// Adds what has been asked for to a call's `plan`. Only the caller's own choices stay here.
    pub(crate) fn add_to(&mut self, plan: &mut Plan) {
        let Some(asked) = self.plan.as_mut().map(Arc::make_mut) else { return };
        let kept =
            Plan { delivery: asked.delivery, keeps_turn: asked.keeps_turn, ..Plan::default() };
        let asked = std::mem::replace(asked, kept);
        plan.delivery = asked.delivery.or(plan.delivery);
        plan.needs_turn |= asked.needs_turn || asked.keeps_turn;
        plan.needs_reply |= asked.needs_reply;
        plan.watchers.extend(asked.watchers);
        plan.fallbacks.extend(asked.fallbacks);
        plan.max_tokens = plan.max_tokens.into_iter().chain(asked.max_tokens).min();
    }

    /// Any feedback that an earlier call gave is now a part of the conversation.
    pub(crate) fn begin_call(&mut self) {
        self.is_in_a_call = true;
        if self.inner.without_feedback.is_some() || self.memory().notes > 0 {
            self.inner().without_feedback = None;
            self.memory_mut().notes = 0;
        }
    }

    /// If a policy built this request from scratch to replace `earlier`, copies over the dialect,
    /// extensions, choices and memory.
    pub(crate) fn inherit(&mut self, earlier: &Self) {
        self.has_fallbacks = earlier.has_fallbacks;
        if std::mem::replace(&mut self.is_in_a_call, true) {
            return;
        }
        if self.dialect().is_none() || self.uri().path() == earlier.uri().path() {
            self.reshape().dialect = self.inner.dialect.or(earlier.inner.dialect);
        }
        let own = std::mem::replace(self.extensions_mut(), earlier.extensions().clone());
        self.extensions_mut().extend(own);
        if let Some(chosen) = &earlier.plan {
            let plan = self.ask();
            plan.delivery = plan.delivery.or(chosen.delivery);
            plan.keeps_turn |= chosen.keeps_turn;
        }
        let was_shortened = self.memory().was_shortened || earlier.memory().was_shortened;
        *self.memory_mut() = Memory { was_shortened, ..earlier.memory().clone() };
    }

    /// The request for the attempt with these `facts`, unless it cannot be sent.
    pub(super) fn for_attempt(self, facts: Arc<AttemptFacts>) -> Result<Self, ModelError> {
        let defect =
            self.inner.defect.as_ref().map(|why| ModelError::new(ErrorKind::InvalidRequest, why));
        defect.map_or(Ok(Self { attempt: Some(facts), ..self }), Err)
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

/// A [`Dialect`] among the extensions has the effect of [`ModelRequest::with_dialect`].
impl<B: Into<Bytes>> From<Request<B>> for ModelRequest {
    fn from(request: Request<B>) -> Self {
        let (head, body) = request.into_parts();
        let inner = Inner {
            dialect: head.extensions.get().copied(),
            head,
            body: body.into(),
            without_feedback: None,
            memory: Memory::default(),
            defect: None,
            profile: OnceLock::new(),
            target_hashes: OnceLock::new(),
        };
        Self {
            inner: Arc::new(inner),
            plan: None,
            is_in_a_call: false,
            has_fallbacks: false,
            attempt: None,
        }
    }
}

/// One with a header that is not valid becomes an empty request with no host, which no client sends.
impl From<ModelRequest> for Request<Bytes> {
    fn from(request: ModelRequest) -> Self {
        if let Some(why) = &request.inner.defect {
            tracing::warn!(why, "a request cannot be sent");
            return Self::default();
        }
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

impl fmt::Debug for ModelRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use secrets::{REDACTED, is_harmless_header, is_harmless_parameter, parameters};

        let uri = self.uri();
        let host = authority::host_and_port(uri);
        let query: Vec<_> = parameters(uri)
            .map(|(name, pair)| match pair.contains('=') {
                _ if is_harmless_parameter(name) => pair.to_owned(),
                true => format!("{name}={REDACTED}"),
                false => REDACTED.to_owned(),
            })
            .collect();
        let headers: Vec<_> = (self.headers().iter())
            .map(|(name, value)| {
                let shown = value.to_str().ok().filter(|_| is_harmless_header(name, value));
                (name, shown.unwrap_or(REDACTED))
            })
            .collect();
        f.debug_struct("ModelRequest")
            .field("method", self.method())
            .field("host", &host.unwrap_or_default())
            .field("path", &uri.path())
            .field("query", &query)
            .field("headers", &headers)
            .field("body_bytes", &self.body().len())
            .finish_non_exhaustive()
    }
}

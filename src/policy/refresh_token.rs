use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::{HeaderName, HeaderValue, Uri, header::AUTHORIZATION};
use tokio::time::{Instant, timeout};

use super::ModelAttempt;
use crate::{
    base::{BoxError, lock, setting::ConfigError, text},
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest, request::secrets},
    wire::ErrorKind,
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// After an auth failure at the origin of `url`, gets a new token from `fetch` and tries once more.
///
/// Calls that fail together share one fetch, which may take a minute. Later calls to that origin
/// start with the new token, in place of their own. It goes to no other origin, and a fallback with
/// a key of its own keeps that.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// # let url = request.uri().to_string();
/// let provider = Provider::new([Turn::status(401), Turn::answer("Hello")]);
/// let refresh = policy::refresh_token(url, || async { Ok("new-token".to_owned()) })?;
///
/// let response = ModelRetryLayer::new().policy(refresh).layer(provider).oneshot(request).await?;
/// assert_eq!(response.request().headers()["authorization"], "Bearer new-token");
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If `url` is not an absolute URL.
pub fn refresh_token<F, Fut>(url: impl AsRef<str>, fetch: F) -> Result<RefreshToken, ConfigError>
where
    F: Fn() -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<String, BoxError>> + Send + 'static,
{
    let origin = url.as_ref().parse::<Uri>().ok().filter(|uri| uri.scheme().is_some());
    Ok(RefreshToken {
        origin: origin
            .ok_or_else(|| ConfigError::new("a token's origin must be an absolute URL"))?,
        header: AUTHORIZATION,
        fetch: Arc::new(move || fetch().boxed()),
        latest: Arc::default(),
    })
}

/// The policy that [`refresh_token`] makes. Clones share the token.
#[derive(Clone)]
pub struct RefreshToken {
    origin: Uri,
    header: HeaderName,
    fetch: Arc<dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync>,
    latest: Arc<Mutex<Latest>>,
}

/// Any call that needs the token polls this, so it continues if the call that began it is idle or
/// dropped.
type Fetch = Shared<BoxFuture<'static, Result<HeaderValue, String>>>;

#[derive(Default)]
struct Latest {
    token: Option<HeaderValue>,
    fetched_at: Option<Instant>,
    /// The fetch that is under way, and when it began.
    fetch: Option<(Fetch, Instant)>,
}

impl RefreshToken {
    /// Sends the token as it is in this header, such as `x-api-key`, and not as a bearer token.
    pub fn in_header(self, header: HeaderName) -> Self {
        Self { header, ..self }
    }

    fn is_at(&self, uri: &Uri) -> bool {
        secrets::origin(uri) == secrets::origin(&self.origin)
    }

    /// The token that `request` has for this origin.
    fn token_in<'a>(&self, request: &'a ModelRequest) -> Option<&'a HeaderValue> {
        let for_a_fallback = request.memory().tokens.iter().find(|(to, ..)| self.is_at(to));
        for_a_fallback.map(|(.., token)| token).or(request.headers().get(&self.header))
    }

    /// A token for a fallback's origin stays out of the headers, which are for the request's own.
    fn give(&self, request: &mut ModelRequest, token: HeaderValue) {
        if self.is_at(request.uri()) {
            request.headers_mut().insert(&self.header, token);
        } else {
            let tokens = &mut request.memory_mut().tokens;
            tokens.retain(|(to, ..)| !self.is_at(to));
            tokens.push((self.origin.clone(), self.header.clone(), token));
        }
    }

    /// Returns a token other than the `refused` one, with at most one fetch. A token from before
    /// the call `began` is not used, since it may have expired and the call has only one retry.
    async fn newer(
        &self,
        refused: Option<&HeaderValue>,
        began: Instant,
    ) -> Result<HeaderValue, String> {
        let fetch = {
            let mut latest = lock(&self.latest);
            let is_new = latest.fetched_at >= Some(began) && latest.token.as_ref() != refused;
            if let Some(token) = latest.token.clone().filter(|_| is_new) {
                return Ok(token);
            }
            latest.fetch.take_if(|(_, since)| since.elapsed() >= TIMEOUT);
            latest.fetch.get_or_insert_with(|| (self.start_fetch(), Instant::now())).0.clone()
        };
        let fetched = fetch.clone().await;
        let mut latest = lock(&self.latest);
        if latest.fetch.take_if(|(current, _)| current.ptr_eq(&fetch)).is_some()
            && let Ok(token) = &fetched
        {
            latest.token = Some(token.clone());
            latest.fetched_at = Some(Instant::now());
        }
        let newer = fetched.as_ref().ok().or(latest.token.as_ref()).filter(|t| Some(*t) != refused);
        newer.cloned().ok_or(fetched.err().unwrap_or_else(|| "the new one is the same".into()))
    }

    fn start_fetch(&self) -> Fetch {
        let fetch = self.fetch.clone();
        let is_bearer = self.header == AUTHORIZATION;
        let header = async move {
            // A panic would otherwise reach every call that shares the fetch.
            let token = AssertUnwindSafe(async { fetch().await }).catch_unwind();
            let token = timeout(TIMEOUT, token).await?.map_err(|_| "the fetch panicked")??;
            let scheme = if is_bearer { "Bearer " } else { "" };
            let mut value = HeaderValue::try_from(format!("{scheme}{}", token.trim()))?;
            value.set_sensitive(true);
            Ok::<_, BoxError>(value)
        };
        header.map(|header| header.map_err(|error| error.to_string())).boxed().shared()
    }
}

impl RetryPolicy<ModelRequest, Candidate, ModelError> for RefreshToken {
    fn prepare(&self, request: &mut ModelRequest) {
        if let Some(token) = lock(&self.latest).token.clone() {
            self.give(request, token);
        }
    }

    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        if !attempt.failure().is_some_and(|failure| failure.kind() == ErrorKind::Auth)
            || !self.is_at(attempt.request().destination())
            || attempt.request().has_configured_key()
            || attempt.max_retries().is_some_and(|max| attempt.retries() >= max)
        {
            return Verdict::Pass.into();
        }
        let this = self.clone();
        let request = attempt.request().clone();
        let began = Instant::now() - attempt.elapsed();
        Decision::Later(Box::pin(async move {
            match this.newer(this.token_in(&request), began).await {
                Ok(token) => Retry::because("the token was refreshed")
                    .fresh()
                    .edit(move |next| this.give(next, token))
                    .into(),
                Err(why) => {
                    let why = request.redact(&format!("the token could not be refreshed: {why}"));
                    tracing::warn!(reason = text::printable(&why), "keeping the token");
                    Verdict::Exhausted(why.into())
                }
            }
        }))
    }

    fn max_retries(&self) -> Option<u32> {
        Some(1)
    }

    fn name(&self) -> &'static str {
        "refresh_token"
    }
}

debug_as!(RefreshToken, host = origin.host());

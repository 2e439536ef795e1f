use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderName, HeaderValue, Uri, header::AUTHORIZATION};
use tokio::time::Instant;

use super::ModelAttempt;
use crate::{
    base::{BoxError, lock, setting::ConfigError},
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{ModelError, ModelRequest, ModelResponse, request::secrets},
    wire::ErrorKind,
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// After an auth failure at the origin of `url`, gets a new token from `fetch` and tries once more.
///
/// Calls that fail together share one fetch, which may take a minute. Later calls to that origin
/// start with the new token, in place of their own. It goes to no other origin, and a fallback with
/// a key of its own keeps that. If only a fallback reaches the origin, each call that moves there
/// is refused once before it gets a token.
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
        fetching: Arc::default(),
    })
}

/// The policy that [`refresh_token`] makes. Clones share the token.
#[derive(Clone)]
pub struct RefreshToken {
    origin: Uri,
    header: HeaderName,
    fetch: Arc<dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync>,
    latest: Arc<Mutex<Latest>>,
    fetching: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Default)]
struct Latest {
    fetches: u64,
    token: Option<HeaderValue>,
    fetched_at: Option<Instant>,
    failure: Option<String>,
}

impl RefreshToken {
    /// Sends the token as it is in this header, such as `x-api-key`, and not as a bearer token.
    pub fn in_header(self, header: HeaderName) -> Self {
        Self { header, ..self }
    }

    fn is_for(&self, request: &ModelRequest) -> bool {
        secrets::origin(request.uri()) == secrets::origin(&self.origin)
            && !request.has_configured_key()
    }

    /// A token other than the `refused` one, from one fetch at most. One from before the call `began`
    /// may have expired, and is not worth its only retry.
    async fn newer(
        &self,
        refused: Option<&HeaderValue>,
        began: Instant,
    ) -> Result<HeaderValue, String> {
        let seen = lock(&self.latest).fetches;
        let _only_one = self.fetching.lock().await;
        let mut latest = lock(&self.latest).clone();
        let is_stale = latest.fetched_at < Some(began) || latest.token.as_ref() == refused;
        if latest.fetches == seen && is_stale {
            let fetched = self.fetch_header().await;
            latest.fetches += 1;
            latest.failure = fetched.as_ref().err().map(ToString::to_string);
            if let Ok(token) = fetched {
                (latest.token, latest.fetched_at) = (Some(token), Some(Instant::now()));
            }
            lock(&self.latest).clone_from(&latest);
        }
        let newer = latest.token.filter(|token| Some(token) != refused);
        newer.ok_or(latest.failure.unwrap_or_else(|| "the new one is the same".into()))
    }

    async fn fetch_header(&self) -> Result<HeaderValue, BoxError> {
        let token = tokio::time::timeout(TIMEOUT, (self.fetch)()).await??;
        let scheme = if self.header == AUTHORIZATION { "Bearer " } else { "" };
        let mut value = HeaderValue::try_from(format!("{scheme}{}", token.trim()))?;
        value.set_sensitive(true);
        Ok(value)
    }
}

impl RetryPolicy<ModelRequest, ModelResponse, ModelError> for RefreshToken {
    fn prepare(&self, request: &mut ModelRequest) {
        if let Some(token) = lock(&self.latest).token.clone().filter(|_| self.is_for(request)) {
            request.headers_mut().insert(&self.header, token);
        }
    }

    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        if !attempt.failure().is_some_and(|failure| failure.kind() == ErrorKind::Auth)
            || !self.is_for(attempt.request())
            || attempt.max_retries().is_some_and(|max| attempt.retries() >= max)
        {
            return Verdict::Pass.into();
        }
        let (this, request) = (self.clone(), attempt.request().clone());
        let began = Instant::now() - attempt.elapsed();
        Decision::Later(Box::pin(async move {
            match this.newer(request.headers().get(&this.header), began).await {
                Ok(token) => Retry::because("the token was refreshed")
                    .fresh()
                    .edit(move |next: &mut ModelRequest| {
                        drop(next.headers_mut().insert(this.header, token))
                    })
                    .into(),
                Err(why) => {
                    let why = request.redact(&format!("the token could not be refreshed: {why}"));
                    tracing::warn!(
                        reason = crate::base::text::printable(&why),
                        "keeping the token"
                    );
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

impl fmt::Debug for RefreshToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RefreshToken").field("host", &self.origin.host()).finish_non_exhaustive()
    }
}

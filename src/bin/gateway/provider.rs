//! An upstream, ready to be called.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use futures::TryFutureExt;
use http::{HeaderValue, Uri};
use tower::{BoxError, Layer, service_fn};
use tower_retry_hook::{ErrorKind, HttpRetry, ModelError, ModelRetryLayer, client::HttpClient};

use super::{
    lock,
    open_call::{OpenCall, Step},
    outgoing,
    upstreams::Upstream,
};

pub struct Provider {
    pub service: HttpRetry,
    pub client: HttpClient,
    pub prefix: String,
    pub upstream: Upstream,
    pub origin: Uri,
    pub max_request_bytes: usize,
    attempts_without_patience: u32,
    /// It, or one of its fallbacks, has sent a response.
    was_reached: Arc<AtomicBool>,
}

impl Provider {
    pub fn new(
        layer: ModelRetryLayer<Bytes>,
        client: HttpClient,
        upstream: &Upstream,
    ) -> Result<Self, BoxError> {
        let was_reached = Arc::new(AtomicBool::new(false));
        let mut sender = client.clone();
        let reached = was_reached.clone();
        let send = service_fn(move |request| {
            let reached = reached.clone();
            outgoing::send(&mut sender, request).inspect_ok(move |_| reached.store(true, Relaxed))
        });
        let values = upstream.config.values();
        let targets = 1 + values.fallbacks.map_or(0, |all| all.len() as u32);
        Ok(Self {
            attempts_without_patience: values.max_retries.saturating_add(1).saturating_mul(targets),
            service: layer.for_http().with_error_events().pass_bad_samples().layer(send),
            client,
            prefix: format!("/{}", upstream.name).trim_end_matches('/').to_owned(),
            origin: upstream.url.parse()?,
            upstream: upstream.clone(),
            max_request_bytes: values.max_request_bytes,
            was_reached,
        })
    }

    /// A client that takes us for its proxy writes `http` for an upstream that has TLS.
    pub fn is_at(&self, uri: &Uri) -> bool {
        let is_usual = |port| matches!(port, None | Some(80 | 443));
        let own = self.origin.port_u16();
        let asked = uri.port_u16();
        self.origin
            .host()
            .zip(uri.host())
            .is_some_and(|(own, asked)| own.eq_ignore_ascii_case(asked))
            && (own == asked || is_usual(own) && is_usual(asked))
    }

    /// Under `run`, the error that ends a `call` which is about to wait long for an upstream that
    /// has never answered. A wrong URL is more likely than an outage.
    pub fn gives_up_on(&self, call: &OpenCall) -> Option<ModelError> {
        let base = self.upstream.base.as_ref().filter(|_| !self.was_reached.load(Relaxed))?;
        let state = lock(&call.state);
        let is_long = match &state.step {
            Step::Retry { .. } => state.attempts >= self.attempts_without_patience,
            Step::Health(_) => state.attempts > 0,
            _ => false,
        };
        let message =
            format!("{} has never answered: check the network and {}", base.origin, base.variable);
        is_long.then(|| ModelError::new(ErrorKind::Network, message))
    }

    /// Rewrites a redirect to this upstream as a path at the gateway. Otherwise the client would
    /// bypass the gateway, and its SDK would drop the key.
    pub fn path_for(&self, location: &HeaderValue) -> Option<HeaderValue> {
        let location: Uri = location.to_str().ok()?.parse().ok()?;
        let is_own = location.scheme() == self.origin.scheme() && self.is_at(&location);
        let path = location.path_and_query().filter(|_| is_own || location.host().is_none())?;
        let rest = path.as_str().strip_prefix(self.origin.path().trim_end_matches('/'))?;
        // Two slashes would name another host.
        let is_a_path = rest.starts_with('/') && !rest[1..].starts_with(['/', '\\']);
        HeaderValue::try_from(format!("{}{rest}", self.prefix)).ok().filter(|_| is_a_path)
    }
}

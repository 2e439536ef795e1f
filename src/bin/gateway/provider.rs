//! An upstream, ready to be called.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use futures::FutureExt;
use http::Uri;
use hyper_util::client::legacy;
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
    /// How many attempts a call gets while nothing can be connected to.
    attempts_unreached: u32,
    /// It, or one of its fallbacks, has taken a connection.
    reach: Arc<Reach>,
}

#[derive(Default)]
struct Reach {
    was_reached: AtomicBool,
    was_missed: AtomicBool,
}

impl Reach {
    fn note<T>(&self, sent: &Result<T, BoxError>) {
        let error = sent.as_ref().err().and_then(|error| error.downcast_ref::<legacy::Error>());
        let flag = if error.is_some_and(legacy::Error::is_connect) {
            &self.was_missed
        } else {
            &self.was_reached
        };
        flag.store(true, Relaxed);
    }
}

impl Provider {
    pub fn new(
        layer: ModelRetryLayer<Bytes>,
        client: HttpClient,
        upstream: &Upstream,
    ) -> Result<Self, BoxError> {
        let reach = Arc::new(Reach::default());
        let (mut sender, noted) = (client.clone(), reach.clone());
        let send = service_fn(move |request| {
            let noted = noted.clone();
            outgoing::send(&mut sender, request).inspect(move |sent| noted.note(sent))
        });
        let values = upstream.config.values();
        let fallbacks = values.fallbacks.map_or(0, |all| all.len() as u32);
        Ok(Self {
            // Enough to try the last fallback. The client has retries of its own.
            attempts_unreached: values
                .max_retries
                .saturating_add(1)
                .saturating_mul(fallbacks)
                .saturating_add(1),
            service: layer.for_http().with_error_events().pass_bad_samples().layer(send),
            client,
            prefix: format!("/{}", upstream.name).trim_end_matches('/').to_owned(),
            origin: upstream.url.parse()?,
            upstream: upstream.clone(),
            max_request_bytes: values.max_request_bytes,
            reach,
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

    /// Under `run`, the error that ends a `call` which is about to wait for an upstream that has
    /// never taken a connection. A wrong URL is more likely than an outage.
    pub fn gives_up_on(&self, call: &OpenCall) -> Option<ModelError> {
        let is_unreached =
            self.reach.was_missed.load(Relaxed) && !self.reach.was_reached.load(Relaxed);
        let Upstream { url, base, is_intercepted, .. } = &self.upstream;
        let suspect = base.as_ref().map(|base| base.variable);
        let suspect =
            suspect.or(is_intercepted.then_some("the address")).filter(|_| is_unreached)?;
        let state = lock(&call.state);
        let is_long = match &state.step {
            Step::Retry { .. } => state.attempts >= self.attempts_unreached,
            Step::Health(_) => state.attempts > 0,
            _ => false,
        };
        let message = format!("{url} has never answered: check the network and {suspect}");
        is_long.then(|| ModelError::new(ErrorKind::Network, message))
    }

    /// What follows its prefix in `target`, if that is under it.
    pub fn rest_of<'a>(&self, target: &'a str) -> Option<&'a str> {
        target
            .strip_prefix(&self.prefix)
            .filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
    }

    /// The URL there for the `rest` of a request's target. A version that both have stands once.
    pub fn url_for(&self, rest: &str) -> String {
        let url = &self.upstream.url;
        let with_version = self.upstream.base.as_ref().and_then(|base| base.with_version(rest));
        let last_step = &url[url.rfind('/').unwrap_or_default()..];
        let is_a_version =
            last_step.strip_prefix("/v").is_some_and(|number| number.starts_with(char::is_numeric));
        let once =
            rest.strip_prefix(last_step).filter(|rest| is_a_version && rest.starts_with('/'));
        format!("{url}{}", with_version.as_deref().or(once).unwrap_or(rest))
    }

    /// The target at the gateway that leads to the absolute `url`, if one surely does.
    pub fn target_for(&self, url: &str) -> Option<String> {
        let url: Uri = url.parse().ok()?;
        let is_own = url.scheme() == self.origin.scheme() && self.is_at(&url);
        let rest = url
            .path_and_query()?
            .as_str()
            .strip_prefix(self.origin.path().trim_end_matches('/'))?;
        // A client would resolve these to another prefix, or to another host.
        let path = url.path().to_ascii_lowercase();
        let is_plain = !["//", "\\", "/.", "/%2e"].iter().any(|step| path.contains(step));
        (is_own && is_plain && rest.starts_with('/')).then(|| format!("{}{rest}", self.prefix))
    }
}

//! An upstream, ready to be called.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Request, Uri};
use http_body_util::{BodyExt, Either};
use hyper_util::client::legacy;
use tower::{BoxError, Layer, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_retry_hook::{ErrorKind, HttpRetry, ModelError, ModelRetryLayer, client::HttpClient};

use super::{
    answer::Answer,
    inject::Faults,
    lock,
    open_call::{OpenCall, Step},
    outgoing,
    outgoing::Sent,
    upstreams::Upstream,
};

const MISSED: u8 = 1;
const REACHED: u8 = 2;

pub struct Provider {
    pub service: HttpRetry,
    /// The same without the loop.
    send: BoxCloneSyncService<Request<Bytes>, Sent, BoxError>,
    pub client: HttpClient,
    pub prefix: String,
    pub upstream: Upstream,
    pub origin: Uri,
    pub max_request_bytes: usize,
    /// How many attempts a call gets while nothing can be connected to.
    attempts_unreached: u32,
    /// The best that any attempt has done: [`MISSED`] or [`REACHED`]. A fallback's counts too.
    reach: Arc<AtomicU8>,
}

impl Provider {
    pub fn new(
        layer: ModelRetryLayer<Bytes>,
        client: HttpClient,
        upstream: &Upstream,
        faults: Option<Arc<Faults>>,
    ) -> Result<Self, BoxError> {
        let reach = Arc::new(AtomicU8::new(0));
        let (mut sender, noted) = (client.clone(), reach.clone());
        let send = service_fn(move |request| {
            let noted = noted.clone();
            let sent = match faults.clone() {
                Some(faults) => faults.send(sender.clone(), request).boxed().left_future(),
                None => outgoing::send(&mut sender, request).right_future(),
            };
            sent.inspect(move |sent| {
                let error = sent.as_ref().err().and_then(|error| error.downcast_ref());
                let is_missed = error.is_some_and(legacy::Error::is_connect);
                noted.fetch_max(if is_missed { MISSED } else { REACHED }, Relaxed);
            })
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
            send: BoxCloneSyncService::new(send.clone()),
            service: layer.for_http().with_error_events().pass_bad_samples().layer(send),
            client,
            prefix: format!("/{}", upstream.name).trim_end_matches('/').to_owned(),
            origin: upstream.url.parse()?,
            upstream: upstream.clone(),
            max_request_bytes: values.max_request_bytes,
            reach,
        })
    }

    pub fn send_unprotected(
        &self,
        request: Request<Bytes>,
    ) -> BoxFuture<'static, Result<Answer, ModelError>> {
        let relay =
            |body: outgoing::Body| Either::Left(body.map_err(io::Error::other).boxed_unsync());
        let sent = self.send.clone().oneshot(request).map_ok(move |response| response.map(relay));
        sent.map_err(|error| ModelError::new(ErrorKind::Network, error.to_string())).boxed()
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
        let is_unreached = self.reach.load(Relaxed) == MISSED;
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

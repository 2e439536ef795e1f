//! Puts a gateway together from its options.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use serde::de::IgnoredAny;
use tokio::net::TcpListener;
use tower::BoxError;
use tower_retry_hook::{
    CallEvent, Config, Health, ModelRetryLayer, PolicyExt, client::HttpClient, policy,
};

use super::{
    admin::Admin,
    args::Options,
    log::{self, Log},
    metrics::Metrics,
    proxy::{Proxy, Upstreams},
    server::Server,
    upstreams::Upstream,
};

/// The settings in which a gateway differs from the library.
pub fn defaults() -> Config {
    Config::new().keep_alive(Duration::from_secs(30))
}

pub struct Gateway {
    upstreams: Arc<Upstreams>,
    admin: Option<(SocketAddr, Admin)>,
    client_timeout: Duration,
}

impl Gateway {
    pub fn new(
        options: &Options,
        upstreams: &[Upstream],
        observer: impl Fn(&CallEvent<'_>) + Clone + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let health = if options.redis { shared_health()? } else { Health::new() };
        let (client, metrics) = (client(options)?, Arc::new(Metrics::default()));
        let proxy = |upstream: &Upstream| {
            let (observer, counted) = (observer.clone(), options.admin.map(|_| metrics.clone()));
            let layer = layer(options, &upstream.config, &health)?.observe_all(move |event| {
                log::call(event);
                counted.iter().for_each(|metrics| metrics.count(event));
                observer(event);
            });
            Proxy::new(layer, client.clone(), upstream, options)
        };
        Ok(Self {
            upstreams: Arc::new(Upstreams(upstreams.iter().map(proxy).collect::<Result<_, _>>()?)),
            admin: options.admin.map(|address| (address, Admin { health, metrics })),
            client_timeout: options.client_timeout(),
        })
    }

    /// Opens the listeners. Serving goes on in the future, until `stop` and then for `drain` at most.
    pub async fn listen<F: Future<Output = ()>>(
        self,
        address: SocketAddr,
        log: &Log,
        stop: F,
        drain: Duration,
    ) -> Result<(SocketAddr, impl Future<Output = ()> + use<F>), BoxError> {
        let Self { upstreams, admin, client_timeout } = self;
        let listener = bind(address).await?;
        let admin = match admin {
            Some((address, admin)) => Some((bind(address).await?, admin)),
            None => None,
        };
        let address = listener.local_addr()?;
        log.announce(&format!("listening on http://{address}"));
        if let Some((listener, admin)) = admin {
            log.announce(&format!("admin on http://{}", listener.local_addr()?));
            let respond = move |request| std::future::ready(admin.respond(&request));
            let server = Server { listener, client_timeout, drain };
            tokio::spawn(server.serve(respond, std::future::pending()));
        }
        let respond = move |request| upstreams.clone().forward(request);
        Ok((address, Server { listener, client_timeout, drain }.serve(respond, stop)))
    }
}

async fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))
}

#[cfg(not(feature = "redis"))]
fn shared_health() -> Result<Health, BoxError> {
    Err("--redis needs a build with the `redis` feature".into())
}

#[cfg(feature = "redis")]
fn shared_health() -> Result<Health, BoxError> {
    let variable = |name| std::env::var(name).map_err(|_| format!("--redis needs ${name}"));
    Ok(Health::with_redis(&variable("RETRY_REDIS_URL")?, &variable("RETRY_REDIS_SECRET")?)?)
}

fn client(options: &Options) -> Result<HttpClient, BoxError> {
    let Some(path) = &options.root_certificate else { return Ok(HttpClient::new()) };
    let within = |error: &dyn std::error::Error| format!("{}: {error}", path.display());
    let pem = std::fs::read(path).map_err(|error| within(&error))?;
    Ok(HttpClient::with_root_certificates(&pem).map_err(|error| within(&error))?)
}

fn layer<B>(
    options: &Options,
    config: &Config,
    health: &Health,
) -> Result<ModelRetryLayer<B>, BoxError> {
    // The settings say whether health is on.
    let mut layer =
        ModelRetryLayer::new().with_health(health.clone()).health(options.redis).config(config)?;
    if let Some(cap) = options.raise_max_tokens {
        layer = layer.policy(policy::raise_token_limit(cap));
    }
    if options.require_json {
        layer = layer.policy(policy::parses_as::<IgnoredAny>().with_feedback().times(2));
    }
    if options.repetition_guard {
        layer = layer.policy(policy::repetition_guard());
    }
    Ok(layer)
}

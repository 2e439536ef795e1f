//! Puts a gateway together from its options.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::{Stream, stream};
use serde::de::IgnoredAny;
use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::Handle,
};
use tower::BoxError;
use tower_retry_hook::{
    CallEvent, Config, Health, ModelRetryLayer, PolicyExt, client::HttpClient, policy,
};

use super::{
    admin::Admin,
    args::Options,
    budget::Budget,
    calls::Calls,
    log::Log,
    machine,
    metrics::Metrics,
    proxy::{Provider, Proxy},
    server::Server,
    shutdown::Shutdown,
    upstreams::Upstream,
};

const ADMIN_CONNECTIONS: usize = 32;
/// Clients that may wait to be accepted. It is the most that Linux allows by default.
const BACKLOG: u32 = 4096;

/// The settings in which a gateway differs from the library.
pub fn defaults() -> Config {
    Config::new().keep_alive(Duration::from_secs(30))
}

pub struct Gateway {
    /// One for each worker, so that each has its own connections to the providers.
    proxies: Vec<Arc<Proxy>>,
    admin: Option<(SocketAddr, Admin)>,
    shutdown: Arc<Shutdown>,
    client_timeout: Duration,
}

impl Gateway {
    pub fn new(
        options: &Options,
        upstreams: &[Upstream],
        workers: usize,
        observer: impl Fn(&CallEvent<'_>) + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let health = if options.redis { shared_health()? } else { Health::new() };
        let (calls, metrics) = (Arc::new(Calls::default()), Arc::new(Metrics::default()));
        let (budget, shutdown) =
            (Budget::new(options.max_buffered.as_u64().try_into()?), Arc::<Shutdown>::default());
        let (noted, counted) = (calls.clone(), options.admin.map(|_| metrics.clone()));
        let observed =
            ModelRetryLayer::new().with_health(health.clone()).observe_all(move |event| {
                noted.note(event);
                counted.iter().for_each(|metrics| metrics.count(event));
                observer(event);
            });
        let layers =
            upstreams.iter().map(|upstream| layer(observed.clone(), options, &upstream.config));
        let (layers, client_timeout) =
            (layers.collect::<Result<Vec<_>, _>>()?, options.client_timeout());
        let proxy = |_| {
            let client = client(options)?;
            let provider =
                |(layer, upstream)| Provider::new(Clone::clone(layer), client.clone(), upstream);
            let providers = layers.iter().zip(upstreams).map(provider).collect::<Result<_, _>>()?;
            let (budget, shutdown) = (budget.clone(), shutdown.clone());
            Ok(Arc::new(Proxy { providers, budget, shutdown, client_timeout }))
        };
        let proxies = (0..workers).map(proxy).collect::<Result<_, BoxError>>()?;
        let admin =
            options.admin.map(|address| (address, Admin { health, metrics, calls, budget }));
        Ok(Self { proxies, admin, shutdown, client_timeout })
    }

    /// Opens the listeners. Serving goes on in the future, until one of `stops` and then for `drain`.
    pub async fn listen<S: Stream<Item = ()> + Unpin>(
        self,
        address: SocketAddr,
        log: &Log,
        stops: S,
        drain: Duration,
    ) -> Result<(SocketAddr, impl Future<Output = ()> + use<S>), BoxError> {
        let Self { proxies, admin, shutdown, client_timeout } = self;
        let worker = |proxy: Arc<Proxy>| {
            Ok((machine::worker()?, move |request| proxy.clone().respond(request)))
        };
        let workers = proxies.into_iter().map(worker).collect::<Result<_, BoxError>>()?;
        let listener = bind(address)?;
        let admin = match admin {
            Some((address, admin)) => Some((bind(address)?, admin)),
            None => None,
        };
        let address = listener.local_addr()?;
        log.announce(&format!("listening on http://{address}"));
        if let Some((listener, admin)) = admin {
            log.announce(&format!("admin on http://{}", listener.local_addr()?));
            let respond = move |request| std::future::ready(admin.respond(&request));
            let (max_connections, shutdown) = (ADMIN_CONNECTIONS, Arc::default());
            let server = Server { listener, max_connections, client_timeout, drain, shutdown };
            tokio::spawn(server.serve(vec![(Handle::current(), respond)], stream::pending()));
        }
        // The limit on open files is raised only in here, so a command that starts before keeps its own.
        Ok((address, async move {
            let max_connections = machine::max_connections();
            Server { listener, max_connections, client_timeout, drain, shutdown }
                .serve(workers, stops)
                .await;
        }))
    }
}

/// `TcpListener::bind` has a short queue, and a burst of clients that overflows it is reset.
fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| format!("cannot listen on {address}: {error}"))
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
    base: ModelRetryLayer<B>,
    options: &Options,
    config: &Config,
) -> Result<ModelRetryLayer<B>, BoxError> {
    // The settings say whether health is on.
    let mut layer = base.health(options.redis).config(config)?;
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

//! Puts a gateway together from its options.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, stream};
use http::Uri;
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
    callers::Callers,
    inject::Faults,
    log::Log,
    machine,
    metrics::Metrics,
    open_call::OpenCall,
    provider::Provider,
    proxy::Proxy,
    server::{Connection, DESCRIPTORS_OF_A_CLIENT, Places, Server},
    upstreams::Upstream,
};

const ADMIN_CONNECTIONS: usize = 32;
/// Clients that may wait to be accepted. It is the most that Linux allows by default.
const BACKLOG: u32 = 4096;

/// The settings in which a gateway differs from the library.
pub fn defaults() -> Config {
    Config::new().keep_alive(Duration::from_secs(15))
}

/// What all listeners of one gateway share.
pub struct Gateway {
    options: Arc<Options>,
    layer: ModelRetryLayer<Bytes>,
    admin: Admin,
    places: Arc<Places>,
    pub faults: Option<Arc<Faults>>,
}

impl Gateway {
    pub fn new(
        options: Arc<Options>,
        observer: impl Fn(&CallEvent<'_>) + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let admin = Admin {
            health: if options.redis { shared_health()? } else { Health::new() },
            metrics: Arc::new(Metrics::new()),
            shutdown: Arc::default(),
            calls: Arc::default(),
            budget: Budget::new(options.max_buffered.as_u64().try_into()?),
            callers: Callers { allowed: options.allow_host.clone(), upstream_hosts: Vec::new() },
        };
        let watching = options.admin.map(|_| admin.clone());
        let layer =
            ModelRetryLayer::new().with_health(admin.health.clone()).observe_all(move |event| {
                let Some(call) = event.extensions().get::<Arc<OpenCall>>() else { return };
                call.note(event);
                watching.iter().for_each(|admin| admin.note(event, call));
                observer(event);
            });
        let (places, faults) = (Places::new(machine::descriptors()), Faults::new(&options.inject));
        Ok(Self { options, layer, admin, places, faults })
    }

    /// Fails as `listen` would on a setting that cannot be used.
    pub fn check(&self, upstreams: &[Upstream]) -> Result<(), BoxError> {
        client(&self.options)?;
        upstreams.iter().try_for_each(|upstream| self.layer_for(upstream).map(drop))
    }

    /// Opens a listener. Serving goes on in the future, until one of `stops` and then for `drain`.
    pub fn listen<S: Stream<Item = ()> + Unpin>(
        &self,
        address: SocketAddr,
        upstreams: &[Upstream],
        workers: &[Handle],
        stops: S,
        drain: Duration,
    ) -> Result<(SocketAddr, impl Future<Output = ()> + use<S>), BoxError> {
        let listener = bind(address)?;
        let address = listener.local_addr()?;
        // Each worker has its own connections to the providers.
        let worker = |runtime: &Handle| {
            let proxy = self.proxy(upstreams, address, workers.len())?;
            Ok((runtime.clone(), move |connection: Connection| {
                let proxy = proxy.clone();
                connection.serve(move |request| proxy.clone().respond(request))
            }))
        };
        let workers = workers.iter().map(worker).collect::<Result<_, BoxError>>()?;
        Ok((address, self.server(listener, drain).serve(workers, stops)))
    }

    pub fn server(&self, listener: TcpListener, drain: Duration) -> Server {
        let (shutdown, places) = (self.admin.shutdown.clone(), self.places.clone());
        Server { listener, places, client_timeout: self.options.client_timeout(), drain, shutdown }
    }

    /// What forwards requests to `upstreams`, for one of so many `workers`.
    pub fn proxy(
        &self,
        upstreams: &[Upstream],
        address: SocketAddr,
        workers: usize,
    ) -> Result<Arc<Proxy>, BoxError> {
        let mut hosts = upstreams.len();
        for entry in upstreams.iter().flat_map(|at| at.config.values().fallbacks).flatten() {
            hosts += usize::from(entry.url().is_some());
            entry.model().into_iter().for_each(|model| self.admin.metrics.expect(model));
        }
        let max_idle =
            machine::descriptors() / DESCRIPTORS_OF_A_CLIENT as usize / (workers * hosts);
        let client = client(&self.options)?.with_max_idle(max_idle);
        let provider = |upstream| {
            Provider::new(self.layer_for(upstream)?, client.clone(), upstream, self.faults.clone())
        };
        Ok(Arc::new(Proxy {
            providers: upstreams.iter().map(provider).collect::<Result<_, _>>()?,
            callers: self.callers(upstreams)?,
            address,
            budget: self.admin.budget.clone(),
            shutdown: self.admin.shutdown.clone(),
            client_timeout: self.options.client_timeout(),
            is_unprotected: self.options.unprotected,
        }))
    }

    /// Opens and serves the admin listener, if there is to be one.
    pub fn serve_admin(&self, log: &Log) -> Result<(), BoxError> {
        let Some(address) = self.options.admin else { return Ok(()) };
        let server = Server {
            places: Places::new(ADMIN_CONNECTIONS * DESCRIPTORS_OF_A_CLIENT as usize),
            shutdown: Arc::default(),
            ..self.server(bind(address)?, Duration::ZERO)
        };
        log.announce(&format!("admin on http://{}", server.listener.local_addr()?));
        let admin = self.admin.clone();
        let serve = move |connection: Connection| {
            let admin = admin.clone();
            connection.serve(move |request| std::future::ready(admin.respond(&request, address)))
        };
        tokio::spawn(server.serve(vec![(Handle::current(), serve)], stream::pending()));
        Ok(())
    }

    fn callers(&self, upstreams: &[Upstream]) -> Result<Option<Callers>, BoxError> {
        let mut callers = self.admin.callers.clone();
        for upstream in upstreams {
            callers.upstream_hosts.extend(upstream.url.parse::<Uri>()?.host().map(str::to_owned));
        }
        Ok(upstreams.iter().any(Upstream::has_keys).then_some(callers))
    }

    fn layer_for(&self, upstream: &Upstream) -> Result<ModelRetryLayer<Bytes>, BoxError> {
        let options = &self.options;
        // The settings say whether health is on.
        let layer = self.layer.clone().health(options.redis).config(&upstream.config);
        let mut layer = layer.map_err(|error| format!("{}: {error}", upstream.title()))?;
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
}

/// `TcpListener::bind` has a short queue, and a burst of clients that overflows it is reset.
pub fn bind(address: SocketAddr) -> Result<TcpListener, String> {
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

pub fn client(options: &Options) -> Result<HttpClient, BoxError> {
    let Some(path) = &options.root_certificate else { return Ok(HttpClient::new()) };
    let within = |error: &dyn std::error::Error| format!("{}: {error}", path.display());
    let pem = std::fs::read(path).map_err(|error| within(&error))?;
    Ok(HttpClient::with_root_certificates(&pem).map_err(|error| within(&error))?)
}

//! A client for networks with proxies, silent middleboxes and certificates of their own.

use std::{
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, Uri};
use http_body::Body;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::{
            Builder, Client, Error, ResponseFuture,
            connect::{HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{net::TcpStream, time::timeout};
use tower::{Service, ServiceExt, service_fn, util::BoxCloneSyncService};

use crate::base::{BoxError, lock, setting::ConfigError};

/// An [`HttpClient`] that trusts the system's certificates. Needs the `hyper` feature.
pub fn hyper_client() -> HttpClient {
    HttpClient::new()
}

/// As [`hyper_client`], with your own roots or client certificate. It sets the ALPN protocols.
/// Needs the `hyper` feature.
pub fn hyper_client_with_tls(tls: ClientConfig) -> HttpClient {
    let for_upgrades = connector(tls.clone(), false);
    let connector = connector(tls, true);
    let pool = Pool::new(&connector, usize::MAX, 0);
    HttpClient { connector, for_upgrades, pool: Arc::new(Mutex::new(pool)) }
}

/// A hyper client for HTTP/1 and HTTP/2, with or without TLS. Needs the `hyper` feature.
///
/// - `https` requests go through the HTTP proxy in `HTTPS_PROXY`, unless `NO_PROXY` names their host.
/// - A connection has 10 s to open, its tunnel and its TLS handshake included.
/// - It pings an HTTP/2 connection after 20 s of silence, and drops one that does not answer in 10 s.
/// - When a pooled connection turns out to be dead, the idle ones are all given up, so that the
///   retry does not meet the next of them.
///
/// It reads the certificate store and the environment, so make it once and clone it.
#[derive(Clone)]
pub struct HttpClient {
    connector: Connector,
    /// Only HTTP/1 can switch protocols.
    for_upgrades: Connector,
    pool: Arc<Mutex<Pool>>,
}

struct Pool {
    client: Client<Connector, Full<Bytes>>,
    /// Rises with each response, and each time that the pool is replaced.
    signs_of_life: u64,
    max_idle: usize,
}

impl Pool {
    fn new(connector: &Connector, max_idle: usize, signs_of_life: u64) -> Self {
        let client = builder().pool_max_idle_per_host(max_idle).build(connector.clone());
        Self { client, signs_of_life, max_idle }
    }
}

impl HttpClient {
    /// Trusts the system's certificates.
    pub fn new() -> Self {
        hyper_client_with_tls(trusting(system_roots()))
    }

    /// Also trusts the certificates in `pem`, such as a company's.
    ///
    /// # Errors
    ///
    /// If it has none, or one that is not valid.
    pub fn with_root_certificates(pem: &[u8]) -> Result<Self, ConfigError> {
        let invalid = || {
            ConfigError::new(
                "expected certificates in PEM, which begin `-----BEGIN CERTIFICATE-----`",
            )
        };
        let given = CertificateDer::pem_slice_iter(pem)
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| invalid())?;
        let mut roots = system_roots();
        match roots.add_parsable_certificates(given) {
            (1.., 0) => Ok(hyper_client_with_tls(trusting(roots))),
            _ => Err(invalid()),
        }
    }

    /// The same client with a pool of its own, which keeps at most this many idle connections to a host.
    pub fn with_max_idle(self, connections: usize) -> Self {
        Self { pool: Arc::new(Mutex::new(Pool::new(&self.connector, connections, 0))), ..self }
    }

    /// Sends a request whose body streams, such as an upload that is too large to keep for a retry.
    /// It gets a connection of its own.
    pub fn send_streaming<B>(&self, request: Request<B>) -> ResponseFuture
    where
        B: Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let upgrades = request.headers().contains_key(http::header::UPGRADE);
        let connector = if upgrades { &self.for_upgrades } else { &self.connector };
        builder().build(connector.clone()).request(request)
    }

    /// Sends a request, as the client's `Service` does.
    pub fn request(
        &self,
        request: Request<Full<Bytes>>,
    ) -> BoxFuture<'static, Result<Response<Incoming>, Error>> {
        let pool = lock(&self.pool);
        let response = pool.client.request(request);
        let signs_of_life = pool.signs_of_life;
        drop(pool);
        let waiting = Unanswered { client: self.clone(), signs_of_life };
        Box::pin(async move {
            let response = response.await;
            // A failure to connect says nothing against the connections that are open.
            if !response.as_ref().is_err_and(|error| !error.is_connect()) {
                lock(&waiting.client.pool).signs_of_life += 1;
            }
            drop(waiting);
            response
        })
    }
}

fn builder() -> Builder {
    Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        // The default is 100, which a chain of routers can pass.
        .http1_max_headers(512)
        .http2_keep_alive_interval(Duration::from_secs(20))
        .http2_keep_alive_timeout(Duration::from_secs(10))
        .http2_keep_alive_while_idle(true)
        .clone()
}

/// Notices a request that ends without a response, because its connection broke or a timeout above
/// dropped it.
struct Unanswered {
    client: HttpClient,
    signs_of_life: u64,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        let mut pool = lock(&self.client.pool);
        // If others were answered meanwhile, the pool has live connections, and tries those first.
        if pool.signs_of_life == self.signs_of_life {
            *pool = Pool::new(&self.client.connector, pool.max_idle, pool.signs_of_life + 1);
        }
    }
}

impl Service<Request<Full<Bytes>>> for HttpClient {
    type Response = Response<Incoming>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response<Incoming>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Full<Bytes>>) -> Self::Future {
        self.request(request)
    }
}

impl Default for HttpClient {
    fn default() -> Self {
        Self::new()
    }
}

debug_as!(HttpClient);

// Opens connections: TCP, a proxy's tunnel, and TLS.

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

fn connector(mut tls: ClientConfig, offers_http2: bool) -> Connector {
    let proxies = Arc::new(Matcher::from_env());
    tls.alpn_protocols.clear();
    let tcp = service_fn(move |to| open(proxies.clone(), to).boxed());
    let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
    let https = match offers_http2 {
        true => https.enable_http2().wrap_connector(tcp),
        false => https.wrap_connector(tcp),
    };
    Connector::new(service_fn(move |to| {
        timeout(CONNECT_TIMEOUT, https.clone().oneshot(to))
            .map(|opened| opened.unwrap_or_else(|_| Err("no connection within 10 s".into())))
    }))
}

async fn open(proxies: Arc<Matcher>, to: Uri) -> Result<TokioIo<TcpStream>, BoxError> {
    let proxy = proxies.intercept(&to).filter(|_| to.scheme_str() == Some("https"));
    let Some(proxy) = proxy else { return Ok(tcp().oneshot(to).await?) };
    if proxy.uri().scheme_str() != Some("http") {
        return Err("the proxy in `HTTPS_PROXY` or `ALL_PROXY` must be an http:// URL".into());
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(tunnel.oneshot(to).await?)
}

fn system_roots() -> RootCertStore {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        tracing::warn!(errors = ?found.errors, "no root certificates: every HTTPS request will fail");
    }
    roots
}

fn trusting(roots: RootCertStore) -> ClientConfig {
    // Naming the provider keeps this working whichever others the program links.
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("aws-lc-rs supports the default protocol versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // Keeps a NAT from forgetting a connection on which a model is thinking.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp
}

//! A client for networks with proxies, silent middleboxes and certificates of their own.

use std::{
    fmt,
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
use hyper_rustls::MaybeHttpsStream;
use hyper_util::{
    client::{
        legacy::{Client, Error, ResponseFuture, connect::proxy::Tunnel},
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::{net::TcpStream, time::timeout};
use tower::{Service, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::hyper::{builder, secured, system_roots, tcp, trusting};
use crate::base::{BoxError, lock, setting::ConfigError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// As [`hyper_client`](super::hyper_client), for real networks. Needs the `hyper` feature.
///
/// - `https` requests go through the HTTP proxy in `HTTPS_PROXY`, unless `NO_PROXY` names their host.
/// - A connection has 10 s to open, its tunnel and its TLS handshake included.
/// - When a pooled connection turns out to be dead, the idle ones are all given up, so that the
///   retry does not meet the next of them.
///
/// It reads the certificate store and the environment, so make it once and clone it.
#[derive(Clone)]
pub struct HttpClient {
    connector: Connector,
    pool: Arc<Mutex<Pool>>,
}

struct Pool {
    client: Client<Connector, Full<Bytes>>,
    /// Counts responses, and renewals of the pool.
    signs_of_life: u64,
}

impl HttpClient {
    /// Trusts the system's certificates.
    pub fn new() -> Self {
        Self::with_roots(system_roots())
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
            (1.., 0) => Ok(Self::with_roots(roots)),
            _ => Err(invalid()),
        }
    }

    /// Sends a request whose body streams, such as an upload that is too large to keep for a retry.
    /// It gets a connection of its own.
    pub fn send_streaming<B>(&self, request: Request<B>) -> ResponseFuture
    where
        B: Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        builder().build(self.connector.clone()).request(request)
    }

    fn with_roots(roots: rustls::RootCertStore) -> Self {
        let proxies = Arc::new(Matcher::from_env());
        let https =
            secured(service_fn(move |to| open(proxies.clone(), to).boxed()), trusting(roots));
        let connector = Connector::new(service_fn(move |to| {
            timeout(CONNECT_TIMEOUT, https.clone().oneshot(to))
                .map(|opened| opened.unwrap_or_else(|_| Err("no connection within 10 s".into())))
        }));
        let pool = Pool { client: builder().build(connector.clone()), signs_of_life: 0 };
        Self { connector, pool: Arc::new(Mutex::new(pool)) }
    }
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

/// A request with no response yet. It ends so when its connection breaks, and also when a clock
/// above gives up on a silent one.
struct Unanswered {
    client: HttpClient,
    signs_of_life: u64,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        let mut pool = lock(&self.client.pool);
        // If others were answered meanwhile, the pool has live connections, and tries those first.
        if pool.signs_of_life == self.signs_of_life {
            pool.client = builder().build(self.client.connector.clone());
            pool.signs_of_life += 1;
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
        let pool = lock(&self.pool);
        let (response, signs_of_life) = (pool.client.request(request), pool.signs_of_life);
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

impl Default for HttpClient {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for HttpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpClient").finish_non_exhaustive()
    }
}

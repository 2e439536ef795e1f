//! Opens connections: TCP, a proxy's tunnel, and TLS.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use http::Uri;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use rustls::{ClientConfig, RootCertStore};
use tokio::{net::TcpStream, time::timeout};
use tower::{ServiceExt, service_fn, util::BoxCloneSyncService};

use crate::base::BoxError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Connector =
    BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub(super) fn connector(mut tls: ClientConfig, offers_http2: bool) -> Connector {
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

pub(super) fn system_roots() -> RootCertStore {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        tracing::warn!(errors = ?found.errors, "no root certificates: every HTTPS request will fail");
    }
    roots
}

pub(super) fn trusting(roots: RootCertStore) -> ClientConfig {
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

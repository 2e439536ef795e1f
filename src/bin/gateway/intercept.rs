//! The HTTPS proxy of `run --intercept`. Behind a model host's TLS stands the usual gateway, and
//! every other host gets a blind tunnel.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use http::{Method, Request, StatusCode, Uri};
use hyper::body::Incoming;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use rustls::{ServerConfig, server::Acceptor};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes, join},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::LazyConfigAcceptor;
use tower::{BoxError, ServiceExt};
use tower_retry_hook::Config;

use super::{
    answer::{Answer, page},
    hosts::Hosts,
    lock,
    notice::say,
    proxy::Proxy,
    root::Root,
    server::Connection,
    start::Gateway,
    upstreams::{self, Upstream},
    vendors,
};

const HANDSHAKE: Duration = Duration::from_secs(30);
/// How long a host is tunnelled after a client has refused our certificate for it.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);
const TUNNEL_BUFFER: usize = 64 << 10;
/// The command chooses the hosts, so what is kept of them is limited.
const MOST_OPENED: usize = 64;
const MOST_NAMED: usize = 8;

pub struct Interceptor {
    pub root: Root,
    hosts: Hosts,
    gateway: Arc<Gateway>,
    upstreams: Vec<Upstream>,
    /// The settings for a host that has no table.
    common: Config,
    users_proxy: Matcher,
    opened: Mutex<HashMap<String, Arc<Opened>>>,
    tunnelled: Mutex<BTreeSet<String>>,
}

/// The gateway for one host and port.
struct Opened {
    host: String,
    tls: Arc<ServerConfig>,
    proxy: Arc<Proxy>,
    refused_at: Mutex<Option<Instant>>,
}

impl Interceptor {
    pub fn new(
        named: &[String],
        gateway: Arc<Gateway>,
        upstreams: Vec<Upstream>,
        common: Config,
    ) -> Result<Arc<Self>, BoxError> {
        let users_proxy = Matcher::from_env();
        let any_host = users_proxy.intercept(&Uri::from_static("https://any.invalid"));
        if any_host.is_some_and(|proxy| proxy.uri().scheme_str() != Some("http")) {
            let why = "the proxy in $HTTPS_PROXY or $ALL_PROXY must be an http:// URL";
            return Err(format!("--intercept cannot chain to a SOCKS or TLS proxy: {why}").into());
        }
        let hosts = Hosts::new(named, &upstreams);
        Ok(Arc::new(Self {
            root: Root::new(&hosts)?,
            hosts,
            gateway,
            upstreams,
            common: upstreams::without_pools(common),
            users_proxy,
            opened: Mutex::default(),
            tunnelled: Mutex::default(),
        }))
    }

    /// What to tell a user whose command made no call that we saw.
    pub fn hint(&self) -> String {
        match Vec::from_iter(lock(&self.tunnelled).iter().cloned()).join(", ") {
            none if none.is_empty() => "the command may not read $HTTPS_PROXY".into(),
            hosts => format!("it tunnelled to {hosts}: name a model's host in --intercept=HOST"),
        }
    }

    pub async fn serve(self: Arc<Self>, connection: Connection) -> Result<(), BoxError> {
        let (mut client, mut session) = connection.open()?;
        let address = client.local_addr()?;
        let connect = |request| self.connect(request, address);
        let Some((early, mut next)) = session.exchange(&mut client, connect).await? else {
            return Ok(());
        };
        if let Some(mut server) = next.remove::<Arc<TcpStream>>().and_then(Arc::into_inner) {
            server.write_all(&early).await?;
            copy_bidirectional_with_sizes(&mut client, &mut server, TUNNEL_BUFFER, TUNNEL_BUFFER)
                .await?;
        } else if let Some(opened) = next.remove::<Arc<Opened>>() {
            let (from_client, to_client) = client.split();
            let client = join(early.chain(from_client), to_client);
            let hello = timeout(HANDSHAKE, LazyConfigAcceptor::new(Acceptor::default(), client));
            let accepted =
                timeout(HANDSHAKE, hello.await??.into_stream(opened.tls.clone())).await?;
            let mut client = accepted.inspect_err(|_| opened.note_refusal())?;
            session.serve(&mut client, |request| opened.proxy.clone().respond(request)).await?;
            timeout(HANDSHAKE, client.shutdown()).await??;
        }
        Ok(())
    }

    /// A success has among its extensions the host's gateway, or a connection to the host.
    async fn connect(&self, request: Request<Incoming>, address: SocketAddr) -> Answer {
        let refuse = |status, why: &str| page(status, "text/plain", format!("{why}\n"));
        if request.method() != Method::CONNECT {
            return refuse(StatusCode::METHOD_NOT_ALLOWED, "this proxy takes only CONNECT");
        }
        let (Some(host), Some(port)) = (request.uri().host(), request.uri().port_u16()) else {
            return refuse(StatusCode::BAD_REQUEST, "expected CONNECT HOST:PORT");
        };
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        // A signature covers the host as its client wrote it, which is without the usual port.
        let origin = match port {
            443 => format!("https://{host}"),
            _ => format!("https://{host}:{port}"),
        };
        let mut answer = page(StatusCode::OK, "text/plain", String::new());
        let next = answer.extensions_mut();
        let connected = match self.open(&host, &origin, address) {
            Ok(Some(opened)) => {
                next.insert(opened);
                Ok(())
            }
            Ok(None) => self.tunnel(&host, &origin).await.map(|to| drop(next.insert(Arc::new(to)))),
            Err(error) => Err(error),
        };
        if let Err(error) = connected {
            tracing::warn!(origin, %error, "cannot tunnel");
            return refuse(StatusCode::BAD_GATEWAY, &format!("cannot reach {origin}: {error}"));
        }
        answer
    }

    /// The gateway for `origin`, unless that is to be tunnelled.
    fn open(
        &self,
        host: &str,
        origin: &str,
        address: SocketAddr,
    ) -> Result<Option<Arc<Opened>>, BoxError> {
        let mut all = lock(&self.opened);
        if let Some(opened) = all.get(origin) {
            let refused = lock(&opened.refused_at).is_some_and(|at| at.elapsed() < AFTER_A_REFUSAL);
            return Ok((!refused).then(|| opened.clone()));
        } else if !self.hosts.contains(host) {
            return Ok(None);
        } else if all.len() >= MOST_OPENED {
            all.clear();
        }
        let table =
            self.upstreams.iter().find(|at| vendors::origin(&at.url) == vendors::origin(origin));
        let upstream = Upstream {
            url: origin.into(),
            config: table.map_or(&self.common, |table| &table.config).clone(),
            is_intercepted: true,
            ..Upstream::default()
        };
        let opened = Arc::new(Opened {
            host: host.into(),
            tls: self.root.server_for(host)?,
            proxy: self.gateway.proxy(&[upstream], address, 1)?,
            refused_at: Mutex::default(),
        });
        all.insert(origin.into(), opened.clone());
        Ok(Some(opened))
    }

    async fn tunnel(&self, host: &str, origin: &str) -> Result<TcpStream, BoxError> {
        if lock(&self.tunnelled).len() < MOST_NAMED {
            lock(&self.tunnelled).insert(format!("{host:.100}"));
        }
        let to: Uri = origin.parse()?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let Some(proxy) = self.users_proxy.intercept(&to) else {
            return Ok(timeout(HANDSHAKE, tcp.oneshot(to)).await??.into_inner());
        };
        let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        Ok(timeout(HANDSHAKE, tunnel.oneshot(to)).await??.into_inner())
    }
}

impl Opened {
    fn note_refusal(&self) {
        if lock(&self.refused_at).replace(Instant::now()).is_none() {
            let host = &self.host;
            say(&format!("a client refused our certificate, so {host} is tunnelled for a minute"));
        }
    }
}

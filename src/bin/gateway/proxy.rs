//! Forwards one request.

use std::{future::poll_fn, mem, net::SocketAddr, pin::pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri, Version, header, request::Parts};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use tower::ServiceExt;
use tower_retry_hook::{ErrorKind, History, ModelError, ModelRequest, StopReason};

use super::{
    answer::{self, Answer, Forwarded},
    budget::{Budget, no_room},
    callers::{self, Callers},
    incoming::{self, Kept, Upload},
    lock,
    open_call::OpenCall,
    outgoing,
    provider::Provider,
    settings::user_and_host,
    shutdown::Shutdown,
    websocket,
};

pub struct Proxy {
    /// The provider without a path prefix, if any, comes last.
    pub providers: Vec<Provider>,
    /// `None` if the gateway holds no key, and so has nothing to guard.
    pub callers: Option<Callers>,
    pub address: SocketAddr,
    pub budget: Arc<Budget>,
    pub shutdown: Arc<Shutdown>,
    pub client_timeout: Duration,
    pub is_unprotected: bool,
}

const CALL_ID: header::HeaderName = header::HeaderName::from_static("x-retry-call");

type Refusal = (StatusCode, String);

impl Proxy {
    pub async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        let call = Arc::new(OpenCall::new(&request, self.budget.share()));
        let (mut head, body) = request.into_parts();
        let upload = Upload::new(body, self.client_timeout);
        let mut response = match self.admit(&head) {
            Ok((provider, url)) => {
                lock(&call.state).upstream = provider.upstream.table().unwrap_or("default").into();
                let is_proxied = mem::replace(&mut head.uri, url.clone()).host().is_some();
                let is_a_websocket = websocket::is_asked_for(&head.headers);
                head.version = Version::default();
                drop_hop_by_hop(&mut head.headers);
                let mut response = match is_a_websocket {
                    true => Box::pin(websocket::open(&provider.client, head)).await,
                    false => self.forward_until_stopped(provider, head, upload, &call).await,
                };
                drop_hop_by_hop(response.headers_mut());
                if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                    websocket::add_upgrade(response.headers_mut());
                }
                let location = response.headers().get(header::LOCATION).filter(|_| !is_proxied);
                if let Some(location) = location.and_then(|to| self.redirect(provider, &url, to)) {
                    response.headers_mut().insert(header::LOCATION, location);
                }
                *response.version_mut() = Version::default();
                describe(&mut response, lock(&call.state).attempts);
                response
            }
            Err((status, why)) => answer::error(status, ErrorKind::InvalidRequest, &why),
        };
        response.headers_mut().extend(call.id.parse().map(|id| (CALL_ID, id)));
        lock(&call.state).status = Some(response.status());
        response
    }

    /// The upstream that a request is for, and its URL there, if it may go there.
    fn admit(&self, head: &Parts) -> Result<(&Provider, Uri), Refusal> {
        let forbidden = |why| (StatusCode::FORBIDDEN, why);
        if let Some(callers) = &self.callers {
            callers.check(&head.headers, self.address).map_err(forbidden)?;
        }
        let (provider, url) = self.choose(head)?;
        if let Some(base) = provider.upstream.base.as_ref().filter(|base| base.is_guessed) {
            let has_prompts =
                incoming::is_model_call(head) || websocket::is_asked_for(&head.headers);
            base.vendor.check_key(head, has_prompts).map_err(forbidden)?;
        }
        Ok((provider, url))
    }

    fn choose(&self, head: &Parts) -> Result<(&Provider, Uri), Refusal> {
        if websocket::is_asked_for(&head.headers) && websocket::can_do_without(head) {
            let why = "use HTTP so that the gateway can retry, or name your client in User-Agent";
            return Err((StatusCode::UPGRADE_REQUIRED, why.into()));
        }
        let no_path = || (StatusCode::BAD_REQUEST, "the request's target is not a path".to_owned());
        let target = head.uri.path_and_query().map(|target| target.as_str());
        let target = target.filter(|target| target.starts_with('/')).ok_or_else(no_path)?;
        let is_ours =
            |host| callers::is_local(host) && head.uri.port_u16() == Some(self.address.port());
        if let Some(host) = head.uri.host().filter(|host| !is_ours(host)) {
            let why =
                format!("the gateway is a proxy for its upstreams alone: add {host} to NO_PROXY");
            let provider = self.providers.iter().rfind(|provider| provider.is_at(&head.uri));
            let provider = provider.ok_or((StatusCode::FORBIDDEN, why))?;
            let mut url = provider.origin.clone().into_parts();
            url.path_and_query = head.uri.path_and_query().cloned();
            return Ok((provider, Uri::from_parts(url).map_err(|_| no_path())?));
        }
        if let Some((provider, rest)) = self.by_prefix(target) {
            return Ok((provider, provider.url_for(rest).parse().map_err(|_| no_path())?));
        }
        let known: Vec<_> = self.providers.iter().map(|provider| &*provider.prefix).collect();
        let why = format!("the path must begin with one of {}", known.join(", "));
        Err((StatusCode::NOT_FOUND, why))
    }

    fn by_prefix<'a>(&self, target: &'a str) -> Option<(&Provider, &'a str)> {
        self.providers.iter().find_map(|provider| Some((provider, provider.rest_of(target)?)))
    }

    /// A `location` in the response `from` a URL, as the client must see it. If it can, it leads back through
    /// the gateway to the same upstream, since an SDK drops its key at another origin. Otherwise it names
    /// its own origin, so that the key is not taken to another upstream of ours.
    fn redirect(
        &self,
        provider: &Provider,
        from: &Uri,
        location: &HeaderValue,
    ) -> Option<HeaderValue> {
        let location = String::from_utf8_lossy(location.as_bytes());
        let (scheme, host, path) = (from.scheme_str()?, user_and_host(from).1, from.path());
        let has_a_scheme =
            location.split(['/', '?', '#']).next().is_some_and(|first| first.contains(':'));
        let url = match location.as_bytes() {
            _ if has_a_scheme => location.to_string(),
            [b'/', b'/', ..] => format!("{scheme}:{location}"),
            [b'/', ..] => format!("{scheme}://{host}{location}"),
            [] | [b'?' | b'#', ..] => format!("{scheme}://{host}{path}{location}"),
            _ => format!("{scheme}://{host}{}{location}", &path[..=path.rfind('/')?]),
        };
        let leads_back = |target: &String| {
            self.by_prefix(target).is_some_and(|(chosen, _)| chosen.prefix == provider.prefix)
        };
        HeaderValue::try_from(provider.target_for(&url).filter(leads_back).unwrap_or(url)).ok()
    }

    async fn forward_until_stopped(
        &self,
        provider: &Provider,
        head: Parts,
        upload: Upload,
        call: &Arc<OpenCall>,
    ) -> Answer {
        let mut forwarding = pin!(self.forward(provider, head, upload, call));
        let forwarded = poll_fn(|cx| {
            call.share.watch(cx);
            match call.span.in_scope(|| forwarding.poll_unpin(cx)) {
                Poll::Pending => {
                    let stop = self.shutdown.stops(call).or_else(|| provider.gives_up_on(call));
                    stop.map_or(Poll::Pending, |stop| Poll::Ready(Err(stop)))
                }
                Poll::Ready(_) if call.share.must_end() => {
                    Poll::Ready(Err(call.ended_by(no_room())))
                }
                ready => ready,
            }
        });
        forwarded.await.unwrap_or_else(answer::failure)
    }

    async fn forward(
        &self,
        provider: &Provider,
        mut head: Parts,
        mut upload: Upload,
        call: &Arc<OpenCall>,
    ) -> Result<Answer, ModelError> {
        let limit = provider.max_request_bytes.min(self.budget.limit);
        let body = match upload.read(limit, &call.share).await? {
            Kept::Whole(body) => {
                incoming::unpack(&mut head, body, limit, call.share.clone()).await?
            }
            Kept::Start(start) if !incoming::is_model_call(&head) => {
                outgoing::attach_large_body(&mut head.extensions, start, upload);
                Bytes::new()
            }
            Kept::Start(_) => return Err(incoming::too_large(limit)),
        };
        head.extensions.insert(call.share.meter());
        head.extensions.insert(call.clone());
        if self.is_unprotected {
            return provider.send_unprotected(Request::from_parts(head, body)).await;
        }
        let sent = provider.service.clone().oneshot(Request::from_parts(head, Full::new(body)));
        let response = sent.await?;
        let call = call.clone();
        let shutdown = self.shutdown.clone();
        Ok(response.map(|body| Either::Right(Forwarded { body, call, shutdown })))
    }
}

fn describe(response: &mut Answer, attempts: u32) {
    let target = response.extensions().get().map(ModelRequest::target_name);
    let target =
        target.and_then(|name| HeaderValue::try_from(name.escape_default().to_string()).ok());
    // The client may retry a transient failure itself, unless we have already waited for all of
    // `patience`.
    let may_pass = response.extensions().get().is_some_and(ModelError::is_transient);
    let is_final = match response.extensions().get().and_then(History::stop_reason) {
        None | Some(StopReason::MaxWait | StopReason::ClientTimeout) => false,
        Some(StopReason::Patience | StopReason::Silence) => true,
        Some(_) => !may_pass,
    };
    let has_acted = response.extensions().get().is_some_and(ModelError::may_have_acted);
    let headers = response.headers_mut();
    if is_final || has_acted {
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
    }
    headers.insert("x-retry-attempts", attempts.into());
    if let Some(target) = target {
        headers.insert("x-retry-target", target);
    }
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    const ALWAYS: &str = "connection, expect, host, keep-alive, proxy-authenticate, \
        proxy-authorization, proxy-connection, te, trailer, transfer-encoding, upgrade";
    let named: Vec<_> = headers.get_all(header::CONNECTION).iter().cloned().collect();
    for list in named.iter().filter_map(|list| list.to_str().ok()).chain([ALWAYS]) {
        list.split(',').for_each(|name| drop(headers.remove(name.trim())));
    }
}

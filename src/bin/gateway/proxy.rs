//! Forwards one request.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Version, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt};
use tower_retry_hook::{
    ErrorKind, History, HttpRetry, ModelError, ModelRequest, ModelRetryLayer, StopReason,
    client::HttpClient,
};

use super::{
    args::Options,
    incoming::{self, Upload},
    outgoing::{self, Sent},
    server::{Answer, answer},
    upstreams::Upstream,
};

/// The one without a prefix is last.
pub struct Upstreams(pub Vec<Proxy>);

impl Upstreams {
    pub async fn forward(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        let upgrade = request.headers().get(header::UPGRADE).map(HeaderValue::as_bytes);
        if upgrade.is_some_and(|to| to.eq_ignore_ascii_case(b"websocket")) {
            // This status sends Codex to HTTP at once.
            return error(
                StatusCode::UPGRADE_REQUIRED,
                "invalid_request",
                "the gateway speaks no WebSocket",
            );
        }
        let target = request.uri().path_and_query().map_or("", |target| target.as_str());
        let chosen = self.0.iter().find_map(|proxy| {
            let rest = target.strip_prefix(&proxy.prefix)?;
            (rest.is_empty() || rest.starts_with(['/', '?']))
                .then(|| (proxy, format!("{}{rest}", proxy.url)))
        });
        match chosen.map(|(proxy, url)| (proxy, url.parse())) {
            Some((proxy, Ok(url))) if target.starts_with('/') => proxy.forward(request, url).await,
            None if target.starts_with('/') => {
                let known: Vec<_> = self.0.iter().map(|proxy| &*proxy.prefix).collect();
                let message = format!("the path must begin with one of {}", known.join(", "));
                error(StatusCode::NOT_FOUND, "invalid_request", &message)
            }
            _ => failure(&ModelError::new(
                ErrorKind::InvalidRequest,
                "the request's target is not a path",
            )),
        }
    }
}

/// One upstream.
pub struct Proxy {
    service: HttpRetry,
    prefix: String,
    url: String,
    max_request_bytes: usize,
    is_patient: bool,
    require_json: bool,
    client_timeout: Duration,
}

impl Proxy {
    pub fn new(
        layer: ModelRetryLayer<Bytes>,
        client: HttpClient,
        upstream: &Upstream,
        options: &Options,
    ) -> Result<Self, BoxError> {
        Ok(Self {
            service: layer
                .for_http()
                .with_error_events()
                .layer(client.map_request(outgoing::prepare)),
            prefix: if upstream.name.is_empty() {
                String::new()
            } else {
                format!("/{}", upstream.name)
            },
            url: upstream.url.clone(),
            max_request_bytes: upstream.max_request_bytes()?,
            is_patient: upstream.is_patient()?,
            require_json: options.require_json,
            client_timeout: options.client_timeout(),
        })
    }

    async fn forward(&self, mut request: Request<Incoming>, url: http::Uri) -> Answer {
        (*request.uri_mut(), *request.version_mut()) = (url, Version::default());
        drop_hop_by_hop(request.headers_mut());
        let sent = Sent::default();
        request.extensions_mut().insert(sent.clone());
        let mut response = self.call(request).await.unwrap_or_else(|error| failure(&error));
        drop_hop_by_hop(response.headers_mut());
        *response.version_mut() = Version::default();
        self.describe(&mut response, sent.0.load(Relaxed));
        response
    }

    async fn call(&self, request: Request<Incoming>) -> Result<Answer, ModelError> {
        let (mut head, body) = request.into_parts();
        let body = Upload::new(body, self.client_timeout).read(self.max_request_bytes).await?;
        let body = incoming::unpack(&mut head, body, self.max_request_bytes).await?;
        let response =
            self.service.clone().oneshot(Request::from_parts(head, Full::new(body))).await?;
        match response.extensions().get::<ModelError>() {
            Some(error) if self.require_json && error.kind() == ErrorKind::Rejected => {
                Err(error.clone())
            }
            _ => Ok(response.map(|body| body.map_err(log_late_failure).boxed_unsync())),
        }
    }

    fn describe(&self, response: &mut Answer, attempts: u32) {
        let target = response.extensions().get::<ModelRequest>().and_then(|request| {
            let host = request.uri().authority()?.as_str().rsplit('@').next()?;
            let model =
                request.model().map(|model| format!("{model:.200} at ")).unwrap_or_default();
            HeaderValue::try_from(format!("{}{host}", model.escape_default())).ok()
        });
        // A client's own retries may outlast what ours did not, unless we had patience.
        let may_pass = response.extensions().get().is_some_and(ModelError::is_transient);
        let is_final = match response.extensions().get().and_then(History::stop_reason) {
            None | Some(StopReason::MaxWait) => false,
            Some(_) => self.is_patient && attempts > 1 || !may_pass,
        };
        let headers = response.headers_mut();
        if is_final {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        headers.insert("x-retry-attempts", attempts.into());
        if let Some(target) = target {
            headers.insert("x-retry-target", target);
        }
    }
}

fn log_late_failure(error: ModelError) -> ModelError {
    tracing::warn!(%error, "an answer failed after it had begun");
    error
}

fn failure(failure: &ModelError) -> Answer {
    let status = match failure.kind() {
        ErrorKind::Stall | ErrorKind::CallTimeout => StatusCode::GATEWAY_TIMEOUT,
        ErrorKind::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::InvalidRequest => StatusCode::BAD_REQUEST,
        _ => StatusCode::BAD_GATEWAY,
    };
    let mut response = error(status, failure.kind().as_str(), &failure.to_string());
    response.extensions_mut().insert(failure.history().clone());
    response.extensions_mut().insert(failure.clone());
    response
}

fn error(status: StatusCode, kind: &str, message: &str) -> Answer {
    // AWS's SDKs look for the message at the top.
    let body = json!({"error": {"type": kind, "message": message}, "message": message});
    answer(status, "application/json", body.to_string())
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    const ALWAYS: &str = "connection, expect, host, keep-alive, proxy-authenticate, \
        proxy-authorization, proxy-connection, te, trailer, transfer-encoding, upgrade";
    let named: Vec<_> = headers.get_all(header::CONNECTION).iter().cloned().collect();
    for list in named.iter().filter_map(|list| list.to_str().ok()).chain([ALWAYS]) {
        list.split(',').for_each(|name| drop(headers.remove(name.trim())));
    }
}

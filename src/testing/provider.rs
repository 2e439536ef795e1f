use std::{
    future::ready,
    io,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use http::{HeaderValue, Request, Response, header};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use sync_wrapper::SyncWrapper;
use tokio::{
    net::TcpListener,
    task::{JoinHandle, JoinSet, yield_now},
    time::sleep,
};
use tower::{BoxError, Service};

use super::{
    Turn,
    encode::{self, Encoded},
    turn::{Content, Fault},
};
use crate::{
    base::lock,
    wire::{Dialect, request::Profile},
};

/// A provider that follows a script. Clones share the script and the record of requests.
///
/// It is an HTTP client in its own right, so a layer can wrap it directly.
#[derive(Clone, Debug)]
pub struct Provider {
    script: Arc<[Turn]>,
    requests: Arc<Mutex<Vec<Request<Bytes>>>>,
}

impl Provider {
    /// A provider that takes these turns in order, and then repeats the last. With none, it resets.
    pub fn new(script: impl IntoIterator<Item = Turn>) -> Self {
        Self { script: script.into_iter().collect(), requests: Arc::default() }
    }

    /// The requests so far.
    pub fn requests(&self) -> Vec<Request<Bytes>> {
        lock(&self.requests).clone()
    }

    /// Serves the script on a free loopback port.
    ///
    /// # Errors
    ///
    /// If no port can be bound.
    pub async fn serve(&self) -> io::Result<Server> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        Ok(Server { url, task: tokio::spawn(accept(listener, self.clone())) })
    }

    async fn respond<B>(self, request: Request<B>) -> io::Result<Response<ScriptedBody>>
    where
        B: Body<Error: Into<BoxError>>,
    {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let request = Request::from_parts(head, body.clone());
        let chosen = request.extensions().get().copied();
        let profile = Profile::read(request.method(), request.uri(), request.body(), chosen);
        let number = {
            let mut requests = lock(&self.requests);
            requests.push(request);
            requests.len()
        };
        let turn = self
            .script
            .get(number - 1)
            .or(self.script.last())
            .ok_or(io::ErrorKind::ConnectionReset)?;
        if !turn.delay.is_zero() {
            sleep(turn.delay).await;
        }
        let dialect = profile.shape.unwrap_or(Dialect::Chat);
        let mut answer = turn.answer.clone();
        if let Content::Continuation = turn.content {
            answer.text = rest(&turn.answer.text, &body).into();
        }
        let encoded = match &turn.content {
            Content::Reset => return Err(io::ErrorKind::ConnectionReset.into()),
            Content::Silence => return std::future::pending().await,
            Content::Chunks(chunks) => Encoded { pieces: chunks.clone(), ..Encoded::default() },
            Content::Answer | Content::Continuation => {
                encode::body(dialect, &answer, number, profile.stream)
            }
        };
        let mut response = Response::builder().status(turn.status);
        for (name, value) in &turn.headers {
            response = response.header(name, value);
        }
        if let Some((headers, kind)) = response.headers_mut().zip(encoded.content_type) {
            headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        }
        let body = ScriptedBody::new(turn, encoded, dialect, profile.stream);
        response.body(body).map_err(io::Error::other)
    }
}

impl Service<Request<Full<Bytes>>> for Provider {
    type Response = Response<ScriptedBody>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Response<ScriptedBody>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Full<Bytes>>) -> Self::Future {
        self.clone().respond(request).boxed()
    }
}

/// The body of a [`Provider`](super::Provider)'s response.
pub struct ScriptedBody(SyncWrapper<BoxStream<'static, io::Result<Bytes>>>);

impl ScriptedBody {
    pub(super) fn new(turn: &Turn, encoded: Encoded, dialect: Dialect, is_a_stream: bool) -> Self {
        let Encoded { preamble, pieces, rest, .. } = encoded;
        let chunk = async |(wait, bytes): (Duration, Bytes)| {
            if !wait.is_zero() {
                sleep(wait).await;
            }
            Ok(bytes)
        };
        let pace = turn.pace;
        let sent = pieces.into_iter().take(turn.fault.map_or(usize::MAX, |(after, _)| after));
        let start =
            [(Duration::ZERO, preamble)].into_iter().chain(sent.map(move |piece| (pace, piece)));
        let end = match turn.fault.map(|(_, fault)| fault) {
            None => stream::iter([Ok(rest.into())]).boxed(),
            Some(Fault::End) => stream::empty().boxed(),
            // Yielding first lets a server flush what came before.
            Some(Fault::Cut) => {
                stream::once(yield_now()).map(|()| Err(io::ErrorKind::UnexpectedEof.into())).boxed()
            }
            Some(Fault::Stall) => stream::pending().boxed(),
            Some(Fault::Overload) => {
                stream::iter([Ok(encode::overload(dialect, is_a_stream))]).boxed()
            }
            Some(Fault::KeepAlives) => {
                stream::repeat((Duration::from_secs(1), encode::keep_alive(dialect)))
                    .then(chunk)
                    .boxed()
            }
        };
        let chunks = stream::iter(start).then(chunk).chain(end);
        Self(SyncWrapper::new(chunks.try_filter(|bytes| ready(!bytes.is_empty())).boxed()))
    }
}

impl Body for ScriptedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.get_mut().poll_next_unpin(cx).map_ok(Frame::data)
    }
}

debug_as!(ScriptedBody);

/// A small request in `dialect`: the model `test-model`, one user turn, and a limit of 64 tokens.
///
/// `.into()` makes it a [`ModelRequest`](crate::ModelRequest). Its host does not exist: for a real
/// socket, use [`Server::request`](super::Server::request).
pub fn request(dialect: Dialect, stream: bool) -> Request<Bytes> {
    request_to("http://provider.invalid", dialect, stream)
}

fn request_to(origin: &str, dialect: Dialect, stream: bool) -> Request<Bytes> {
    let model = "test-model";
    let messages = json!([{"role": "user", "content": "Hello"}]);
    let chat = json!({"model": model, "stream": stream, "messages": messages, "max_tokens": 64});
    let gemini = json!({
        "contents": [{"role": "user", "parts": [{"text": "Hello"}]}],
        "generationConfig": {"maxOutputTokens": 64},
    });
    let (path, body) = match dialect {
        Dialect::Chat => ("/v1/chat/completions", chat),
        Dialect::Anthropic => ("/v1/messages", chat),
        Dialect::Responses => (
            "/v1/responses",
            json!({"model": model, "stream": stream, "input": "Hello", "max_output_tokens": 64}),
        ),
        Dialect::Gemini if stream => {
            ("/v1beta/models/test-model:streamGenerateContent?alt=sse", gemini)
        }
        Dialect::Gemini => ("/v1beta/models/test-model:generateContent", gemini),
        Dialect::Converse => (
            if stream { "/model/test-model/converse-stream" } else { "/model/test-model/converse" },
            json!({"messages": [{"role": "user", "content": [{"text": "Hello"}]}], "inferenceConfig": {"maxTokens": 64}}),
        ),
        Dialect::Interactions => (
            "/v1beta/interactions",
            json!({"model": model, "stream": stream, "input": "Hello", "generation_config": {"max_output_tokens": 64}}),
        ),
        Dialect::Ollama => (
            "/api/chat",
            json!({"model": model, "stream": stream, "messages": messages, "options": {"num_predict": 64}}),
        ),
    };
    let request =
        Request::post(format!("{origin}{path}")).header(header::CONTENT_TYPE, "application/json");
    request.body(body.to_string().into()).expect("the URL and the header are valid")
}

/// A [`Provider`] on a loopback port, over HTTP/1. Dropping it closes the port and its connections.
#[derive(Debug)]
pub struct Server {
    url: String,
    task: JoinHandle<()>,
}

async fn accept(listener: TcpListener, provider: Provider) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        // Without it, only the timing would suffer.
        socket.set_nodelay(true).ok();
        let provider = provider.clone();
        let service =
            service_fn(move |request: Request<Incoming>| provider.clone().respond(request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

impl Server {
    /// The origin, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// As [`request`](super::request), addressed to this server.
    pub fn request(&self, dialect: Dialect, stream: bool) -> Request<Bytes> {
        request_to(&self.url, dialect, stream)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

// Finds where a model that follows a request to continue would begin.

/// What is left to write of `whole`, going by the conversation in a request's body.
fn rest<'a>(whole: &'a str, body: &[u8]) -> &'a str {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let turns = ["messages", "input", "contents"].into_iter().find_map(|key| body[key].as_array());
    let is_own = |turn: &Value| turn["role"] == "assistant" || turn["role"] == "model";
    let rest = match turns.map_or(&[][..], Vec::as_slice) {
        [.., said] if is_own(said) => whole.strip_prefix(&text(said)),
        [.., said, asked] if is_own(said) => {
            let said = text(said);
            let asked = text(asked);
            let quote = asked.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
            let before = quote.and_then(|(quote, _)| said.trim_end().strip_suffix(quote));
            before.and_then(|before| whole.strip_prefix(before))
        }
        _ => None,
    };
    rest.unwrap_or(whole)
}

fn text(turn: &Value) -> String {
    let content = turn.get("content").unwrap_or(&turn["parts"]);
    let parts = content.as_array().into_iter().flatten().map(|part| &part["text"]);
    parts.chain([content]).filter_map(Value::as_str).collect()
}

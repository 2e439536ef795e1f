use std::{
    io,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full};
use serde_json::json;
use tower::Service;

use super::{
    ScriptedBody, Turn,
    body::Step,
    encode::{self, Encoded},
    place,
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

    pub(super) async fn respond(
        self,
        request: Request<Bytes>,
    ) -> io::Result<Response<ScriptedBody>> {
        let chosen = request.extensions().get().copied();
        let profile = Profile::read(request.method(), request.uri(), request.body(), chosen);
        let body = request.body().clone();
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
            tokio::time::sleep(turn.delay).await;
        }
        let dialect = profile.shape.unwrap_or(Dialect::Chat);
        let mut answer = turn.answer.clone();
        if let Content::Continuation = turn.content {
            answer.text = place::rest(&turn.answer.text, &body).into();
        }
        let (encoded, kind) = match &turn.content {
            Content::Reset => return Err(io::ErrorKind::ConnectionReset.into()),
            Content::Silence => return std::future::pending().await,
            Content::Chunks(chunks) => {
                (Encoded { pieces: chunks.clone(), ..Encoded::default() }, None)
            }
            Content::Answer | Content::Continuation if !profile.stream => {
                (encode::plain(dialect, &answer, number), Some("application/json"))
            }
            Content::Answer | Content::Continuation => {
                (encode::stream(dialect, &answer, number), Some(encode::stream_type(dialect)))
            }
        };
        let mut response = Response::builder().status(turn.status);
        let kind = kind.filter(|_| {
            !turn.headers.iter().any(|(name, _)| header::CONTENT_TYPE == name.as_str())
        });
        for (name, value) in turn
            .headers
            .iter()
            .map(|(n, v)| (&**n, &**v))
            .chain(kind.map(|kind| ("content-type", kind)))
        {
            response = response.header(name, value);
        }
        let overload = encode::overload(dialect, profile.stream);
        response
            .body(ScriptedBody::new(steps(turn, encoded, overload, dialect)))
            .map_err(io::Error::other)
    }
}

fn steps(turn: &Turn, encoded: Encoded, overload: Bytes, dialect: Dialect) -> Vec<Step> {
    let Encoded { preamble, pieces, ending } = encoded;
    let sent = pieces.into_iter().take(turn.fault.map_or(usize::MAX, |(after, _)| after));
    let mut steps = vec![Step::Send(preamble)];
    steps.extend(sent.flat_map(|piece| [Step::Wait(turn.pace), Step::Send(piece)]));
    match turn.fault.map(|(_, fault)| fault) {
        None => steps.push(Step::Send(ending)),
        Some(Fault::End) => {}
        Some(Fault::Cut) => steps.extend([Step::Yield, Step::Cut]),
        Some(Fault::Stall) => steps.push(Step::Hang),
        Some(Fault::Overload) => steps.push(Step::Send(overload)),
        Some(Fault::KeepAlives) => steps.push(Step::SendEachSecond(encode::keep_alive(dialect))),
    }
    steps.retain(|step| !matches!(step, Step::Send(chunk) if chunk.is_empty()));
    steps
}

impl Service<Request<Full<Bytes>>> for Provider {
    type Response = Response<ScriptedBody>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Response<ScriptedBody>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Full<Bytes>>) -> Self::Future {
        let provider = self.clone();
        let (head, body) = request.into_parts();
        async move {
            let Ok(body) = body.collect().await;
            provider.respond(Request::from_parts(head, body.to_bytes())).await
        }
        .boxed()
    }
}

/// A small request in `dialect`: the model `test-model`, one user turn, and a limit of 64 tokens.
///
/// `.into()` makes it a [`ModelRequest`](crate::ModelRequest). Its host does not exist: for a real
/// socket, use [`Server::request`](super::Server::request).
pub fn request(dialect: Dialect, stream: bool) -> Request<Bytes> {
    request_to("http://provider.invalid", dialect, stream)
}

pub(super) fn request_to(origin: &str, dialect: Dialect, stream: bool) -> Request<Bytes> {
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

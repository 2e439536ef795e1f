//! What the tests share.

#[path = "../../../benches/common/amazon.rs"]
pub mod amazon;
pub mod fleet;
#[cfg(feature = "gateway")]
pub mod gateway;
pub mod grammar;
pub mod strict;

use std::{
    future::{Ready, ready},
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt};
pub use tower_retry_hook::{
    testing::{Provider, Turn},
    *,
};

pub type Model = ModelRetryLayer<Full<Bytes>>;
pub type Outcome = Result<ModelResponse, ModelError>;

pub const DIALECTS: [Dialect; testing::DIALECTS.len()] = *testing::DIALECTS.first_chunk().unwrap();
/// Those whose answers can be resumed.
pub fn resumable() -> impl Iterator<Item = Dialect> {
    DIALECTS.into_iter().filter(|dialect| *dialect != Dialect::Interactions)
}

pub const TEXT: &str = "The keeper climbed the stairs at dusk, señor, and lit the 灯.";

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Every dialect, streamed and not.
pub fn forms() -> impl Iterator<Item = (Dialect, bool)> {
    DIALECTS.into_iter().flat_map(|dialect| [(dialect, true), (dialect, false)])
}

pub fn request(dialect: Dialect, stream: bool) -> ModelRequest {
    seed_jitter();
    testing::request(dialect, stream).into()
}

/// Makes the waits on this test's thread the same in every run. `SEED` chooses others.
pub fn seed_jitter() {
    thread_local! {
        static SEEDED: () = fastrand::seed(std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap()));
    }
    SEEDED.with(|()| ());
}

pub fn chat() -> ModelRequest {
    request(Dialect::Chat, true)
}

/// `request` with these members set in its body.
pub fn with_fields(mut request: ModelRequest, fields: Value) -> ModelRequest {
    let mut body = json_of(request.body());
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request.set_body(body.to_string());
    request
}

pub fn json_of(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap()
}

pub fn sent(provider: &Provider) -> Vec<String> {
    provider.requests().iter().map(|r| String::from_utf8(r.body().to_vec()).unwrap()).collect()
}

pub fn models(provider: &Provider) -> Vec<String> {
    provider
        .requests()
        .into_iter()
        .map(|r| ModelRequest::from(r).model().unwrap().to_owned())
        .collect()
}

pub async fn call(
    layer: Model,
    request: ModelRequest,
    script: impl IntoIterator<Item = Turn>,
) -> (Outcome, Provider) {
    let provider = Provider::new(script);
    (layer.layer(provider.clone()).oneshot(request).await, provider)
}

pub async fn reply_of(outcome: Outcome) -> Result<Reply, ModelError> {
    outcome?.into_reply().await
}

/// The whole reply, and how many requests it took.
pub async fn ask(
    layer: Model,
    request: ModelRequest,
    script: impl IntoIterator<Item = Turn>,
) -> (Result<Reply, ModelError>, usize) {
    let (outcome, provider) = call(layer, request, script).await;
    (reply_of(outcome).await, provider.requests().len())
}

/// The bytes that the caller gets, and the error that ends them.
pub async fn bytes_of(outcome: Outcome) -> (Vec<u8>, Option<ModelError>) {
    let mut body = match outcome {
        Ok(response) => response.into_http().into_body(),
        Err(error) => return (Vec::new(), Some(error)),
    };
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        match frame {
            Ok(frame) => bytes.extend(frame.into_data().unwrap_or_default()),
            Err(error) => return (bytes, Some(error)),
        }
    }
    (bytes, None)
}

/// The events that the caller gets, and the error that ends them.
pub async fn events_of(outcome: Outcome) -> (Vec<Event>, Option<ModelError>) {
    let mut items = match outcome {
        Ok(response) => response.into_events().collect().await,
        Err(error) => vec![Err(error)],
    };
    let error = items.pop_if(|last| last.is_err()).and_then(Result::err);
    (items.into_iter().map(Result::unwrap).collect(), error)
}

/// The text since the last restart.
pub fn text_of(events: &[Event]) -> String {
    let last = events.rsplit(|event| matches!(event, Event::Restart { .. })).next().unwrap();
    last.iter()
        .filter_map(|event| if let Event::Text(text) = event { Some(&**text) } else { None })
        .collect()
}

/// What the provider sends for a healthy turn.
pub async fn wire(dialect: Dialect, stream: bool, turn: Turn) -> Bytes {
    let request = testing::request(dialect, stream).map(Full::new);
    Provider::new([turn])
        .oneshot(request)
        .await
        .unwrap()
        .into_body()
        .collect()
        .await
        .unwrap()
        .to_bytes()
}

/// A 200 of server-sent events with this data.
pub fn sse(events: &[&str]) -> Turn {
    Turn::raw(200, events.iter().map(|data| format!("data: {data}\n\n")))
}

/// One server-sent event.
pub fn data(value: &Value) -> String {
    format!("data: {value}\n\n")
}

pub fn body(status: u16, text: impl ToString) -> Turn {
    Turn::raw(status, [text.to_string()])
}

/// A service that returns its results in order, repeats the last, and notes its calls.
#[derive(Clone)]
pub struct Script<Req, Res, E> {
    results: Vec<Result<Res, E>>,
    calls: Arc<Mutex<Vec<(Req, Instant)>>>,
}

impl<Req: Clone, Res, E> Script<Req, Res, E> {
    pub fn new(results: impl IntoIterator<Item = Result<Res, E>>) -> Self {
        Self { results: results.into_iter().collect(), calls: Arc::default() }
    }

    pub fn requests(&self) -> Vec<Req> {
        self.calls.lock().unwrap().iter().map(|(request, _)| request.clone()).collect()
    }

    /// The whole seconds between each call and the next.
    pub fn waits(&self) -> Vec<u64> {
        self.calls
            .lock()
            .unwrap()
            .windows(2)
            .map(|pair| (pair[1].1 - pair[0].1).as_secs())
            .collect()
    }
}

impl<Req, Res: Clone, E: Clone> Service<Req> for Script<Req, Res, E> {
    type Response = Res;
    type Error = E;
    type Future = Ready<Result<Res, E>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let mut calls = self.calls.lock().unwrap();
        calls.push((request, Instant::now()));
        ready(self.results[calls.len().min(self.results.len()) - 1].clone())
    }
}

/// A list that closures can add to.
pub struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Notes<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, note: T) {
        self.0.lock().unwrap().push(note);
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Clone for Notes<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A request with the tools `weather` and `clock`, of which the first may be `forced`.
pub fn with_tools(dialect: Dialect, stream: bool, forced: bool) -> ModelRequest {
    let schema =
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    let (weather, clock) =
        (json!({"name": "weather", "parameters": schema}), json!({"name": "clock"}));
    let mut fields = match dialect {
        Dialect::Responses => {
            json!({"tools": [weather, clock], "tool_choice": {"type": "function", "name": "weather"}})
        }
        Dialect::Anthropic => json!({"tools": [{"name": "weather", "input_schema": schema}, clock],
            "tool_choice": {"type": "tool", "name": "weather"}}),
        Dialect::Gemini => json!({
            "tools": [{"functionDeclarations": [json_of(weather.to_string().replace("string", "STRING").as_bytes()), clock]}],
            "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["weather"]}}}),
        Dialect::Interactions => {
            let choice = json!({"allowed_tools": {"mode": "any", "tools": ["weather"]}});
            json!({"tools": [weather, clock], "generation_config": {"tool_choice": choice}})
        }
        Dialect::Converse => {
            let tools = json!([{"toolSpec": {"name": "weather", "inputSchema": {"json": schema}}}, {"toolSpec": clock}]);
            let choice =
                if forced { json!({"tool": {"name": "weather"}}) } else { json!({"auto": {}}) };
            return with_fields(
                request(dialect, stream),
                json!({"toolConfig": {"tools": tools, "toolChoice": choice}}),
            );
        }
        _ => {
            json!({"tools": [{"function": weather}, {"function": clock}], "tool_choice": {"function": {"name": "weather"}}})
        }
    };
    fields.as_object_mut().unwrap().retain(|key, _| forced || key == "tools");
    with_fields(request(dialect, stream), fields)
}

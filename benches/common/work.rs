//! The work that is measured in memory. Each piece does its unit `n` times, and checks its result.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    hint::black_box,
    iter::repeat_n,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_retry_hook::{
    Delivery, Dialect, Event, ModelRequest, ModelResponse, ModelRetryLayer, RetryHookLayer,
    stall::StallBody, testing,
};

use super::{
    amazon, peer,
    refused::{conversation, through_the_ladder},
};

/// Each dialect, a text event as its provider sends it, the path to its text, and an ending.
pub const SAMPLES: [(Dialect, &str, &str, &str); testing::DIALECTS.len()] = [
    (
        Dialect::Chat,
        concat!(
            r#"data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1741570283,"model":"gpt-4o","system_fingerprint":"fp_fc9f1d7035","choices":[{"index":0,"delta":{"content":"TEXT"},"logprobs":null,"finish_reason":null}]}"#,
            "\n\n"
        ),
        "/choices/0/delta/content",
        "data: [DONE]\n\n",
    ),
    (
        Dialect::Responses,
        concat!(
            "event: response.output_text.delta\n",
            r#"data: {"type":"response.output_text.delta","sequence_number":412,"item_id":"msg_67c9fdcf37fc8190ba82116e33fb28c507b8b0ad4e5eb654","output_index":0,"content_index":0,"delta":"TEXT","logprobs":[],"obfuscation":"Wq3x"}"#,
            "\n\n"
        ),
        "/delta",
        "data: {\"type\":\"response.completed\"}\n\n",
    ),
    (
        Dialect::Anthropic,
        concat!(
            "event: content_block_delta\n",
            r#"data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"TEXT"}      }"#,
            "\n\n"
        ),
        "/delta/text",
        "data: {\"type\":\"message_stop\"}\n\n",
    ),
    (
        Dialect::Gemini,
        concat!(
            r#"data: {"candidates": [{"content": {"parts": [{"text": "TEXT"}],"role": "model"},"index": 0}],"usageMetadata": {"promptTokenCount": 11,"candidatesTokenCount": 40,"totalTokenCount": 51},"modelVersion": "gemini-2.5-flash"}"#,
            "\r\n\r\n"
        ),
        "/candidates/0/content/parts/0/text",
        "data: {\"candidates\":[{\"finishReason\":\"STOP\"}]}\n\n",
    ),
    (
        Dialect::Ollama,
        concat!(
            r#"{"model":"llama3.2:3b-instruct-q4_K_M","created_at":"2026-08-04T08:52:19.385406455-07:00","message":{"role":"assistant","content":"TEXT"},"done":false}"#,
            "\n"
        ),
        "/message/content",
        "{\"done\":true}\n",
    ),
    // As the peer gets it. `framed` makes messages of these.
    (
        Dialect::Converse,
        concat!(
            r#"data: {"contentBlockIndex":0,"delta":{"text":"TEXT"},"p":"abcdefghijklmnopqrstuvwxyzABCD"}"#,
            "\n\n"
        ),
        "/delta/text",
        "data: {\"stopReason\":\"end_turn\"}\n\n",
    ),
    (
        Dialect::Interactions,
        concat!(
            "event: step.delta\n",
            r#"data: {"delta":{"text":"TEXT","type":"text"},"event_type":"step.delta","index":1}"#,
            "\n\n"
        ),
        "/delta/text",
        "data: {\"event_type\":\"interaction.completed\"}\n\ndata: [DONE]\n\n",
    ),
];

/// `template` with enough text to make 250 bytes.
pub fn event(template: &str) -> Bytes {
    let text: String = "The keeper climbed the stairs at dusk. "
        .chars()
        .cycle()
        .take(254 - template.len())
        .collect();
    template.replace("TEXT", &text).into()
}

/// `event` as its provider frames it. Converse's has this `name`.
fn framed(dialect: Dialect, name: &str, event: Bytes) -> Bytes {
    match dialect {
        Dialect::Converse => {
            amazon::event(name, &serde_json::from_slice(&event[6..]).unwrap()).into()
        }
        _ => event,
    }
}

/// Does the work called `name`: words that the match below explains.
pub async fn run(name: &str, n: usize) {
    let dialect =
        |name| SAMPLES.into_iter().find(|(dialect, ..)| format!("{dialect:?}") == name).unwrap();
    match name.split(' ').collect::<Vec<_>>()[..] {
        ["call", who] => call(who, n).await,
        ["model", "unsent"] => (0..n).for_each(|_| drop(black_box(new_request()))),
        ["model", "new"] => call_a_model(false, (0..n).map(|_| new_request())).await,
        ["model", health] => call_a_model(health == "health", repeat_n(new_request(), n)).await,
        ["stall", who, chunk] => {
            let (body, limit) =
                (Chunks { pends: chunk == "pending", ready: false }, Duration::from_secs(90));
            match who {
                "ours" => poll_chunks(StallBody::new(body, limit), n),
                _ => poll_chunks(tower_http::timeout::TimeoutBody::new(limit, body), n),
            }
        }
        ["event", way @ ("value" | "structs"), name] => {
            let (dialect, template, path, _) = dialect(name);
            // sse-stream cannot read Ollama's lines, so it gets the same JSON as an event.
            let event = event(&if dialect == Dialect::Ollama {
                format!("data: {template}\n")
            } else {
                template.into()
            });
            let body = body(repeat_n(event, n));
            let texts = match way {
                "value" => peer::count_texts(body, peer::with_value(path)).await,
                _ => peer::count_texts(body, peer::with_structs(dialect)).await,
            };
            assert_eq!(texts, n);
        }
        ["event", "aws", name] => {
            let (dialect, template, ..) = dialect(name);
            let event = framed(dialect, "contentBlockDelta", event(template));
            assert_eq!(peer::count_messages(body(repeat_n(event, n))).await, n);
        }
        ["event", view, name] => {
            let (dialect, template, _, ending) = dialect(name);
            let event = framed(dialect, "contentBlockDelta", event(template));
            let ending = framed(dialect, "messageStop", ending.into());
            let size = event.len() * n + ending.len();
            let chunks = repeat_n(event, n).chain([ending]);
            let response = respond(ModelRetryLayer::new(), dialect, move |_| chunks.clone()).await;
            match view {
                "bytes" => assert_eq!(count_bytes(response).await, size),
                _ => assert_eq!(count_texts(response).await, n),
            }
        }
        ["refused", "turns"] => assert_eq!(through_the_ladder(conversation(n, 0)).await, 4),
        ["refused", "images"] => assert_eq!(through_the_ladder(conversation(n, 100_000)).await, 5),
        ["large"] => {
            let whole = Bytes::from(SAMPLES[0].1.replace("TEXT", &"w".repeat(n)) + SAMPLES[0].3);
            let chunks = (0..whole.len())
                .step_by(1000)
                .map(move |at| whole.slice(at..whole.len().min(at + 1000)));
            let layer = ModelRetryLayer::new().max_event_bytes(usize::MAX);
            assert_eq!(
                count_texts(respond(layer, Dialect::Chat, move |_| chunks.clone()).await).await,
                1
            );
        }
        // The first attempt is cut half way, and the second starts over.
        ["recover", delivery] => {
            let delivery = if delivery == "resume" { Delivery::Resume } else { Delivery::Complete };
            let layer = ModelRetryLayer::new().delivery(delivery).backoff(Duration::ZERO);
            let words =
                (0..n).map(|word| SAMPLES[0].1.replace("TEXT", &format!(" {word:06}")).into());
            let chunks = words.chain([SAMPLES[0].3.into()]);
            let attempt = move |first| chunks.clone().take(if first { n / 2 } else { n + 1 });
            assert_eq!(
                respond(layer, Dialect::Chat, attempt)
                    .await
                    .into_reply()
                    .await
                    .unwrap()
                    .text()
                    .len(),
                7 * n
            );
        }
        _ => panic!("no work is called {name:?}"),
    }
}

type Failure = &'static str;

fn succeed(request: u64) -> Ready<Result<u64, Failure>> {
    ready(black_box(Ok(request)))
}

#[derive(Clone)]
struct OnError;

impl tower::retry::Policy<u64, u64, Failure> for OnError {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut u64, result: &mut Result<u64, Failure>) -> Option<Ready<()>> {
        result.is_err().then(|| ready(()))
    }

    fn clone_request(&mut self, request: &u64) -> Option<u64> {
        Some(*request)
    }
}

async fn call(who: &str, n: usize) {
    async fn repeat(mut service: impl Service<u64, Response = u64, Error = Failure>, n: usize) {
        for request in 0..n as u64 {
            assert_eq!(
                black_box(&mut service).ready().await.unwrap().call(request).await,
                Ok(request)
            );
        }
    }
    let inner = service_fn(succeed);
    match who {
        "ours" => {
            repeat(RetryHookLayer::new().retry_if(|a| a.error().is_some()).layer(inner), n).await
        }
        "tower::retry" => repeat(tower::retry::Retry::new(OnError, inner), n).await,
        "backon" => {
            let retrying =
                |request| (move || succeed(request)).retry(ConstantBuilder::new()).when(|_| true);
            repeat(service_fn(retrying), n).await;
        }
        _ => {
            repeat(
                tower_resilience_retry::RetryLayer::builder()
                    .retry_on(|_| true)
                    .build()
                    .layer(inner),
                n,
            )
            .await
        }
    }
}

fn new_request() -> ModelRequest {
    let body = r#"{"model":"gpt-4o","stream":true,"messages":[{"role":"user","content":"Hello"}]}"#;
    let request = http::Request::post("https://api.example.com/v1/chat/completions");
    let request = request.header(http::header::CONTENT_TYPE, "application/json").body(body);
    ModelRequest::from(request.unwrap()).bearer_auth("sk-0123456789abcdefghijklmnopqrstuvwxyz")
}

/// Healthy streamed calls, from the request to the last event. The client answers from memory, with
/// a text event and an ending, and allocates nothing.
async fn call_a_model(health: bool, requests: impl Iterator<Item = ModelRequest>) {
    let (_, template, _, ending) = SAMPLES[0];
    let chunks = [&*event(template).to_vec().leak(), ending.as_bytes()].map(Bytes::from_static);
    let client = service_fn(move |_: http::Request<Full<Bytes>>| {
        ready(Ok::<_, Infallible>(http::Response::new(body(chunks.clone().into_iter()))))
    });
    let mut model = ModelRetryLayer::new().health(health).layer(client);
    for request in requests {
        let response = model.ready().await.unwrap().call(request).await;
        assert_eq!(count_texts(response.unwrap()).await, 1);
    }
}

/// An endless body. If it `pends`, it does so once before each chunk.
struct Chunks {
    pends: bool,
    ready: bool,
}

impl Body for Chunks {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.ready = !self.pends || !self.ready;
        let chunk = || Some(Ok(Frame::data(Bytes::from_static(b"chunk"))));
        if black_box(self.ready) { Poll::Ready(chunk()) } else { Poll::Pending }
    }
}

fn poll_chunks(body: impl Body, n: usize) {
    // Without this, the task's budget would run out, and timers would no longer be polled.
    let polling = tokio::task::unconstrained(async {
        let (mut body, mut cx, mut chunks) = (pin!(body), Context::from_waker(Waker::noop()), 0);
        while chunks < n {
            if let Poll::Ready(frame) = black_box(body.as_mut()).poll_frame(&mut cx) {
                assert!(matches!(frame, Some(Ok(_))));
                chunks += 1;
            }
        }
    });
    assert!(pin!(polling).poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

fn body(chunks: impl Iterator<Item = Bytes>) -> impl Body<Data = Bytes, Error = Infallible> {
    StreamBody::new(stream::iter(chunks.map(|chunk| Ok(Frame::data(chunk)))))
}

/// Calls through `layer`. `chunks` is told whether the attempt is the first.
pub async fn respond<I>(
    layer: ModelRetryLayer<Full<Bytes>>,
    dialect: Dialect,
    chunks: impl Fn(bool) -> I + Clone + Send + 'static,
) -> ModelResponse
where
    I: Iterator<Item = Bytes> + Send + 'static,
{
    let first = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(true));
    let client = service_fn(move |_| {
        let chunks = chunks(first.swap(false, std::sync::atomic::Ordering::Relaxed));
        ready(Ok::<_, Infallible>(http::Response::new(body(chunks))))
    });
    layer.layer(client).oneshot(testing::request(dialect, true).into()).await.unwrap()
}

async fn count_bytes(response: ModelResponse) -> usize {
    let (mut body, mut bytes) = (response.into_http().into_body(), 0);
    while let Some(frame) = body.frame().await {
        bytes += frame.unwrap().data_ref().unwrap().len();
    }
    bytes
}

pub async fn count_texts(response: ModelResponse) -> usize {
    let (mut events, mut texts) = (response.into_events(), 0);
    while let Some(event) = events.next().await {
        texts += usize::from(matches!(event.unwrap(), Event::Text(_)));
    }
    texts
}

//! Many calls over loopback, with `Health`, hedging, seeded faults and cancellations. The tests run
//! a short one.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use fastrand::Rng;
use futures::{StreamExt, stream};
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
};
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};
use tower::{BoxError, Layer, ServiceExt};
use tower_retry_hook::{
    Delivery, Event, ModelRequest, ModelRetry, ModelRetryLayer,
    testing::{self, Provider, Turn},
};

const WORDS: usize = 8;
const ARGUMENTS: &str = r#"{"city":"Paris"}"#;

#[derive(Debug, Default)]
pub struct Tally {
    pub at_once: usize,
    pub recovered: usize,
    pub failed: usize,
    pub cancelled: usize,
    pub hung: usize,
    /// Wrong, partial or repeated text or tool calls.
    pub wrong: usize,
    pub panicked: usize,
    /// Still alive once the client is dropped. Each connection, on either side, is a task.
    pub tasks_left: usize,
}

type Count = fn(&mut Tally) -> &mut usize;

pub async fn run(delivery: Delivery, calls: u64, at_a_time: usize) -> Tally {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(4096).unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let server = tokio::spawn(serve(listener));

    let limit = Duration::from_secs(1);
    let layer = ModelRetryLayer::new()
        .delivery(delivery)
        .stall_timeout(limit)
        .no_output_timeout(limit)
        .backoff(limit / 100)
        .max_backoff(limit / 10)
        .health(true)
        .hedge_after(limit / 5);
    let model = layer.layer(Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>());
    let calls =
        stream::iter(0..calls).map(move |id| tokio::spawn(call(model.clone(), origin.clone(), id)));
    let count = |mut tally, outcome: Result<Count, _>| async move {
        *outcome.unwrap_or(|tally| &mut tally.panicked)(&mut tally) += 1;
        tally
    };
    let mut tally = calls.buffer_unordered(at_a_time).fold(Tally::default(), count).await;

    server.abort();
    let metrics = tokio::runtime::Handle::current().metrics();
    for _ in 0..1000 {
        tally.tasks_left = metrics.num_alive_tasks();
        if tally.tasks_left > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    }
    tally
}

/// No two words of a call are alike, and no other call has them.
fn words(id: u64) -> Vec<String> {
    (0..WORDS).map(|word| format!(" {word}word-of-call-{id}-{word}")).collect()
}

async fn call(model: ModelRetry, origin: String, id: u64) -> Count {
    let mut rng = Rng::with_seed(id);
    let request = testing::request(*rng.choice(testing::DIALECTS).unwrap(), rng.u8(..10) > 0);
    let mut request = ModelRequest::from(request).with_header("x-call", id.to_string());
    *request.uri_mut() =
        format!("{origin}{}", request.uri().path_and_query().unwrap()).parse().unwrap();

    let read = async {
        let Ok(response) = model.oneshot(request).await else {
            return (|tally| &mut tally.failed) as Count;
        };
        let (mut events, whole) = (response.into_events(), words(id).concat());
        let (mut text, mut arguments, mut finished) = (String::new(), String::new(), false);
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Text(more)) => text += &more,
                Ok(Event::ToolCall(call)) => arguments += call.arguments(),
                Ok(Event::Restart { .. }) => (text, arguments) = Default::default(),
                Ok(event) => finished = matches!(event, Event::Finish(_)),
                Err(_) if whole.starts_with(&text) && !finished => {
                    return |tally| &mut tally.failed;
                }
                Err(_) => return |tally| &mut tally.wrong,
            }
        }
        match (finished && text == whole && arguments == ARGUMENTS, events.history().attempts()) {
            (false, _) => |tally| &mut tally.wrong,
            (true, 1) => |tally| &mut tally.at_once,
            (true, _) => |tally| &mut tally.recovered,
        }
    };
    if rng.u8(..100) < 10 {
        timeout(Duration::from_millis(rng.u64(..200)), read)
            .await
            .unwrap_or(|tally| &mut tally.cancelled)
    } else {
        timeout(Duration::from_secs(120), read).await.unwrap_or(|tally| &mut tally.hung)
    }
}

async fn serve(listener: TcpListener) {
    let attempts = Arc::new(Mutex::new(HashMap::<u64, u64>::new()));
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).ok();
        let attempts = attempts.clone();
        let respond = service_fn(move |request: Request<Incoming>| {
            let id = request.headers()["x-call"].to_str().unwrap().parse().unwrap();
            let attempt = *attempts.lock().unwrap().entry(id).and_modify(|n| *n += 1).or_insert(1);
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await?.to_bytes();
                let provider = Provider::new([turn(id, attempt, str::from_utf8(&body)?)]);
                Ok::<_, BoxError>(
                    provider.oneshot(Request::from_parts(head, Full::new(body))).await?,
                )
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), respond));
    }
}

fn turn(id: u64, attempt: u64, request: &str) -> Turn {
    let (mut rng, words) = (Rng::with_seed(id << 8 | attempt | 1 << 63), words(id));
    // Asked to go on, it does so, or repeats the last word, or starts over.
    let said = words.iter().filter(|word| request.contains(word.as_str())).count();
    let from = [said, said.saturating_sub(1), 0][rng.usize(..3)];
    let answer = Turn::answer(words[from..].concat()).tool_call("weather", ARGUMENTS);
    let after = rng.usize(..=WORDS + 1);
    match rng.u8(..40) {
        0 => Turn::reset(),
        1 => Turn::silence(),
        2 => Turn::status(503),
        3 => Turn::status(429).header("retry-after-ms", "20"),
        4 => Turn::raw(200, [&b"data: {\"choices\":[{\"del\n\n\xff\xfe garbage"[..]]),
        5 => Turn::answer(""),
        6..=7 => answer.cut_after(after),
        8 => answer.end_after(after),
        9 => answer.stall_after(after),
        10 => answer.overload_after(after),
        11 => answer.keep_alives_after(after),
        _ => answer,
    }
}

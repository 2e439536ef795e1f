//! Many calls over loopback, with `Health`, hedging, fallbacks, seeded faults and cancellations. The
//! tests run a short one.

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
    Config, Delivery, Event, EventStream, HttpRetry, ModelRequest, ModelRetry, ModelRetryLayer,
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

/// What the provider has done for one call.
#[derive(Default)]
struct Served {
    attempts: u64,
    /// The text and the arguments of each answer that it has finished.
    finished: Vec<(String, String)>,
}

type Log = Arc<Mutex<HashMap<u64, Served>>>;

#[derive(Clone)]
struct Caller {
    model: ModelRetry,
    proxy: HttpRetry,
    origin: String,
    log: Log,
    delivery: Option<Delivery>,
}

/// Without a `delivery`, each call draws its own and a fallback, may find its own target useless, and
/// may go through a proxy as bytes.
pub async fn run(delivery: Option<Delivery>, calls: u64, at_a_time: usize) -> Tally {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(4096).unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let log = Log::default();
    let server = tokio::spawn(serve(listener, log.clone()));

    let limit = Duration::from_secs(1);
    let layer = ModelRetryLayer::new()
        .stall_timeout(limit)
        .no_output_timeout(limit)
        .backoff(limit / 100)
        .max_backoff(limit / 10)
        .health(true)
        .hedge_after(limit / 5);
    let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    let model = layer.layer(client.clone());
    let proxy = layer.for_http().pass_bad_samples().layer(client);
    let caller = Caller { model, proxy, origin, log, delivery };
    let calls = stream::iter(0..calls).map(move |id| tokio::spawn(call(caller.clone(), id)));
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

/// The events in a proxy's response. A body that does not end cleanly has none.
async fn through(proxy: HttpRetry, request: ModelRequest) -> Result<EventStream, BoxError> {
    let response = proxy.oneshot(Request::from(request.clone()).map(Full::new)).await?;
    let status = response.status().as_u16();
    let bytes = response.into_body().collect().await?.to_bytes();
    let reader = ModelRetryLayer::new()
        .without_defaults()
        .layer(Provider::new([Turn::raw(status, [bytes])]));
    Ok(reader.oneshot(request).await?.into_events())
}

async fn call(Caller { model, proxy, origin, log, delivery }: Caller, id: u64) -> Count {
    let mut rng = Rng::with_seed(id);
    let (dialect, streams) = (*rng.choice(testing::DIALECTS).unwrap(), rng.u8(..10) > 0);
    let request = testing::request(dialect, streams);
    let mut request = ModelRequest::from(request).with_header("x-call", id.to_string());
    if streams {
        request.set_header("x-streams", "yes");
    }
    *request.uri_mut() =
        format!("{origin}{}", request.uri().path_and_query().unwrap()).parse().unwrap();

    let deliveries =
        [Delivery::FirstOutput, Delivery::Complete, Delivery::Restart, Delivery::Resume];
    let mut config = Config::new().delivery(delivery.unwrap_or(deliveries[rng.usize(..4)]));
    if delivery.is_none() && rng.bool() {
        config.set("fallbacks", "backup").unwrap();
        request.set_header("x-home", *rng.choice(&["empty", "spent", "well"]).unwrap());
    }
    let request = request.with_extension(config);
    let is_proxied = delivery.is_none() && rng.bool();

    let read = async {
        let events = match is_proxied {
            true => through(proxy, request).await,
            false => model.oneshot(request).await.map(|r| r.into_events()).map_err(Into::into),
        };
        let Ok(mut events) = events else {
            return (|tally| &mut tally.failed) as Count;
        };
        let whole = words(id).concat();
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
        let served = &log.lock().unwrap()[&id];
        match (finished && served.finished.contains(&(text, arguments)), served.attempts) {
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

async fn serve(listener: TcpListener, log: Log) {
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).ok();
        let log = log.clone();
        let respond = service_fn(move |request: Request<Incoming>| {
            let log = log.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await?.to_bytes();
                let request = ModelRequest::from(Request::from_parts(head.clone(), body.clone()));
                let provider = Provider::new([turn(&request, &log)]);
                Ok::<_, BoxError>(
                    provider.oneshot(Request::from_parts(head, Full::new(body))).await?,
                )
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), respond));
    }
}

fn turn(request: &ModelRequest, log: &Log) -> Turn {
    let id = request.headers()["x-call"].to_str().unwrap().parse().unwrap();
    let mut log = log.lock().unwrap();
    let served = log.entry(id).or_default();
    served.attempts += 1;
    let (mut rng, words) = (Rng::with_seed(id << 8 | served.attempts | 1 << 63), words(id));
    let home = request.headers().get("x-home").map(|state| state.to_str().unwrap());
    let is_at_home = request.model() != Some("backup");
    let streams = request.headers().contains_key("x-streams");
    let request = str::from_utf8(request.body()).unwrap();
    // Asked to go on, it does so, or repeats the last word, or starts over.
    let said = words.iter().filter(|word| request.contains(word.as_str())).count();
    let from = [said, said.saturating_sub(1), 0][rng.usize(..3)];
    let answer = Turn::answer(words[from..].concat()).tool_call("weather", ARGUMENTS);
    let after = rng.usize(..=WORDS + 1);
    let fault = match home {
        Some("empty") if is_at_home => 5,
        Some("spent") if is_at_home => return Turn::status(402),
        // Such a fallback often breaks off, and then may refuse to go on.
        Some("empty" | "spent") if said > 0 && id.is_multiple_of(2) => 2,
        Some("empty" | "spent") => rng.u8(6..16),
        _ => rng.u8(..40),
    };
    match fault {
        5 => served.finished.push(Default::default()),
        // A plain body is whole after its two pieces, whatever follows.
        6.. if fault >= 12 || after >= 2 && !streams => {
            served.finished.push((words.concat(), ARGUMENTS.into()))
        }
        _ => {}
    }
    match fault {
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

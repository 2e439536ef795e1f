//! What the fuzz targets share. They go through the public API, as a provider's bytes would.

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, Full};
use tower::{Layer, ServiceExt};
pub use tower_retry_hook::testing::DIALECTS;
use tower_retry_hook::{
    Delivery, Dialect, ErrorKind, Event, ModelError, ModelResponse, ModelRetryLayer,
    testing::{self, Provider, Turn},
};

/// Every request carries it, and no error may show it.
pub const KEY: &str = "KEY-0123456789";
/// Parts an input into the bodies of several attempts.
pub const NEXT_ATTEMPT: u8 = 0x1e;

pub type Layered = ModelRetryLayer<Full<Bytes>>;
pub type Outcome = Result<ModelResponse, ModelError>;

thread_local! {
    static RUNTIME: tokio::runtime::Runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    RUNTIME.with(|runtime| runtime.block_on(future))
}

/// Takes the first byte of an input, which chooses among its target's variations.
pub fn choice(input: &[u8]) -> (usize, &[u8]) {
    input.split_first().map_or((0, input), |(first, rest)| (usize::from(*first), rest))
}

/// A layer that makes one attempt, and judges nothing.
pub fn once() -> Layered {
    ModelRetryLayer::new().without_defaults()
}

pub fn ok(body: &[u8]) -> Turn {
    Turn::raw(200, [body.to_vec()])
}

pub fn call(layer: Layered, dialect: Dialect, stream: bool, script: &[Turn]) -> Outcome {
    let request = tower_retry_hook::ModelRequest::from(testing::request(dialect, stream));
    block_on(layer.layer(Provider::new(script.to_vec())).oneshot(request.bearer_auth(KEY)))
}

/// The bytes that the caller gets, and the failure that they report or end in.
pub fn bytes(outcome: Outcome) -> (Vec<u8>, Option<ErrorKind>) {
    let response = match outcome {
        Ok(response) => response,
        Err(error) => return (Vec::new(), Some(checked(&error))),
    };
    let (mut bytes, mut failure) = (Vec::new(), response.error().map(checked));
    let mut body = response.into_http().into_body();
    while let Some(frame) = block_on(body.frame()) {
        match frame {
            Ok(frame) => bytes.extend(frame.into_data().unwrap_or_default()),
            Err(error) => failure = Some(checked(&error)),
        }
    }
    (bytes, failure)
}

/// The events that the caller gets, which end in one `Finish` or else in the failure.
pub fn events(outcome: Outcome) -> (Vec<Event>, Option<ErrorKind>) {
    let mut items = match outcome {
        Ok(response) => block_on(response.into_events().collect()),
        Err(error) => vec![Err(error)],
    };
    let failure = items.pop_if(|last| last.is_err()).map(|last| checked(&last.unwrap_err()));
    let events: Vec<_> = items.into_iter().map(Result::unwrap).collect();
    let finish = events.iter().position(|event| matches!(event, Event::Finish(_)));
    assert_eq!(finish.map(|place| place + 1), failure.is_none().then_some(events.len()));
    (events, failure)
}

pub fn text(events: &[Event]) -> String {
    events
        .iter()
        .filter_map(|e| if let Event::Text(text) = e { Some(&**text) } else { None })
        .collect()
}

/// The error's kind, once its text has proved fit for a log.
pub fn checked(error: &ModelError) -> ErrorKind {
    let line = error.to_string();
    assert!(
        line.len() < 2000 && !line.contains(char::is_control) && !line.contains(KEY),
        "{line:?}"
    );
    error.kind()
}

/// Whatever the body, holding it back gives the same answer or failure as reading it live.
pub fn check_dialect(dialect: Dialect, input: &[u8]) {
    let (choice, body) = choice(input);
    let (stream, script) = (choice % 2 == 0, [ok(body)]);
    let (live, failure) = events(call(once(), dialect, stream, &script));
    let held = events(call(once().delivery(Delivery::Complete), dialect, stream, &script));
    assert_eq!(held, (if failure.is_some() { Vec::new() } else { live }, failure));
}

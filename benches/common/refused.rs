//! A long conversation that a provider refuses, whatever is done to it.

use std::{
    convert::Infallible,
    fmt::Write,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use http_body_util::Full;
use tower::{Layer, ServiceExt, service_fn};
use tower_retry_hook::{ModelRequest, ModelRetryLayer};

/// Each exchange is signed thinking, a call and its result, in about 1 KB. Each result has an image of
/// `image_bytes`, unless that is zero.
pub fn conversation(exchanges: usize, image_bytes: usize) -> ModelRequest {
    let text = "word ".repeat(50);
    let image = format!(
        r#",{{"type":"image","source":{{"type":"base64","data":"{}"}}}}"#,
        "A".repeat(image_bytes)
    );
    let image = if image_bytes == 0 { "" } else { &image };
    let mut body = String::with_capacity(exchanges * (1100 + image.len()) + 100);
    body += r#"{"model":"m","max_tokens":9,"messages":[{"role":"user","content":"Go."}"#;
    for n in 0..exchanges {
        let thinking =
            format!(r#"{{"type":"thinking","thinking":"{text}","signature":"{n}{text}"}}"#);
        let call =
            format!(r#"{{"type":"tool_use","id":"toolu_{n}","name":"f","input":{{"n":{n}}}}}"#);
        let result = format!(
            r#""tool_use_id":"toolu_{n}","content":[{{"type":"text","text":"{text}"}}{image}]"#
        );
        write!(body, r#",{{"role":"assistant","content":[{thinking},{call}]}}"#).unwrap();
        write!(body, r#",{{"role":"user","content":[{{"type":"tool_result",{result}}}]}}"#)
            .unwrap();
    }
    body += "]}";
    http::Request::post("http://host/v1/messages").body(body).unwrap().into()
}

/// Returns how many requests it took to give up.
pub async fn through_the_ladder(request: ModelRequest) -> usize {
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    let client = service_fn(move |_: http::Request<Full<Bytes>>| {
        counted.fetch_add(1, Relaxed);
        let refusal = Full::<Bytes>::from(r#"{"error":{"message":"No."}}"#);
        ready(Ok::<_, Infallible>(http::Response::builder().status(400).body(refusal).unwrap()))
    });
    let response = ModelRetryLayer::new().repair_media(true).layer(client).oneshot(request).await;
    assert_eq!(response.unwrap().status(), 400);
    requests.load(Relaxed)
}

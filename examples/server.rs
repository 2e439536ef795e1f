//! An axum endpoint that streams an answer to a browser, with a deadline, a policy for each tenant and
//! a count of each tenant's tokens.
//!
//! It asks a flaky provider of its own. With `--stay`, it goes on serving after it has called itself.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    extract::{Path, State},
    http::{Request, StatusCode},
    response::{IntoResponse, Sse, sse},
    routing::post,
};
use futures::StreamExt;
use http_body_util::BodyExt;
use serde_json::json;
use tokio::net::TcpListener;
use tower::{BoxError, Layer, ServiceExt};
use tower_retry_hook::{
    CallEvent, Config, Delivery, ModelError, ModelRequest, ModelRetry, ModelRetryLayer,
    client::hyper_client,
    testing::{Provider, Turn},
};

#[derive(Clone)]
struct Tenant(String);

#[derive(Clone)]
struct App {
    model: ModelRetry,
    url: String,
}

/// If the browser leaves, axum drops the stream, and that ends the call.
async fn ask(
    State(app): State<App>,
    Path(tenant): Path<String>,
    question: String,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let failed = |error: ModelError| (StatusCode::BAD_GATEWAY, error.kind().to_string());
    let policy = match &*tenant {
        "paid" => Config::new().fallbacks(["large"]),
        _ => Config::new().max_retries(1),
    };
    let messages = json!([{"role": "user", "content": question}]);
    let body = json!({"model": "small", "stream": true, "stream_options": {"include_usage": true}, "messages": messages});
    let request = ModelRequest::post(app.url, &body)
        .map_err(failed)?
        .with_extension(policy)
        .with_extension(Tenant(tenant));

    // A failure before the first word can still be a status.
    let response =
        app.model.oneshot(request).await.and_then(|r| r.into_result()).map_err(failed)?;
    Ok(Sse::new(response.into_events().map(|event| {
        // At a `restart`, the page clears what it has shown.
        let data = event.map_or_else(
            |error| json!({"type": "error", "kind": error.kind().as_str()}),
            |event| json!(event),
        );
        Ok::<_, BoxError>(sse::Event::default().data(data.to_string()))
    })))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let answer = Turn::answer("It is Paris.");
    let provider =
        Provider::new([Turn::status(402), answer.clone().cut_after(1), answer]).serve().await?;

    let tokens = Arc::new(Mutex::new(HashMap::<String, u64>::new()));
    let counted = tokens.clone();
    let model = ModelRetryLayer::new()
        .delivery(Delivery::Restart)
        .call_timeout(Duration::from_secs(60))
        .observe_all(move |event| {
            if let CallEvent::Finished { history, .. } | CallEvent::Dropped { history, .. } = event
                && let Some(Tenant(name)) = event.extensions().get()
            {
                *counted.lock().unwrap().entry(name.clone()).or_default() +=
                    history.usage().total_tokens();
            }
        })
        .layer(hyper_client());

    let app = App { model, url: format!("{}/v1/chat/completions", provider.url()) };
    let router = Router::new().route("/{tenant}/ask", post(ask)).with_state(app);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/paid/ask", listener.local_addr()?);
    let serving = tokio::spawn(axum::serve(listener, router).into_future());

    let response =
        hyper_client().request(Request::post(&url).body("The capital of France?".into())?).await?;
    print!("{}", str::from_utf8(&response.into_body().collect().await?.to_bytes())?);
    println!("tokens: {:?}", tokens.lock().unwrap());
    if std::env::args().any(|argument| argument == "--stay") {
        println!("try: curl -d Hello {url}");
        serving.await??;
    }
    Ok(())
}

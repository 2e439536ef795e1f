//! A streaming agent loop with thinking, tools, restarts, checked calls, a fallback and a status line.
//!
//! ```sh
//! cargo run --example agent
//! API_KEY=... cargo run --example agent -- --url https://api.anthropic.com/v1/messages --model NAME
//! ```

use std::io::{self, Write};

use clap::Parser;
use futures::TryStreamExt;
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt};
use tower_retry_hook::{
    client::HttpClient,
    testing::{Provider, Turn},
    *,
};

/// Asks a server that speaks Anthropic's Messages about the weather. Its key is in $API_KEY.
#[derive(Parser)]
struct Args {
    /// The whole URL; without it, a flaky server is started
    #[arg(long)]
    url: Option<String>,
    #[arg(long, default_value = "demo")]
    model: String,
    /// The model to go to when that one fails
    #[arg(long, default_value = "demo-backup")]
    fallback_model: String,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (args, mut status) = (Args::parse(), StatusWatch::new());
    let model = ModelRetryLayer::new()
        .delivery(Delivery::Restart)
        .max_retries(1)
        .policy(policy::fallback([args.fallback_model]))
        .policy(policy::fit_context())
        .policy(policy::valid_tool_calls())
        .observe(status.observer())
        .layer(HttpClient::new());
    tokio::spawn(async move {
        loop {
            eprint!("\x1b[2m {} \x1b[0m", status.changed().await);
        }
    });

    let demo = flaky_provider().serve().await?;
    let schema =
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    let body = json!({
        "model": args.model, "stream": true, "max_tokens": 4096, "thinking": {"type": "adaptive"},
        "tools": [{"name": "weather", "description": "Today's weather", "input_schema": schema}],
        "messages": [{"role": "user", "content": "Do I need an umbrella in Paris?"}],
    });
    let mut request =
        ModelRequest::post(args.url.unwrap_or(format!("{}/v1/messages", demo.url())), &body)?
            .with_header("anthropic-version", "2023-06-01")
            .with_header("x-api-key", std::env::var("API_KEY").unwrap_or_default())
            .keep_turn();

    for _ in 0..10 {
        let mut events = model.clone().oneshot(request.clone()).await?.into_events();
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Text(text) | Event::Reasoning(text) => print!("{text}"),
                Event::Restart { reason, .. } => println!("\n[starting over: {reason}]"),
                Event::Finish(_) => println!(),
                _ => {}
            }
            io::stdout().flush()?;
        }
        // It may have been shortened, and it remembers which target answered.
        request = events.request().clone();
        let reply = events.reply().ok_or("the turn was not kept")?;
        for record in reply.history().records().filter(|record| record.policy() == Some("repair")) {
            println!("[{}]", record.reason().unwrap_or_default());
        }
        println!("[answered by {}]", request.target_name());
        if reply.tool_calls().is_empty() {
            return Ok(());
        }
        request.append_reply(reply)?;
        request.append_tool_results(reply.tool_calls().iter().map(|call| (call, weather(call))))?;
    }
    Err("the model is still calling tools after ten steps".into())
}

fn weather(call: &ToolCall) -> Result<String, BoxError> {
    let arguments: serde_json::Value = serde_json::from_str(call.arguments())?;
    println!("[weather({arguments})]");
    Ok(format!("Rain in {}", arguments["city"]))
}

fn flaky_provider() -> Provider {
    let call =
        |name| Turn::answer("").reasoning("I will look.").tool_call(name, r#"{"city":"Paris"}"#);
    let answer = Turn::answer("Yes, it is raining in Paris.");
    let foreign =
        Turn::error(400, "invalid_request_error", "Invalid `signature` in `thinking` block");
    let down = Turn::status(529);
    // The first model is down, and the fallback needs a correction. Then the fallback is down, and
    // the first model refuses its thinking.
    let first_step = [down.clone(), down.clone(), call("wether"), call("weather")];
    let second_step = [down.clone(), down, foreign, answer.clone().cut_after(3), answer];
    Provider::new(first_step.into_iter().chain(second_step))
}

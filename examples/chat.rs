//! Streams one answer, with a status line.
//!
//! ```sh
//! cargo run --example chat
//! OPENAI_API_KEY=... cargo run --example chat -- --base-url https://api.openai.com/v1 --model gpt-5 "Hello"
//! ```
//!
//! Without `--base-url` it talks to a flaky provider of its own, which fails in four ways.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use clap::Parser;
use futures::TryStreamExt;
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt};
use tower_retry_hook::{
    Config, Delivery, Event, ModelRequest, ModelRetry, ModelRetryLayer, Status, StatusWatch,
    client::HttpClient,
    testing::{Provider, Turn},
};

/// Streams one answer from a Chat Completions server, through whatever goes wrong.
#[derive(Parser)]
struct Args {
    /// What to ask
    #[arg(default_value = "Tell me a very short story.")]
    prompt: String,
    /// The server, such as http://127.0.0.1:8080/v1; without it, a flaky one is started
    #[arg(long, value_name = "URL", requires = "model")]
    base_url: Option<String>,
    /// The model to ask
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The variable that holds the server's key, if it needs one
    #[arg(long, value_name = "NAME", default_value = "OPENAI_API_KEY")]
    api_key_env: String,
    /// A file of settings, such as examples/retry.toml; the `RETRY_` variables outrank it
    #[arg(long, value_name = "FILE.toml")]
    config: Option<PathBuf>,
    /// Apply the table [agents.NAME] of that file too
    #[arg(long, value_name = "NAME", requires = "config")]
    agent: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let ran = run(Args::parse()).await.inspect_err(|error| eprintln!("error: {error}"));
    ran.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(args: Args) -> Result<(), BoxError> {
    let mut config = if args.base_url.is_some() { Config::new() } else { demo_config() };
    if let Some(path) = &args.config {
        let file: Config = toml::from_str(&std::fs::read_to_string(path)?)?;
        config =
            config.merge(&args.agent.map_or(Ok(file.clone()), |agent| file.for_agent(&agent))?);
    }
    let config = config.merge(&Config::from_env()?);
    let demo;
    let (base_url, key) = match &args.base_url {
        Some(url) => (url.trim_end_matches('/'), std::env::var(&args.api_key_env).ok()),
        None => {
            demo = flaky_provider().serve().await?;
            (demo.url(), None)
        }
    };
    let model = args.model.as_deref().unwrap_or("demo");
    let body = json!({"model": model, "stream": true, "messages": [{"role": "user", "content": args.prompt}]});
    let mut request = ModelRequest::post(format!("{base_url}/chat/completions"), &body)?;
    if let Some(key) = key {
        request = request.bearer_auth(key);
    }

    let status = StatusWatch::new();
    let service =
        ModelRetryLayer::new().config(&config)?.observe(status.observer()).layer(HttpClient::new());
    let result = tokio::select! {
        biased;
        never = show_changes(status.clone()) => never,
        result = print_answer(service, request, &status) => result,
    };
    draw(&Status::Idle);
    println!();
    result
}

async fn print_answer(
    service: ModelRetry,
    request: ModelRequest,
    status: &StatusWatch,
) -> Result<(), BoxError> {
    let mut events = service.oneshot(request).await?.into_events();
    // The first word and the status that announces it arrive together: let the status go first.
    tokio::task::yield_now().await;
    while let Some(event) = events.try_next().await? {
        draw(&Status::Idle);
        match event {
            Event::Text(text) | Event::Refusal(text) => write!(io::stdout(), "{text}")?,
            Event::Restart { .. } => writeln!(io::stdout(), "\n[starting over]")?,
            _ => {}
        }
        io::stdout().flush()?;
        draw(&status.get());
    }
    Ok(())
}

async fn show_changes(mut status: StatusWatch) -> Result<(), BoxError> {
    loop {
        match status.changed().await {
            now if io::stderr().is_terminal() => draw(&now),
            Status::Idle => {}
            now => eprintln!("{now}"),
        }
    }
}

/// On a terminal, shows the status dimmed after the cursor, and leaves the cursor where it was.
fn draw(status: &Status) {
    if io::stderr().is_terminal() {
        eprint!("\x1b7\x1b[K\x1b[?7l\x1b[2m  {status}\x1b[0m\x1b[?7h\x1b8");
    }
}

/// Short clocks, so that the demonstration takes seconds.
fn demo_config() -> Config {
    let ms = Duration::from_millis;
    Config::new().stall_timeout(ms(700)).backoff(ms(200)).delivery(Delivery::Resume)
}

fn flaky_provider() -> Provider {
    let (first, rest) =
        ("The keeper climbed the stairs at dusk,", " lit the lamp, and every ship came home.");
    let turns = [
        Turn::error(503, "server_is_overloaded", "The server is overloaded."),
        Turn::answer(first).stall_after(0),
        Turn::answer(""),
        Turn::answer([first, rest].concat()).cut_after(7),
        Turn::answer(rest),
    ];
    Provider::new(
        turns.map(|turn| turn.delay(Duration::from_millis(250)).pace(Duration::from_millis(60))),
    )
}

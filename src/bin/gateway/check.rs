//! `retry-gateway check`: one tiny request to each target that would serve a model.

use std::{
    future::ready,
    io::{self, Write},
    sync::mpsc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Request, Response};
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_retry_hook::{Config, ModelRequest, ModelRetryLayer, config::Fallback};

use super::{
    args::Check,
    bases::variable,
    start,
    upstreams::{self, Upstream},
    vendors::Vendor,
};

pub async fn run(check: &Check) -> Result<(), BoxError> {
    let retry = &check.options.retry;
    let mut file = retry.read_file()?;
    for (name, table) in &mut file.upstreams {
        table.url = table.url.take().or(Vendor::named(name).map(|vendor| vendor.usual_url.into()));
    }
    let upstreams =
        upstreams::resolve(retry, &file.config.clone(), check.upstream.as_deref(), file)?;
    let models = check.models.iter().map(|model| choose(&upstreams, model));
    let models = models.collect::<Result<Vec<_>, _>>()?;
    if check.key_env.is_some() && models.iter().any(|(at, _)| at.url != models[0].0.url) {
        return Err("the key of --key-env would go to several upstreams: check each alone".into());
    }
    let once = ModelRetryLayer::new().without_defaults().call_timeout(Duration::from_secs(60));
    let once = once.layer(start::client(&check.options)?);
    let mut has_failed = false;
    for (upstream, model) in models {
        let request = tiny_request(check, upstream, model)?;
        let mut targets = vec![(request.clone(), String::new())];
        for entry in upstream.config.values().fallbacks.unwrap_or_default() {
            let key = entry.api_key_env().map(|name| format!(" with ${name}")).unwrap_or_default();
            targets.extend(moved(request.clone(), entry).await?.map(|moved| (moved, key)));
        }
        for (request, key) in targets {
            let (name, began) = (request.target_name() + &key, Instant::now());
            let reply = async { once.clone().oneshot(request).await?.into_reply().await }.await;
            let row = match &reply {
                Ok(_) => format!("ok      {name}: {} ms", began.elapsed().as_millis()),
                Err(error) => format!("FAILED  {name}: {error}"),
            };
            writeln!(io::stdout(), "{row}")?;
            has_failed |= reply.is_err();
        }
    }
    if has_failed { Err("not every target answered".into()) } else { Ok(()) }
}

/// The upstream for `NAME/MODEL`, or else that of `--upstream`, or else the only one.
fn choose<'a>(
    all: &'a [Upstream],
    model: &'a str,
) -> Result<(&'a Upstream, &'a str), &'static str> {
    let named =
        all.iter().find_map(|at| Some((at, model.strip_prefix(&at.name)?.strip_prefix('/')?)));
    let usual = all.last().filter(|last| last.name.is_empty() || all.len() == 1);
    let why = "name the provider with --upstream, or write NAME/MODEL for an `[upstreams.NAME]`";
    named.or(usual.map(|at| (at, model))).ok_or(why)
}

fn tiny_request(check: &Check, upstream: &Upstream, model: &str) -> Result<ModelRequest, BoxError> {
    let vendor = Vendor::at(&upstream.url);
    let usual = vendor.or(Vendor::named(&upstream.name)).map(|vendor| vendor.name);
    let (text, bearer) = ("Say OK.", "authorization");
    let turn = json!({"role": "user", "content": text});
    // Chat gets no token limit, since servers disagree on its name.
    let (path, header, body) = match check.dialect.as_deref().or(usual) {
        Some("responses") => ("/v1/responses", bearer, json!({"input": text, "store": false})),
        Some("anthropic") => {
            ("/v1/messages", "x-api-key", json!({"messages": [turn], "max_tokens": 16}))
        }
        Some("gemini") => {
            let body = json!({"contents": [{"parts": [{"text": text}]}]});
            ("/v1beta/models/m:generateContent", "x-goog-api-key", body)
        }
        Some("ollama") => ("/api/chat", bearer, json!({"messages": [turn], "stream": false})),
        _ => ("/v1/chat/completions", bearer, json!({"messages": [turn]})),
    };
    // A base URL may already have the first step, under any version.
    let (first, rest) = path.split_at(path[1..].find('/').map_or(0, |at| at + 1));
    let has_a_version = upstream.url.split("/v").skip(1).any(|v| v.starts_with(char::is_numeric));
    let url = [&*upstream.url, if has_a_version { "" } else { first }, rest].concat();
    let mut request = ModelRequest::post(url, &body)?;
    request.set_model(model)?;
    if header == "x-api-key" {
        request.set_header("anthropic-version", "2023-06-01");
    }
    if let Some(name) = check.key_env.as_deref().or(vendor.map(|vendor| vendor.key_variable)) {
        let key = variable(name).ok_or("no key: give --key-env a variable that is set")?;
        let scheme = if header == bearer { "Bearer " } else { "" };
        request.set_header(header, [scheme, key.trim()].concat());
    }
    Ok(request)
}

/// The request that the library would send to `entry`, if that serves it. A stand-in refuses each
/// attempt, so nothing is sent.
async fn moved(request: ModelRequest, entry: Fallback) -> Result<Option<ModelRequest>, BoxError> {
    let (sender, sent) = mpsc::channel();
    let out_of_credit = service_fn(move |request: Request<Bytes>| {
        let _never_closed = sender.send(ModelRequest::from(request));
        ready(Response::builder().status(402).body(String::new()))
    });
    let layer = ModelRetryLayer::new().config(&Config::new().fallbacks([entry]))?;
    let _refusal = layer.layer(out_of_credit).oneshot(request).await;
    Ok(sent.try_iter().nth(1))
}

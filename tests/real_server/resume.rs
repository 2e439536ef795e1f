//! The first attempt replays a real answer up to a cut, and the real server continues it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http_body_util::BodyExt;
use tower::{Layer, ServiceExt};
use tower_retry_hook::{client::hyper_client, testing::*, *};

use crate::{ask, layer, loaded};

/// The events of an answer: the preamble, and then one for each token.
async fn recorded(request: ModelRequest) -> Vec<String> {
    let response = layer().layer(hyper_client()).oneshot(request).await.unwrap();
    let stream = response.into_http().into_body().collect().await.unwrap().to_bytes();
    str::from_utf8(&stream).unwrap().split_inclusive("\n\n").map(str::to_owned).collect()
}

async fn resumed(
    how: Continuation,
    before: &[String],
    request: ModelRequest,
) -> Result<Reply, ModelError> {
    let replay = Provider::new([Turn::raw(200, before.to_vec())]);
    let (real, first) = (hyper_client(), Arc::new(AtomicBool::new(true)));
    let client = tower::service_fn(move |request| {
        let (replay, real, first) = (replay.clone(), real.clone(), first.swap(false, Relaxed));
        async move {
            Ok::<_, tower::BoxError>(match first {
                true => replay.oneshot(request).await?.map(axum::body::Body::new),
                false => real.oneshot(request).await?.map(axum::body::Body::new),
            })
        }
    });
    let model = layer()
        .call_timeout(Duration::from_secs(1800))
        .delivery(Delivery::Resume)
        .continuation(how)
        .layer(client);
    model.oneshot(request).await?.into_reply().await
}

fn text(events: &[String]) -> String {
    let events =
        events.iter().filter_map(|event| serde_json::from_str(event.strip_prefix("data: ")?).ok());
    let content = |event: serde_json::Value| {
        Some(event["choices"][0]["delta"]["content"].as_str()?.to_owned())
    };
    events.filter_map(content).collect()
}

#[tokio::test]
#[ignore = "needs llama-server"]
async fn most_prefilled_continuations_give_the_uncut_answer_exactly() {
    let (llama, tokens) = (loaded().await, 44);
    let request = |tokens| {
        llama.request(Dialect::Chat, true, "Count from 1 to 5, then describe the sea.", tokens)
    };
    let events = recorded(request(tokens)).await;
    let (uncut, ..) = ask(layer(), request(tokens)).await;
    assert!(events.len() > 42, "the answer is too short for 20 cuts: {uncut:?}");

    let mut exact = 0;
    for cut in (1..=20).map(|n| 2 * n) {
        // A continuation has the whole limit again, so it is given only what is left of it.
        let reply =
            resumed(Continuation::Prefill, &events[..=cut], request(tokens - cut as u64)).await;
        exact += usize::from(reply.unwrap().text() == uncut.text());
    }
    println!("{exact} of 20 cuts give the uncut answer exactly: {:?}", uncut.text());
    assert!(exact >= 15);
}

const PROMPTS: [&str; 8] = [
    "List five fruits, numbered, each with a few words on its taste.",
    "Write a Python function that checks whether a number is prime. Only the code.",
    "Tell a story about a lighthouse keeper in three sentences.",
    "Give a JSON array of three people, each with a name, an age and a city. Only the JSON.",
    "Explain in three sentences why the sky is blue.",
    "Write a Markdown table of four countries and their capitals.",
    "Write four SQL INSERT statements for a table of orders with an id and an item.",
    "Écris trois phrases en français sur Paris.",
];

/// Prints each seam. `PROMPTS=8` cuts all the answers, which is how the manual's figure is made.
#[tokio::test]
#[ignore = "needs llama-server"]
async fn after_a_user_turn_an_answer_goes_on_or_says_that_it_cannot() {
    let llama = loaded().await;
    let count = std::env::var("PROMPTS").map_or(2, |count| count.parse().unwrap());
    let mut went_on = 0;
    for prompt in &PROMPTS[..count] {
        let events = recorded(llama.request(Dialect::Chat, true, prompt, 80)).await;
        println!("uncut: {:?}", text(&events));
        for before in [1, 2, 3].map(|quarter| &events[..=(events.len() - 3) * quarter / 4]) {
            let (request, delivered) =
                (llama.request(Dialect::Chat, true, prompt, 120), text(before));
            match resumed(Continuation::UserTurn, before, request).await {
                Ok(reply) => {
                    let added = reply.text().strip_prefix(&delivered).unwrap();
                    println!("attempt {}: {delivered:?} + {added:?}", reply.history().attempts());
                    went_on += usize::from(!added.trim().is_empty());
                }
                Err(error) => {
                    println!("refused: {delivered:?}: {}", error.message());
                    assert_eq!(error.kind(), ErrorKind::CannotResume);
                }
            }
        }
    }
    println!("{went_on} of {} cuts went on", 3 * count);
    assert!(went_on > 0);
}

//! Seeded properties.

use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};

use crate::support::{grammar::hear, *};

const ARGUMENTS: &str = r#"{"city":"Paris"}"#;

/// A healthy stream in each dialect, with Gemini's also in CRLF and as an array.
async fn streams(turn: &Turn) -> Vec<(Dialect, Bytes)> {
    let mut streams = Vec::new();
    for dialect in DIALECTS {
        streams.push((dialect, wire(dialect, true, turn.clone()).await));
    }
    let gemini = String::from_utf8(streams[3].1.to_vec()).unwrap();
    let elements: Vec<_> = gemini.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
    let more = [gemini.replace('\n', "\r\n"), format!("[{}]", elements.join("\n,\r\n"))];
    streams.into_iter().chain(more.map(|body| (Dialect::Gemini, body.into()))).collect()
}

fn in_pieces(mut body: Bytes, rng: &mut Rng, most: usize) -> Turn {
    Turn::raw(
        200,
        std::iter::from_fn(|| {
            (!body.is_empty()).then(|| body.split_to(rng.usize(1..=most).min(body.len())))
        }),
    )
}

/// Cuts every stream at every byte. The next attempt starts over, which is the hardest case.
async fn cut_everywhere(delivery: Delivery) {
    let (mut rng, text) = (Rng::with_seed(4), "The keeper climbed, señor, 灯.");
    let turn = Turn::answer(text).reasoning("hm").tool_call("weather", ARGUMENTS);
    for (dialect, whole) in streams(&turn).await {
        for cut in 0..whole.len() {
            let first = in_pieces(whole.slice(..cut), &mut rng, 900);
            let first = if rng.bool() { first.cut_after(usize::MAX) } else { first };
            let script = [first, Turn::raw(200, [whole.clone()])];
            let start =
                || call(Model::new().delivery(delivery), request(dialect, true), script.clone());
            let context = format!("{dialect:?} cut at {cut}");
            let may_fail = |error: &ModelError, as_bytes: bool| match delivery {
                Delivery::Complete => false,
                Delivery::Resume if dialect == Dialect::Interactions => {
                    error.kind() == ErrorKind::CannotResume
                }
                Delivery::Resume => error.message().contains("reasoning block"),
                Delivery::Restart => as_bytes,
                _ => true,
            };

            let (bytes, error) = bytes_of(start().await.0).await;
            let heard = hear(dialect, &bytes);
            match error {
                None => assert_eq!(
                    (&*heard.text, &*heard.tools, heard.endings),
                    (text, &[ARGUMENTS.into()][..], 1),
                    "{context}"
                ),
                Some(error) => {
                    assert!(
                        may_fail(&error, true) && text.starts_with(&heard.text),
                        "{context}: {error}"
                    );
                    assert!(delivery != Delivery::Resume || heard.tools.is_empty(), "{context}");
                }
            }

            let (events, error) = events_of(start().await.0).await;
            let last =
                events.rsplit(|event| matches!(event, Event::Restart { .. })).next().unwrap();
            let arguments: String = last
                .iter()
                .filter_map(|e| {
                    if let Event::ToolCall(call) = e { Some(call.arguments()) } else { None }
                })
                .collect();
            let finishes = events.iter().filter(|event| matches!(event, Event::Finish(_))).count();
            assert!(delivery == Delivery::Restart || last.len() == events.len(), "{context}");
            match error {
                None => assert_eq!(
                    (&*text_of(&events), &*arguments, finishes),
                    (text, ARGUMENTS, 1),
                    "{context}"
                ),
                Some(error) => assert!(
                    may_fail(&error, false) && text.starts_with(&text_of(&events)) && finishes == 0,
                    "{context}: {error}"
                ),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_at_any_byte_gives_the_whole_answer_or_an_error_in_first_output_delivery() {
    cut_everywhere(Delivery::FirstOutput).await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_at_any_byte_gives_the_whole_answer_in_complete_delivery() {
    cut_everywhere(Delivery::Complete).await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_at_any_byte_repeats_nothing_without_a_restart() {
    cut_everywhere(Delivery::Restart).await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_at_any_byte_is_spliced_into_one_valid_stream() {
    cut_everywhere(Delivery::Resume).await;
}

#[tokio::test(start_paused = true)]
async fn chunk_boundaries_never_change_the_result() {
    let mut rng = Rng::with_seed(5);
    for (dialect, whole) in
        streams(&Turn::answer(TEXT).reasoning("hm").tool_call("t", ARGUMENTS)).await
    {
        for _ in 0..40 {
            let mut body = whole.to_vec();
            for _ in 0..rng.usize(..2) {
                body[rng.usize(..whole.len())] = *rng.choice(b"\r\n{}\":\\\xff").unwrap();
            }
            let mut results = Vec::new();
            for most in [1, 7, 100_000] {
                let turn = in_pieces(body.clone().into(), &mut rng, most);
                let (events, error) = events_of(
                    call(Model::new().max_attempts(1), request(dialect, true), [turn]).await.0,
                )
                .await;
                results.push((events, error.map(|error| error.kind())));
            }
            assert!(
                results[0] == results[1] && results[1] == results[2],
                "{}",
                String::from_utf8_lossy(&body)
            );
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Vote {
    Pass,
    Exhausted,
    Floor(u64),
    Retry(Option<u64>),
    Fresh,
    Stop,
}

/// The documented rules, applied plainly. Returns the winner and the wait if there is a retry.
fn expected(votes: &[Vote], counts: &mut [u32]) -> Option<(usize, u64)> {
    let winner =
        votes.iter().position(|vote| matches!(vote, Vote::Retry(_) | Vote::Fresh | Vote::Stop))?;
    let (fresh, floor) =
        (
            votes[winner] == Vote::Fresh,
            |vote: &Vote| if let Vote::Floor(wait) = vote { *wait } else { 0 },
        );
    if votes[winner] == Vote::Stop {
        return None;
    }
    let mut replaced = votes[winner..].iter().take_while(|vote| !fresh && **vote != Vote::Stop);
    let delay = replaced.find_map(|vote| if let Vote::Retry(delay) = vote { *delay } else { None });
    let floors = if fresh { &votes[..winner] } else { votes };
    for (place, (count, vote)) in counts.iter_mut().zip(votes).enumerate() {
        *count = if fresh && place > winner {
            0
        } else {
            *count + u32::from(matches!(vote, Vote::Retry(_) | Vote::Fresh))
        };
    }
    Some((winner, floors.iter().map(floor).chain(delay).max().unwrap_or(0)))
}

#[tokio::test(start_paused = true)]
async fn random_chains_obey_the_rules() {
    let mut rng = Rng::with_seed(6);
    for _ in 0..2000 {
        let policies = rng.usize(1..6);
        let mut vote = || {
            let wait = rng.u64(1..50);
            *rng.choice(&[
                Vote::Pass,
                Vote::Exhausted,
                Vote::Floor(wait),
                Vote::Retry(None),
                Vote::Retry(Some(wait)),
                Vote::Fresh,
                Vote::Stop,
            ])
            .unwrap()
        };
        let mut rounds: Vec<Vec<Vote>> =
            (0..5).map(|_| (0..policies).map(|_| vote()).collect()).collect();
        rounds.push(vec![Vote::Pass; policies]);

        let seen = Notes::new();
        let layer =
            (0..policies).fold(RetryHookLayer::<Vec<usize>, (), ()>::new(), |layer, place| {
                let (rounds, seen) = (rounds.clone(), seen.clone());
                let decide = move |a: &Attempt<'_, Vec<usize>, (), ()>| {
                    seen.push(a.retries());
                    let retry = Retry::because("test")
                        .edit(move |winners: &mut Vec<usize>| winners.push(place));
                    match rounds[a.number() as usize - 1][place] {
                        Vote::Pass => Verdict::Pass,
                        Vote::Exhausted => Verdict::Exhausted("test".into()),
                        Vote::Floor(wait) => Verdict::NotBefore(Duration::from_secs(wait)),
                        Vote::Retry(delay) => {
                            delay.map(secs).into_iter().fold(retry, Retry::after).into()
                        }
                        Vote::Fresh => retry.fresh().into(),
                        Vote::Stop => Verdict::Stop,
                    }
                };
                if rng.bool() {
                    layer.decide(decide)
                } else {
                    layer.decide_async(move |a| std::future::ready(decide(a)))
                }
            });
        let script = Script::new([Ok(())]);
        layer.layer(script.clone()).oneshot(Vec::new()).await.unwrap();

        let (mut counts, mut shown) = (vec![0; policies], Vec::new());
        let retries = rounds.iter().map_while(|votes| {
            shown.extend(counts.iter().rev().copied());
            expected(votes, &mut counts)
        });
        let (winners, waits): (Vec<_>, Vec<_>) = retries.unzip();
        assert_eq!(
            (script.requests().pop().unwrap(), script.waits(), seen.all()),
            (winners, waits, shown),
            "{rounds:?}"
        );
    }
}

fn random_text(rng: &mut Rng) -> String {
    (0..rng.usize(..6))
        .map(|_| *rng.choice(&["\"", "\\", "model", "}", "],", "\n", "灯", "\u{0}"]).unwrap())
        .collect()
}

fn random_value(rng: &mut Rng, depth: u32) -> Value {
    match rng.u32(..if depth == 0 { 2 } else { 4 }) {
        0 => random_text(rng).into(),
        1 => rng.i64(..).into(),
        2 => (0..rng.usize(..3)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => ["model", "messages", "max_tokens"]
            .into_iter()
            .map(|key| (key, random_value(rng, depth - 1)))
            .collect(),
    }
}

#[test]
fn request_edits_keep_all_else_intact() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..2000 {
        let [before, after] =
            [(); 2].map(|()| serde_json::to_string_pretty(&random_value(&mut rng, 3)).unwrap());
        let body = |model: &str, turns: &str, limit: u64| {
            format!(
                r#" {{"z": {before} , "model" : {}, "messages":[{turns}],"max_tokens":{limit}, "a":{after}}} "#,
                json!(model)
            )
        };
        let (model, text, limit) = (random_text(&mut rng), random_text(&mut rng), rng.u64(..));
        let mut request = chat();
        request.set_body(body("m", "", 1));
        request.set_model(&model).unwrap();
        request.append_message(Role::User, &text).unwrap();
        request.set_token_limit(limit).unwrap();
        assert_eq!(
            request.body(),
            &body(&model, &format!(r#"{{"role":"user","content":{}}}"#, json!(text)), limit)
        );
    }
}

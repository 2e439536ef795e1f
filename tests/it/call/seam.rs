//! Resume gives the exact text or a typed error, whatever the model makes of the request.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use fastrand::Rng;
use http_body_util::{BodyExt, Full};
use serde_json::json;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

fn chunk(text: &str) -> String {
    data(&json!({"choices": [{"delta": {"content": text}}]}))
}

/// A whole answer, in pieces of a few characters.
fn streamed(text: &str, rng: &mut Rng) -> Turn {
    let mut chars = text.chars().peekable();
    let mut piece = || {
        chars.peek().is_some().then(|| chars.by_ref().take(rng.usize(1..12)).collect::<String>())
    };
    let stop = data(&json!({"choices": [{"finish_reason": "stop"}]}));
    Turn::raw(200, std::iter::from_fn(&mut piece).map(|piece| chunk(&piece)).chain([stop]))
}

/// Delivers `first`, breaks off, and answers each continuation with what `model` writes. That is
/// given the text so far, less the words that it is asked to begin with.
async fn resume(
    how: Continuation,
    first: &str,
    model: impl Fn(&str) -> String + Send + 'static,
) -> Result<String, ModelError> {
    let (cut, rng) = (Turn::raw(200, [chunk(first)]), Rng::with_seed(first.len() as u64));
    let model = Arc::new(Mutex::new((model, rng)));
    let client = service_fn(move |request: http::Request<Full<Bytes>>| {
        let (cut, model) = (cut.clone(), model.clone());
        async move {
            let body = json_of(&request.body().clone().collect().await.unwrap().to_bytes());
            let [said, asked] = [1, 2].map(|turn| body["messages"][turn]["content"].as_str());
            let quote = asked.and_then(|asked| asked.split_once('"')?.1.rsplit_once('"'));
            let turn = said.map_or(cut, |said| {
                let before = match (asked, quote) {
                    (None, _) => said,
                    (_, Some((quote, _))) => said.trim_end().strip_suffix(quote).unwrap(),
                    (_, None) => "",
                };
                let (model, rng) = &mut *model.lock().unwrap();
                streamed(&model(before), rng)
            });
            Provider::new([turn]).oneshot(request).await
        }
    });
    let layer = Model::new().delivery(Delivery::Resume).continuation(how);
    Ok(layer.layer(client).oneshot(chat()).await?.into_reply().await?.text().to_owned())
}

fn texts(rng: &mut Rng) -> [String; 7] {
    let mut lines = |count, line: fn(usize, usize) -> String| {
        (0..count).map(|n| line(n, rng.usize(..30))).collect::<String>()
    };
    [
        "The old mill stands by the river. In spring the miller of the old mill sees the river rise, and in May 1500 geese pass the old mill.".into(),
        format!("Tests:\n\n```python\ndef test():\n{}```", lines(5, |_, x| format!("    self.assertEqual(f({x}), {})\n", x * x))),
        format!("[\n{}  {{}}\n]", lines(4, |n, x| format!("  {{\n    \"id\": {n},\n    \"name\": \"{}\"\n  }},\n", ["Ada", "Bo"][x % 2]))),
        format!("| a | b | c |\n|---|---|---|\n{}", lines(6, |_, x| format!("| 0 | 0 | {} |\n", x / 25))).trim_end().into(),
        format!("{}end", "0 0 0 0 0\n".repeat(8)),
        format!("It is 1{}, in full.", "0".repeat(300)),
        "京都は古い都です。寺の数はおよそ千六百で、日本有数の町です。奈良の寺の数はおよそ千八百で、こちらも日本有数の町です。".into(),
    ]
}

/// The places between tokens: a token is a space and up to three letters or digits, or one sign.
fn cuts(text: &str) -> Vec<usize> {
    let (mut run, mut previous) = (0, ' ');
    let starts = text.char_indices().filter(|&(_, c)| {
        let joins = c.is_ascii_alphanumeric()
            && (previous == ' ' || previous.is_ascii_alphanumeric() && run < 3);
        (run, previous) = (if joins { run + 1 } else { 1 }, c);
        !joins
    });
    starts.map(|(at, _)| at).filter(|at| *at > 0).collect()
}

#[tokio::test(start_paused = true)]
async fn an_obedient_model_gives_the_exact_text_at_every_cut() {
    for text in texts(&mut Rng::with_seed(1)) {
        for (cut, how) in cuts(&text)
            .into_iter()
            .flat_map(|cut| [(cut, Continuation::UserTurn), (cut, Continuation::Prefill)])
        {
            let whole = text.clone();
            let answer =
                resume(how, &text[..cut], move |before| whole[before.len()..].into()).await;
            assert_eq!(answer.unwrap(), text, "{how:?} after {:?}", &text[..cut]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_model_gives_the_exact_text_or_a_typed_error_at_every_cut() {
    type Writes = fn(&str, usize, usize) -> String;
    // Each is given the whole text, the place that it was asked to begin at, and the cut.
    let models: [(&str, bool, Writes); 10] = [
        ("adds a preface", true, |text, at, _| {
            format!("Sure, here is the rest:\n\n{}", &text[at..])
        }),
        ("begins with a space", true, |text, at, _| format!(" Sure: {}", &text[at..])),
        ("adds an ellipsis", true, |text, at, _| format!("...{}", &text[at..])),
        ("starts over", true, |text, _, _| text.into()),
        ("uses a fence", true, |text, at, _| match text.contains("```") {
            true => format!("```\n{}", &text[at..]),
            false => format!("```text\n{}\n```", &text[at..]),
        }),
        ("quotes itself", false, |text, at, _| format!("\"{}\"", &text[at..])),
        ("skips ahead", false, |text, _, cut| {
            let later = text[cut..].char_indices().skip(9).find(|(_, c)| c.is_alphanumeric());
            later.map_or("", |(at, _)| &text[cut + at..]).into()
        }),
        ("only repeats", false, |text, at, cut| text[at..cut].into()),
        ("stops", false, |_, _, _| String::new()),
        ("changes the subject", false, |_, _, _| "You are a helpful assistant.".into()),
    ];
    for text in texts(&mut Rng::with_seed(2)) {
        for ((name, recovers, writes), cut) in models
            .into_iter()
            .flat_map(|model| cuts(&text).into_iter().map(move |cut| (model, cut)))
        {
            let (whole, first) = (text.clone(), &text[..cut]);
            let is_long = first.trim().chars().count() >= 16;
            // No rule can tell these from an obedient model: a stop after a whole sentence, and a
            // skip to a place that begins just as the delivered text ends.
            let is_end = |text: &str| {
                first.trim_end().ends_with(text)
                    && (text.chars().count() >= 16 || text == first.trim())
            };
            let written = writes(&text, 0, cut);
            let mimics = name == "skips ahead"
                && (0..=written.len()).filter_map(|end| written.get(..end)).any(is_end);
            match resume(Continuation::UserTurn, first, move |before| {
                writes(&whole, before.len(), cut)
            })
            .await
            {
                Ok(answer)
                    if answer == text || mimics || name == "begins with a space" && !is_long => {}
                Ok(answer) => assert!(
                    !recovers && answer == first && first.trim_end().ends_with(['.', '。']),
                    "it {name} after {first:?}, and the caller got {answer:?}"
                ),
                Err(error) => assert!(
                    error.kind() == ErrorKind::CannotResume && !(recovers && is_long),
                    "it {name} after {first:?}: {error}"
                ),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_anchor_only_what_is_plainly_the_next_piece_is_joined() {
    for (first, next, joins) in [
        ("It was a dark night", " and it rained.", true),
        ("It was a dark night", ", and it rained.", true),
        ("It was a dark night", ".", true),
        ("print(max(1, 2", "))", true),
        ("It was a dark night", "...and it rained.", false),
        ("It was a dark night", "and it rained.", false),
        ("It was a dark night", " It was a dark night", false),
        ("It was a dark night", " It was a dark niche.", false),
        ("It was a dark night", " Paris slept.", true),
        ("It was a dark night", " ...and it rained.", false),
        ("It was a dark night", "It was a dark night\" and go on from there.", false),
        ("{\"note\": \"It is done.\"", "", false),
        ("3. Orange: Ju", "4. Pineapple", false),
        ("1. Apple - sweet and crunchy\n2.", "", false),
        ("{\n  \"name\": \"Ad", "}", false),
        ("It was a dark night ", "It was a dark nightfall.", false),
    ] {
        let answer = resume(Continuation::UserTurn, first, move |_| next.into()).await;
        assert_eq!(answer.ok(), joins.then(|| format!("{first}{next}")), "{next:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_quote_again_after_the_seam_is_a_bad_sample_unless_the_text_repeats_itself_so() {
    let first = "The capital is Paris, which stands on the banks of the";
    for between in ["", " ", "\n\n", ". \""] {
        let loops = move |_: &str| format!("which stands on the banks of the{between}").repeat(3);
        let error = resume(Continuation::UserTurn, first, loops).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::CannotResume, "{between:?}");
    }
    let song = "Row, row, row your boat. ".repeat(9);
    let whole = song.clone();
    let answer =
        resume(Continuation::UserTurn, &song[..74], move |before| whole[before.len()..].into());
    assert_eq!(answer.await.unwrap(), song);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_equals_the_last_is_no_loop_at_any_cut_or_width() {
    for width in 1..16 {
        let row = |cell: &str| format!("  [7, {}7],\n", cell.repeat(width));
        let table = format!("walls = [\n{}{}]", row("5, "), row("2, ").repeat(3));
        for cut in (20..table.len() - 1).filter(|&cut| !table[..cut].ends_with([' ', '\n'])) {
            let whole = table.clone();
            let obeys = move |before: &str| whole[before.len()..].into();
            let answer = resume(Continuation::UserTurn, &table[..cut], obeys).await;
            assert_eq!(answer.ok().as_ref(), Some(&table), "{:?}", &table[..cut]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_prefill_a_new_start_that_differs_is_refused_unless_it_begins_a_line() {
    let (first, next) = ("INSERT INTO orders VALUES (1);", "INSERT INTO orders VALUES (2);");
    assert!(resume(Continuation::Prefill, first, |_| next.into()).await.is_err());
    let answer = resume(Continuation::Prefill, first, move |_| format!("\n{next}")).await;
    assert_eq!(answer.unwrap(), format!("{first}\n{next}"));
}

#[tokio::test(start_paused = true)]
async fn the_request_quotes_the_last_words_and_after_a_miss_asks_for_the_whole() {
    let text = "She said \"stop\\\" and\nthe keeper \"climbed\" the stairs at dusk.";
    for dialect in resumable() {
        let script =
            [Turn::answer(text).cut_after(9), Turn::answer("Hello!"), Turn::continues(text)];
        let (outcome, provider) =
            call(Model::new().delivery(Delivery::Resume), request(dialect, true), script).await;
        assert_eq!(reply_of(outcome).await.unwrap().text(), text);
        let sent = sent(&provider);
        assert!(
            sent[1].contains(r#"exact words \"and\nthe keeper \"climbed\" the stairs\" and go on"#),
            "{}",
            sent[1]
        );
        assert!(sent[2].contains("word for word") && !sent[2].contains("exact words"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_continuation_without_an_answer_never_makes_half_of_one_whole() {
    let half = || Turn::answer("The steps are these: first, open the").cut_after(7);
    let calling = || Turn::answer("Let me look that up.").tool_call("t", "{}").cut_after(6);
    for dialect in resumable() {
        for (first, second) in [
            (half(), Turn::answer(" \n")),
            (half(), Turn::answer("").reasoning("hm")),
            (half(), Turn::answer("The steps are").at_token_limit()),
            (calling(), Turn::answer("")),
            (calling(), Turn::answer(" It is sunny.")),
        ] {
            let layer = Model::new().delivery(Delivery::Resume);
            let (reply, sent) = ask(layer, request(dialect, true), [first, second.clone()]).await;
            assert_eq!(
                (reply.unwrap_err().kind(), sent),
                (ErrorKind::CannotResume, 4),
                "{second:?}"
            );
        }
    }
}

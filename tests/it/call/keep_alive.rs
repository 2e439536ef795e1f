//! What a client with a clock of its own hears while an answer is held back.

use std::time::Duration;

use http_body_util::{BodyExt, Full};
use tokio::time::Instant;
use tower::{Layer, ServiceExt};

use crate::support::*;

struct Heard {
    status: u16,
    bytes: Vec<u8>,
    is_clean: bool,
    longest_silence: Duration,
}

impl Heard {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into()
    }
}

async fn hear(
    layer: Model,
    request: ModelRequest,
    script: impl IntoIterator<Item = Turn>,
) -> Heard {
    let service = layer.for_http().with_keep_alive(secs(30)).layer(Provider::new(script));
    let mut last = Instant::now();
    let response = service.oneshot(http::Request::from(request).map(Full::new)).await.unwrap();
    let (status, mut body) = (response.status().as_u16(), response.into_body());
    let mut heard = Heard { status, bytes: Vec::new(), is_clean: true, longest_silence: secs(0) };
    while let Some(frame) = body.frame().await {
        heard.longest_silence = heard.longest_silence.max(last.elapsed());
        last = Instant::now();
        match frame {
            Ok(frame) => heard.bytes.extend(frame.into_data().unwrap()),
            Err(_) => heard.is_clean = false,
        }
    }
    heard
}

fn stalls() -> Turn {
    Turn::answer(TEXT).stall_after(0)
}

#[tokio::test(start_paused = true)]
async fn retries_go_on_behind_the_head_and_the_winners_bytes_follow_unchanged() {
    for dialect in DIALECTS {
        let script = [stalls(), Turn::status(503), Turn::answer(TEXT)];
        let heard = hear(Model::new(), request(dialect, true), script).await;
        assert_eq!((heard.status, heard.is_clean, heard.longest_silence), (200, true, secs(30)));

        let direct = Provider::new([Turn::answer(TEXT)]);
        let send = || direct.clone().oneshot(testing::request(dialect, true).map(Full::new));
        let (_, _, third) = (send().await, send().await, send().await.unwrap());
        assert!(heard.bytes.ends_with(&third.collect().await.unwrap().to_bytes()), "{dialect:?}");
        let (reply, _) =
            ask(Model::new(), request(dialect, true), [Turn::raw(200, [heard.bytes])]).await;
        assert_eq!(reply.unwrap().text(), TEXT);
    }
}

#[tokio::test(start_paused = true)]
async fn output_that_is_held_whole_or_in_mid_stream_is_covered() {
    let slow = Turn::answer(TEXT).tool_call("weather", r#"{"city":"Paris"}"#).pace(secs(25));
    for (dialect, delivery) in
        DIALECTS.into_iter().flat_map(|d| [(d, Delivery::Complete), (d, Delivery::Resume)])
    {
        let heard =
            hear(Model::new().delivery(delivery), request(dialect, true), [slow.clone()]).await;
        assert!(heard.is_clean && heard.longest_silence <= secs(30), "{dialect:?}, {delivery:?}");
        let (reply, _) =
            ask(Model::new(), request(dialect, true), [Turn::raw(200, [heard.bytes])]).await;
        let reply = reply.unwrap();
        assert_eq!((reply.text(), reply.tool_calls().len()), (TEXT, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn each_client_gets_the_filler_that_it_can_take() {
    let mut array = request(Dialect::Gemini, true);
    *array.uri_mut() = "http://provider.invalid/v1/models/m:streamGenerateContent".parse().unwrap();
    let codex = request(Dialect::Responses, true).with_header("originator", "codex_exec");
    for (request, begins) in [
        (chat(), ": keep-alive\ndata: {\"error"),
        (request(Dialect::Responses, true), ": keep-alive\nevent: error"),
        (codex, "event: keepalive\ndata: {\"type\":\"keepalive\"}\n\nevent: error"),
        (
            request(Dialect::Anthropic, true),
            "event: ping\ndata: {\"type\":\"ping\"}\n\nevent: error",
        ),
        (request(Dialect::Gemini, true), "\n\ndata: {\"error"),
        (request(Dialect::Ollama, true), " {\"error"),
        (array, " [{\"error"),
    ] {
        let layer = Model::new().max_retries(0).stall_timeout(secs(40));
        let heard = hear(layer, request, [Turn::raw(200, [""]).stall_after(0)]).await;
        assert!(heard.text().starts_with(begins) && !heard.is_clean, "{}", heard.text());
        assert!(heard.text().contains("connection lost: stall"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_refusal_keeps_its_kind_its_code_and_its_words() {
    for (status, code, words, kind) in [
        (
            400,
            "context_length_exceeded",
            "prompt is too long: 9 tokens > 8 maximum",
            ErrorKind::ContextOverflow,
        ),
        (429, "insufficient_quota", "Your credit is used up.", ErrorKind::Quota),
        (503, "server_is_overloaded", "The model is overloaded.", ErrorKind::Overload),
    ] {
        for dialect in DIALECTS {
            let script = [stalls(), Turn::error(status, code, words)];
            let heard = hear(Model::new(), request(dialect, true), script).await;
            let has_codes = matches!(dialect, Dialect::Chat | Dialect::Responses);
            assert!(
                heard.text().contains(&format!("\"{words}"))
                    && (!has_codes || heard.text().contains(code))
            );
            assert_eq!(heard.text().contains("response.failed"), dialect == Dialect::Responses);
            let relayed = [Turn::raw(200, [heard.bytes])];
            let (read, _) = ask(Model::new().max_retries(0), request(dialect, true), relayed).await;
            assert_eq!(read.unwrap_err().kind(), kind, "{dialect:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_added_to_a_quick_stream_a_plain_answer_or_a_refusal() {
    for (dialect, stream) in forms() {
        let turn = Turn::answer(TEXT).pace(secs(if stream { 29 } else { 80 }));
        let heard = hear(Model::new(), request(dialect, stream), [turn.clone()]).await;
        assert_eq!(heard.bytes, wire(dialect, stream, turn).await);
    }
    let whole = wire(Dialect::Chat, false, Turn::answer(TEXT)).await;
    let ignores_stream = Turn::raw(200, [whole.clone()]).header("content-type", "application/json");
    assert_eq!(hear(Model::new(), chat(), [ignores_stream.pace(secs(80))]).await.bytes, whole);

    let heard = hear(Model::new(), chat(), [Turn::status(429).header("retry-after", "40")]).await;
    assert!(heard.status == 429 && heard.text().starts_with('{'));
}

#[tokio::test(start_paused = true)]
async fn behind_the_head_a_rejected_answer_or_one_in_another_form_is_an_error() {
    let whole = wire(Dialect::Chat, false, Turn::answer(TEXT)).await;
    let plain = Turn::raw(200, [whole]).header("content-type", "application/json");
    for (second, says) in [(Turn::answer(""), "rejected"), (plain, "another form")] {
        let heard = hear(Model::new(), chat(), [stalls(), second]).await;
        assert!(!heard.is_clean && heard.text().contains(says), "{}", heard.text());
    }
}

//! What is retried, what is not, and for how long it waits.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::{ErrorKind::*, *};

async fn failure(turn: Turn) -> ModelError {
    ask(Model::new().without_defaults(), chat(), [turn]).await.0.unwrap_err()
}

fn says(status: u16, message: &str) -> Turn {
    body(status, json!({"error": {"message": message}}))
}

fn google(message: &str, details: Value) -> Turn {
    body(
        429,
        json!([{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": message, "details": details}}]),
    )
}

const NO_DETAILS: &str = "Unknown error (no error details in response)";
const BILLING_WORDS: &str =
    "You exceeded your current quota, please check your plan and billing details. limit: 0.5";

#[tokio::test(start_paused = true)]
async fn passing_failures_are_retried() {
    let bedrock = |status, name| {
        body(status, json!({"message": "Too many tokens"})).header("x-amzn-errortype", name)
    };
    for (turn, kind) in [
        (Turn::reset(), Network),
        (Turn::silence(), Stall),
        (Turn::status(408), Server),
        (Turn::status(409), Server),
        (Turn::status(429), RateLimit),
        (Turn::status(498), Overload),
        (Turn::status(500), Server),
        (Turn::status(529), Overload),
        (body(520, "<html>"), Server),
        (Turn::raw(503, ["{\"error\":"]).stall_after(1), Overload),
        (body(503, "[".repeat(100_000)), Overload),
        (Turn::status(400).header("x-should-retry", "true"), InvalidRequest),
        (Turn::error(400, "tool_use_failed", "Try once more"), BadSample),
        (Turn::error(503, "invalid_request_error", "Busy"), Overload),
        (
            google(BILLING_WORDS, json!([{"violations": [{"quotaId": "RequestsPerMinute"}]}])),
            RateLimit,
        ),
        (bedrock(400, "aws#ThrottlingException:http://internal/"), RateLimit),
        (bedrock(424, "ModelStreamErrorException"), Server),
        (says(400, NO_DETAILS), Server),
        (body(403, NO_DETAILS), Server),
        (says(200, NO_DETAILS), Server),
        (body(200, json!({"id": 1, "message": NO_DETAILS})), Server),
        (body(200, json!({"detail": "The upstream went away"})), Server),
        (says(200, ""), Server),
        (Turn::error(200, "image_generation_failed", ""), Server),
        (
            body(200, json!({"error": {"code": "invalid_request_error", "type": "unknown_error"}})),
            Server,
        ),
        (
            body(
                400,
                json!({"error": {"code": "tool_use_failed", "failed_generation": "x".repeat(70_000)}}),
            ),
            BadSample,
        ),
        (sse(&[r#"{"error":{"code":"never_seen"}}"#]), Server),
    ] {
        assert_eq!(failure(turn.clone()).await.kind(), kind, "{turn:?}");
        let (reply, sent) = ask(Model::new(), chat(), [turn.clone(), Turn::answer(TEXT)]).await;
        assert!(reply.is_ok() && sent == 2, "{turn:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn final_failures_come_back_at_once_whatever_the_status() {
    let spend_cap = json!({"error": {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}});
    for (turn, kind) in [
        (Turn::status(400), InvalidRequest),
        (Turn::status(401), Auth),
        (Turn::status(402), Quota),
        (
            body(200, json!({"error": {"code": "server_error"}, "error_type": "authentication"})),
            Auth,
        ),
        (Turn::error(200, "image_too_small", ""), InvalidRequest),
        (Turn::error(200, "image_parse_error", ""), InvalidRequest),
        (Turn::error(200, "empty_image_file", ""), InvalidRequest),
        (Turn::error(200, "failed_to_download_image", ""), InvalidRequest),
        (Turn::error(200, "invalid_request_error", ""), InvalidRequest),
        (Turn::error(200, "image_content_policy_violation", ""), ContentFilter),
        (Turn::error(429, "insufficient_quota", "").header("x-should-retry", "true"), Quota),
        (body(429, spend_cap), Quota),
        (
            Turn::error(429, "rate_limit_exceeded", "Request too large for m on tokens per min"),
            Quota,
        ),
        (Turn::error(413, "rate_limit_exceeded", ""), Quota),
        (says(429, "Limit on tokens per day (TPD)"), Quota),
        (says(400, "Your credit balance is too low"), Quota),
        (
            google(
                "",
                json!([{"violations": [{"quotaId": "RequestsPerDay"}]}, {"retryDelay": "36s"}]),
            ),
            Quota,
        ),
        (google("Quota exceeded, limit: 0, model: m", json!([])), Quota),
        (Turn::error(500, "context_length_exceeded", ""), ContextOverflow),
        (says(400, "This model's maximum context length is 8 tokens"), ContextOverflow),
        (
            body(200, json!({"error": "the input length exceeds the context length"})),
            ContextOverflow,
        ),
        (body(500, json!({"error": {"type": "invalid_request_error"}})), InvalidRequest),
        (says(400, "API key not valid."), Auth),
        (Turn::error(400, "content_policy_violation", ""), ContentFilter),
        (Turn::status(503).header("x-should-retry", "false"), Overload),
        (Turn::error(400, "tool_use_failed", "").header("x-should-retry", "false"), BadSample),
        (Turn::status(400).header("x-amzn-errortype", "ServiceQuotaExceededException"), Quota),
    ] {
        let (reply, sent) = ask(Model::new(), chat(), [turn.clone(), Turn::answer(TEXT)]).await;
        let error = reply.unwrap_err();
        assert_eq!(
            (error.kind(), sent, error.history().stop_reason()),
            (kind, 1, Some(StopReason::NotRetryable)),
            "{turn:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_400_quotes_from_the_prompt_decides_nothing() {
    for phrase in [NO_DETAILS, "prompt is too long", "overloaded_error, try again in 5s"] {
        let mut request = chat();
        request.append_message(Role::User, phrase).unwrap();
        let unquoted =
            ask(Model::new(), request, [says(400, &format!("Bad value: {phrase}"))]).await;
        let quoted =
            ask(Model::new(), chat(), [says(400, &format!("The model's input '{phrase}' is bad"))])
                .await;
        for (reply, sent) in [unquoted, quoted] {
            let error = reply.unwrap_err();
            assert_eq!((error.kind(), error.retry_after(), sent), (InvalidRequest, None, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_of_the_users_outranks_the_classifier() {
    let layer =
        Model::new().classify(|error| error.message().contains("jinja").then_some(InvalidRequest));
    let (reply, sent) = ask(layer, chat(), [says(500, "tools param requires --jinja")]).await;
    assert_eq!((reply.unwrap_err().kind(), sent), (InvalidRequest, 1));
}

#[tokio::test(start_paused = true)]
async fn wait_hints_are_read_from_the_first_source_that_has_one() {
    let header = |name, value| Turn::status(429).header(name, value);
    let dated =
        |value| header("retry-after", value).header("date", "Fri, 29 Sep 2023 16:26:37 GMT");
    for (turn, millis) in [
        (header("retry-after", "20"), Some(20_000)),
        (header("retry-after", "1.5"), Some(1500)),
        (header("retry-after", "9").header("retry-after-ms", "250"), Some(250)),
        (header("retry-after", "1").header("retry-after-ms", "0"), Some(1000)),
        (dated("Fri, 29 Sep 2023 16:26:57 GMT"), Some(20_000)),
        (dated("Fri, 29 Sep 2023 16:26:27 GMT"), None),
        (dated("Fri, 29 Sep 100000 16:26:57 GMT"), None),
        (header("retry-after", "-10"), None),
        (header("retry-after", "nan"), None),
        (header("retry-after", "inf"), None),
        (header("retry-after", ""), None),
        (
            says(429, "Please try again in 2m32.064s. Or pay.").header("retry-after", "soon"),
            Some(152_064),
        ),
        (says(429, "Please Retry after 7 seconds"), Some(7000)),
        (google("Please retry in 56.185s.", json!([{"retryDelay": "56s"}])), Some(56_185)),
        (google("Please retry in 28ms", json!([{"retryDelay": "0s"}])), Some(28)),
        (says(200, "Busy").header("retry-after", "50"), None),
    ] {
        assert_eq!(
            failure(turn.clone()).await.retry_after(),
            millis.map(Duration::from_millis),
            "{turn:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_a_floor_even_under_a_bare_predicate_and_jitter_never_passes_the_cap() {
    for (hint, most) in [(50, 60), (119, 120), (120, 120)] {
        let (layer, start) = (Model::new().retry_if(|a| a.failure().is_some()), Instant::now());
        let script =
            [Turn::status(429).header("retry-after", &hint.to_string()), Turn::answer(TEXT)];
        ask(layer, chat(), script).await.0.unwrap();
        assert!((hint..=most).contains(&start.elapsed().as_secs()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_above_the_cap_comes_back_at_once_with_the_wait_attached() {
    for (value, wait) in [("121", secs(121)), (&*"9".repeat(40), Duration::MAX)] {
        let (reply, sent) =
            ask(Model::new(), chat(), [Turn::status(429).header("retry-after", value)]).await;
        let error = reply.unwrap_err();
        assert_eq!(
            (error.retry_after(), error.history().stop_reason(), sent),
            (Some(wait), Some(StopReason::MaxWait), 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn spent_retries_hand_over_the_last_response_unchanged() {
    let script = [Turn::status(500), body(429, "the last one").header("x-id", "7")];
    let response = call(Model::new(), chat(), script).await.0.unwrap();
    assert_eq!((response.status().as_u16(), &response.headers()["x-id"]), (429, &7.into()));
    for (record, full) in response.history().records().zip([1, 8, 16, 32, 60]) {
        assert!((secs(full) / 2..=secs(full)).contains(&record.wait().unwrap()));
    }
    let expected = "rate limit (HTTP 429): the last one; gave up after 6 attempts: the retries are spent (see `max_retries`)";
    assert_eq!(response.error().unwrap().to_string(), expected);
    assert_eq!(bytes_of(Ok(response)).await.0, b"the last one");
}

#[tokio::test(start_paused = true)]
async fn the_default_retries_of_a_429_without_a_hint_outlast_a_minute() {
    for _ in 0..200 {
        let start = Instant::now();
        ask(Model::new(), chat(), [Turn::status(429)]).await.0.unwrap_err();
        assert!((60..=121).contains(&start.elapsed().as_secs()));
    }
}

/// The first wait of a call that has a 429 with these headers, at 16:26:37 on 29 September 2023.
async fn first_wait(layer: Model, status: u16, headers: &[(&str, &str)]) -> Duration {
    let dated = Turn::status(status).header("date", "Fri, 29 Sep 2023 16:26:37 GMT");
    let turn = headers.iter().fold(dated, |turn, (name, value)| turn.header(name, value));
    let reply = ask(layer, chat(), [turn, Turn::answer(TEXT)]).await.0.unwrap();
    reply.history().records().next().unwrap().wait().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_reset_header_counts_for_the_empty_bucket_of_a_429_and_never_ends_a_call() {
    let tokens =
        |reset| [("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", reset)];
    for reset in [
        "20s",
        "20",
        "1696004817",
        "1696004817000",
        "2023-09-29T16:26:57Z",
        "2023-09-29T14:56:57.0-01:30",
    ] {
        let full = [("x-ratelimit-remaining-requests", "7"), ("x-ratelimit-reset-requests", "50s")];
        let wait = first_wait(Model::new(), 429, &[tokens(reset), full].concat()).await;
        assert!((20..=24).contains(&wait.as_secs()), "{reset}: {wait:?}");
    }
    for (layer, status, headers) in [
        (Model::new(), 503, tokens("20s").to_vec()),
        (Model::new(), 429, tokens("2m59.56s").to_vec()),
        (Model::new(), 429, tokens("-1").to_vec()),
        (Model::new(), 429, [&tokens("20s")[..], &[("retry-after", "2")]].concat()),
        (Model::new().call_timeout(secs(15)), 429, tokens("20s").to_vec()),
    ] {
        assert!(first_wait(layer, status, &headers).await <= secs(4), "{status} {headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_wait_outranks_a_lasting_code_unless_the_request_can_never_fit() {
    let plan = |seconds| {
        body(429, json!({"error": {"type": "usage_limit_reached", "resets_in_seconds": seconds}}))
    };
    for (turn, kind, wait) in [
        (says(429, "Limit reached on requests per day (RPD). Try again in 8s."), RateLimit, 8),
        (says(429, "Limit reached on requests per day (RPD). Try again in 3h."), Quota, 10_800),
        (Turn::status(402).header("retry-after", "1"), RateLimit, 1),
        (plan(30), RateLimit, 30),
        (plan(9000), Quota, 9000),
        (
            says(429, "Request too large for m on tokens per min").header("retry-after", "1"),
            Quota,
            1,
        ),
    ] {
        let error = failure(turn).await;
        assert_eq!((error.kind(), error.retry_after()), (kind, Some(secs(wait))), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_html_page_under_a_200_says_so() {
    for stream in [true, false] {
        let page = Turn::raw(200, ["\n ", "<!DOCTYPE html>\n\n<title>Sign in</title>"]);
        let (outcome, provider) = call(Model::new(), request(Dialect::Chat, stream), [page]).await;
        assert_eq!(outcome.unwrap_err().message(), "an HTML page, not an answer: check the URL");
        assert_eq!(provider.requests().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn what_only_looks_like_an_error_under_a_200_is_none() {
    let answer = json!({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "base_resp": {"status_code": 0, "status_msg": ""}});
    for event in [
        json!({"type": "status", "message": "Searching the web"}),
        json!({"status": "processing", "message": "Wait"}),
        json!({"choices": [], "base_resp": {"status_code": 0, "status_msg": "success"}}),
        json!({"choices": [], "prompt_filter_results": [{"content_filter_results": {"error": {"code": "content_filter_error", "message": "Not filtered"}}}]}),
    ] {
        let turn = sse(&[&event.to_string(), &answer.to_string()]);
        assert_eq!(
            ask(Model::new().without_defaults(), chat(), [turn]).await.0.unwrap().text(),
            "Hi",
            "{event}"
        );
    }
    for wrapped in [
        json!({"success": true, "data": answer}),
        json!({"code": 0, "msg": "ok", "data": answer}),
        json!({"message": "Here it is", "result": "Hi"}),
    ] {
        let response = call(Model::new(), request(Dialect::Chat, false), [body(200, &wrapped)])
            .await
            .0
            .unwrap();
        assert!(response.error().is_none(), "{wrapped}");
    }
}

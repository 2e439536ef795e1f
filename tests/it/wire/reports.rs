//! Errors of the kinds that providers' users report, restated and model-labelled.

use crate::support::{ErrorKind::*, *};

/// A body that begins with a brace stands as it is. Any other is a message in OpenAI's envelope.
#[rustfmt::skip]
const REPORTS: &[(u16, ErrorKind, &str)] = &[
    // Under a 200, in any envelope.
    (200, RateLimit, r#"{"error_code":18,"error_msg":"qps limit reached"}"#),
    (200, RateLimit, r#"{"choices":null,"base_resp":{"status_code":1002,"status_msg":"rate limit"}}"#),
    (200, RateLimit, r#"{"Response":{"Error":{"Code":"RequestLimitExceeded","Message":"请求太频繁"}}}"#),
    (200, RateLimit, r#"{"status":{"code":"42901","message":"Too many requests"},"result":null}"#),
    (200, Quota, r#"{"choices":[{"message":{},"finish_reason":"stop"}],"base_resp":{"status_code":1008,"status_msg":"insufficient balance"}}"#),
    (200, Quota, r#"{"success":false,"errors":[{"code":3036,"message":"The daily allocation is used up"}]}"#),
    (200, Auth, r#"{"header":{"code":11200,"message":"AppNoAuthError"}}"#),
    (200, Auth, r#"{"status":"434","msg":"This key is blocked after unauthorized use","body":null}"#),
    (200, Auth, r#"{"code":1001,"msg":"令牌已过期","success":false}"#),
    (200, ContextOverflow, r#"{"error_code":336103,"error_msg":"Too many prompt tokens"}"#),
    (200, ContentFilter, r#"{"code":-1,"msg":"内容包含敏感信息"}"#),
    (200, InvalidRequest, r#"{"error_code":336003,"error_msg":"a message cannot be empty"}"#),
    (200, Server, r#"{"code":502,"message":"The connection was lost."}"#),
    (200, Server, r#"{"status":"error","message":"Invalid data in the upstream's response"}"#),
    (200, Server, r#"{"message":"Something broke"}"#),
    // Used up, and not soon back.
    (429, Quota, "已达到 5 小时的上限，稍后重置。"),
    (429, Quota, "账户欠费，请充值。"),
    (429, Quota, "This key is limited to 1000 calls / month."),
    (429, Quota, "The weekly usage limit was hit."),
    (429, Quota, "Prepaid credits are depleted."),
    (429, Quota, r#"{"error":{"code":"AccountQuotaExceeded","message":"Upgrade."}}"#),
    (400, Quota, r#"{"error":{"type":"budget_exceeded","message":"Cost 10.1, at most 10"}}"#),
    (403, Quota, "The token's quota is not enough."),
    (403, Quota, r#"{"errors":[{"code":"token_quota_reached","message":"Rejected"}]}"#),
    (403, Quota, "The team has used all of its credits."),
    // Limits that pass, though their words are alike.
    (429, RateLimit, "Quota exceeded for input_tokens_per_minute_per_model."),
    (429, RateLimit, "The gauge quota limit is exceeded: 1 request is allowed"),
    (429, RateLimit, "Resource has been exhausted (check the quota)."),
    (429, RateLimit, "Your account reached its concurrency of 1"),
    (429, RateLimit, "Limit reached on requests per min. Add a payment method at https://a.example/billing-limit-reached"),
    (429, RateLimit, "A trial key is limited to 10 calls / minute."),
    (429, RateLimit, "账户达到速率限制，请控制频率"),
    (429, RateLimit, r#"{"message":"Too many tokens in this minute.","code":"token_quota_exceeded"}"#),
    (429, RateLimit, r#"{"error":{"code":"insufficient_quota","message":"See https://a.example/errors#token-limit"}}"#),
    (403, RateLimit, "The rate limit was exceeded."),
    (400, Overload, r#"{"status":400,"detail":"Function 'f': DEGRADED function cannot be invoked"}"#),
    (499, Server, "Cancelled."),
    (500, Server, "context deadline exceeded"),
    // The prompt does not fit.
    (400, ContextOverflow, "The input (9000 tokens) is longer than the model's context length (8192 tokens)."),
    (400, ContextOverflow, "Range of input length should be [1, 8192]"),
    (400, ContextOverflow, "输入长度超过了模型的上限"),
    (400, ContextOverflow, "Upstream said: {'error': {'message': \"This model's maximum context length is 8 tokens\"}}"),
    (400, ContextOverflow, r#"{"error":{"message":"Provider returned error","metadata":{"raw":"prompt is too long: 9 tokens > 8"}}}"#),
    (403, ContextOverflow, "Prompt tokens are limited to 4096 on a free account."),
    (422, ContextOverflow, "`inputs` tokens + `max_new_tokens` must be <= 2048."),
    (500, ContextOverflow, "The request has 9000 tokens, more than 8192"),
    // A filter, or a key.
    (400, ContentFilter, "输入可能包含不安全的内容"),
    (403, ContentFilter, "This violates the usage guidelines."),
    (500, ContentFilter, r#"{"error":{"code":"sensitive_words_detected","message":"Blocked"}}"#),
    (500, Server, "The content moderation service timed out"),
    (401, Auth, "Invalid API key or insufficient credits."),
    // Told by their numbers or their type, whatever their words.
    (400, ContextOverflow, "The input has 9100 tokens, and this server was started with a context of 8192 tokens."),
    (400, ContextOverflow, "Refused (prompt=140,250 n_ctx=131,072)"),
    (400, ContextOverflow, "Invalid value: got 9100 tokens for an 8192 token window"),
    (400, ContextOverflow, r#"{"error":{"message":"No.","prompt_tokens":9100,"context_length":8192}}"#),
    (400, InvalidRequest, "The input has 300 tokens, and the context of 8192 tokens is ready. Pick a tool."),
    (400, InvalidRequest, "max_tokens is 9100, and this model writes at most 8192 tokens."),
    (429, Quota, "Tokens per minute: Limit 6000, Used 0, Requested 9100. Try again in 1s."),
    (429, Quota, "9,100 tokens requested; the limit is 6,000. Retry in 2s."),
    (429, RateLimit, "Tokens per minute: Limit 6000 Used 6100 Requested 2100. Try again in 1s."),
    (429, RateLimit, "Rate limit reached for the small model in organization 12: Limit 6000, Requested 2100."),
    (500, Auth, r#"{"error":{"type":"AuthError","message":"No."}}"#),
    (500, Auth, r#"{"error":{"type":"auth_error","message":"No."}}"#),
    (502, Auth, r#"{"error":{"type":"PermissionDeniedError","message":"No."}}"#),
    (500, InvalidRequest, r#"{"error":{"type":"BadRequestError","message":"No."}}"#),
    (500, RateLimit, r#"{"error":{"type":"RateLimitError","message":"No."}}"#),
    // Plain mistakes.
    (400, InvalidRequest, "max_tokens is too large: 9000. This model writes at most 4096 completion tokens."),
    (400, InvalidRequest, "The maximum tokens asked for exceeds the limit of 32768"),
    (400, InvalidRequest, "Range of max_tokens should be [1, 8192]"),
    (400, InvalidRequest, "thinking.budget_tokens must not exceed max_tokens"),
    (400, InvalidRequest, "Invalid 'input[0].name': string too long."),
    (400, InvalidRequest, "Too many images in the request (max 20)"),
    (400, InvalidRequest, "Unknown parameter: rate_limit_exceeded."),
    (400, InvalidRequest, "Tool names are case sensitive"),
    (400, InvalidRequest, "'day' is a required property"),
    (400, InvalidRequest, "Invalid schema for function 'plan': 'credits' is required"),
    (400, InvalidRequest, "無効なJSONです"),
];

#[tokio::test(start_paused = true)]
async fn each_report_is_read_as_its_kind() {
    let mut wrong = Vec::new();
    for &(status, kind, said) in REPORTS {
        let wrapped = serde_json::json!({"error": {"message": said}}).to_string();
        let turn = body(status, if said.starts_with('{') { said } else { &wrapped });
        let reply =
            ask(Model::new().without_defaults(), request(Dialect::Chat, false), [turn]).await.0;
        let read = reply.err().map(|error| error.kind());
        wrong.extend((read != Some(kind)).then(|| format!("{read:?}, not {kind:?}: {said}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

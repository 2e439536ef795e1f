//! What may have acted is not sent again.

use serde_json::{Value, json};
use tower::{Layer, ServiceExt};

use crate::support::*;

fn offering(tool: &str, stream: bool) -> ModelRequest {
    with_fields(
        request(Dialect::Responses, stream),
        json!({"tools": [{"type": tool}, {"type": "web_search"}]}),
    )
}

fn online_shell() -> Value {
    let network = json!({"type": "allowlist", "allowed_domains": ["a.example"]});
    json!({"type": "shell", "environment": {"type": "container_auto", "network_policy": network}})
}

fn new_sandbox() -> Value {
    json!({"type": "code_interpreter", "container": {"type": "auto"}})
}

/// Requests that can act, none of which streams.
fn acting() -> [ModelRequest; 13] {
    let with = |dialect, fields: Value| with_fields(request(dialect, false), fields);
    [
        offering("mcp", false),
        offering("next_years_tool", false),
        offering("dispatch_order", false),
        offering("shell_and_send", false),
        with(Dialect::Responses, json!({"tools": [online_shell()]})),
        with(
            Dialect::Responses,
            json!({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}),
        ),
        with(Dialect::Responses, json!({"tools": [new_sandbox()], "previous_response_id": "r"})),
        with(
            Dialect::Anthropic,
            json!({"tools": [{"type": "code_execution_20260120"}], "container": "c"}),
        ),
        with(Dialect::Responses, json!({"conversation": "c"})),
        with(Dialect::Responses, json!({"prompt": {"id": "p"}})),
        with(Dialect::Anthropic, json!({"mcp_servers": [{"name": "mail"}]})),
        with(Dialect::Gemini, json!({"tools": [{"mcpServers": [{"name": "mail"}]}]})),
        with(Dialect::Interactions, json!({"agent": "researcher"})),
    ]
}

/// A stream that is cut after the provider has run a tool of this kind.
fn cut_after_a(kind: &str) -> Turn {
    let done = json!({"type": "response.output_item.done", "item": {"type": kind}});
    sse(&[r#"{"type":"response.created"}"#, &done.to_string()]).cut_after(2)
}

async fn requests(layer: Model, request: ModelRequest, first: Turn) -> usize {
    ask(layer, request, [first, Turn::answer(TEXT)]).await.1
}

#[tokio::test(start_paused = true)]
async fn a_request_that_can_act_is_sent_again_only_if_it_was_refused() {
    for request in acting() {
        for (first, expected) in [
            (Turn::reset(), 1),
            (Turn::silence(), 1),
            (Turn::status(500), 1),
            (Turn::answer(TEXT).cut_after(1), 1),
            (Turn::status(429), 2),
            (Turn::status(503), 2),
            (Turn::status(529), 2),
        ] {
            let eager = Model::new().hedge_after(secs(1)).retry_if(|a| a.failure().is_some());
            assert_eq!(
                requests(eager, request.clone(), first.clone()).await,
                expected,
                "{:?} {first:?}",
                request.body()
            );
        }
        assert_eq!(requests(Model::new().repeat_if(|_| true), request, Turn::reset()).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_sent_again_only_if_it_shows_that_no_such_tool_had_begun() {
    let half_an_event = Turn::raw(200, ["data: {\"type\":\"response.created\"}\n\ndata: {\"ty"]);
    for layer in [
        Model::new(),
        Model::new().delivery(Delivery::Complete),
        Model::new().delivery(Delivery::Restart),
    ] {
        let sent = async |tool, first| requests(layer.clone(), offering(tool, true), first).await;
        assert_eq!(sent("mcp", cut_after_a("mcp_call")).await, 1);
        assert_eq!(sent("mcp", half_an_event.clone()).await, 1);
        assert_eq!(sent("mcp", Turn::raw(200, [""]).stall_after(0)).await, 1);
        assert_eq!(sent("mcp", cut_after_a("web_search_call")).await, 2);
        assert_eq!(sent("mcp", Turn::answer(TEXT).cut_after(3)).await, 2);
        assert_eq!(sent("code_interpreter", cut_after_a("code_interpreter_call")).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_judge_cannot_have_a_tool_run_twice_or_a_turn_stored_twice() {
    let judge = || Model::new().retry_if_reply(|reply| reply.text() != TEXT);
    let ran = body(
        200,
        json!({"object": "response", "status": "completed", "output": [{"type": "mcp_call"}]}),
    );
    let (reply, sent) = ask(judge(), offering("mcp", false), [ran]).await;
    let error = reply.unwrap_err();
    assert_eq!(
        (error.kind(), error.history().stop_reason(), sent),
        (ErrorKind::Rejected, Some(StopReason::MayHaveActed), 1)
    );
    assert_eq!(requests(judge(), offering("mcp", false), Turn::answer("bad")).await, 2);
    assert_eq!(
        requests(
            judge(),
            with_fields(request(Dialect::Responses, false), json!({"conversation": "c"})),
            Turn::answer("bad")
        )
        .await,
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_posted_once_under_every_layer_and_an_unknown_path_only_in_a_proxy() {
    for (path, chosen, forwarded) in [("/v1/batches", 1, 1), ("/v1/new-thing", 6, 1)] {
        let request = ModelRequest::post(format!("http://h{path}"), &json!({})).unwrap();
        assert_eq!(ask(Model::new(), request.clone(), [Turn::reset()]).await.1, chosen);
        let provider = Provider::new([Turn::reset()]);
        let request = http::Request::from(request).map(http_body_util::Full::new);
        Model::new().for_http().layer(provider.clone()).oneshot(request).await.unwrap_err();
        assert_eq!(provider.requests().len(), forwarded);
    }
}

#[tokio::test(start_paused = true)]
async fn the_caller_gets_the_id_of_an_interaction_that_was_cut_before_its_output() {
    let job = with_fields(request(Dialect::Interactions, true), json!({"background": true}));
    let created = r#"{"event_type":"interaction.created","interaction":{"id":"job-1"}}"#;
    let text = r#"{"event_type":"step.delta","delta":{"type":"text","text":"Half"}}"#;
    for (delivery, sees_text) in [(Delivery::FirstOutput, true), (Delivery::Complete, false)] {
        for events in [&[created][..], &[created, text]] {
            let cut = [sse(events).cut_after(events.len())];
            let (outcome, provider) = call(Model::new().delivery(delivery), job.clone(), cut).await;
            assert_eq!(outcome.as_ref().unwrap().status(), 200);
            let (bytes, error) = bytes_of(outcome).await;
            let seen = String::from_utf8(bytes).unwrap();
            assert!(
                seen.contains("job-1") && seen.contains("Half") == (sees_text && events.len() == 2)
            );
            assert_eq!((error.unwrap().job_id(), provider.requests().len()), (Some("job-1"), 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_new_sandbox_with_no_network_is_run_again() {
    let local = json!({"type": "shell", "environment": {"type": "local"}});
    let sealed = json!({"type": "shell", "environment": {"type": "container_auto"}});
    let lasting = json!({"type": "code_interpreter", "container": "cntr_1"});
    for (tool, call, expected) in [
        (online_shell(), "shell_call", 1),
        (lasting, "code_interpreter_call", 1),
        (new_sandbox(), "code_interpreter_call", 2),
        (sealed, "shell_call", 2),
        (local, "shell_call", 2),
        (json!({"type": "web_search_preview_2025_03_11"}), "web_search_call", 2),
    ] {
        let request = with_fields(request(Dialect::Responses, true), json!({"tools": [tool]}));
        let layer = Model::new().delivery(Delivery::Complete);
        assert_eq!(requests(layer, request, cut_after_a(call)).await, expected, "{tool}");
    }
}

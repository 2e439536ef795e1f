#[cfg(feature = "json-schema")]
mod schemas;

use super::{
    ModelAttempt,
    attempt::Prepared,
    judge::{MAX_REASON, warn},
};
use crate::{
    base::text,
    hook::{PolicyExt, Retry, RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest, request::Plan},
    wire::{FinishReason, Offer, Reply, ToolCall},
};

/// Asks again, up to twice, for an answer whose tool calls could not be run.
///
/// Each call must be well formed and name a tool that the request offers, and `tool_choice` must be
/// obeyed. Where the request does not show all its tools, as with a toolset, any name passes.
///
/// With the `json-schema` feature, the arguments must also fit the tool's schema. A schema
/// that cannot be compiled, such as one that refers to a URL or a file, fails the call.
///
/// The model is shown its turn and a tool result with the error. Like other judges, this switches
/// the call to [`Delivery::Complete`](crate::Delivery::Complete) unless a delivery was chosen.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let tools = serde_json::json!([{"type": "function", "function": {"name": "weather"}}]);
/// let body = serde_json::json!({"model": "small", "messages": [], "tools": tools});
/// let request = ModelRequest::post("https://api.example.com/v1/chat/completions", &body)?;
/// let provider = Provider::new(["wether", "weather"].map(|name| Turn::answer("").tool_call(name, "{}")));
///
/// let model = ModelRetryLayer::new().policy(policy::valid_tool_calls()).layer(provider);
/// assert_eq!(model.oneshot(request).await?.into_reply().await?.tool_calls()[0].name(), "weather");
/// # Ok(()) }
/// ```
pub fn valid_tool_calls() -> impl RetryPolicy<ModelRequest, Candidate, ModelError> + Clone {
    let prepare = |plan: &mut Plan| (plan.needs_reply, plan.needs_turn) = (true, true);
    let checker = ValidToolCalls::default();
    let decide = move |attempt: &ModelAttempt<'_>| {
        attempt.reply().map_or(Verdict::Pass, |reply| checker.judge(reply, &attempt.offer()))
    };
    Prepared("valid_tool_calls", prepare, decide).times(2)
}

#[derive(Clone, Default)]
struct ValidToolCalls {
    #[cfg(feature = "json-schema")]
    schemas: schemas::Schemas,
}

/// What is wrong with a call, if anything. An `Err` says why that cannot be known.
type Finding = Result<Option<String>, String>;

impl ValidToolCalls {
    fn check(&self, call: &ToolCall, offer: &Offer) -> Finding {
        let name = call.name();
        let namespace = call.namespace().unwrap_or_default();
        let named: Vec<_> = offer.tools.iter().filter(|tool| tool.name == name).collect();
        let tool = named.iter().rfind(|tool| tool.namespace == namespace);
        // Some servers leave the namespace out.
        let tool = tool.or(named.first().filter(|_| namespace.is_empty() && named.len() == 1));
        let is_unclear = namespace.is_empty() && !named.is_empty();
        if tool.is_none() && !offer.is_partial && !is_unclear {
            let offered: Vec<_> =
                offer.tools.iter().map(|tool| full_name(&tool.namespace, &tool.name)).collect();
            let name = full_name(namespace, name);
            return Ok(Some(format!("there is no tool `{name}`: the tools are {offered:?}")));
        } else if let Some(allowed) =
            offer.allowed.as_ref().filter(|all| all.iter().all(|n| n != name && n != namespace))
        {
            return Ok(Some(format!("`{name}` may not be called now: the choice is {allowed:?}")));
        }
        #[cfg(feature = "json-schema")]
        if let Some(schema) = tool.and_then(|tool| tool.schema.as_ref()) {
            return self.schemas.check(call, schema, offer.open_api);
        }
        Ok(None)
    }

    fn judge(&self, reply: &Reply, offer: &Offer) -> Verdict<ModelRequest> {
        let calls = reply.tool_calls();
        let chose_to_stop =
            matches!(reply.finish_reason(), FinishReason::Stop | FinishReason::Other(_));
        if calls.is_empty() && offer.must_call && chose_to_stop && !reply.facts.has_other_output {
            let answer = text::truncate(reply.text(), MAX_REASON).to_owned();
            let edit = move |request: &mut ModelRequest| {
                warn(request.set_feedback(&answer, "You must answer with a tool call."));
            };
            return Retry::because("a tool call was required, and there is none").edit(edit).into();
        } else if !calls.iter().all(ToolCall::is_well_formed) {
            // Servers refuse a conversation with such a call in it, so there is no feedback.
            return Retry::because("a tool call has no name, or arguments that are not JSON")
                .into();
        }
        let flaws: Vec<_> = match calls.iter().map(|call| self.check(call, offer)).collect() {
            Ok(flaws) => flaws,
            Err(why) => return Verdict::Exhausted(why.into()),
        };
        let Some(reason) = flaws.iter().flatten().next().cloned() else { return Verdict::Pass };
        let reply = reply.clone();
        let edit = move |request: &mut ModelRequest| {
            let errors = flaws.iter().map(|flaw| match flaw {
                Some(flaw) => Err::<&str, _>(text::truncate(flaw, MAX_REASON)),
                None => Err("not run, since another call was invalid: make it again"),
            });
            warn(request.give_feedback(|request| {
                request.append_reply(&reply)?;
                request.append_tool_results(reply.tool_calls().iter().zip(errors))
            }));
        };
        Retry::because(reason).edit(edit).into()
    }
}

fn full_name(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

use super::Judge;

const THINKING: [&str; 3] = ["think", "thinking", "thought"];
/// How models begin a tool call in their own templates.
const CALLS: [&str; 16] = [
    "<tool_call>",
    "<tool_calls>",
    "<function_call>",
    "<function_calls>",
    "<function=",
    "<invoke name=",
    "<minimax:tool_call>",
    "<seed:tool_call>",
    "<｜DSML｜",
    "<|DSML|",
    "<｜tool▁calls▁begin｜>",
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>",
    "<|tool_call>",
    "<|python_tag|>",
    "[TOOL_CALLS]",
];

/// Rejects an answer in which the server failed to parse the model's markup: one that is only a
/// `<think>` block, or that writes a tool call as text in a request with tools.
///
/// An answer that discusses such tags, or shows them as code, stands.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::answer("<think>Let me see."), Turn::answer("Paris")]);
/// let model = ModelRetryLayer::new().policy(policy::leaked_markup().times(2)).layer(provider);
/// assert_eq!(model.oneshot(request).await?.into_reply().await?.text(), "Paris");
/// # Ok(()) }
/// ```
pub fn leaked_markup() -> Judge {
    Judge::new("leaked_markup", |attempt| {
        let reply = attempt.reply().filter(|reply| reply.tool_calls().is_empty());
        let text = reply.map_or("", |reply| reply.text().trim());
        let has_tools = || !attempt.offer().tools.is_empty();
        if is_only_thinking(text) {
            Some("the answer is only a block of thinking".into())
        } else {
            (writes_a_call(text) && has_tools()).then(|| "a tool call was written as text".into())
        }
    })
}

fn is_only_thinking(text: &str) -> bool {
    THINKING.iter().any(|name| {
        let Some(rest) = text.strip_prefix(&format!("<{name}>")) else { return false };
        match rest.split_once(&format!("</{name}>")) {
            Some((_, after)) => after.trim().is_empty(),
            None => !goes_on_as_a_sentence(rest),
        }
    })
}

fn writes_a_call(text: &str) -> bool {
    let prose = without_code(text);
    let ends_in_markup = prose.trim_end().ends_with(['>', '}', ']', ')']);
    CALLS.iter().flat_map(|tag| prose.match_indices(tag)).any(|(at, tag)| {
        let begins_a_line = at == 0 || prose[..at].trim_end_matches(' ').ends_with('\n');
        (begins_a_line || ends_in_markup) && !goes_on_as_a_sentence(&prose[at + tag.len()..])
    })
}

/// For what follows a tag, as in "<think> is how it begins".
fn goes_on_as_a_sentence(rest: &str) -> bool {
    rest.starts_with([',', '.', ';'])
        || rest.strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_lowercase))
}

/// The text outside fences and spans of code.
fn without_code(text: &str) -> String {
    let mut fenced = false;
    let lines = text.split_inclusive('\n').filter(|line| {
        let is_fence = ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
        fenced ^= is_fence;
        !fenced && !is_fence
    });
    lines.flat_map(|line| line.split('`').step_by(2)).collect()
}

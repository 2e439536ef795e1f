//! Failures whose status says one thing, and whose body another. A needless retry of a refusal costs
//! seconds, and a missed one costs the call. The lists are in [`Words::has`]'s form.

use super::{own_words::OwnWords, rules};

/// These words mean that waiting will help, whatever else the message says.
const LATER: &str =
    "again later|try later|retry later|request later|again shortly|again soon|timed out|稍后|稍候";
const AGAIN: &str = "again in$|again after|try your request again|retry your request|retry the request|\
    please retry|please try again|temporar|暂时|请重试";
/// These words mean that "try again" refers to a changed request.
const AFTER_A_CHANGE: &str =
    "and try again|then try again|and retry|then retry|again with|retry with|后重试";
const UPSTREAM: &str = "upstream|backend|from provider|from the provider|origin server|上游";
const BROKEN: &str =
    "fail|error|unavailable|unreachable|reset|closed|refused|disconnect|no response|失败|错误|异常";
const SERVER_FAULT: &str = "internal server error|internal error|bad gateway|service unavailable|\
    timeout|time out|connection reset|超时";
const NOT_LOADED: &str = "not loaded|unloaded|is loading|being loaded|currently loading|still loading|\
    warming up|not ready|has crashed|加载";
const MISTAKE: &str = "invalid|unsupported|not support|t support|unknown|unrecognized|must$|should$|required|missing|\
    not allowed|not permitted|malformed|too long|too large|too many|exceed|expected$|cannot be|not found|not exist|\
    bad request|400$|404$|422$|参数|不支持|不存在|无效";

const TEMPLATE: &str =
    "jinja|chat template|prompt template|template error|apply template|render template";
const MEMORY: &str = "out of memory|more system memory|more memory|insufficient memory|not enough memory|oom$|\
    failed to allocate|unable to allocate|failed to load|unable to load|显存";
const PLAN: &str = "extra usage|not included in|not available on your|not available for your|not available in your|\
    not supported on your|plan does not|tier does not|does not have access|do not have access|requires a subscription|\
    requires a paid|only available to|only available on|only available for";

/// Whether a 4xx has the body of a transient failure. `named` is a status that the body gives.
pub(super) fn passes(own: &OwnWords, named: Option<u16>) -> bool {
    let says = |terms| own.sentences.iter().any(|words| words.has(terms));
    let both = |one, other| own.sentences.iter().any(|words| words.has(one) && words.has(other));
    // Only the message can show that the request is wrong, since some servers put one code on every
    // 4xx.
    let names_a_mistake = own.sentences[own.codes..]
        .iter()
        .any(|words| words.has(MISTAKE) && !words.has("invalid response|unknown error"));
    let names_a_5xx = named.is_some_and(|status| status >= 500)
        || both("status|code|error|http|returned", "500$|502$|503$|504$|520$|522$|524$|529$");
    let is_passing = names_a_5xx
        || says(SERVER_FAULT)
        || both(UPSTREAM, BROKEN)
        || both("model|模型", NOT_LOADED)
        || says(AGAIN) && (!says(AFTER_A_CHANGE) || says("wait"));
    says(LATER) || is_passing && !names_a_mistake
}

/// Whether a 5xx or a 429 says that this model cannot serve this request.
pub(super) fn is_the_models_own(own: &OwnWords) -> bool {
    let says = |terms| own.sentences.iter().any(|words| words.has(terms));
    [TEMPLATE, MEMORY, PLAN].into_iter().any(says) || rules::is_model_gone(own)
}

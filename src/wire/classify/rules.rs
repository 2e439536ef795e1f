//! The class of an error by the combination of its words. The lists are in [`Words::has`]'s form.

use super::{ErrorKind, ErrorKind::*, envelope::NO_DETAILS, report::OwnWords};
use crate::wire::words::Words;

const MONEY: &str = "balance$|credit$|credits$|billing$|budget$|spend|funds$|payment$|prepay|prepaid|wallet|\
    subscription$|plan$|trial$|usage limit|account quota|user quota|free quota|free tier$|free allocation|\
    余额|额度|资源包|套餐|积分|残高|クレジット";
const LONG_PERIOD: &str = "day$|daily|week|month|hour$|hourly|tpd$|rpd$|每日|每天|今日|当日|当天|单日|每周|本周|每月|本月|小时";
const SHORT_PERIOD: &str =
    "min$|minute|second$|sec$|rpm$|tpm$|qps$|rps$|qpm$|concurren|in flight|分钟|每秒|并发";
/// Words that providers use for a quota that does not refill, and not for a rate limit.
const SPENT: &str = "insufficient|deplet|used all|used up|out of$|too low|not enough|run out|ran out|\
    overdue|no remaining|不足|用尽|用完|耗尽|欠费";
const REACHED: &str = "exceed|exhaust|reach|hit$|expired|payment required|requires more|negative|suspended|上限|超过|超出|超限|到期|过期";
const TOO_MANY: &str = "exceed|too long|too large|too many|too big|longer than|greater than|larger than|\
    more than|overflow|only supports up to|must be less|must have less|must be at most|must not|cannot be more|does not fit|\
    超过|超出|超长|过长|太长|超限|超え";
const CONTEXT: &str = "context length|context window|context size|context limit|the context$|model len|\
    model s context|maximum prompt length|sequence length|上下文|コンテキスト";
const PROMPT: &str = "prompt token|input token|inputs token|input length|prompt length|prompt is too|prompt too|\
    input is too|input too|inputs too|conversation is too|length of the messages|length of all messages|\
    current length is|prompt 超|输入长度|输入过长|输入超|输入内容过长|输入 token";
/// Things that are counted in tokens or have a length, and are not the prompt.
const PARAMETER: &str = "max tokens|maximum tokens|max completion|max output|max new|output token|completion token|budget|\
    logit|logprob|stop$|access token|tool name|schema|image|输出";
const FILTERED: &str = "content filter|content polic|content management|content moderation|content exists risk|\
    requires moderation|by moderation|moderation blocked|sensitive word|sensitive content|sensitive information|\
    new sensitive|inappropriate|high risk|inspection failed|responsible ai|responsible aipolicy|usage polic|usage guidelines|safety check|flagged|\
    敏感|违规|不安全|审核不通过|不合规";
const RATE: &str =
    "rate limit|ratelimit|request limit|qps$|rpm$|tpm$|concurren|频率|速率|并发|流控";
const THROTTLED: &str = "too many requests|throttl|rate limited|over the rate|限流|频繁";
const BUSY: &str = "overloaded|is busy|server busy|system busy|at capacity|high traffic|degraded|\
    temporarily unavailable|繁忙|过载|负载";
const KEY: &str = "api key|apikey|access token|api token|auth token|credential|令牌|密钥";
const BAD: &str = "invalid|incorrect|not valid|expired|missing|无效|错误|过期";
const UNAUTHORIZED: &str = "unauthorized|authentication fail|authorization fail|auth failure|auth error|no auth$|login fail|鉴权|认证失败";
/// Words for a wrong parameter. The parameter's name, such as `max_tokens`, must then not decide
/// the kind.
const MISTAKE: &str = "unknown parameter|unknown field|unrecognized|unsupported parameter|extra inputs|invalid type|\
    invalid value|string too long|array too long|deadline exceeded";
const FAULTY: &str = "invalid$|unsupported|bad request|badrequest|not found|too large|too long|too small|\
    precondition|unprocessable|参数";
const MALFORMED: &str = "invalid param|invalid data|invalid request|invalid argument|can not be empty|cannot be empty|参数";
const GONE: &str = "not found|not exist|no such|unknown model|invalid model|decommission|deprecated|retired|\
    no longer|end of life|no endpoints|不存在|下线";

/// Refines the `kind` that a failure's status or code gave, by the words of its message. `None`
/// means that it had neither.
pub(super) fn refine(kind: Option<ErrorKind>, own: &OwnWords) -> ErrorKind {
    let is = |kinds: &[ErrorKind]| kinds.contains(&kind.unwrap_or(Server));
    let clause = |rule: &dyn Fn(&Words) -> bool| own.clauses.iter().any(rule);
    let bad_key = is_bad_key(own);
    let throttled = own.says(THROTTLED)
        || clause(&|words| words.has(RATE) && (kind.is_none() || words.has(REACHED)));
    match kind.unwrap_or(Server) {
        InvalidRequest | Auth | Quota if own.says(NO_DETAILS) => Server,
        InvalidRequest if outnumbers_the_context(own) => ContextOverflow,
        InvalidRequest if own.says(MISTAKE) => InvalidRequest,
        _ if is(&[InvalidRequest, Server, Overload, Auth])
            && own.sentences.iter().any(|words| is_overflow(words, kind)) =>
        {
            ContextOverflow
        }
        Auth if bad_key => Auth,
        RateLimit if never_fits(own) => Quota,
        _ if is(&[InvalidRequest, Server, Auth, RateLimit]) && clause(&is_quota) => Quota,
        InvalidRequest | Server | Auth
            if own.says(FILTERED) && !own.says("unavailable|timeout|timed out") =>
        {
            ContentFilter
        }
        InvalidRequest | Server | Auth if throttled => RateLimit,
        // A rate limit would have come as a 429, so a limit under these kinds is a quota.
        InvalidRequest | Auth if clause(&|words| words.has("quota|配额") && words.has(REACHED)) => {
            Quota
        }
        InvalidRequest | Server if own.says(BUSY) => Overload,
        InvalidRequest if bad_key => Auth,
        _ if kind.is_none() && bad_key => Auth,
        _ if kind.is_none()
            && (own.code_has(FAULTY)
                || own.says(MALFORMED) && !own.says("upstream|response|internal")
                || is_model_gone(own)) =>
        {
            InvalidRequest
        }
        kind => kind,
    }
}

pub(super) fn is_bad_key(own: &OwnWords) -> bool {
    own.says(UNAUTHORIZED) || own.clauses.iter().any(|words| words.has(KEY) && words.has(BAD))
}

/// Whether the words say that money, or an allowance for a long period, is used up.
fn is_quota(words: &Words) -> bool {
    let is_spent = words.has(SPENT) || words.has(REACHED);
    let money = words.has(MONEY) && is_spent && !words.has("token$|tokens$|thinking")
        || words.has(MONEY) && words.has(SPENT);
    let period = words.has(LONG_PERIOD) && (is_spent || words.has("limit|too many|per day|限"));
    let quota = words.has("quota|配额")
        && (words.has(SPENT) || words.has("exhaust"))
        && !words.has("resource");
    (money || period || quota || words.has("欠费|reached your specified"))
        && !words.has(SHORT_PERIOD)
}

/// Whether the words say that there are too many tokens, and name no period as a rate limit would.
fn is_overflow(words: &Words, kind: Option<ErrorKind>) -> bool {
    let too_many = words.has(TOO_MANY);
    let context = words.has(CONTEXT) && (too_many || words.has("maximum|max$|limit|最大"));
    let prompt =
        words.has(PROMPT) && (too_many || words.has("reduce|range of|limit is|limited to|must be"));
    // From a server that is failing, a bare "too many tokens" is more likely its throttle.
    let is_counted =
        kind.is_none_or(|kind| kind == InvalidRequest) || words.has("1|2|3|4|5|6|7|8|9");
    let tokens = words.has("token") && too_many && is_counted && !words.has(PARAMETER);
    let is_rate = [LONG_PERIOD, SHORT_PERIOD, RATE, THROTTLED, "wait|quota|balance|credit"]
        .iter()
        .any(|terms| words.has(terms));
    (context || prompt || tokens) && !is_rate
}

/// Whether it counts the prompt's tokens beside a smaller context, whatever else it says.
fn outnumbers_the_context(own: &OwnWords) -> bool {
    const WINDOW: &str = "context|kontext|ctx$|window|model len|seq len|上下文";
    let counts = || own.figures.iter().filter(|figure| !figure.is(PARAMETER));
    let largest =
        |terms| counts().filter(|figure| figure.is(terms)).map(|figure| figure.number).max();
    largest(WINDOW).is_some() && largest("token|prompt|input") > largest(WINDOW)
}

/// The request is larger than the whole limit, so no wait can help, whatever the server says.
pub(super) fn never_fits(own: &OwnWords) -> bool {
    let is_zero = |after: &str| {
        !after.strip_prefix('.').unwrap_or(after).starts_with(|c: char| c.is_ascii_digit())
    };
    let limit = own
        .figures
        .iter()
        .filter(|figure| figure.before.has("limit"))
        .map(|figure| figure.number)
        .max();
    let mut requested = own.figures.iter().filter(|figure| figure.is("requested|needs$|requires"));
    limit.is_some_and(|limit| requested.any(|amount| amount.number > limit))
        || own.text.contains("request too large for")
        || own.text.split("limit: 0").skip(1).any(is_zero)
}

/// The model is retired, or unknown here.
pub(super) fn is_model_gone(own: &OwnWords) -> bool {
    let of_a_field =
        "for this model|with this model|by this model|parameter|file|previous response";
    own.sentences.iter().any(|words| {
        words.has("model|deployment|engine|endpoints|模型")
            && words.has(GONE)
            && !words.has(of_a_field)
    })
}

// Failures whose status says one thing, and whose body another. A needless retry of a refusal costs
// seconds, and a missed one costs the call. The lists are in [`Words::has`]'s form.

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
const WRONG_REQUEST: &str = "invalid|unsupported|not support|t support|unknown|unrecognized|must$|should$|required|missing|\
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
pub(super) fn sounds_transient(own: &OwnWords, named: Option<u16>) -> bool {
    let both = |one, other| own.sentences.iter().any(|words| words.has(one) && words.has(other));
    // Only the message can show that the request is wrong, since some servers put one code on every
    // 4xx.
    let names_a_mistake = own.sentences[own.codes..]
        .iter()
        .any(|words| words.has(WRONG_REQUEST) && !words.has("invalid response|unknown error"));
    let names_a_5xx = named.is_some_and(|status| status >= 500)
        || both("status|code|error|http|returned", "500$|502$|503$|504$|520$|522$|524$|529$");
    let is_passing = names_a_5xx
        || own.says(SERVER_FAULT)
        || both(UPSTREAM, BROKEN)
        || both("model|模型", NOT_LOADED)
        || own.says(AGAIN) && (!own.says(AFTER_A_CHANGE) || own.says("wait"));
    own.says(LATER) || is_passing && !names_a_mistake
}

/// Whether a 5xx or a 429 says that this model cannot serve this request.
pub(super) fn is_the_models_own(own: &OwnWords) -> bool {
    [TEMPLATE, MEMORY, PLAN].into_iter().any(|terms| own.says(terms)) || is_model_gone(own)
}

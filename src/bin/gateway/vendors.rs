//! The providers that `run` stands in for.

use http::{Uri, request::Parts, uri::Scheme};
use tower_retry_hook::Dialect;

pub struct Vendor {
    /// The `NAME` of its table `[upstreams.NAME]`.
    pub name: &'static str,
    /// Its SDKs read their base URL from this.
    pub variable: &'static str,
    /// LiteLLM reads this one too.
    pub other_variable: &'static str,
    /// Its SDKs read their key from this.
    pub key_variable: &'static str,
    /// What its SDKs use if nothing is set.
    pub usual_url: &'static str,
    /// What its own clients speak, the usual one first.
    pub dialects: &'static [Dialect],
    key_prefixes: &'static [&'static str],
}

pub const VENDORS: &[Vendor] = &[
    Vendor {
        name: "openai",
        variable: "OPENAI_BASE_URL",
        other_variable: "OPENAI_API_BASE",
        key_variable: "OPENAI_API_KEY",
        usual_url: "https://api.openai.com/v1",
        dialects: &[Dialect::Chat, Dialect::Responses],
        key_prefixes: &["sk-proj-", "sk-svcacct-", "sk-admin-"],
    },
    Vendor {
        name: "anthropic",
        variable: "ANTHROPIC_BASE_URL",
        other_variable: "ANTHROPIC_API_BASE",
        key_variable: "ANTHROPIC_API_KEY",
        usual_url: "https://api.anthropic.com",
        dialects: &[Dialect::Anthropic],
        key_prefixes: &["sk-ant-"],
    },
    Vendor {
        name: "gemini",
        variable: "GOOGLE_GEMINI_BASE_URL",
        other_variable: "GEMINI_API_BASE",
        key_variable: "GEMINI_API_KEY",
        usual_url: "https://generativelanguage.googleapis.com",
        dialects: &[Dialect::Gemini, Dialect::Interactions],
        key_prefixes: &["AIza", "AQ.", "ya29."],
    },
];

/// What two URLs at the same origin have in common.
pub fn origin(url: &str) -> Option<(Scheme, String, u16)> {
    let url: Uri = url.parse().ok()?;
    Some((url.scheme()?.clone(), url.host()?.to_lowercase(), url.port_u16().unwrap_or(443)))
}

impl Vendor {
    pub fn named(name: &str) -> Option<&'static Self> {
        VENDORS.iter().find(|vendor| vendor.name == name)
    }

    /// The vendor whose own origin `url` is at.
    pub fn at(url: &str) -> Option<&'static Self> {
        VENDORS.iter().find(|vendor| origin(vendor.usual_url) == origin(url))
    }

    /// Checks that a request to a guessed upstream has this vendor's key. The program may have
    /// meant another provider, named in a `.env` that our variable overrides. We do not read that
    /// file, since an untrusted checkout could then send a real key anywhere.
    pub fn check_key(&self, head: &Parts, is_model_call: bool) -> Result<(), String> {
        let in_headers = ["authorization", "x-api-key", "x-goog-api-key", "api-key"]
            .into_iter()
            .flat_map(|name| head.headers.get_all(name))
            .map(|value| value.to_str().unwrap_or("unreadable"))
            .map(|value| value.split_once(' ').map_or(value, |(_scheme, key)| key));
        let query = head.uri.query().unwrap_or_default();
        let in_query = query.split('&').filter_map(|pair| pair.strip_prefix("key="));
        let protocols =
            head.headers.get("sec-websocket-protocol").and_then(|list| list.to_str().ok());
        let in_protocols = (protocols.unwrap_or_default().split(','))
            .filter_map(|protocol| protocol.trim().strip_prefix("openai-insecure-api-key."));
        let keys: Vec<_> =
            in_headers.chain(in_query).chain(in_protocols).filter(|key| !key.is_empty()).collect();
        let is_own = |key: &&str| self.key_prefixes.iter().any(|prefix| key.starts_with(prefix));
        if keys.iter().all(is_own) && !(keys.is_empty() && is_model_call) {
            return Ok(());
        }
        let Self { variable, usual_url, .. } = self;
        Err(format!(
            "this request was not sent, since its key does not look like one for {usual_url}, and nothing \
             says where else it goes: set {variable} in the environment of `retry-gateway run`"
        ))
    }
}

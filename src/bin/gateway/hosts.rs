//! The hosts whose TLS `run --intercept` ends. It tunnels to every other.

use std::{collections::BTreeSet, net::IpAddr};

use http::Uri;
use rustls::pki_types::DnsName;

use super::{bases::variable, callers, upstreams::Upstream};

/// A name that begins with a dot stands for the hosts under it. Gemini CLI's login goes to
/// `cloudcode-pa.googleapis.com`, which is left out since we cannot read its dialect.
const PROVIDERS: &str = "api.openai.com chatgpt.com api.anthropic.com openrouter.ai
    generativelanguage.googleapis.com aiplatform.googleapis.com api.deepseek.com api.groq.com
    api.mistral.ai api.x.ai api.perplexity.ai api.together.xyz api.fireworks.ai api.cerebras.ai
    .openai.azure.com .cognitiveservices.azure.com .services.ai.azure.com";

// A certificate's constraints have no wildcard inside a name, and one on `amazonaws.com` or
// `googleapis.com` would cover every service there. So the regions are listed.
const BEDROCK_REGIONS: &str = "af-south-1 ap-east-2 ap-northeast-1 ap-northeast-2 ap-northeast-3
    ap-south-1 ap-south-2 ap-southeast-1 ap-southeast-2 ap-southeast-3 ap-southeast-4
    ap-southeast-5 ap-southeast-6 ap-southeast-7 ca-central-1 ca-west-1 eu-central-1 eu-central-2
    eu-north-1 eu-south-1 eu-south-2 eu-west-1 eu-west-2 eu-west-3 il-central-1 me-central-1
    me-south-1 mx-central-1 sa-east-1 us-east-1 us-east-2 us-gov-east-1 us-gov-west-1 us-west-1
    us-west-2";
const VERTEX_REGIONS: &str = "africa-south1 asia-east1 asia-east2 asia-northeast1 asia-northeast2
    asia-northeast3 asia-south1 asia-southeast1 asia-southeast2 australia-southeast1
    australia-southeast2 europe-central2 europe-north1 europe-southwest1 europe-west1 europe-west2
    europe-west3 europe-west4 europe-west6 europe-west8 europe-west9 europe-west12 me-central1
    me-central2 me-west1 northamerica-northeast1 northamerica-northeast2 southamerica-east1
    southamerica-west1 us-central1 us-east1 us-east4 us-east5 us-south1 us-west1 us-west2 us-west3
    us-west4";

const BASE_URL_VARIABLES: &str = "OPENAI_BASE_URL OPENAI_API_BASE AZURE_OPENAI_ENDPOINT
    ANTHROPIC_BASE_URL ANTHROPIC_API_BASE GOOGLE_GEMINI_BASE_URL GEMINI_API_BASE
    AWS_ENDPOINT_URL_BEDROCK_RUNTIME";

pub struct Hosts(pub BTreeSet<String>);

impl Hosts {
    /// The providers' hosts, those of the `upstreams` and the base URL variables, and the `named`.
    pub fn new(named: &[String], upstreams: &[Upstream]) -> Self {
        let mut hosts: BTreeSet<_> = PROVIDERS.split_whitespace().map(str::to_owned).collect();
        for region in BEDROCK_REGIONS.split_whitespace() {
            hosts.insert(format!("bedrock-runtime.{region}.amazonaws.com"));
            hosts.insert(format!("bedrock-mantle.{region}.api.aws"));
        }
        for region in VERTEX_REGIONS.split_whitespace() {
            hosts.insert(format!("{region}-aiplatform.googleapis.com"));
        }
        let bases = BASE_URL_VARIABLES.split_whitespace().filter_map(variable);
        let urls = bases.chain(upstreams.iter().map(|upstream| upstream.url.clone()));
        hosts.extend(urls.filter_map(|url| parse(&url).ok()).chain(named.iter().cloned()));
        Self(hosts)
    }

    pub fn contains(&self, host: &str) -> bool {
        let is_under = |name: &String| name.starts_with('.') && host.ends_with(name);
        self.0.contains(host) || self.0.iter().any(is_under)
    }
}

/// The host in a name, a name with a port, or an `https` URL, if it can be intercepted.
pub fn parse(text: &str) -> Result<String, &'static str> {
    let url: Uri = text.trim().parse().unwrap_or_default();
    let host = url.host().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
    if url.scheme_str().is_some_and(|scheme| scheme != "https") {
        Err("only HTTPS can be intercepted")
    } else if callers::is_local(&host) || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
        Err("an IP address or this machine cannot be intercepted: use a base URL without the flag")
    } else if DnsName::try_from(&*host).is_err() {
        Err("expected a host's whole name, such as llm.example.com")
    } else {
        Ok(host)
    }
}

/// Why the calls to some base URLs will not be seen.
pub fn bypassed() -> Vec<String> {
    let why = |name| Some(format!("${name} is left alone: {}", parse(&variable(name)?).err()?));
    BASE_URL_VARIABLES.split_whitespace().filter_map(why).collect()
}

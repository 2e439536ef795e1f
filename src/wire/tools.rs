//! What the tools that a request offers can do, and whose they are.
//!
//! Both questions are answered from lists of what is known to be harmless. Anything unknown counts
//! as unsafe.

use super::{json::Json, words::squeezed};
use crate::base::text::is_among;

// The names are [`squeezed`], and have no version.
/// The tools that only read or make something, and those that the caller runs.
const HARMLESS: &str = "websearch websearchpreview websearchpremium openrouterwebsearch webfetch \
    filesearch toolsearch toolsearchtoolregex toolsearchtoolbm xsearch browsersearch documentlibrary \
    googlesearch googlesearchretrieval enterprisewebsearch parallelaisearch exaaisearch googlemaps \
    retrieval urlcontext novagrounding imagegeneration videoread videometadata advisor clock wait \
    programmatictoolcalling program localshell bash texteditor applypatch memory computer computeruse \
    computerusepreview computertoolset browsertoolset";
/// The tools that run code at the provider. They do no harm in a new sandbox that has no network.
const SANDBOXES: &str = "shell codeinterpreter codeexecution novacodeinterpreter";

/// Options that mean the same for any account, in lower case and without underscores.
const OPTIONS: &str = "type name description parameters execution strict cachecontrol ttl deferloading \
    allowedcallers inputexamples maxuses maxtokens maxcharacters maxcontenttokens maxresults usecache \
    alloweddomains blockeddomains excludedomains filters userlocation city country region timezone \
    searchcontextsize searchcontenttypes externalwebaccess citations enabled environment displaywidth \
    displayheight displaywidthpx displayheightpx displaynumber enablezoom container memorylimit \
    networkpolicy model size quality background moderation action outputformat outputcompression \
    partialimages inputfidelity dynamicretrievalconfig mode dynamicthreshold timerangefilter starttime \
    endtime responseinclusion caching maxwaitseconds urlsources clienttoolresults servertoolresults \
    userinput tools imagesettings caption complexity framecount framedurationms svg reasoning effort \
    inputimagemask imageurl searchtypes websearch imagesearch blockingconfidence enablewidget \
    groundingtypes places routing latitude longitude excludedpredefinedfunctions \
    enablepromptinjectiondetection disabledsafetypolicies";

/// Whether the request lets the provider act on the outside world: through MCP, a connector, an
/// agent, a sandbox that lasts or has a network, or a tool that we do not know. A stored prompt may offer any of these.
pub(super) fn can_act(body: Json<'_>) -> bool {
    let is_safe = |name: &str, tool: Json<'_>| {
        is_harmless(name) || is_among(SANDBOXES, stem(name)) && is_sealed(tool, body)
    };
    let acts = |tool: Json<'_>| match tool.get("type").or(tool.at(&["systemTool", "name"])) {
        _ if is_a_function(tool) => false,
        kind if kind.is_set() => !is_safe(&kind.text(), tool),
        _ => named_by_key(tool).any(|(name, options)| !is_safe(&name, options)),
    };
    body.has_any(["mcp_servers", "connectors", "agent", "agent_id"])
        || body.at(&["prompt", "id"]).is_set()
        || are_offered(body) && offered(body).any(acts)
}

pub(super) fn are_offered(body: Json<'_>) -> bool {
    let [functions, tools, config, input] =
        body.pick(["functions", "tools", "toolConfig", "input"]);
    functions.is_set() || tools.or(config).or(input).exists() && offered(body).next().is_some()
}

/// Whether running a tool of this name twice does no harm, however it is set up. The name may also be
/// that of its call or its result.
pub(super) fn is_harmless(name: &str) -> bool {
    is_among(HARMLESS, stem(name))
}

fn stem(name: &str) -> String {
    let name = squeezed(name);
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches("output");
    let stem = ["toolresult", "result", "call"].iter().find_map(|end| name.strip_suffix(end));
    stem.unwrap_or(name).into()
}

/// Whether the sandbox of `tool` is known to be new and without a network, or to be the caller's own.
fn is_sealed(tool: Json<'_>, body: Json<'_>) -> bool {
    let sandbox = tool.get("container").or(tool.get("environment"));
    // An automatic container is the one that the conversation has used before, if there is one.
    let may_be_reused = || {
        body.get("previous_response_id").is_set()
            || body.get("input").items().any(|item| {
                item.get("container_id").or(item.at(&["environment", "container_id"])).is_set()
            })
    };
    match sandbox.get("type").name() {
        b"local" => true,
        b"auto" | b"container_auto" => {
            let network = sandbox.get("network_policy");
            (!network.exists() || network.get("type").name() == b"disabled") && !may_be_reused()
        }
        // Anthropic and Google name a sandbox that lasts beside the tools.
        _ => {
            let [container, environment] = body.pick(["container", "environment"]);
            !(sandbox.exists()
                || environment.is_set()
                || container.is_string()
                || container.get("id").is_set())
        }
    }
}

/// Whether a provider's tool carries a value of its own, such as a URL, a token or an id.
pub(super) fn belong_to_an_account(body: Json<'_>) -> bool {
    let carries_values = |tool: Json<'_>| match tool.get("type") {
        _ if is_a_function(tool) => false,
        kind if kind.is_set() => !has_only_options(tool),
        _ => named_by_key(tool).any(|(_, options)| !has_only_options(options)),
    };
    offered(body).any(carries_values)
}

/// Each tool, also of those that a turn adds or a namespace holds.
fn offered(body: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let added = body.get("input").items().map(|item| item.get("tools"));
    let added = added.map(|tools| tools.get("add").or(tools.get("replace")).or(tools));
    let lists = [body.get("tools"), body.at(&["toolConfig", "tools"])].into_iter().chain(added);
    // Gemini also takes a single tool in place of a list.
    let tools = lists.flat_map(|list| list.items().chain(list.is_object().then_some(list)));
    tools.flat_map(|tool| tool.get("tools").items().chain([tool]))
}

fn is_a_function(tool: Json<'_>) -> bool {
    let [kind, name, function, schema, spec] =
        tool.pick(["type", "name", "function", "input_schema", "toolSpec"]);
    matches!(kind.name(), b"function" | b"custom" | b"namespace")
        || !kind.exists() && name.exists()
        || function.or(schema).or(spec).exists()
}

/// Gemini names each of its tools by a key, and Converse a point to cache at.
fn named_by_key(tool: Json<'_>) -> impl Iterator<Item = (String, Json<'_>)> {
    let members = tool.members().filter(|(_, value)| value.exists());
    let members = members.map(|(key, value)| (squeezed(&key.text()), value));
    members.filter(|(name, _)| name != "functiondeclarations" && name != "cachepoint")
}

fn has_only_options(options: Json<'_>) -> bool {
    let is_an_option = |name: &str, value: Json<'_>| match name {
        // These describe the caller's own tool.
        "parameters" if value.get("properties").exists() => true,
        "inputexamples" => true,
        // A toolset's options stand under the name of each of its tools.
        "configs" => value.members().all(|(_, options)| has_only_options(options)),
        // A string there is the id of one that is running.
        "container" if value.is_string() => false,
        _ => is_among(OPTIONS, name) && has_only_options(value),
    };
    options.items().all(has_only_options)
        && options
            .members()
            .all(|(key, value)| !value.is_set() || is_an_option(&squeezed(&key.text()), value))
}

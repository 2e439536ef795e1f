//! What the tools that a request offers can do, and whose they are.
//!
//! Both questions are answered from lists of what is known to be harmless. Anything unknown counts
//! as unsafe.

use super::json::Json;

/// Words in the names of tools that the caller runs, or that only search or work in a sandbox.
const REPEATABLE: &str = "search fetch retrieval context maps grounding code shell bash editor patch \
    computer browser memory image video advisor clock wait programmatic";
/// Words that make a tool unsafe to repeat, even if it also has one of [`REPEATABLE`].
const OUTSIDE: &str = "mcp connector agent";

/// Options that mean the same for any account, in lower case and without underscores.
const OPTIONS: &str = "type name description parameters execution strict cachecontrol ttl deferloading \
    allowedcallers inputexamples maxuses maxtokens maxcharacters maxcontenttokens maxresults usecache \
    alloweddomains blockeddomains excludedomains filters userlocation city country region timezone \
    searchcontextsize searchcontenttypes externalwebaccess citations enabled environment displaywidth \
    displayheight displaywidthpx displayheightpx displaynumber enablezoom container memorylimit \
    networkpolicy model size quality background moderation action outputformat outputcompression \
    partialimages inputfidelity dynamicretrievalconfig mode dynamicthreshold timerangefilter starttime \
    endtime";

/// Whether the request lets the provider act on the outside world: through MCP, a connector, an
/// agent, or a tool that we do not know. A stored prompt may offer any of these.
pub(super) fn can_act(body: Json<'_>) -> bool {
    let acts = |tool: Json<'_>| match tool.get("type").or(tool.at(&["systemTool", "name"])) {
        _ if is_a_function(tool) => false,
        kind if kind.is_set() => !is_repeatable(&kind.text()),
        _ => named_by_key(tool).any(|(name, _)| !is_repeatable(&name)),
    };
    body.pick(["mcp_servers", "connectors", "agent", "agent_id"]).iter().any(|name| name.is_set())
        || body.at(&["prompt", "id"]).is_set()
        || are_offered(body) && offered(body).any(acts)
}

pub(super) fn are_offered(body: Json<'_>) -> bool {
    let [functions, tools, config, input] =
        body.pick(["functions", "tools", "toolConfig", "input"]);
    functions.is_set() || tools.or(config).or(input).exists() && offered(body).next().is_some()
}

/// Whether running a tool of this name twice does no harm.
pub(super) fn is_repeatable(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let has = |words: &str| words.split(' ').any(|word| name.contains(word));
    has(REPEATABLE) && !has(OUTSIDE)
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
    let members = members.map(|(key, value)| (plain(&key.text()), value));
    members.filter(|(name, _)| name != "functiondeclarations" && name != "cachepoint")
}

fn has_only_options(options: Json<'_>) -> bool {
    let is_an_option = |name: &str, value: Json<'_>| match name {
        // These describe the caller's own tool.
        "parameters" if value.get("properties").exists() => true,
        "inputexamples" => true,
        // A string there is the id of one that is running.
        "container" if value.is_string() => false,
        _ => OPTIONS.split(' ').any(|known| known == name) && has_only_options(value),
    };
    options.items().all(has_only_options)
        && options
            .members()
            .all(|(key, value)| !value.is_set() || is_an_option(&plain(&key.text()), value))
}

fn plain(key: &str) -> String {
    key.replace('_', "").to_ascii_lowercase()
}

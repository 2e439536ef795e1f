//! The tools that a request offers.

use crate::wire::json::Json;

#[derive(Default)]
pub(crate) struct Offer {
    /// In the order of their declaration. A later one may replace an earlier.
    pub(crate) tools: Vec<Tool>,
    /// The server knows of more tools: from a toolset, a search, or something that it has stored.
    pub(crate) is_partial: bool,
    /// Schemas are in OpenAPI's form, and not JSON Schema's.
    pub(crate) open_api: bool,
    pub(crate) must_call: bool,
    /// The only tools that may be called, if the request narrows them.
    pub(crate) allowed: Option<Vec<String>>,
}

pub(crate) struct Tool {
    /// Empty for none.
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// As JSON.
    #[cfg_attr(not(feature = "json-schema"), expect(dead_code))]
    pub(crate) schema: Option<String>,
}

impl Offer {
    /// `namespace` is empty for none.
    pub(super) fn add(&mut self, namespace: &str, name: Json<'_>, schema: Json<'_>) {
        if name.is_set() {
            let schema = schema.is_object().then(|| schema.source().into());
            self.tools.push(Tool { namespace: namespace.into(), name: name.text().into(), schema });
        }
    }

    pub(super) fn allow<'a>(&mut self, names: impl IntoIterator<Item = Json<'a>>) {
        let names = names.into_iter().filter(|name| name.is_set());
        self.allowed = Some(names.map(|name| name.text().into()).collect());
    }

    /// Reads `tools` and `tool_choice` in OpenAI's and Anthropic's forms.
    pub(super) fn read(body: Json<'_>) -> Self {
        let mut offer = Self::default();
        offer.add_all(body.get("tools").or(body.get("functions")));
        let choice = body.get("tool_choice").or(body.get("function_call"));
        let narrowed = choice.get("allowed_tools").or(choice);
        let name = declaration(choice).get("name");
        let mode = narrowed.get("mode").or(choice.get("type")).or(choice);
        offer.must_call = name.is_set() || matches!(mode.name(), b"required" | b"any");
        if name.is_set() || mode.name() == b"none" {
            offer.allow([name]);
        } else if narrowed.get("tools").is_array() {
            offer.allow(narrowed.get("tools").items().map(|tool| declaration(tool).get("name")));
        }
        offer
    }

    pub(super) fn add_all(&mut self, tools: Json<'_>) {
        tools.items().for_each(|tool| self.add_declared(tool, ""));
    }

    pub(super) fn add_declared(&mut self, tool: Json<'_>, namespace: &str) {
        let [kind, name, inner] = declaration(tool).pick(["type", "name", "tools"]);
        if inner.is_array() {
            return inner.items().for_each(|tool| self.add_declared(tool, &name.text()));
        }
        let stands_for_others =
            ["toolset", "tool_search", "reference"].iter().any(|word| kind.text().contains(word));
        self.is_partial |= stands_for_others && !name.is_set();
        let schema = declaration(tool).get("parameters").or(tool.get("input_schema"));
        self.add(namespace, name, schema);
    }
}

fn declaration(tool: Json<'_>) -> Json<'_> {
    tool.get("function").or(tool.get("custom")).or(tool)
}

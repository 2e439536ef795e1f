use std::collections::BTreeMap;

use super::Interactions;
use crate::wire::{
    Reply,
    dialect::{
        Offer,
        draft::{Draft, Frames, ToolResult, as_object, list},
        jobs::Turns,
    },
    json::{Json, quote},
};

impl Turns for Interactions {
    fn native_turn(&self, frames: Frames<'_>, _: &Reply) -> Vec<String> {
        let mut streamed = BTreeMap::<_, Step>::new();
        let mut whole = Vec::new();
        frames(&mut |json| {
            let [index, start, delta] = json.pick(["index", "step", "delta"]);
            if start.is_object() {
                streamed.insert(index.u64(), Step::of(start));
            } else if let Some(step) = streamed.get_mut(&index.u64()).filter(|_| delta.is_object())
            {
                step.add(delta);
            }
            let steps = json.get("interaction").or(json).get("steps").items();
            let is_the_models = |step: &Json<'_>| !step.get("type").name().ends_with(b"_input");
            whole.extend(steps.filter(is_the_models).map(|step| step.source().into_owned()));
        });
        if streamed.is_empty() { whole } else { streamed.into_values().map(Step::finish).collect() }
    }

    fn tool_results(&self, results: &[ToolResult<'_>]) -> Vec<String> {
        let step = |(call, result): &ToolResult<'_>| {
            let (Ok(text) | Err(text)) = result;
            let is_error = result.is_err();
            let [id, name, text] = [call.id(), call.name(), text].map(quote);
            format!(
                r#"{{"type":"function_result","call_id":{id},"name":{name},"result":{text},"is_error":{is_error}}}"#
            )
        };
        results.iter().map(step).collect()
    }

    fn offer(&self, body: Json<'_>) -> Offer {
        let mut offer = Offer::default();
        offer.add_all(body.get("tools"));
        let has_more = |tool: Json<'_>| tool.get("type").name() == b"computer_use";
        offer.is_partial |= body.get("tools").items().any(has_more)
            || body
                .pick(["agent", "previous_interaction_id", "cached_content"])
                .iter()
                .any(|name| name.is_set());
        let choice = body.at(&["generation_config", "tool_choice"]);
        let [mode, names] = choice.get("allowed_tools").pick(["mode", "tools"]);
        offer.must_call = mode.or(choice).name() == b"any";
        if names.is_set() || mode.or(choice).name() == b"none" {
            offer.allow(names.items());
        }
        offer
    }
}

/// A step that grows by deltas.
struct Step {
    members: Draft,
    /// The content of a step, or the summary of a thought.
    content: Vec<Draft>,
    arguments: String,
}

impl Step {
    fn of(start: Json<'_>) -> Self {
        let content =
            start.get("content").or(start.get("summary")).items().map(Draft::of).collect();
        Self { members: Draft::of(start), content, arguments: String::new() }
    }

    fn add(&mut self, delta: Json<'_>) {
        let kind = delta.get("type").name();
        let piece = delta.get("content").or(delta);
        let is_text = matches!(piece.get("type").name(), b"text" | b"text_annotation_delta");
        match (
            kind,
            self.content.last_mut().filter(|last| is_text && last.get("type") == r#""text""#),
        ) {
            (_, Some(text)) => text.merge(piece, &["type"]),
            (b"arguments_delta", _) => self.arguments += &delta.get("arguments").text(),
            (b"thought_summary", _) => self.content.push(Draft::of(piece)),
            (kind, _) if kind.ends_with(b"annotation_delta") => {}
            _ if self.members.get("type") == r#""model_output""# => {
                self.content.push(Draft::of(delta))
            }
            _ => self.members.merge(delta, &["type"]),
        }
    }

    fn finish(mut self) -> String {
        if !self.content.is_empty() {
            let key =
                if self.members.get("type") == r#""thought""# { "summary" } else { "content" };
            self.members.set(key, list(self.content));
        }
        if !self.arguments.is_empty() {
            self.members.set("arguments", as_object(&self.arguments));
        }
        self.members.to_string()
    }
}

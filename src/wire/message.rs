//! A conversation as plain text, for a service that does not speak HTTP.

use super::{
    Dialect,
    json::{Index, Json},
    turn_kind::{TurnKind, parts},
};

/// One turn of a request's [conversation](crate::ModelRequest::messages).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    role: &'static str,
    text: String,
}

impl Message {
    /// Who speaks: `system`, `user`, `assistant` or `tool`.
    pub fn role(&self) -> &str {
        self.role
    }

    /// What was said. It is empty for a turn that has only attachments or tool calls.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn all_in(body: &[u8], dialect: Dialect) -> Vec<Self> {
        let mut index = Index::default();
        let body = index.parse(body).unwrap_or_default();
        let system =
            body.pick(["system", "instructions", "systemInstruction", "system_instruction"]);
        let system = system.into_iter().filter(|text| text.is_set()).map(|text| ("system", text));
        let conversation = body.get(dialect.wire().turns_key());
        let bare_prompt = conversation.is_string().then_some(("user", conversation));
        let turns = conversation.items().map(|turn| match TurnKind::of(turn) {
            TurnKind::System => ("system", turn),
            TurnKind::User => ("user", turn),
            TurnKind::Assistant => ("assistant", turn),
            TurnKind::ToolResult => ("tool", turn),
        });
        let all = system.chain(bare_prompt).chain(turns);
        all.map(|(role, turn)| Self { role, text: text_of(turn) }).collect()
    }
}

fn text_of(json: Json<'_>) -> String {
    let own = json.get("text").or(json.get("content")).or(json.get("output")).or(json);
    json.items()
        .chain(parts(json))
        .fold(own.text().into(), |text: String, part| text + &text_of(part))
}

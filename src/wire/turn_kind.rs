//! Who a turn of a conversation is from, going by its shape.

use super::json::Json;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TurnKind {
    /// Instructions, or an item that sets the conversation up or stands for its earlier part.
    System,
    User,
    Assistant,
    ToolResult,
}

impl TurnKind {
    pub(super) fn of(turn: Json<'_>) -> Self {
        let [role, kind] = turn.pick(["role", "type"]).map(Json::name);
        match role {
            b"system" | b"developer" => Self::System,
            _ if is_tool_result(turn) => Self::ToolResult,
            _ if role == b"user" || kind == b"user_input" => Self::User,
            // Gemini lets a user's turn leave its role out.
            b"" if turn.get("parts").exists() => Self::User,
            _ if sets_up(kind) => Self::System,
            _ => Self::Assistant,
        }
    }
}

/// Whether a turn or a part of this type changes the tools or the settings, or is a summary.
pub(super) fn sets_up(kind: &[u8]) -> bool {
    kind.ends_with(b"_tools")
        || kind.starts_with(b"compaction")
        || matches!(
            kind,
            b"system_input"
                | b"configuration_update"
                | b"tool_addition"
                | b"tool_removal"
                | b"tool_search_output"
        )
}

/// The blocks of a turn whose content is a list.
pub(super) fn parts(turn: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    turn.get("content").or(turn.get("parts")).items()
}

pub(super) fn is_assistant(turn: Json<'_>) -> bool {
    matches!(turn.get("role").name(), b"assistant" | b"model")
        || turn.get("type").name() == b"model_output"
}

pub(super) fn is_tool_result(turn: Json<'_>) -> bool {
    let is_result = |part: Json<'_>| {
        matches!(part.get("type").name(), b"tool_result" | b"function_result")
            || part
                .pick(["toolResult", "functionResponse", "function_response"])
                .iter()
                .any(|r| r.exists())
    };
    matches!(turn.get("role").name(), b"tool" | b"function")
        || turn.get("type").name().ends_with(b"_output") && !is_assistant(turn)
        || parts(turn).chain([turn]).any(is_result)
}

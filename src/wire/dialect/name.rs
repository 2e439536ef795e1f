/// A provider's wire format.
///
/// It is recognised from the request. [`ModelRequest::with_dialect`](crate::ModelRequest::with_dialect)
/// overrides that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// OpenAI's Chat Completions and the many servers that copy it: `…/chat/completions`.
    Chat,
    /// OpenAI's Responses: `…/responses`.
    Responses,
    /// Anthropic's Messages: `…/messages`, `:rawPredict` on Vertex, and `invoke` on Bedrock.
    Anthropic,
    /// Google's `:generateContent` and `:streamGenerateContent`.
    Gemini,
    /// Ollama's `/api/chat` and `/api/generate`.
    Ollama,
    /// Amazon Bedrock's `/model/…/converse` and `/model/…/converse-stream`.
    Converse,
    /// Google's `…/interactions`.
    Interactions,
}

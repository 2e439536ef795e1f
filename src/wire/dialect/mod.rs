//! The providers' formats, a module each.

mod anthropic;
mod bedrock;
mod chat;
mod converse;
mod draft;
mod gemini;
mod interactions;
pub(super) mod jobs;
mod name;
mod offer;
mod ollama;
mod responses;

use self::jobs::Wire;
pub use self::name::Dialect;
pub(super) use self::{
    draft::{ToolResult, list, turn_of},
    jobs::Decoded,
};
pub(crate) use self::{jobs::Background, offer::Offer, responses::job::Job};
use super::json::Index;

impl Dialect {
    pub(crate) const ALL: &[Self] = &[
        Self::Chat,
        Self::Responses,
        Self::Anthropic,
        Self::Gemini,
        Self::Ollama,
        Self::Converse,
        Self::Interactions,
    ];

    /// The tools that a request's body offers.
    pub(crate) fn offer(self, body: &[u8]) -> Offer {
        self.wire().offer(Index::default().parse(body).unwrap_or_default())
    }

    /// OpenTelemetry's name for the provider whose format this is.
    pub(crate) fn provider(self) -> &'static str {
        match self {
            Self::Chat | Self::Responses => "openai",
            Self::Anthropic => "anthropic",
            Self::Gemini | Self::Interactions => "gcp.gen_ai",
            Self::Ollama => "ollama",
            Self::Converse => "aws.bedrock",
        }
    }

    pub(super) fn wire(self) -> &'static dyn Wire {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
            Self::Anthropic => &anthropic::Anthropic,
            Self::Gemini => &gemini::Gemini,
            Self::Ollama => &ollama::Ollama,
            Self::Converse => &converse::Converse,
            Self::Interactions => &interactions::Interactions,
        }
    }
}

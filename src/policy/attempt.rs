use crate::{
    base::usage::Usage,
    hook::Attempt,
    model::{ModelError, ModelRequest, ModelResponse},
    wire::Reply,
};

/// An attempt of a model call.
///
/// A live stream is shown to the policies twice under one number: at its first output, when a
/// retry is still unseen, and at its end.
pub type ModelAttempt<'a> = Attempt<'a, ModelRequest, ModelResponse, ModelError>;

impl<'a> ModelAttempt<'a> {
    /// What went wrong, if anything did: the error, or the failure that the response reports.
    pub fn failure(&self) -> Option<&'a ModelError> {
        self.result().as_ref().map_or_else(Some, ModelResponse::error)
    }

    /// The answer, if it is whole.
    ///
    /// A stream has one only if it was held to its end, or if a policy called
    /// [`ModelRequest::require_reply`], as [`retry_if_reply`](super::retry_if_reply) does.
    pub fn reply(&self) -> Option<&'a Reply> {
        self.response()?.reply()
    }

    /// The tokens that the provider reported for this attempt, whole or not.
    pub fn usage(&self) -> Option<Usage> {
        self.result().as_ref().map_or_else(|error| error.0.usage, |response| response.0.usage)
    }
}

//! Answers that cannot be read, of which none may pass a judge unseen.

use std::sync::atomic::Ordering::Relaxed;

use crate::{
    config::Resolved,
    model::{ModelError, ModelRequest, ModelResponse, Outcome, read::Form, request::Plan},
    wire::{Dialect, ErrorKind, request::Purpose},
};

/// Why the call should not be made: its answer could not be read, or could not be judged.
pub(super) fn check(
    request: &ModelRequest,
    plan: &Plan,
    resolved: &Resolved,
    forwarded: bool,
) -> Result<(), ModelError> {
    let profile = request.profile();
    let is_chat = profile.dialect == Some(Dialect::Chat) && (profile.stream || !forwarded);
    let is_unread = profile.dialect.is_none()
        && matches!(profile.purpose, Purpose::Generate | Purpose::Unknown);
    let message = if resolved.reading.form != Form::Http && !is_chat {
        "a service that does not speak HTTP answers as a Chat stream does: make its request with \
         `ModelRequest::chat`"
    } else if is_unread && plan.needs_reply && !forwarded {
        "no policy can judge the answer, since the request is in no known dialect: name one with \
         `ModelRequest::with_dialect`"
    } else {
        // Through `for_http()`, requests that are not model calls must still pass.
        let is_checked = plan.needs_reply || !plan.watchers.is_empty();
        let is_skipped = is_unread && is_checked && profile.may_generate;
        if is_skipped && !resolved.setup.warned.swap(true, Relaxed) {
            tracing::warn!(
                "a policy that judges answers cannot run on a request in no known dialect"
            );
        }
        return Ok(());
    };
    Err(ModelError::new(ErrorKind::InvalidRequest, message))
}

/// Fails an answer that is not in its dialect, if a judge or a closure may have passed it unseen.
pub(super) fn judged(response: ModelResponse, may_be_judged: bool) -> Outcome {
    if may_be_judged && response.is_unread() && response.request().dialect().is_some() {
        let message = "the answer is compressed or not in its dialect, so no policy could judge it";
        let mut error = ModelError::new(ErrorKind::UnknownFormat, message);
        error.0.status = Some(response.status());
        return Err(error);
    }
    Ok(response)
}

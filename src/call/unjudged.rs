//! Fails a call whose answer a judge cannot read, so that nothing passes unjudged.

use std::sync::atomic::Ordering::Relaxed;

use super::Call;
use crate::{
    model::{
        ModelError,
        read::{Form, Received},
    },
    wire::{Dialect, ErrorKind, request::Purpose},
};

impl Call {
    /// Why the call should not be made: its answer could not be read, or could not be judged.
    pub(super) fn check_readable(&self) -> Result<(), ModelError> {
        let profile = self.state.request.profile();
        let forwarded = self.route.forwarded;
        let is_chat = profile.dialect == Some(Dialect::Chat) && (profile.stream || !forwarded);
        let is_unread = profile.dialect.is_none()
            && matches!(profile.purpose, Purpose::Generate | Purpose::Unknown);
        let message = if self.resolved.reading.form != Form::Http && !is_chat {
            "a service that does not speak HTTP answers as a Chat stream does: make its request with \
             `ModelRequest::chat`"
        } else if is_unread && self.plan.reply && !forwarded {
            "no policy can judge the answer, since the request is in no known dialect: name one with \
             `ModelRequest::with_dialect`"
        } else {
            // Through `for_http()`, requests that are not model calls must still pass.
            let is_checked = self.plan.reply || !self.plan.watchers.is_empty();
            if is_unread
                && is_checked
                && profile.may_generate
                && !self.resolved.setup.warned.swap(true, Relaxed)
            {
                tracing::warn!(
                    "a policy that judges answers cannot run on a request in no known dialect"
                );
            }
            return Ok(());
        };
        Err(ModelError::new(ErrorKind::InvalidRequest, message))
    }

    pub(super) fn may_be_judged(&self) -> bool {
        self.plan.reply || self.resolved.chain.has_closures
    }

    /// Fails an answer that is not in its dialect, if a judge or a closure has passed it unseen.
    pub(super) fn fail_if_unjudged(&self, received: &mut Received) {
        let Ok(response) = &received.outcome else { return };
        if self.may_be_judged() && response.is_unread() && response.request().dialect().is_some() {
            let message =
                "the answer is compressed or not in its dialect, so no policy could judge it";
            let mut error = ModelError::new(ErrorKind::UnknownFormat, message);
            error.0.status = Some(response.status());
            received.outcome = Err(error);
        }
    }
}

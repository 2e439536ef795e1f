//! Makes sure that a policy which judges answers has had one to judge.

use std::sync::atomic::Ordering::Relaxed;

use super::Call;
use crate::model::read::{Received, Running};

impl Call {
    /// A policy that looked for a reply and found none has passed without judging.
    pub(super) fn leave_no_check_undone(&self, received: &mut Received) {
        let Ok(response) = &received.outcome else { return };
        let (needs, profile) = (response.request().needs(), response.request().profile());
        let judged = needs.reply || response.0.reply_wanted.load(Relaxed);
        if let (Running::Answer(reader), true) = (&mut received.running, judged) {
            reader.keep_reply();
        } else if let Some(error) = response.unjudged().filter(|_| judged) {
            received.outcome = Err(error);
        } else if response.is_unread()
            && (judged || !needs.watchers.is_empty())
            && profile.may_generate
        {
            self.warn_once(
                "the response is in no known dialect (see `ModelRequest::with_dialect`)",
            );
        } else if judged && response.is_live() && response.0.reply.is_none() {
            self.warn_once(
                "it first asked for the reply when the stream had ended (see `retry_if_reply`)",
            );
        }
    }

    fn warn_once(&self, why: &str) {
        if !self.resolved.setup.warned.swap(true, Relaxed) {
            tracing::warn!("a policy that judges answers cannot run, since {why}");
        }
    }
}

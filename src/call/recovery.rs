use crate::{
    base::history::StopReason,
    config::Resolved,
    model::{Continuation, ModelError, ModelRequest, Outcome, read::Carry},
    wire::{AFTER_QUOTE, Background, Dialect, EditError, ErrorKind, Role, Splicer, edit},
};

/// How the next attempt relates to what the caller has.
pub(super) enum Recovery {
    /// The caller has nothing yet.
    None,
    /// The answer begins anew, and an event says so. It is `unseen` under `into_reply`.
    Restart { unseen: bool },
    /// The model is asked to go on.
    Resume(Carry),
    /// No further attempt is possible. If resume was asked for, this holds the reason why it cannot
    /// be done.
    Impossible(Option<&'static str>),
}

impl Recovery {
    /// Resumes an answer that ended in `outcome`, unless that cannot be done faithfully.
    pub(super) fn resume(
        carry: Carry,
        request: &ModelRequest,
        outcome: &Outcome,
        resolved: &Resolved,
    ) -> Self {
        let profile = request.profile();
        let obstacle = if profile.choices > 1 {
            Some("it has several choices")
        } else if profile.constrained && !carry.splicer.text().trim().is_empty() {
            Some("it is held to a schema, under which a continuation would start anew")
        } else if profile.background != Background::None {
            Some("it is a background job")
        } else if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Repetition) {
            Some("its loop was delivered")
        } else if let Err(EditError(signed)) = request.check_unsigned() {
            Some(signed)
        } else if request.clone().append_message(Role::Assistant, "any text").is_err() {
            Some("its request has no conversation to continue")
        } else {
            carry.splicer.obstacle(resolved.values.continuation != Continuation::UserTurn)
        };
        if obstacle.is_some() { Self::Impossible(obstacle) } else { Self::Resume(carry) }
    }

    /// Whether the caller has had any output.
    pub(super) fn follows_output(&self) -> bool {
        !matches!(self, Self::None | Self::Restart { unseen: true })
    }

    /// Says why an answer was not resumed, where that is why the call ended in `cause`.
    pub(super) fn explain(&self, cause: ModelError) -> ModelError {
        let why = match (self, cause.history().stop_reason()) {
            (Self::Impossible(Some(why)), Some(StopReason::Delivered)) => *why,
            (Self::Resume(_), Some(StopReason::MayHaveActed)) => {
                "the server keeps its conversation, or a tool of its may have run"
            }
            (Self::Resume(carry), _)
                if carry.splicer.has_missed() && cause.kind() == ErrorKind::BadSample =>
            {
                let message = cause.message().to_owned();
                return cause.cannot_resume(message);
            }
            _ => return cause,
        };
        let message = format!("the answer failed ({}), and {why}", cause.kind());
        cause.cannot_resume(message)
    }
}

/// `request`, changed to ask for what follows the delivered text. It is made anew from the caller's
/// each time, so one continuation is never stacked on another.
pub(super) fn continuation(
    mut request: ModelRequest,
    splicer: &Splicer,
    how: Continuation,
) -> Result<ModelRequest, EditError> {
    let delivered = splicer.text();
    let user_turn = how == Continuation::UserTurn;
    let Some(dialect) = request.dialect().filter(|_| !delivered.trim().is_empty()) else {
        return Ok(request);
    };
    // Anthropic rejects a prefill's trailing whitespace, and elsewhere it derails the tokeniser.
    let said = if user_turn { delivered } else { delivered.trim_end() };
    request.append_message(Role::Assistant, said)?;
    if let Some(member) = splicer.turn_member() {
        request.set_body(edit::set_in_last_turn(request.body(), dialect, member)?);
    }
    if user_turn {
        request.append_message(Role::User, &instruction(splicer))?;
    } else if how == Continuation::VllmPrefill && dialect == Dialect::Chat {
        request.set_body(edit::continue_final_message(request.body())?);
    }
    Ok(request)
}

/// The wording matters: small models ignore a milder sentence.
fn instruction(splicer: &Splicer) -> String {
    match splicer.quote() {
        Some(quote) => format!(
            "Your message was cut off by a network error. Your next message must start with the \
             exact words \"{quote}{AFTER_QUOTE}."
        ),
        None => "Your message was cut off by a network error. Write it again from its beginning, \
             word for word, and this time complete it."
            .into(),
    }
}

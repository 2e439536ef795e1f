use std::task::{Context, Poll, ready};

use super::{Reader, Received, Running};
use crate::{
    model::{NextPiece, Outcome, Pieces, View},
    wire::Reply,
};

/// A live answer with no call behind it: a late failure is simply an error.
struct SingleAttempt {
    reader: Option<Box<Reader>>,
    rest: Box<dyn Pieces>,
}

impl Received {
    /// The outcome, with no recovery and no further vote.
    pub(crate) fn into_outcome(self) -> Outcome {
        match self.running {
            Running::Nothing => self.outcome,
            Running::Answer(reader) => {
                let body = SingleAttempt { reader: Some(reader), rest: Box::new(()) };
                let mut response = self.outcome?.with_body(body);
                response.0.has_no_later_vote = true;
                Ok(response)
            }
            // A retry from above would start a second job.
            Running::Job(reader) => self.outcome.map_err(|mut error| {
                if let Some(job) = reader.job() {
                    (error.0.job, error.0.failure.should_retry) = (Some(job.into()), Some(false));
                }
                error
            }),
        }
    }
}

impl Pieces for SingleAttempt {
    fn poll_piece(&mut self, cx: &mut Context<'_>, view: View) -> Poll<NextPiece> {
        if let Some(reader) = &mut self.reader
            && let Some(piece) = ready!(reader.poll_next(cx, view))
        {
            return Poll::Ready(Some(Ok(piece)));
        }
        if let Some(reader) = self.reader.take() {
            self.rest = reader.conclude_live().0?.into_pieces();
        }
        self.rest.poll_piece(cx, view)
    }

    fn take_summary(&mut self) -> Option<Reply> {
        self.rest.take_summary()
    }
}

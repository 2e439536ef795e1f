//! A [`Reader`] of a background job outlives its connection.

use bytes::Bytes;
use http::{Method, Request, header};

use super::{End, Reader};
use crate::{
    model::{ModelError, ModelRequest, read::source::Source, request::secrets},
    wire::{Dialect, ErrorKind},
};

impl Reader {
    /// The id of the background job that this reads, while that may be running.
    pub(crate) fn job(&self) -> Option<&str> {
        self.parser.job.as_ref()?.running()
    }

    pub(crate) fn can_rejoin(&self) -> bool {
        self.parser.job.as_ref().is_some_and(|job| !job.refused)
    }

    /// Takes the failure that has ended the stream of a running job.
    pub(crate) fn break_off(&mut self) -> Option<ModelError> {
        self.job()?;
        let error = match self.end.take()? {
            End::Failed(error) | End::Reported(error) => self.stamp(error),
            end => {
                self.end = Some(end);
                return None;
            }
        };
        self.hang_up();
        Some(error)
    }

    pub(crate) fn hang_up(&mut self) {
        self.source.close();
    }

    /// The request for the rest of the job's events. A job stays with its origin, but gets the
    /// `current` request's key, which may have been refreshed.
    pub(crate) fn rejoining(&self, current: &ModelRequest) -> Result<ModelRequest, ModelError> {
        let created = &self.source.exchange.request;
        let at_home = secrets::origin(created.uri()) == secrets::origin(current.uri());
        let (mut head, _) =
            Request::from(if at_home { current } else { created }.clone()).into_parts();
        let uri = self.parser.job.as_ref().and_then(|job| job.rest(created.uri()));
        let unnumbered = || ModelError::new(ErrorKind::CannotResume, "its events have no numbers");
        head.method = Method::GET;
        head.uri = uri.ok_or_else(unnumbered)?;
        for name in [header::CONTENT_TYPE, header::CONTENT_LENGTH] {
            head.headers.remove(name);
        }
        Ok(ModelRequest::from(Request::from_parts(head, Bytes::new()))
            .with_dialect(Dialect::Responses))
    }

    /// Goes on with the response to that request.
    pub(in crate::model::read) fn rejoin(&mut self, mut source: Source) {
        source.exchange.request = self.source.exchange.request.clone();
        source.allow(source.exchange.stretch(source.exchange.settings.no_output));
        self.source = source;
        self.parser.rejoin(self.unsent.ready_bytes + self.unsent.held_bytes);
    }
}

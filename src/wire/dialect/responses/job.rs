//! A background job, whose stream can be joined again where it broke off.

use bytes::Bytes;
use http::Uri;

use crate::{
    base::text,
    wire::{
        ErrorKind, Failure,
        framing::{Scanner, Shape},
        json::{Index, Json},
        url,
    },
};

#[derive(Default)]
pub(crate) struct Job {
    id: Option<String>,
    /// The number of the last event that was read.
    cursor: Option<u64>,
    /// Keep-alives and errors since then. They have numbers of their own, which may or may not be the job's.
    unplaced: u64,
    pub(crate) over: bool,
    /// Its events were refused here, so reading on would leave a hole in the answer.
    pub(crate) refused: bool,
    /// The start of a rejoined stream, until it has an event that is new.
    replay: Option<Scanner>,
}

/// The number of an event that belongs to the job, and not to one connection.
fn number(event: Json<'_>) -> Option<u64> {
    let kind = event.get("type").name().strip_prefix(b"response.");
    kind.filter(|kind| *kind != b"error").and(event.get("sequence_number").u64())
}

impl Job {
    pub(in crate::wire) fn note(&mut self, event: Json<'_>) {
        let [kind, response] = event.pick(["type", "response"]);
        if self.id.is_none() && response.get("id").is_set() {
            self.id = Some(text::truncate(&response.get("id").text(), 2048).to_owned());
        }
        match number(event) {
            Some(number) => (self.cursor, self.unplaced) = (Some(number), 0),
            None => self.unplaced += u64::from(event.get("sequence_number").exists()),
        }
        let ended = |status: &[u8]| !matches!(status, b"" | b"queued" | b"in_progress");
        self.over |= ended(response.get("status").name()) || kind.name() == b"response.failed";
    }

    /// The job's id, if that is known and the job may still be running.
    pub(crate) fn running(&self) -> Option<&str> {
        self.id.as_deref().filter(|_| !self.over)
    }

    /// Where the rest of its events are, given where it was created.
    pub(crate) fn rest(&self, created_at: &Uri) -> Option<Uri> {
        let path = created_at.path().trim_end_matches('/');
        let id = self.running()?;
        let query = created_at.query().map(|query| format!("{query}&")).unwrap_or_default();
        let id = url::segment(id).replace('.', "%2E");
        let after = self.cursor?;
        url::with_target(
            created_at,
            &format!("{path}/{id}?{query}stream=true&starting_after={after}"),
        )
    }

    pub(in crate::wire) fn rejoin(&mut self) {
        self.replay = Some(Scanner::default());
    }

    /// Takes a chunk of the stream, and returns it without the events that were read before.
    pub(in crate::wire) fn news(
        &mut self,
        chunk: Bytes,
        max_event: usize,
    ) -> Result<Bytes, Failure> {
        let Some(scanner) = &mut self.replay else { return Ok(chunk) };
        let lost = |why| Err(Failure::new(ErrorKind::CannotResume, why));
        let mut index = Index::within(max_event);
        let next = self.cursor.unwrap_or(0).saturating_add(1);
        scanner.push(chunk);
        while let Some(shape) = scanner.next(|_| None) {
            let event = index.parse(scanner.fields(shape).1).unwrap_or_default();
            let is_new = match (shape, number(event)) {
                (Shape::Filler, _) => false,
                (Shape::Event, Some(number)) if number > next.saturating_add(self.unplaced) => {
                    return lost("the rejoined stream leaves events out");
                }
                (Shape::Event, Some(number)) => number >= next,
                // If an error was the job's own, the event that ends the job comes after it.
                (Shape::Event, None) => {
                    self.unplaced += u64::from(event.get("type").name().ends_with(b"error"));
                    false
                }
                _ => return lost("the rejoined response is not a stream of events"),
            };
            if is_new {
                return Ok(self.replay.take().unwrap_or_default().take_all());
            }
            scanner.take(scanner.whole());
        }
        // An event that is too large is for the parser to refuse.
        let too_large = self.replay.take_if(|scanner| scanner.unfinished() > max_event);
        Ok(too_large.unwrap_or_default().take_all())
    }
}

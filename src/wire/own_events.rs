//! What we add to a provider's stream: filler, and a last event that says why it failed.

use http::{HeaderMap, Uri, header};

use super::{
    Dialect, Failure,
    framing::{Layout, Output, amazon},
    late_error::{LateError, Position},
    request::Profile,
};

/// Writes into one stream, between two of its frames.
pub(crate) struct OwnEvents {
    dialect: Dialect,
    layout: Layout,
    out: Output,
    position: Position,
}

impl OwnEvents {
    pub(super) fn new(dialect: Dialect, layout: Layout) -> Self {
        Self { dialect, layout, out: Output::new(layout), position: Position::default() }
    }

    /// For a stream of which only the head has come. `None` if that announces something else.
    pub(crate) fn after_head(profile: &Profile, uri: &Uri, response: &HeaderMap) -> Option<Self> {
        let dialect = profile.dialect.filter(|_| profile.stream)?;
        let layout = match profile.layout {
            Layout::Unknown => dialect.wire().text_layout(uri),
            binary => binary,
        };
        let content_type = response.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let says = |word| content_type.is_some_and(|kind| kind.to_ascii_lowercase().contains(word));
        let is_other = match layout {
            Layout::Objects | Layout::Array => says("event-stream"),
            _ => says("json"),
        };
        (!is_other && !says("html")).then(|| Self::new(dialect, layout))
    }

    pub(crate) fn has_the_layout_of(&self, other: &Self) -> bool {
        self.layout == other.layout
    }

    /// Takes note of bytes that the caller gets.
    pub(crate) fn follow(&mut self, bytes: &[u8]) {
        self.out.follow(bytes, self.layout);
        self.dialect.wire().follow(bytes, &mut self.position);
    }

    /// Bytes that the client who sent `request` will count as a sign of life, and otherwise ignore.
    pub(crate) fn filler(&mut self, request: &HeaderMap) -> Vec<u8> {
        match self.layout {
            Layout::Events => self.dialect.wire().filler(request, &mut self.out),
            Layout::Messages | Layout::Chunks => return amazon::filler(),
            _ => self.out.verbatim(" "),
        }
        self.out.take()
    }

    /// The stream's last event. `summary` is all that we know of the failure, in one line.
    pub(crate) fn error(
        mut self,
        failure: &Failure,
        status: Option<u16>,
        summary: &str,
    ) -> Vec<u8> {
        let error = LateError::new(failure, status, summary, self.position);
        if matches!(self.layout, Layout::Messages | Layout::Chunks) {
            return amazon::exception(error.kind, &error.message);
        }
        self.dialect.wire().error_event(&error, &mut self.out);
        self.out.take()
    }
}

use std::{error::Error, fmt, io, time::Duration};

/// The clock that a [`Stalled`] response ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// The wait for the response head and the first chunk.
    FirstResponse,
    /// The wait between two chunks.
    Gap,
    /// The wait between two chunks before the first output, or in a tool call or reasoning block.
    ThinkingGap,
    /// The wait for model output, which keep-alives do not end.
    NoOutput,
    /// The wait for the text that `min_bytes_per_minute` asks for.
    Throughput,
}

/// A response went silent for too long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stalled {
    pub(crate) clock: Clock,
    pub(crate) limit: Duration,
    pub(crate) chunks: u64,
    pub(crate) bytes: u64,
    /// The limit is that of a stall layer, and not a setting of a model call.
    pub(crate) is_from_a_layer: bool,
}

impl Stalled {
    /// The clock that expired.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// That clock's limit.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// How many chunks, or items of a stream, had arrived.
    pub fn chunks(&self) -> u64 {
        self.chunks
    }

    /// How many bytes had arrived. Zero for a stream, whose items have no size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl fmt::Display for Stalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { clock, limit, chunks, bytes, .. } = self;
        let missing = match clock {
            Clock::FirstResponse => return write!(f, "no response for {limit:?}"),
            Clock::Gap | Clock::ThinkingGap => "chunk",
            Clock::NoOutput => "model output",
            Clock::Throughput => "more than a trickle of text",
        };
        write!(f, "no {missing} for {limit:?} (chunks so far: {chunks}")?;
        if *bytes > 0 {
            write!(f, ", bytes: {bytes}")?;
        }
        f.write_str(")")
    }
}

impl Error for Stalled {}

impl From<Stalled> for io::Error {
    fn from(stalled: Stalled) -> Self {
        Self::new(io::ErrorKind::TimedOut, stalled)
    }
}

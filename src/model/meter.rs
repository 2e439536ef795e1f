//! Reports the memory that a call holds, for a server that has one budget for all its calls.

use std::sync::Arc;

use super::ModelRequest;

/// Smaller changes are not worth reporting.
const STEP: usize = 32 << 10;

/// Among a request's extensions, it hears how much its call holds beyond that request: edited copies
/// of the body, what is kept of responses, and an estimate of what the client has read ahead.
///
/// The closure gets each change in bytes, in steps of at least 32 KiB, and they add up to zero once the
/// call is dropped. It runs inside the call's `poll`. To make room, drop a call or
/// [`abort`](crate::ModelBody::abort) its body.
#[derive(Clone)]
pub struct MemoryMeter(Arc<dyn Fn(isize) + Send + Sync>);

impl MemoryMeter {
    /// A meter that tells `on_change`.
    pub fn new(on_change: impl Fn(isize) + Send + Sync + 'static) -> Self {
        Self(Arc::new(on_change))
    }
}

debug_as!(MemoryMeter);

/// The bytes that one buffer has reported. Dropping it takes them back.
#[derive(Default)]
pub(crate) struct Counted {
    bytes: usize,
    meter: Option<MemoryMeter>,
}

impl Counted {
    #[inline]
    pub(crate) fn set(&mut self, bytes: usize, request: &ModelRequest) {
        if bytes.abs_diff(self.bytes) >= STEP {
            self.report(bytes, request);
        }
    }

    pub(crate) fn at_least(&mut self, bytes: usize, request: &ModelRequest) {
        if bytes >= self.bytes + STEP {
            self.report(bytes, request);
        }
    }

    fn report(&mut self, bytes: usize, request: &ModelRequest) {
        if self.meter.is_none() {
            self.meter = request.extensions().get().cloned();
        }
        if let Some(meter) = &self.meter {
            (meter.0)(bytes as isize - self.bytes as isize);
        }
        self.bytes = bytes;
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        if let Some(meter) = &self.meter {
            (meter.0)(-(self.bytes as isize));
        }
    }
}

/// Counts the bodies that a call's edits have made.
pub(crate) struct Copies {
    /// The address of the caller's own body, which the caller counts.
    original: usize,
    counted: Counted,
}

impl Copies {
    pub(crate) fn of(request: &ModelRequest) -> Self {
        Self { original: request.body().as_ptr().addr(), counted: Counted::default() }
    }

    /// Reports the size of the edited bodies in `requests`, which must be all that the call has.
    pub(crate) fn count<const N: usize>(&mut self, requests: [&ModelRequest; N]) {
        let bodies =
            || requests.iter().flat_map(|request| [request.body(), request.without_feedback()]);
        let is_a_copy = |&(place, body): &(usize, &bytes::Bytes)| {
            body.as_ptr().addr() != self.original
                && !bodies().take(place).any(|earlier| earlier.as_ptr() == body.as_ptr())
        };
        let bytes = bodies().enumerate().filter(is_a_copy).map(|(_, body)| body.len()).sum();
        self.counted.set(bytes, requests[0]);
    }
}

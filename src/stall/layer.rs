use std::{marker::PhantomData, time::Duration};

use tower_layer::Layer;

use super::{Bodies, Held, StallTimeout, Streams, VARIABLES, parse_timeout};
use crate::base::setting::{self, ConfigError};

/// Fails a response that does not start, or does not go on, in time. The default limit is 90 s.
///
/// Over HTTP, errors are boxed as in `tower::timeout`: downcast them to [`Stalled`](super::Stalled).
#[derive(Clone, Copy, Debug)]
pub struct StallTimeoutLayer<Kind = Bodies> {
    limit: Duration,
    kind: PhantomData<Kind>,
}

impl StallTimeoutLayer {
    /// Allows `limit` for the head and first chunk together, then for each later chunk. Zero means
    /// no limit.
    pub const fn new(limit: Duration) -> Self {
        Self { limit, kind: PhantomData }
    }

    /// Takes the limit from `RETRY_STALL_TIMEOUT_MS`, else `PI_RETRY_STALL_TIMEOUT_MS`, else the
    /// default.
    ///
    /// # Errors
    ///
    /// If [`parse_timeout`] rejects the value.
    pub fn from_env() -> Result<Self, ConfigError> {
        let set = VARIABLES.iter().find_map(|name| Some((name, setting::variable(name)?)));
        let limit = set.map(|(name, value)| parse_timeout(name, &value)).transpose()?.flatten();
        Ok(limit.map_or_else(Self::default, Self::new))
    }

    /// Wraps a service that returns any [`Stream`](futures::Stream). Its response becomes a
    /// [`StallStream`](super::StallStream), or a [`HeldStream`](super::HeldStream) if it is held.
    ///
    /// The service keeps its error type, which needs `From<Stalled>`. `BoxError` and `io::Error`
    /// have it.
    pub const fn for_streams(self) -> StallTimeoutLayer<Streams> {
        StallTimeoutLayer { limit: self.limit, kind: PhantomData }
    }
}

impl<Kind> StallTimeoutLayer<Kind> {
    /// Holds each response back until its first chunk, or its end. A stall before that, or an error
    /// of the body, is then the service's error, which a retry layer above can see.
    ///
    /// Any chunk counts. [`RetryHookLayer::for_models`](crate::RetryHookLayer::for_models) needs no
    /// such hold, since it waits for the model's first word by itself.
    ///
    /// For a stream of `Result`s, see [`hold_until_first_ok`](StallTimeoutLayer::hold_until_first_ok).
    pub const fn hold_until_first_chunk(self) -> StallTimeoutLayer<Held<Kind>> {
        StallTimeoutLayer { limit: self.limit, kind: PhantomData }
    }
}

impl StallTimeoutLayer<Streams> {
    /// As [`hold_until_first_chunk`](Self::hold_until_first_chunk), for a stream of `Result`s. If
    /// the first is an `Err`, that becomes the service's error too.
    ///
    /// Each item is then one `Result` inside another, which `.map(|item| item?)` flattens.
    pub const fn hold_until_first_ok(self) -> StallTimeoutLayer<Held<Streams, true>> {
        StallTimeoutLayer { limit: self.limit, kind: PhantomData }
    }
}

impl Default for StallTimeoutLayer {
    fn default() -> Self {
        Self::new(Duration::from_secs(90))
    }
}

impl<S, Kind> Layer<S> for StallTimeoutLayer<Kind> {
    type Service = StallTimeout<S, Kind>;

    fn layer(&self, inner: S) -> Self::Service {
        StallTimeout { inner, limit: self.limit, kind: PhantomData }
    }
}

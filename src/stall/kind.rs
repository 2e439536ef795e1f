//! The kinds of response that the layer can watch.

use std::marker::PhantomData;

use futures::Stream;

/// Marks a [`StallTimeoutLayer`](super::StallTimeoutLayer) for services that return an [`http::Response`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Bodies;

/// Marks a [`StallTimeoutLayer`](super::StallTimeoutLayer) for services that return a [`Stream`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Streams;

/// Marks a [`StallTimeoutLayer`](super::StallTimeoutLayer) that holds each response until its first
/// chunk. With `OK`, the chunks are `Result`s, and the first must be `Ok`.
#[derive(Clone, Copy, Debug)]
pub struct Held<Kind, const OK: bool = false>(PhantomData<Kind>);

// Private traits that exist only to give clearer compiler errors.

#[diagnostic::on_unimplemented(
    message = "`StallTimeoutLayer` cannot watch `{Self}`, which is not a `Stream`",
    note = "for an `http::Response`, remove `.for_streams()` from the layer",
    note = "for a type of your own, wrap the stream inside it in `stall::StallStream::new`",
    note = "for a response that comes whole, use `tower::timeout`"
)]
pub trait IsStream {}

#[diagnostic::do_not_recommend]
impl<S: Stream> IsStream for S {}

use std::{mem, ops::Deref};

use bytes::{Bytes, BytesMut};

/// Received bytes as one slice. It copies only when a chunk arrives before the last was used up.
#[derive(Default)]
pub(super) struct Buffer {
    // At most one of the two holds anything.
    chunk: Bytes,
    joined: BytesMut,
    /// `joined` has outgrown the size that is worth keeping for reuse.
    grown: bool,
}

impl Buffer {
    const KEPT: usize = 2048;

    #[inline(always)]
    pub(super) fn push(&mut self, chunk: Bytes) {
        if self.is_empty() { self.chunk = chunk } else { self.join(&chunk) }
    }

    fn join(&mut self, chunk: &[u8]) {
        self.joined.extend_from_slice(&mem::take(&mut self.chunk));
        self.joined.extend_from_slice(chunk);
        self.grown |= self.joined.len() > Self::KEPT;
    }

    #[inline(always)]
    pub(super) fn split_to(&mut self, length: usize) -> Bytes {
        if length == self.chunk.len() && self.joined.is_empty() {
            return mem::take(&mut self.chunk);
        }
        self.split_inside(length)
    }

    fn split_inside(&mut self, length: usize) -> Bytes {
        if self.joined.is_empty() {
            return self.chunk.split_to(length);
        }
        let front = self.joined.split_to(length).freeze();
        // The remainder is copied only if short, which keeps the total work linear.
        if self.grown && self.joined.len() <= Self::KEPT {
            self.joined = BytesMut::from(&self.joined[..]);
            self.grown = false;
        }
        front
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        if self.joined.is_empty() { &self.chunk } else { &self.joined }
    }
}

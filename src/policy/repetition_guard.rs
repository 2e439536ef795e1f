use super::ModelAttempt;
use crate::{
    base::text,
    hook::{Decision, Retry, RetryPolicy, Verdict},
    model::{Candidate, ModelError, ModelRequest},
    wire::{ErrorKind, Event},
};

/// Aborts an answer that loops while it streams, and retries up to twice.
///
/// Text and reasoning are watched apart. Either loops when its last 4,096 bytes are one passage
/// repeated exactly, at least four times, or when it has 1,024 bytes of whitespace in a row. Rows
/// that differ in any byte never count, so tables, lists and code pass. None of 432 recorded
/// answers trips it, but a prompt that asks for that much exact repetition would.
///
/// The delivery is left alone. To retry unseen, choose [`Delivery::Complete`](crate::Delivery).
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// let provider = Provider::new([Turn::answer("round and ".repeat(900)), Turn::answer("Done.")]);
/// let layer = ModelRetryLayer::new().delivery(Delivery::Complete).policy(policy::repetition_guard());
///
/// let reply = layer.layer(provider).oneshot(request).await?.into_reply().await?;
/// assert_eq!(reply.text(), "Done.");
/// # Ok(()) }
/// ```
pub fn repetition_guard() -> RepetitionGuard {
    RepetitionGuard { window: 4096 }
}

/// The policy that [`repetition_guard`] makes.
#[derive(Clone, Debug)]
pub struct RepetitionGuard {
    window: usize,
}

impl RepetitionGuard {
    /// Sets how many bytes must repeat, within 64 and 1 MiB. The whitespace limit is a quarter.
    pub fn window(mut self, bytes: usize) -> Self {
        self.window = bytes.clamp(64, 1 << 20);
        self
    }
}

impl RetryPolicy<ModelRequest, Candidate, ModelError> for RepetitionGuard {
    fn prepare(&self, request: &mut ModelRequest) {
        let window = self.window;
        request.add_watcher(move || {
            let mut text = Detector { window, recent: Vec::new(), blanks: 0 };
            let mut reasoning = text.clone();
            move |event: &Event| {
                let found = match event {
                    Event::Text(more) => text.push(more),
                    Event::Reasoning(more) => reasoning.push(more),
                    _ => Ok(()),
                };
                found.map_err(|why| ModelError::new(ErrorKind::Repetition, why))
            }
        });
    }

    fn decide(&self, attempt: &ModelAttempt<'_>) -> Decision<ModelRequest> {
        match attempt.failure() {
            Some(failure) if failure.kind() == ErrorKind::Repetition => {
                Retry::because(failure.to_string()).into()
            }
            _ => Verdict::Pass.into(),
        }
    }

    fn max_retries(&self) -> Option<u32> {
        Some(2)
    }

    fn name(&self) -> &'static str {
        "repetition_guard"
    }
}

/// Checks the window each time that an eighth of it is new, which is a fixed cost for each byte
/// and does not depend on how the text was split.
#[derive(Clone)]
struct Detector {
    window: usize,
    recent: Vec<u8>,
    blanks: usize,
}

impl Detector {
    fn push(&mut self, more: &str) -> Result<(), &'static str> {
        for byte in more.bytes() {
            self.blanks = if byte.is_ascii_whitespace() { self.blanks + 1 } else { 0 };
            if self.blanks >= self.window / 4 {
                return Err("the answer runs on in whitespace");
            }
            self.recent.push(byte);
            if self.recent.len() == self.window {
                let period = self.window - text::longest_border(&self.recent);
                if period <= self.window / 4 {
                    return Err("the answer repeats itself");
                }
                self.recent.drain(..self.window / 8);
            }
        }
        Ok(())
    }
}

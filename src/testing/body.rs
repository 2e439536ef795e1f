use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::time::{Sleep, sleep};

/// The response body of a [`Provider`](super::Provider).
#[derive(Debug)]
pub struct ScriptedBody {
    steps: VecDeque<Step>,
    sleep: Option<Pin<Box<Sleep>>>,
}

#[derive(Debug)]
pub(super) enum Step {
    Send(Bytes),
    Wait(Duration),
    /// Lets a server flush what it has.
    Yield,
    Cut,
    Hang,
    SendEachSecond(Bytes),
}

impl ScriptedBody {
    pub(super) fn new(steps: Vec<Step>) -> Self {
        Self { steps: steps.into(), sleep: None }
    }
}

impl Body for ScriptedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        loop {
            if let Some(sleep) = &mut self.sleep {
                ready!(sleep.as_mut().poll(cx));
                self.sleep = None;
            }
            match self.steps.pop_front() {
                None => return Poll::Ready(None),
                Some(Step::Send(chunk)) => return Poll::Ready(Some(Ok(Frame::data(chunk)))),
                Some(Step::Wait(pause)) => {
                    self.sleep = (!pause.is_zero()).then(|| Box::pin(sleep(pause)))
                }
                Some(Step::Yield) => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Some(Step::Cut) => {
                    return Poll::Ready(Some(Err(io::ErrorKind::UnexpectedEof.into())));
                }
                Some(Step::Hang) => {
                    self.steps.push_front(Step::Hang);
                    return Poll::Pending;
                }
                Some(Step::SendEachSecond(chunk)) => {
                    let second = Step::Wait(Duration::from_secs(1));
                    self.steps.extend([
                        second,
                        Step::Send(chunk.clone()),
                        Step::SendEachSecond(chunk),
                    ]);
                }
            }
        }
    }
}

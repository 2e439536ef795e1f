//! Auto traits are part of the API. These assertions are checked by the compiler.

use std::{error::Error, fmt::Debug};

use tower_retry_hook::{client::*, policy::*, stall::*, testing::*};

use crate::support::*;

macro_rules! pin {
    ($bounds:tt: $($type:ty),* $(,)?) => { $(pin!(@one $bounds $type);)* };
    (@one [$($bound:tt)*] $type:ty) => {
        const _: () = {
            const fn has<T: $($bound)*>() {}
            has::<$type>();
        };
    };
}

type NotClone = std::io::Error;

pin!([Send + Sync + Clone + Debug + Unpin]:
    RetryHookLayer<ModelRequest, NotClone, NotClone>, RetryHook<ModelRetry, ModelRequest>,
    ModelRetryLayer<NotClone>, ModelRetry, HttpRetryLayer<NotClone>, HttpRetry,
    ModelRetryLayer<call::Models>, TransportLayer<NotClone>, Transport<Provider, NotClone>,
    StallTimeoutLayer, StallTimeoutLayer<Streams>, StallTimeout<Provider>,
    HttpClient, Health, Config, ModelRequest, Reply, Event, ToolCall, FinishReason,
    History, Record, Status, StatusWatch, Judge, hook::Tuned<Judge, fn(ModelRequest, Candidate, ModelError)>, ErrorRetry<NotClone>,
    RepetitionGuard, Scope, Target, Provider, Turn,
);
#[cfg(feature = "reqwest")]
pin!([Send + Sync + Clone + Debug + Unpin]: ReqwestClient);
pin!([Send + Sync + Copy + Debug]:
    Backoff, CallEvent<'static>, Clock, Continuation, Delivery, Dialect, ErrorKind, Role, StopReason, Usage,
);
pin!([Send + Sync + Debug + Unpin]: ModelResponse, ModelBody, EventStream, Server, ScriptedBody, StallBody<ModelBody>, StallStream<EventStream>);
pin!([Send + Sync + Clone + Error]: ModelError, ConfigError, EditError, Stalled);
pin!([Send + Sync + Error]: Handled, Repairable);
pin!([Send + Debug]:
    Verdict<ModelRequest>, Decision<ModelRequest>, Retry<ModelRequest>,
    hook::ResponseFuture<ModelRetry, ModelRequest>, stall::ResponseFuture<std::future::Ready<()>>,
);

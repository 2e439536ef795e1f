//! Accepts connections while there are descriptors for them, drops those of slow clients, and drains
//! the rest at the end.

use std::{
    convert::Infallible,
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt};
use http::{HeaderValue, Request, StatusCode, Version, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutWriter;
use tower_retry_hook::{ErrorKind, ModelError};

use super::{
    answer::{self, Answer},
    lock,
    shutdown::{Phase, Shutdown},
    websocket,
};

/// How long the calls that are cut at shutdown get to send their error.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// A connection keeps the largest buffer that it has used. This also limits a request's head.
const BUFFER: usize = 128 << 10;

/// A client needs a descriptor, one to its provider, and one for a hedge or in an idle pool.
pub const DESCRIPTORS_OF_A_CLIENT: u32 = 3;

/// The file descriptors that connections may take.
pub struct Places {
    free: Arc<Semaphore>,
    all: usize,
}

impl Places {
    pub fn new(all: usize) -> Arc<Self> {
        Arc::new(Self { free: Arc::new(Semaphore::new(all)), all })
    }

    async fn take(&self) -> OwnedSemaphorePermit {
        let mut place = pin!(self.free.clone().acquire_many_owned(DESCRIPTORS_OF_A_CLIENT));
        loop {
            match timeout(Duration::from_secs(5), &mut place).await {
                Ok(place) => return place.expect("it is never closed"),
                Err(_) => tracing::warn!(
                    "new clients must wait, since the limit on open files is reached (see `ulimit -n`)"
                ),
            }
        }
    }

    /// An idle connection must not keep out one that waits to be accepted, and those that may last for
    /// ever must leave room for calls.
    fn spare(&self, answer: &mut Answer) {
        let free = self.free.available_permits();
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS && free < self.all / 4 {
            let why = "the gateway has too few file descriptors left for this (see `ulimit -n`)";
            tracing::warn!("{why}");
            *answer = answer::failure(ModelError::new(ErrorKind::Overload, why));
        } else if free < DESCRIPTORS_OF_A_CLIENT as usize {
            answer.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
    }
}

pub struct Server {
    pub listener: TcpListener,
    pub places: Arc<Places>,
    pub client_timeout: Duration,
    pub drain: Duration,
    pub shutdown: Arc<Shutdown>,
}

impl Server {
    /// Hands connections to the `workers` in turn. The first of `stops` begins the drain, and the
    /// second ends it.
    pub async fn serve<F, Fut>(
        self,
        workers: Vec<(Handle, F)>,
        mut stops: impl Stream<Item = ()> + Unpin,
    ) where
        F: Fn(Request<Incoming>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Answer> + Send + 'static,
    {
        for (runtime, respond) in workers.iter().cycle() {
            let connection = tokio::select! {
                _ = stops.next() => break,
                connection = self.accept() => connection,
            };
            runtime.spawn(connection.serve(respond.clone()));
        }
        let Self { listener, shutdown, drain, .. } = self;
        drop(listener);
        tracing::info!(connections = shutdown.changes.receiver_count(), "draining");
        shutdown.enter(Phase::Draining);
        tokio::select! {
            () = shutdown.changes.closed() => return,
            () = sleep(drain) => {}
            _ = stops.next() => {}
        }
        tracing::warn!(
            connections = shutdown.changes.receiver_count(),
            "cutting what is still open"
        );
        shutdown.enter(Phase::Cutting);
        let _or_they_do_not_read = timeout(LAST_WORDS, shutdown.changes.closed()).await;
    }

    async fn accept(&self) -> Connection {
        let place = self.places.take().await;
        loop {
            match self.listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
                Ok(socket) => {
                    let shutdown = self.shutdown.clone();
                    let changes = self.shutdown.changes.subscribe();
                    return Connection {
                        socket,
                        place,
                        places: self.places.clone(),
                        timeout: self.client_timeout,
                        shutdown,
                        changes,
                    };
                }
                // The errors here, such as too many open files, are temporary.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

struct Connection {
    socket: std::net::TcpStream,
    place: OwnedSemaphorePermit,
    places: Arc<Places>,
    timeout: Duration,
    shutdown: Arc<Shutdown>,
    changes: watch::Receiver<()>,
}

impl Connection {
    /// hyper drops the response's future or its body when the client leaves, and that ends the call.
    async fn serve<Fut: Future<Output = Answer>>(self, respond: impl Fn(Request<Incoming>) -> Fut) {
        let Self { socket, mut place, places, timeout, shutdown, mut changes } = self;
        let Ok(mut socket) = TcpStream::from_std(socket) else { return };
        // Tokens are small writes, and should not wait for each other.
        let _ = socket.set_nodelay(true);
        let is_old = AtomicBool::new(false);
        let upgrade = Mutex::new(None::<OnUpgrade>);
        let ended = {
            let service = service_fn(|request: Request<Incoming>| {
                is_old.store(request.version() == Version::HTTP_10, Relaxed);
                respond(request).map(|mut answer| {
                    places.spare(&mut answer);
                    if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
                        *lock(&upgrade) = answer.extensions_mut().remove();
                    }
                    Ok::<_, Infallible>(answer)
                })
            });
            let mut writer = TimeoutWriter::new(&mut socket);
            writer.set_timeout(Some(timeout));
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(timeout).max_buf_size(BUFFER);
            let mut connection = builder.serve_connection(TokioIo::new(Box::pin(writer)), service);
            let mut changing = pin!(async { while changes.changed().await.is_ok() {} });
            let mut is_listening = false;
            let mut is_closing = false;
            poll_fn(|cx| {
                // Polled only once: the task's waker does not change, and polling for each event is
                // costly.
                if !std::mem::replace(&mut is_listening, true) || shutdown.has_begun() {
                    let _never_ready = changing.poll_unpin(cx);
                }
                if shutdown.has_begun() && !std::mem::replace(&mut is_closing, true) {
                    Pin::new(&mut connection).graceful_shutdown();
                }
                connection.poll_unpin(cx)
            })
            .await
            .map(|()| connection.into_parts().read_buf)
        };
        let provider = lock(&upgrade).take();
        let error = match (ended, provider) {
            (Ok(early), Some(provider)) => {
                drop(place.split(1));
                // A shutdown treats a WebSocket as an open call: it waits for it, and then cuts it.
                let relayed = Box::pin(websocket::relay(&mut socket, &early, provider)).await;
                return tracing::debug!(?relayed, "a WebSocket ended");
            }
            (Ok(_), None) => return,
            (Err(error), _) => error,
        };
        tracing::debug!(?error, "a connection broke");
        // An HTTP/1.0 client takes a normal close for the end of the body, so a failure needs a
        // reset. That discards whatever the client has not read yet.
        if is_old.load(Relaxed) {
            sleep(Duration::from_millis(250)).await;
            let _ = socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO));
        }
    }
}

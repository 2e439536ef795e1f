//! Accepts connections while there are descriptors for them, drops those of slow clients, and drains
//! the rest at the end.

use std::{
    convert::Infallible,
    future::poll_fn,
    io, mem,
    pin::{Pin, pin},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt};
use http::{Extensions, HeaderValue, Method, Request, StatusCode, Version, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutWriter;
use tower::BoxError;
use tower_retry_hook::{ErrorKind, ModelError};

use super::{
    answer::{self, Answer},
    lock, machine,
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
    fn spare(&self, answer: &mut Answer, is_an_upgrade: bool) {
        let free = self.free.available_permits();
        if is_an_upgrade && free < self.all / 4 {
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
        F: Fn(Connection) -> Fut,
        Fut: Future<Output: Send> + Send + 'static,
    {
        // Only now, so that a command that was started earlier does not inherit the higher limit.
        machine::raise_open_files();
        for (runtime, serve) in workers.iter().cycle() {
            let connection = tokio::select! {
                _ = stops.next() => break,
                connection = self.accept() => connection,
            };
            runtime.spawn(serve(connection));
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
                    let session = Session {
                        place,
                        places: self.places.clone(),
                        timeout: self.client_timeout,
                        shutdown: self.shutdown.clone(),
                        changes: self.shutdown.changes.subscribe(),
                        is_old: AtomicBool::new(false),
                    };
                    return Connection { socket, session };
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

pub struct Connection {
    socket: std::net::TcpStream,
    session: Session,
}

/// What a connection has beside its socket.
pub struct Session {
    place: OwnedSemaphorePermit,
    places: Arc<Places>,
    timeout: Duration,
    shutdown: Arc<Shutdown>,
    changes: watch::Receiver<()>,
    /// The client speaks HTTP/1.0.
    is_old: AtomicBool,
}

impl Connection {
    /// Binds the socket to the current worker.
    pub fn open(self) -> io::Result<(TcpStream, Session)> {
        let socket = TcpStream::from_std(self.socket)?;
        // Tokens are small writes, and should not wait for each other.
        socket.set_nodelay(true)?;
        Ok((socket, self.session))
    }

    pub async fn serve<Fut: Future<Output = Answer>>(
        self,
        respond: impl Fn(Request<Incoming>) -> Fut,
    ) {
        let Ok((mut socket, mut session)) = self.open() else { return };
        let Err(error) = session.serve(&mut socket, respond).await else { return };
        tracing::debug!(?error, "a connection broke");
        // An HTTP/1.0 client takes a normal close for the end of the body, so a failure needs a
        // reset. That discards whatever the client has not read yet.
        if session.is_old.load(Relaxed) {
            sleep(Duration::from_millis(250)).await;
            let _ = socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO));
        }
    }
}

impl Session {
    /// Answers requests, and then relays a WebSocket if one was opened.
    pub async fn serve<Fut: Future<Output = Answer>>(
        &mut self,
        io: &mut (impl AsyncRead + AsyncWrite + Unpin + Send),
        respond: impl Fn(Request<Incoming>) -> Fut,
    ) -> Result<(), BoxError> {
        let Some((early, mut next)) = self.exchange(io, respond).await? else { return Ok(()) };
        let provider = next.remove().ok_or("the provider's connection is gone")?;
        drop(self.place.split(1));
        // A shutdown treats a WebSocket as an open call: it waits for it, and then cuts it.
        Box::pin(websocket::relay(io, &early, provider)).await
    }

    /// Answers requests until the connection ends, or leaves HTTP. In that case it returns what the
    /// client has already sent, and the last answer's extensions.
    ///
    /// hyper drops the response's future or its body when the client leaves, and that ends the call.
    pub async fn exchange<Fut: Future<Output = Answer>>(
        &mut self,
        io: &mut (impl AsyncRead + AsyncWrite + Unpin),
        respond: impl Fn(Request<Incoming>) -> Fut,
    ) -> hyper::Result<Option<(Bytes, Extensions)>> {
        let Self { places, timeout, shutdown, changes, is_old, .. } = self;
        let (places, upgrade) = (&*places, &Mutex::new(None));
        let service = service_fn(|request: Request<Incoming>| {
            is_old.store(request.version() == Version::HTTP_10, Relaxed);
            let upgrading = match *request.method() {
                Method::CONNECT => StatusCode::OK,
                _ => StatusCode::SWITCHING_PROTOCOLS,
            };
            respond(request).map(move |mut answer| {
                let is_an_upgrade = answer.status() == upgrading;
                places.spare(&mut answer, is_an_upgrade);
                if answer.status() == upgrading {
                    *lock(upgrade) = Some(mem::take(answer.extensions_mut()));
                }
                Ok::<_, Infallible>(answer)
            })
        });
        let mut writer = TimeoutWriter::new(io);
        writer.set_timeout(Some(*timeout));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(*timeout).max_buf_size(BUFFER);
        let mut connection = builder.serve_connection(TokioIo::new(Box::pin(writer)), service);
        let mut changing = pin!(async { while changes.changed().await.is_ok() {} });
        let mut is_listening = false;
        let mut is_closing = false;
        poll_fn(|cx| {
            // Polled only once: the task's waker does not change, and polling for each event is
            // costly.
            if !mem::replace(&mut is_listening, true) || shutdown.has_begun() {
                let _never_ready = changing.poll_unpin(cx);
            }
            if shutdown.has_begun() && !mem::replace(&mut is_closing, true) {
                Pin::new(&mut connection).graceful_shutdown();
            }
            connection.poll_unpin(cx)
        })
        .await?;
        let next = lock(upgrade).take();
        Ok(next.map(|next| (connection.into_parts().read_buf, next)))
    }
}

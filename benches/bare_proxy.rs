//! The gateway's second peer: hyper's server and client on one thread, and nothing else.
//!
//! Usage: `bare_proxy ADDRESS UPSTREAM`. Like the gateway, it reads each request whole and logs it.

use std::error::Error;

use http::{Request, Uri};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use tokio::net::TcpListener;

type BoxError = Box<dyn Error + Send + Sync>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, upstream] = &arguments[..] else {
        return Err("usage: bare_proxy ADDRESS UPSTREAM".into());
    };
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let listener = TcpListener::bind(address).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let client = client.clone();
        let upstream = upstream.clone();
        let forward = service_fn(move |request: Request<Incoming>| {
            let client = client.clone();
            let uri = format!("http://{upstream}{}", request.uri().path()).parse::<Uri>();
            async move {
                let (mut head, body) = request.into_parts();
                eprintln!("{} {}", head.method, head.uri);
                head.uri = uri?;
                let body = Full::new(body.collect().await?.to_bytes());
                Ok::<_, BoxError>(client.request(Request::from_parts(head, body)).await?)
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), forward));
    }
}

//! Over reqwest. Needs the `reqwest` feature.

use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_retry_hook::{
    Dialect, ModelRetryLayer,
    client::ReqwestClient,
    testing::{Provider, Turn},
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let server =
        Provider::new([Turn::status(503), Turn::answer("Hello from reqwest")]).serve().await?;

    let client = reqwest::Client::builder()
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
        .build()?;
    let model =
        ServiceBuilder::new().layer(ModelRetryLayer::new()).service(ReqwestClient::new(client));

    let response = model.oneshot(server.request(Dialect::Anthropic, true).into()).await?;
    println!("{}", response.into_reply().await?.text());
    Ok(())
}

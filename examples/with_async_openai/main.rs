//! Under async-openai, which keeps its own request and response types.

mod adapter;

use async_openai::{
    config::OpenAIConfig,
    types::chat::{ChatCompletionRequestUserMessage, CreateChatCompletionRequestArgs},
};
use futures::TryStreamExt;
use tower::{BoxError, Layer};
use tower_retry_hook::{
    Delivery, ModelRetryLayer,
    client::hyper_client,
    testing::{Provider, Turn},
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let script =
        [Turn::answer("Hello from a lost connection").cut_after(2), Turn::answer(" async-openai")];
    let server = Provider::new(script).serve().await?;

    let retry = ModelRetryLayer::new().delivery(Delivery::Resume).for_http().layer(hyper_client());
    let client = adapter::client(
        OpenAIConfig::new().with_api_base(server.url()).with_api_key("none"),
        retry,
    );

    let question = ChatCompletionRequestUserMessage::from("Hello");
    let request = CreateChatCompletionRequestArgs::default()
        .model("demo")
        .messages([question.into()])
        .build()?;
    let mut chunks = client.chat().create_stream(request).await?;
    while let Some(chunk) = chunks.try_next().await? {
        chunk
            .choices
            .iter()
            .flat_map(|choice| &choice.delta.content)
            .for_each(|text| print!("{text}"));
    }
    println!();
    Ok(())
}

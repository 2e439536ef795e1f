use async_openai::{
    Client, config::OpenAIConfig, error::OpenAIError, middleware::HttpRequestFactory,
};
use tower::{ServiceExt, service_fn};
use tower_retry_hook::HttpRetry;

/// An async-openai client that sends through `retry`, in place of its own executor and retries.
pub fn client(config: OpenAIConfig, retry: HttpRetry) -> Client<OpenAIConfig> {
    Client::with_config(config).with_http_service(service_fn(move |factory: HttpRequestFactory| {
        let retry = retry.clone();
        async move {
            let request = http::Request::try_from(factory.build().await?)?;
            let response =
                retry.oneshot(request).await.map_err(|error| OpenAIError::Boxed(error.into()))?;
            Ok::<_, OpenAIError>(reqwest::Response::from(response.map(reqwest::Body::wrap)))
        }
    }))
}

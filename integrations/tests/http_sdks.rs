//! Each SDK outlasts a 503, gets an error for a rejected answer, and is told why a stream broke.

use std::{fmt::Display, time::Duration};

use async_openai::config::OpenAIConfig;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tower_retry_hook::{
    Config, ModelRetryLayer,
    testing::{Provider, Server, Turn},
};

async fn serve(script: impl IntoIterator<Item = Turn>) -> Server {
    Provider::new(script).serve().await.unwrap()
}

async fn flaky() -> Server {
    serve([Turn::status(503), Turn::answer("Hello"), Turn::answer("No.")]).await
}

fn late_faults() -> [(Turn, &'static str); 2] {
    let answer = || Turn::answer("Hello there");
    [(answer().stall_after(1), "stall: no chunk"), (answer().cut_after(1), "cut: ")]
}

fn layer<B>() -> ModelRetryLayer<B> {
    ModelRetryLayer::new().backoff(Duration::ZERO).gap_timeout(Duration::from_millis(300))
}

fn judged<B>() -> ModelRetryLayer<B> {
    layer().retry_if_reply(|reply| reply.text() == "No.").times(1)
}

fn http() -> reqwest::Client {
    reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .build()
        .unwrap()
}

#[track_caller]
fn assert_says(text: impl Display, part: &str) {
    assert!(text.to_string().contains(part), "{text}");
}

fn openai(
    server: &Server,
    layer: ModelRetryLayer<reqwest::Body>,
) -> async_openai::Client<OpenAIConfig> {
    let config = OpenAIConfig::new().with_api_base(server.url()).with_api_key("dummy");
    async_openai::Client::with_config(config).with_http_service(layer.for_async_openai(http()))
}

#[tokio::test]
async fn async_openai_gets_the_answer_or_the_rejection() {
    let server = flaky().await;
    let client = openai(&server, judged());
    let request = || serde_json::from_value(json!({"model": "m", "messages": []})).unwrap();
    assert_says(format!("{:?}", client.chat().create(request()).await.unwrap()), "Hello");
    assert_says(client.chat().create(request()).await.unwrap_err(), "was not accepted");
}

#[tokio::test]
async fn async_openai_streams_its_own_types_after_a_recovery() {
    let server =
        serve([Turn::reset(), Turn::answer("No").cut_after(0), Turn::answer("Hello there")]).await;
    let chunks = openai(&server, layer()).chat().create_stream(Default::default()).await.unwrap();
    let chunks: Vec<_> = chunks.try_collect().await.unwrap();
    let choices = chunks.into_iter().flat_map(|chunk| chunk.choices);
    assert_eq!(
        choices.filter_map(|choice| choice.delta.content).collect::<String>(),
        "Hello there"
    );
}

#[tokio::test]
async fn async_openai_says_why_a_stream_broke() {
    for (turn, why) in late_faults() {
        let server = serve([turn]).await;
        let chunks =
            openai(&server, layer()).chat().create_stream(Default::default()).await.unwrap();
        assert_says(chunks.try_collect::<Vec<_>>().await.unwrap_err(), why);
    }
}

#[tokio::test]
async fn async_openai_builds_a_multipart_request_again_for_each_attempt() {
    use async_openai::types::files::{CreateFileRequest, FileInput, FilePurpose};

    let provider = Provider::new([Turn::status(429), Turn::status(500), Turn::status(401)]);
    let server = provider.serve().await.unwrap();
    let file = FileInput::from_vec_u8("a.txt".into(), b"The file".into());
    let upload = CreateFileRequest { file, purpose: FilePurpose::Batch, expires_after: None };
    openai(&server, layer()).files().create(upload).await.unwrap_err();
    assert_eq!(provider.requests().len(), 3);
    for sent in provider.requests() {
        let boundary = sent.headers()["content-type"].to_str().unwrap().rsplit('=').next().unwrap();
        let body = String::from_utf8_lossy(sent.body());
        assert!(body.contains("The file") && body.contains(boundary), "{body}");
    }
}

#[tokio::test]
async fn reqwest_middleware_obeys_a_requests_config_and_says_that_it_timed_out() {
    let provider = Provider::new([Turn::silence()]);
    let server = provider.serve().await.unwrap();
    let request =
        layer().for_reqwest_middleware(http()).post(format!("{}/chat/completions", server.url()));
    let request = request.body("{}").with_extension(Config::new().max_retries(1));
    let error = request.timeout(Duration::from_millis(200)).send().await.unwrap_err();
    assert_eq!((error.is_timeout(), provider.requests().len()), (true, 2));
}

#[tokio::test]
async fn reqwest_middleware_gets_the_answer_or_the_rejection() {
    let server = flaky().await;
    let client = judged().for_reqwest_middleware(http());
    let url = format!("{}/chat/completions", server.url());
    let post = || client.post(&url).body(r#"{"stream":true}"#).send();
    let response = post().await.unwrap();
    assert_eq!(response.url().as_str(), url);
    assert_says(response.text().await.unwrap(), "Hello");
    assert_says(post().await.unwrap_err(), "was not accepted");
}

#[tokio::test]
async fn an_upload_that_streams_is_sent_as_it_comes() {
    let provider = Provider::new([Turn::raw(200, ["{}"])]);
    let server = provider.serve().await.unwrap();
    let client = layer().max_request_bytes(4).for_reqwest_middleware(http());
    let body = reqwest::Body::wrap_stream(futures::stream::iter([Ok::<_, String>("a large file")]));
    client.post(format!("{}/files", server.url())).body(body).send().await.unwrap();
    assert_eq!(provider.requests()[0].body(), "a large file");
}

#[tokio::test]
async fn rig_gets_the_answer_the_rejection_or_why_a_stream_broke() {
    use rig_core::{completion::CompletionRequest, providers::openai::OpenAIConfig};
    let model = |server: &Server, layer: ModelRetryLayer<_>| {
        let client =
            rig_reqwest::ReqwestMiddlewareClient::from(layer.for_reqwest_middleware(http()));
        OpenAIConfig::new("dummy").with_base_url(server.url()).connect(client).chat("m")
    };
    let server = flaky().await;
    let ask = async || model(&server, judged()).call(CompletionRequest::new("Hi")).await;
    assert_says(format!("{:?}", ask().await.unwrap()), "Hello");
    assert_says(ask().await.unwrap_err(), "was not accepted");

    for (turn, why) in late_faults() {
        let server = serve([turn]).await;
        let stream = model(&server, layer()).stream(CompletionRequest::new("Hi")).unwrap();
        let items: Vec<_> = stream.collect().await;
        assert_says(items.into_iter().find_map(Result::err).unwrap(), why);
    }
}

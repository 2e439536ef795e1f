//! `--inject` and `--unprotected`.

use tower_retry_hook::testing::{self, DIALECTS};

use crate::support::{gateway::*, *};

#[tokio::test]
async fn a_cut_falls_after_the_first_output_in_every_dialect_and_strikes_once() {
    for &dialect in DIALECTS.iter() {
        let request = || ModelRequest::from(testing::request(dialect, true));
        let provider = Provider::new([Turn::answer(TEXT)]);
        let server = provider.serve().await.unwrap();
        for flags in ["--inject cut", "--inject cut --unprotected"] {
            let gateway = Gateway::start(server.url(), flags).await;
            let (half, is_whole) = read(gateway.send(request()).await).await;
            assert!(!is_whole && !half.is_empty(), "{dialect:?} {flags}");
            assert!(read(gateway.send(request()).await).await.1);
        }
        assert_eq!(provider.requests().len(), 4, "{dialect:?}");

        let flags = "--inject cut,stall --delivery complete --stall-timeout 500ms";
        let mut gateway = Gateway::start(server.url(), flags).await;
        let response = gateway.send(request()).await;
        assert_eq!(response.headers()["x-retry-attempts"], "3");
        assert!(read(response).await.1 && gateway.line_with("injected").await.contains("cut"));
    }
}

#[tokio::test]
async fn a_refusal_is_read_as_its_kind_in_every_dialect_sends_nothing_and_spares_a_fallback() {
    for (fault, kind) in [("outage", "overload"), ("rate-limit", "rate_limit")] {
        let provider = Provider::new([Turn::answer(TEXT)]);
        let server = provider.serve().await.unwrap();
        let flags = format!("--inject {fault}=1h --max-retries 0 --fallback-model backup");
        let mut gateway = Gateway::start(server.url(), &flags).await;
        for &dialect in DIALECTS.iter() {
            assert_eq!(gateway.send(testing::request(dialect, false).into()).await.status(), 200);
            assert!(
                gateway.line_with("retrying").await.replace(' ', "_").contains(kind),
                "{dialect:?}"
            );
        }
        assert_eq!(models(&provider), vec!["backup"; DIALECTS.len()]);
    }
}

#[tokio::test]
async fn faults_come_in_their_order_and_an_outage_ends() {
    let provider = Provider::new([Turn::answer(TEXT)]);
    let server = provider.serve().await.unwrap();
    let flags = "--inject outage=300ms,cut --max-retries 50 --delivery complete";
    let gateway = Gateway::start(server.url(), flags).await;
    assert!(read(gateway.send(chat()).await).await.1);
    assert_eq!(provider.requests().len(), 2);
}

#[tokio::test]
async fn a_fault_that_is_unknown_or_could_spread_is_refused() {
    for (flags, says) in [
        ("--inject flood".into(), "outage=TIME, rate-limit=TIME, cut and stall"),
        ("--inject outage=soon".into(), "such as 2min"),
        ("--inject cut --redis".into(), "--redis"),
        (format!("--config {}", file("inject.toml", "inject = 'cut'")), "unknown key"),
    ] {
        let output = program(&format!("--print-config {flags}")).output().await.unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(says), "{said}");
    }
}

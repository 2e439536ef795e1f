//! The gateway's own options, in the file and in its help.

use crate::support::{gateway::*, *};

async fn said(flags: &str) -> String {
    let output = program(flags).output().await.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn the_file_may_hold_the_options_and_a_flag_outranks_it() {
    let server = Provider::new([Turn::answer(TEXT)]).serve().await.unwrap();
    let content = format!(
        "listen = '192.0.2.1:1'\nupstream = '{}'\nrequire_json = true\nlog_json = false\n\
        drain_ms = 5\nallow_host = ['a.example', 'b.example']",
        server.url()
    );
    let flags = format!("--config {}", file("options.toml", &content));
    assert_eq!(Gateway::start("", &flags).await.send(chat()).await.status(), 502);
    assert!(said(&format!("run --print-config {flags}")).await.contains("max_retries"));

    let wrong = said(&format!("--config {}", file("wrong.toml", "\nlisten = 'here'"))).await;
    assert!(wrong.contains("line 2: `listen`"), "{wrong}");
}

#[tokio::test]
async fn the_short_help_is_short_and_neither_speaks_of_rust() {
    for command in ["", "run", "check"] {
        let (short, long) =
            (said(&format!("{command} -h")).await, said(&format!("{command} --help")).await);
        assert!(
            short.lines().filter(|line| line.trim().starts_with("--")).count() <= 10,
            "{short}"
        );
        assert!(long.contains("Timeouts:") && long.contains("--max-held-bytes"));
        assert!(!["()", "layer", "`Health`"].iter().any(|word| long.contains(word)), "{long}");
    }
}

#[tokio::test]
async fn what_differs_from_the_defaults_is_printed_first() {
    let printed = said("--print-config --patience 10min").await;
    let (changed, usual) = printed.split_once("# The rest").unwrap();
    assert!(
        changed.contains("patience") && !changed.contains("backoff") && usual.contains("backoff")
    );
}

//! The examples as programs. `cargo test` builds them.

use std::path::PathBuf;

use tokio::process::Command;

fn example(name: &str) -> Command {
    let test = std::env::current_exe().unwrap();
    let path: PathBuf = test.ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(
        path.with_extension(std::env::consts::EXE_EXTENSION).exists(),
        "run `cargo build --examples` first"
    );
    let mut command = Command::new(path);
    command.env_clear().kill_on_drop(true);
    command
}

async fn output(command: &mut Command) -> (bool, String, String) {
    let output = command.output().await.unwrap();
    (
        output.status.success(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[tokio::test]
async fn chat_streams_one_answer_through_its_faults() {
    let (succeeded, answer, status) = output(&mut example("chat")).await;
    assert!(
        succeeded
            && status.contains("🔁 retrying")
            && status.contains("📥 receiving")
            && !status.contains('\x1b'),
        "{status}"
    );
    assert_eq!(
        answer,
        "The keeper climbed the stairs at dusk, lit the lamp, and every ship came home.\n"
    );
}

#[tokio::test]
async fn the_short_examples_run() {
    for (name, expected) in [
        ("agent", "Yes, it is\n[starting over: "),
        ("agent", "[answered by demo-backup at "),
        (
            "agent",
            "Paris.\n[the conversation was refused, so the reasoning of earlier turns was dropped]\n[answered by demo at ",
        ),
        ("batch", "with Health: 0 of 500 calls failed"),
        ("extract", "Acme owes 1250 cents"),
        ("local_model", "attempt 3: accepted\n[2, 3, 5]"),
        ("plain_layers", "Hello from a stack built by hand"),
        ("server", r#""type":"restart""#),
        ("server", r#"tokens: {"paid": 8}"#),
        ("with_hyper", "Hello from hyper"),
        #[cfg(feature = "reqwest")]
        ("with_reqwest", "Hello from reqwest"),
    ] {
        let (succeeded, printed, errors) = output(&mut example(name)).await;
        assert!(succeeded && printed.contains(expected), "{printed}{errors}");
    }
}

#[tokio::test]
async fn a_bad_variable_is_named() {
    let (succeeded, _, error) =
        output(example("chat").env("PI_RETRY_STALL_TIMEOUT_MS", "soon")).await;
    assert!(!succeeded && error.contains("PI_RETRY_STALL_TIMEOUT_MS"), "{error}");
}

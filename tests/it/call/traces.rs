use std::{io, sync::OnceLock};

use futures::StreamExt;
use tracing::{
    Subscriber,
    field::{Field, Visit},
    span,
};
use tracing_subscriber::{fmt::format::FmtSpan, layer::Context};

use crate::support::*;

thread_local!(static LOG: Notes<String> = Notes::new());

struct ThisThread;

impl io::Write for ThisThread {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LOG.with(|log| log.push(String::from_utf8_lossy(line).into()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

thread_local!(static INTEGERS: Notes<&'static str> = Notes::new());

/// Notes the fields of spans that are signed integers, which is what exporters keep as numbers.
struct Integers;

impl Visit for Integers {
    fn record_i64(&mut self, field: &Field, _: i64) {
        INTEGERS.with(|names| names.push(field.name()));
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

impl<S: Subscriber> tracing_subscriber::Layer<S> for Integers {
    fn on_new_span(&self, fields: &span::Attributes<'_>, _: &span::Id, _: Context<'_, S>) {
        fields.record(&mut Self);
    }

    fn on_record(&self, _: &span::Id, fields: &span::Record<'_>, _: Context<'_, S>) {
        fields.record(&mut Self);
    }
}

/// Logs what this thread does. The subscriber is global, since a scoped one races with other tests
/// over which call sites are enabled.
pub fn log() -> Notes<String> {
    thread_local!(static WANTED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    static INSTALLED: OnceLock<()> = OnceLock::new();
    INSTALLED.get_or_init(|| {
        use tracing_subscriber::{filter::dynamic_filter_fn, prelude::*};
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(|| ThisThread)
            .with_span_events(FmtSpan::CLOSE);
        tracing_subscriber::registry()
            .with(lines)
            .with(Integers)
            .with(dynamic_filter_fn(|_, _| WANTED.get()))
            .init();
    });
    WANTED.set(true);
    LOG.with(Notes::clone)
}

#[tokio::test(start_paused = true)]
async fn spans_last_through_the_body_and_hold_no_prompt_answer_or_key() {
    let log = log();
    let mut request = chat().bearer_auth("PRIVATE-KEY");
    request.append_message(Role::User, "PRIVATE prompt").unwrap();
    let hostile = format!("PRIVATE-KEY \x1b[2J\nERROR forged {}", "x".repeat(9000));
    let script = [Turn::error(503, "busy", &hostile), Turn::answer("PRIVATE answer").usage(11, 22)];
    let events = call(Model::new(), request, script).await.0.unwrap().into_events();
    assert_eq!(log.all().iter().filter(|line| line.contains(" close")).count(), 1);
    events.count().await;

    let lines: Vec<_> = log.all().into_iter().filter(|line| !line.contains("DEBUG")).collect();
    let [first, warning, second, call] = &lines[..] else { panic!("{lines:#?}") };
    for (line, fields) in [
        (warning, &["WARN", "model_call{", "retrying", "policy=\"transient\"", "delay="][..]),
        (
            first,
            &[
                "attempt{",
                "gen_ai.request.model=\"test-model\"",
                "error.type=\"overload\"",
                "http.response.status_code=503",
            ],
        ),
        (second, &["attempt{", "http.request.resend_count=1", "gen_ai.usage.input_tokens=11"]),
        (call, &["model_call{", "http.request.resend_count=1", "gen_ai.usage.output_tokens=22"]),
    ] {
        assert!(fields.iter().all(|field| line.contains(field)), "{line}");
        assert!(
            !line.contains("PRIVATE")
                && !line.trim_end().contains(char::is_control)
                && line.len() < 1200,
            "{line}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_count_in_a_span_is_a_signed_integer() {
    log();
    ask(Model::new(), chat(), [Turn::status(503), Turn::answer("Hi").usage(11, 22)])
        .await
        .0
        .unwrap();
    let integers = INTEGERS.with(Notes::all);
    for (field, spans) in [
        ("http.response.status_code", 2),
        ("http.request.resend_count", 2),
        ("gen_ai.usage.input_tokens", 2),
        ("gen_ai.usage.output_tokens", 2),
        ("gen_ai.usage.cache_read.input_tokens", 1),
    ] {
        assert_eq!(integers.iter().filter(|name| **name == field).count(), spans, "{field}");
    }
}

use std::convert::Infallible;

use futures::{StreamExt, executor::block_on, stream};

use super::*;

/// The name and data of each frame with content. Checks on the way that no byte is lost.
fn scan(body: &[u8], mut piece: impl FnMut() -> usize) -> Vec<(String, String)> {
    let mut scanner = Scanner::default();
    let mut frames = Vec::new();
    let mut kept = Vec::new();
    let mut note = |scanner: &Scanner, shape| {
        if matches!(shape, Shape::Event | Shape::Object) {
            let (name, data) = scanner.fields(shape);
            frames
                .push((String::from_utf8_lossy(name).into(), String::from_utf8_lossy(data).into()));
        }
    };
    let mut rest = Bytes::copy_from_slice(body);
    while !rest.is_empty() {
        scanner.push(rest.split_to(piece().min(rest.len())));
        while let Some(shape) = scanner.next(|_| None) {
            note(&scanner, shape);
        }
        kept.extend(scanner.take(scanner.whole()));
    }
    if let Some(shape) = scanner.last() {
        note(&scanner, shape);
    }
    kept.extend(scanner.take_all());
    assert_eq!(kept, body);
    frames
}

#[track_caller]
fn assert_frames(body: &str, expected: &[(&str, &str)]) {
    let expected: Vec<_> = expected.iter().map(|&(n, d)| (n.to_owned(), d.to_owned())).collect();
    for size in 1..=body.len() {
        assert_eq!(scan(body.as_bytes(), || size), expected, "in pieces of {size}");
    }
}

#[test]
fn random_event_streams_read_as_in_sse_stream() {
    let mut rng = fastrand::Rng::with_seed(3);
    let lines = ["data: 灯 é", "data:x", "data:  two", "data:", "data: a:b", ": note", ":", "x: y"];
    for _ in 0..3000 {
        let mut body = String::from(if rng.bool() { "\u{feff}" } else { "" });
        for _ in 0..rng.usize(1..5) {
            let mut event: Vec<_> =
                (0..rng.usize(1..4)).map(|_| rng.choice(lines).unwrap()).collect();
            event.extend(["event: e", "id: 7"].into_iter().filter(|_| rng.bool()));
            rng.shuffle(&mut event);
            for line in event.into_iter().chain([""]) {
                // CR and then LF would be one line end, not a line and a blank line.
                let ends = if line.is_empty() && body.ends_with('\r') { 2 } else { 3 };
                body = body + line + ["\r", "\r\n", "\n"][rng.usize(..ends)];
            }
        }
        let chunk = Ok::<_, Infallible>(Bytes::from(body.clone()));
        let theirs =
            block_on(sse_stream::SseByteStream::new(stream::iter([chunk])).collect::<Vec<_>>());
        let theirs = theirs.into_iter().map(|event| event.unwrap());
        let theirs: Vec<_> =
            theirs.filter_map(|e| Some((e.event.unwrap_or_default(), e.data?))).collect();
        assert_eq!(scan(body.as_bytes(), || rng.usize(1..9)), theirs, "{body:?}");
    }
}

#[test]
fn a_last_event_needs_no_blank_line() {
    assert_frames("data: 1\n\ndata: [DONE]", &[("", "1"), ("", "[DONE]")]);
    assert_frames("data: [DONE]\r\n", &[("", "[DONE]")]);
}

#[test]
fn bare_json_between_events_is_seen() {
    let error = "{\n  \"error\": {\n\n    \"message\": \"a } \\\" \\\\\"\n  }\n}";
    assert_frames(&format!("data: 1\r\n\r\n{error}\n"), &[("", "1"), ("", error)]);
}

#[test]
fn array_elements_and_lines_are_objects() {
    assert_frames(" [{\"a\":[1]}\n,\r\n{}]", &[("", "{\"a\":[1]}"), ("", "{}")]);
    assert_frames("{\"a\":1}\n\n{\"b\":2}\n{\"c\"", &[("", "{\"a\":1}"), ("", "{\"b\":2}")]);
}

#[test]
fn the_error_field_of_old_llama_cpp_is_an_error_event() {
    assert_frames("error: {\"code\":400}\n\n", &[("error", "{\"code\":400}")]);
}

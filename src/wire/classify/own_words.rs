//! What a server says in its own words. A validation error may quote the request, and a link may
//! name anything, so neither counts.

use memchr::memmem;

use super::Report;
use crate::{base::text, wire::words::Words};

/// Only this many bytes of a message are classified.
const JUDGED: usize = 4096;

pub(super) struct OwnWords {
    /// The message, in lower case.
    pub(super) text: String,
    /// The same as it was written.
    pub(super) as_written: String,
    /// The codes, and then the message's sentences.
    pub(super) sentences: Vec<Words>,
    /// The same, split at commas and brackets too.
    pub(super) clauses: Vec<Words>,
    /// How many of the first `sentences`, and of the first `clauses`, are codes.
    pub(super) codes: usize,
}

impl OwnWords {
    pub(super) fn new(report: &Report, request: &[u8]) -> Self {
        // An error without a message is shown as its source, which only repeats the codes.
        let is_source = report.message.starts_with('{')
            && !report.codes.is_empty()
            && !report.message.contains("\"message\"");
        let message = if is_source { "" } else { text::truncate(&report.message, JUDGED) };
        let said = [message, text::truncate(&report.upstream, JUDGED)].join("\n");
        let unlinked = said
            .split_inclusive(char::is_whitespace)
            .filter(|word| !word.contains("://") || word.contains("\":"));
        let mut text: String = unlinked.collect();
        if matches!(report.status, Some(400 | 404 | 422)) {
            text = without_echoes(&without_quotes(&text), request);
        }
        let split = |marks: &str| {
            let codes = report.codes.iter().map(|code| Words::new(code));
            // A full stop inside a number or a name ends nothing.
            let parts = text.split(". ").flat_map(|part| part.split(|c| marks.contains(c)));
            codes.chain(parts.map(Words::new)).collect()
        };
        let sentences = split("\n。");
        let clauses = split("\n。,，;；()（）!！");
        Self {
            text: text.to_lowercase(),
            as_written: text,
            sentences,
            clauses,
            codes: report.codes.len(),
        }
    }

    pub(super) fn code_has(&self, terms: &str) -> bool {
        self.sentences[..self.codes].iter().any(|code| code.has(terms))
    }
}

/// Leaves out quoted phrases, but keeps quoted names.
fn without_quotes(text: &str) -> String {
    // A router may wrap the upstream's JSON, whose message is in the server's own words.
    let keys = ["\"message\":\"", "\"message\": \"", "'message': '", "'message': \""];
    if let Some((before, inner)) = keys.iter().find_map(|key| text.rsplit_once(key)) {
        return format!(
            "{}\n{}",
            before.split('{').next().unwrap_or_default(),
            without_quotes(inner)
        );
    }
    let mut own = String::new();
    let mut open = None;
    let mut previous = ' ';
    for c in text.chars() {
        match open {
            Some((quote, start)) if c == quote => {
                own.truncate(if own[start..].contains(' ') { start } else { own.len() });
                open = None;
            }
            // After a letter it is an apostrophe.
            None if matches!(c, '\'' | '"' | '`') && !previous.is_alphanumeric() => {
                open = Some((c, own.len()))
            }
            _ => {}
        }
        own.push(c);
        previous = c;
    }
    own.truncate(open.map_or(own.len(), |(_, start)| start));
    own
}

/// Ends the text at a colon after which it only repeats the request.
fn without_echoes(text: &str, request: &[u8]) -> String {
    let is_echo = |&(at, _): &(usize, &str)| {
        let after = text[at + 1..].lines().next().unwrap_or_default();
        let after =
            text::truncate(after.trim_matches(|c: char| c.is_whitespace() || ".…".contains(c)), 60);
        after.contains(' ') && memmem::find(request, after.as_bytes()).is_some()
    };
    text[..text.match_indices(':').take(8).find(is_echo).map_or(text.len(), |(at, _)| at)]
        .to_owned()
}

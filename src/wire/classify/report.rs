use std::time::Duration;

use memchr::memmem;

use super::{
    envelope,
    envelope::{CODE, members},
    overflow::Figure,
};
use crate::{
    base::text,
    wire::{
        json::{Index, Json},
        words::Words,
    },
};

const WAIT: &[&str] = &[
    "retrydelay",
    "retryafter",
    "retryafterseconds",
    "resetsinseconds",
    "quotaresetdelay",
    "resetsat",
    "resetat",
    "quotaresettimestamp",
];

/// What an error body says, in whichever provider's envelope.
#[derive(Default)]
pub(super) struct Report {
    pub(super) message: String,
    /// What a router passes on of the provider behind it.
    pub(super) upstream: String,
    /// Its members that are numbers, such as `n_ctx: 4096`, apart from its status.
    pub(super) counts: String,
    /// The path of the field that it is about, with dots.
    pub(super) field: String,
    /// Every code, type and reason in it, the most specific first.
    pub(super) codes: Vec<String>,
    /// Its `type`, which is also among the codes.
    pub(super) kind: String,
    /// The HTTP status, or else one that the body names.
    pub(super) status: Option<u16>,
    /// The status that the body names, whatever the response's was.
    pub(super) named_status: Option<u16>,
    /// A wait, or the instant at which a limit lifts, as written.
    pub(super) wait: Option<String>,
    /// The wait that the response's headers name.
    pub(super) header_wait: Option<Duration>,
    /// Headers about rate limits, which a router may repeat in the body.
    pub(super) headers: Vec<(String, String)>,
    pub(super) should_retry: Option<bool>,
    /// Google's details name a quota for the day.
    pub(super) daily: bool,
}

impl Report {
    /// The most that is read of a message.
    const INSPECTED: usize = 64 << 10;

    /// Reads a body that may or may not be JSON.
    pub(super) fn of_text(body: &[u8]) -> Self {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
        // A server that has begun to think in events may send its error as one.
        let framed = body.starts_with(b"data:") || body.starts_with(b"event:");
        let mut lines = body.split(|&byte| byte == b'\n').filter(|_| framed);
        let data = lines.find_map(|line| line.strip_prefix(b"data:")).unwrap_or(body);
        match Index::default().parse(data) {
            Ok(json) if json.is_array() => Self::of(json.first()),
            Ok(json) if json.is_object() => Self::of(json),
            _ => Self::of_beginning(data).unwrap_or_else(|| Self {
                message: String::from_utf8_lossy(data).into_owned(),
                ..Self::default()
            }),
        }
    }

    /// Reads the whole members of an object that is too long to inspect, as Groq's is when it
    /// quotes what the model wrote.
    fn of_beginning(data: &[u8]) -> Option<Self> {
        let whole_members = &data[..memchr::memmem::rfind(data, b",\"")?];
        ["}", "}}"].into_iter().find_map(|close| {
            let closed = [whole_members, close.as_bytes()].concat();
            Index::default().parse(&closed).ok().map(Self::of)
        })
    }

    pub(super) fn of(root: Json<'_>) -> Self {
        let error = envelope::error_in(root);
        let [kind, details, metadata, availability] =
            error.pick(["type", "details", "metadata", "availability"]);
        let structured = || root.get("error").or(root.get("detail")).or(root.get("message"));
        let message = match envelope::message(error).or(envelope::message(root)) {
            // A list of faults says where each is, which its first message does not.
            _ if root.get("detail").is_array() => root.get("detail").source(),
            Some(message) => message.text(),
            None if structured().exists() => structured().source(),
            None => "".into(),
        };

        let specific = [
            details.get("error_code"),
            metadata.get("error_type"),
            error.get("error_type").or(root.get("error_type")),
        ];
        let reasons = details.items().take(16).map(|detail| detail.get("reason"));
        let given = || members(error, CODE).chain(members(root, CODE));
        let general = [kind, root.get("__type"), metadata.get("reason"), availability.get("code")];
        let codes = specific.into_iter().chain(reasons).chain([error.at(&["innererror", "code"])]);
        let codes = codes.chain(members(error, CODE)).chain(general).filter_map(Json::scalar);
        let mut codes: Vec<_> = codes.map(|code| text::truncate(&code, 200).to_owned()).collect();
        let kind = text::truncate(&kind.text(), 200).to_owned();
        // DeepSeek puts `invalid_request_error` in the *code* of every error, so a type outranks it.
        if !kind.is_empty() && kind != "invalid_request_error" {
            codes.retain(|code| code != "invalid_request_error");
        }
        let as_status =
            |json: Json<'_>| json.scalar()?.parse().ok().filter(|n| (400..600).contains(n));

        let violations = details.items().flat_map(|detail| detail.get("violations").items());
        let mut quotas = violations.map(|violation| violation.get("quotaId").text());
        let in_details =
            details.items().take(16).flat_map(|detail| [detail, detail.get("metadata")]);
        let places = in_details.chain([availability, error, metadata, root]);
        let wait = places
            .flat_map(|place| members(place, WAIT))
            .filter_map(Json::scalar)
            .find(|wait| wait != "0s");
        let headers = metadata.get("headers").members().take(64);
        let steps = root.get("detail").first().get("loc").items().chain([error.get("param")]);
        let steps: Vec<_> =
            steps.take(16).filter_map(Json::scalar).filter(|step| step != "body").collect();
        let counts = error.members().take(16).filter(|(key, value)| {
            value.u64().is_some() && !matches!(key.name(), b"code" | b"status")
        });
        let counts: Vec<_> =
            counts.map(|(key, value)| format!("{:.40}: {}", key.text(), value.source())).collect();
        Self {
            counts: counts.join(", "),
            field: text::truncate(&steps.join("."), 200).to_owned(),
            message: text::truncate(&message, Self::INSPECTED).to_owned(),
            upstream: text::truncate(&metadata.get("raw").text(), Self::INSPECTED).to_owned(),
            codes,
            kind,
            status: given().find_map(as_status),
            named_status: given().find_map(as_status),
            wait: wait.map(|wait| text::truncate(&wait, 200).to_owned()),
            header_wait: None,
            headers: headers
                .filter_map(|(name, value)| {
                    Some((name.text().to_lowercase(), value.scalar()?.into()))
                })
                .collect(),
            should_retry: availability.get("retryable").bool(),
            daily: quotas.any(|quota| quota.contains("PerDay") || quota.contains("Daily")),
        }
    }
}

// What a server says in its own words. A validation error may quote the request, and a link may
// name anything, so neither counts.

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
    /// The numbers in the message and beside it.
    pub(super) figures: Vec<Figure>,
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
            figures: Figure::all_in(&format!("{text}\n{}", report.counts)),
            text: text.to_lowercase(),
            as_written: text,
            sentences,
            clauses,
            codes: report.codes.len(),
        }
    }

    /// Whether a code or a sentence has one of the terms.
    pub(super) fn says(&self, terms: &str) -> bool {
        self.sentences.iter().any(|sentence| sentence.has(terms))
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

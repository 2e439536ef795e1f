//! Amazon's binary event stream. All numbers are big-endian.
//!
//! ```text
//! total length: u32 | headers' length: u32 | CRC-32 of those | headers | payload | CRC-32 of all
//! ```
//!
//! A message is handed on as JSON, so that dialects and the classifier need no second reader.
//! AWS's own crate for it needs a newer compiler than we do.

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::wire::{
    ErrorKind,
    json::{Index, quote},
};

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
const STRING: u8 = 7;

/// A checksum is wrong, or the parts of a message do not add up.
pub(super) struct Damaged;

/// The latest message.
#[derive(Default)]
pub(super) struct MessageScan {
    pub(super) is_error: bool,
    /// An event as `{"its type": payload}`, a chunk as its own content, or an error.
    pub(super) json: Vec<u8>,
    /// The length of the message that is still arriving, once its prelude has proved sound.
    pub(super) announced: usize,
    index: Index,
}

impl MessageScan {
    /// The length of the message at the start of `bytes`, once all of it is there.
    pub(super) fn scan(&mut self, bytes: &[u8]) -> Result<Option<usize>, Damaged> {
        let Some(prelude) = bytes.get(..PRELUDE) else { return Ok(None) };
        let lengths = checked(prelude)?;
        let [total, headers] = [&lengths[..4], &lengths[4..]].map(number);
        if total.checked_sub(PRELUDE + CHECKSUM).is_none_or(|room| headers > room) {
            return Err(Damaged);
        }
        self.announced = total;
        let Some(message) = bytes.get(..total) else { return Ok(None) };
        let (headers, payload) = checked(message)?[PRELUDE..].split_at(headers);
        self.announced = 0;
        self.read(headers, payload.trim_ascii()).ok_or(Damaged)?;
        Ok(Some(total))
    }

    fn read(&mut self, mut headers: &[u8], payload: &[u8]) -> Option<()> {
        let [mut kind, mut name, mut detail] = [&[][..]; 3];
        while !headers.is_empty() {
            match header(&mut headers)? {
                (b":message-type", value) => kind = value,
                (b":event-type" | b":exception-type" | b":error-code", value) => name = value,
                (b":error-message", value) => detail = value,
                _ => {}
            }
        }
        self.json.clear();
        self.is_error = kind != b"event";
        if self.is_error {
            let json = self.index.parse(payload).unwrap_or_default();
            let members = json.members_source(|_, _| true);
            let [name, detail] = [name, if detail.is_empty() { payload } else { detail }]
                .map(|text| quote(&String::from_utf8_lossy(text)));
            let members =
                if json.is_object() { members } else { format!(r#""message":{detail},"#) };
            self.json.extend(format!(r#"{{{members}"__type":{name}}}"#).bytes());
        } else if name == b"chunk" {
            STANDARD
                .decode_vec(&*self.index.parse(payload).ok()?.get("bytes").text(), &mut self.json)
                .ok()?;
        } else if name.iter().all(u8::is_ascii_alphanumeric) {
            let payload = if payload.is_empty() { b"{}" } else { payload };
            for part in [b"{\"", name, b"\":", payload, b"}"] {
                self.json.extend_from_slice(part);
            }
        }
        Some(())
    }
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, byte| number << 8 | usize::from(*byte))
}

/// `bytes` without the checksum at their end.
fn checked(bytes: &[u8]) -> Result<&[u8], Damaged> {
    let (content, checksum) = bytes.split_last_chunk().ok_or(Damaged)?;
    (crc32fast::hash(content).to_be_bytes() == *checksum).then_some(content).ok_or(Damaged)
}

/// Takes one header's name and value.
fn header<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let mut take = |length: usize| rest.split_off(..length);
    let length = number(take(1)?);
    let name = take(length)?;
    let kind = take(1)?[0];
    let length = match kind {
        // True and false, integers of four sizes, bytes and a string, a time, a UUID.
        0 | 1 => 0,
        2..=5 => 1 << (kind - 2),
        6 | STRING => number(take(2)?),
        8 => 8,
        9 => 16,
        _ => return None,
    };
    Some((name, take(length)?))
}

/// The message for an event.
pub(super) fn event(name: &str, payload: &[u8]) -> Vec<u8> {
    encode([(":message-type", "event"), (":event-type", name)], payload)
}

/// The message for another format's event, inside a `chunk`.
pub(super) fn chunk(inner: &[u8]) -> Vec<u8> {
    event("chunk", format!(r#"{{"bytes":"{}"}}"#, STANDARD.encode(inner)).as_bytes())
}

/// An event of a type that no client knows.
pub(in crate::wire) fn filler() -> Vec<u8> {
    event("keepAlive", b"{}")
}

/// An exception that both of Bedrock's streams know. The `message` is JSON already.
pub(in crate::wire) fn exception(kind: ErrorKind, message: &str) -> Vec<u8> {
    let name = match kind {
        ErrorKind::RateLimit => "throttlingException",
        ErrorKind::Overload => "serviceUnavailableException",
        ErrorKind::Server => "internalServerException",
        ErrorKind::InvalidRequest | ErrorKind::ContextOverflow => "validationException",
        _ => "modelStreamErrorException",
    };
    let payload = format!(r#"{{"message":{message}}}"#);
    encode([(":message-type", "exception"), (":exception-type", name)], payload.as_bytes())
}

fn encode(names: [(&str, &str); 2], payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut headers = Vec::new();
    for (name, value) in names.into_iter().chain([(":content-type", "application/json")]) {
        let length = (value.len() as u16).to_be_bytes();
        headers.extend(
            [&[name.len() as u8], name.as_bytes(), &[STRING], &length, value.as_bytes()].concat(),
        );
    }
    for length in [PRELUDE + headers.len() + payload.len() + CHECKSUM, headers.len()] {
        out.extend((length as u32).to_be_bytes());
    }
    out.extend(crc32fast::hash(&out).to_be_bytes());
    out.extend(headers.iter().chain(payload));
    out.extend(crc32fast::hash(&out).to_be_bytes());
    out
}

use super::{Layout, amazon};

/// Writes frames in the layout of the stream that the caller already has part of.
#[derive(Default)]
pub(in crate::wire) struct Output {
    bytes: Vec<u8>,
    layout: Layout,
    /// The caller's last byte, and its last that is not whitespace.
    last: u8,
    last_solid: u8,
    /// Its lines end in a carriage return and a line feed.
    has_returns: bool,
}

impl Output {
    /// For a stream of which the caller has nothing yet.
    pub(in crate::wire) fn new(layout: Layout) -> Self {
        Self { layout, last: b'\n', ..Self::default() }
    }

    /// Writes bytes that are no frame.
    pub(in crate::wire) fn verbatim(&mut self, text: &str) {
        self.bytes.extend_from_slice(text.as_bytes());
        if text.ends_with('\n') {
            self.last = b'\n';
        }
    }

    /// Writes an event with nothing in it, in the stream's own line ends.
    pub(in crate::wire) fn empty_event(&mut self) {
        self.verbatim(if self.has_returns { "\r\n\r\n" } else { "\n\n" });
    }

    /// Takes note of bytes that reached the caller untouched.
    pub(in crate::wire) fn follow(&mut self, raw: &[u8], layout: Layout) {
        self.layout = layout;
        self.has_returns |= raw.ends_with(b"\r\n");
        self.last = raw.last().copied().unwrap_or(self.last);
        self.last_solid = raw.trim_ascii_end().last().copied().unwrap_or(self.last_solid);
    }

    pub(in crate::wire) fn fits(&self, layout: Layout) -> bool {
        self.layout == layout
    }

    pub(in crate::wire) fn frame(&mut self, data: impl AsRef<[u8]>) {
        self.write(None, data.as_ref());
    }

    pub(in crate::wire) fn named(&mut self, name: &str, data: impl AsRef<[u8]>) {
        self.write(Some(name), data.as_ref());
    }

    /// Writes an event whose JSON repeats its name as `type`. Each member has a comma before it.
    pub(in crate::wire) fn typed(&mut self, name: &str, members: &str) {
        self.named(name, format!(r#"{{"type":"{name}"{members}}}"#));
    }

    fn write(&mut self, name: Option<&str>, data: &[u8]) {
        match self.layout {
            Layout::Messages => {
                return self.bytes.extend(amazon::event(name.unwrap_or_default(), data));
            }
            Layout::Chunks => return self.bytes.extend(amazon::chunk(data)),
            _ => {}
        }
        // The break may have come between a frame and the separator after it.
        if self.layout == Layout::Array && self.last_solid == b'}' {
            self.bytes.push(b',');
        } else if self.layout == Layout::Array && self.last_solid == 0 {
            self.bytes.push(b'[');
        } else if self.last != b'\n' {
            self.bytes.push(b'\n');
        }
        if self.layout == Layout::Events {
            if let Some(name) = name {
                self.line(b"event: ", name.as_bytes());
            }
            self.line(b"data: ", data);
            self.bytes.push(b'\n');
        } else {
            self.line(b"", data);
        }
        self.last = b'\n';
        self.last_solid = b'}';
    }

    fn line(&mut self, field: &[u8], value: &[u8]) {
        self.bytes.extend_from_slice(field);
        self.bytes.extend(value.iter().map(|&b| if b == b'\n' || b == b'\r' { b' ' } else { b }));
        self.bytes.push(b'\n');
    }

    pub(in crate::wire) fn close(&mut self) {
        if self.layout == Layout::Array {
            self.bytes.push(b']');
        }
    }

    pub(in crate::wire) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(in crate::wire) fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }
}

use super::{Json, string::plain_length};

pub(crate) const MAX_DEPTH: usize = 128;

/// Where one value stands in the text.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) start: u32,
    pub(super) end: u32,
    /// This node and its descendants. An object's keys count as its children.
    pub(super) size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invalid {
    Syntax,
    TooDeep,
}

/// The positions of the values in one text. Reusing it for the next text avoids allocating.
#[derive(Default)]
pub(crate) struct Index {
    nodes: Vec<Node>,
}

impl Index {
    #[inline]
    pub(crate) fn parse<'a>(&'a mut self, text: &'a [u8]) -> Result<Json<'a>, Invalid> {
        self.clear();
        u32::try_from(text.len()).map_err(|_| Invalid::Syntax)?;
        let end = self.value(text, skip_space(text, 0), MAX_DEPTH)?;
        if skip_space(text, end) < text.len() {
            return Err(Invalid::Syntax);
        }
        Ok(self.root(text))
    }

    /// Indexes the value that `text` begins with, and returns its length, if it is whole and valid.
    #[inline]
    pub(crate) fn parse_prefix(&mut self, text: &[u8]) -> Option<usize> {
        self.clear();
        u32::try_from(text.len()).ok()?;
        self.value(text, 0, MAX_DEPTH).ok()
    }

    /// The value that was last found in the same `text`.
    pub(crate) fn root<'a>(&'a self, text: &'a [u8]) -> Json<'a> {
        Json { text, nodes: &self.nodes }
    }

    #[inline]
    fn clear(&mut self) {
        // One large event must not raise the memory of a stream for good.
        if self.nodes.capacity() > 256 {
            self.nodes = Vec::new();
        }
        self.nodes.clear();
    }

    /// Indexes the value at `start` and returns its end.
    #[inline(always)]
    fn value(&mut self, text: &[u8], start: usize, depth: usize) -> Result<usize, Invalid> {
        let end = match text.get(start) {
            Some(b'"') => string_end(text, start + 1).ok_or(Invalid::Syntax)?,
            Some(b'{') => return self.container(text, start, b'}', depth),
            Some(b'[') => return self.container(text, start, b']', depth),
            _ => word_end(text, start).ok_or(Invalid::Syntax)?,
        };
        self.nodes.push(Node { start: start as u32, end: end as u32, size: 1 });
        Ok(end)
    }

    fn container(
        &mut self,
        text: &[u8],
        start: usize,
        close: u8,
        depth: usize,
    ) -> Result<usize, Invalid> {
        let depth = depth.checked_sub(1).ok_or(Invalid::TooDeep)?;
        let place = self.nodes.len();
        self.nodes.push(Node { start: start as u32, end: 0, size: 0 });
        let mut at = skip_space(text, start + 1);
        let mut more = text.get(at) != Some(&close);
        while more {
            if close == b'}' {
                expect(text, at, b'"')?;
                at = skip_space(text, self.value(text, at, depth)?);
                at = skip_space(text, expect(text, at, b':')?);
            }
            at = skip_space(text, self.value(text, at, depth)?);
            more = text.get(at) == Some(&b',');
            if more {
                at = skip_space(text, at + 1);
            }
        }
        let end = expect(text, at, close)?;
        let size = (self.nodes.len() - place) as u32;
        self.nodes[place] = Node { start: start as u32, end: end as u32, size };
        Ok(end)
    }
}

#[inline]
fn expect(text: &[u8], at: usize, byte: u8) -> Result<usize, Invalid> {
    if text.get(at) == Some(&byte) { Ok(at + 1) } else { Err(Invalid::Syntax) }
}

#[inline]
fn skip_space(text: &[u8], mut at: usize) -> usize {
    while text.get(at).is_some_and(|&byte| byte <= b' ') {
        at += 1;
    }
    at
}

/// The position after the quote that closes the string whose content begins at `at`.
#[inline(always)]
fn string_end(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += plain_length(text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The end of a number or literal. Their spelling is not checked, so that `NaN` passes.
#[inline]
fn word_end(text: &[u8], start: usize) -> Option<usize> {
    let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
    let length = text.get(start..)?.iter().take_while(in_word).count();
    (length > 0).then_some(start + length)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rebuild(json: Json<'_>) -> Value {
        match json.bytes()[0] {
            b'{' => json.members().map(|(key, value)| (key.text(), rebuild(value))).collect(),
            b'[' => json.items().map(rebuild).collect(),
            b'"' => json.text().into(),
            _ => serde_json::from_slice(json.bytes()).unwrap(),
        }
    }

    #[test]
    fn whatever_serde_json_accepts_is_read_the_same() {
        let sample =
            json!({"a": [1, -2.5e3, {"b\n": "q\"\\ é\u{1}😀"}, [], {}], "c": null, "d": true});
        let sample = serde_json::to_string_pretty(&sample).unwrap().replace('😀', r"\ud83d\ude00");
        let (mut rng, mut index, mut accepted) = (fastrand::Rng::with_seed(2), Index::default(), 0);
        for _ in 0..20_000 {
            let mut text = sample.clone().into_bytes();
            for _ in 0..rng.usize(..3) {
                let at = rng.usize(..text.len());
                text[at] = *rng.choice(b"{}[]\",:\\ 0u").unwrap();
            }
            let ours = index.parse(&text);
            if let Ok(expected) = serde_json::from_slice::<Value>(&text) {
                assert_eq!(rebuild(ours.unwrap()), expected);
                accepted += 1;
            }
        }
        assert!(accepted > 5000);
    }

    #[test]
    fn no_proper_prefix_of_an_object_is_valid() {
        let text = br#"{"a":[1,{"b":"c\"}"}],"d":null}"#;
        for end in 0..text.len() {
            assert_eq!(Index::default().parse(&text[..end]).err(), Some(Invalid::Syntax));
        }
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| ["[".repeat(depth), "]".repeat(depth)].concat();
        assert!(Index::default().parse(nested(128).as_bytes()).is_ok());
        assert_eq!(Index::default().parse(nested(129).as_bytes()).err(), Some(Invalid::TooDeep));
    }

    #[test]
    fn what_servers_really_send_is_tolerated() {
        let mut index = Index::default();
        let json = index.parse(b"{\"p\":-Infinity,\"t\":\"a\\ud83db\xff\"}").unwrap();
        assert_eq!(json.get("t").text(), "a\u{fffd}b\u{fffd}");
    }
}

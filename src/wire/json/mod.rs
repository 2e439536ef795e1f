//! Finds the values in a JSON text without copying them.
//!
//! `serde_json` does not fit here. Events must be read without allocating, edits must keep every
//! other byte, and servers send things that it rejects, such as `NaN` and lone surrogates.

mod index;
pub(crate) mod patch;
mod string;

use std::borrow::Cow;

use self::index::Node;
pub(crate) use self::{
    index::{Index, Invalid, MAX_DEPTH, Nodes},
    string::quote,
};

/// A value in an [`Index`], or a missing one. Looking into a missing value gives a missing value.
#[derive(Clone, Copy, Default)]
pub(crate) struct Json<'a> {
    text: &'a [u8],
    /// This value's node, then all of its descendants. Empty if missing.
    nodes: &'a [Node],
}

/// The key of an object's member.
#[derive(Clone, Copy, Default)]
pub(crate) struct Key<'a> {
    text: &'a [u8],
    start: usize,
    length: usize,
}

impl<'a> Key<'a> {
    /// Its bytes with escapes left in, for matching.
    #[inline(always)]
    pub(crate) fn name(self) -> &'a [u8] {
        &self.text[self.start..self.start + self.length]
    }

    pub(crate) fn text(self) -> Cow<'a, str> {
        string::unescape(self.name())
    }
}

impl Index {
    pub(crate) fn parse<'a>(&'a mut self, text: &'a [u8]) -> Result<Json<'a>, Invalid> {
        self.fill(text)?;
        Ok(self.root(text))
    }

    /// The value that was last found in the same `text`.
    pub(crate) fn root<'a>(&'a self, text: &'a [u8]) -> Json<'a> {
        Json { text, nodes: &self.nodes }
    }
}

impl<'a> Json<'a> {
    /// The value as written.
    #[inline(always)]
    pub(crate) fn bytes(self) -> &'a [u8] {
        &self.text[self.span()]
    }

    /// The value as written, for building other JSON. A missing one is `null`.
    pub(crate) fn source(self) -> Cow<'a, str> {
        if self.nodes.is_empty() { "null".into() } else { String::from_utf8_lossy(self.bytes()) }
    }

    /// Where it stands in its text.
    pub(crate) fn span(self) -> std::ops::Range<usize> {
        self.nodes.first().map_or(0..0, |node| node.start as usize..node.end as usize)
    }

    fn first_byte(self) -> Option<u8> {
        self.nodes.first().map(|node| node.first)
    }

    /// Neither missing nor `null`.
    pub(crate) fn exists(self) -> bool {
        self.first_byte().is_some_and(|byte| byte != b'n')
    }

    /// Exists, and is not `false`, `0`, `""`, `[]` or `{}`.
    #[inline(always)]
    pub(crate) fn is_set(self) -> bool {
        match self.first_byte() {
            None | Some(b'n' | b'f') => false,
            Some(b'[' | b'{') => self.nodes.len() > 1,
            Some(_) => !matches!(self.bytes(), b"\"\"" | b"0"),
        }
    }

    pub(crate) fn is_object(self) -> bool {
        self.first_byte() == Some(b'{')
    }

    pub(crate) fn is_array(self) -> bool {
        self.first_byte() == Some(b'[')
    }

    pub(crate) fn is_string(self) -> bool {
        self.first_byte() == Some(b'"')
    }

    pub(crate) fn bool(self) -> Option<bool> {
        self.source().parse().ok()
    }

    pub(crate) fn u64(self) -> Option<u64> {
        let digits = Some(self.bytes()).filter(|digits| !digits.is_empty())?;
        digits.iter().try_fold(0u64, |number, &digit| {
            number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())
        })
    }

    /// A string's bytes with escapes left in, for matching names. Empty for any other value.
    #[inline(always)]
    pub(crate) fn name(self) -> &'a [u8] {
        match self.nodes {
            [node] if node.first == b'"' => {
                &self.text[node.start as usize + 1..node.end as usize - 1]
            }
            _ => &[],
        }
    }

    /// A string's text. Empty for any other value.
    pub(crate) fn text(self) -> Cow<'a, str> {
        string::unescape(self.name())
    }

    /// Whether this is not a string with more than whitespace in it.
    #[inline(always)]
    pub(crate) fn is_blank(self) -> bool {
        let is_solid = |byte: &u8| byte.is_ascii_graphic() && *byte != b'\\';
        !self.name().trim_ascii_start().first().is_some_and(is_solid)
            && self.text().trim().is_empty()
    }

    /// As [`text`](Self::text), for one piece of a longer text. A surrogate pair may span two
    /// pieces: `half` carries its first escape from one to the next.
    pub(crate) fn text_after(self, half: &mut Option<[u8; 6]>) -> String {
        let earlier = half.take();
        let (raw, last) = string::split_open_pair(self.name());
        *half = last;
        match earlier {
            None => string::unescape(raw).into_owned(),
            Some(earlier) => string::unescape(&[&earlier, raw].concat()).into_owned(),
        }
    }

    /// A string's text or a number's digits.
    pub(crate) fn scalar(self) -> Option<Cow<'a, str>> {
        match self.first_byte()? {
            b'"' => Some(self.text()).filter(|text| !text.is_empty()),
            b'0'..=b'9' => Some(self.source()),
            _ => None,
        }
    }

    #[inline(always)]
    fn children(self, open: u8) -> impl Iterator<Item = (&'a Node, Self)> {
        let mut rest = if self.first_byte() == Some(open) { &self.nodes[1..] } else { &[] };
        std::iter::from_fn(move || {
            let (child, nodes);
            child = rest.first()?;
            (nodes, rest) = rest.split_at_checked(child.size as usize)?;
            Some((child, Self { text: self.text, nodes }))
        })
    }

    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        self.children(b'[').map(|(_, item)| item)
    }

    pub(crate) fn first(self) -> Self {
        self.items().next().unwrap_or_default()
    }

    /// An object's keys and values.
    #[inline(always)]
    pub(crate) fn members(self) -> impl Iterator<Item = (Key<'a>, Self)> {
        self.children(b'{').map(|(&Node { key: (start, length), .. }, value)| {
            (Key { text: value.text, start: start as usize, length: length as usize }, value)
        })
    }

    #[inline]
    pub(crate) fn get(self, key: &str) -> Self {
        let [value] = self.pick([key]);
        value
    }

    /// Looks up several keys in one pass. Of two equal keys the last counts, as on most servers.
    #[inline(always)]
    pub(crate) fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut values = [Self { text: self.text, nodes: &[] }; N];
        for (key, value) in self.members() {
            for (wanted, place) in keys.iter().zip(&mut values) {
                if key.length == wanted.len() && key.name() == wanted.as_bytes() {
                    place.nodes = value.nodes;
                }
            }
        }
        values
    }

    /// Whether a member under one of these keys [is set](Self::is_set).
    pub(crate) fn has_any<const N: usize>(self, keys: [&str; N]) -> bool {
        self.pick(keys).iter().any(|value| value.is_set())
    }

    #[inline]
    pub(crate) fn at(self, path: &[&str]) -> Self {
        path.iter().fold(self, |json, key| json.get(key))
    }

    /// This value if it exists, else `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        if self.exists() { self } else { other }
    }

    /// The members whose key `keep` accepts, each followed by a comma.
    pub(crate) fn members_source(self, keep: impl Fn(&[u8], Self) -> bool) -> String {
        let kept = self.members().filter(|(key, value)| keep(key.name(), *value));
        let kept = kept.map(|(key, value)| (String::from_utf8_lossy(key.name()), value.source()));
        kept.map(|(key, value)| format!("\"{key}\":{value},")).collect()
    }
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
        let mut rng = fastrand::Rng::with_seed(2);
        let mut index = Index::default();
        let mut accepted = 0;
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
    fn a_long_list_is_thinned_to_its_start_and_its_end() {
        for (item, mut index) in [("7,", Index::default()), ("[7],", Index::outline())] {
            let text = format!(r#"{{"a":[1,{}2],"b":[3,4,5],"c":6}}"#, item.repeat(400_000));
            let json = index.parse(text.as_bytes()).unwrap();
            let ends =
                [json.get("a").first(), json.get("a").items().last().unwrap(), json.get("c")];
            assert_eq!(ends.map(Json::u64), [1, 2, 6].map(Some));
            assert!(json.get("b").items().count() == 3 && json.nodes.len() < 70_000);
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

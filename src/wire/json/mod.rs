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
    index::{Index, Invalid, MAX_DEPTH},
    string::quote,
};

/// A value in an [`Index`], or a missing one. Looking into a missing value gives a missing value.
#[derive(Clone, Copy, Default)]
pub(crate) struct Json<'a> {
    text: &'a [u8],
    /// This value's node, then all of its descendants. Empty if missing.
    nodes: &'a [Node],
}

impl<'a> Json<'a> {
    /// The value as written.
    #[inline]
    pub(crate) fn bytes(self) -> &'a [u8] {
        &self.text[self.span()]
    }

    /// The value as written, for building other JSON. A missing one is `null`.
    pub(crate) fn source(self) -> Cow<'a, str> {
        if self.nodes.is_empty() { "null".into() } else { String::from_utf8_lossy(self.bytes()) }
    }

    #[inline]
    fn span(self) -> std::ops::Range<usize> {
        self.nodes.first().map_or(0..0, |node| node.start as usize..node.end as usize)
    }

    #[inline]
    fn first_byte(self) -> Option<u8> {
        self.nodes.first().map(|node| self.text[node.start as usize])
    }

    /// Neither missing nor `null`.
    #[inline]
    pub(crate) fn exists(self) -> bool {
        self.first_byte().is_some_and(|byte| byte != b'n')
    }

    /// Exists, and is not `false`, `0`, `""`, `[]` or `{}`.
    #[inline]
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
    #[inline]
    pub(crate) fn name(self) -> &'a [u8] {
        match self.bytes() {
            [b'"', inner @ .., _] => inner,
            _ => &[],
        }
    }

    /// A string's text. Empty for any other value.
    pub(crate) fn text(self) -> Cow<'a, str> {
        string::unescape(self.name())
    }

    /// A string's text or a number's digits.
    pub(crate) fn scalar(self) -> Option<Cow<'a, str>> {
        match self.first_byte()? {
            b'"' => Some(self.text()).filter(|text| !text.is_empty()),
            b'0'..=b'9' => Some(self.source()),
            _ => None,
        }
    }

    #[inline]
    fn children(self, open: u8) -> impl Iterator<Item = Self> {
        let mut rest = if self.first_byte() == Some(open) { &self.nodes[1..] } else { &[] };
        std::iter::from_fn(move || {
            let (nodes, later) = rest.split_at(rest.first()?.size as usize);
            rest = later;
            Some(Self { text: self.text, nodes })
        })
    }

    #[inline]
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        self.children(b'[')
    }

    pub(crate) fn first(self) -> Self {
        self.items().next().unwrap_or_default()
    }

    /// An object's keys and values.
    #[inline]
    pub(crate) fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children(b'{');
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    #[inline]
    pub(crate) fn get(self, key: &str) -> Self {
        let [value] = self.pick([key]);
        value
    }

    /// Looks up several keys in one pass. Of two equal keys the last counts, as on most servers.
    #[inline(always)]
    pub(crate) fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut values = [Self::default(); N];
        for (key, value) in self.members() {
            let name = key.name();
            if let Some(place) = keys.iter().position(|key| key.as_bytes() == name) {
                values[place] = value;
            }
        }
        values
    }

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
        kept.map(|(key, value)| format!("{}:{},", key.source(), value.source())).collect()
    }
}

use super::string::{ends_in_an_escape, next_quote};

pub(crate) const MAX_DEPTH: usize = 128;
const USUAL_NODES: usize = 20;
const LONG_LIST: usize = 1 << 16;
const NOT_OPEN: u8 = 0;

/// Where one value stands in the text.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) start: u32,
    pub(super) end: u32,
    /// This node and its descendants.
    pub(super) size: u32,
    /// Its first byte, which tells its type.
    pub(super) first: u8,
    /// In an object: where its key begins, inside the quotes, and how long that is.
    pub(super) key: (u32, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invalid {
    Syntax,
    TooDeep,
    TooLarge,
}

/// The allocation of an [`Index`], which can be reused.
#[derive(Default)]
pub(crate) struct Nodes(Vec<Node>);

/// The positions of the values in one text. Reusing it for the next text avoids allocating.
pub(crate) struct Index {
    pub(super) nodes: Vec<Node>,
    /// Beyond this many nodes, `when_full` applies.
    max_nodes: usize,
    when_full: WhenFull,
}

/// What becomes of a text with very many values. A list that is thinned keeps its start and its end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WhenFull {
    Refuse,
    /// Drops the middle of long lists of numbers or strings, which no caller reads one by one.
    ThinScalars,
    ThinAll,
}

impl Default for Index {
    fn default() -> Self {
        Self { nodes: Vec::new(), max_nodes: LONG_LIST, when_full: WhenFull::ThinScalars }
    }
}

impl Index {
    /// An index that refuses a text for which it would take more than `bytes`.
    pub(crate) fn within(bytes: usize) -> Self {
        let max_nodes = bytes / size_of::<Node>();
        Self { nodes: Vec::new(), max_nodes, when_full: WhenFull::Refuse }
    }

    /// An index of bounded size, for reading a few members of a text of any size.
    pub(crate) fn outline() -> Self {
        Self { when_full: WhenFull::ThinAll, ..Self::default() }
    }

    pub(crate) fn swap_nodes(&mut self, other: &mut Nodes) {
        self.clear();
        std::mem::swap(&mut self.nodes, &mut other.0);
    }

    fn clear(&mut self) {
        // One large event must not raise the memory of a stream for good.
        if self.nodes.capacity() > 256 {
            self.nodes = Vec::new();
        }
        self.nodes.clear();
    }

    /// For an index that is past `max_nodes`, after the child at `last` of the container at `open`.
    fn make_room(&mut self, open: usize, last: usize) -> Result<(), Invalid> {
        let in_array = self.nodes[open].first == b'[';
        let may_go = match self.when_full {
            WhenFull::Refuse => return Err(Invalid::TooLarge),
            WhenFull::ThinScalars => in_array && !matches!(self.nodes[last].first, b'{' | b'['),
            WhenFull::ThinAll => true,
        };
        // An object may have more members before it is thinned, so that a few long lists do not
        // crowd out its other members.
        if may_go && last - open > if in_array { LONG_LIST } else { 8 * LONG_LIST } {
            self.nodes.truncate(last);
        }
        Ok(())
    }

    /// Indexes `text`, which must be one value.
    pub(super) fn fill(&mut self, text: &[u8]) -> Result<(), Invalid> {
        let mut end = self.first_value(text)?;
        if token(text, &mut end).is_ok() { Err(Invalid::Syntax) } else { Ok(()) }
    }

    /// Indexes the value that `text` begins with, and returns its length, if it is whole and valid.
    pub(crate) fn parse_prefix(&mut self, text: &[u8]) -> Option<usize> {
        self.first_value(text).ok()
    }

    /// Indexes the first value in `text`, and returns its end.
    fn first_value(&mut self, text: &[u8]) -> Result<usize, Invalid> {
        self.clear();
        self.nodes.reserve(USUAL_NODES);
        u32::try_from(text.len()).map_err(|_| Invalid::Syntax)?;

        // The innermost open container, and the byte that closes it. Until it is closed, its node
        // keeps the same two facts of the container around it.
        let mut open = 0;
        let mut close = NOT_OPEN;
        let mut at = 0;
        let mut depth = 0;
        loop {
            let mut key = (0, 0);
            if close == b'}' {
                let quote = expect(text, at, b'"')?;
                at = string_end(text, quote)?;
                key = (quote as u32 + 1, (at - quote - 2) as u32);
                at = expect(text, at, b':')? + 1;
            }
            let first = token(text, &mut at)?;
            let start = at as u32;
            let mut last = self.nodes.len();
            if first == b'{' || first == b'[' {
                if depth == MAX_DEPTH {
                    return Err(Invalid::TooDeep);
                }
                let node = Node { start, end: close.into(), size: open as u32, first, key };
                open = self.nodes.len();
                close = if first == b'{' { b'}' } else { b']' };
                at += 1;
                depth += 1;
                self.nodes.push(node);
                if token(text, &mut at)? != close {
                    continue;
                }
            } else {
                at = if first == b'"' { string_end(text, at)? } else { word_end(text, at)? };
                self.nodes.push(Node { start, end: at as u32, size: 1, first, key });
            }
            loop {
                if close == NOT_OPEN {
                    return Ok(at);
                }
                let next = token(text, &mut at)?;
                at += 1;
                if next == b',' {
                    break;
                } else if next != close {
                    return Err(Invalid::Syntax);
                }
                let size = (self.nodes.len() - open) as u32;
                let node = &mut self.nodes[open];
                last = open;
                open = node.size as usize;
                close = node.end as u8;
                depth -= 1;
                node.end = at as u32;
                node.size = size;
            }
            if self.nodes.len() > self.max_nodes {
                self.make_room(open, last)?;
            }
        }
    }
}

/// Moves past whitespace, and returns the byte that is then at `at`.
#[inline(always)]
fn token(text: &[u8], at: &mut usize) -> Result<u8, Invalid> {
    loop {
        match *text.get(*at).ok_or(Invalid::Syntax)? {
            ..=b' ' => *at += 1,
            byte => return Ok(byte),
        }
    }
}

/// The place of `byte`, which must be the next that is not whitespace.
#[inline(always)]
fn expect(text: &[u8], mut at: usize, byte: u8) -> Result<usize, Invalid> {
    let is_next = text.get(at) == Some(&byte) || token(text, &mut at)? == byte;
    if is_next { Ok(at) } else { Err(Invalid::Syntax) }
}

/// The position after the quote that closes the string at `start`.
#[inline(always)]
fn string_end(text: &[u8], start: usize) -> Result<usize, Invalid> {
    let mut quote = start;
    loop {
        quote = next_quote(text, quote as u32).ok_or(Invalid::Syntax)?;
        if text[quote - 1] != b'\\' || !ends_in_an_escape(&text[..quote]) {
            return Ok(quote + 1);
        }
    }
}

/// The end of a number or literal. Their spelling is not checked, so that `NaN` passes.
#[inline(always)]
fn word_end(text: &[u8], start: usize) -> Result<usize, Invalid> {
    static IN_WORD: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0u8;
        while byte.is_ascii() {
            table[byte as usize] =
                byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
            byte += 1;
        }
        table
    };
    let mut end = start;
    while text.get(end).is_some_and(|&byte| IN_WORD[usize::from(byte)]) {
        end += 1;
    }
    if end > start { Ok(end) } else { Err(Invalid::Syntax) }
}

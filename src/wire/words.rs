//! Codes and sentences as plain words, so that rules need not know how they were spelled.

/// Text in lower case, with one space around each word.
pub(super) struct Words(String);

impl Words {
    /// Splits at anything but a letter or a digit, and inside `camelCase`.
    pub(super) fn new(text: &str) -> Self {
        let mut words = String::from(" ");
        let mut previous = ' ';
        for c in text.chars().chain([' ']) {
            let begins = c.is_ascii_uppercase() && previous.is_ascii_lowercase()
                || c.is_ascii() != previous.is_ascii()
                    && (c.is_ascii() && previous >= '\u{2e80}' || c >= '\u{2e80}');
            if (begins || !c.is_alphanumeric()) && !words.ends_with(' ') {
                words.push(' ');
            }
            words.extend(c.to_lowercase().filter(|_| c.is_alphanumeric()));
            previous = c;
        }
        Self(words)
    }

    /// Whether it has one of the terms in a list such as `"exceed|too long|day$|余额"`.
    ///
    /// A term matches the start of a word, or with `$` a whole one. Chinese matches anywhere.
    pub(super) fn has(&self, terms: &str) -> bool {
        terms.split('|').any(|term| {
            let (term, whole) = term.strip_suffix('$').map_or((term, false), |term| (term, true));
            self.0.match_indices(term).any(|(at, _)| {
                let is_word = self.0[..at].ends_with(' ')
                    && (!whole || self.0[at + term.len()..].starts_with(' '));
                is_word || term.starts_with(|c| c >= '\u{2e80}')
            })
        })
    }
}

/// A name's letters and digits in lower case, which are the same in `snake_case` and `camelCase`.
pub(super) fn squeezed(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

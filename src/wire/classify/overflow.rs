//! The figures in an overflow error. Providers order them as they like, so the window is found by
//! the words before it, the output limit by its value, and the prompt by what is left.

use crate::wire::words::Words;

/// Words that lead to the window's size, the surest first.
const BEFORE_THE_WINDOW: [&str; 17] = [
    "n_ctx",
    "maximum context length is",
    "maximum prompt length is",
    "max_model_len",
    "context_length",
    "limit of",
    "limit is",
    "token limit",
    "tokens allowed",
    "supports up to",
    "model with",
    "context size",
    "context length",
    "context window",
    "<=",
    ">",
    "greater than",
];

/// Counts of tokens, as far as the provider gives them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Overflow {
    pub(crate) window: Option<u64>,
    pub(crate) prompt: Option<u64>,
    /// The request's output limit is part of the complaint.
    pub(crate) names_limit: bool,
}

impl Overflow {
    pub(crate) fn read(message: &str, limit: Option<u64>) -> Self {
        let text = message.to_ascii_lowercase();
        let after = |words: &&str| {
            let mut places = text.match_indices(words).map(|(at, _)| &text[at + words.len()..]);
            let is_lead = |c: char| " :=(\"`".contains(c);
            places.find_map(|rest| {
                numbers(rest.trim_start_matches(is_lead).split(' ').next()?).next()
            })
        };
        let window = BEFORE_THE_WINDOW.iter().find_map(after);
        let mut others: Vec<_> = numbers(&text).filter(|n| Some(*n) != window).collect();
        let named = limit.filter(|limit| others.contains(limit));
        others.retain(|n| Some(*n) != named);
        others.sort_unstable();
        let prompt = others.pop().map(|largest| match largest.checked_sub(named.unwrap_or(0)) {
            // The largest is a total, if its parts are given too.
            Some(rest) if others.contains(&rest) || others.iter().sum::<u64>() == rest => rest,
            _ => largest,
        });
        let is_vague = text.contains("at least") || text.contains("characters");
        Self {
            window,
            prompt: prompt.filter(|_| !is_vague && window.is_some()),
            names_limit: named.is_some(),
        }
    }
}

/// Whole numbers that stand alone, and so are no part of a name or a date.
fn numbers(text: &str) -> impl Iterator<Item = u64> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"-_.,".contains(c));
    let number = |word: &str| word.trim_end_matches('.').replace(',', "").parse::<u32>().ok();
    words.filter_map(number).map(u64::from)
}

/// A number in a message, with the words of its clause that say what it counts.
pub(super) struct Figure {
    pub(super) before: Words,
    pub(super) number: u64,
    pub(super) after: Words,
}

impl Figure {
    pub(super) fn all_in(text: &str) -> Vec<Self> {
        let lines = text.split(['\n', ';', '，', '。']);
        let clauses = lines.flat_map(|line| line.split(". ")).flat_map(|part| part.split(", "));
        clauses.flat_map(Self::in_clause).collect()
    }

    fn in_clause(clause: &str) -> Vec<Self> {
        let words: Vec<_> =
            clause.split([' ', ':', '=', '(', ')']).filter(|word| !word.is_empty()).collect();
        let between: Vec<_> = words.split(|word| numbers(word).next().is_some()).collect();
        let figure = |(place, number): (usize, u64)| {
            let (before, after) = (between[place], between[place + 1]);
            // The words between two numbers lead to the second, apart from a unit.
            let is_last = place + 2 == between.len();
            let after =
                after.iter().take(3).take_while(|word| is_last || word.starts_with("token"));
            let before = Words::new(&before[before.len().saturating_sub(5)..].join(" "));
            Self { before, number, after: Words::new(&Vec::from_iter(after.copied()).join(" ")) }
        };
        words.iter().filter_map(|word| numbers(word).next()).enumerate().map(figure).collect()
    }

    pub(super) fn is(&self, terms: &str) -> bool {
        self.before.has(terms) || self.after.has(terms)
    }
}

use std::ops::{Add, AddAssign};

/// Tokens that a provider reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub(crate) input: u64,
    pub(crate) output: u64,
    pub(crate) cached: u64,
    pub(crate) cache_write: u64,
    pub(crate) reasoning: u64,
}

impl Usage {
    pub(crate) const ZERO: Self =
        Self { input: 0, output: 0, cached: 0, cache_write: 0, reasoning: 0 };

    /// These counts, for a service that does not speak HTTP.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input: input_tokens, output: output_tokens, ..Self::ZERO }
    }

    /// Tokens of the prompt, cached ones included.
    pub fn input_tokens(&self) -> u64 {
        self.input
    }

    /// Tokens generated, reasoning included.
    pub fn output_tokens(&self) -> u64 {
        self.output
    }

    /// The part of the input that was read from the provider's cache.
    pub fn cached_tokens(&self) -> u64 {
        self.cached
    }

    /// The part of the input that was written to the provider's cache.
    pub fn cache_write_tokens(&self) -> u64 {
        self.cache_write
    }

    /// The part of the output that was reasoning, if the provider counts it apart.
    pub fn reasoning_tokens(&self) -> u64 {
        self.reasoning
    }

    /// Input and output tokens together.
    pub fn total_tokens(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// The counts saturate in place of overflowing.
impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            cached: self.cached.saturating_add(other.cached),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            reasoning: self.reasoning.saturating_add(other.reasoning),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

use std::ops::{Add, AddAssign};

/// Tokens that a provider reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub(crate) input: u64,
    pub(crate) output: u64,
}

impl Usage {
    pub(crate) const ZERO: Self = Self { input: 0, output: 0 };

    /// Tokens of the prompt, cached ones included.
    pub fn input_tokens(&self) -> u64 {
        self.input
    }

    /// Tokens generated, reasoning included.
    pub fn output_tokens(&self) -> u64 {
        self.output
    }

    /// Input and output tokens together.
    pub fn total_tokens(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// Saturates.
impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

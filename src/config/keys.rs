//! The table of settings. Each row is a key in files, a variable, and a builder method.

use std::{collections::BTreeMap, time::Duration};

use super::{Fallback, Rule, value::*};
use crate::{
    base::duration::NEVER,
    hook::Backoff,
    model::{Continuation, Delivery},
};

/// One of [`Config::SETTINGS`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setting {
    /// Its name in a file, such as `max_retries`.
    pub key: &'static str,
    /// The kind of its value: `BOOL`, `N`, `TIME`, `SIZE` or `MODE`.
    pub value: &'static str,
    /// What it does, and its default.
    pub help: &'static str,
}

macro_rules! settings {
    (
        $given:ident;
        with_default { $($(#[doc = $doc:literal])* $key:ident: $type:ty, $kind:ident = $default:expr;)* }
        without_default { $($(#[doc = $bare_doc:literal])* $bare:ident: $bare_type:ty, $bare_kind:ident;)* }
    ) => {
        settings!(@all $($(#[doc = $doc])* $key: $type, $kind;)* $($(#[doc = $bare_doc])* $bare: $bare_type, $bare_kind;)*);

        /// What a [`Config`] says for each key, with the defaults filled in. [`Duration::MAX`] and
        /// [`u32::MAX`] stand for no limit.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Values {
            $($(#[doc = $doc])* pub $key: $type,)*
            $($(#[doc = $bare_doc])* pub $bare: Option<$bare_type>,)*
            /// Where a call goes when its own target fails, if that was set.
            pub fallbacks: Option<Vec<Fallback>>,
        }

        /// A function for each key, so that one default can depend on another key.
        mod in_force {
            use super::*;
            $(pub(crate) fn $key($given: &Config) -> $type {
                $given.$key.unwrap_or_else(|| $default)
            })*
        }

        impl Config {
            /// Reads the settings.
            ///
            /// ```
            /// # use {std::time::Duration, tower_retry_hook::Config};
            /// let values = Config::new().stall_timeout(Duration::from_secs(30)).values();
            /// assert_eq!((values.gap_timeout.as_secs(), values.max_retries), (30, 5));
            /// ```
            pub fn values(&self) -> Values {
                Values {
                    $($key: in_force::$key(self),)*
                    $($bare: self.$bare,)*
                    fallbacks: self.fallbacks.clone(),
                }
            }

            /// The same configuration with every default written out, for showing what is in force.
            pub fn with_defaults(self) -> Self {
                Self { $($key: Some(in_force::$key(&self)),)* stall_timeout: None, ..self }
            }
        }
    };
    (@all $($(#[doc = $doc:literal])* $key:ident: $type:ty, $kind:ident;)*) => {
        /// Counts, delays, clocks, delivery and fallbacks, from a file, the environment or code.
        ///
        /// A value holds only what was set, so values stack: [`merge`](Self::merge) them from the
        /// weakest to the strongest, and give the result to [`config`](crate::ModelRetryLayer::config). One in a
        /// request's extensions applies to that call alone.
        ///
        /// ```
        /// use tower_retry_hook::Config;
        ///
        /// # fn main() -> Result<(), tower::BoxError> {
        /// let project: Config = toml::from_str(
        ///     r#"
        ///     max_retries = 3
        ///     stall_timeout = "90s"
        ///
        ///     [agents.researcher]
        ///     stall_timeout = "5 min"
        ///     "#,
        /// )?;
        /// let mut config = project.for_agent("researcher")?.merge(&Config::from_env()?);
        /// config.set("--max-retries", "8")?;
        ///
        /// assert_eq!(config, Config::new().max_retries(8).stall_timeout(std::time::Duration::from_secs(300)));
        /// # Ok(()) }
        /// ```
        ///
        /// It can name a URL and a variable whose value is sent there, so read one only from a
        /// source that you trust.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Config {
            $(pub(crate) $key: Option<$type>,)*
            pub(crate) fallbacks: Option<Vec<Fallback>>,
            pub(super) rules: Vec<Rule>,
            pub(super) agents: BTreeMap<String, Config>,
        }

        pub(super) const KEYS: &[&str] = &[$(stringify!($key)),*];

        impl Config {
            /// Every key that has a single value, for a program that offers each as a flag.
            pub const SETTINGS: &[Setting] =
                &[$(Setting { key: stringify!($key), value: $kind.name, help: concat!($($doc),*).trim_ascii() }),*];

            $(
                $(#[doc = $doc])*
                pub fn $key(self, value: $type) -> Self {
                    self.merge(&Self { $key: Some(($kind.normalize)(value)), ..Self::default() })
                }
            )*

            pub(super) fn overlay(&mut self, over: &Self) {
                $(self.$key = over.$key.or(self.$key);)*
            }

            /// Reads `text` into `key`. `None` is an unknown key, and an error is what was expected.
            pub(super) fn read(&mut self, key: &str, text: &str, bare: Option<Duration>) -> Option<Result<(), &'static str>> {
                match key {
                    $(stringify!($key) => {
                        self.$key = ($kind.read)(text, bare).map($kind.normalize);
                        Some(self.$key.map(drop).ok_or($kind.expected))
                    })*
                    _ => None,
                }
            }

            pub(super) fn entries(&self) -> impl Iterator<Item = (&'static str, serde_json::Value)> {
                [$(self.$key.map(|value| (stringify!($key), ($kind.write)(value)))),*].into_iter().flatten()
            }
        }
    };
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The longest wait that the backoff reaches.
fn longest_backoff(given: &Config) -> Duration {
    let doubling = Backoff::exponential(in_force::backoff(given)).up_to(NEVER);
    match in_force::max_backoff(given) {
        NEVER => doubling.delay(in_force::max_retries(given).saturating_sub(1)),
        cap => cap,
    }
}

/// Passes the table of settings to the macro `$callback`.
macro_rules! with_keys { ($callback:ident) => { $callback! {
    given;
    with_default {
        /// Retries of transient failures, for each model. The default is 5. If it is set, it also
        /// limits each policy that has no limit of its own.
        max_retries: u32, COUNT = 5;
        /// Retries of empty or malformed answers, for each model. The default is 2.
        max_resamples: u32, COUNT = 2;
        /// Attempts in a call, the first included, whatever the policies say. No limit by default.
        max_attempts: u32, COUNT_LIMIT = u32::MAX;
        /// The wait after a first failure. It doubles, and is jittered down by at most half. The
        /// default is 1 s.
        backoff: Duration, DELAY = secs(1);
        /// Where that doubling ends. The default is 60 s, or `backoff` if that is longer.
        max_backoff: Duration, TIME_LIMIT = given.backoff.unwrap_or_default().max(secs(60));
        /// A retry that would wait longer is not made, and no call waits longer for `health` in all.
        /// The default is 120 s, or the longest backoff if that is longer.
        max_wait: Duration, TIME_LIMIT = longest_backoff(given).max(secs(120));
        /// No retry is made whose wait would end later than this after the call began. A client
        /// that is slow to get ready can still delay one. No limit by default.
        retry_for: Duration, TIME_LIMIT = NEVER;
        /// A call leaves for a fallback when the time that it has lost at a target would pass this.
        /// The default is 10 s. With no limit, it first spends its retries.
        fallback_after: Duration, TIME_LIMIT = secs(10);
        /// A call whose retries and fallbacks are spent on failures that cost nothing goes round its
        /// targets again, until this long after it began, or a fifth of that after a 500. Zero, the
        /// default, is not at all.
        patience: Duration, DELAY = Duration::ZERO;
        /// The wait for the head and first chunk of a stream. The default is 300 s. Zero is no limit.
        first_response_timeout: Duration, TIMEOUT = given.stall_timeout.unwrap_or(secs(300));
        /// The wait for a response that does not stream. The default is 600 s. Zero is no limit.
        plain_response_timeout: Duration, TIMEOUT = given.stall_timeout.unwrap_or(secs(600));
        /// The wait between two chunks. The default is 90 s. Zero is no limit.
        gap_timeout: Duration, TIMEOUT = given.stall_timeout.unwrap_or(secs(90));
        /// The wait between two chunks before the first output, in a reasoning block, and if the request offers tools.
        /// The default is 360 s. Zero is no limit.
        thinking_gap_timeout: Duration, TIMEOUT = given.stall_timeout.unwrap_or(secs(360));
        /// The wait for model output, which keep-alives do not end. The default is 600 s. Zero is no
        /// limit.
        no_output_timeout: Duration, TIMEOUT = secs(600);
        /// The wait for usage and the end marker after the finish reason. Then the answer is a
        /// success. The default is 10 s. Zero is no limit.
        finish_timeout: Duration, TIMEOUT = secs(10);
        /// A stream whose text comes more slowly than this has stalled. Reasoning and tool calls
        /// do not count. Zero, the default, is no floor.
        min_bytes_per_minute: usize, SIZE = 0;
        /// The whole call, with its waits and its stream, for as long as that is being read. Zero, the
        /// default, is no limit.
        call_timeout: Duration, TIMEOUT = NEVER;
        /// A circuit breaker and an adaptive rate limit, shared by all calls.
        /// Off by default, but a ceiling turns it on.
        health: bool, SWITCH = false;
        /// As a last repair, puts a note in place of attachments that are refused, but never of those in
        /// the user's latest message. Off by default.
        repair_media: bool, SWITCH = false;
        /// A ceiling for each key, endpoint and model. Attempts are spaced evenly. None by default.
        max_requests_per_minute: u32, COUNT_LIMIT = u32::MAX;
        /// A ceiling on open attempts, for each key, endpoint and model. One that nobody has read for
        /// `max_wait` does not count. None by default.
        max_concurrency: u32, COUNT_LIMIT = u32::MAX;
        /// Starts a second attempt beside one that has no output after this long. The first to have
        /// output wins, and both may be billed. Zero, the default, is never.
        hedge_after: Duration, TIMEOUT = NEVER;
        /// In a proxy, the longest that a stream's client goes without a byte. It is off by
        /// default, and 15 s in the gateway.
        keep_alive: Duration, TIMEOUT = NEVER;
        /// How resume asks the model to go on: `user-turn`, which is the default, `prefill` or
        /// `vllm-prefill`.
        continuation: Continuation, CONTINUATION = Continuation::UserTurn;
        /// The largest event, or plain body. The default is 32 MiB.
        max_event_bytes: usize, SIZE = 32 << 20;
        /// The most that is held of one response. The default is 64 MiB.
        max_held_bytes: usize, SIZE = 64 << 20;
        /// The largest request that a proxy keeps for retries. The default is 64 MiB.
        max_request_bytes: usize, SIZE = 64 << 20;
    }
    without_default {
        /// One value for `first_response_timeout`, `plain_response_timeout`, `gap_timeout` and
        /// `thinking_gap_timeout`. Zero is no limit.
        stall_timeout: Duration, TIMEOUT;
        /// When a streamed answer reaches the caller: `first-output`, `complete`, `restart` or `resume`.
        /// Unless it is set, policies may choose.
        delivery: Delivery, DELIVERY;
        /// Mends a conversation that a provider refuses. Unless it is set, that is on for
        /// a call that has a fallback or was shortened.
        repair: bool, SWITCH;
    }
} } }

pub(crate) use with_keys;

with_keys!(settings);

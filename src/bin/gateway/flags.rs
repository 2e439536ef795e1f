//! A flag for each setting, with the file's units.

use clap::{Arg, ArgMatches, Command};

/// Each flag, its value and its help. One that stands for others comes before them.
const FLAGS: &[(&str, &str, &str)] = &[
    ("patience", "TIME", "Go on through an outage for this long, such as 10min"),
    (
        "fallback-after",
        "TIME",
        "How much time a call loses at one target before it tries another, or off",
    ),
    ("delivery", "MODE", "first-output, complete, restart or resume"),
    (
        "health",
        SWITCH,
        "Let calls learn from each other: stay away from outages, and pace for rate limits",
    ),
    (
        "repair",
        SWITCH,
        "Mend a conversation that is refused for another provider's habits. On with fallbacks",
    ),
    ("repair-media", SWITCH, "As a last repair, put a note in place of earlier attachments"),
    ("keep-alive", "TIME", "The longest that a stream's client goes without a byte, or off"),
    ("max-retries", "N", "Retries of transient failures, for each model"),
    ("max-resamples", "N", "Retries of empty or malformed answers, for each model"),
    ("max-attempts", "N", "Attempts in a call, whatever else is set"),
    ("backoff", "TIME", "The first wait"),
    ("max-backoff", "TIME", "Where the doubling of waits ends"),
    ("max-wait", "TIME", "The longest wait for one retry, and for health in all"),
    ("retry-for", "TIME", "No retry starts later than this after its call began"),
    ("call-timeout", "TIME", "The limit on a whole call"),
    ("stall-timeout", "TIME", "How long a response may be silent. It sets the next four"),
    ("first-response-timeout", "TIME", "The wait for a stream to begin"),
    ("plain-response-timeout", "TIME", "The wait for a response that does not stream"),
    ("gap-timeout", "TIME", "The wait between two chunks"),
    ("thinking-gap-timeout", "TIME", "The same while the model thinks or calls a tool"),
    ("no-output-timeout", "TIME", "How long a response may send nothing but keep-alives"),
    ("finish-timeout", "TIME", "The wait for a stream's end after its finish reason"),
    ("min-bytes-per-minute", "SIZE", "A stream whose text comes more slowly has stalled"),
    (
        "continuation",
        "HOW",
        "How resume asks the model to go on: user-turn, prefill or vllm-prefill",
    ),
    ("hedge-after", "TIME", "Start a second attempt beside one that has no output after this long"),
    ("max-requests-per-minute", "N", "A ceiling for each key, endpoint and model"),
    ("max-concurrency", "N", "A ceiling on open attempts, for each of the same"),
    ("max-event-bytes", "SIZE", "The largest event, or plain body"),
    ("max-held-bytes", "SIZE", "The most that is held of one response"),
    ("max-request-bytes", "SIZE", "The largest request that is kept for retries"),
    ("retry-stall-timeout-ms", "MS", "--stall-timeout, in milliseconds"),
    ("no-output-timeout-ms", "MS", "--no-output-timeout, in milliseconds"),
    ("backoff-ms", "MS", "--backoff, in milliseconds"),
    ("hedge-after-ms", "MS", "--hedge-after, in milliseconds"),
];
/// A flag that needs no value.
const SWITCH: &str = "BOOL";

/// The flags that were given, with their values.
pub struct Flags(pub Vec<(String, String)>);

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.iter().map(|&(name, value, help)| {
            let flag = Arg::new(name).long(name).value_name(value).help(help);
            match value {
                SWITCH => flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
                _ => flag.allow_hyphen_values(true),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| Some((format!("--{name}"), matches.get_one::<String>(name)?.clone()));
        Ok(Self(FLAGS.iter().filter_map(|&(name, ..)| given(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| self.0.extend(flags.0))
    }
}

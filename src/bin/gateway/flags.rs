//! A flag for each setting, with the file's units.

use clap::{Arg, ArgMatches, Command};
use tower_retry_hook::Config;

const STALL_IN_MS: &str = "retry-stall-timeout-ms";

/// The flags that were given, with their values, in the order in which they apply.
pub struct Flags(pub Vec<(String, String)>);

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        let flags = Config::SETTINGS.iter().map(|setting| {
            let flag = Arg::new(setting.key).long(setting.key.replace('_', "-"));
            let flag = flag.value_name(setting.value).help(setting.help);
            match setting.value {
                "BOOL" => flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
                _ => flag.allow_hyphen_values(true),
            }
        });
        let in_ms =
            Arg::new(STALL_IN_MS).long(STALL_IN_MS).value_name("MS").allow_hyphen_values(true);
        command.args(flags).arg(in_ms.help("--stall-timeout, in milliseconds"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        // The stall timeout sets four clocks, so it comes first, and a flag for one of those wins.
        let others = Config::SETTINGS
            .iter()
            .map(|setting| setting.key)
            .filter(|key| *key != "stall_timeout");
        let given = |key: &str| {
            Some((format!("--{}", key.replace('_', "-")), matches.get_one::<String>(key)?.clone()))
        };
        Ok(Self(
            ["stall_timeout", STALL_IN_MS].into_iter().chain(others).filter_map(given).collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| self.0.extend(flags.0))
    }
}

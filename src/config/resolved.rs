//! A layer's settings as they were given, and in the resolved form that its calls use.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use super::{Config, Values};
use crate::{
    base::setting::ConfigError,
    hook::{Backoff, Chain, PolicyExt},
    model::{
        Candidate, ModelError, ModelRequest, Target,
        read::{Below, Form, ReadSettings, Rule, Silence},
    },
    policy,
    route::{Health, HedgeBudget, Rules, Schedule, StoredAnswers},
    wire::ErrorKind,
};

const MINUTE: Duration = Duration::from_secs(60);

pub(crate) type ModelChain = Chain<ModelRequest, Candidate, ModelError>;
type Predicate = Arc<dyn Fn(&http::request::Parts) -> bool + Send + Sync>;

/// What a layer's builder methods have collected.
#[derive(Clone, Default)]
pub(crate) struct Setup {
    /// The user's policies, observers and budget.
    pub(crate) chain: ModelChain,
    pub(crate) rules: Vec<Rule>,
    pub(crate) repeat_if: Option<Predicate>,
    pub(crate) config: Config,
    pub(crate) without_defaults: bool,
    /// The warning that a judge cannot run has been logged.
    pub(crate) warned: Arc<AtomicBool>,
    /// Used only if the settings ask for it.
    pub(crate) health: Health,
    pub(crate) hedges: Arc<HedgeBudget>,
    pub(crate) stored: Arc<StoredAnswers>,
    pub(crate) fallbacks: Vec<Arc<Target>>,
}

impl Setup {
    pub(crate) fn apply(&mut self, config: &Config) -> Result<(), ConfigError> {
        if let Some(fallbacks) = &config.fallbacks {
            let targets = fallbacks.iter().map(|fallback| fallback.target().map(Arc::new));
            self.fallbacks = targets.collect::<Result<_, _>>()?;
        }
        self.config = std::mem::take(&mut self.config).merge(config);
        Ok(())
    }
}

/// What a layer's calls use.
pub(crate) struct Resolved {
    /// Kept for the calls that bring a `Config` of their own.
    pub(crate) setup: Setup,
    pub(crate) chain: Arc<ModelChain>,
    pub(crate) reading: Arc<ReadSettings>,
    pub(crate) values: Values,
    /// `None` if health is off.
    pub(crate) health: Option<(Health, Rules)>,
}

impl Resolved {
    pub(crate) fn new(setup: Setup, form: Form) -> Arc<Self> {
        let config = &setup.config;
        let values = config.values();
        let mut chain = setup.chain.clone();
        for entry in chain.entries.iter_mut().filter(|entry| entry.policy.max_retries().is_none()) {
            if let Some(limit) = config.max_retries {
                entry.policy = Arc::new(entry.policy.clone().times(limit));
                entry.setting = Some("max_retries");
            }
        }
        let media = values.repair_media;
        if media || config.repair.unwrap_or(!setup.without_defaults) {
            chain.add(policy::repair_with(config.repair, media)).setting = Some("repair");
        }
        if !setup.without_defaults {
            let transient = policy::transient().times(values.max_retries);
            let bad_sample = policy::bad_sample().times(values.max_resamples);
            chain.add(transient).setting = Some("max_retries");
            chain.add(bad_sample).setting = Some("max_resamples");
            chain.add(policy::server_wait());
            chain.add(policy::failure_backoff(backoff(&values)));
        }
        chain.limits.max_attempts = Some(values.max_attempts).filter(|n| *n < u32::MAX);
        chain.limits.max_wait = values.max_wait;
        chain.limits.retry_for = values.retry_for;
        chain.limits.call_timeout = values.call_timeout;
        let from_the_file = config.rules.iter().cloned();
        let from_the_file =
            from_the_file.map(|rule| Arc::new(move |error: &_| rule.classify(error)) as Rule);
        let silence = |limit, own: Option<Duration>| {
            let unnamed = config.stall_timeout.map_or(Below::Replaces, |_| Below::HoldsToo);
            Silence { limit, below: own.map_or(unnamed, |_| Below::Yields) }
        };
        let reading = Arc::new(ReadSettings {
            form,
            first_response: silence(values.first_response_timeout, config.first_response_timeout),
            plain_response: silence(values.plain_response_timeout, config.plain_response_timeout),
            gap: silence(values.gap_timeout, config.gap_timeout),
            thinking_gap: silence(values.thinking_gap_timeout, config.thinking_gap_timeout),
            no_output: values.no_output_timeout,
            finish: values.finish_timeout,
            min_bytes_per_minute: values.min_bytes_per_minute,
            max_event: values.max_event_bytes,
            max_held: values.max_held_bytes,
            has_policies: !setup.chain.entries.is_empty(),
            rules: setup.rules.iter().cloned().chain(from_the_file).collect(),
        });
        let (rate, concurrency) = (values.max_requests_per_minute, values.max_concurrency);
        let rules = Rules {
            backoff: backoff(&values),
            probe_timeout: values.backoff.saturating_mul(10).clamp(MINUTE / 60, MINUTE),
            min_interval: if rate == u32::MAX { Duration::ZERO } else { MINUTE / rate.max(1) },
            max_concurrency: concurrency.max(1),
        };
        let has_health = values.health || rate.min(concurrency) < u32::MAX;
        let health = has_health.then(|| (setup.health.clone(), rules));
        Arc::new(Self { setup, chain: Arc::new(chain), reading, values, health })
    }

    /// Whether the policy at this place in the chain is one of the defaults, which follow the user's.
    pub(crate) fn is_a_default(&self, policy: usize) -> bool {
        policy >= self.setup.chain.entries.len()
    }

    /// The same for a call with these extensions.
    pub(crate) fn for_call(
        self: &Arc<Self>,
        extensions: &http::Extensions,
    ) -> Result<Arc<Self>, ModelError> {
        let Some(config) = extensions.get::<Config>() else { return Ok(self.clone()) };
        let mut setup = self.setup.clone();
        let applied = setup.apply(config);
        applied.map_err(|error| ModelError::new(ErrorKind::InvalidRequest, error.to_string()))?;
        Ok(Self::new(setup, self.reading.form))
    }

    pub(crate) fn schedule(&self) -> Schedule {
        Schedule::new(self.values.fallback_after, self.values.max_retries, backoff(&self.values))
    }
}

fn backoff(values: &Values) -> Backoff {
    Backoff::exponential(values.backoff).up_to(values.max_backoff).with_jitter()
}

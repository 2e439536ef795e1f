//! What a layer was told, and the one form of it that its calls use.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use tokio::time::Instant;

use super::{Config, Fallback, keys::in_force};
use crate::{
    base::setting::ConfigError,
    hook::{Backoff, Chain, PolicyExt},
    model::{
        Continuation, Deadline, ModelError, ModelRequest, ModelResponse, Target,
        read::{Form, ReadSettings, Rule},
    },
    policy::{self, ComeBack, Patience, Repair},
    route::{Health, HedgeBudget, Rules, Schedule, StoredAnswers},
    wire::ErrorKind,
};

pub(crate) type ModelChain = Chain<ModelRequest, ModelResponse, ModelError>;
type Predicate = Arc<dyn Fn(&http::request::Parts) -> bool + Send + Sync>;

/// What a layer was told.
#[derive(Clone)]
pub(crate) struct Setup {
    /// The user's policies, observers and budget.
    pub(crate) chain: ModelChain,
    pub(crate) rules: Vec<Rule>,
    pub(crate) repeat_if: Option<Predicate>,
    pub(crate) config: Config,
    pub(crate) without_defaults: bool,
    /// The layer has said that a judge cannot run.
    pub(crate) warned: Arc<AtomicBool>,
    /// Used only if the settings ask for it.
    pub(crate) health: Health,
    pub(crate) hedges: Arc<HedgeBudget>,
    pub(crate) stored: Arc<StoredAnswers>,
    fallbacks: Vec<Target>,
}

impl Setup {
    pub(crate) fn new() -> Self {
        Self {
            chain: Chain::new(),
            rules: Vec::new(),
            repeat_if: None,
            config: Config::new(),
            without_defaults: false,
            warned: Arc::default(),
            health: Health::new(),
            hedges: Arc::default(),
            stored: Arc::default(),
            fallbacks: Vec::new(),
        }
    }

    pub(crate) fn apply(&mut self, config: &Config) -> Result<(), ConfigError> {
        if let Some(fallbacks) = &config.fallbacks {
            self.fallbacks = fallbacks.iter().map(Fallback::target).collect::<Result<_, _>>()?;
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
    pub(crate) continuation: Continuation,
    pub(crate) max_request_bytes: usize,
    pub(crate) health: Option<(Health, Rules)>,
    pub(crate) hedge_after: Duration,
    pub(crate) keep_alive: Duration,
    call_timeout: Duration,
}

impl Resolved {
    pub(crate) fn new(setup: Setup, form: Form) -> Arc<Self> {
        let (config, mut chain) = (&setup.config, setup.chain.clone());
        if !setup.fallbacks.is_empty() {
            chain.add(policy::fallback(setup.fallbacks.clone()));
            chain.entries.rotate_right(1);
        }
        // Any policy may name fallbacks.
        if !chain.entries.is_empty() {
            chain.add(ComeBack);
            chain.entries.rotate_right(1);
        }
        if !in_force::patience(config).is_zero() {
            chain.add(Patience(in_force::patience(config))).setting = Some("patience");
            chain.entries.rotate_right(1);
        }
        let media = in_force::repair_media(config);
        if media || config.repair.unwrap_or(!setup.without_defaults) {
            chain.add(Repair { conversation: config.repair, media }).setting = Some("repair");
        }
        if !setup.without_defaults {
            let transient = policy::transient().times(in_force::max_retries(config));
            let bad_sample = policy::bad_sample().times(in_force::max_resamples(config));
            chain.add(transient).setting = Some("max_retries");
            chain.add(bad_sample).setting = Some("max_resamples");
            chain.add(policy::server_wait());
            chain.add(policy::failure_backoff(backoff(config)));
        }
        let call_timeout = in_force::call_timeout(config);
        chain.limits.max_attempts = Some(in_force::max_attempts(config)).filter(|n| *n < u32::MAX);
        chain.limits.max_wait = in_force::max_wait(config);
        chain.limits.retry_for = in_force::retry_for(config);
        chain.limits.call_timeout = call_timeout;
        let from_the_file = config.rules.iter().cloned();
        let from_the_file =
            from_the_file.map(|rule| Arc::new(move |error: &_| rule.classify(error)) as Rule);
        let silence_limits = [
            config.stall_timeout,
            config.first_response_timeout,
            config.plain_response_timeout,
            config.gap_timeout,
            config.thinking_gap_timeout,
        ];
        let reading = Arc::new(ReadSettings {
            form,
            yields_to_stall_timeout: silence_limits.iter().all(Option::is_none),
            first_response: in_force::first_response_timeout(config),
            plain_response: in_force::plain_response_timeout(config),
            gap: in_force::gap_timeout(config),
            thinking_gap: in_force::thinking_gap_timeout(config),
            no_output: in_force::no_output_timeout(config),
            finish: in_force::finish_timeout(config),
            min_bytes_per_minute: in_force::min_bytes_per_minute(config),
            max_event: in_force::max_event_bytes(config),
            max_held: in_force::max_held_bytes(config),
            has_policies: !setup.chain.entries.is_empty(),
            rules: setup.rules.iter().cloned().chain(from_the_file).collect(),
        });
        let continuation = in_force::continuation(config);
        let (chain, max_request_bytes) = (Arc::new(chain), in_force::max_request_bytes(config));
        let health = health_rules(config).map(|rules| (setup.health.clone(), rules));
        let hedge_after = in_force::hedge_after(config);
        Arc::new(Self {
            health,
            hedge_after,
            keep_alive: in_force::keep_alive(config),
            setup,
            chain,
            reading,
            continuation,
            max_request_bytes,
            call_timeout,
        })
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
        let config = &self.setup.config;
        Schedule::new(
            in_force::fallback_after(config),
            in_force::max_retries(config),
            backoff(config),
        )
    }

    pub(crate) fn deadline(&self, started: Instant) -> Deadline {
        Deadline::new(started, self.call_timeout)
    }
}

fn backoff(config: &Config) -> Backoff {
    Backoff::exponential(in_force::backoff(config))
        .up_to(in_force::max_backoff(config))
        .with_jitter()
}

/// `None` if health is off.
fn health_rules(config: &Config) -> Option<Rules> {
    const MINUTE: Duration = Duration::from_secs(60);
    let (rate, concurrency) =
        (in_force::max_requests_per_minute(config), in_force::max_concurrency(config));
    (in_force::health(config) || rate.min(concurrency) < u32::MAX).then(|| Rules {
        backoff: backoff(config),
        probe_timeout: in_force::backoff(config).saturating_mul(10).clamp(MINUTE / 60, MINUTE),
        min_interval: if rate == u32::MAX { Duration::ZERO } else { MINUTE / rate.max(1) },
        max_concurrency: concurrency.max(1),
    })
}

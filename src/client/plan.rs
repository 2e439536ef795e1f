//! Turns what a layer was told into what its calls use.

use std::sync::Arc;

use super::{
    Config,
    config::{Fallback, Values},
    http::OnlyIfUnsent,
};
use crate::{
    base::{history::StopReason, setting::ConfigError},
    hook::{Backoff, Chain, PolicyExt, Summary},
    model::{ModelError, ModelRequest, ModelResponse, Stage, read::Settings},
    policy::{self, Target},
    stall::Clocks,
    wire::ErrorKind,
};

pub(super) type ModelChain = Chain<ModelRequest, ModelResponse, ModelError>;

/// What a layer was told.
#[derive(Clone)]
pub(super) struct Recipe {
    /// The user's policies, observers and budget.
    pub(super) chain: ModelChain,
    /// The user's rules. The other settings come from `config`.
    pub(super) settings: Settings,
    pub(super) config: Config,
    pub(super) defaults: bool,
    fallbacks: Vec<Target>,
}

impl Recipe {
    pub(super) fn new() -> Self {
        let (chain, settings) = (Chain::new(), Settings::DEFAULT);
        Self { chain, settings, config: Config::new(), defaults: true, fallbacks: Vec::new() }
    }

    pub(super) fn apply(&mut self, config: &Config) -> Result<(), ConfigError> {
        if let Some(fallbacks) = &config.fallbacks {
            self.fallbacks = fallbacks.iter().map(Fallback::target).collect::<Result<_, _>>()?;
        }
        self.config = std::mem::take(&mut self.config).merge(config);
        Ok(())
    }
}

/// What a layer's calls use.
pub(super) struct Plan {
    /// Kept for the calls that bring a `Config` of their own.
    recipe: Recipe,
    pub(super) chain: Arc<ModelChain>,
    pub(super) settings: Arc<Settings>,
    pub(super) values: Values,
}

impl Plan {
    pub(super) fn new(recipe: Recipe) -> Self {
        let values = recipe.config.values();
        let mut chain = recipe.chain.clone();
        if !recipe.fallbacks.is_empty() {
            chain.add_outermost(policy::fallback(recipe.fallbacks.clone()));
        }
        chain.add_outermost(OnlyIfUnsent);
        if recipe.defaults {
            let backoff =
                Backoff::exponential(values.backoff).up_to(values.max_backoff).with_jitter();
            chain.add(policy::transient().times(values.max_retries));
            chain.add(policy::bad_sample().times(values.max_resamples));
            chain.add(policy::server_wait());
            chain.add(policy::failure_backoff(backoff));
        }
        chain.limits.max_attempts = Some(values.max_attempts).filter(|max| *max < u32::MAX);
        chain.limits.max_wait = values.max_wait;
        chain.limits.retry_for = values.retry_for;
        chain.limits.call_timeout = values.call_timeout;
        chain.summarize = Some(summarize);
        let settings = Settings {
            no_output: values.no_output_timeout,
            finish: values.finish_timeout,
            max_event: values.max_event_bytes,
            max_held: values.max_held_bytes,
            delivery: recipe.config.delivery,
            rules: recipe.settings.rules.clone(),
        };
        Self { recipe, chain: Arc::new(chain), settings: Arc::new(settings), values }
    }

    /// The plan for a call with these extensions.
    pub(super) fn for_call(
        self: &Arc<Self>,
        extensions: &http::Extensions,
    ) -> Result<Arc<Self>, ModelError> {
        let Some(config) = extensions.get::<Config>() else { return Ok(self.clone()) };
        let mut recipe = self.recipe.clone();
        recipe
            .apply(config)
            .map_err(|error| ModelError::new(ErrorKind::InvalidRequest, error.to_string()))?;
        Ok(Arc::new(Self::new(recipe)))
    }

    pub(super) fn clocks(&self, request: &ModelRequest) -> Clocks {
        let values = &self.values;
        let streams = request.profile().stream;
        Clocks {
            first_response: if streams {
                values.first_response_timeout
            } else {
                values.plain_response_timeout
            },
            gap: values.gap_timeout,
            thinking_gap: values.thinking_gap_timeout,
        }
    }
}

pub(super) fn summarize(result: &Result<ModelResponse, ModelError>) -> Summary {
    let (error, usage, open) = match result {
        Ok(response) => (response.error(), response.0.usage, response.0.stage == Stage::Streaming),
        Err(error) => (Some(error), error.0.usage, false),
    };
    let kind = error.map(ModelError::kind);
    let stop = if kind == Some(ErrorKind::CallTimeout) {
        StopReason::CallTimeout
    } else {
        StopReason::NotRetryable
    };
    Summary { failure: kind.map(ErrorKind::as_str), stop, usage, open }
}

//! What calls have learnt about their targets: circuit breakers, outages and adaptive rate limits.

mod breaker;
mod endpoint;
mod outage;
mod permit;
mod queue;
mod rate_limit;
#[cfg(feature = "redis")]
mod replicas;

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState},
    sync::{Arc, Mutex},
};

pub use self::endpoint::TargetHealth;
use self::endpoint::{Endpoint, Outbox, make_room};
pub(crate) use self::{
    endpoint::TargetRef,
    permit::{Blocked, Claim, Obstacle, Permit, Rules},
    queue::QueueOrder,
};
use crate::{
    base::lock,
    model::{ModelRequest, request::TargetHashes},
};

// About 512 pairs of endpoint and model are remembered, beyond those in use.
const SHARDS: usize = 16;
const ENDPOINTS_IN_A_SHARD: usize = 32;

/// Lets calls learn from each other: they stay away from a target that is down, and slow down for
/// one that limits them.
///
/// Clones share what they know. It never fails a call: at worst, a call waits, and is then sent
/// anyway. It stores API keys only as keyed hashes.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_retry_hook::{*, testing::{Provider, Turn}};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let request = ModelRequest::from(testing::request(Dialect::Chat, true));
/// # let client = Provider::new([Turn::status(429), Turn::answer("Hello")]);
/// let health = Health::new();
/// let model = ModelRetryLayer::new().with_health(health.clone()).layer(client);
///
/// model.oneshot(request).await?.into_reply().await?;
/// assert_eq!(health.targets()[0].in_flight, 0);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Health(Arc<Table>);

struct Table {
    shards: [Mutex<BTreeMap<u64, Arc<Endpoint>>>; SHARDS],
    /// Already keyed with the secret. Each hash starts from a clone of it.
    hasher: DefaultHasher,
    /// The hash of the secret alone.
    id: u64,
    replicas: Outbox,
}

impl Health {
    /// Knows nothing yet, and needs no server.
    pub fn new() -> Self {
        Self::keyed(RandomState::new().hash_one(()), None)
    }

    fn keyed(secret: impl Hash, replicas: Outbox) -> Self {
        let mut hasher = DefaultHasher::new();
        secret.hash(&mut hasher);
        Self(Arc::new(Table { shards: Default::default(), id: hasher.finish(), hasher, replicas }))
    }

    /// The targets that were used lately, by name.
    pub fn targets(&self) -> Vec<TargetHealth> {
        let shards = self.0.shards.iter();
        let endpoints: Vec<_> =
            shards.flat_map(|shard| lock(shard).clone().into_values()).collect();
        let mut targets: Vec<_> =
            endpoints.iter().flat_map(|endpoint| endpoint.describe()).collect();
        targets.sort_by(|a, b| (&a.name, a.key).cmp(&(&b.name, b.key)));
        targets
    }

    /// Ends a target's holds and its pacing, as after a top-up.
    pub fn lift(&self, target: &TargetHealth) {
        self.endpoint(target.endpoint).lift(target.key);
    }

    /// The target that `request` is aimed at.
    pub(crate) fn target(&self, request: &ModelRequest) -> TargetRef {
        let hash = || TargetHashes {
            health: self.0.id,
            endpoint: self.hash(request.endpoint()),
            account: self.hash(request.account()),
        };
        let known = *request.target_hashes().get_or_init(hash);
        let hashes = if known.health == self.0.id { known } else { hash() };
        let endpoint = self.endpoint(hashes.endpoint);
        endpoint.name.get_or_init(|| request.endpoint_name());
        TargetRef { endpoint, key: hashes.account }
    }

    fn hash(&self, value: impl Hash) -> u64 {
        let mut hasher = self.0.hasher.clone();
        value.hash(&mut hasher);
        hasher.finish()
    }

    fn endpoint(&self, id: u64) -> Arc<Endpoint> {
        let mut shard = lock(&self.0.shards[id as usize % SHARDS]);
        if let Some(endpoint) = shard.get(&id) {
            return endpoint.clone();
        }
        make_room(&mut shard, ENDPOINTS_IN_A_SHARD, |endpoint| {
            (Arc::strong_count(endpoint) == 1).then(|| endpoint.keep_order())
        });
        let endpoint = Endpoint { id, replicas: self.0.replicas.clone(), ..Endpoint::default() };
        shard.entry(id).or_insert(Arc::new(endpoint)).clone()
    }
}

impl Default for Health {
    fn default() -> Self {
        Self::new()
    }
}

debug_as!(Health, targets = targets());

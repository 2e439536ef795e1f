//! Shares holds through Redis or Valkey, in a task of its own.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use redis::{AsyncConnectionConfig, Client, RedisResult, aio::MultiplexedConnection};
use tokio::{runtime::Handle, sync::mpsc, time::Instant};

use super::{Health, Table, breaker::HoldCause, permit::LONGEST_HOLD};
use crate::base::{lock, setting::ConfigError};

const TICK: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(1);
const MOST_HOLDS: usize = 256;

const CAUSES: [HoldCause; 3] = [HoldCause::Failing, HoldCause::Limited, HoldCause::Spent];

/// An endpoint, a key there, and the cause.
type HoldId = (u64, u64, HoldCause);

/// Writes the holds in `ARGV`, and returns all that still run, each with its milliseconds left.
/// They are a sorted set, scored by their end on the store's clock, so no two clocks need agree.
const EXCHANGE: &str = "
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
for i = 1, #ARGV, 2 do redis.call('ZADD', KEYS[1], now + ARGV[i + 1], ARGV[i]) end
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
redis.call('ZREMRANGEBYSCORE', KEYS[1], now + 3600001, '+inf')
redis.call('ZREMRANGEBYRANK', KEYS[1], 256, -1)
local set, holds = redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES'), {}
if #set > 0 then redis.call('PEXPIRE', KEYS[1], math.ceil(set[#set] - now)) end
for i = 1, #set, 2 do
  if #set[i] <= 40 then holds[#holds + 1] = {set[i], set[i + 1] - now} end
end
return holds";

impl Health {
    /// Shares holds with every process that has the same store and the same `secret`.
    ///
    /// `url` is as in `redis://user:password@host:6379/0`. The store gets only hashes, which the
    /// secret keys. No call waits for it, and while it is down each process goes on alone. This
    /// spawns one task, which ends with the last clone.
    ///
    /// # Errors
    ///
    /// If the URL is not valid, the secret is blank, or no tokio runtime is running.
    pub fn with_redis(url: &str, secret: &str) -> Result<Self, ConfigError> {
        // The URL may hold a password, so the error leaves it out.
        let client = Client::open(url.trim())
            .map_err(|_| ConfigError::new("the store's URL must be like `redis://host:6379`"))?;
        let runtime = Handle::try_current()
            .map_err(|_| ConfigError::new("sharing health needs a tokio runtime"))?;
        if secret.trim().is_empty() {
            return Err(ConfigError::new("the secret that replicas share is blank"));
        }
        let (sender, outbox) = mpsc::channel(MOST_HOLDS);
        let health = Self::keyed(secret.trim(), Some(sender));
        let set = format!("tower-retry-hook:holds:{:016x}", health.hash("set"));
        runtime.spawn(share(Arc::downgrade(&health.0), Store { client, set, link: None }, outbox));
        Ok(health)
    }

    fn learn(&self, (endpoint, key, cause): HoldId, until: Instant) {
        let endpoint = self.endpoint(endpoint);
        let now = Instant::now();
        let mut state = lock(&endpoint.state);
        let breaker = match cause {
            HoldCause::Failing => &mut state.breaker,
            _ => &mut state.key(key, now).1.breaker,
        };
        if breaker.learn(cause, now, until) {
            state.wake_all();
        }
    }
}

struct Store {
    client: Client,
    set: String,
    link: Option<MultiplexedConnection>,
}

impl Store {
    /// Each hold comes with its end.
    async fn exchange(
        &mut self,
        news: &[(HoldId, Instant)],
    ) -> RedisResult<Vec<(HoldId, Instant)>> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT * 5))
            .set_response_timeout(Some(TIMEOUT));
        let mut link = match self.link.take() {
            Some(link) => link,
            None => self.client.get_multiplexed_async_connection_with_config(&config).await?,
        };
        let mut command = redis::cmd("EVAL");
        let sent = Instant::now();
        command.arg(EXCHANGE).arg(1).arg(&self.set);
        for ((endpoint, key, cause), until) in news {
            command.arg(format!("{endpoint:x}:{key:x}:{}", *cause as u8));
            command.arg((*until - sent).as_millis() as u64);
        }
        let holds: Vec<(Vec<u8>, i64)> = command.query_async(&mut link).await?;
        self.link = Some(link);
        let read = |(member, left): (Vec<u8>, i64)| {
            let mut fields = str::from_utf8(&member).ok()?.split(':');
            let mut field = || u64::from_str_radix(fields.next()?, 16).ok();
            let id = (field()?, field()?, *CAUSES.get(field()? as usize)?);
            Some((id, sent + Duration::from_millis(left.try_into().ok()?).min(LONGEST_HOLD)))
        };
        Ok(holds.into_iter().filter_map(read).collect())
    }
}

async fn share(
    table: Weak<Table>,
    mut store: Store,
    mut outbox: mpsc::Receiver<(HoldId, Instant)>,
) {
    let mut own = BTreeMap::new();
    let mut is_down = false;
    while let Some(health) = table.upgrade().map(Health) {
        let mut news: Vec<_> = (0..outbox.len()).map_while(|_| outbox.try_recv().ok()).collect();
        own.retain(|_, until| Instant::now() < *until + TIMEOUT);
        own.extend(news.iter().copied());
        while own.len() > MOST_HOLDS {
            own.pop_last();
        }
        // The store may have restarted, with nothing in it.
        if is_down {
            news = own.clone().into_iter().collect();
        }
        let heard = store.exchange(&news).await;
        match (&heard, std::mem::replace(&mut is_down, heard.is_err())) {
            (Err(error), false) => tracing::warn!(%error, "the store of shared holds is down"),
            (Ok(_), true) => tracing::info!("the store of shared holds is back"),
            _ => {}
        }
        for (id, until) in heard.unwrap_or_default() {
            // Our own hold comes back longer, by the time that it took to reach the store.
            if own.get(&id).is_none_or(|own| until > *own + TIMEOUT) {
                health.learn(id, until);
            }
        }
        drop(health);
        tokio::time::sleep(TICK).await;
    }
}

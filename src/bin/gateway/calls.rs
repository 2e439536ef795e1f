//! The open calls, and the request that each belongs to.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use serde_json::Value;
use tower_retry_hook::CallEvent;

use super::{lock, open_call::OpenCall};

tokio::task_local! {
    /// The request that is being served, which the library's events do not name.
    pub static SERVING: Arc<OpenCall>;
}

#[derive(Default)]
pub struct Calls(Mutex<BTreeMap<u64, Arc<OpenCall>>>);

impl Calls {
    pub fn note(&self, event: &CallEvent<'_>) {
        let mut open = lock(&self.0);
        let call = match event {
            CallEvent::Began { call, .. } => SERVING
                .try_with(|serving| open.entry(*call).or_insert(serving.clone()).clone())
                .ok(),
            CallEvent::Finished { call, .. } | CallEvent::Dropped { call, .. } => open.remove(call),
            _ => open.get(&event.call()).cloned(),
        };
        drop(open);
        call.iter().for_each(|call| call.note(event));
    }

    /// The oldest first.
    pub fn describe(&self) -> Value {
        let open: Vec<_> = lock(&self.0).values().cloned().collect();
        open.iter().map(|call| call.describe()).collect()
    }
}

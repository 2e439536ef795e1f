//! The open calls.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use serde_json::Value;
use tower_retry_hook::CallEvent;

use super::{lock, open_call::OpenCall};

#[derive(Default)]
pub struct Calls(Mutex<BTreeMap<u64, Arc<OpenCall>>>);

impl Calls {
    pub fn note(&self, event: &CallEvent<'_>) {
        let Some(serving) = event.extensions().get::<Arc<OpenCall>>() else { return };
        match *event {
            CallEvent::Began { call, .. } => drop(lock(&self.0).insert(call, serving.clone())),
            CallEvent::Finished { call, .. } | CallEvent::Dropped { call, .. } => {
                drop(lock(&self.0).remove(&call))
            }
            _ => {}
        }
        serving.note(event);
    }

    /// The oldest first.
    pub fn describe(&self) -> Value {
        let open: Vec<_> = lock(&self.0).values().cloned().collect();
        open.iter().map(|call| call.describe()).collect()
    }
}

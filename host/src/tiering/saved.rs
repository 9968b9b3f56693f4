//! A value that is kept in the cache from run to run.

use crate::cache::Cache;
use crate::sync::lock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::{Mutex, MutexGuard};

pub(super) struct Saved<T> {
    key: String,
    cache: Option<Cache>,
    value: Mutex<T>,
}

impl<T: Default + Serialize + DeserializeOwned> Saved<T> {
    /// The default, if none was saved.
    pub fn load(cache: Option<Cache>, key: String) -> Self {
        let saved = cache.as_ref().and_then(|cache| cache.read(&key));
        let value = saved.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Self { key, cache, value: Mutex::new(value) }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        lock(&self.value)
    }

    pub fn save(&self) {
        let Some(cache) = &self.cache else { return };
        let json = serde_json::to_vec(&*self.lock()).map_err(anyhow::Error::from);
        if let Err(error) = json.and_then(|json| cache.write(&self.key, &json)) {
            tracing::info!("{} was not saved: {error:#}", self.key);
        }
    }
}

//! A value that is kept in the cache from run to run, and that other processes may change meanwhile.

use crate::cache::Cache;
use crate::policy::Merge;
use crate::sync::lock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::{Mutex, MutexGuard};

pub(super) struct Saved<T> {
    key: String,
    cache: Option<Cache>,
    value: Mutex<T>,
    /// Of the entry, when it was last read or written.
    hash: Mutex<Option<blake3::Hash>>,
}

impl<T: Default + Merge + Serialize + DeserializeOwned> Saved<T> {
    /// The default, if none was saved.
    pub fn load(cache: Option<Cache>, key: String) -> Self {
        let saved = Self { key, cache, value: Mutex::default(), hash: Mutex::default() };
        let mut value = saved.read_if_changed().unwrap_or_default();
        value.mark_saved();
        *saved.lock() = value;
        saved
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        lock(&self.value)
    }

    fn read_if_changed(&self) -> Option<T> {
        let json = self.cache.as_ref()?.read(&self.key)?;
        let hash = blake3::hash(&json);
        (lock(&self.hash).replace(hash) != Some(hash)).then(|| serde_json::from_slice(&json).ok())?
    }

    /// Takes in what another process has saved.
    pub fn refresh(&self) {
        self.refresh_locked(&mut self.lock());
    }

    fn refresh_locked(&self, value: &mut T) {
        if let Some(theirs) = self.read_if_changed() {
            value.merge(theirs);
        }
    }

    pub fn save(&self) {
        let Some(cache) = &self.cache else { return };
        let mut value = self.lock();
        self.refresh_locked(&mut value);
        let json = serde_json::to_vec(&*value).map_err(anyhow::Error::from);
        match json.and_then(|json| cache.write(&self.key, &json).map(|()| blake3::hash(&json))) {
            Ok(hash) => {
                value.mark_saved();
                *lock(&self.hash) = Some(hash);
            }
            Err(error) => tracing::info!("{} was not saved: {error:#}", self.key),
        }
    }
}

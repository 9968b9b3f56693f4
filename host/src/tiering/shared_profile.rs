//! A module's profile, and its place in the cache.

use super::DeviceContext;
use super::build_log::BuildEntry;
use crate::cache::{self, Cache};
use crate::policy::TierProfile;
use crate::sync::lock;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

pub(super) struct SharedProfile {
    key: String,
    cache: Option<Cache>,
    profile: Mutex<TierProfile>,
    /// By compiler and target, the latest build. Like devices wait for it, and then find it in the cache.
    pub latest_builds: Mutex<HashMap<String, Arc<BuildEntry>>>,
}

impl SharedProfile {
    /// A CPU's profile has timings too. A GPU's has only what is hot, which holds for any GPU.
    pub fn key(context: &DeviceContext, module: &blake3::Hash, is_lockstep: bool) -> String {
        let device = if context.model.is_gpu() { "GPU" } else { &context.info().compiler };
        cache::key("profile", &[module.as_bytes(), device.as_bytes(), &[is_lockstep.into()]])
    }

    /// The saved profile, or an empty one.
    pub fn load(context: &DeviceContext, key: String, is_lockstep: bool) -> Self {
        let saved = context.cache.as_ref().and_then(|cache| cache.read(&key));
        let mut profile: TierProfile =
            saved.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        profile.lockstep = is_lockstep;
        Self {
            key,
            cache: context.cache.clone(),
            profile: Mutex::new(profile),
            latest_builds: Mutex::default(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, TierProfile> {
        lock(&self.profile)
    }

    pub fn save(&self) {
        let Some(cache) = &self.cache else { return };
        let json = serde_json::to_vec(&*self.lock()).map_err(anyhow::Error::from);
        if let Err(error) = json.and_then(|json| cache.write(&self.key, &json)) {
            tracing::info!("the profile was not saved: {error:#}");
        }
    }
}

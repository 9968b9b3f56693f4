//! What is known of a module on one kind of device: its profiles, its budget, and its builds.

use super::DeviceContext;
use super::build_log::BuildEntry;
use super::saved::Saved;
use crate::cache;
use crate::model::TierStatus;
use crate::policy::{Activity, BuildBudget, TierProfile};
use crate::sync::lock;
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

/// The share of the interpreter is that of about so many seconds of launches.
const RECENT_SECONDS: f64 = 0.25;

pub(super) struct History {
    /// The first serves every layout but lockstep.
    profiles: [Saved<TierProfile>; 2],
    pub budget: Saved<BuildBudget>,
    /// By compiler and target, the latest builds. Like devices wait for them, and then find them in the cache.
    pub latest_builds: Mutex<HashMap<String, Vec<Arc<BuildEntry>>>>,
    interpreted_share: Mutex<Option<f64>>,
}

impl History {
    /// A CPU's profile has timings too. A GPU's has only what is hot, which holds for any GPU.
    pub fn kind_of(context: &DeviceContext) -> &str {
        if context.model.is_gpu() { "GPU" } else { &context.info().compiler }
    }

    pub fn load(context: &DeviceContext, module: &blake3::Hash) -> Self {
        let key = |name, variant| {
            cache::key(name, &[module.as_bytes(), Self::kind_of(context).as_bytes(), &[variant]])
        };
        let profiles = [false, true].map(|is_lockstep| {
            let saved = Saved::<TierProfile>::load(context.cache.clone(), key("profile", is_lockstep.into()));
            let mut profile = saved.lock();
            (profile.lockstep, profile.has_parts) = (is_lockstep, !context.model.has_driver);
            drop(profile);
            saved
        });
        Self {
            profiles,
            budget: Saved::load(context.cache.clone(), key("budget", 0)),
            latest_builds: Mutex::default(),
            interpreted_share: Mutex::default(),
        }
    }

    pub fn profile(&self, is_lockstep: bool) -> &Saved<TierProfile> {
        &self.profiles[usize::from(is_lockstep)]
    }

    pub fn add_launch(&self, activity: &Activity) {
        if activity.fuel > 0 && activity.seconds > 0.0 {
            let (share, weight) =
                (activity.interpreted_seconds() / activity.seconds, activity.seconds / RECENT_SECONDS);
            let mut recent = lock(&self.interpreted_share);
            *recent = Some(recent.map_or(share, |recent| recent + (share - recent) * weight.min(1.0)));
        }
    }

    /// It takes no lock that is held during a build.
    pub fn status(&self) -> TierStatus {
        let latest = lock(&self.latest_builds);
        let underway = || latest.values().flatten().filter(|build| build.ended.get().is_none());
        TierStatus {
            interpreted_share: *lock(&self.interpreted_share),
            build_seconds_left: underway().map(|build| build.seconds_left()).reduce(f64::max),
            build_outlives_process: underway().any(|build| build.is_detached.load(Ordering::Relaxed)),
        }
    }
}

//! A module's kernels on one device, in every layout that has been used.

use super::shared_profile::SharedProfile;
use super::{DeviceContext, SharedKernels};
use crate::spec::GuestModule;
use crate::sync::lock;
use gpuwasm_cl::Target;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub(crate) struct ModuleKernels {
    pub context: Arc<DeviceContext>,
    module: Arc<GuestModule>,
    /// By their keys in the cache. The module's other devices share this map.
    profiles: Arc<Mutex<HashMap<String, Arc<SharedProfile>>>>,
    by_target: Mutex<HashMap<Target, SharedKernels>>,
}

impl ModuleKernels {
    /// One for each device.
    pub fn on_devices(module: &Arc<GuestModule>, contexts: &[Arc<DeviceContext>]) -> Vec<Arc<Self>> {
        let profiles = Arc::default();
        let on_device = |context: &Arc<DeviceContext>| Self {
            context: context.clone(),
            module: module.clone(),
            profiles: Arc::clone(&profiles),
            by_target: Mutex::default(),
        };
        contexts.iter().map(on_device).map(Arc::new).collect()
    }

    pub fn for_target(&self, target: Target) -> SharedKernels {
        let new = || {
            let key = SharedProfile::key(&self.context, &self.module.hash, target.lockstep);
            let load = || Arc::new(SharedProfile::load(&self.context, key.clone(), target.lockstep));
            let profile = lock(&self.profiles).entry(key.clone()).or_insert_with(load).clone();
            SharedKernels::new(self.context.clone(), self.module.program.clone(), profile, target)
        };
        lock(&self.by_target).entry(target).or_insert_with(new).clone()
    }

    /// Those of the target that the engine's layout calls for.
    pub fn usual(&self) -> SharedKernels {
        self.for_target(self.context.target)
    }

    pub fn all(&self) -> Vec<SharedKernels> {
        lock(&self.by_target).values().cloned().collect()
    }

    pub fn build_seconds(&self) -> f64 {
        self.all().iter().map(|kernels| kernels.lock().build_seconds()).sum()
    }
}

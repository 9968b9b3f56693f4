//! A module's kernels on one device, in every layout that has been used.

use super::history::History;
use super::{DeviceContext, Settings, SharedKernels};
use crate::device;
use crate::model::{DeviceChoice, TierStatus};
use crate::spec::GuestModule;
use crate::sync::lock;
use anyhow::Result;
use gpuwasm_cl::Target;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub(crate) struct ModuleKernels {
    pub context: Arc<DeviceContext>,
    module: Arc<GuestModule>,
    /// The module's other devices of its kind share it.
    history: Arc<History>,
    by_target: Mutex<HashMap<Target, SharedKernels>>,
    on_simulator: Mutex<Option<Arc<Self>>>,
}

impl ModuleKernels {
    /// One for each device.
    pub fn on_devices<'a>(module: &Arc<GuestModule>, contexts: &'a [Arc<DeviceContext>]) -> Vec<Arc<Self>> {
        let mut histories = HashMap::new();
        let on_device = |context: &'a Arc<DeviceContext>| {
            let load = || Arc::new(History::load(context, &module.hash));
            let history = histories.entry(History::kind_of(context)).or_insert_with(load).clone();
            let (by_target, on_simulator) = Default::default();
            Self { context: context.clone(), module: module.clone(), history, by_target, on_simulator }
        };
        contexts.iter().map(on_device).map(Arc::new).collect()
    }

    /// The same module on a simulator of its own, which has this many threads.
    pub fn simulated(module: &Arc<GuestModule>, threads: usize) -> Result<Arc<Self>> {
        let device = device::open_unprobed(DeviceChoice::Sim, threads)?;
        let context = DeviceContext::new(device, &Settings::default(), Arc::default());
        Ok(Self::on_devices(module, &[context.into()]).remove(0))
    }

    /// The same with one thread, kept for the next run.
    pub fn on_simulator(&self) -> Result<Arc<Self>> {
        let mut kept = lock(&self.on_simulator);
        let kernels = kept.take().map_or_else(|| Self::simulated(&self.module, 1), Ok)?;
        Ok(kept.insert(kernels).clone())
    }

    pub fn status(&self) -> TierStatus {
        self.history.status()
    }

    pub fn for_target(&self, target: Target) -> SharedKernels {
        let new = || {
            SharedKernels::new(
                self.context.clone(),
                self.module.program.clone(),
                self.history.clone(),
                target,
            )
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

//! An open device, and what all modules on it share.

use super::BuildLog;
use super::build::Permits;
use crate::cache::{Cache, cache_dir};
use crate::device::{Device, Handle, Queue};
use crate::model::{DeviceInfo, Layout, Tier};
use crate::policy::DeviceModel;
use crate::sync::lock;
use anyhow::Result;
use gpuwasm_cl::Target;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

/// Each may take some hundred megabytes.
const MAX_HOST_COMPILERS: usize = 8;

/// An engine's choices. Each is the value of the `EngineBuilder` method of its name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub tier: Tier,
    pub layout: Layout,
    pub cache_dir: Option<PathBuf>,
    /// A program and its arguments.
    pub build_helper: Option<(PathBuf, Vec<OsString>)>,
    /// For tests: in place of the one that the device and the layout call for.
    pub target: Option<Target>,
}

pub(crate) struct DeviceContext {
    pub device: Arc<dyn Device>,
    pub model: DeviceModel,
    pub tier: Tier,
    pub layout: Layout,
    pub target: Target,
    pub(super) cache: Option<Cache>,
    pub(super) build_helper: Option<(PathBuf, Vec<OsString>)>,
    /// The interpreter's kernels, by their target and whether they have SIMD.
    pub(super) interpreters: Mutex<HashMap<(Target, bool), Handle>>,
    pub(super) builds: Arc<BuildLog>,
    /// One for each compiler that may run at once.
    pub(super) compiler_permits: Arc<Permits>,
    /// Whether the user has been told that a build failed.
    pub(super) has_warned: AtomicBool,
    idle_queues: Mutex<Vec<Box<dyn Queue>>>,
}

impl DeviceContext {
    pub fn new(device: Arc<dyn Device>, settings: &Settings, builds: Arc<BuildLog>) -> Self {
        tracing::info!("using {}", device.info());
        let model = DeviceModel::new(device.info());
        let open_cache = || {
            let cache =
                settings.cache_dir.clone().map_or_else(cache_dir, Ok).and_then(|dir| Cache::open(&dir));
            cache.inspect_err(|error| tracing::warn!("kernels will not be cached: {error:#}")).ok()
        };
        let compilers = (model.compute_units as usize).min(MAX_HOST_COMPILERS);
        Self {
            device,
            model,
            tier: if model.can_compile { settings.tier } else { Tier::Interpret },
            layout: settings.layout,
            target: settings.target.unwrap_or(model.target(settings.layout)),
            cache: (model.can_compile || model.has_driver).then(open_cache).flatten(),
            build_helper: settings.build_helper.clone(),
            interpreters: Mutex::default(),
            builds,
            compiler_permits: Permits::new(if model.has_driver { usize::MAX } else { compilers }),
            has_warned: AtomicBool::new(false),
            idle_queues: Mutex::default(),
        }
    }

    pub fn info(&self) -> &DeviceInfo {
        self.device.info()
    }

    /// Only a child process can finish a build after this one has gone.
    pub(super) fn builds_for_later(&self) -> bool {
        self.tier == Tier::Auto && self.build_helper.is_some() && self.cache.is_some()
    }

    /// One that an earlier run has left, or else a new one.
    pub fn take_queue(&self) -> Result<Box<dyn Queue>> {
        let idle = lock(&self.idle_queues).pop();
        idle.map_or_else(|| self.device.queue(), Ok)
    }

    pub fn keep_queue(&self, queue: Box<dyn Queue>) {
        lock(&self.idle_queues).push(queue);
    }

    pub fn free_queues(&self) {
        lock(&self.idle_queues).clear();
    }
}

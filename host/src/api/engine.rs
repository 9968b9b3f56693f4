//! Open devices, and the choices that hold for everything that runs on them.

use crate::cache::LazyLocations;
use crate::device::{self, OpenOptions, Opened};
use crate::launch::ServicePool;
use crate::model::{DeviceChoice, DeviceInfo, Layout, Tier};
use crate::tiering::{BuildLog, DeviceContext, Settings};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

const MAX_THREADS: usize = 1024;

/// A device that modules can run on, or several that share each batch. Clones share them.
#[derive(Clone)]
pub struct Engine {
    /// At least one.
    pub(crate) contexts: Arc<[Arc<DeviceContext>]>,
    pub(super) pool: Arc<ServicePool>,
    pub(super) builds: Arc<BuildLog>,
    pub(super) caches: Arc<LazyLocations>,
    /// The default of [`crate::Batch::share_start`].
    pub(super) shares_starts: bool,
    fallback_notice: Option<Arc<str>>,
    /// See [`Opened::has_standby`].
    pub(super) has_standby: bool,
}

impl Engine {
    /// The best device, with every default.
    pub fn auto() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts from the defaults.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// The device that was chosen, or the first of several.
    pub fn device(&self) -> &DeviceInfo {
        self.contexts[0].info()
    }

    /// Every device that was chosen. If [`DeviceChoice::Auto`] has taken a GPU with [floats in
    /// software](DeviceInfo::emulated_floats), the CPU follows it, and each run takes whichever suits its jobs.
    pub fn devices(&self) -> impl ExactSizeIterator<Item = &DeviceInfo> {
        self.contexts.iter().map(|context| context.info())
    }

    /// One line for the user, if the device is slower than they may expect: why a GPU was passed over
    /// for the CPU and what would mend that, or that there is no driver at all.
    pub fn fallback_notice(&self) -> Option<&str> {
        self.fallback_notice.as_deref()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Engine").field("device", self.device()).finish_non_exhaustive()
    }
}

/// The choices that make an [`Engine`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EngineBuilder {
    device: Option<DeviceChoice>,
    pub(crate) settings: Settings,
    threads: Option<usize>,
    pub(crate) open_options: OpenOptions,
    pub(crate) is_unshared: bool,
}

impl EngineBuilder {
    /// The device, in place of the one that `GPUWASM_DEVICE` names, or the best.
    pub fn device(self, device: DeviceChoice) -> Self {
        Self { device: Some(device), ..self }
    }

    /// The tier. The simulator always interprets.
    pub fn tier(mut self, tier: Tier) -> Self {
        self.settings.tier = tier;
        self
    }

    /// The layout, for tests and measurement.
    pub fn layout(mut self, layout: Layout) -> Self {
        self.settings.layout = layout;
        self
    }

    /// How many threads set jobs up, service hypercalls and run the simulator. The default is `GPUWASM_THREADS`,
    /// else `OMP_NUM_THREADS`, else the number of cores. 0 asks for the default.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads).filter(|&threads| threads > 0), ..self }
    }

    /// Where to keep built kernels, in place of [`crate::cache_dir`].
    pub fn cache_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.settings.cache_dir = Some(dir.into());
        self
    }

    /// A program that builds kernels, so that a driver's compiler cannot crash or stall this
    /// process. It is started with `args` and then some words to pass to [`crate::serve_build`].
    /// `build_helper("gpuwasm", ["build-kernel"])` uses the command-line tool.
    ///
    /// Without one, kernels are built on a thread, and dropping a [`crate::Module`] waits for it.
    pub fn build_helper(
        mut self,
        program: impl Into<PathBuf>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        self.settings.build_helper = Some((program.into(), args.into_iter().map(Into::into).collect()));
        self
    }

    /// Opens the device.
    ///
    /// The first look for OpenCL devices sets environment variables for their drivers, so it should come
    /// before any thread that reads the environment from C.
    pub fn build(self) -> Result<Engine> {
        let threads = self.threads.map_or_else(default_threads, Ok)?.min(MAX_THREADS);
        let choice = match (self.device, std::env::var("GPUWASM_DEVICE")) {
            (None, Ok(named)) if !named.is_empty() => named
                .parse()
                .map_err(|error: anyhow::Error| error.context(format!("GPUWASM_DEVICE is {named:?}")))?,
            (choice, _) => choice.unwrap_or_default(),
        };
        let cache_dir = self.settings.cache_dir.clone();
        let mut options = OpenOptions { threads, cache_dir, ..self.open_options };
        options.read_environment()?;
        device::place_driver_cache(self.settings.cache_dir.as_deref());
        Ok(self.build_on(device::open(choice, &options)?, threads))
    }

    pub(super) fn build_on(
        self,
        Opened { devices, fallback_notice, has_standby }: Opened,
        threads: usize,
    ) -> Engine {
        let builds = Arc::<BuildLog>::default();
        let context = |device| Arc::new(DeviceContext::new(device, &self.settings, builds.clone()));
        Engine {
            contexts: devices.into_iter().map(context).collect(),
            pool: ServicePool::new(threads).into(),
            builds,
            shares_starts: !self.is_unshared,
            caches: LazyLocations::new(self.settings.cache_dir).into(),
            fallback_notice: fallback_notice.map(Into::into),
            has_standby,
        }
    }
}

fn default_threads() -> Result<usize> {
    let variable = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
    let count = |text: &str| text.trim().parse::<NonZeroUsize>();
    let ours = variable("GPUWASM_THREADS")
        .map(|text| count(&text).with_context(|| format!("GPUWASM_THREADS is {text:?}")));
    // OpenMP's may list a count for each level of nesting, and is not ours to refuse.
    let theirs = || count(variable("OMP_NUM_THREADS")?.split(',').next()?).ok();
    let chosen = ours.transpose()?.or_else(theirs).or_else(|| std::thread::available_parallelism().ok());
    Ok(chosen.map_or(1, NonZeroUsize::get))
}

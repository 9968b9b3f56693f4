//! An open device, and the choices that hold for everything that runs on it.

use crate::cache::{Cache, CacheLocations, cache_dir};
use crate::device::{self, Device, DeviceChoice, DeviceInfo, DeviceKind, Handle, Opened, Queue};
use crate::lock;
use crate::timeline::Builds;
use anyhow::{Context, Result};
use gpuwasm_cl::Target;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

const MAX_THREADS: usize = 1024;

/// Whether code is interpreted or compiled. Results are the same in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tier {
    /// Start from what is cached, else interpret while hot code compiles.
    #[default]
    Auto,
    /// Never compile.
    Interpret,
    /// Wait for the compiler: for a whole module that is small, else for its hot code.
    Compile,
}

/// How lanes' memories lie on the device. Results are the same in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// On a CPU contiguous, or lockstep where that proves faster. On a GPU interleaved, or paged if
    /// too few lanes would fit.
    #[default]
    Auto,
    /// Each lane's memory is in one piece.
    Contiguous,
    /// The lanes of a warp take turns, word by word, so that equal addresses are neighbours.
    Interleaved,
    /// Lanes share the module's initial memory, and take room only for what they write. All the
    /// jobs that fit are on the device at once.
    Paged,
    /// Interleaved, and on an OpenCL CPU hot code runs 8 or 16 lanes at once as vectors.
    Lockstep,
}

/// A device that modules can run on. Clones share it.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub device: Arc<dyn Device>,
    fallback_notice: Option<String>,
    pub tier: Tier,
    pub layout: Layout,
    pub target: Target,
    cache: Option<Cache>,
    /// That of [`EngineBuilder::cache_dir`], even if it is not in use.
    configured_cache: Option<PathBuf>,
    cache_locations: OnceLock<Arc<CacheLocations>>,
    /// The program of [`EngineBuilder::build_helper`], and its arguments.
    pub helper: Option<(PathBuf, Vec<OsString>)>,
    /// The interpreter's kernels, by their target and whether they have SIMD.
    pub interpreters: Mutex<HashMap<(Target, bool), Handle>>,
    pub builds: Builds,
    idle_queues: Mutex<Vec<Box<dyn Queue>>>,
    pub threads: usize,
    pool: OnceLock<Option<ThreadPool>>,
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

    /// The device that was chosen.
    pub fn device(&self) -> &DeviceInfo {
        self.0.device.info()
    }

    /// One line for the user, if the device is slower than they may expect: why a GPU was passed over
    /// for the CPU and what would mend that, or that there is no driver at all.
    pub fn fallback_notice(&self) -> Option<&str> {
        self.0.fallback_notice.as_deref()
    }

    pub(crate) fn cache(&self) -> Option<Cache> {
        self.0.cache.clone()
    }

    pub(crate) fn cache_locations(&self) -> &Arc<CacheLocations> {
        self.0.cache_locations.get_or_init(|| CacheLocations::find(self.0.configured_cache.as_deref()).into())
    }

    pub(crate) fn take_queue(&self) -> Result<Box<dyn Queue>> {
        let idle = lock(&self.0.idle_queues).pop();
        idle.map_or_else(|| self.0.device.queue(), Ok)
    }

    pub(crate) fn keep_queue(&self, queue: Box<dyn Queue>) {
        lock(&self.0.idle_queues).push(queue);
    }

    pub(crate) fn free_queues(&self) {
        lock(&self.0.idle_queues).clear();
    }

    /// The threads that service hypercalls, unless the caller's is the only one.
    pub(crate) fn thread_pool(&self) -> Option<&ThreadPool> {
        let start = || ThreadPoolBuilder::new().num_threads(self.0.threads).build().ok();
        self.0.pool.get_or_init(|| (self.0.threads > 1).then(start).flatten()).as_ref()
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
    tier: Tier,
    layout: Layout,
    cache_dir: Option<PathBuf>,
    helper: Option<(PathBuf, Vec<OsString>)>,
    threads: Option<usize>,
    pub(crate) as_gpu: bool,
    /// In place of the one that the device and the layout call for.
    pub(crate) target: Option<Target>,
}

impl EngineBuilder {
    /// The device, in place of the one that `GPUWASM_DEVICE` names, or the best.
    pub fn device(self, device: DeviceChoice) -> Self {
        Self { device: Some(device), ..self }
    }

    /// The tier. The simulator always interprets.
    pub fn tier(self, tier: Tier) -> Self {
        Self { tier, ..self }
    }

    /// The layout, for tests and measurement.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// How many threads service hypercalls, and run the simulator. The default is `GPUWASM_THREADS`,
    /// else `OMP_NUM_THREADS`, else the number of cores. 0 asks for the default.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads).filter(|&threads| threads > 0), ..self }
    }

    /// Where to keep built kernels, in place of [`cache_dir`].
    pub fn cache_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { cache_dir: Some(dir.into()), ..self }
    }

    /// A program that builds kernels, so that a driver's compiler cannot crash or stall this
    /// process. It is started with `args` and then some words to pass to [`crate::serve_build`].
    /// `build_helper("gpuwasm", ["build-kernel"])` uses the command-line tool.
    ///
    /// Without one, kernels are built on a thread, and dropping a [`crate::Module`] waits for it.
    pub fn build_helper(
        self,
        program: impl Into<PathBuf>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self { helper: Some((program.into(), args.into_iter().map(Into::into).collect())), ..self }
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
        let as_gpu =
            self.as_gpu || cfg!(feature = "unstable") && std::env::var_os("GPUWASM_TEST_AS_GPU").is_some();
        device::place_driver_cache(self.cache_dir.as_deref());
        Ok(self.build_on(device::open(choice, threads, as_gpu)?, threads))
    }

    pub(crate) fn build_on(self, Opened { device, fallback_notice }: Opened, threads: usize) -> Engine {
        tracing::info!("using {}", device.info());
        let kind = device.info().kind;
        let (tier, cache) = if kind == DeviceKind::Simulator {
            (Tier::Interpret, None)
        } else {
            let cache = self.cache_dir.clone().map_or_else(cache_dir, Ok).and_then(|dir| Cache::open(&dir));
            (
                self.tier,
                cache.inspect_err(|error| tracing::warn!("kernels will not be cached: {error:#}")).ok(),
            )
        };
        let lanes = device.info().vector_lanes.filter(|_| self.layout == Layout::Lockstep);
        let target = self.target.or(lanes.map(Target::lockstep)).unwrap_or(target(kind, self.layout));
        Engine(Arc::new(Shared {
            device,
            fallback_notice,
            tier,
            layout: self.layout,
            target,
            cache,
            configured_cache: self.cache_dir,
            cache_locations: OnceLock::new(),
            helper: self.helper,
            interpreters: Mutex::default(),
            builds: Builds::default(),
            idle_queues: Mutex::default(),
            threads,
            pool: OnceLock::new(),
        }))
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

/// An OpenCL CPU that is asked for the interleaved layout runs the very code that a GPU does.
pub(crate) fn target(kind: DeviceKind, layout: Layout) -> Target {
    let target = match (kind, layout) {
        (DeviceKind::Gpu, Layout::Contiguous) => Target::warps(1),
        (DeviceKind::Gpu, _) | (DeviceKind::Cpu, Layout::Interleaved) => Target::warps(Target::WIDTH),
        (DeviceKind::Simulator, Layout::Interleaved | Layout::Lockstep) => Target::scalar(Target::WIDTH),
        _ => Target::scalar(1),
    };
    Target { paged: layout == Layout::Paged, ..target }
}

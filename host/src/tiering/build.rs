//! Gets a kernel's binary: from the cache, a helper process or a thread.

use super::DeviceContext;
use super::build_log::BuildEntry;
use super::helper::{Progress, Request};
use crate::cache::{self, Cache};
use crate::device::{Device, Handle, spawn_builder};
use crate::model::DeviceInfo;
use crate::sync::lock;
use anyhow::{Context, Result, anyhow};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

/// How often a build that cannot start yet tries again.
const RETRY_PERIOD: Duration = Duration::from_millis(20);

pub(super) fn key(device: &DeviceInfo, source: &str) -> String {
    cache::key("kernel", &[device.compiler.as_bytes(), source.as_bytes()])
}

pub(super) fn load_cached(context: &DeviceContext, source: &str) -> Option<Handle> {
    let (cache, key) = (context.cache.as_ref()?, key(context.info(), source));
    let (binary, _underway) = (cache.read(&key)?, context.builds.start("load", 0.0));
    let loaded = context.device.load(&binary).inspect_err(|error| {
        tracing::info!("the driver refuses cached {key}: {error:#}");
        cache.remove(&key);
    });
    loaded.ok()
}

/// Bounds how many builds of one engine run at once.
pub(super) struct Permits {
    free: AtomicUsize,
}

struct Permit(Arc<Permits>);

impl Permits {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { free: count.into() })
    }

    fn try_take(self: &Arc<Self>) -> Option<Permit> {
        let taken = self.free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| free.checked_sub(1));
        taken.ok().map(|_| Permit(self.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.free.fetch_add(1, Ordering::Relaxed);
    }
}

const UNWANTED: &str = "the build is no longer wanted";

type Binary = Result<Vec<u8>>;
type SharedDevice = Arc<Mutex<Option<Arc<dyn Device>>>>;

/// A build that is under way.
pub(super) struct Build {
    /// It builds, or waits for a helper.
    thread: Option<Result<JoinHandle<Binary>>>,
    /// The thread locks it while it builds. Once it is gone, no build starts in this process.
    device: SharedDevice,
    /// Whether somebody waits for it, so that it may not wait for its turn.
    is_awaited: Arc<AtomicBool>,
    pub log_entry: Arc<BuildEntry>,
}

impl Build {
    /// A build that has failed lately is tried again only if `insist` is set.
    pub fn start(context: &DeviceContext, source: &str, insist: bool, likely_seconds: f64) -> Self {
        let key = key(context.info(), source);
        let underway = context.builds.start("build", likely_seconds);
        let request = context.build_helper.clone().map(|program| Request {
            program,
            cache: context.cache.clone(),
            device: context.info().id,
            key: key.clone(),
            source: source.into(),
            insists: insist,
        });
        let work = Work {
            request,
            device: Arc::new(Mutex::new(Some(context.device.clone()))),
            is_awaited: Arc::new(AtomicBool::new(insist)),
            permits: context.compiler_permits.clone(),
            log_entry: underway.0.clone(),
            cache: context.cache.clone(),
            key,
            source: source.into(),
        };
        // At once, since this process may be about to exit.
        let progress = work.try_to_start();
        let (device, is_awaited, log_entry) =
            (work.device.clone(), work.is_awaited.clone(), underway.0.clone());
        let thread = spawn_builder(move || {
            let _underway = underway;
            work.run(progress)
        });
        Self { thread: Some(thread), device, is_awaited, log_entry }
    }

    pub fn is_finished(&self) -> bool {
        self.thread.iter().flatten().all(JoinHandle::is_finished)
    }

    /// From now on it does not wait for a slot.
    pub fn hurry(&self) {
        self.is_awaited.store(true, Ordering::Relaxed);
    }

    /// Waits for the binary.
    pub fn finish(mut self) -> Binary {
        self.hurry();
        let thread = self.thread.take().expect("only this takes the thread");
        thread?.join().map_err(|_| anyhow!("the build panicked"))?
    }
}

impl Drop for Build {
    /// A compiler that is still running when the process exits crashes on its destroyed statics.
    fn drop(&mut self) {
        lock(&self.device).take();
    }
}

/// What a build's thread has. [`Build`] explains the fields that it shares.
struct Work {
    /// `None` where there is no helper.
    request: Option<Request>,
    device: SharedDevice,
    is_awaited: Arc<AtomicBool>,
    permits: Arc<Permits>,
    log_entry: Arc<BuildEntry>,
    cache: Option<Cache>,
    key: String,
    source: String,
}

impl Work {
    /// Never waits. A build that has started holds a permit.
    fn try_to_start(&self) -> (Progress, Option<Permit>) {
        let Some(permit) = self.permits.try_take() else { return (Progress::Waiting, None) };
        let is_awaited = self.is_awaited.load(Ordering::Relaxed);
        match self.request.as_ref().map_or(Progress::LeftToUs, |request| request.try_to_start(is_awaited)) {
            Progress::Waiting => (Progress::Waiting, None),
            progress => {
                let is_detached = matches!(progress, Progress::Running { is_detached: true, .. });
                self.log_entry.is_detached.store(is_detached, Ordering::Relaxed);
                (progress, Some(permit))
            }
        }
    }

    /// Waits for a helper, or for the turn to start one, or builds in this process.
    fn run(&self, (mut progress, mut _permit): (Progress, Option<Permit>)) -> Binary {
        loop {
            (progress, _permit) = match (progress, &self.request) {
                (Progress::Ended(result), _) => return result.inspect(|binary| self.store(binary, false)),
                (Progress::Running { child, .. }, Some(request)) => (request.wait_for(child), _permit),
                (Progress::Waiting, _) => {
                    std::thread::sleep(RETRY_PERIOD);
                    lock(&self.device).as_ref().context(UNWANTED)?;
                    self.try_to_start()
                }
                _ => {
                    // Held until the kernel is stored, since the process may exit as soon as it is free.
                    let device = lock(&self.device);
                    let built = device
                        .as_ref()
                        .context(UNWANTED)?
                        .build(&self.source, self.cache.as_ref().map(Cache::dir));
                    return built.inspect(|binary| self.store(binary, true));
                }
            };
        }
    }

    fn store(&self, binary: &[u8], replaces: bool) {
        let cache = self.cache.as_ref().filter(|cache| replaces || !cache.has(&self.key));
        if let Some(Err(error)) = cache.map(|cache| cache.write(&self.key, binary)) {
            tracing::warn!("the kernel was not cached: {error:#}");
        }
    }
}

//! Gets a kernel's binary: from the cache, a helper process or a thread.

use super::DeviceContext;
use super::build_log::BuildEntry;
use super::helper::{Progress, Request};
use crate::cache::{self, Cache};
use crate::device::{Device, Handle, spawn_builder};
use crate::model::DeviceInfo;
use crate::sync::lock;
use anyhow::{Context, Result, anyhow};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// How often a build that cannot start yet tries again.
const RETRY_PERIOD: Duration = Duration::from_millis(50);

pub(super) fn key(device: &DeviceInfo, source: &str) -> String {
    cache::key("kernel", &[device.compiler.as_bytes(), source.as_bytes()])
}

pub(super) fn load_cached(context: &DeviceContext, source: &str) -> Option<Handle> {
    let (cache, key) = (context.cache.as_ref()?, key(context.info(), source));
    let (binary, _underway) = (cache.read(&key)?, context.builds.start("load"));
    let loaded = context.device.load(&binary).inspect_err(|error| {
        tracing::info!("the driver refuses cached {key}: {error:#}");
        cache.remove(&key);
    });
    loaded.ok()
}

pub(super) fn load_or_build(context: &DeviceContext, source: &str) -> Result<Handle> {
    match load_cached(context, source) {
        Some(kernel) => Ok(kernel),
        None => context.device.load(&Build::start(context, source, true).finish().0?),
    }
}

const UNWANTED: &str = "the build is no longer wanted";

type Binary = Result<Vec<u8>>;
type SharedDevice = Arc<Mutex<Option<Arc<dyn Device>>>>;

/// A build that is under way.
pub(super) struct Build {
    /// It builds, or waits for a helper. It gives the binary and the time at which it had it.
    thread: Option<Result<JoinHandle<(Binary, Instant)>>>,
    /// The thread locks it while it builds. Once it is gone, no build starts in this process.
    device: SharedDevice,
    /// Whether somebody waits for it, so that it may not wait for its turn.
    is_awaited: Arc<AtomicBool>,
    pub log_entry: Arc<BuildEntry>,
}

impl Build {
    /// A build that has failed lately is tried again only if `insist` is set.
    pub fn start(context: &DeviceContext, source: &str, insist: bool) -> Self {
        let key = key(context.info(), source);
        let underway = context.builds.start("build");
        let request = context.build_helper.clone().map(|program| Request {
            program,
            cache: context.cache.clone(),
            device: context.info().id,
            key: key.clone(),
            source: source.into(),
            insists: insist,
        });
        // At once, since this process may be about to exit.
        let progress = request.as_ref().map_or(Progress::LeftToUs, |request| request.try_to_start(insist));
        let work = Work {
            request,
            device: Arc::new(Mutex::new(Some(context.device.clone()))),
            is_awaited: Arc::new(AtomicBool::new(insist)),
            cache: context.cache.clone(),
            key,
            source: source.into(),
        };
        let (device, is_awaited, log_entry) =
            (work.device.clone(), work.is_awaited.clone(), underway.0.clone());
        let thread = spawn_builder(move || {
            let _underway = underway;
            (work.run(progress), Instant::now())
        });
        Self { thread: Some(thread), device, is_awaited, log_entry }
    }

    pub fn seconds(&self) -> f64 {
        self.log_entry.started.elapsed().as_secs_f64()
    }

    pub fn is_finished(&self) -> bool {
        self.thread.iter().flatten().all(JoinHandle::is_finished)
    }

    /// Waits for the binary, and says how long the build took.
    pub fn finish(mut self) -> (Binary, f64) {
        self.is_awaited.store(true, Ordering::Relaxed);
        let thread = self.thread.take().expect("only this takes the thread");
        match thread.and_then(|thread| thread.join().map_err(|_| anyhow!("the build panicked"))) {
            Ok((binary, ended)) => (binary, (ended - self.log_entry.started).as_secs_f64()),
            Err(error) => (Err(error), self.seconds()),
        }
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
    cache: Option<Cache>,
    key: String,
    source: String,
}

impl Work {
    /// Waits for a helper, or for the turn to start one, or builds in this process.
    fn run(&self, mut progress: Progress) -> Binary {
        loop {
            progress = match (progress, &self.request) {
                (Progress::Ended(result), _) => return result.inspect(|binary| self.store(binary, false)),
                (Progress::Running(child), Some(request)) => request.wait_for(child),
                (Progress::Waiting, Some(request)) => {
                    std::thread::sleep(RETRY_PERIOD);
                    lock(&self.device).as_ref().context(UNWANTED)?;
                    request.try_to_start(self.is_awaited.load(Ordering::Relaxed))
                }
                _ => {
                    // Held until the kernel is stored, since the process may exit as soon as it is free.
                    let device = lock(&self.device);
                    let built = device.as_ref().context(UNWANTED)?.build(&self.source);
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

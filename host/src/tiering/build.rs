//! Gets a kernel's binary: from the cache, a helper process or a thread.

use super::helper::{Progress, Request};
use crate::cache::{self, Cache};
use crate::device::{DeviceInfo, Handle, spawn_builder};
use crate::engine::Engine;
use crate::lock;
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

pub(super) fn load_cached(engine: &Engine, source: &str) -> Option<Handle> {
    let (cache, key) = (engine.cache()?, key(engine.device(), source));
    let (binary, _underway) = (cache.read(&key)?, engine.0.builds.start("load"));
    let loaded = engine.0.device.load(&binary).inspect_err(|error| {
        tracing::info!("the driver refuses cached {key}: {error:#}");
        cache.remove(&key);
    });
    loaded.ok()
}

pub(super) fn load_or_build(engine: &Engine, source: &str) -> Result<Handle> {
    match load_cached(engine, source) {
        Some(kernel) => Ok(kernel),
        None => engine.0.device.load(&Build::start(engine, source, true).finish().0?),
    }
}

const UNWANTED: &str = "the build is no longer wanted";

type Binary = Result<Vec<u8>>;

/// A build that is under way.
pub(super) struct Build {
    /// It builds, or waits for a helper. It gives the binary and the time at which it had it.
    thread: Option<Result<JoinHandle<(Binary, Instant)>>>,
    /// The thread locks it while it builds. Once it is gone, no build starts in this process.
    engine: Arc<Mutex<Option<Engine>>>,
    /// Whether somebody waits for it, so that it may not wait for its turn.
    is_awaited: Arc<AtomicBool>,
    started: Instant,
}

impl Build {
    /// A build that has failed lately is tried again only if `insist` is set.
    pub fn start(engine: &Engine, source: &str, insist: bool) -> Self {
        let (started, key) = (Instant::now(), key(engine.device(), source));
        let underway = engine.0.builds.start("build");
        let request = engine.0.helper.clone().map(|program| Request {
            program,
            cache: engine.cache(),
            device: engine.device().id,
            key: key.clone(),
            source: source.into(),
            insists: insist,
        });
        // At once, since this process may be about to exit.
        let mut progress =
            request.as_ref().map_or(Progress::LeftToUs, |request| request.try_to_start(insist));
        let (cache, source) = (engine.cache(), source.to_owned());
        let (engine, is_awaited) =
            (Arc::new(Mutex::new(Some(engine.clone()))), Arc::new(AtomicBool::new(insist)));
        let (shared, shared_is_awaited) = (engine.clone(), is_awaited.clone());
        let work = move || {
            let binary = loop {
                progress = match (progress, &request) {
                    (Progress::Ended(result), _) => break result?,
                    (Progress::Running(child), Some(request)) => request.wait_for(child),
                    (Progress::Waiting, Some(request)) => {
                        std::thread::sleep(RETRY_PERIOD);
                        lock(&shared).as_ref().context(UNWANTED)?;
                        request.try_to_start(shared_is_awaited.load(Ordering::Relaxed))
                    }
                    _ => {
                        // Held until the kernel is stored, since the process may exit as soon as it is free.
                        let engine = lock(&shared);
                        let binary = engine.as_ref().context(UNWANTED)?.0.device.build(&source)?;
                        return Ok(stored(cache, &key, binary));
                    }
                };
            };
            Ok(stored(cache.filter(|cache| !cache.has(&key)), &key, binary))
        };
        let thread = spawn_builder(move || {
            let _underway = underway;
            (work(), Instant::now())
        });
        Self { thread: Some(thread), engine, is_awaited, started }
    }

    pub fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn is_finished(&self) -> bool {
        self.thread.iter().flatten().all(JoinHandle::is_finished)
    }

    /// Waits for the binary, and says how long the build took.
    pub fn finish(mut self) -> (Binary, f64) {
        self.is_awaited.store(true, Ordering::Relaxed);
        let thread = self.thread.take().expect("only this takes the thread");
        match thread.and_then(|thread| thread.join().map_err(|_| anyhow!("the build panicked"))) {
            Ok((binary, ended)) => (binary, (ended - self.started).as_secs_f64()),
            Err(error) => (Err(error), self.seconds()),
        }
    }
}

impl Drop for Build {
    /// A compiler that is still running when the process exits crashes on its destroyed statics.
    fn drop(&mut self) {
        lock(&self.engine).take();
    }
}

fn stored(cache: Option<Cache>, key: &str, binary: Vec<u8>) -> Vec<u8> {
    if let Some(Err(error)) = cache.map(|cache| cache.write(key, &binary)) {
        tracing::warn!("the kernel was not cached: {error:#}");
    }
    binary
}

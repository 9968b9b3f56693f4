//! Gets a kernel's binary: from the cache, a helper process or a thread.

use super::helper;
use crate::device::{DeviceInfo, Handle, spawn_builder};
use crate::engine::Engine;
use crate::{cache, lock};
use anyhow::{Context, Result, anyhow};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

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

type Binary = Result<Vec<u8>>;

/// A build that is under way.
pub(super) struct Build {
    /// It builds, or waits for a helper. It gives the binary and the time at which it had it.
    thread: Option<Result<JoinHandle<(Binary, Instant)>>>,
    /// The thread locks it while it builds. Once it is gone, no build starts in this process.
    engine: Arc<Mutex<Option<Engine>>>,
    started: Instant,
}

impl Build {
    /// A build that has failed lately is tried again only if `insist` is set.
    pub fn start(engine: &Engine, source: &str, insist: bool) -> Self {
        let (started, key) = (Instant::now(), key(engine.device(), source));
        let underway = engine.0.builds.start("build");
        let by_helper = match (&engine.0.helper, &engine.cache()) {
            (Some(program), Some(cache)) => {
                helper::start(program, cache, engine.device().id, &key, source, insist)
                    .inspect_err(|error| tracing::info!("building without a helper: {error:#}"))
                    .ok()
            }
            _ => None,
        };
        let (engine, source) = (Arc::new(Mutex::new(Some(engine.clone()))), source.to_owned());
        let shared = engine.clone();
        let work = move || match by_helper.map_or(Ok(None), helper::Helper::wait)? {
            Some(binary) => Ok(binary),
            None => {
                build_here(lock(&shared).as_ref().context("the build is no longer wanted")?, &key, &source)
            }
        };
        let thread = spawn_builder(move || {
            let _underway = underway;
            (work(), Instant::now())
        });
        Self { thread: Some(thread), engine, started }
    }

    pub fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn is_finished(&self) -> bool {
        self.thread.iter().flatten().all(JoinHandle::is_finished)
    }

    /// Waits for the binary, and says how long the build took.
    pub fn finish(mut self) -> (Binary, f64) {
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

fn build_here(engine: &Engine, key: &str, source: &str) -> Result<Vec<u8>> {
    let binary = engine.0.device.build(source)?;
    if let Some(Err(error)) = engine.cache().map(|cache| cache.write(key, &binary)) {
        tracing::warn!("the kernel was not cached: {error:#}");
    }
    Ok(binary)
}

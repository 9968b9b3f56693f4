//! When an engine's latest kernels were built and loaded, for timelines.

use crate::sync::lock;
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

const MAX_ENTRIES: usize = 256;

#[derive(Default)]
pub(crate) struct BuildLog(Mutex<VecDeque<Arc<BuildEntry>>>);

pub(crate) struct BuildEntry {
    pub name: &'static str,
    pub started: Instant,
    pub ended: OnceLock<Instant>,
    likely_seconds: f64,
    /// Whether a helper has it that goes on if this process ends.
    pub is_detached: AtomicBool,
}

impl BuildEntry {
    /// A build that is overdue is taken to need half as long again.
    pub fn seconds_left(&self) -> f64 {
        let elapsed = self.started.elapsed().as_secs_f64();
        if elapsed < self.likely_seconds { self.likely_seconds - elapsed } else { elapsed / 2.0 }
    }
}

impl BuildLog {
    /// Notes that one starts. Dropping the result notes that it has ended.
    pub(super) fn start(&self, name: &'static str, likely_seconds: f64) -> Underway {
        let entry = Arc::new(BuildEntry {
            name,
            started: Instant::now(),
            ended: OnceLock::new(),
            likely_seconds,
            is_detached: false.into(),
        });
        let mut entries = lock(&self.0);
        if entries.len() == MAX_ENTRIES {
            entries.pop_front();
        }
        entries.push_back(entry.clone());
        Underway(entry)
    }

    pub fn entries(&self) -> Vec<Arc<BuildEntry>> {
        lock(&self.0).iter().cloned().collect()
    }
}

pub(super) struct Underway(pub Arc<BuildEntry>);

impl Drop for Underway {
    fn drop(&mut self) {
        let BuildEntry { name, started, likely_seconds, .. } = &*self.0;
        tracing::debug!(
            "a {name} took {:.2} s, of an estimated {likely_seconds:.2}",
            started.elapsed().as_secs_f64()
        );
        _ = self.0.ended.set(Instant::now());
    }
}

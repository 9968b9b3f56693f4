//! When an engine's latest kernels were built and loaded, for timelines.

use crate::sync::lock;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

const MAX_ENTRIES: usize = 256;

#[derive(Default)]
pub(crate) struct BuildLog(Mutex<VecDeque<Arc<BuildEntry>>>);

pub(crate) struct BuildEntry {
    pub name: &'static str,
    pub started: Instant,
    pub ended: OnceLock<Instant>,
}

impl BuildLog {
    /// Notes that one starts. Dropping the result notes that it has ended.
    pub(super) fn start(&self, name: &'static str) -> Underway {
        let entry = Arc::new(BuildEntry { name, started: Instant::now(), ended: OnceLock::new() });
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
        _ = self.0.ended.set(Instant::now());
    }
}

//! What a batch is asked to find out about its jobs, besides their outcomes.

use crate::sync::lock;
use std::io::Write;
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
pub(crate) struct Inspection {
    pub debug: bool,
    pub call_log: Option<Arc<Mutex<dyn Write + Send>>>,
    /// From 0 to 100.
    pub verify: f64,
    pub profile: bool,
}

impl Inspection {
    /// Whether jobs run one at a time, in slices that do not depend on time.
    pub fn has_fixed_order(&self) -> bool {
        self.debug || self.call_log.is_some()
    }

    /// A log that nobody reads any more is no reason to stop.
    pub fn log_calls(&self, lines: &str) {
        if let Some(log) = &self.call_log {
            _ = lock(log).write_all(lines.as_bytes());
        }
    }

    /// Whether this job is among the share that is verified, which is spread evenly from job 0 on.
    pub fn verifies(&self, index: u64) -> bool {
        let among_first = |jobs: f64| (jobs * self.verify / 100.0).ceil();
        self.verify > 0.0 && among_first(index as f64 + 1.0) > among_first(index as f64)
    }
}

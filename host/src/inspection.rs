//! What a batch is asked to find out about its jobs, besides their outcomes.

use crate::timeline::Timeline;
use crate::{Batch, DeviceKind, lock};
use anyhow::{Result, ensure};
use std::io::Write;
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
pub(crate) struct Inspection {
    pub debug: bool,
    pub call_log: Option<Arc<Mutex<dyn Write + Send>>>,
    /// From 0 to 100.
    pub verify: f64,
    pub profile: bool,
    pub timeline: Option<Arc<Timeline>>,
}

impl Inspection {
    /// Whether jobs run one at a time, in slices that do not depend on time.
    pub fn has_fixed_order(&self) -> bool {
        self.debug || self.call_log.is_some()
    }

    /// A log that nobody reads any more is no reason to stop.
    pub fn log_calls(&self, lines: &str) {
        self.call_log.iter().for_each(|log| _ = lock(log).write_all(lines.as_bytes()));
    }

    /// Whether this job is among the share that is verified, which is spread evenly from job 0 on.
    pub fn verifies(&self, index: u64) -> bool {
        let among_first = |jobs: f64| (jobs * self.verify / 100.0).ceil();
        self.verify > 0.0 && among_first(index as f64 + 1.0) > among_first(index as f64)
    }
}

impl Batch {
    /// Runs one job, or block, at a time, and gives the frames and locals of each that fails: in its
    /// [`crate::Trap`], or else in [`crate::Outcome::frames`]. It needs the simulator. On an engine
    /// with one thread, the order of all that happens is fixed.
    pub fn debug(mut self, on: bool) -> Self {
        self.inspection.debug = on;
        self
    }

    /// Writes a line to `log` for each call, hypercall and return, with arguments and results. The
    /// text may change in any release. It needs the simulator, and orders jobs as [`Batch::debug`] does.
    pub fn trace_calls(mut self, log: impl Write + Send + 'static) -> Self {
        self.inspection.call_log = Some(Arc::new(Mutex::new(log)));
        self
    }

    /// Runs this share of the jobs, job 0 among them, again on the simulator. It gives them the replies
    /// that their hypercalls had, so nothing happens twice. One that then differs in any way ends as
    /// [`crate::Status::Error`]. It cannot go with [`Batch::dir`].
    pub fn verify(mut self, percent: f64) -> Self {
        self.inspection.verify = percent;
        self
    }

    /// Samples the jobs' stacks and counts their hypercalls, for [`crate::Outcomes::profile`].
    pub fn profile(mut self, on: bool) -> Self {
        self.inspection.profile = on;
        self
    }

    /// Writes a timeline of launches, transfers, builds and hypercall service to `file` as the jobs
    /// run, in the JSON format of Chrome's traces. It is complete once the outcomes have ended.
    pub fn trace(mut self, file: impl Write + Send + 'static) -> Self {
        self.inspection.timeline = Some(Arc::new(Timeline::new(Box::new(file))));
        self
    }

    pub(crate) fn check_inspection(&self) -> Result<()> {
        let (inspection, device) = (&self.inspection, self.engine().device());
        ensure!(
            !inspection.has_fixed_order() || device.kind == DeviceKind::Simulator,
            "--debug and --trace-calls need --device sim, not {}",
            device.id
        );
        ensure!((0.0..=100.0).contains(&inspection.verify), "--verify takes a percentage from 0 to 100");
        ensure!(
            inspection.verify == 0.0 || self.wasi.writable_mounts().next().is_none(),
            "--verify cannot go with --dir"
        );
        ensure!(
            !self.warm || inspection.verify == 0.0 && !inspection.profile && inspection.timeline.is_none(),
            "warm instances cannot be verified, profiled or traced"
        );
        Ok(())
    }
}

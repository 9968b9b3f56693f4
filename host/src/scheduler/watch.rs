//! Tells the profiler and the timeline, where there are any, of each round trip.

use super::group::Group;
use super::manifest::Report;
use super::profiler::Profiler;
use super::service::Service;
use super::{GROUPS, Scheduler};
use crate::timeline::Track;
use crate::{Batch, Profile};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub(super) struct Watch {
    pub profiler: Option<Profiler>,
    /// When each group's launch was submitted.
    pub submitted: [Instant; GROUPS],
    /// When the host began to service the last launch.
    serviced: Instant,
}

impl Watch {
    pub fn new(batch: &Batch) -> Self {
        let now = Instant::now();
        Self {
            profiler: batch.inspection.profile.then(Profiler::default),
            submitted: [now; GROUPS],
            serviced: now,
        }
    }

    /// Takes in a launch that ended at `ended`, before its jobs are serviced.
    pub fn launch(
        &mut self,
        batch: &Batch,
        (number, group): (usize, &mut Group),
        report: &Report,
        ended: Instant,
    ) {
        self.profiler.iter_mut().for_each(|profiler| profiler.observe(batch.program(), group));
        let Some(timeline) = &batch.inspection.timeline else { return };
        // Drivers say how long the parts took, and not when. The rest of the launch is a wait in a queue.
        let (track, started) = (Track::Group(number), self.submitted[number]);
        let before = |end: Instant, seconds| end - Duration::from_secs_f64(seconds).min(end - started);
        let kernel = before(ended, report.kernel_seconds);
        let lanes = group.tasks.iter().flatten().filter(|task| task.is_due).count();
        timeline.span(
            track,
            "launch",
            [started, ended],
            json!({"lanes": lanes, "fuel": report.activity.fuel}),
        );
        timeline.span(track, "transfers", [before(kernel, report.transfer_seconds), kernel], json!({}));
        timeline.span(track, "kernel", [kernel, ended], json!({}));
        self.serviced = Instant::now();
    }

    /// Takes in the service of that launch.
    pub fn service(
        &mut self,
        batch: &Batch,
        (number, group): (usize, &mut Group),
        report: &Report,
        service: &Service,
    ) {
        let Some(counts) = service.take_counts() else { return };
        let mut calls = BTreeMap::new();
        for (function, count) in counts {
            *calls.entry(batch.symbols().name(function).to_string()).or_default() += count;
        }
        if let Some(profiler) = &mut self.profiler {
            profiler.order_reads(batch.program(), group);
            profiler.count_hypercalls(&calls, &report.replayed);
        }
        if let Some(timeline) = &batch.inspection.timeline {
            let args = json!({"group": number, "hypercalls": calls});
            timeline.span(Track::Host, "hypercall service", [self.serviced, Instant::now()], args);
        }
    }
}

impl Scheduler {
    pub fn profile(&self) -> Option<Profile> {
        Some(self.watch.profiler.as_ref()?.profile(&self.batch))
    }

    pub fn close_timeline(&self) -> anyhow::Result<()> {
        self.batch.inspection.timeline.iter().try_for_each(|timeline| timeline.close(self.batch.engine()))
    }
}

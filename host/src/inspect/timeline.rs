//! A run's timeline, in the JSON format of Chrome's traces.
//!
//! Events are written as they end. The format allows the closing bracket to be missing, so the
//! file of a run that was interrupted opens too.

use crate::launch::Group;
use crate::policy::GROUPS;
use crate::schedule::{EndedLaunch, GroupId, Observer};
use crate::sync::lock;
use crate::tiering::BuildLog;
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A row of the timeline.
#[derive(Clone, Copy)]
enum Track {
    Host,
    Group(usize),
    /// Builds can overlap, and then each needs a row.
    Builds(usize),
}

pub(crate) struct Timeline {
    origin: Instant,
    file: Mutex<File>,
}

struct File {
    /// `Err` after a failed write, which is told at the end.
    writer: io::Result<BufWriter<Box<dyn Write + Send>>>,
    /// The tracks that have been given names.
    named: Vec<usize>,
}

impl File {
    fn write(&mut self, text: &str) {
        if let Ok(Err(error)) = self.writer.as_mut().map(|writer| writer.write_all(text.as_bytes())) {
            self.writer = Err(error);
        }
    }
}

impl Timeline {
    pub fn new(writer: Box<dyn Write + Send>) -> Self {
        let mut file = File { writer: Ok(BufWriter::new(writer)), named: Vec::new() };
        file.write(&format!(
            "[{}",
            json!({"name": "process_name", "ph": "M", "pid": 1, "args": {"name": "gpuwasm"}})
        ));
        Self { origin: Instant::now(), file: Mutex::new(file) }
    }

    fn span(&self, track: Track, name: &str, [start, end]: [Instant; 2], args: Value) {
        let (tid, title) = match track {
            Track::Host => (2, "host".into()),
            Track::Group(number) => (10 + number, format!("group {number}")),
            Track::Builds(row) => (1000 + row, "builds".into()),
        };
        let file = &mut *lock(&self.file);
        if !file.named.contains(&tid) {
            file.named.push(tid);
            let event =
                json!({"name": "thread_name", "ph": "M", "pid": 1, "tid": tid, "args": {"name": title}});
            file.write(&format!(",\n{event}"));
        }
        // In whole microseconds, so that rounding cannot push a span out of the one around it.
        let [start, end] =
            [start, end].map(|time| time.saturating_duration_since(self.origin).as_micros() as u64);
        let event = json!({"name": name, "ph": "X", "pid": 1, "tid": tid, "ts": start, "dur": end - start, "args": args});
        file.write(&format!(",\n{event}"));
    }

    /// Adds the engine's builds, and ends the file.
    fn close(&self, builds: &BuildLog) -> Result<()> {
        let (now, mut rows) = (Instant::now(), Vec::new());
        for build in builds.entries() {
            let end = build.ended.get().copied().unwrap_or(now);
            if end >= self.origin {
                let row = rows.iter().position(|&free| free <= build.started).unwrap_or(rows.len());
                rows.resize(rows.len().max(row + 1), end);
                rows[row] = end;
                let args = json!({"finished": build.ended.get().is_some()});
                self.span(Track::Builds(row), build.name, [build.started, end], args);
            }
        }
        let file = &mut *lock(&self.file);
        file.write("]\n");
        let writer = std::mem::replace(&mut file.writer, Err(io::Error::other("another run has ended it")));
        writer.and_then(|mut writer| writer.flush()).context("cannot write the timeline")
    }
}

/// Writes one run's launches to a timeline.
pub(crate) struct TimelineObserver {
    timeline: Arc<Timeline>,
    builds: Arc<BuildLog>,
    /// When the host began to service the last launch.
    service_started: Instant,
}

impl TimelineObserver {
    pub fn new(timeline: Arc<Timeline>, builds: Arc<BuildLog>) -> Self {
        Self { timeline, builds, service_started: Instant::now() }
    }
}

fn number(group: GroupId) -> usize {
    group.device * GROUPS + group.slot
}

impl Observer for TimelineObserver {
    fn before_service(&mut self, launch: &EndedLaunch, _: &mut Group) {
        let EndedLaunch { group, submitted, ended, report } = *launch;
        // Drivers say how long the parts took, and not when. The rest of the launch is a wait in a queue.
        let before = |end: Instant, seconds| end - Duration::from_secs_f64(seconds).min(end - submitted);
        let (track, kernel) = (Track::Group(number(group)), before(ended, report.load.kernel_seconds));
        let args = json!({"lanes": report.load.lanes, "fuel": report.activity.fuel});
        self.timeline.span(track, "launch", [submitted, ended], args);
        self.timeline.span(track, "transfers", [before(kernel, report.transfer_seconds), kernel], json!({}));
        self.timeline.span(track, "kernel", [kernel, ended], json!({}));
        self.service_started = Instant::now();
    }

    fn after_service(&mut self, launch: &EndedLaunch, _: &mut Group, hypercalls: &BTreeMap<String, u64>) {
        let args = json!({"group": number(launch.group), "hypercalls": hypercalls});
        self.timeline.span(Track::Host, "hypercall service", [self.service_started, Instant::now()], args);
    }

    fn end_run(&mut self) -> Result<()> {
        self.timeline.close(&self.builds)
    }
}

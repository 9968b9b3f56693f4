//! A run's timeline, in the JSON format of Chrome's traces.
//!
//! Events are written as they end. The format allows the closing bracket to be missing, so the
//! file of a run that was interrupted opens too.

use crate::{Engine, lock};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

/// An engine remembers this many of its builds.
const MAX_BUILDS: usize = 256;

/// A row of the timeline.
#[derive(Clone, Copy)]
pub(crate) enum Track {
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

    pub fn span(&self, track: Track, name: &str, [start, end]: [Instant; 2], args: Value) {
        let (tid, title) = match track {
            Track::Host => (2, "host".into()),
            Track::Group(number) => (10 + number, format!("group {number}")),
            Track::Builds(row) => (100 + row, "builds".into()),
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
    pub fn close(&self, engine: &Engine) -> Result<()> {
        let (now, mut rows) = (Instant::now(), Vec::new());
        for build in lock(&engine.0.builds.0).iter() {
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

/// When an engine's latest kernels were built and loaded.
#[derive(Default)]
pub(crate) struct Builds(Mutex<VecDeque<Arc<Build>>>);

struct Build {
    name: &'static str,
    started: Instant,
    ended: OnceLock<Instant>,
}

impl Builds {
    /// Notes that one starts. Dropping the result notes that it has ended.
    pub fn start(&self, name: &'static str) -> Underway {
        let (build, mut builds) =
            (Arc::new(Build { name, started: Instant::now(), ended: OnceLock::new() }), lock(&self.0));
        if builds.len() == MAX_BUILDS {
            builds.pop_front();
        }
        builds.push_back(build.clone());
        Underway(build)
    }
}

pub(crate) struct Underway(Arc<Build>);

impl Drop for Underway {
    fn drop(&mut self) {
        _ = self.0.ended.set(Instant::now());
    }
}

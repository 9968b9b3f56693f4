//! Ctrl-C, which ends the process once what has finished is written.

use crate::cli::exit::INTERRUPTED;
use crate::cli::lock;
use crate::cli::output::Sink;
use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGXFSZ};
use signal_hook::iterator::Signals;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

/// How long an interrupt waits for the writing: output may be stuck in a pipe that nobody reads.
const MAX_FLUSH_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Interrupt {
    has_come: Arc<AtomicBool>,
    sink: Arc<OnceLock<Arc<Mutex<Sink>>>>,
}

impl Interrupt {
    pub fn watch() -> Result<Self> {
        let interrupt = Self::default();
        signal_hook::flag::register(SIGINT, interrupt.has_come.clone())?;
        // With a handler, a file that passes `ulimit -f` is a failed write and not our death.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        let (mut signals, watcher) = (Signals::new([SIGINT])?, interrupt.clone());
        std::thread::spawn(move || signals.forever().next().map(|_| watcher.leave()));
        Ok(interrupt)
    }

    pub fn protect(&self, sink: &Arc<Mutex<Sink>>) {
        _ = self.sink.set(sink.clone());
    }

    /// Ctrl-C also ends a program that pipes jobs to us, which must not pass for the end of them.
    pub fn check(&self) {
        if self.has_come.load(Ordering::Relaxed) {
            self.leave();
        }
    }

    /// Leaves at once, without the exit handlers of a driver whose threads are still running.
    fn leave(&self) {
        let exit = || signal_hook::low_level::exit(INTERRUPTED.into());
        std::thread::spawn(move || {
            std::thread::sleep(MAX_FLUSH_TIME);
            exit();
        });
        let mut sink = self.sink.get().map(|sink| lock(sink));
        if let Some(sink) = &mut sink {
            sink.progress = None;
            _ = sink.flush();
        }
        exit();
    }
}

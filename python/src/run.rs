//! A batch on a thread of its own, which touches Python only to call host functions.
//!
//! The caller's thread gives it jobs and takes its outcomes, in parcels, over bounded channels.
//! So the device works while Python does, a job source runs on the thread that owns it, and no
//! wait for the device, a sleeping guest or a compiler can keep Ctrl-C from the interpreter.

use crate::{Error, FAREWELL, TICK, message, rows};
use anyhow::{Result, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError, Select, Sender, TryRecvError, bounded};
use gpuwasm::{Job, Outcome, ReusableBatch, Stats};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

/// In each direction.
const PARCELS: usize = 4;
const PARCEL_OUTCOMES: usize = 256;
const PARCEL_BYTES: usize = 1 << 20;
/// How long free lanes wait for a parcel of jobs before the others are launched without them.
const MAX_JOB_WAIT: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Shared {
    is_cancelled: AtomicBool,
    /// The scheduler's, from when it first asks for a job.
    waker: OnceLock<Waker>,
    notices: Mutex<Vec<String>>,
    ending: OnceLock<Result<Stats>>,
}

impl Shared {
    fn notices(&self) -> MutexGuard<'_, Vec<String>> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self) {
        self.waker.get().into_iter().for_each(Waker::wake_by_ref);
    }
}

#[pyclass(frozen)]
pub struct Run {
    /// `None` after the last job.
    jobs: Mutex<Option<Sender<Vec<Job>>>>,
    outcomes: Receiver<Vec<Outcome>>,
    shared: Arc<Shared>,
    /// Whether jobs get `GPUWASM_INDEX`.
    tells_index: bool,
}

impl Run {
    pub fn start(batch: ReusableBatch, tells_index: bool, expected: Option<usize>) -> PyResult<Self> {
        let ((jobs, inbox), (outbox, outcomes)) = (bounded(PARCELS), bounded(PARCELS));
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let thread = std::thread::Builder::new().name("gpuwasm-batch".into());
        thread.spawn(move || _ = theirs.ending.set(work(batch, expected, &inbox, &outbox, &theirs)))?;
        Ok(Self { jobs: Mutex::new(Some(jobs)), outcomes, shared, tells_index })
    }

    fn jobs(&self) -> MutexGuard<'_, Option<Sender<Vec<Job>>>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Run {
    fn wants_jobs(&self) -> bool {
        self.shared.ending.get().is_none() && self.jobs().as_ref().is_some_and(|jobs| !jobs.is_full())
    }

    fn give(&self, first: u64, parcel: &Bound<PyList>, is_last: bool) {
        let parcel = parcel
            .iter()
            .zip(first..)
            .map(|(row, index)| rows::parse(index, self.tells_index, &row))
            .collect();
        let mut jobs = self.jobs();
        // A batch that has halted takes no more.
        _ = jobs.as_ref().map(|jobs| jobs.send(parcel));
        jobs.take_if(|_| is_last);
        self.shared.wake();
    }

    fn take<'py>(&self, py: Python<'py>) -> PyResult<Option<Vec<Bound<'py, PyTuple>>>> {
        if self.outcomes.is_empty() && !self.wants_jobs() {
            let jobs = self.jobs().clone();
            py.detach(|| {
                let mut select = Select::new();
                select.recv(&self.outcomes);
                jobs.iter().for_each(|jobs| _ = select.send(jobs));
                _ = select.ready_timeout(TICK);
            });
        }
        match (self.outcomes.try_recv(), self.shared.ending.get()) {
            (Ok(parcel), _) => {
                parcel.into_iter().map(|outcome| rows::outcome(py, outcome).map(Some)).collect()
            }
            (Err(TryRecvError::Empty), _) => Ok(Some(Vec::new())),
            (_, Some(Ok(_))) => Ok(None),
            (_, Some(Err(error))) => Err(Error::new_err(message(error))),
            (_, None) => Err(Error::new_err("the batch's thread panicked")),
        }
    }

    fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.notices())
    }

    fn stats(&self) -> Option<String> {
        serde_json::to_string(self.shared.ending.get()?.as_ref().ok()?).ok()
    }

    fn close(&self, py: Python) {
        self.shared.is_cancelled.store(true, Ordering::SeqCst);
        self.jobs().take();
        self.shared.wake();
        py.detach(|| while self.outcomes.recv_timeout(FAREWELL).is_ok() {});
    }
}

fn work(
    batch: ReusableBatch,
    expected: Option<usize>,
    inbox: &Receiver<Vec<Job>>,
    outbox: &Sender<Vec<Outcome>>,
    shared: &Shared,
) -> Result<Stats> {
    let (parcel, bytes) = (RefCell::new(Vec::new()), Cell::new(0));
    let flush = || {
        if !parcel.borrow().is_empty() {
            bytes.set(0);
            _ = outbox.send(parcel.take());
        }
        ensure!(!shared.is_cancelled.load(Ordering::SeqCst), "the batch was cancelled");
        Ok(())
    };
    let mut at_hand = Vec::new().into_iter();
    let source = |waker: &Waker| loop {
        if let Some(job) = at_hand.next() {
            return Poll::Ready(Some(job));
        }
        shared.waker.get_or_init(|| waker.clone());
        match inbox.recv_timeout(MAX_JOB_WAIT) {
            Ok(jobs) => at_hand = jobs.into_iter(),
            Err(RecvTimeoutError::Timeout) => return Poll::Pending,
            Err(RecvTimeoutError::Disconnected) => return Poll::Ready(None),
        }
    };
    let mut outcomes =
        batch.run_polled(source, expected).on_idle(flush).on_notice(|line| shared.notices().push(line));
    let result = outcomes.try_for_each(|outcome| {
        let outcome = outcome?;
        bytes.set(bytes.get() + outcome.stdout.len() + outcome.stderr.len());
        parcel.borrow_mut().push(outcome);
        if parcel.borrow().len() >= PARCEL_OUTCOMES || bytes.get() >= PARCEL_BYTES { flush() } else { Ok(()) }
    });
    flush().and(result).map(|()| outcomes.stats())
}

//! Runs a batch's shared start once its first job has come, in a scheduler of its own.
//!
//! One lane of a GPU is far slower than a core, so the start runs on the host: on the run's own device if that is
//! a CPU, and else on the simulator.

use super::{RunSetup, Scheduler};
use crate::model::{Job, Outcome, Tuning};
use crate::service::{Entry, Fork, Origin, Task};
use crate::spec::RunSpec;
use anyhow::{Context, Result};
use std::sync::{Arc, Mutex, TryLockError};
use std::task::{Poll, Waker};
use std::time::Duration;

/// A start that nobody asked for is not shared if its image would be larger than this, or than this part of a device.
const MAX_UNASKED_IMAGE_BYTES: u64 = 256 << 20;
const DEVICE_BYTES_PER_IMAGE_BYTE: u64 = 16;
/// How often a run that waits for another's start lets its caller end it.
const WAIT_PERIOD: Duration = Duration::from_millis(5);

/// The start of several runs, once the first has tried it. It is `Some(None)` if there is nothing to share.
pub(crate) type KeptStart = Mutex<Option<Option<Arc<Fork>>>>;

impl Scheduler {
    /// Does so if the queue holds the first job back for it.
    pub(super) fn share_start(&mut self, idle: &mut dyn FnMut() -> Result<()>) -> Result<bool> {
        let Some(first_job) = self.queue.take_held_job() else { return Ok(false) };
        let kept = self.kept_start.take().unwrap_or_default();
        let mut kept = loop {
            match kept.try_lock() {
                Ok(kept) => break kept,
                Err(TryLockError::Poisoned(poisoned)) => break poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => idle().map(|()| std::thread::sleep(WAIT_PERIOD))?,
            }
        };
        if kept.is_none() {
            *kept = Some(self.run_start(&first_job, idle)?.map(Arc::new));
        }
        if let Some(fork) = kept.clone().flatten() {
            self.notices.extend_from_slice(&fork.notices);
            self.stats.stats.shared_fuel = fork.fuel();
            self.set_origin(fork.origin.clone());
            self.shared.entry.fork = Some(fork);
        }
        self.queue.release(first_job);
        Ok(true)
    }

    /// Drops every group, which must be empty. New ones give their lanes this image.
    pub(super) fn set_origin(&mut self, origin: Origin) {
        self.runners.iter_mut().for_each(|runner| runner.change_image(origin.needs));
        self.shared.entry.origin = origin;
    }

    /// `None` if each job is to run it by itself, which is so wherever one that nobody asked for goes wrong.
    fn run_start(&mut self, first_job: &Job, idle: &mut dyn FnMut() -> Result<()>) -> Result<Option<Fork>> {
        let (spec, is_asked) = (self.shared.spec.clone(), self.shared.spec.asks_for_fork());
        let task = match self.shared.entry.start(&spec, first_job) {
            Ok(Some(task)) => task,
            result => return if is_asked { result.map(|_| None) } else { Ok(None) },
        };
        // Under `--verify` the start must be beyond doubt, since reruns begin from it too.
        let mut devices = self.runners.iter().map(|runner| &runner.kernels);
        let own_device =
            devices.find(|kernels| !kernels.context.model.is_gpu() && spec.inspection.verify == 0.0);
        let is_on_own_device = own_device.is_some();
        let setup = RunSetup {
            spec: spec_of_start(&spec),
            entry: Entry::new(&spec)?,
            devices: vec![own_device.cloned().map_or_else(|| self.runners[0].kernels.on_simulator(), Ok)?],
            has_standby: false,
            pool: self.shared.pool.clone(),
            memory: is_on_own_device.then(|| self.shared.memory.clone()),
            expected_jobs: Some(1),
            observers: std::mem::take(&mut self.observers),
            kept_start: None,
        };
        let mut starter = Scheduler::with_events(setup, self.events.clone());
        starter.queue.add_new(task);
        let ending = starter.run_to_fork(idle);
        self.observers = std::mem::take(&mut starter.observers);
        self.stats.add_start(&starter.stats, is_on_own_device);
        match ending? {
            Ending::Failed(task, outcome) if is_asked => {
                let task = task.with_context(|| outcome.message.clone().unwrap_or_default());
                task.and_then(|task| Fork::failed(&spec, task, *outcome)).map(Some)
            }
            Ending::Forked(task, seconds) if is_asked => {
                let fork = Fork::reached(&spec, task, seconds, u64::MAX)?;
                self.shared.memory.check_alone("its image", size_of_val(fork.origin.image.words()) as u64)?;
                Ok(Some(fork))
            }
            // Jobs that ran it by themselves might be compiled by then, and so keep within their time.
            Ending::Forked(task, seconds)
                if spec.timeout.is_none_or(|limit| 2.0 * seconds < limit.as_secs_f64()) =>
            {
                let room = self
                    .max_unasked_image_bytes()
                    .checked_sub(size_of_val(spec.program().image().words()) as u64);
                Ok(room.and_then(|room| Fork::reached(&spec, task, seconds, room).ok()))
            }
            Ending::Failed(..) | Ending::Forked(..) => Ok(None),
        }
        .context("cannot share the start")
    }

    fn max_unasked_image_bytes(&self) -> u64 {
        let devices = self.runners.iter().map(|runner| runner.sizing.device);
        let rooms =
            devices.map(|device| device.max_allocation.min(device.memory / DEVICE_BYTES_PER_IMAGE_BYTE));
        // The host holds the changes, the image, and on a CPU the device's copy.
        rooms.fold(MAX_UNASKED_IMAGE_BYTES.min(self.shared.memory.shares.buffers / 3), u64::min)
    }

    /// For the start's own scheduler.
    fn run_to_fork(&mut self, idle: &mut dyn FnMut() -> Result<()>) -> Result<Ending> {
        while self.ended.is_empty() && self.advance(&mut |_: &Waker| Poll::Ready(None), idle)? {}
        if let Some(outcome) = self.take_outcomes().pop() {
            let mut task = None;
            self.visit_resting(|_, slot| task = slot.take());
            return Ok(Ending::Failed(task, Box::new(outcome)));
        }
        let mut seconds = 0.0;
        self.visit_instances(|task| seconds = task.seconds);
        let task = self.take_off_lanes(|_| true)?.pop();
        let lost = || self.take_outcomes().pop().and_then(|outcome| outcome.message).unwrap_or_default();
        Ok(Ending::Forked(task.with_context(lost).context("the shared start was lost")?, seconds))
    }
}

enum Ending {
    /// With its seconds until then.
    Forked(Box<Task>, f64),
    /// It has no task if it never got a lane.
    Failed(Option<Box<Task>>, Box<Outcome>),
}

fn spec_of_start(spec: &RunSpec) -> RunSpec {
    let tuning = Tuning { no_replay: true, ..spec.tuning };
    RunSpec { is_start: true, warm: false, halt: false, tuning, ..spec.clone() }
}

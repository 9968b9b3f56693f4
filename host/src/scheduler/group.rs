//! Lanes that share buffers and are launched together.

use super::mailbox::{Mailbox, Manifest, Report};
use super::pace::Pace;
use super::shape::Shape;
use super::task::Task;
use crate::Batch;
use crate::device::{Completed, Handle, Launch, Queue};
use crate::tiering::Tiers;
use anyhow::{Context, Result};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A round trip takes longer than its commands do. Up to this much of that is its own latency,
/// and the rest is waiting for the other group or the caller.
const MAX_LATENCY_SECONDS: f64 = 100e-6;

/// A job that has been parked for this long gives up its lane to one that can use it.
const PATIENCE: Duration = Duration::from_millis(2);

pub(super) struct Group {
    pub shape: Shape,
    /// By place.
    pub tasks: Vec<Option<Box<Task>>>,
    /// By space.
    buffers: [Handle; 3],
    tiers: Arc<Mutex<Tiers>>,
    /// The warp that goes first in the next launch.
    next_warp: usize,
    running: Option<(Manifest, Instant)>,
    /// The last launch's mailbox, for its allocation.
    spare: Vec<u64>,
}

impl Group {
    /// It has fewer lanes than `shape` if the device refuses that many.
    pub fn new(batch: &Batch, mut shape: Shape) -> Result<Self> {
        let device = &batch.module.0.engine.0.device;
        let buffers = loop {
            match shape.capacity.map(|bytes| device.allocate(bytes * shape.lanes as u64)) {
                [Ok(heaps), Ok(stacks), Ok(tables)] => break [heaps, stacks, tables],
                [Err(error), ..] | [_, Err(error), _] | [.., Err(error)] => {
                    shape = shape.halved().ok_or(error).context("the device has no room for one job")?;
                }
            }
        };
        tracing::debug!("new group: {shape:?}");
        let tasks = std::iter::repeat_with(|| None).take(shape.lanes).collect();
        let tiers = batch.module.tiers(shape.target);
        Ok(Self { shape, tasks, buffers, tiers, next_warp: 0, running: None, spare: Vec::new() })
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn residents(&self) -> usize {
        self.tasks.iter().flatten().count()
    }

    fn tiers(&self) -> MutexGuard<'_, Tiers> {
        self.tiers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The place for a job, given the last that was filled in this round. The jobs of a warp start
    /// together, so a warp is opened only when all its lanes are free.
    pub fn vacancy(&self, last: Option<usize>, open_lanes: usize) -> Option<usize> {
        let (warp, next) = (self.shape.target.warp as usize, last.map_or(0, |place| place + 1));
        if next % warp != 0 {
            return (next < open_lanes).then_some(next);
        }
        let empty =
            self.tasks[next..open_lanes].chunks(warp).position(|lanes| lanes.iter().all(Option::is_none))?;
        Some(next + empty * warp)
    }

    pub fn seat(&mut self, place: usize, task: Option<Box<Task>>) {
        self.tasks[place] = task;
    }

    /// Sends off the jobs that have nothing to do, and says when to try again for the rest of them.
    pub fn clear_resting(&mut self, batch: &Batch) -> Option<Instant> {
        let (now, mut next) = (Instant::now(), None);
        let others_work = batch.warm && self.tasks.iter().flatten().any(|task| task.has_work());
        for task in self.tasks.iter_mut().flatten().filter(|task| task.is_resting() && !task.has_work()) {
            match task.parked.as_ref().map(|parked| parked.since + PATIENCE) {
                Some(due) if due > now => next = next.max(Some(due)),
                None if others_work => {}
                _ => task.leave(self.shape.capacity),
            }
        }
        next
    }

    /// The next launch, if any lane has something to do. Warps take turns when one launch has no
    /// time or room for all of them.
    pub fn prepare(&mut self, batch: &Batch, pace: &Pace, interpret: bool) -> Result<Option<Launch>> {
        let warp = self.shape.target.warp as usize;
        let warps = self.tasks.len().div_ceil(warp);
        let mut mailbox = Mailbox::new(batch, self.shape, std::mem::take(&mut self.spare));
        let mut room = pace.launch_work();
        for number in (self.next_warp..warps).chain(0..self.next_warp) {
            let first = number * warp;
            let lanes = &mut self.tasks[first..self.shape.lanes.min(first + warp)];
            let Some(appetite) =
                lanes.iter().flatten().filter(|task| task.has_work()).map(|task| task.appetite).max()
            else {
                continue;
            };
            if room <= 0.0 || mailbox.is_full() {
                self.next_warp = number;
                break;
            }
            let slice = pace.slice(appetite, warps);
            mailbox.add_warp(first, lanes, slice);
            room -= f64::from(slice);
        }
        if mailbox.is_empty() {
            return Ok(None);
        }
        let loaded = if interpret { self.tiers().interpreter() } else { self.tiers().kernel() }?;
        let [heaps, stacks, tables] = self.buffers.clone();
        let (launch, manifest) =
            mailbox.seal(loaded.kernel, [loaded.data, loaded.code, heaps, stacks, tables]);
        self.running = Some((manifest, Instant::now()));
        Ok(Some(launch))
    }

    /// Brings the tasks up to date with a launch that has ended.
    pub fn unpack(&mut self, batch: &Batch, mut completed: Completed) -> Report {
        let (manifest, started) = self.running.take().expect("only a group that was launched completes");
        let unexplained =
            started.elapsed().as_secs_f64() - completed.kernel_seconds - completed.transfer_seconds;
        completed.transfer_seconds += unexplained.clamp(0.0, MAX_LATENCY_SECONDS);
        let report = manifest.unpack(batch, &completed, &mut self.tasks);
        self.spare = completed.mailbox;
        self.tiers().record(&report.activity);
        report
    }

    /// Makes room for the jobs that need more: by widening every lane if the device allows, or
    /// else by sending those jobs off to a narrower group.
    pub fn grow(&mut self, batch: &Batch, queue: &mut dyn Queue) {
        let shape = self.shape;
        let is_cramped = |task: &Task| !shape.holds(task.needs) && task.is_calling();
        let cramped = self.tasks.iter().flatten().filter(|task| is_cramped(task)).map(|task| task.needs);
        let Some(needs) = cramped.reduce(|a, b| std::array::from_fn(|space| a[space].max(b[space]))) else {
            return;
        };
        let occupied = self.tasks.iter().rposition(Option::is_some).map_or(0, |place| place + 1);
        if let Some(wider) = shape.widened(batch, shape.next_capacity(batch, needs), occupied) {
            match self.widen(batch, queue, wider, occupied) {
                Ok(()) => return tracing::debug!("widened group: {wider:?}"),
                Err(error) => tracing::debug!("cannot widen a group: {error:#}"),
            }
        }
        for task in self.tasks.iter_mut().flatten().filter(|task| is_cramped(task)) {
            task.needs = shape.next_capacity(batch, task.needs);
            task.leave(shape.capacity);
        }
    }

    fn widen(&mut self, batch: &Batch, queue: &mut dyn Queue, wider: Shape, occupied: usize) -> Result<()> {
        let row = u64::from(wider.target.interleave);
        let mut buffers = self.buffers.clone();
        for ((buffer, old), new) in buffers.iter_mut().zip(self.shape.capacity).zip(wider.capacity) {
            if new > old {
                let replacement = batch.module.0.engine.0.device.allocate(new * wider.lanes as u64)?;
                if old > 0 {
                    queue.spread(
                        buffer,
                        old * row,
                        &replacement,
                        new * row,
                        (occupied as u64).div_ceil(row),
                    )?;
                }
                *buffer = replacement;
            }
        }
        (self.buffers, self.shape, self.next_warp) = (buffers, wider, 0);
        self.tasks.truncate(wider.lanes);
        Ok(())
    }
}

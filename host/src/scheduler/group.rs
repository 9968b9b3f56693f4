//! Lanes that share buffers and are launched together.

use super::mailbox::{MAX_LANE_BYTES, Mailbox, Terms};
use super::manifest::{Manifest, Report};
use super::orders::{Orders, Residue};
use super::pace::Pace;
use super::shape::Shape;
use super::storage::Storage;
use super::task::Task;
use crate::Batch;
use crate::device::{Completed, Launch, Queue};
use crate::tiering::{Habits, SharedTiers};
use anyhow::Result;
use gpuwasm_cl::abi::{HYPERCALL_NONE, HYPERCALL_POOL, SPACE_HEAP};
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

/// A round trip takes longer than its commands do. Up to this much of that is its own latency,
/// and the rest is waiting for the other group or the caller.
const MAX_LATENCY_SECONDS: f64 = 100e-6;
/// A job that has been parked for this long gives up its lane to one that can use it.
const PATIENCE: Duration = Duration::from_millis(2);

pub(super) struct Group {
    pub home: Home,
    /// By *place*, which is a lane's number in its group.
    pub tasks: Vec<Option<Box<Task>>>,
    /// By place too.
    residues: Vec<Residue>,
    /// By warp, how many jobs it last started with.
    filled: Vec<usize>,
    /// The warp that goes first in the next launch.
    next_warp: usize,
    running: Option<(Manifest, Instant)>,
    /// The last launch's mailbox, for its allocation.
    spare: Vec<u64>,
    /// The frames that the last launch asked for, if the pool did not have them.
    shortage: Option<u32>,
}

/// Where a group's jobs live, and what runs them.
pub(super) struct Home {
    storage: Storage,
    tiers: SharedTiers,
}

impl Home {
    pub fn compiled_set(&self) -> BTreeSet<u32> {
        self.tiers.lock().compiled_set()
    }

    /// Reads from a lane's heap at once, with a round trip of its own.
    pub fn read(
        &self,
        batch: &Batch,
        queue: &mut dyn Queue,
        place: usize,
        range: Range<u64>,
    ) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        for start in range.clone().step_by(MAX_LANE_BYTES as usize) {
            let (mut orders, bytes) = (Orders::default(), (range.end - start).min(MAX_LANE_BYTES));
            orders.read(SPACE_HEAP, start, bytes);
            let mut mailbox = Mailbox::new(
                Terms { batch, answerer: None, usual_window: 0, sampling: None },
                &self.storage,
                Vec::new(),
            );
            mailbox.add_errand(place, &orders);
            let (launch, manifest) = mailbox.seal(self.tiers.lock().kernel()?);
            content.extend_from_slice(&manifest.outbox(&queue.run(launch)?)[..bytes as usize]);
        }
        Ok(content)
    }
}

impl Group {
    pub fn new(batch: &Batch, shape: Shape) -> Result<Self> {
        let storage = Storage::new(&*batch.engine().0.device, shape)?;
        tracing::debug!("new group: {shape:?}");
        Ok(Self {
            home: Home { storage, tiers: batch.module.tiers(shape.target) },
            tasks: std::iter::repeat_with(|| None).take(shape.lanes).collect(),
            residues: vec![Residue::default(); shape.lanes],
            filled: vec![0; shape.lanes.div_ceil(shape.target.warp as usize)],
            next_warp: 0,
            running: None,
            spare: Vec::new(),
            shortage: None,
        })
    }

    pub fn shape(&self) -> Shape {
        self.home.storage.shape
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn residents(&self) -> usize {
        self.tasks.iter().flatten().count()
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.iter().all(Option::is_none)
    }

    /// The place for a job, given the last that was filled in this round. The jobs of a warp start
    /// together, so a warp is opened only when all its lanes are free.
    pub fn vacancy(&self, last: Option<usize>, open_lanes: usize) -> Option<usize> {
        let (warp, next) = (self.shape().target.warp as usize, last.map_or(0, |place| place + 1));
        if next % warp != 0 {
            return (next < open_lanes).then_some(next);
        }
        let empty =
            self.tasks[next..open_lanes].chunks(warp).position(|lanes| lanes.iter().all(Option::is_none))?;
        Some(next + empty * warp)
    }

    pub fn seat(&mut self, batch: &Batch, place: usize, mut task: Box<Task>) {
        task.orders.set_up(batch.program(), self.residues[place]);
        self.tasks[place] = Some(task);
        let warp = self.shape().target.warp as usize;
        self.filled[place / warp] = place % warp + 1;
    }

    /// Of the lanes of the warps that have had jobs, the share that last started with one.
    pub fn filled_share(&self) -> f64 {
        let warps = self.filled.iter().filter(|&&jobs| jobs > 0).count().max(1);
        self.filled.iter().sum::<usize>() as f64 / (warps * self.shape().target.warp as usize) as f64
    }

    /// Has parked jobs and idle instances leave their lanes. Gives the time at which to try again, if
    /// some have not been parked for long enough.
    pub fn clear_resting(&mut self, batch: &Batch) -> Option<Instant> {
        let (now, mut next, capacity) = (Instant::now(), None, self.shape().capacity);
        let others_work = batch.warm && self.tasks.iter().flatten().any(|task| task.has_work());
        for task in self.tasks.iter_mut().flatten().filter(|task| task.is_resting() && !task.has_work()) {
            match task.parked.as_ref().map(|parked| parked.since + PATIENCE) {
                Some(due) if due > now => next = next.max(Some(due)),
                None if others_work => {}
                _ => task.leave(batch.program(), capacity),
            }
        }
        next
    }

    /// The next launch, if any lane has something to do. Warps take turns when one launch has no
    /// time or room for all of them.
    pub fn prepare(&mut self, terms: Terms, pace: &Pace) -> Result<Option<Launch>> {
        let (warp, lanes) = (self.shape().target.warp as usize, self.tasks.len());
        let appetite = |lanes: &[Option<Box<Task>>]| {
            lanes.iter().flatten().filter(|task| task.has_work()).map(|task| task.appetite.work).max()
        };
        let busy = self.tasks.chunks(warp).filter_map(appetite).count();
        if busy == 0 {
            return Ok(None);
        }
        let mut mailbox = Mailbox::new(terms, &self.home.storage, std::mem::take(&mut self.spare));
        let mut room = pace.launch_work();
        for number in (self.next_warp..lanes.div_ceil(warp)).chain(0..self.next_warp) {
            let first = number * warp;
            let lanes = &mut self.tasks[first..lanes.min(first + warp)];
            let Some(appetite) = appetite(lanes) else { continue };
            if !mailbox.is_empty() && (room <= 0.0 || mailbox.is_full()) {
                self.next_warp = number;
                break;
            }
            let slice = pace.slice(appetite, busy);
            mailbox.add_warp(first, lanes, slice);
            room -= f64::from(slice);
        }
        let mut tiers = self.home.tiers.lock();
        let interpret = terms.batch.tuning.alternate_tiers && fastrand::bool();
        let (launch, manifest) = mailbox.seal(if interpret { tiers.interpreter() } else { tiers.kernel() }?);
        self.running = Some((manifest, Instant::now()));
        Ok(Some(launch))
    }

    /// Brings the tasks up to date with a launch that has ended.
    pub fn unpack(&mut self, batch: &Batch, habits: Option<Habits>, mut completed: Completed) -> Report {
        let (manifest, started) = self.running.take().expect("only a group that was launched completes");
        let unexplained =
            started.elapsed().as_secs_f64() - completed.kernel_seconds - completed.transfer_seconds;
        completed.transfer_seconds += unexplained.clamp(0.0, MAX_LATENCY_SECONDS);
        let report = manifest.unpack(batch.engine().device(), &completed, &mut self.tasks);
        for place in manifest.entries.iter().map(|entry| entry.place) {
            let (Some(task), residue) = (&self.tasks[place], &mut self.residues[place]) else { continue };
            *residue = match task.orders.is_set_up() {
                true => Residue { bytes: task.heap_bytes(), marked: !task.unmarked },
                false => Residue { bytes: task.heap_bytes().max(residue.bytes), marked: false },
            };
        }
        let frames = self.shape().frames;
        self.home.storage.frames_taken = report.frames_taken.min(frames);
        self.shortage = Some(report.frames_taken).filter(|&taken| taken > frames);
        self.spare = completed.mailbox;
        let mut tiers = self.home.tiers.lock();
        tiers.note_habits(habits);
        tiers.record(&report.activity);
        report
    }

    /// Makes room for the jobs that need more: by widening every lane, or the pool, if the device
    /// allows, or else by sending those jobs off to a narrower group.
    pub fn grow(&mut self, batch: &Batch, queue: &mut dyn Queue) {
        let shape = self.shape();
        let is_cramped = |task: &Task| !shape.holds(task.needs) && task.is_calling();
        let cramped = self.tasks.iter().flatten().filter(|task| is_cramped(task)).map(|task| task.needs);
        if let Some(needs) = cramped.reduce(|a, b| std::array::from_fn(|space| a[space].max(b[space])))
            && !self.widen(batch, queue, |occupied| {
                shape.widened(batch, shape.next_capacity(batch, needs), occupied)
            })
        {
            for task in self.tasks.iter_mut().flatten().filter(|task| is_cramped(task)) {
                task.leave(batch.program(), shape.capacity);
            }
        }
        let shape = self.shape();
        if let Some(asked) = self.shortage.take()
            && !self.widen(batch, queue, |_| shape.with_more_frames(batch, asked))
        {
            // Frames stay with their rows, so only a new group gets them back.
            self.home.storage.shape.narrowed = true;
            for task in self.tasks.iter_mut().flatten() {
                if task.lane.hypercall_num == HYPERCALL_POOL {
                    (task.lane.hypercall_num, task.needs_flat) = (HYPERCALL_NONE, true);
                    task.leave(batch.program(), shape.capacity);
                }
            }
        }
    }

    /// `choose` is told how many of the first lanes have jobs.
    fn widen(
        &mut self,
        batch: &Batch,
        queue: &mut dyn Queue,
        choose: impl Fn(usize) -> Option<Shape>,
    ) -> bool {
        let occupied = self.tasks.iter().rposition(Option::is_some).map_or(0, |place| place + 1);
        let Some(wider) = choose(occupied) else { return false };
        let used = self.residues.iter().rposition(|residue| residue.bytes > 0).map_or(0, |place| place + 1);
        let (device, kept) = (&*batch.engine().0.device, used.clamp(occupied, wider.lanes));
        if let Err(error) = self.home.storage.widen(device, queue, wider, kept) {
            tracing::debug!("cannot widen a group: {error:#}");
            return false;
        }
        tracing::debug!("widened group: {wider:?}");
        self.tasks.truncate(wider.lanes);
        self.residues.truncate(wider.lanes);
        self.next_warp = 0;
        true
    }
}

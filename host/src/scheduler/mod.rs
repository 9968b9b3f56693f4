//! Streams jobs through the lanes of a device.
//!
//! Lanes form two groups, each with its own buffers and queue, so that the host services one
//! while the device runs the other. A group goes round: free lanes take jobs, a mailbox is packed
//! and launched, its completion wakes the scheduler, and each lane that stopped is serviced.

mod group;
mod mailbox;
mod pace;
mod service;
mod shape;
mod tally;
mod task;

pub(crate) use task::{Call, Task};

use crate::device::Queue;
use crate::{Batch, Outcome, Stats};
use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};
use group::Group;
use pace::Pace;
use service::Service;
use shape::Shape;
use std::collections::VecDeque;
use tally::Tally;

const GROUPS: usize = 2;
/// Jobs can end before they get a lane. After this many in a row, the caller gets their outcomes.
const MAX_UNSEATED: u64 = 1024;

/// Gives the task with the next index, or why that job cannot start, or `None` after the last.
pub(crate) type Source<'a> = dyn FnMut(&Batch, u64) -> Option<Result<Task>> + 'a;

/// Choices that change no result, for tests to force.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tuning {
    /// The work in every slice.
    pub slice: Option<u32>,
    /// Run every other launch in the interpreter's kernel.
    pub alternate_tiers: bool,
    /// The device memory that a group may take.
    pub group_bytes: Option<u64>,
}

pub(crate) struct Scheduler {
    batch: Batch,
    /// Dropped before the groups, since that waits for their launches.
    queues: [Option<Box<dyn Queue>>; GROUPS],
    groups: [Option<Group>; GROUPS],
    /// Jobs that were moved off their lanes. They go before new ones.
    evicted: VecDeque<Task>,
    /// A new job that has not found a lane yet.
    fresh: Option<Task>,
    next_index: u64,
    expected_jobs: Option<usize>,
    completions: (Sender<usize>, Receiver<usize>),
    pace: Pace,
    service: Service,
    tally: Tally,
    outcomes: Vec<Outcome>,
}

impl Scheduler {
    /// `expected_jobs` is the most that there will be, if that is known.
    pub fn new(batch: Batch, expected_jobs: Option<usize>) -> Self {
        Self {
            queues: Default::default(),
            groups: Default::default(),
            evicted: VecDeque::new(),
            fresh: None,
            next_index: 0,
            expected_jobs,
            completions: crossbeam_channel::unbounded(),
            pace: Pace::new(&batch),
            service: Service::default(),
            tally: Tally::new(&batch),
            outcomes: Vec::new(),
            batch,
        }
    }

    /// Waits for one launch and services it. `false` means that there was nothing left to run.
    pub fn advance(&mut self, source: &mut Source) -> Result<bool> {
        let first = self.next_index;
        self.launch_idle(source)?;
        if !self.groups.iter().flatten().any(Group::is_running) {
            self.tally.pause();
            return Ok(self.next_index > first);
        }
        let number = self.completions.1.recv()?;
        self.absorb(number)?;
        // The device has work while the caller deals with the outcomes.
        self.launch_idle(source)?;
        Ok(true)
    }

    /// The outcomes since this was last called, in the order in which the jobs ended.
    pub fn take_outcomes(&mut self) -> Vec<Outcome> {
        std::mem::take(&mut self.outcomes)
    }

    pub fn stats(&self) -> Stats {
        self.tally.stats()
    }

    fn launch_idle(&mut self, source: &mut Source) -> Result<()> {
        for number in 0..GROUPS {
            if !self.groups[number].as_ref().is_some_and(Group::is_running) {
                self.refill(number, source)?;
                self.launch(number)?;
            }
        }
        Ok(())
    }

    /// The job whose turn it is, and whether it was evicted.
    fn peek(&mut self, source: &mut Source) -> Option<(&Task, bool)> {
        let first = self.next_index;
        while self.evicted.is_empty() && self.fresh.is_none() && self.next_index < first + MAX_UNSEATED {
            let index = self.next_index;
            match source(&self.batch, index)?.map(|task| task.begin(&self.batch)) {
                Ok(Ok(task)) => self.fresh = Some(task),
                Ok(Err(outcome)) => self.report(*outcome),
                Err(error) => self.report(Outcome { index, ..Outcome::error(&error) }),
            }
            self.next_index += 1;
        }
        self.evicted.front().map(|task| (task, true)).or(self.fresh.as_ref().map(|task| (task, false)))
    }

    fn report(&mut self, outcome: Outcome) {
        self.tally.stats.jobs += 1;
        self.outcomes.push(outcome);
    }

    /// A job that does not fit holds up those behind it, so some group soon empties and is made
    /// anew for it.
    fn refill(&mut self, number: usize, source: &mut Source) -> Result<()> {
        let (mut place, size_is_known) = (None, self.tally.usual_pages().is_some());
        loop {
            if let Some(group) = &self.groups[number] {
                place = group.vacancy(place, group.shape.open_lanes(&self.batch, size_is_known));
                if place.is_none() {
                    return Ok(());
                }
            }
            let Some((task, evicted)) = self.peek(source) else { return Ok(()) };
            let needs = task.needs;
            match (&mut self.groups[number], place) {
                (Some(group), Some(place)) if group.shape.admits(needs, evicted) => {
                    group.seat(place, self.evicted.pop_front().or_else(|| self.fresh.take()));
                }
                (Some(group), _) if group.residents() > 0 => return Ok(()),
                _ => {
                    place = None;
                    self.reshape(number, needs, evicted)?;
                }
            }
        }
    }

    fn reshape(&mut self, number: usize, needs: [u64; 3], for_evicted: bool) -> Result<()> {
        self.groups[number] = None;
        let shape = if for_evicted {
            Shape::for_evicted(&self.batch, needs, self.evicted.len())
        } else {
            // The job in hand has been counted already.
            let left =
                self.expected_jobs.map(|jobs| (jobs as u64 + 1).saturating_sub(self.next_index) as usize);
            let idle_groups = self.groups.iter().filter(|group| group.is_none()).count();
            Shape::for_new(&self.batch, needs, self.tally.usual_pages().unwrap_or(0), left, idle_groups)
        };
        match Group::new(&self.batch, shape) {
            Ok(group) => self.groups[number] = Some(group),
            Err(error) => match self.evicted.pop_front() {
                Some(task) => self.report(task.end(&self.batch, Outcome::error(&error))),
                None => return Err(error),
            },
        }
        Ok(())
    }

    fn launch(&mut self, number: usize) -> Result<()> {
        let Some(group) = &mut self.groups[number] else { return Ok(()) };
        let interpret = self.batch.tuning.alternate_tiers && fastrand::bool();
        let Some(launch) = group.prepare(&self.batch, &self.pace, interpret)? else { return Ok(()) };
        self.tally.stats.launches += 1 + u64::from(launch.initialises);
        let queue = match &mut self.queues[number] {
            Some(queue) => queue,
            none => none.insert(self.batch.module.0.engine.0.device.queue()?),
        };
        let completed = self.completions.0.clone();
        queue
            .submit(launch, Box::new(move || _ = completed.send(number)))
            .context("cannot launch a kernel")?;
        self.tally.occupancy(self.groups.iter().flatten());
        Ok(())
    }

    fn absorb(&mut self, number: usize) -> Result<()> {
        let (Some(group), Some(queue)) = (&mut self.groups[number], &mut self.queues[number]) else {
            unreachable!("only a group that was launched completes")
        };
        let report = group.unpack(&self.batch, queue.collect()?);
        self.pace.adapt(&report);
        self.tally.launch(&report);
        let stopped = self.service.group(&self.batch, group, &report.places, &mut self.tally);
        group.grow(&self.batch, &mut **queue);
        self.tally.stats.evictions += stopped.evicted.len() as u64;
        self.evicted.extend(stopped.evicted);
        stopped.outcomes.into_iter().for_each(|outcome| self.report(outcome));
        Ok(())
    }

    /// The jobs that are on lanes.
    #[cfg(feature = "unstable")]
    pub fn residents(&mut self) -> impl Iterator<Item = &mut Task> {
        self.groups.iter_mut().flatten().flat_map(|group| group.tasks.iter_mut().flatten())
    }
}

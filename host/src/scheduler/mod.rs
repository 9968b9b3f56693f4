//! Streams jobs through the lanes of a device.
//!
//! Lanes form two groups, each with its own buffers and queue, so that the host services one
//! while the device runs the other. A group goes round: free lanes take jobs, a mailbox is packed
//! and launched, its completion wakes the scheduler, and each lane that stopped is serviced.

mod events;
mod group;
mod lobby;
mod mailbox;
mod pace;
mod service;
mod shape;
mod tally;
mod task;

pub(crate) use lobby::{Arrival, Source};
pub(crate) use task::{Call, Task};

use crate::device::Queue;
use crate::{Batch, Outcome, Stats, Status};
use anyhow::{Context, Result};
use events::{Event, Events};
use group::Group;
use lobby::Lobby;
use pace::Pace;
use service::Service;
use shape::Shape;
use std::time::Instant;
use tally::Tally;

const GROUPS: usize = 2;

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
    lobby: Lobby,
    expected_jobs: Option<usize>,
    events: Events,
    /// When a parked job that holds up another should give up its lane.
    next_clearing: Option<Instant>,
    pace: Pace,
    service: Service,
    tally: Tally,
    outcomes: Vec<Outcome>,
    halting: bool,
}

impl Scheduler {
    /// `expected_jobs` is the most that there will be, if that is known.
    pub fn new(batch: Batch, expected_jobs: Option<usize>) -> Self {
        let events = Events::new();
        Self {
            queues: Default::default(),
            groups: Default::default(),
            lobby: Lobby::default(),
            expected_jobs,
            next_clearing: None,
            pace: Pace::new(&batch),
            service: Service::new(events.parked.waker.clone()),
            events,
            tally: Tally::new(&batch),
            outcomes: Vec::new(),
            halting: false,
            batch,
        }
    }

    /// Waits for one event and deals with it. `false` means that there was nothing left to run.
    /// `idle` is called before a wait.
    pub fn advance(&mut self, source: &mut Source, idle: &mut dyn FnMut() -> Result<()>) -> Result<bool> {
        self.launch_idle(source)?;
        if !self.outcomes.is_empty() && !self.batch.warm {
            return Ok(true);
        }
        let running = self.groups.iter().flatten().any(Group::is_running);
        if !running && !self.lobby.pending && !self.service.has_parked() {
            self.tally.pause();
            return Ok(false);
        }
        let event = match self.events.poll() {
            Some(event) => Some(event),
            None => {
                idle()?;
                self.events.wait(self.service.next_wake().into_iter().chain(self.next_clearing).min())
            }
        };
        if let Some(Event::Completed(number)) = event {
            self.absorb(number)?;
        }
        self.lobby.pending &= !self.events.source.answer();
        if self.events.parked.answer() | self.service.next_wake().is_some_and(|due| due <= Instant::now()) {
            self.rouse();
        }
        // The device has work while the caller deals with the outcomes.
        self.launch_idle(source)?;
        Ok(true)
    }

    /// The outcomes since this was last called, in the order in which the jobs ended.
    pub fn take_outcomes(&mut self) -> impl Iterator<Item = Outcome> {
        self.outcomes.drain(..)
    }

    pub fn stats(&self) -> Stats {
        self.tally.stats()
    }

    fn launch_idle(&mut self, source: &mut Source) -> Result<()> {
        self.next_clearing = None;
        for number in 0..GROUPS {
            if !self.groups[number].as_ref().is_some_and(Group::is_running) {
                self.refill(number, source)?;
                for outcome in std::mem::take(&mut self.lobby.outcomes) {
                    self.report(outcome);
                }
                if self.halting {
                    self.cancel();
                    return Ok(());
                }
                self.launch(number)?;
            }
        }
        Ok(())
    }

    fn report(&mut self, outcome: Outcome) {
        self.halting |= self.batch.halt && !outcome.ok();
        self.lobby.exhausted |= self.halting;
        self.lobby.ended += u64::from(!self.batch.warm);
        self.tally.stats.jobs += 1;
        self.outcomes.push(outcome);
    }

    /// Ends every job that is not in a launch.
    fn cancel(&mut self) {
        let idle = self.groups.iter_mut().flatten().filter(|group| !group.is_running());
        let seated = idle.flat_map(|group| group.tasks.iter_mut().filter_map(Option::take));
        for mut task in seated.chain(self.lobby.close()).collect::<Vec<_>>() {
            let outcome = task.end(&self.batch, Outcome::limit(Status::Cancelled));
            self.report(outcome);
        }
        self.service.forget_parked();
    }

    /// A job that does not fit holds up those behind it, so some group soon empties and is made
    /// anew for it.
    fn refill(&mut self, number: usize, source: &mut Source) -> Result<()> {
        let (mut place, size_is_known) = (None, self.tally.usual_pages().is_some());
        while let Some((task, evicted)) = self.lobby.peek(&self.batch, source, &self.events.source.waker) {
            let needs = task.needs;
            if let Some(group) = &mut self.groups[number] {
                place = group.vacancy(place, group.shape.open_lanes(&self.batch, size_is_known));
                if let Some(place) = place.filter(|_| group.shape.admits(needs, evicted)) {
                    group.seat(place, self.lobby.pop());
                    continue;
                }
                if group.residents() > 0 {
                    if self.lobby.has_room(&self.batch) {
                        let next = group.clear_resting(&self.batch);
                        self.next_clearing = self.next_clearing.into_iter().chain(next).min();
                    }
                    return Ok(());
                }
            }
            place = None;
            self.reshape(number, needs, evicted)?;
        }
        Ok(())
    }

    fn reshape(&mut self, number: usize, needs: [u64; 3], for_evicted: bool) -> Result<()> {
        self.groups[number] = None;
        let shape = if for_evicted {
            Shape::for_evicted(&self.batch, needs, self.lobby.evicted.len())
        } else {
            // The job in hand has been counted already.
            let left = self.expected_jobs.map(|jobs| (jobs as u64 + 1).saturating_sub(self.lobby.taken));
            let jobs = left.unwrap_or(u64::MAX).clamp(1, self.batch.lanes) as usize;
            let idle_groups = self.groups.iter().filter(|group| group.is_none()).count();
            Shape::for_new(&self.batch, needs, self.tally.usual_pages().unwrap_or(0), Some(jobs), idle_groups)
        };
        match Group::new(&self.batch, shape) {
            Ok(group) => self.groups[number] = Some(group),
            Err(error) => match self.lobby.evicted.pop_front() {
                Some(mut task) => self.report(task.end(&self.batch, Outcome::error(&error))),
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
        let events = self.events.sender.clone();
        queue
            .submit(launch, Box::new(move || _ = events.send(Event::Completed(number))))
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
        stopped.evicted.into_iter().for_each(|task| self.lobby.admit(task));
        stopped.outcomes.into_iter().for_each(|outcome| self.report(outcome));
        Ok(())
    }

    /// Tries the call of each parked job again.
    fn rouse(&mut self) {
        self.service.forget_parked();
        let mut outcomes = Vec::new();
        let mut ends = |task: &mut Task| {
            let outcome = self.service.rouse(&self.batch, task, &mut self.tally);
            outcome.map(|outcome| outcomes.push(outcome)).is_some() && !self.batch.warm
        };
        for seat in self.groups.iter_mut().flatten().flat_map(|group| &mut group.tasks) {
            seat.take_if(|task| ends(task));
        }
        self.lobby.visit_resting(ends);
        outcomes.into_iter().for_each(|outcome| self.report(outcome));
    }

    /// Shows each instance to `visit`, which may give it work.
    #[cfg(feature = "unstable")]
    pub fn visit(&mut self, mut visit: impl FnMut(&mut Task)) {
        let seated = self.groups.iter_mut().flatten().flat_map(|group| group.tasks.iter_mut().flatten());
        seated.for_each(|task| visit(task));
        self.lobby.visit_resting(|task| {
            visit(task);
            false
        });
    }
}

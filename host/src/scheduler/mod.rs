//! Streams jobs through the lanes of a device.
//!
//! Lanes form two groups, each with its own buffers and queue, so that the host services one
//! while the device runs the other. A group goes round: free lanes take jobs, a mailbox is packed
//! and launched, its completion wakes the scheduler, and each lane that stopped is serviced.
//!
//! | Step | Where |
//! |---|---|
//! | A job (`task`) waits for a lane, and gets one | `lobby`, `seating` |
//! | A group is made, and grows | `group`, `shape`, `storage`, `capacity` |
//! | A launch is packed | `mailbox`, `orders`, `answers`, `pace` |
//! | It ends, and is unpacked | `events`, `manifest` |
//! | Its jobs are serviced | `crew`, `service`, `host_call`, `barrier`, `unwind` |
//! | A job waits, or changes lanes | `parking`, `snapshot`, `lockstep` |
//! | The run is observed | `tally`, `watch`, `profiler`, `call_log` |

mod answers;
mod barrier;
mod call_log;
mod capacity;
mod crew;
mod events;
mod group;
mod host_call;
mod lobby;
mod lockstep;
mod mailbox;
mod manifest;
mod orders;
mod pace;
mod parking;
mod profiler;
mod seating;
mod service;
mod shape;
mod snapshot;
mod storage;
mod tally;
mod task;
#[cfg(test)]
mod tests;
mod tuning;
mod unwind;
mod watch;

pub(crate) use capacity::capacity;
pub(crate) use lobby::{Arrival, Source};
pub(crate) use task::{Call, Task};
pub(crate) use tuning::Tuning;

use crate::device::{FAILED, Queue, SILENCE};
use crate::tiering::Contest;
use crate::verify::Verifier;
use crate::{Batch, Outcome, Stats, Status};
use answers::Answerer;
use anyhow::{Context, Result};
use barrier::Blocks;
use crew::Crew;
use events::{Event, Events};
use group::Group;
use lobby::Lobby;
use lockstep::Referee;
use mailbox::Terms;
use pace::Pace;
use service::{Service, Verdict};
use std::sync::Arc;
use std::time::Instant;
use tally::Tally;
use watch::Watch;

const GROUPS: usize = 2;

pub(crate) struct Scheduler {
    batch: Batch,
    queues: [Option<Box<dyn Queue>>; GROUPS],
    groups: [Option<Group>; GROUPS],
    lobby: Lobby,
    /// The most jobs that there will be, or `u64::MAX` if that is not known.
    expected_jobs: u64,
    /// The frames that a row of a paged group is expected to take.
    frames: u32,
    events: Events,
    /// `Some` while any job is parked, with the time at which the first is due, if any waits for a time.
    alarm: Option<Option<Instant>>,
    /// When a parked job that holds up another should give up its lane.
    next_clearing: Option<Instant>,
    /// When to ask whether a launch has failed without a word.
    next_check: Instant,
    pace: Pace,
    /// `None` where there is no choice between scalar and lockstep lanes.
    referee: Option<Referee>,
    answerer: Option<Answerer>,
    service: Service,
    crew: Crew,
    tally: Tally,
    watch: Watch,
    outcomes: Vec<Outcome>,
    /// Whether a job has failed under [`Batch::halt`].
    halting: bool,
}

impl Scheduler {
    /// `expected_jobs` is the most that there will be, if that is known.
    pub fn new(mut batch: Batch, expected_jobs: Option<usize>) -> Self {
        let events = Events::new();
        if !batch.warm {
            batch.lanes = capacity::lanes_in_flight(&batch);
        }
        let blocks = Blocks::new(&batch, events.parked.waker.clone()).map(Arc::new);
        Self {
            queues: Default::default(),
            groups: Default::default(),
            lobby: Lobby::new(blocks.clone()),
            expected_jobs: expected_jobs.map_or(u64::MAX, |jobs| jobs as u64),
            frames: shape::FIRST_FRAMES,
            alarm: None,
            answerer: Answerer::new(&batch),
            crew: Crew::default(),
            next_clearing: None,
            next_check: Instant::now() + SILENCE,
            pace: Pace::new(&batch),
            referee: Contest::new(&batch).map(Referee::new),
            service: Service::new(batch.clone(), events.parked.waker.clone(), blocks),
            events,
            tally: Tally::new(&batch),
            watch: Watch::new(&batch),
            outcomes: Vec::new(),
            halting: false,
            batch,
        }
    }

    /// Waits for one event and deals with it. `false` means that there was nothing left to run.
    /// `idle` is called before a wait.
    pub fn advance(&mut self, source: &mut Source, idle: &mut dyn FnMut() -> Result<()>) -> Result<bool> {
        self.tally.resume();
        self.launch_idle(source)?;
        if !self.outcomes.is_empty() && !self.batch.warm {
            return Ok(true);
        }
        let running = self.groups.iter().flatten().any(Group::is_running);
        if !running && !self.lobby.pending && self.alarm.is_none() {
            self.tally.pause();
            return Ok(false);
        }
        let event = match self.events.poll() {
            Some(event) => Some(event),
            None => {
                idle()?;
                let check = running.then_some(self.next_check);
                self.events
                    .wait([self.alarm.flatten(), self.next_clearing, check].into_iter().flatten().min())
            }
        };
        if let Some(Event::Completed(number, ended)) = event {
            self.absorb(number, ended)?;
        }
        if running && self.next_check <= Instant::now() {
            self.next_check = Instant::now() + SILENCE;
            self.queues.iter().flatten().try_for_each(|queue| queue.check()).context(FAILED)?;
        }
        self.lobby.pending &= !self.events.source.answer();
        self.attend_to_parked();
        // The device has work while the caller deals with the outcomes.
        self.launch_idle(source)?;
        Ok(true)
    }

    /// The outcomes since this was last called, in the order in which the jobs ended.
    pub fn take_outcomes(&mut self) -> impl Iterator<Item = Outcome> {
        self.outcomes.drain(..)
    }

    /// Runs again the jobs that have ended with tapes, before their outcomes are taken.
    pub fn verify(&mut self, verifier: &mut Verifier) -> Result<()> {
        self.halting |= verifier.verify(&self.batch, &mut self.outcomes)? && self.batch.halt;
        self.lobby.exhausted |= self.halting;
        Ok(())
    }

    pub fn stats(&self) -> Stats {
        Stats { host_seconds: self.crew.seconds, ..self.tally.stats() }
    }

    /// Leaves the builds so far out of the statistics.
    pub fn forget_builds(&mut self) {
        self.tally.forget_builds();
    }

    /// The statistics since this was last called.
    pub fn take_stats(&mut self) -> Stats {
        let stats = self.stats();
        self.tally.restart();
        self.crew.seconds = 0.0;
        stats
    }

    /// Refills and launches each group that is not running.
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

    /// Accounts for a job that has ended, and keeps its outcome for [`Scheduler::take_outcomes`].
    fn report(&mut self, outcome: Outcome) {
        self.halting |= self.batch.halt && !outcome.ok();
        self.lobby.exhausted |= self.halting;
        self.lobby.blocks.iter().for_each(|blocks| blocks.leave(&outcome));
        self.lobby.ended += u64::from(!self.batch.warm);
        self.tally.stats.jobs += u64::from(!self.batch.warm || outcome.fuel > 0);
        self.outcomes.push(outcome);
    }

    /// Ends every job that is not in a launch.
    fn cancel(&mut self) {
        let idle = self.groups.iter_mut().flatten().filter(|group| !group.is_running());
        let seated = idle.flat_map(|group| group.tasks.iter_mut().filter_map(Option::take));
        for mut task in seated.chain(self.lobby.close()).collect::<Vec<_>>() {
            let outcome = task.cancel(&self.batch);
            self.report(outcome);
        }
        self.alarm = None;
    }

    fn launch(&mut self, number: usize) -> Result<()> {
        let Some(group) = &mut self.groups[number] else { return Ok(()) };
        let usual_window = self.tally.habits.unwrap_or_default().window();
        let sampling = self.watch.profiler.as_ref().map(|profiler| profiler.sampling());
        let terms = Terms { batch: &self.batch, answerer: self.answerer.as_ref(), usual_window, sampling };
        let Some(launch) = group.prepare(terms, &self.pace)? else { return Ok(()) };
        self.tally.stats.launches += 1 + u64::from(launch.initialises);
        let queue = match &mut self.queues[number] {
            Some(queue) => queue,
            none => none.insert(self.batch.engine().take_queue()?),
        };
        let events = self.events.sender.clone();
        self.watch.submitted[number] = Instant::now();
        self.referee.iter_mut().for_each(|referee| referee.launch(number));
        queue
            .submit(launch, Box::new(move || _ = events.send(Event::Completed(number, Instant::now()))))
            .context("cannot launch a kernel")?;
        self.tally.occupancy(self.groups.iter().flatten());
        Ok(())
    }

    /// Takes in a launch that has ended, and services the jobs that were in it.
    fn absorb(&mut self, number: usize, ended: Instant) -> Result<()> {
        let (Some(mut group), Some(mut queue)) = (self.groups[number].take(), self.queues[number].take())
        else {
            unreachable!("only a group that was launched completes")
        };
        let report = group.unpack(&self.batch, self.tally.habits, queue.collect().context(FAILED)?);
        self.pace.adapt(&report);
        self.tally.launch(&report, group.shape().target);
        self.watch.launch(&self.batch, (number, &mut group), &report, ended);
        for (place, verdict) in self.crew.service(&self.batch, &self.service, &mut group, &mut *queue) {
            let seat = &mut group.tasks[place];
            self.tally.stats.hypercalls += u64::from(matches!(verdict, Verdict::Serviced));
            if let Some(task) = seat.take_if(|_| matches!(verdict, Verdict::Left)) {
                self.tally.stats.evictions += 1;
                // It may have missed the bell, or its alarm, while it was leaving.
                if task.parked.as_ref().is_some_and(|parked| parked.listens) {
                    self.events.parked.waker.wake_by_ref();
                }
                self.follow(&task, verdict);
                self.lobby.admit(task);
            } else {
                seat.take_if(|task| self.follow(task, verdict));
            }
        }
        self.watch.service(&self.batch, (number, &mut group), &report, &self.service);
        group.grow(&self.batch, &mut *queue);
        self.judge(number, &mut group, &report, ended);
        (self.groups[number], self.queues[number]) = (Some(group), Some(queue));
        Ok(())
    }

    /// Acts on a verdict, and says whether the task is finished with.
    fn follow(&mut self, task: &Task, verdict: Verdict) -> bool {
        if let Verdict::Ended(outcome) = verdict {
            if outcome.status == Status::Exit && outcome.fuel > 0 {
                self.tally.job_exited(task.lane.pages, &outcome);
            }
            self.report(outcome);
            return !self.batch.warm;
        }
        if task.parked.is_some() && !task.is_leaving() {
            self.set_alarm(task);
        }
        false
    }

    /// Shows each instance to `visit`, which may give it work.
    pub fn visit(&mut self, mut visit: impl FnMut(&mut Task)) {
        self.sift(|_, task| {
            visit(task);
            false
        });
    }

    /// Shows each job that is seated or resting to `is_finished`, and drops those that are.
    fn sift(&mut self, mut is_finished: impl FnMut(&mut Self, &mut Task) -> bool) {
        let mut groups = std::mem::take(&mut self.groups);
        for seat in groups.iter_mut().flatten().flat_map(|group| &mut group.tasks) {
            seat.take_if(|task| is_finished(self, task));
        }
        self.groups = groups;
        for mut task in self.lobby.take_resting() {
            if !is_finished(self, &mut task) {
                self.lobby.admit(task);
            }
        }
    }
}

impl Drop for Scheduler {
    /// Idle queues go back to the engine. Dropping the others waits for their launches.
    fn drop(&mut self) {
        self.tally.end_run();
        self.referee.iter().for_each(|referee| referee.contest.end_run(self.known_jobs()));
        for (queue, group) in self.queues.iter_mut().zip(&self.groups) {
            let is_running = group.as_ref().is_some_and(Group::is_running);
            queue
                .take()
                .filter(|_| !is_running)
                .into_iter()
                .for_each(|queue| self.batch.engine().keep_queue(queue));
        }
    }
}

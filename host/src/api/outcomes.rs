//! A running batch, seen as the stream of its outcomes.

use super::Batch;
use crate::inspect::Verifier;
use crate::model::{Job, Outcome, Profile, Stats};
use crate::schedule::{Reorder, Scheduler};
use crate::service::Attachments;
use anyhow::Result;
use std::cmp::Reverse;
use std::fmt;
use std::task::{Poll, Waker};

type Jobs<'a> = Box<dyn FnMut(&Waker) -> Poll<Option<Job>> + 'a>;
type Observer<'a> = Box<dyn FnMut(&mut Outcome) -> Result<()> + 'a>;

/// While many outcomes are ready, the scheduler gets a turn after each so many of them.
const OUTCOMES_PER_POLL: u64 = 1024;

/// The outcomes of a batch, in the order of its jobs unless it is [`Batch::unordered`].
///
/// A job that fails gives an `Ok` outcome that says so. An `Err` means that the host or the device
/// failed, and is the last item. Outcomes whose turn had not come by then reach only [`Outcomes::on_finish`].
#[must_use = "jobs run only while their outcomes are read"]
pub struct Outcomes<'a> {
    /// `None` if no job can run.
    run: Option<Run>,
    callbacks: Callbacks<'a>,
    /// Given once the outcomes that were ready before it have been.
    failure: Option<anyhow::Error>,
    /// Whether no more jobs will end, and whether no more outcomes will be given either.
    has_ended: bool,
    is_broken: bool,
}

/// The caller's code.
struct Callbacks<'a> {
    jobs: Jobs<'a>,
    observer: Option<Observer<'a>>,
    idle: Box<dyn FnMut() -> Result<()> + 'a>,
    notify: Box<dyn FnMut(String) + 'a>,
}

struct Run {
    scheduler: Scheduler,
    verifier: Verifier,
    /// Jobs that have ended with their output on disk, last first. Memory may hold only one at a time.
    on_disk: Vec<(Outcome, Attachments)>,
    reorder: Reorder,
}

impl<'a> Outcomes<'a> {
    pub(super) fn new(batch: Batch, jobs: Jobs<'a>, expected: Option<usize>) -> Self {
        let run = batch.entry().map(|entry| {
            let scheduler = batch.into_scheduler(entry, expected);
            let reorder = Reorder::new(scheduler.shared.memory.clone(), scheduler.shared.spec.unordered);
            Run { scheduler, verifier: Verifier::default(), on_disk: Vec::new(), reorder }
        });
        let (run, failure) = run.map_or_else(|error| (None, Some(error)), |run| (Some(run), None));
        let callbacks = Callbacks { jobs, observer: None, idle: Box::new(|| Ok(())), notify: Box::new(drop) };
        Self { run, callbacks, failure, has_ended: false, is_broken: false }
    }

    /// Shows each outcome to `observer` as soon as its job ends, ahead of its turn.
    /// An error from the observer ends the batch.
    pub fn on_finish(self, mut observer: impl FnMut(&Outcome) -> Result<()> + 'a) -> Self {
        self.on_finish_mut(move |outcome| observer(outcome))
    }

    /// In place of [`Outcomes::on_finish`], for an observer that changes outcomes. Output that it has dealt
    /// with and takes away need not wait for its turn in memory or on disk.
    pub fn on_finish_mut(mut self, observer: impl FnMut(&mut Outcome) -> Result<()> + 'a) -> Self {
        self.callbacks.observer = Some(Box::new(observer));
        self
    }

    /// Calls `idle` before each wait for the device or the source of jobs, which is the time to
    /// flush what has been buffered. An error from it ends the batch.
    pub fn on_idle(mut self, idle: impl FnMut() -> Result<()> + 'a) -> Self {
        self.callbacks.idle = Box::new(idle);
        self
    }

    /// Gives `notify` each line that the user should read about a shared start: that it drew random bytes, or failed.
    pub fn on_notice(mut self, notify: impl FnMut(String) + 'a) -> Self {
        self.callbacks.notify = Box::new(notify);
        self
    }

    /// Where the time has gone so far.
    pub fn stats(&self) -> Stats {
        let stats = |run: &Run| Stats { verified: run.verifier.verified, ..run.scheduler.stats() };
        self.run.as_ref().map(stats).unwrap_or_default()
    }

    /// Where the work has gone so far, under [`Batch::profile`].
    pub fn profile(&self) -> Option<Profile> {
        self.run.as_ref()?.scheduler.profile()
    }

    /// Does one step towards the next outcome. `false` if there is nothing left to do.
    fn step(&mut self) -> bool {
        let Some(run) = &mut self.run else { return false };
        let Callbacks { jobs, observer, idle, notify } = &mut self.callbacks;
        let unread = run.reorder.ready_count();
        let has_more = if unread > 0 {
            let polled = run.scheduler.poll(jobs, unread);
            run.take_ended(observer).and(polled).map(|()| true)
        } else if let Some((outcome, attachments)) = run.on_disk.pop() {
            let mut outcomes = vec![attachments.complete(outcome)];
            let kept = observe(outcomes.iter_mut(), observer).and_then(|()| run.reorder.push_all(outcomes));
            kept.inspect_err(|_| run.on_disk.clear()).map(|()| true)
        } else if self.has_ended {
            return false;
        } else {
            let advanced = run.scheduler.advance(jobs, idle);
            run.scheduler.notices.drain(..).for_each(notify);
            run.take_ended(observer).and(advanced)
        };
        if !matches!(has_more, Ok(true)) && !std::mem::replace(&mut self.has_ended, true) {
            self.failure = run.scheduler.end_observers().err();
        }
        self.failure = has_more.err().or(self.failure.take());
        true
    }
}

impl Run {
    /// Takes the jobs that have ended from the scheduler.
    fn take_ended(&mut self, observer: &mut Option<Observer>) -> Result<()> {
        let mut ended = std::mem::take(&mut self.scheduler.ended);
        if self.verifier.verify(&self.scheduler.shared, &mut ended.with_attachments)? {
            self.scheduler.halt_if_asked();
        }
        let in_memory =
            ended.with_attachments.extract_if(.., |(_, attachments)| attachments.output.is_none());
        ended.outcomes.push(in_memory.map(|(outcome, _)| outcome).collect());
        // The observer is shown them all, even if there is no room for them to wait in.
        observe(ended.outcomes.iter_mut().flatten(), observer).inspect_err(|_| self.on_disk.clear())?;
        if !ended.with_attachments.is_empty() {
            self.on_disk.append(&mut ended.with_attachments);
            self.on_disk.sort_unstable_by_key(|(outcome, _)| Reverse(outcome.position));
        }
        ended.outcomes.into_iter().try_for_each(|outcomes| self.reorder.push_all(outcomes))
    }
}

fn observe<'o>(
    mut outcomes: impl Iterator<Item = &'o mut Outcome>,
    observer: &mut Option<Observer>,
) -> Result<()> {
    observer.as_mut().map_or(Ok(()), |observer| outcomes.try_for_each(observer))
}

impl Iterator for Outcomes<'_> {
    type Item = Result<Outcome>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.is_broken {
            let unread = self.run.as_ref().map_or(0, |run| run.reorder.ready_count());
            if unread > OUTCOMES_PER_POLL && unread.is_multiple_of(OUTCOMES_PER_POLL) && !self.has_ended {
                self.step();
            }
            if let Some(outcome) = self.run.as_mut().and_then(|run| run.reorder.pop()) {
                self.is_broken = outcome.is_err();
                return Some(outcome);
            }
            if !self.step() {
                return self.failure.take().map(Err);
            }
        }
        None
    }
}

impl fmt::Debug for Outcomes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Outcomes").field("stats", &self.stats()).finish_non_exhaustive()
    }
}

//! A running batch, seen as the stream of its outcomes.

use crate::entry::Entry;
use crate::reorder::Reorder;
use crate::scheduler::Scheduler;
use crate::verify::Verifier;
use crate::{Batch, Job, Outcome, Profile, Stats};
use anyhow::Result;
use std::fmt;
use std::task::{Poll, Waker};

type Jobs<'a> = Box<dyn FnMut(&Waker) -> Poll<Option<Job>> + 'a>;
type Observer<'a> = Box<dyn FnMut(&Outcome) -> Result<()> + 'a>;

/// The outcomes of a batch, in the order of its jobs unless it is [`Batch::unordered`].
///
/// A job that fails gives an `Ok` outcome that says so. An `Err` means that the host or the device
/// failed, and is the last item. Outcomes whose turn had not come by then reach only [`Outcomes::on_finish`].
#[must_use = "jobs run only while their outcomes are read"]
pub struct Outcomes<'a> {
    scheduler: Scheduler,
    jobs: Jobs<'a>,
    /// `None` if no job can run.
    entry: Option<Entry>,
    verifier: Verifier,
    reorder: Reorder,
    observer: Option<Observer<'a>>,
    idle: Box<dyn FnMut() -> Result<()> + 'a>,
    /// Given once the outcomes that were ready before it have been.
    failure: Option<anyhow::Error>,
    ended: bool,
}

impl<'a> Outcomes<'a> {
    pub(crate) fn new(batch: Batch, jobs: Jobs<'a>, expected: Option<usize>) -> Self {
        let failure = batch.check().err();
        Self {
            entry: Entry::new(&batch).ok(),
            verifier: Verifier::default(),
            reorder: Reorder::new(batch.unordered),
            scheduler: Scheduler::new(batch, expected),
            jobs,
            idle: Box::new(|| Ok(())),
            observer: None,
            ended: failure.is_some(),
            failure,
        }
    }

    /// Shows each outcome to `observer` as soon as its job ends, ahead of its turn.
    /// An error from the observer ends the batch.
    pub fn on_finish(self, observer: impl FnMut(&Outcome) -> Result<()> + 'a) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Calls `idle` before each wait for the device or the source of jobs, which is the time to
    /// flush what has been buffered. An error from it ends the batch.
    pub fn on_idle(self, idle: impl FnMut() -> Result<()> + 'a) -> Self {
        Self { idle: Box::new(idle), ..self }
    }

    /// Where the time has gone so far.
    pub fn stats(&self) -> Stats {
        Stats { verified: self.verifier.verified, ..self.scheduler.stats() }
    }

    /// Where the work has gone so far, under [`Batch::profile`].
    pub fn profile(&self) -> Option<Profile> {
        self.scheduler.profile()
    }

    fn advance(&mut self) -> Result<bool> {
        let mut source = |batch: &Batch, position, waker: &Waker| {
            (self.jobs)(waker).map(|job| Some(self.entry.as_ref()?.arrival(batch, position, job?)))
        };
        let more = self.scheduler.advance(&mut source, &mut self.idle);
        self.scheduler.verify(&mut self.verifier)?;
        let mut kept = Ok(());
        for outcome in self.scheduler.take_outcomes() {
            if let Some(observer) = &mut self.observer {
                observer(&outcome)?;
            }
            // The observer is still shown the rest.
            kept = kept.and_then(|()| self.reorder.push(outcome));
        }
        kept?;
        match more {
            Ok(true) => more,
            _ => self.scheduler.close_timeline().and(more),
        }
    }
}

impl Iterator for Outcomes<'_> {
    type Item = Result<Outcome>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.reorder.pop() {
                Some(Err(error)) => {
                    (self.reorder, self.failure, self.ended) = (Reorder::new(false), None, true);
                    return Some(Err(error));
                }
                Some(outcome) => return Some(outcome),
                None if self.ended => return self.failure.take().map(Err),
                None => match self.advance() {
                    Ok(more) => self.ended = !more,
                    Err(error) => (self.failure, self.ended) = (Some(error), true),
                },
            }
        }
    }
}

impl fmt::Debug for Outcomes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Outcomes").field("stats", &self.stats()).finish_non_exhaustive()
    }
}

//! A running batch, seen as the stream of its outcomes.

use crate::reorder::Reorder;
use crate::scheduler::Scheduler;
use crate::{Batch, Job, Outcome, Stats};
use anyhow::Result;
use std::fmt;

type Observer<'a> = Box<dyn FnMut(&Outcome) -> Result<()> + 'a>;

/// The outcomes of a batch, in the order of its jobs.
///
/// A job that fails gives an `Ok` outcome that says so. An `Err` means that the host or the device
/// failed, and is the last item.
#[must_use = "jobs run only while their outcomes are read"]
pub struct Outcomes<'a> {
    scheduler: Scheduler,
    jobs: std::iter::Fuse<Box<dyn Iterator<Item = Job> + 'a>>,
    reorder: Reorder,
    observer: Option<Observer<'a>>,
    /// Given once the outcomes that were ready before it have been.
    failure: Option<anyhow::Error>,
    ended: bool,
}

impl<'a> Outcomes<'a> {
    pub(crate) fn new(batch: Batch, jobs: Box<dyn Iterator<Item = Job> + 'a>) -> Self {
        let failure = batch.check().err();
        let scheduler = Scheduler::new(batch, jobs.size_hint().1);
        Self {
            scheduler,
            jobs: jobs.fuse(),
            reorder: Reorder::default(),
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

    /// Where the time has gone so far.
    pub fn stats(&self) -> Stats {
        self.scheduler.stats()
    }

    fn advance(&mut self) -> Result<bool> {
        let more = self.scheduler.advance(&mut |batch, index| Some(batch.task(index, self.jobs.next()?)));
        for outcome in self.scheduler.take_outcomes() {
            if let Some(observer) = &mut self.observer {
                observer(&outcome)?;
            }
            self.reorder.push(outcome)?;
        }
        more
    }
}

impl Iterator for Outcomes<'_> {
    type Item = Result<Outcome>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.reorder.pop() {
                Some(Err(error)) => {
                    (self.reorder, self.ended) = (Reorder::default(), true);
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

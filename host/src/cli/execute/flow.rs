//! A batch while it runs: plans become the library's jobs, and its outcomes go to the sink.
//!
//! The library calls back for the next job, at each job's end, and before each wait. Those calls
//! come on one thread and never overlap, so they share their state through cells.

use super::companions::Companions;
use crate::cli::args::Options;
use crate::cli::lock;
use crate::cli::output::Sink;
use crate::cli::plan::{Feed, Numbering};
use crate::cli::results::Ending;
use crate::cli::terminal::say;
use anyhow::Result;
use gpuwasm::{Batch, Job, Outcome, Profile, Stats, Status};
use std::cell::{Cell, RefCell};
use std::sync::Mutex;
use std::task::{Poll, Waker, ready};

pub struct Flow<'a> {
    sink: &'a Mutex<Sink>,
    feed: RefCell<Feed>,
    blank: Job,
    numbering: Numbering,
    companions: RefCell<Option<Companions>>,
    /// The next job and its index, or the end, while the companions that come before it are given.
    held: Cell<Option<Option<(Job, u64)>>>,
    /// Whether a companion's failure is told. Under `--resume` its own row has told of it already.
    reports_companions: bool,
    halts: bool,
    /// How the source ended, if it has. The jobs before a bad line still run to their ends.
    end: Cell<Option<Result<()>>>,
    /// What went wrong in the sink while the library asked for a job, when it could not be told.
    trouble: Cell<Option<anyhow::Error>>,
}

impl<'a> Flow<'a> {
    pub fn new(
        options: &Options,
        sink: &'a Mutex<Sink>,
        feed: Feed,
        blank: Job,
        numbering: Numbering,
        companions: Option<Companions>,
    ) -> Self {
        Self {
            sink,
            feed: RefCell::new(feed),
            blank,
            numbering,
            companions: RefCell::new(companions),
            held: Cell::new(None),
            reports_companions: options.only.is_some(),
            halts: options.halt,
            end: Cell::new(None),
            trouble: Cell::new(None),
        }
    }

    /// How the source ended, or `None` if the batch stopped before its end.
    pub fn take_end(&self) -> Option<Result<()>> {
        self.end.take()
    }

    pub fn run(&self, batch: Batch, expected: Option<usize>) -> Result<(Stats, Option<Profile>)> {
        let is_ordered = lock(self.sink).is_ordered();
        let check = || self.trouble.take().map_or(Ok(()), Err);
        let next = |waker: &Waker| {
            self.next_job(waker).map(|job| job.map_err(|error| self.trouble.set(Some(error))).unwrap_or(None))
        };
        let mut outcomes = (batch.unordered(!is_ordered).run_polled(next, expected))
            .on_finish_mut(|outcome| self.finish(outcome))
            .on_notice(say)
            .on_idle(|| check().and_then(|()| lock(self.sink).flush()));
        for outcome in &mut outcomes {
            let outcome = outcome?;
            if is_ordered && !self.is_companion(&outcome) {
                lock(self.sink).print(&outcome)?;
            }
        }
        check().map(|()| (outcomes.stats(), outcomes.profile()))
    }

    fn is_companion(&self, outcome: &Outcome) -> bool {
        self.companions.borrow().as_ref().is_some_and(|companions| companions.include(outcome.index))
    }

    fn finish(&self, outcome: &mut Outcome) -> Result<()> {
        let sink = &mut *lock(self.sink);
        if !self.is_companion(outcome) {
            return sink.finish(outcome);
        }
        sink.end_recording(outcome.index)?;
        if self.reports_companions && outcome.status != Status::Cancelled {
            sink.failures.add(outcome.index, &Ending::new(outcome, false));
        }
        Ok(())
    }

    fn next_job(&self, waker: &Waker) -> Poll<Result<Option<Job>>> {
        let mut next = match self.held.take() {
            Some(next) => next,
            None => ready!(self.next_planned(waker))?,
        };
        let wanted = next.as_ref().map(|&(_, index)| index);
        if let Some(companion) = self.companions.borrow_mut().as_mut().and_then(|all| all.before(wanted)) {
            self.held.set(Some(next.replace(companion)));
        }
        Poll::Ready(Ok(next.map(|(job, index)| self.numbering.apply(job, index))))
    }

    fn next_planned(&self, waker: &Waker) -> Poll<Result<Option<(Job, u64)>>> {
        loop {
            let plan = ready!(self.feed.borrow_mut().poll(waker));
            let sink = &mut *lock(self.sink);
            let mut plan = match plan {
                // The library cannot halt at a file that could not be written, since it never hears of it.
                _ if self.halts && sink.has_lost_output => return Poll::Ready(Ok(None)),
                Some(Ok(plan)) => plan,
                end => {
                    self.end.set(Some(end.transpose().map(drop)));
                    sink.counts.total = Some(sink.counts.admitted);
                    return Poll::Ready(Ok(None));
                }
            };
            if sink.admit(&plan)? {
                let job = (plan.job(self.blank.clone(), sink.has_rows), plan.index);
                sink.start(plan);
                return Poll::Ready(Ok(Some(job)));
            }
        }
    }
}

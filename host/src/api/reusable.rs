//! A batch that runs in several parts.

use super::{Batch, Outcomes};
use crate::model::Job;
use std::sync::Arc;
use std::task::{Poll, Waker};

/// From [`Batch::reusable`]. The first run that has a job runs the shared start, and the others begin from that.
#[derive(Clone, Debug)]
pub struct ReusableBatch(Batch);

impl ReusableBatch {
    pub(super) fn new(mut batch: Batch) -> Self {
        batch.kept_start = Some(Arc::default());
        Self(batch)
    }

    /// As [`Batch::run`].
    pub fn run<'a>(&self, jobs: impl IntoIterator<Item = Job, IntoIter: 'a>) -> Outcomes<'a> {
        self.0.clone().run(jobs)
    }

    /// As [`Batch::run_polled`].
    pub fn run_polled<'a>(
        &self,
        jobs: impl FnMut(&Waker) -> Poll<Option<Job>> + 'a,
        expected: Option<usize>,
    ) -> Outcomes<'a> {
        self.0.clone().run_polled(jobs, expected)
    }
}

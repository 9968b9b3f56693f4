//! Services a group's jobs: on the engine's threads where that takes long enough to pay.

use super::group::Group;
use super::service::{Service, Verdict};
use super::task::Task;
use crate::device::Queue;
use crate::{Batch, lock};
use rayon::prelude::*;
use std::sync::Mutex;
use std::time::Instant;

/// Handing work to other threads costs about a tenth of this.
const WORTH_SHARING_SECONDS: f64 = 500e-6;

#[derive(Default)]
pub(super) struct Crew {
    /// What servicing a job has lately taken one thread.
    seconds_per_job: f64,
    /// The time that all rounds have taken.
    pub seconds: f64,
}

impl Crew {
    /// The place of each job that was due, and what has become of it.
    pub fn service(
        &mut self,
        batch: &Batch,
        service: &Service,
        group: &mut Group,
        queue: &mut dyn Queue,
    ) -> Vec<(usize, Verdict)> {
        let (started, home, queue) = (Instant::now(), &group.home, Mutex::new(queue));
        let seated = group
            .tasks
            .iter_mut()
            .enumerate()
            .filter_map(|(place, task)| Some((place, task.as_deref_mut()?)));
        let due: Vec<_> = seated.filter(|(_, task)| task.is_due).collect();
        let serve = |(place, task): (usize, &mut Task)| {
            task.is_due = false;
            (place, service.task(task, &|range| home.read(batch, *lock(&queue), place, range)))
        };
        let jobs = due.len() as f64;
        let is_long = due.len() > 1 && jobs * self.seconds_per_job > WORTH_SHARING_SECONDS;
        let (verdicts, threads) = match is_long.then(|| batch.engine().thread_pool()).flatten() {
            Some(pool) => {
                (pool.install(|| due.into_par_iter().map(serve).collect()), pool.current_num_threads())
            }
            None => (due.into_iter().map(serve).collect(), 1),
        };
        let seconds = started.elapsed().as_secs_f64();
        self.seconds += seconds;
        self.seconds_per_job =
            (self.seconds_per_job + seconds * jobs.min(threads as f64) / jobs.max(1.0)) / 2.0;
        verdicts
    }
}

//! Wakes parked jobs: those whose hypercall cannot finish yet, such as a sleep or a read of a pipe.
//!
//! None has a timer or a waker of its own. One alarm is set for the earliest that is due, and one bell
//! rings for all that wait for anything else. Either starts a pass that tries their calls again.

use super::Scheduler;
use super::service::Verdict;
use super::task::Task;
use std::time::{Duration, Instant};

/// After a pass over the parked jobs, sleepers wait this many times as long as it took. So a few
/// wake on time, and thousands wake in batches.
const PAUSE_PER_PASS: u32 = 8;

impl Scheduler {
    /// Has the alarm cover a job that is parked.
    pub(super) fn set_alarm(&mut self, task: &Task) {
        self.alarm = Some(self.alarm.flatten().into_iter().chain(self.due(task)).min());
    }

    /// Rouses parked jobs if the bell has rung or the alarm is due.
    pub(super) fn attend_to_parked(&mut self) {
        let has_rung = self.events.parked.answer();
        if has_rung || self.alarm.flatten().is_some_and(|due| due <= Instant::now()) {
            self.rouse(has_rung);
        }
    }

    /// When a parked job's sleep ends, or its time runs out.
    fn due(&self, task: &Task) -> Option<Instant> {
        let parked = task.parked.as_ref()?;
        let left =
            self.batch.timeout.map(|timeout| timeout.saturating_sub(Duration::from_secs_f64(task.seconds)));
        let late = parked.counted.zip(left).and_then(|(counted, left)| counted.checked_add(left));
        parked.until.into_iter().chain(late).min()
    }

    /// Tries again the call of each parked job that is due, or that the bell may be for.
    fn rouse(&mut self, has_rung: bool) {
        let now = Instant::now();
        self.alarm = None;
        self.sift(|scheduler, task| {
            let is_called = has_rung && task.parked.as_ref().is_some_and(|parked| parked.listens);
            let may_go_on = is_called || scheduler.due(task).is_some_and(|due| due <= now);
            let verdict = if may_go_on { scheduler.service.rouse(task) } else { Verdict::Stays };
            scheduler.follow(task, verdict)
        });
        let earliest = now + now.elapsed() * PAUSE_PER_PASS;
        self.alarm.iter_mut().flatten().for_each(|due| *due = earliest.max(*due));
    }
}

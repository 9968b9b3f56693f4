//! Wakes parked jobs: those whose hypercall cannot finish yet, such as a sleep or a read of a pipe.
//!
//! None has a timer or a waker of its own. One alarm is set for the earliest that is due, and one notifier
//! serves all that wait for anything else. Either starts a pass that tries their calls again.

use super::Scheduler;
use super::verdicts::Verdicts;
use crate::service::{Task, Verdict};
use crate::spec::RunSpec;
use anyhow::Result;
use std::time::{Duration, Instant};

/// After a pass over the parked jobs, sleepers wait this many times as long as it took. So a few
/// wake on time, and thousands wake in batches.
const PAUSE_PER_PASS: u32 = 8;

/// What parked jobs wait for. A variant that comes earlier covers those after it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    /// The first of them is due then.
    At(Instant),
    /// None waits for a time.
    OnNotification,
    /// No job is parked.
    #[default]
    Off,
}

impl Alarm {
    /// It is due when the job's sleep ends, or its time runs out.
    pub fn of(spec: &RunSpec, task: &Task) -> Self {
        let Some(parked) = &task.parked else { return Self::Off };
        let left = spec.timeout.map(|timeout| timeout.saturating_sub(Duration::from_secs_f64(task.seconds)));
        let timed_out = parked.counted.zip(left).and_then(|(counted, left)| counted.checked_add(left));
        parked.until.into_iter().chain(timed_out).min().map_or(Self::OnNotification, Self::At)
    }

    /// One that covers both.
    pub fn with(self, other: Self) -> Self {
        self.min(other)
    }

    pub fn time(self) -> Option<Instant> {
        if let Self::At(time) = self { Some(time) } else { None }
    }
}

impl Scheduler {
    /// Tries again the call of each parked job that is due, or that a notification may be for.
    pub(super) fn attend_to_parked(&mut self) -> Result<()> {
        let (is_notified, now) = (self.events.parked.take_notification(), Instant::now());
        if !is_notified && self.alarm > Alarm::At(now) {
            return Ok(());
        }
        let mut verdicts = Verdicts::default();
        self.visit_resting(|shared, slot| {
            let Some(task) = slot else { return };
            let is_called = is_notified && task.parked.as_ref().is_some_and(|parked| parked.listens);
            let may_go_on =
                is_called || shared.spec.is_cancelled() || Alarm::of(&shared.spec, task) <= Alarm::At(now);
            let verdict = if may_go_on { shared.service.retry(task) } else { Verdict::Stays };
            // Its hypercall was counted when it was first made.
            let verdict = if matches!(verdict, Verdict::Serviced) { Verdict::Stays } else { verdict };
            verdicts.add(&shared.spec, slot, verdict);
        });
        if let Alarm::At(due) = &mut verdicts.alarm {
            *due = (now + now.elapsed() * PAUSE_PER_PASS).max(*due);
        }
        self.alarm = Alarm::Off;
        self.take_in(verdicts)
    }
}

//! The scheduler's side of the [`Contest`]: which groups run in lockstep, and when jobs leave them.

use super::group::Group;
use super::manifest::Report;
use super::{GROUPS, Scheduler};
use crate::tiering::Contest;
use std::time::Instant;

/// Jobs move to scalar lanes after this many launches in a row in which they would have done better there.
const PATIENCE: u32 = 8;
/// A move costs a copy of each job's memory, so they must do this much better.
const MARGIN: f64 = 1.5;

pub(super) struct Referee {
    pub contest: Contest,
    /// Whether new jobs go to lockstep groups.
    pub prefers_lockstep: bool,
    /// By group: when its launch began, and how many launches in a row it has done badly.
    launched: [Instant; GROUPS],
    poor: [u32; GROUPS],
    last_completion: Instant,
}

impl Referee {
    pub fn new(contest: Contest) -> Self {
        let now = Instant::now();
        Self {
            contest,
            prefers_lockstep: false,
            launched: [now; GROUPS],
            poor: [0; GROUPS],
            last_completion: now,
        }
    }

    pub fn launch(&mut self, number: usize) {
        self.launched[number] = Instant::now();
    }
}

impl Scheduler {
    /// How many jobs are known to share the lanes.
    pub(super) fn known_jobs(&self) -> u64 {
        Some(self.expected_jobs)
            .filter(|&jobs| jobs < u64::MAX)
            .unwrap_or(self.lobby.taken)
            .min(self.batch.lanes)
    }

    /// Asks where the next jobs should run, and says whether a group that is of the other kind
    /// should stop taking them. One does so at a time, so that a slow job holds nobody up.
    pub(super) fn should_drain(&mut self, number: usize) -> bool {
        let jobs = self.known_jobs();
        let Some(referee) = &mut self.referee else { return false };
        referee.prefers_lockstep = referee.contest.prefers_lockstep(jobs);
        self.pace.jitters = referee.contest.wants_samples(jobs);
        let is_misfit = |group: &Group| group.shape().contends != referee.prefers_lockstep;
        self.groups.iter().position(|group| group.as_ref().is_some_and(is_misfit)) == Some(number)
    }

    /// Times a launch that ended at `completion`, and sends off the jobs of a lockstep group that does badly.
    pub(super) fn judge(&mut self, number: usize, group: &mut Group, report: &Report, completion: Instant) {
        let Some(referee) = &mut self.referee else { return };
        let (shape, cores) = (group.shape(), self.batch.engine().device().compute_units);
        // The driver's time for a launch includes its wait for the other group's.
        let begun = referee.launched[number].max(std::mem::replace(&mut referee.last_completion, completion));
        let alone = completion.saturating_duration_since(begun).as_secs_f64() * f64::from(cores);
        let seconds =
            report.activity.seconds.min(if report.warps < cores as usize { f64::INFINITY } else { alone });
        // Lanes that never had a job are no fault of the kernel's.
        let filled = group.filled_share();
        let active = report.active_work as f64 / (report.work * u64::from(shape.target.warp)).max(1) as f64;
        let running = report.active_work as f64 / report.possible_work.max(1) as f64;
        referee.contest.record(shape.target.lockstep, &report.activity, seconds * filled, running);

        let is_poor = shape.target.lockstep && referee.contest.gain * active * MARGIN < 1.0;
        let has_lost = shape.target.lockstep && !referee.prefers_lockstep;
        let ran_long = !report.activity.stops.is_empty();
        referee.poor[number] = if (is_poor || has_lost) && ran_long { referee.poor[number] + 1 } else { 0 };
        if referee.poor[number] > PATIENCE {
            for task in
                group.tasks.iter_mut().flatten().filter(|task| task.is_calling() && task.orders.is_empty())
            {
                task.leave(self.batch.program(), shape.capacity);
            }
        }
    }
}

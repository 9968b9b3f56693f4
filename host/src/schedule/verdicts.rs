//! What has become of some jobs. Each thread gathers its own, and the scheduler takes them in whole.

use super::parking::Alarm;
use crate::model::{Outcome, Status};
use crate::policy::JobTotals;
use crate::service::{Attachments, OnLane, Task, Verdict};
use crate::spec::RunSpec;
use gpuwasm_cl::abi::{HYPERCALL_GROW, SPACE_STACK};

#[derive(Default)]
pub(super) struct Verdicts {
    /// Those that have ended.
    pub outcomes: Vec<Outcome>,
    pub with_attachments: Vec<(Outcome, Attachments)>,
    pub has_failure: bool,
    /// Those that have left their lanes.
    #[expect(clippy::vec_box, reason = "a task is large, and stays in its box from lane to lane")]
    pub left: Vec<Box<Task>>,
    /// Why a warm instance is lost, which ends the run.
    pub lost_instance: Option<anyhow::Error>,
    /// It covers those that are parked.
    pub alarm: Alarm,
    /// By space, the most that those which wait to grow need.
    pub most_needed: [u64; 3],
    pub counts: Counts,
    /// How many outcomes to make room for, once there is one.
    capacity: usize,
}

/// For the run's statistics.
#[derive(Default)]
pub(super) struct Counts {
    pub jobs: u64,
    pub hypercalls: u64,
    /// Of the jobs that have exited.
    pub exited: JobTotals,
    /// See [`crate::Stats`].
    pub fuel_before_stdin: u64,
    pub fuel_in_initialize: u64,
    /// What they were charged for a shared start.
    pub shared_fuel: u64,
}

pub(super) fn larger_needs(first: [u64; 3], second: [u64; 3]) -> [u64; 3] {
    std::array::from_fn(|space| first[space].max(second[space]))
}

impl Verdicts {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Takes the task from its `slot` if it is finished with, or has left its lane.
    pub fn add(&mut self, spec: &RunSpec, slot: &mut Option<Box<Task>>, verdict: Verdict) {
        let Some(task) = slot else { return };
        if task.parked.is_some() && !task.is_leaving() {
            self.alarm = self.alarm.with(Alarm::of(spec, task));
        }
        let outcome = match verdict {
            Verdict::Ended(outcome) => outcome,
            Verdict::Lost(error) if spec.warm => return self.lost_instance = Some(error),
            Verdict::Lost(error) => task.end(spec, Outcome::error(&error)),
            Verdict::Left => {
                task.on_lane = OnLane::default();
                return self.left.extend(slot.take());
            }
            Verdict::Serviced => {
                task.hypercalls += 1;
                return self.counts.hypercalls += 1;
            }
            Verdict::Stays if task.lane.hypercall_num == HYPERCALL_GROW && task.is_calling() => {
                return self.most_needed = larger_needs(self.most_needed, task.needs);
            }
            Verdict::Stays => return,
        };
        let own_part = |fuel: u64| fuel.saturating_sub(task.shared_fuel);
        self.counts.fuel_before_stdin += own_part(task.fuel_at_stdin);
        self.counts.fuel_in_initialize += own_part(task.fuel_after_initialize);
        self.counts.shared_fuel += task.shared_fuel;
        let own_fuel = own_part(outcome.fuel);
        if outcome.status == Status::Exit && outcome.fuel > 0 && !spec.is_start {
            let (exited, output_bytes) =
                (&mut self.counts.exited, outcome.stdout.len() + outcome.stderr.len());
            exited.add_memory(task.lane.pages, task.needs[SPACE_STACK as usize], task.lane.written_blocks);
            exited.add_exit(own_fuel, output_bytes as u64, std::mem::take(&mut task.hypercalls));
        }
        self.add_outcome(spec, outcome, task.take_attachments());
        if !spec.warm && !spec.is_start {
            *slot = None;
        }
    }

    pub fn add_outcome(&mut self, spec: &RunSpec, outcome: Outcome, attachments: Option<Attachments>) {
        self.has_failure |= !outcome.ok();
        // A read from a warm instance has an outcome too, but is no job.
        self.counts.jobs += u64::from(!spec.warm || outcome.fuel > 0);
        match attachments {
            Some(attachments) => self.with_attachments.push((outcome, attachments)),
            None => {
                self.outcomes.reserve_exact(std::mem::take(&mut self.capacity));
                self.outcomes.push(outcome);
            }
        }
    }
}

/// Jobs that have ended, in the order in which they did. The lists stay as threads made them, so that
/// the caller's thread need not copy each outcome.
#[derive(Default)]
pub(crate) struct Ended {
    pub outcomes: Vec<Vec<Outcome>>,
    pub with_attachments: Vec<(Outcome, Attachments)>,
}

impl Ended {
    pub fn is_empty(&self) -> bool {
        self.outcomes.is_empty() && self.with_attachments.is_empty()
    }

    pub(super) fn add(&mut self, outcomes: Vec<Outcome>, with_attachments: Vec<(Outcome, Attachments)>) {
        self.outcomes.extend((!outcomes.is_empty()).then_some(outcomes));
        self.with_attachments.extend(with_attachments);
    }
}

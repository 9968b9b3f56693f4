//! Adds up a run: its statistics, and what the module should remember of it.

use super::group::Group;
use super::manifest::Report;
use crate::tiering::Habits;
use crate::{Batch, Module, Outcome, Stats};
use gpuwasm_cl::Target;
use std::time::Instant;

pub(super) struct Tally {
    /// The plain counts. [`Tally::stats`] works out the rest.
    pub stats: Stats,
    /// When the run last began to have work, unless it has none.
    busy_since: Option<Instant>,
    module: Module,
    earlier_build_seconds: f64,
    fuel: i64,
    interpreted: i64,
    in_lockstep: i64,
    active_work: u64,
    possible_work: u64,
    /// Whether those two miss some of the time that lanes have waited.
    has_unseen_divergence: bool,
    /// What jobs are like: those of the last run, until one of this run has exited.
    pub habits: Option<Habits>,
    ended: u64,
}

impl Tally {
    pub fn new(batch: &Batch) -> Self {
        let module = batch.module.clone();
        let habits = module.usual_tiers().lock().habits();
        Self {
            stats: Stats { device: module.0.engine.device().to_string(), ..Stats::default() },
            busy_since: None,
            earlier_build_seconds: module.build_seconds(),
            module,
            fuel: 0,
            interpreted: 0,
            in_lockstep: 0,
            active_work: 0,
            possible_work: 0,
            has_unseen_divergence: false,
            habits,
            ended: 0,
        }
    }

    pub fn occupancy<'a>(&mut self, groups: impl Iterator<Item = &'a Group> + Clone) {
        self.stats.lanes = self.stats.lanes.max(groups.clone().map(|group| group.residents() as u64).sum());
        self.stats.device_bytes =
            self.stats.device_bytes.max(groups.map(|group| group.shape().bytes()).sum());
    }

    pub fn launch(&mut self, report: &Report, target: Target) {
        let compiled = report.activity.fuel - report.activity.interpreted;
        self.in_lockstep += if target.lockstep { compiled } else { 0 };
        self.has_unseen_divergence |= target.hides_divergence() && compiled != 0;
        self.stats.longest_launch_ms = self.stats.longest_launch_ms.max(report.kernel_seconds * 1e3);
        self.stats.device_seconds += report.kernel_seconds;
        self.stats.transfer_seconds += report.transfer_seconds;
        self.fuel += report.activity.fuel;
        self.interpreted += report.activity.interpreted;
        self.active_work += report.active_work;
        self.possible_work += report.possible_work;
    }

    pub fn job_exited(&mut self, pages: u32, outcome: &Outcome) {
        self.ended += 1;
        let output = outcome.stdout.len() + outcome.stderr.len();
        self.habits.get_or_insert_default().add(self.ended, pages, outcome.fuel, output);
    }

    pub fn resume(&mut self) {
        self.busy_since.get_or_insert_with(Instant::now);
    }

    pub fn pause(&mut self) {
        self.stats.wall_seconds += self.busy_since.take().map_or(0.0, |since| since.elapsed().as_secs_f64());
    }

    pub fn stats(&self) -> Stats {
        let share = |part: f64, whole: f64| if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 0.0 };
        let wall_seconds =
            self.stats.wall_seconds + self.busy_since.map_or(0.0, |since| since.elapsed().as_secs_f64());
        Stats {
            fuel: self.fuel.max(0) as u64,
            compiled_share: share((self.fuel - self.interpreted) as f64, self.fuel as f64),
            lockstep_share: share(self.in_lockstep as f64, self.fuel as f64),
            active_share: match self.has_unseen_divergence {
                true => f64::NAN,
                false => share(self.active_work as f64, self.possible_work as f64),
            },
            wall_seconds,
            build_seconds: (self.module.build_seconds() - self.earlier_build_seconds)
                .clamp(0.0, wall_seconds),
            // Two groups' launches can overlap.
            device_seconds: self.stats.device_seconds.min(wall_seconds),
            ..self.stats.clone()
        }
    }

    /// Starts the statistics afresh.
    pub fn restart(&mut self) {
        self.stats = Stats { device: std::mem::take(&mut self.stats.device), ..Stats::default() };
        (self.fuel, self.interpreted, self.active_work, self.possible_work) = (0, 0, 0, 0);
        (self.in_lockstep, self.has_unseen_divergence) = (0, false);
        self.forget_builds();
    }

    pub fn forget_builds(&mut self) {
        self.earlier_build_seconds = self.module.build_seconds();
    }

    pub fn end_run(&self) {
        if self.stats.launches > 0 || self.ended > 0 {
            self.module.all_tiers().iter().for_each(|tiers| tiers.lock().end_run(self.habits));
        }
    }
}

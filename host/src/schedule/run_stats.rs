//! Adds up a run: its statistics, and what its jobs are like.

use super::verdicts::Counts;
use crate::launch::{Group, LaunchReport};
use crate::model::Stats;
use crate::policy::JobStats;
use crate::tiering::ModuleKernels;
use gpuwasm_cl::Target;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

pub(super) struct RunStats {
    /// The plain counts. [`RunStats::stats`] works out the rest.
    pub stats: Stats,
    sums: Sums,
    /// When the run last began to have work, unless it has none.
    busy_since: Option<Instant>,
    devices: Vec<Arc<ModuleKernels>>,
    /// See [`RunStats::name_only_used`].
    used_devices: BTreeSet<usize>,
    earlier_build_seconds: f64,
    /// Those of the last run, until a job of this run has exited.
    pub job_stats: Option<JobStats>,
    exited_jobs: u64,
}

/// What the shares are worked out from.
#[derive(Default)]
struct Sums {
    fuel: i64,
    /// What jobs have been charged for a shared start, less what that has added to `fuel`.
    saved_fuel: i64,
    interpreted: i64,
    in_lockstep: i64,
    active_work: u64,
    possible_work: u64,
    /// Whether those two miss some of the time that lanes have waited.
    has_unseen_divergence: bool,
}

impl RunStats {
    pub fn new(devices: Vec<Arc<ModuleKernels>>) -> Self {
        let names: Vec<_> = devices.iter().map(|kernels| kernels.context.info().to_string()).collect();
        let mut stats = Self {
            stats: Stats { device: names.join(", "), ..Stats::default() },
            sums: Sums::default(),
            busy_since: None,
            earlier_build_seconds: 0.0,
            job_stats: devices.iter().find_map(|kernels| kernels.usual().lock().job_stats()),
            exited_jobs: 0,
            used_devices: BTreeSet::new(),
            devices,
        };
        stats.forget_builds();
        stats
    }

    /// Has the statistics name just this device, and those that it was called for before.
    pub fn name_only_used(&mut self, device: usize) {
        if self.used_devices.insert(device) {
            let names =
                self.used_devices.iter().map(|&device| self.devices[device].context.info().to_string());
            self.stats.device = names.collect::<Vec<_>>().join(", ");
        }
    }

    /// Takes in a launch of this many kernels, if any, and the groups that there now are.
    pub fn add_submitted<'a>(&mut self, kernels: u64, groups: impl Iterator<Item = &'a Group> + Clone) {
        let stats = &mut self.stats;
        if kernels > 0 {
            stats.launches += kernels;
            stats.lanes = stats.lanes.max(groups.clone().map(|group| group.residents() as u64).sum());
            stats.device_bytes = stats.device_bytes.max(groups.map(|group| group.shape().bytes()).sum());
        }
    }

    pub fn add_launch(&mut self, report: &LaunchReport, target: Target) {
        let (stats, sums, reported) = (&mut self.stats, &mut self.sums, &report.reported);
        let compiled = reported.fuel - reported.interpreted;
        sums.in_lockstep += if target.lockstep { compiled } else { 0 };
        sums.has_unseen_divergence |= target.hides_divergence() && compiled != 0;
        sums.fuel += reported.fuel;
        sums.interpreted += reported.interpreted;
        sums.active_work += reported.active_work;
        sums.possible_work += reported.possible_work;
        stats.longest_launch_ms = stats.longest_launch_ms.max(report.load.kernel_seconds * 1e3);
        stats.device_seconds += report.load.kernel_seconds;
        stats.transfer_seconds += report.transfer_seconds;
    }

    pub fn add_verdicts(&mut self, counts: &Counts, evictions: usize) {
        self.stats.jobs += counts.jobs;
        self.stats.hypercalls += counts.hypercalls;
        self.stats.evictions += evictions as u64;
        self.stats.fuel_before_stdin += counts.fuel_before_stdin;
        self.stats.fuel_in_initialize += counts.fuel_in_initialize;
        self.sums.saved_fuel += counts.shared_fuel as i64;
        if counts.exited.jobs > 0 {
            self.job_stats.get_or_insert_default().add(self.exited_jobs, &counts.exited);
            self.exited_jobs += counts.exited.jobs;
        }
    }

    /// Takes in the run of a shared start. Only one that `is_on_own_device` counts towards that device's figures.
    pub fn add_start(&mut self, start: &Self, is_on_own_device: bool) {
        let (stats, sums) = (&mut self.stats, &mut self.sums);
        stats.hypercalls += start.stats.hypercalls;
        stats.host_seconds += start.stats.host_seconds;
        if is_on_own_device {
            stats.launches += start.stats.launches;
            stats.longest_launch_ms = stats.longest_launch_ms.max(start.stats.longest_launch_ms);
            stats.device_seconds += start.stats.device_seconds;
            stats.transfer_seconds += start.stats.transfer_seconds;
            sums.fuel += start.sums.fuel;
            sums.saved_fuel -= start.sums.fuel;
            sums.interpreted += start.sums.interpreted;
            sums.in_lockstep += start.sums.in_lockstep;
        }
    }

    pub fn resume(&mut self) {
        self.busy_since.get_or_insert_with(Instant::now);
    }

    pub fn pause(&mut self) {
        self.stats.wall_seconds += self.busy_since.take().map_or(0.0, |since| since.elapsed().as_secs_f64());
    }

    pub fn stats(&self) -> Stats {
        let share = |part: f64, whole: f64| if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 0.0 };
        let Sums {
            fuel,
            saved_fuel,
            interpreted,
            in_lockstep,
            active_work,
            possible_work,
            has_unseen_divergence,
        } = self.sums;
        let wall_seconds =
            self.stats.wall_seconds + self.busy_since.map_or(0.0, |since| since.elapsed().as_secs_f64());
        Stats {
            fuel: (fuel + saved_fuel).max(0) as u64,
            compiled_share: share((fuel - interpreted) as f64, fuel as f64),
            lockstep_share: share(in_lockstep as f64, fuel as f64),
            active_share: if has_unseen_divergence {
                f64::NAN
            } else {
                share(active_work as f64, possible_work as f64)
            },
            wall_seconds,
            build_seconds: (self.build_seconds() - self.earlier_build_seconds).clamp(0.0, wall_seconds),
            // Launches can overlap.
            device_seconds: self.stats.device_seconds.min(wall_seconds),
            ..self.stats.clone()
        }
    }

    /// Starts the statistics afresh.
    pub fn restart(&mut self) {
        self.stats = Stats { device: std::mem::take(&mut self.stats.device), ..Stats::default() };
        self.sums = Sums::default();
        self.forget_builds();
    }

    pub fn forget_builds(&mut self) {
        self.earlier_build_seconds = self.build_seconds();
    }

    fn build_seconds(&self) -> f64 {
        self.devices.iter().map(|kernels| kernels.build_seconds()).sum()
    }
}

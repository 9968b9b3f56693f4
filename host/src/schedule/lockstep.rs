//! A runner's side of the [`LayoutChoice`]: it times launches, and moves jobs out of a lockstep group that does badly.

use super::EndedLaunch;
use crate::launch::{Group, Lanes};
use crate::policy::{GROUPS, JobStats, LockstepLaunch, PoorLaunches};
use crate::spec::RunSpec;
use crate::tiering::{LayoutChoice, ModuleKernels};
use gpuwasm_cl::Target;

pub(super) struct LockstepTrial {
    pub choice: LayoutChoice,
    /// Whether new jobs go to lockstep groups.
    prefers_lockstep: bool,
    /// By group.
    poor_launches: [PoorLaunches; GROUPS],
}

impl LockstepTrial {
    /// `None` where there is no choice to make.
    pub fn new(kernels: &ModuleKernels) -> Option<Self> {
        let choice = LayoutChoice::new(kernels)?;
        Some(Self { choice, prefers_lockstep: false, poor_launches: Default::default() })
    }

    /// Lockstep's target, if new jobs go there.
    pub fn target(&self) -> Option<Target> {
        self.prefers_lockstep.then_some(self.choice.target)
    }

    /// Decides again where new jobs go, and says whether slices should be cut short to take samples.
    pub fn reconsider(&mut self, known_jobs: u64, job_stats: Option<JobStats>) -> bool {
        self.prefers_lockstep =
            self.choice.prefers_lockstep(known_jobs, job_stats.is_some_and(|stats| stats.is_short()));
        self.choice.wants_samples(known_jobs)
    }

    pub fn record(&mut self, spec: &RunSpec, launch: &EndedLaunch, group: &mut Group) {
        let (shape, report) = (*group.shape(), launch.report);
        let active_work = report.reported.active_work as f64;
        let timed = LockstepLaunch {
            fuel: report.activity.fuel as f64,
            // Lanes that never had a job are no fault of the kernel's.
            seconds: report.activity.seconds * group.filled_share(),
            interpreted_seconds: report.activity.interpreted_seconds() * group.filled_share(),
            running_share: active_work / report.reported.possible_work.max(1) as f64,
        };
        // Giving new lanes their memory says nothing of a kernel's speed.
        if !report.has_initialised || report.activity.work() > report.load.work as f64 / 2.0 {
            self.choice.record(shape.target.lockstep, &timed);
        }

        let speed_up =
            self.choice.gain * active_work / (report.load.work * u64::from(shape.target.warp)).max(1) as f64;
        let has_long_lockstep_jobs = shape.target.lockstep && !report.activity.stops.is_empty();
        if self.poor_launches[launch.group.slot].should_move(
            speed_up,
            !self.prefers_lockstep,
            has_long_lockstep_jobs,
        ) {
            // On a CPU every lane reports, so any job can leave.
            group.for_each(Lanes::Occupied, |_, task| {
                if let Some(task) =
                    task.as_mut().filter(|task| task.is_calling() && task.transfers.is_empty())
                {
                    task.leave(spec.program(), shape.capacity);
                }
            });
        }
    }
}

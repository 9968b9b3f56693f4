//! One device's part in a run: its two groups, and what is learnt from their launches.

use super::lockstep::LockstepTrial;
use super::{EndedLaunch, Shared};
use crate::device::{Done, Handle};
use crate::launch::{Group, Lanes, LaunchParams};
use crate::model::Tier;
use crate::policy::{Demand, GROUPS, JobStats, Pace, Pilot, Shape, Sizing};
use crate::spec::RunSpec;
use crate::tiering::{DeviceContext, ModuleKernels};
use anyhow::{Context, Result};
use gpuwasm_cl::Target;
use gpuwasm_cl::abi::{HYPERCALL_NONE, HYPERCALL_POOL, PAGE_BYTES, WarpEntry};
use std::sync::Arc;

/// The slot of the pilot's group.
const PILOT_SLOT: usize = 0;
/// A few sample jobs give a CPU few samples, unless their slices are short.
const SAMPLE_SLICE: u32 = 1 << 21;

/// A group, by its device's place in the run and its own among that device's groups.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct GroupId {
    pub device: usize,
    pub slot: usize,
}

pub(super) struct DeviceRunner {
    pub groups: [Option<Group>; GROUPS],
    pub kernels: Arc<ModuleKernels>,
    pub sizing: Sizing,
    /// The run's image, once it is on the device, unless it is the module's own.
    image: Option<Handle>,
    pace: Pace,
    /// `Some` while the pilot runs.
    pilot: Option<Pilot>,
    /// `None` where there is no choice between scalar and lockstep lanes.
    pub lockstep: Option<LockstepTrial>,
    /// The most pages that a row of an earlier paged group took.
    pool_pages_per_row: u32,
    /// The lanes of a group that the device had no room to pass, though it seemed to.
    pub max_lanes: usize,
    /// The target that new jobs last got, apart from lockstep trials. The next run will likely take it too.
    main_target: Target,
    has_launched: bool,
    /// The slot of the group that was last filled from empty, and by slot whether the last launch yielded to the other.
    pub younger_slot: usize,
    has_yielded: [bool; GROUPS],
}

/// The rules for a run's groups on a device. Without a GPU, they may take `host_bytes` of the host's memory.
pub(crate) fn sizing(spec: &RunSpec, context: &DeviceContext, host_bytes: u64) -> Sizing {
    Sizing {
        device: context.model,
        layout: context.layout,
        target: context.target,
        first_needs: spec.first_needs(),
        max_capacity: [u64::from(spec.max_pages()) * u64::from(PAGE_BYTES), spec.max_stack_bytes(), u64::MAX],
        has_warm_instances: spec.warm,
        has_barrier: spec.module.has_barrier,
        has_forked_jobs: spec.asks_for_fork() && !spec.is_start,
        host_bytes,
        forced_group_bytes: spec.tuning.group_bytes,
    }
}

impl DeviceRunner {
    pub fn new(
        spec: &RunSpec,
        kernels: Arc<ModuleKernels>,
        host_bytes: u64,
        job_stats: Option<JobStats>,
    ) -> Self {
        let context = &kernels.context;
        let mut sizing = sizing(spec, context, host_bytes);
        sizing.device.memory = context.device.free_memory();
        let has_fixed_order = spec.inspection.has_fixed_order();
        let slice = spec.tuning.slice.or((spec.is_sample && !sizing.device.is_gpu()).then_some(SAMPLE_SLICE));
        Self {
            groups: Default::default(),
            image: None,
            pace: Pace::new(&sizing.device, context.target, spec.timeout, has_fixed_order, slice),
            pilot: sizing.needs_pilot().then(|| Pilot::new(job_stats, sizing.has_forked_jobs)),
            lockstep: if spec.warm || spec.is_sample || spec.is_start {
                None
            } else {
                LockstepTrial::new(&kernels)
            },
            pool_pages_per_row: 0,
            max_lanes: usize::MAX,
            main_target: context.target,
            has_launched: false,
            younger_slot: PILOT_SLOT,
            has_yielded: [false; GROUPS],
            sizing,
            kernels,
        }
    }

    /// Drops its groups, for new ones whose lanes have these `first_needs`.
    pub fn change_image(&mut self, first_needs: [u64; 3]) {
        (self.groups, self.image, self.sizing.first_needs) = (Default::default(), None, first_needs);
        self.pool_pages_per_row = 0;
    }

    /// What a new group is given. See [`Group::new`].
    pub fn image(&mut self, shared: &Shared) -> Result<Option<Handle>> {
        let image = &shared.entry.origin.image;
        if self.image.is_none() && !Arc::ptr_eq(image, shared.spec.program().image()) {
            let uploaded = self.kernels.context.device.upload(bytemuck::cast_slice(image.words()));
            self.image =
                Some(uploaded.context("the device has no room for the image that lanes start from")?);
        }
        Ok(self.image.clone())
    }

    /// See [`Sizing::is_outdated`].
    pub fn is_outdated(&self, shape: &Shape, job_stats: Option<JobStats>) -> bool {
        self.sizing.is_outdated(shape, job_stats, self.pilot.is_some())
    }

    /// Whether this slot's group may take new jobs, or be made for them.
    pub fn is_open(&self, slot: usize) -> bool {
        self.pilot.is_none() || slot == PILOT_SLOT
    }

    /// How many of a group's lanes take jobs now. While lockstep is expected, scalar lanes take just one for each core.
    pub fn open_lanes(&self, shape: &Shape, job_stats: Option<JobStats>) -> usize {
        let (open, cores) = (self.sizing.open_lanes(shape, job_stats), self.sizing.device.compute_units);
        let expects_lockstep = self.lockstep.as_ref().is_some_and(|trial| trial.choice.expects_lockstep);
        let keeps_back = expects_lockstep && !shape.target.lockstep && !self.sizing.has_barrier;
        if keeps_back { open.min(cores as usize) } else { open }
    }

    /// How many jobs are worth setting up while it runs. On a CPU that would only take a core from the lanes.
    pub fn lanes_to_prepare(&self) -> usize {
        let lanes = self.groups.iter().flatten().map(|group| group.shape().lanes).max();
        lanes.filter(|_| self.sizing.device.is_gpu()).unwrap_or(0)
    }

    /// Asks where new jobs should run, and says whether a group of the other kind should stop taking them.
    /// One does so at a time, so that a slow job holds nobody up.
    pub fn drains_for_lockstep(&mut self, slot: usize, known_jobs: u64, job_stats: Option<JobStats>) -> bool {
        let Some(trial) = &mut self.lockstep else { return false };
        self.pace.jitters = trial.reconsider(known_jobs, job_stats);
        let is_other_kind = |group: &Group| group.shape().is_lockstep_trial != trial.target().is_some();
        self.groups.iter().position(|group| group.as_ref().is_some_and(is_other_kind)) == Some(slot)
    }

    /// The shape that a group for new jobs should have. It fills in what it knows of the demand itself.
    pub fn shape_for_new(&mut self, demand: Demand) -> Shape {
        let mut demand = Demand {
            jobs: demand.jobs.clamp(1, self.max_lanes),
            pool_pages_per_row: self.pool_pages_per_row,
            lockstep: self.lockstep.as_ref().and_then(LockstepTrial::target),
            is_pilot: self.pilot.is_some(),
            ..demand
        };
        let best = self.sizing.for_new(demand);
        if !best.is_lockstep_trial {
            self.main_target = best.target;
        }
        // Asking for the best layout's kernel starts its build. Until that is done, the other layout's may be faster.
        let has_choice = self.sizing.chooses_layout() && self.kernels.context.tier != Tier::Interpret;
        if !has_choice || self.kernels.for_target(best.target).lock().load_compiled() {
            return best;
        }
        let other = self.kernels.for_target(Target { paged: !best.target.paged, ..self.sizing.target });
        let mut other = other.lock();
        demand.is_interpreted[usize::from(best.target.paged)] = other.was_built() && other.load_compiled();
        self.sizing.for_new(demand)
    }

    pub fn drop_group(&mut self, slot: usize) {
        if let Some(shape) = self.groups[slot].take().map(|group| *group.shape()) {
            // A paged group is narrowed when its pool has run out.
            let needed = shape.pool_pages_per_row() << u32::from(shape.is_narrowed);
            self.pool_pages_per_row = self.pool_pages_per_row.max(needed);
        }
    }

    /// Drops those that have no job, and says whether there were any.
    pub fn drop_idle_groups(&mut self) -> bool {
        let is_idle = |group: &mut Group| group.is_empty() && !group.is_running();
        self.groups.iter_mut().filter_map(|group| group.take_if(is_idle)).count() > 0
    }

    /// Submits a group's next launch, and gives how many kernels that has. It is 0 if no lane has anything to do.
    pub fn launch(
        &mut self,
        slot: usize,
        params: LaunchParams,
        adjust: impl FnMut(&mut WarpEntry),
        done: Done,
    ) -> Result<u64> {
        let fills_device =
            |group: &Group| group.is_running() && 2 * group.busy_lanes() > self.sizing.device.resident_lanes;
        let is_younger = slot == self.younger_slot && self.sizing.device.is_gpu();
        self.pace.yields = is_younger && self.groups.iter().flatten().any(fills_device);
        self.has_yielded[slot] = self.pace.yields;
        let Some(group) = &mut self.groups[slot] else { return Ok(0) };
        let params = LaunchParams { is_pilot: self.pilot.is_some() && slot == PILOT_SLOT, ..params };
        let Some((kernels, resident_lanes)) = group.launch(&params, &self.pace, adjust, done)? else {
            return Ok(0);
        };
        self.sizing.device.resident_lanes = resident_lanes.unwrap_or(self.sizing.device.resident_lanes);
        self.has_launched = true;
        Ok(kernels)
    }

    /// Learns from a launch whose jobs have been serviced, and makes room for those that wait to grow to
    /// `most_needed`. A job that `is_alone` is the only one in flight.
    pub fn follow_up(
        &mut self,
        shared: &Shared,
        launch: &EndedLaunch,
        (most_needed, is_alone): ([u64; 3], bool),
        job_stats: &mut Option<JobStats>,
    ) {
        let Some(group) = &mut self.groups[launch.group.slot] else { return };
        let (report, must_grow) = (launch.report, !group.shape().holds(most_needed));
        // Most of such a launch's time was a wait for the other group.
        if !self.has_yielded[launch.group.slot] {
            self.pace.adapt(&report.load);
        }
        let is_over =
            |pilot: &mut Pilot| pilot.is_over_after(&report.reported.memory, group.busy_lanes(), must_grow);
        if launch.group.slot == PILOT_SLOT
            && let Some(pilot) = self.pilot.take_if(is_over)
        {
            pilot.end(&report.reported.memory, job_stats.get_or_insert_default());
        }
        if must_grow {
            widen_or_evict(shared, &self.sizing, group, most_needed, is_alone);
        }
        if let Some(asked_pages) = group.pool_shortage.take() {
            enlarge_pool_or_evict(shared, &self.sizing, group, asked_pages);
        }
        if let Some(trial) = &mut self.lockstep {
            trial.record(&shared.spec, launch, group);
        }
    }

    /// Saves what the next run can use, and starts the builds that it will want.
    pub fn end_run(&mut self, spec: &RunSpec, job_stats: Option<JobStats>, known_jobs: u64) {
        if self.has_launched && !spec.is_start {
            self.kernels.for_target(self.main_target).lock().end_run(job_stats, !spec.is_sample);
            if let Some(trial) = &mut self.lockstep {
                trial.choice.end_run(known_jobs);
            }
        }
    }
}

/// Widens every lane if the device allows. Else the jobs that need more room leave for a group of fewer lanes.
fn widen_or_evict(shared: &Shared, sizing: &Sizing, group: &mut Group, needs: [u64; 3], is_alone: bool) {
    let shape = *group.shape();
    let wider = sizing.widened(&shape, needs, group.occupied_extent());
    if wider.is_some_and(|wider| group.resize(&shared.memory, wider, is_alone)) {
        return;
    }
    group.for_each(Lanes::Occupied, |_, task| {
        if let Some(task) = task.as_mut().filter(|task| !shape.holds(task.needs) && task.is_calling()) {
            task.leave(shared.spec.program(), shape.capacity);
        }
    });
}

/// Enlarges the pool if the device allows. Else the jobs that need a page leave for flat lanes.
fn enlarge_pool_or_evict(shared: &Shared, sizing: &Sizing, group: &mut Group, asked_pages: u32) {
    let shape = *group.shape();
    if sizing
        .with_larger_pool(&shape, asked_pages)
        .is_some_and(|larger| group.resize(&shared.memory, larger, false))
    {
        return;
    }
    // Pages stay with their rows, so only a new group gets them back.
    group.narrow();
    group.for_each(Lanes::Occupied, |_, task| {
        if let Some(task) = task.as_mut().filter(|task| task.lane.hypercall_num == HYPERCALL_POOL) {
            (task.lane.hypercall_num, task.needs_flat) = (HYPERCALL_NONE, true);
            task.leave(shared.spec.program(), shape.capacity);
        }
    });
}

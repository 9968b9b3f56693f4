//! Which kernel a module runs in on one device and layout, and when it gets a better one.
//!
//! The profile says which kernel is *wanted*. Each layout that is in use follows that, with a build of its own.

use super::DeviceContext;
use super::build::{self, Build};
use super::build_log::BuildEntry;
use super::candidate::{Candidate, Compiled, compile_whole};
use super::history::History;
use crate::device::Handle;
use crate::model::Tier;
use crate::policy::{Activity, Allowance, BuildCost, BuiltKernel, HotSet, JobStats, TierProfile};
use crate::sync::lock;
use anyhow::Result;
use gpuwasm_cl::abi::Instruction;
use gpuwasm_cl::{Code, Target, kernel_source};
use gpuwasm_compiler::{Part, Program};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

/// A kernel and the buffers of the module that go with it.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub kernel: Handle,
    /// With the module's own image.
    pub data: Handle,
    pub code: Handle,
    /// Whether it marks all that it writes to a heap.
    pub marks: bool,
    /// How many of its lanes the device runs at once, if the driver says.
    pub resident_lanes: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct SharedKernels(Arc<Mutex<Kernels>>);

impl SharedKernels {
    pub(super) fn new(
        context: Arc<DeviceContext>,
        program: Arc<Program>,
        history: Arc<History>,
        target: Target,
    ) -> Self {
        Self(Arc::new(Mutex::new(Kernels {
            has_given_up: context.tier == Tier::Interpret,
            cost: BuildCost::new(&context.model, target),
            context,
            program,
            target,
            history,
            loaded: None,
            interpreter: None,
            compiled: Compiled::default(),
            followed: None,
            building: None,
            reserved_seconds: 0.0,
            is_training: false,
            next_plan: std::time::Instant::now(),
            build_seconds: 0.0,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Kernels> {
        lock(&self.0)
    }
}

pub(crate) struct Kernels {
    pub(super) context: Arc<DeviceContext>,
    pub(super) program: Arc<Program>,
    pub(super) target: Target,
    pub(super) cost: BuildCost,
    pub(super) history: Arc<History>,
    loaded: Option<Loaded>,
    interpreter: Option<Loaded>,
    /// What `loaded` has compiled.
    pub(super) compiled: Compiled,
    /// The wanted kernel that was last looked for in the cache, or built. `None` before the first look.
    pub(super) followed: Option<BuiltKernel>,
    building: Option<Candidate>,
    /// After a failed build, the module keeps the kernel that it has.
    pub(super) has_given_up: bool,
    /// Of the budget, which it leaves for lockstep. See `layout_choice.rs`.
    pub(super) reserved_seconds: f64,
    /// Whether it keeps a profile even if it has given up. See `training.rs`.
    pub(super) is_training: bool,
    /// No better kernel is looked for before this.
    pub(super) next_plan: std::time::Instant,
    build_seconds: f64,
}

impl Kernels {
    /// The kernel for the next launch.
    pub fn kernel(&mut self) -> Result<Loaded> {
        self.load_compiled();
        match &self.loaded {
            Some(loaded) => Ok(loaded.clone()),
            None => {
                let loaded = self.interpreter()?;
                Ok(self.loaded.insert(loaded).clone())
            }
        }
    }

    /// Swaps in a compiled kernel that is cached or newly built, or else starts to build the one that is
    /// wanted. Says whether a compiled kernel is in use.
    pub fn load_compiled(&mut self) -> bool {
        if self.followed.is_none() && self.loaded.is_none() && !self.has_given_up {
            self.load_first();
        }
        self.finish_build(false);
        self.follow_profile();
        self.compiled.functions > 0
    }

    pub(super) fn profile(&self) -> MutexGuard<'_, TierProfile> {
        self.history.profile(self.target.lockstep).lock()
    }

    pub(super) fn save_profile(&self) {
        self.history.profile(self.target.lockstep).save();
    }

    /// Whether a compiled kernel has ever been loaded for this layout, so that the cache may well have one.
    pub fn was_built(&self) -> bool {
        self.profile().built.contains_key(&self.target_name())
    }

    /// Whether that is the wanted one.
    pub(super) fn has_built_wanted(&self) -> bool {
        let profile = self.profile();
        profile.built.get(&self.target_name()) == Some(&profile.wanted)
    }

    fn last_built(&self) -> Option<BuiltKernel> {
        self.profile().built.get(&self.target_name()).cloned()
    }

    pub(super) fn target_name(&self) -> String {
        format!("{:?}", self.target)
    }

    /// Kernels with one such name share their builds.
    pub(super) fn build_name(&self) -> String {
        format!("{} {:?}", self.context.info().compiler, self.target)
    }

    pub(super) fn is_building(&self) -> bool {
        self.building.is_some()
    }

    /// Whether a [`super::LayoutChoice`] decides what it builds.
    pub(super) fn is_lockstep_trial(&self) -> bool {
        self.target.lockstep && !self.context.target.lockstep
    }

    /// The kernel with no compiled code, which all modules share.
    pub fn interpreter(&mut self) -> Result<Loaded> {
        if let Some(loaded) = &self.interpreter {
            return Ok(loaded.clone());
        }
        let kernel = match self.context.device.link(self.target, &[], 0) {
            Some(built_in) => built_in,
            None => self.drivers_interpreter()?,
        };
        let loaded = self.with_module(kernel, self.program.code(), true)?;
        Ok(self.interpreter.insert(loaded).clone())
    }

    fn drivers_interpreter(&mut self) -> Result<Handle> {
        let (context, started) = (self.context.clone(), Instant::now());
        let vectors = !self.program.vector_ops().is_empty();
        let mut interpreters = lock(&context.interpreters);
        if let Some(kernel) = interpreters.get(&(self.target, vectors)) {
            return Ok(kernel.clone());
        }
        let source = kernel_source(self.target, Code::Interpreter { vectors });
        let kernel = build::load_cached(&context, &source).map(Ok).unwrap_or_else(|| {
            let build = Build::start(&context, &source, true, self.cost.fixed);
            self.announce(format!("{} interpreter", self.build_name()), vec![build.log_entry.clone()]);
            context.device.load(&build.finish()?)
        })?;
        self.build_seconds += started.elapsed().as_secs_f64();
        interpreters.insert((self.target, vectors), kernel.clone());
        Ok(kernel)
    }

    fn announce(&self, name: String, builds: Vec<Arc<BuildEntry>>) {
        lock(&self.history.latest_builds).insert(name, builds);
    }

    /// Takes in what a launch did, and what is known of the run's jobs.
    pub fn record(&mut self, activity: &Activity, job_stats: Option<JobStats>) {
        self.history.add_launch(activity);
        let mut profile = self.profile();
        profile.job_stats = job_stats;
        if !self.has_given_up || self.is_training {
            profile.record(&self.program, activity);
            self.history.budget.lock().earn(profile.earned_seconds(activity));
        }
    }

    /// Whether lanes should count their calls. A module that was asked to be compiled whole is never built again.
    pub fn wants_call_counts(&self) -> bool {
        let is_final = self.context.tier == Tier::Compile
            && self.compiled.functions > 0
            && self.compiled.kernel.parts.iter().all(|part| part.calls.is_empty());
        (!self.has_given_up || self.is_training) && !self.target.lockstep && !is_final
    }

    pub fn job_stats(&self) -> Option<JobStats> {
        self.profile().job_stats
    }

    /// Saves the profile. If it `may_build`, it starts the build that the next run will want if that can outlive this one.
    pub fn end_run(&mut self, job_stats: Option<JobStats>, may_build: bool) {
        self.profile().job_stats = job_stats;
        if may_build && self.context.builds_for_later() {
            self.consider(TierProfile::EARNS_BUILD_FOR_LATER);
        }
        if !self.is_lockstep_trial() || !self.profile().wanted.set.is_empty() {
            self.save_profile();
        }
        if !self.is_lockstep_trial() && self.context.tier != Tier::Interpret {
            self.history.budget.save();
        }
    }

    /// Time spent on builds and loads so far, one that is under way included.
    pub fn build_seconds(&self) -> f64 {
        self.build_seconds + self.building.as_ref().map_or(0.0, Candidate::seconds)
    }

    /// Waits for the kernel of [`Tier::Compile`], and says how many functions it has.
    pub fn compile_now(&mut self) -> Result<usize> {
        self.finish_build(true);
        let kernel = self.all_that_fits();
        if kernel.set.is_empty() || !self.context.model.can_compile {
            self.interpreter()?;
        } else if kernel.set != self.compiled.kernel.set {
            self.build_now(kernel, true)?;
        }
        Ok(self.compiled.functions)
    }

    /// Waits until all that is known to be hot is compiled, and says how many functions that is.
    /// See [`Build::start`] for `insist`.
    pub fn compile_hot_code(&mut self, insist: bool) -> Result<usize> {
        self.finish_build(true);
        let profile = self.profile();
        let next =
            profile.next_kernel(&self.program, (self.cost, Allowance::UNLIMITED), false, self.target.paged);
        let kernel = next.unwrap_or_else(|| profile.wanted.clone());
        drop(profile);
        if !kernel.set.is_empty() && kernel != self.compiled.kernel && self.context.tier != Tier::Interpret {
            self.build_now(kernel, insist)?;
        }
        Ok(self.compiled.functions)
    }

    /// For a user who has asked, whatever the budget is.
    pub(super) fn build_now(&mut self, kernel: BuiltKernel, insist: bool) -> Result<()> {
        self.finish_build(true);
        self.profile().want(kernel.clone());
        self.pay_for_wanted(f64::INFINITY);
        self.start(kernel, insist);
        self.try_finish_build(true)
    }

    /// The source of the kernel of [`Tier::Compile`], as a driver would get it.
    pub fn source(&self) -> String {
        let kernel = self.all_that_fits();
        let calls = kernel.parts.iter().flat_map(|part| part.calls.clone()).collect();
        let whole = Part { functions: kernel.set.clone(), calls, ..Part::default() };
        kernel_source(
            self.target,
            Code::Compiled(&compile_whole(&self.program, self.target, &kernel, &whole).compiled),
        )
    }

    fn all_that_fits(&self) -> BuiltKernel {
        self.profile().all_that_fits(&self.program, TierProfile::EARNS_BUILD_FOR_LATER)
    }

    /// Waits until all that is known to be hot is compiled, or all that fits if nothing is.
    pub fn settle(&mut self) -> Result<()> {
        self.kernel()?;
        if !self.has_given_up {
            self.compile_hot_code(false).map_or_else(|error| self.give_up(&error), drop);
        }
        if self.compiled.kernel.set.is_empty() && !self.has_given_up {
            self.compile_now()?;
        }
        Ok(())
    }

    pub fn compiled_set(&self) -> HotSet {
        self.compiled.kernel.set.clone()
    }

    /// The wanted kernel if it is cached. Else the last that was built, while the wanted one is built.
    fn load_first(&mut self) {
        if self.context.tier == Tier::Compile && !self.is_lockstep_trial() {
            return self.compile_now().map_or_else(|error| self.give_up(&error), drop);
        }
        // Its parts serve the wanted kernel too, so they come first.
        if !self.cost.has_parts {
            self.follow_profile();
        }
        if let Some(built) = self.last_built().filter(|built| self.followed.as_ref() != Some(built))
            && self.loaded.is_none()
        {
            let mut candidate =
                Candidate::new(&self.program, (self.target, self.cost), built, &self.compiled);
            let is_cached = candidate.load_cached(&self.context);
            self.build_seconds += candidate.seconds();
            if is_cached
                && let Err(error) = candidate.finish(&self.context).and_then(|built| self.swap_in(built))
            {
                self.give_up(&error);
            }
        }
    }

    /// Loads the wanted kernel, or starts to build it, unless that has been done or has yet to be earned.
    pub(super) fn follow_profile(&mut self) {
        if self.has_given_up || self.is_building() || self.is_up_to_date() {
            return;
        }
        let waits = self.context.tier == Tier::Compile;
        let is_underway =
            |builds: &Vec<Arc<BuildEntry>>| builds.iter().any(|build| build.ended.get().is_none());
        if !waits && lock(&self.history.latest_builds).get(&self.build_name()).is_some_and(is_underway) {
            return;
        }
        let wanted = self.profile().wanted.clone();
        if wanted.set.is_empty() || wanted == self.compiled.kernel {
            self.followed = Some(wanted);
        } else if self.pay_for_wanted(self.available_seconds()) {
            self.start(wanted, false);
            self.finish_build(waits);
        }
    }

    /// Takes what is cached of a kernel, and starts to build the rest.
    fn start(&mut self, kernel: BuiltKernel, insist: bool) {
        let (count, style) = (kernel.set.len(), if self.target.lockstep { "lockstep " } else { "" });
        self.followed = Some(kernel.clone());
        let mut candidate = Candidate::new(&self.program, (self.target, self.cost), kernel, &self.compiled);
        if !candidate.load_cached(&self.context) {
            tracing::info!("building a {style}kernel with {count} hot functions");
            self.announce(self.build_name(), candidate.start_builds(&self.context, insist));
        }
        self.building = Some(candidate);
    }

    pub(super) fn is_up_to_date(&self) -> bool {
        self.followed.as_ref() == Some(&self.profile().wanted)
    }

    pub(super) fn finish_build(&mut self, wait: bool) {
        self.try_finish_build(wait).unwrap_or_else(|error| self.give_up(&error));
    }

    fn try_finish_build(&mut self, wait: bool) -> Result<()> {
        let Some(candidate) = self.building.take_if(|candidate| wait || candidate.is_built()) else {
            return Ok(());
        };
        let (seconds, started) = (candidate.seconds(), Instant::now());
        let compiled = candidate.finish(&self.context);
        self.build_seconds += seconds + started.elapsed().as_secs_f64();
        self.swap_in(compiled?)
    }

    fn give_up(&mut self, error: &anyhow::Error) {
        match self.context.has_warned.swap(true, Ordering::Relaxed) {
            false => tracing::warn!("hot code stays interpreted: {error:#}"),
            true => tracing::info!("another build has failed: {error:#}"),
        }
        self.has_given_up = true;
    }

    fn swap_in(&mut self, mut compiled: Compiled) -> Result<()> {
        tracing::info!("running with {} compiled functions", compiled.functions);
        let linked = self.context.device.link(self.target, &compiled.parts, self.program.function_count());
        let kernel = linked.unwrap_or_else(|| compiled.parts[0].clone());
        let marks = (compiled.kernel.marks || self.target.paged) && !self.target.lockstep;
        self.loaded = Some(self.with_module(kernel, &compiled.code, marks)?);
        if !self.cost.has_parts {
            compiled.code = Vec::new();
        }
        self.compiled = compiled;
        if self.last_built().as_ref() != Some(&self.compiled.kernel) {
            let mut profile = self.profile();
            profile.built.insert(self.target_name(), self.compiled.kernel.clone());
            (profile.rate, profile.missed) = Default::default();
            profile.calls.start_new_kernel();
            drop(profile);
            self.save_profile();
        }
        Ok(())
    }

    fn with_module(&self, kernel: Handle, code: &[Instruction], marks: bool) -> Result<Loaded> {
        let device = &self.context.device;
        let data = match self.loaded.as_ref().or(self.interpreter.as_ref()) {
            Some(loaded) => loaded.data.clone(),
            None => device.upload(bytemuck::cast_slice(self.program.image().words()))?,
        };
        let resident_lanes = device.resident_lanes(&kernel, self.target);
        Ok(Loaded { kernel, data, marks, resident_lanes, code: device.upload(bytemuck::cast_slice(code))? })
    }
}

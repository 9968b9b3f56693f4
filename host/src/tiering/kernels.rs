//! Which kernel a module runs in on one device and layout, and when it gets a better one.
//!
//! The profile says which kernel is *wanted*. Each layout that is in use follows that, with a build of its own.

use super::DeviceContext;
use super::build::{self, Build};
use super::shared_profile::SharedProfile;
use crate::device::Handle;
use crate::model::Tier;
use crate::policy::{Activity, BuiltKernel, HotSet, JobStats, TierProfile};
use crate::sync::lock;
use anyhow::Result;
use gpuwasm_cl::abi::Instruction;
use gpuwasm_cl::{Code, Target, kernel_source};
use gpuwasm_compiler::{Program, Stores};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

/// A kernel and the buffers of the module that go with it.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub kernel: Handle,
    pub data: Handle,
    pub code: Handle,
    /// Whether it marks all that it writes to a heap.
    pub marks: bool,
    /// How many of its lanes the device runs at once, if the driver says.
    pub resident_lanes: Option<u64>,
}

/// A hot set, ready to be built or loaded.
struct Candidate {
    kernel: BuiltKernel,
    /// Whether it marks what it writes, which depends on the layout too.
    marks: bool,
    /// How many of the set's functions could be compiled.
    functions: usize,
    source: String,
    code: Vec<Instruction>,
}

#[derive(Clone)]
pub(crate) struct SharedKernels(Arc<Mutex<Kernels>>);

impl SharedKernels {
    pub(super) fn new(
        context: Arc<DeviceContext>,
        program: Arc<Program>,
        profile: Arc<SharedProfile>,
        target: Target,
    ) -> Self {
        Self(Arc::new(Mutex::new(Kernels {
            has_given_up: context.tier == Tier::Interpret,
            context,
            program,
            target,
            profile,
            loaded: None,
            interpreter: None,
            compiled: BuiltKernel::default(),
            compiled_functions: 0,
            followed: None,
            building: None,
            is_training: false,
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
    target: Target,
    pub(super) profile: Arc<SharedProfile>,
    loaded: Option<Loaded>,
    interpreter: Option<Loaded>,
    /// What `loaded` has compiled.
    pub(super) compiled: BuiltKernel,
    pub(super) compiled_functions: usize,
    /// The wanted kernel that was last looked for in the cache, or built. `None` before the first look.
    pub(super) followed: Option<BuiltKernel>,
    building: Option<(Candidate, Build)>,
    /// After a failed build, the module keeps the kernel that it has.
    pub(super) has_given_up: bool,
    /// Whether it keeps a profile even so. See `training.rs`.
    pub(super) is_training: bool,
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
        self.compiled_functions > 0
    }

    /// Whether a compiled kernel has ever been loaded for this layout, so that the cache may well have one.
    pub fn was_built(&self) -> bool {
        self.last_built().is_some()
    }

    pub(super) fn last_built(&self) -> Option<BuiltKernel> {
        self.profile.lock().built.get(&format!("{:?}", self.target)).cloned()
    }

    pub(super) fn is_building(&self) -> bool {
        self.building.is_some()
    }

    /// Whether a [`super::LayoutChoice`] decides what it builds.
    fn is_lockstep_trial(&self) -> bool {
        self.target.lockstep && !self.context.target.lockstep
    }

    /// The kernel with no compiled code, which all modules share.
    pub fn interpreter(&mut self) -> Result<Loaded> {
        if let Some(loaded) = &self.interpreter {
            return Ok(loaded.clone());
        }
        let (context, started) = (self.context.clone(), Instant::now());
        let vectors = !self.program.vector_ops().is_empty();
        let mut interpreters = lock(&context.interpreters);
        let known = interpreters.get(&(self.target, vectors)).cloned();
        let kernel = match known.or_else(|| context.device.built_in(self.target)) {
            Some(kernel) => kernel,
            None => {
                build::load_or_build(&context, &kernel_source(self.target, Code::Interpreter { vectors }))?
            }
        };
        interpreters.insert((self.target, vectors), kernel.clone());
        self.build_seconds += started.elapsed().as_secs_f64();
        let loaded = self.with_module(kernel, self.program.code(), true)?;
        Ok(self.interpreter.insert(loaded).clone())
    }

    /// Takes in what a launch did, and what is known of the run's jobs.
    pub fn record(&mut self, activity: &Activity, job_stats: Option<JobStats>) {
        let mut profile = self.profile.lock();
        profile.job_stats = job_stats;
        if !self.has_given_up || self.is_training {
            profile.record(&self.program, activity);
        }
        drop(profile);
        self.consider(TierProfile::EARNS_BUILD);
    }

    /// Whether lanes should count their calls. A module that was asked to be compiled whole is never built again.
    pub fn wants_call_counts(&self) -> bool {
        let is_final = self.context.tier == Tier::Compile
            && self.compiled_functions > 0
            && self.compiled.calls.is_empty();
        (!self.has_given_up || self.is_training) && !self.target.lockstep && !is_final
    }

    pub fn job_stats(&self) -> Option<JobStats> {
        self.profile.lock().job_stats
    }

    /// Saves the profile, and starts the build that the next run will want if that can outlive this one.
    pub fn end_run(&mut self, job_stats: Option<JobStats>) {
        self.profile.lock().job_stats = job_stats;
        if self.context.builds_for_later() {
            self.consider(TierProfile::EARNS_BUILD_FOR_LATER);
        }
        if !self.is_lockstep_trial() || !self.profile.lock().wanted.set.is_empty() {
            self.profile.save();
        }
    }

    /// Time spent on builds and loads so far, one that is under way included.
    pub fn build_seconds(&self) -> f64 {
        self.build_seconds + self.building.as_ref().map_or(0.0, |(_, build)| build.seconds())
    }

    /// Waits for the kernel of [`Tier::Compile`], and says how many functions it has.
    pub fn compile_now(&mut self) -> Result<usize> {
        self.finish_build(true);
        let kernel = self.all_that_fits();
        if kernel.set.is_empty() || !self.context.model.can_compile() {
            self.interpreter()?;
        } else if kernel.set != self.compiled.set {
            let started = Instant::now();
            let candidate = self.candidate(kernel.clone());
            let built = build::load_or_build(&self.context, &candidate.source);
            self.build_seconds += started.elapsed().as_secs_f64();
            self.profile.lock().want(kernel.clone());
            self.followed = Some(kernel);
            self.swap_in(built?, candidate)?;
        }
        Ok(self.compiled_functions)
    }

    /// The source of that kernel.
    pub fn source(&self) -> String {
        self.candidate(self.all_that_fits()).source
    }

    fn all_that_fits(&self) -> BuiltKernel {
        self.profile.lock().all_that_fits(&self.program, TierProfile::EARNS_BUILD_FOR_LATER)
    }

    /// Waits until all that is known to be hot is compiled, or all that fits if nothing is.
    pub fn settle(&mut self) -> Result<()> {
        self.kernel()?;
        self.finish_build(true);
        self.consider(0.0);
        self.finish_build(true);
        if self.compiled.set.is_empty() && !self.has_given_up {
            self.compile_now()?;
        }
        Ok(())
    }

    pub fn compiled_set(&self) -> HotSet {
        self.compiled.set.clone()
    }

    #[cfg(feature = "unstable")]
    pub fn compiled_functions(&self) -> usize {
        self.compiled_functions
    }

    /// The wanted kernel if it is cached. Else the last that was built, while the wanted one is built.
    fn load_first(&mut self) {
        if self.context.tier == Tier::Compile && !self.is_lockstep_trial() {
            return self.compile_now().map_or_else(|error| self.give_up(&error), drop);
        }
        self.follow_profile();
        if let Some(built) = self.last_built().filter(|built| self.followed.as_ref() != Some(built))
            && self.loaded.is_none()
        {
            self.load_cached(built);
        }
    }

    /// Gives the candidate back if it is not in the cache.
    fn load_cached(&mut self, kernel: BuiltKernel) -> Option<Candidate> {
        let started = Instant::now();
        let candidate = self.candidate(kernel);
        let cached = build::load_cached(&self.context, &candidate.source);
        self.build_seconds += started.elapsed().as_secs_f64();
        let Some(handle) = cached else { return Some(candidate) };
        self.swap_in(handle, candidate).unwrap_or_else(|error| self.give_up(&error));
        None
    }

    /// Loads the wanted kernel, or starts to build it, unless that has been done.
    fn follow_profile(&mut self) {
        if self.has_given_up || self.is_building() || self.is_up_to_date() {
            return;
        }
        let (profile, kind) =
            (self.profile.clone(), format!("{} {:?}", self.context.info().compiler, self.target));
        let waits = self.context.tier == Tier::Compile;
        if !waits && lock(&profile.latest_builds).get(&kind).is_some_and(|build| build.ended.get().is_none())
        {
            return;
        }
        let wanted = self.followed.insert(profile.lock().wanted.clone()).clone();
        let Some(candidate) = (!wanted.set.is_empty()).then(|| self.load_cached(wanted)).flatten() else {
            return;
        };
        let style = if self.target.lockstep { "lockstep " } else { "" };
        tracing::info!("building a {style}kernel with {} hot functions", candidate.kernel.set.len());
        let build = Build::start(&self.context, &candidate.source, false);
        lock(&profile.latest_builds).insert(kind, build.log_entry.clone());
        self.building = Some((candidate, build));
        self.finish_build(waits);
    }

    fn is_up_to_date(&self) -> bool {
        self.followed.as_ref() == Some(&self.profile.lock().wanted)
    }

    /// Asks for a better kernel, if code has been interpreted for `earned` seconds, or marks, fewer guesses
    /// or a new plan of its calls would pay.
    fn consider(&mut self, earned: f64) {
        if self.has_given_up || self.is_building() {
            return;
        }
        let earned = if self.is_lockstep_trial() { TierProfile::EARNS_LOCKSTEP_BUILD } else { earned };
        let mut profile = self.profile.lock();
        let may_replan = self.context.tier == Tier::Auto && self.compiled == profile.wanted;
        let guesses_less =
            may_replan && !self.target.lockstep && profile.drop_wrong_guesses(&self.program, earned);
        let same_set = || {
            let lacks_marks = profile.lacks_marks() && !self.target.paged;
            (lacks_marks || guesses_less || may_replan && profile.has_poor_call_plan(&self.program, earned))
                .then(|| profile.wanted.set.clone())
        };
        let (next, marks) = (profile.next_set(&self.program, earned).or_else(same_set), profile.marks_pay());
        drop(profile);
        // Another device or layout may have just asked for a kernel, which then comes first.
        if let Some(set) = next.filter(|_| guesses_less || self.followed.is_none() || self.is_up_to_date()) {
            self.request(set, marks);
        }
    }

    pub(super) fn request(&mut self, set: HotSet, marks: bool) {
        if self.is_building() || self.has_given_up {
            return;
        }
        let kernel =
            self.profile.lock().kernel_for(&self.program, set, marks || self.context.tier == Tier::Compile);
        self.profile.lock().want(kernel);
        self.profile.save();
        self.follow_profile();
    }

    fn candidate(&self, kernel: BuiltKernel) -> Candidate {
        let (set, marks) = (kernel.set.iter().copied(), kernel.marks || self.target.paged);
        let stores = match (self.target.paged, marks) {
            (true, _) => Stores::Paged,
            (_, true) => Stores::Marked,
            _ => Stores::Unmarked,
        };
        let misses = self.profile.lock().misses.clone();
        let hot = match self.target {
            Target { lockstep: true, .. } => self.program.compile_lockstep(set, &kernel.calls, &misses),
            Target { warp: 1, .. } => self.program.compile(set, &kernel.calls, stores),
            _ => self.program.compile_for_warps(set, &kernel.calls, stores, &misses, &kernel.busiest),
        };
        Candidate {
            kernel,
            marks: marks && !self.target.lockstep,
            functions: hot.functions,
            source: kernel_source(self.target, Code::Compiled(&hot.compiled)),
            code: hot.code,
        }
    }

    pub(super) fn finish_build(&mut self, wait: bool) {
        let Some((candidate, build)) = self.building.take_if(|(_, build)| wait || build.is_finished()) else {
            return;
        };
        let (binary, seconds) = build.finish();
        self.build_seconds += seconds;
        let kernel = binary.and_then(|binary| self.context.device.load(&binary));
        if let Err(error) = kernel.and_then(|kernel| self.swap_in(kernel, candidate)) {
            self.give_up(&error);
        }
    }

    fn give_up(&mut self, error: &anyhow::Error) {
        tracing::warn!("hot code stays interpreted: {error:#}");
        self.has_given_up = true;
    }

    fn swap_in(&mut self, kernel: Handle, candidate: Candidate) -> Result<()> {
        tracing::info!("running with {} compiled functions", candidate.functions);
        self.loaded = Some(self.with_module(kernel, &candidate.code, candidate.marks)?);
        (self.compiled, self.compiled_functions) = (candidate.kernel, candidate.functions);
        if self.last_built().as_ref() != Some(&self.compiled) {
            let mut profile = self.profile.lock();
            profile.built.insert(format!("{:?}", self.target), self.compiled.clone());
            (profile.rate, profile.missed) = Default::default();
            profile.calls.start_new_kernel();
            drop(profile);
            self.profile.save();
        }
        Ok(())
    }

    fn with_module(&self, kernel: Handle, code: &[Instruction], marks: bool) -> Result<Loaded> {
        let device = &self.context.device;
        let data = match self.loaded.as_ref().or(self.interpreter.as_ref()) {
            Some(loaded) => loaded.data.clone(),
            None => device.upload(bytemuck::cast_slice(self.program.data()))?,
        };
        let resident_lanes = device.resident_lanes(&kernel, self.target);
        Ok(Loaded { kernel, data, marks, resident_lanes, code: device.upload(bytemuck::cast_slice(code))? })
    }
}

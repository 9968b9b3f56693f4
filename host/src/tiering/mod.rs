//! Which kernel a module runs in, and when it earns a better one.
//!
//! A module starts in the best kernel that is cached, else in the interpreter's. Samples of the
//! interpreter feed a profile (`profile.rs`), which now and then asks for a larger hot set. That
//! is built in the background (`build.rs`) and swapped in between two launches.
//!
//! Each layout has its own kernels and profile. On a CPU, `contest.rs` chooses between two.

mod build;
mod contest;
mod habits;
mod heat;
mod helper;
mod profile;
#[cfg(feature = "unstable")]
mod training;

pub(crate) use contest::Contest;
pub(crate) use habits::Habits;
pub use helper::serve_build;
pub(crate) use profile::Activity;

use crate::device::{DeviceKind, Handle};
use crate::engine::{Engine, Tier};
use crate::{cache, lock};
use anyhow::Result;
use build::Build;
use gpuwasm_cl::abi::Instruction;
use gpuwasm_cl::{Code, Target, kernel_source};
use gpuwasm_compiler::{Program, Stores};
use profile::{HotSet, TierProfile};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

/// Interpreted time that earns a first build: in mid-run, and at the end of a run, for the next.
const EARNS_BUILD: f64 = 0.1;
const EARNS_BUILD_FOR_LATER: f64 = 0.01;
/// Marks that would gain this much earn a build by themselves.
const MARKS_EARN_BUILD: f64 = 16.0;

/// A kernel and the buffers of the module that go with it.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub kernel: Handle,
    pub data: Handle,
    pub code: Handle,
    /// Whether it marks all that it writes to a heap.
    pub marks: bool,
}

/// A hot set, ready to be built or loaded.
struct Candidate {
    set: HotSet,
    marks: bool,
    /// How many of them could be compiled.
    functions: usize,
    source: String,
    code: Vec<Instruction>,
}

#[derive(Clone)]
pub(crate) struct SharedTiers(Arc<Mutex<Tiers>>);

impl SharedTiers {
    pub fn new(engine: Engine, program: Arc<Program>, module: &blake3::Hash, target: Target) -> Self {
        Self(Arc::new(Mutex::new(Tiers::new(engine, program, module, target))))
    }

    pub fn lock(&self) -> MutexGuard<'_, Tiers> {
        lock(&self.0)
    }
}

pub(crate) struct Tiers {
    engine: Engine,
    program: Arc<Program>,
    target: Target,
    profile_key: String,
    profile: TierProfile,
    loaded: Option<Loaded>,
    interpreter: Option<Loaded>,
    /// The set that `loaded` has compiled.
    compiled: HotSet,
    compiled_functions: usize,
    building: Option<(Candidate, Build)>,
    /// After a failed build, the module keeps the kernel that it has.
    gave_up: bool,
    /// Whether it keeps a profile even so. See `training.rs`.
    is_training: bool,
    /// Whether the cache has been searched.
    started: bool,
    build_seconds: f64,
}

impl Tiers {
    fn new(engine: Engine, program: Arc<Program>, module: &blake3::Hash, target: Target) -> Self {
        // A CPU's profile has timings too. A GPU's has only what is hot, which holds for any GPU.
        let device = engine.device();
        let place =
            format!("{} {target:?}", if device.kind == DeviceKind::Gpu { "GPU" } else { &device.compiler });
        let profile_key = cache::key("profile", &[module.as_bytes(), place.as_bytes()]);
        let saved = engine.cache().and_then(|cache| cache.read(&profile_key));
        let mut profile: TierProfile =
            saved.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        profile.lockstep = target.lockstep;
        let gave_up = engine.0.tier == Tier::Interpret;
        let compiled = HotSet::new();
        Self {
            engine,
            program,
            target,
            profile_key,
            profile,
            loaded: None,
            interpreter: None,
            compiled,
            compiled_functions: 0,
            building: None,
            gave_up,
            is_training: false,
            started: false,
            build_seconds: 0.0,
        }
    }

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

    /// Swaps in a compiled kernel that is cached or newly built, and says whether one is in use.
    fn load_compiled(&mut self) -> bool {
        if !std::mem::replace(&mut self.started, true) && self.loaded.is_none() && !self.gave_up {
            self.start_compiled();
        }
        self.finish_build(false);
        self.compiled_functions > 0
    }

    /// Whether a [`Contest`] decides what it builds.
    fn is_contender(&self) -> bool {
        self.target.lockstep && !self.engine.0.target.lockstep
    }

    /// Only a child process can finish a build after this one has gone.
    fn builds_for_later(&self) -> bool {
        self.engine.0.tier == Tier::Auto && self.engine.0.helper.is_some() && self.engine.cache().is_some()
    }

    /// The kernel with no compiled code, which all modules share.
    pub fn interpreter(&mut self) -> Result<Loaded> {
        if let Some(loaded) = &self.interpreter {
            return Ok(loaded.clone());
        }
        let (engine, started, vectors) =
            (self.engine.clone(), Instant::now(), !self.program.vector_ops().is_empty());
        let mut interpreters = lock(&engine.0.interpreters);
        let known = interpreters.get(&(self.target, vectors)).cloned();
        let kernel = match known.or_else(|| engine.0.device.built_in(self.target)) {
            Some(kernel) => kernel,
            None => {
                build::load_or_build(&engine, &kernel_source(self.target, Code::Interpreter { vectors }))?
            }
        };
        interpreters.insert((self.target, vectors), kernel.clone());
        self.build_seconds += started.elapsed().as_secs_f64();
        let loaded = self.with_module(kernel, self.program.code(), true)?;
        Ok(self.interpreter.insert(loaded).clone())
    }

    /// Takes in what a launch did.
    pub fn record(&mut self, activity: &Activity) {
        if !self.gave_up || self.is_training {
            self.profile.record(&self.program, activity);
        }
        if !self.gave_up {
            self.consider(EARNS_BUILD);
        }
    }

    pub fn habits(&self) -> Option<Habits> {
        self.profile.habits
    }

    /// Takes in what is known of the jobs of the run that is going on.
    pub fn note_habits(&mut self, habits: Option<Habits>) {
        self.profile.habits = habits;
    }

    pub fn end_run(&mut self, habits: Option<Habits>) {
        self.note_habits(habits);
        if self.builds_for_later() {
            self.consider(EARNS_BUILD_FOR_LATER);
        }
        if !self.is_contender() || !self.profile.wanted.is_empty() {
            self.save_profile();
        }
    }

    /// Time spent on builds and loads so far, one that is under way included.
    pub fn build_seconds(&self) -> f64 {
        self.build_seconds + self.building.as_ref().map_or(0.0, |(_, build)| build.seconds())
    }

    /// Waits for the kernel of [`Tier::Compile`], and says how many functions it has.
    pub fn compile_now(&mut self) -> Result<usize> {
        self.finish_build(true);
        let set = self.profile.all_that_fits(&self.program, EARNS_BUILD_FOR_LATER);
        if set.is_empty() || self.engine.0.device.built_in(self.target).is_some() {
            self.interpreter()?;
        } else if set != self.compiled {
            let started = Instant::now();
            let candidate = self.candidate(set, true);
            let kernel = build::load_or_build(&self.engine, &candidate.source);
            self.build_seconds += started.elapsed().as_secs_f64();
            self.want(&candidate);
            self.swap_in(kernel?, candidate)?;
        }
        Ok(self.compiled_functions())
    }

    /// Waits until all that is known to be hot is compiled, or all that fits if nothing is.
    pub fn settle(&mut self) -> Result<()> {
        self.kernel()?;
        self.finish_build(true);
        self.consider(0.0);
        self.finish_build(true);
        if self.compiled.is_empty() && !self.gave_up {
            self.compile_now()?;
        }
        Ok(())
    }

    pub fn compiled_set(&self) -> HotSet {
        self.compiled.clone()
    }

    pub fn compiled_functions(&self) -> usize {
        self.compiled_functions
    }

    /// The source of that kernel.
    pub fn source(&self) -> String {
        self.candidate(self.profile.all_that_fits(&self.program, EARNS_BUILD_FOR_LATER), true).source
    }

    fn start_compiled(&mut self) {
        if self.engine.0.tier == Tier::Compile && !self.is_contender() {
            if let Err(error) = self.compile_now() {
                self.give_up(&error);
            }
            return;
        }
        let started = Instant::now();
        for (set, marks) in
            [self.profile.wanted.clone(), self.profile.built.clone()].into_iter().zip(self.profile.marks)
        {
            if set.is_empty() || self.loaded.is_some() {
                continue;
            }
            let candidate = self.candidate(set, marks);
            match build::load_cached(&self.engine, &candidate.source) {
                Some(kernel) => self.swap_in(kernel, candidate).unwrap_or_else(|error| self.give_up(&error)),
                None if self.building.is_none() => self.start_build(candidate),
                None => {}
            }
        }
        self.build_seconds += started.elapsed().as_secs_f64();
    }

    fn consider(&mut self, earned: f64) {
        // A contender that does well is still worth a larger set in the long run.
        let earned = if self.is_contender() { 10.0 * EARNS_BUILD } else { earned };
        let gain = self.profile.habits.map_or(0.0, |habits| habits.gain_from_marks());
        let lacks_marks = !self.profile.marks[0] && !self.profile.wanted.is_empty() && !self.target.lockstep;
        let next = self.profile.next_set(&self.program, earned).filter(|_| self.building.is_none());
        if let Some(set) =
            next.or_else(|| (lacks_marks && gain > MARKS_EARN_BUILD).then(|| self.profile.wanted.clone()))
        {
            self.request(set, gain > 1.0);
        }
    }

    fn request(&mut self, set: HotSet, marks: bool) {
        if self.building.is_some() || self.gave_up {
            return;
        }
        let waits = self.engine.0.tier == Tier::Compile;
        let candidate = self.candidate(set, marks || waits || self.target.paged);
        self.want(&candidate);
        self.save_profile();
        self.start_build(candidate);
        self.started = true;
        self.finish_build(waits);
    }

    fn want(&mut self, candidate: &Candidate) {
        self.profile.want(&candidate.set);
        self.profile.marks[0] = candidate.marks;
    }

    fn candidate(&self, set: HotSet, marks: bool) -> Candidate {
        let stores = match (self.target.paged, marks) {
            (true, _) => Stores::Paged,
            (_, true) => Stores::Marked,
            _ => Stores::Unmarked,
        };
        let hot = match self.target.lockstep {
            true => self.program.compile_lockstep(set.iter().copied(), &self.profile.misses),
            false => self.program.compile(set.iter().copied(), stores),
        };
        Candidate {
            set,
            marks: marks && !self.target.lockstep,
            functions: hot.functions,
            source: kernel_source(self.target, Code::Compiled(&hot.compiled)),
            code: hot.code,
        }
    }

    fn start_build(&mut self, candidate: Candidate) {
        let kind = if self.target.lockstep { "lockstep " } else { "" };
        tracing::info!("building a {kind}kernel with {} hot functions", candidate.set.len());
        let build = Build::start(&self.engine, &candidate.source, false);
        self.building = Some((candidate, build));
    }

    fn finish_build(&mut self, wait: bool) {
        let Some((candidate, build)) = self.building.take_if(|(_, build)| wait || build.is_finished()) else {
            return;
        };
        let (binary, seconds) = build.finish();
        self.build_seconds += seconds;
        let kernel = binary.and_then(|binary| self.engine.0.device.load(&binary));
        if let Err(error) = kernel.and_then(|kernel| self.swap_in(kernel, candidate)) {
            self.give_up(&error);
        }
    }

    fn give_up(&mut self, error: &anyhow::Error) {
        tracing::warn!("hot code stays interpreted: {error:#}");
        self.gave_up = true;
    }

    fn swap_in(&mut self, kernel: Handle, candidate: Candidate) -> Result<()> {
        tracing::info!("running with {} compiled functions", candidate.functions);
        self.loaded = Some(self.with_module(kernel, &candidate.code, candidate.marks)?);
        (self.compiled, self.compiled_functions) = (candidate.set, candidate.functions);
        let profile = &mut self.profile;
        if (&profile.built, profile.marks[1], profile.built_rebuilds)
            != (&self.compiled, candidate.marks, profile.rebuilds)
        {
            (profile.built, profile.marks[1]) = (self.compiled.clone(), candidate.marks);
            (profile.built_rebuilds, profile.rate, profile.missed) =
                (profile.rebuilds, Default::default(), Default::default());
            self.save_profile();
        }
        Ok(())
    }

    fn with_module(&self, kernel: Handle, code: &[Instruction], marks: bool) -> Result<Loaded> {
        let device = &self.engine.0.device;
        let data = match self.loaded.as_ref().or(self.interpreter.as_ref()) {
            Some(loaded) => loaded.data.clone(),
            None => device.upload(bytemuck::cast_slice(self.program.data()))?,
        };
        Ok(Loaded { kernel, data, marks, code: device.upload(bytemuck::cast_slice(code))? })
    }

    fn save_profile(&self) {
        let Some(cache) = self.engine.cache() else { return };
        let json = serde_json::to_vec(&self.profile).map_err(anyhow::Error::from);
        if let Err(error) = json.and_then(|json| cache.write(&self.profile_key, &json)) {
            tracing::info!("the profile was not saved: {error:#}");
        }
    }
}

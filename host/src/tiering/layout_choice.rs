//! Chooses between scalar and lockstep code for a module on a CPU, by timing both on its real jobs.
//!
//! If the interpreter's profile says that jobs take the same branches, what is hot is built for lockstep first, and as
//! scalar code only if lockstep does not clearly win. Otherwise scalar code comes first. Each kernel gets the jobs until
//! its rate is known, and the faster keeps them. Rates are of processor time, and are saved with the profiles.
//!
//! Compiled code earns no builds. So where a uniform guest has too few jobs for lockstep, its scalar builds leave
//! enough of the budget for the day when it has more.
//!
//! `policy/lockstep.rs` has the thresholds.

use super::{Kernels, ModuleKernels, SharedKernels};
use crate::model::{Layout, Tier};
use crate::policy::{Allowance, BuiltKernel, LockstepLaunch, LockstepRules, TierProfile};
use anyhow::Result;
use gpuwasm_cl::Target;

pub(crate) struct LayoutChoice {
    scalar: SharedKernels,
    lockstep: SharedKernels,
    pub target: Target,
    rules: LockstepRules,
    /// Of scalar running, until it is worth looking again for a set to run in lockstep.
    seconds_until_search: f64,
    /// Of jobs that were interpreted in scalar lanes while lockstep code was at hand.
    stranded_seconds: f64,
    /// How many times faster lockstep is thought to be.
    pub gain: f64,
    /// Whether the jobs that scalar lanes take may soon be better off in lockstep, where they cannot move.
    pub expects_lockstep: bool,
}

impl LayoutChoice {
    /// `None` where there is no choice to make.
    pub fn new(kernels: &ModuleKernels) -> Option<Self> {
        let context = &kernels.context;
        let is_open = context.layout == Layout::Auto && context.tier != Tier::Interpret;
        Some(Self::with_width(kernels, context.model.vector_lanes.filter(|_| is_open)?))
    }

    fn with_width(kernels: &ModuleKernels, width: u32) -> Self {
        let target = kernels.context.info().target(Target::lockstep(width));
        Self {
            scalar: kernels.usual(),
            lockstep: kernels.for_target(target),
            target,
            rules: LockstepRules { cores: kernels.context.model.compute_units, width: width.into() },
            seconds_until_search: 0.0,
            stranded_seconds: 0.0,
            gain: LockstepRules::HOPED_GAIN,
            expects_lockstep: false,
        }
    }

    fn may_gain(&self, jobs: u64) -> bool {
        self.rules.is_worthwhile(jobs, LockstepRules::HOPED_GAIN)
    }

    /// Whether slices should be cut short, to see where compiled code spends its time.
    pub fn wants_samples(&self, jobs: u64) -> bool {
        let scalar = self.scalar.lock();
        let profile = scalar.profile();
        let is_unknown = scalar.compiled.functions > 0 && !profile.functions.is_known();
        self.may_gain(jobs) && !profile.has_short_jobs() && is_unknown
    }

    /// Whether the next jobs, of `jobs` in all, are to run in lockstep. Short ones never are, since lockstep does
    /// not mark what they write.
    pub fn prefers_lockstep(&mut self, jobs: u64, has_short_jobs: bool) -> bool {
        let kernels = (self.scalar.clone(), self.lockstep.clone());
        let (scalar, lockstep) = (&mut *kernels.0.lock(), &mut *kernels.1.lock());
        if has_short_jobs || lockstep.has_given_up {
            (scalar.reserved_seconds, self.expects_lockstep) = (0.0, false);
            return false;
        }
        scalar.reserved_seconds = self.plan_builds(scalar, lockstep, jobs);
        let is_timed = scalar.profile().rate.is_known();
        let prefers = is_timed && self.is_faster(scalar, lockstep, jobs);
        let is_awaited = scalar.reserved_seconds > 0.0 || !is_timed && lockstep.wants_any();
        self.expects_lockstep = prefers || is_awaited && self.may_gain(jobs);
        prefers
    }

    /// Whether lockstep has a kernel that is faster, or has yet to be timed. It starts the builds that the rates call for.
    fn is_faster(&mut self, scalar: &mut Kernels, lockstep: &mut Kernels, jobs: u64) -> bool {
        // The rate is that of an earlier kernel until the one that is wanted has been loaded.
        if lockstep.wants_any() && !lockstep.has_built_wanted() && self.may_gain(jobs) {
            lockstep.load_compiled();
        }
        let (scalar_rate, lockstep_rate) = (scalar.profile().rate, lockstep.profile().rate);
        let known_gain = lockstep_rate.gain_over(scalar_rate);
        if known_gain.is_some() {
            lockstep.rebuild_if_poor();
        }
        self.gain = known_gain.filter(|_| !scalar_rate.is_guess()).unwrap_or(LockstepRules::HOPED_GAIN);
        // Until scalar code is compiled, lockstep has only the interpreter to beat.
        if scalar_rate.is_guess() && lockstep_rate.needs_comparison(scalar_rate) {
            scalar.load_compiled();
            scalar.consider(TierProfile::EARNS_BUILD);
            self.gain = self.gain.min(lockstep_rate.gain_as_it_is(scalar_rate));
        }
        self.rules.is_worthwhile(jobs, self.gain) && lockstep.wants_any() && lockstep.load_compiled()
    }

    /// Starts lockstep's first build if it is time for that. Gives the seconds of the budget that scalar code must leave
    /// alone, which are infinite while lockstep comes first.
    fn plan_builds(&mut self, scalar: &Kernels, lockstep: &mut Kernels, jobs: u64) -> f64 {
        let is_first = scalar.context.tier == Tier::Auto && !scalar.wants_any();
        let may_come_first = is_first && self.may_gain(jobs);
        if lockstep.wants_any() {
            return if may_come_first && !self.needs_scalar_code(scalar, lockstep) {
                f64::INFINITY
            } else {
                0.0
            };
        } else if self.seconds_until_search > 0.0 {
            return scalar.reserved_seconds;
        }
        let is_uniform = scalar.profile().suits_lockstep(&scalar.program);
        if is_first && is_uniform.is_none() {
            return lockstep.cost.of_largest_lockstep_set();
        }
        self.seconds_until_search = LockstepRules::SECONDS_BETWEEN_SEARCHES;
        let Some(kernel) = lockstep.kernel_for_what_is_hot_in(scalar) else { return 0.0 };
        let seconds = match is_uniform {
            Some(true) if may_come_first => f64::INFINITY,
            Some(true) => kernel.build_seconds(&scalar.program, lockstep.cost, None),
            _ => 0.0,
        };
        let has_ended_jobs = scalar.job_stats().is_some();
        let rate = scalar.profile().rate;
        let is_time_for_trial =
            rate.is_known() && !rate.is_guess() && (has_ended_jobs || rate.is_well_known());
        if self.may_gain(jobs) && (is_uniform == Some(true) || is_time_for_trial) {
            lockstep.request(kernel);
        }
        seconds
    }

    /// Whether lockstep, which came first, has not clearly won, or the jobs that began before it are long.
    fn needs_scalar_code(&self, scalar: &Kernels, lockstep: &Kernels) -> bool {
        let (scalar_rate, profile) = (scalar.profile().rate, lockstep.profile());
        let may_improve = profile.has_new_misses() && profile.may_be_rebuilt() && profile.rate.is_poor();
        profile.rate.needs_comparison(scalar_rate) && !may_improve
            || self.stranded_seconds > profile.wanted.build_seconds(&scalar.program, scalar.cost, None)
    }

    /// Takes in a launch of either kernel.
    pub fn record(&mut self, in_lockstep: bool, launch: &LockstepLaunch) {
        let (scalar, lockstep) = (self.scalar.lock(), self.lockstep.lock());
        self.seconds_until_search -= launch.seconds;
        if !in_lockstep && lockstep.compiled.functions > 0 {
            self.stranded_seconds += launch.interpreted_seconds;
        }
        let (ran, other) = if in_lockstep { (&lockstep, &scalar) } else { (&scalar, &lockstep) };
        ran.profile().rate.record(launch);
        // The interpreter is not worth another try.
        let mut other = other.profile();
        if !in_lockstep || !other.rate.is_guess() {
            other.rate.fade(launch);
        }
    }

    /// Saves lockstep's profile, and starts the build that the next run will want if that can outlive this one.
    pub fn end_run(&mut self, jobs: u64) {
        let kernels = (self.scalar.clone(), self.lockstep.clone());
        let (scalar, lockstep) = (&mut *kernels.0.lock(), &mut *kernels.1.lock());
        lockstep.end_run(scalar.job_stats(), true);
        if scalar.context.builds_for_later() && self.may_gain(jobs) && !lockstep.has_given_up {
            self.seconds_until_search = 0.0;
            self.plan_builds(scalar, lockstep, jobs);
            if lockstep.profile().rate.has_been_tried() {
                lockstep.rebuild_if_poor();
            }
        }
        scalar.reserved_seconds = 0.0;
    }

    /// For a user who has asked to compile a module that may never have run. A later run can then try lockstep.
    pub fn grant_build(&self) {
        let lockstep = self.lockstep.lock();
        lockstep.history.budget.lock().grant(lockstep.cost.of_largest_lockstep_set());
        lockstep.history.budget.save();
    }

    /// Waits for a lockstep kernel of what is known to be hot, if that is little enough.
    pub fn compile_hot_code(&self) -> Result<()> {
        let (scalar, mut lockstep) = (self.scalar.lock(), self.lockstep.lock());
        lockstep.kernel_for_what_is_hot_in(&scalar).map_or(Ok(()), |kernel| lockstep.build_now(kernel, true))
    }
}

impl Kernels {
    fn wants_any(&self) -> bool {
        !self.profile().wanted.set.is_empty()
    }

    fn kernel_for_what_is_hot_in(&self, scalar: &Self) -> Option<BuiltKernel> {
        let (theirs, mut ours) = (scalar.profile(), self.profile());
        let set = theirs.functions.lockstep_set(&self.program).filter(|_| !theirs.has_short_jobs())?;
        ours.calls = theirs.calls.clone();
        Some(ours.kernel_for(&self.program, &set | &ours.wanted.set, false))
    }

    /// Builds again without the guesses that were wrong and with what was interpreted, if that may help.
    fn rebuild_if_poor(&mut self) {
        let Some(wait) = self.profile().rate.seconds_that_earn_rebuild() else { return };
        if self.is_building() || !self.has_built_wanted() {
            return;
        }
        let (allowance, profile) = (Allowance { wait, seconds: self.available_seconds() }, self.profile());
        let larger = profile.next_set(&self.program, self.cost, allowance);
        if (larger.is_some() || profile.has_new_misses()) && profile.may_be_rebuilt() {
            let kernel = profile.kernel_for(
                &self.program,
                larger.unwrap_or_else(|| profile.wanted.set.clone()),
                false,
            );
            let kernel = profile.without_wrong_guesses(kernel);
            drop(profile);
            self.request(kernel);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DeviceChoice;
    use crate::spec::{GuestModule, unknown_import};
    use crate::tiering::{DeviceContext, Settings};
    use std::sync::Arc;

    const MANY_JOBS: u64 = 1000;

    /// On two cores. Both kernels count as built, and neither has been timed.
    fn choice() -> LayoutChoice {
        let device = crate::device::open_unprobed(DeviceChoice::Sim, 2).unwrap();
        let context = Arc::new(DeviceContext::new(device, &Settings::default(), Arc::default()));
        let module = Arc::new(GuestModule::new("", "(module (func))".into(), &mut unknown_import).unwrap());
        let choice = LayoutChoice::with_width(&ModuleKernels::on_devices(&module, &[context])[0], 8);
        for kernels in [&choice.scalar, &choice.lockstep] {
            let kernels = &mut *kernels.lock();
            let (kernel, name) =
                (BuiltKernel { set: [0].into(), ..BuiltKernel::default() }, kernels.target_name());
            kernels.profile().want(kernel.clone());
            kernels.profile().built.insert(name, kernel.clone());
            (kernels.followed, kernels.has_given_up, kernels.compiled.functions) = (Some(kernel), false, 1);
        }
        choice
    }

    /// The share of the launches that go to lockstep, if it is `gain` times as fast.
    fn share(choice: &mut LayoutChoice, gain: f64, launches: u32) -> f64 {
        let mut launch = || {
            let in_lockstep = choice.prefers_lockstep(MANY_JOBS, false);
            let fuel = if in_lockstep { 1e6 * gain } else { 1e6 };
            choice.record(
                in_lockstep,
                &LockstepLaunch { fuel, seconds: 0.02, interpreted_seconds: 0.0, running_share: 1.0 },
            );
            in_lockstep
        };
        (0..launches).filter(|_| launch()).count() as f64 / f64::from(launches)
    }

    #[test]
    fn the_faster_kernel_gets_the_jobs_and_the_slower_a_try_now_and_then() {
        for (gain, least, most) in [(0.2, 0.001, 0.01), (1.05, 0.001, 0.01), (1.5, 0.99, 0.9999)] {
            let mut choice = choice();
            share(&mut choice, gain, 100);
            let share = share(&mut choice, gain, 20_000);
            assert!((least..=most).contains(&share), "a gain of {gain} got {share}");
        }
    }

    #[test]
    fn a_saved_profile_remembers_the_winner() {
        let (mut first, mut second) = (choice(), choice());
        share(&mut first, 4.0, 100);
        assert!(!second.prefers_lockstep(MANY_JOBS, false));
        for (from, to) in [(&first.scalar, &second.scalar), (&first.lockstep, &second.lockstep)] {
            let saved = serde_json::to_vec(&*from.lock().profile()).unwrap();
            *to.lock().profile() = serde_json::from_slice(&saved).unwrap();
        }
        assert!(second.prefers_lockstep(MANY_JOBS, false) && (second.gain - 4.0).abs() < 0.01);
        // Two cores run four jobs sooner than one runs a vector.
        assert!(second.prefers_lockstep(16, false) && !second.prefers_lockstep(4, false));
        assert!(!second.prefers_lockstep(MANY_JOBS, true), "short jobs stay out of lockstep");
    }
}

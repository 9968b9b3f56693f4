//! Chooses between scalar and lockstep code for a module on a CPU, by timing both on its real jobs.
//!
//! If the interpreter's profile says that jobs take the same branches, what is hot is built for lockstep first, and as
//! scalar code only if lockstep does not clearly win. Otherwise scalar code comes first. Each kernel gets the jobs until
//! its rate is known, and the faster keeps them. Rates are of processor time, and are saved with the profiles.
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
    pub rules: LockstepRules,
    /// Of scalar running, until it is worth looking again for a set to run in lockstep.
    seconds_until_search: f64,
    /// Of jobs that were interpreted in scalar lanes while lockstep code was at hand.
    stranded_seconds: f64,
    /// How many times faster lockstep is thought to be.
    pub gain: f64,
}

impl LayoutChoice {
    /// `None` where there is no choice to make.
    pub fn new(kernels: &ModuleKernels) -> Option<Self> {
        let context = &kernels.context;
        let is_open = context.layout == Layout::Auto && context.tier != Tier::Interpret;
        Some(Self::with_width(kernels, context.model.vector_lanes.filter(|_| is_open)?))
    }

    fn with_width(kernels: &ModuleKernels, width: u32) -> Self {
        let target = Target::lockstep(width);
        Self {
            scalar: kernels.usual(),
            lockstep: kernels.for_target(target),
            target,
            rules: LockstepRules { cores: kernels.context.model.compute_units, width: width.into() },
            seconds_until_search: 0.0,
            stranded_seconds: 0.0,
            gain: LockstepRules::HOPED_GAIN,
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

    /// Whether the next jobs, of `jobs` in all, are to run in lockstep.
    pub fn prefers_lockstep(&mut self, jobs: u64) -> bool {
        let kernels = (self.scalar.clone(), self.lockstep.clone());
        let (scalar, lockstep) = (&mut *kernels.0.lock(), &mut *kernels.1.lock());
        scalar.is_deferred = self.puts_lockstep_first(scalar, lockstep, jobs);
        let (scalar_rate, lockstep_rate) = (scalar.profile().rate, lockstep.profile().rate);
        if !scalar_rate.is_known() || lockstep.has_given_up {
            return false;
        }
        // The rate is that of an earlier kernel until the one that is wanted has been loaded.
        if lockstep.wants_any() && !lockstep.has_built_wanted() && self.may_gain(jobs) {
            lockstep.load_compiled();
        } else if lockstep_rate.gain_over(scalar_rate).is_some() {
            lockstep.rebuild_if_poor();
        }
        // Until scalar code is compiled, lockstep has only the interpreter to beat.
        let known_gain = lockstep_rate.gain_over(scalar_rate).filter(|_| !scalar_rate.is_guess());
        self.gain = known_gain.unwrap_or(LockstepRules::HOPED_GAIN);
        if scalar_rate.is_guess() && lockstep_rate.needs_comparison(scalar_rate) {
            scalar.load_compiled();
            scalar.consider(TierProfile::EARNS_BUILD);
            self.gain = self.gain.min(lockstep_rate.gain_as_it_is(scalar_rate));
        }
        if !self.rules.is_worthwhile(jobs, self.gain) {
            return false;
        }
        let is_time_to_search =
            !scalar_rate.is_guess() && (scalar.job_stats().is_some() || scalar_rate.is_well_known());
        if !lockstep.wants_any() && is_time_to_search && self.seconds_until_search <= 0.0 {
            self.seconds_until_search = LockstepRules::SECONDS_BETWEEN_SEARCHES;
            lockstep.request_what_is_hot_in(scalar);
        }
        lockstep.wants_any() && lockstep.load_compiled()
    }

    /// Whether scalar code should wait: until the profile has told what the jobs are like, and if they are uniform,
    /// for as long as lockstep serves them well. It starts lockstep's build then.
    fn puts_lockstep_first(&mut self, scalar: &Kernels, lockstep: &mut Kernels, jobs: u64) -> bool {
        if scalar.context.tier != Tier::Auto
            || scalar.wants_any()
            || lockstep.has_given_up
            || !self.may_gain(jobs)
        {
            return false;
        }
        if !lockstep.wants_any() {
            if self.seconds_until_search > 0.0 {
                return scalar.is_deferred;
            }
            let Some(is_uniform) = scalar.profile().suits_lockstep(&scalar.program) else { return true };
            self.seconds_until_search = LockstepRules::SECONDS_BETWEEN_SEARCHES;
            if is_uniform {
                lockstep.request_what_is_hot_in(scalar);
            }
            return is_uniform;
        }
        let (scalar_rate, profile) = (scalar.profile().rate, lockstep.profile());
        // A job that has started in a scalar lane stays there.
        let scalar_seconds = profile.wanted.build_seconds(&scalar.program, scalar.cost, None);
        !profile.rate.needs_comparison(scalar_rate)
            && self.stranded_seconds < LockstepRules::STRANDED_SECONDS.max(scalar_seconds)
    }

    /// Takes in a launch of either kernel.
    pub fn record(&mut self, in_lockstep: bool, launch: &LockstepLaunch) {
        let (scalar, lockstep) = (self.scalar.lock(), self.lockstep.lock());
        self.seconds_until_search -= launch.seconds;
        if !in_lockstep && lockstep.compiled.functions > 0 {
            self.stranded_seconds += launch.interpreted_seconds / self.rules.cores as f64;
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
        if scalar.context.builds_for_later() && self.may_gain(jobs) {
            self.seconds_until_search = 0.0;
            if lockstep.profile().rate.has_been_tried() {
                lockstep.rebuild_if_poor();
            } else if !self.puts_lockstep_first(scalar, lockstep, jobs)
                && !lockstep.wants_any()
                && scalar.was_built()
            {
                lockstep.request_what_is_hot_in(scalar);
            }
        }
        scalar.is_deferred = false;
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

    fn request_what_is_hot_in(&mut self, scalar: &Self) {
        if let Some(kernel) = self.kernel_for_what_is_hot_in(scalar) {
            self.request(kernel);
        }
    }

    /// Builds again without the guesses that were wrong and with what was interpreted, if that may help.
    fn rebuild_if_poor(&mut self) {
        let Some(wait) = self.profile().rate.seconds_that_earn_rebuild() else { return };
        if self.is_building() || !self.has_built_wanted() {
            return;
        }
        let (allowance, profile) = (Allowance { wait, seconds: self.available_seconds() }, self.profile());
        let larger = profile.next_set(&self.program, self.cost, allowance);
        if (larger.is_some() || profile.has_new_misses())
            && profile.wanted.rebuilds < LockstepRules::MAX_REBUILDS
        {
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
        let device = crate::device::open_one(DeviceChoice::Sim, 2, false).unwrap().0;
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
            let in_lockstep = choice.prefers_lockstep(MANY_JOBS);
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
        assert!(!second.prefers_lockstep(MANY_JOBS));
        for (from, to) in [(&first.scalar, &second.scalar), (&first.lockstep, &second.lockstep)] {
            let saved = serde_json::to_vec(&*from.lock().profile()).unwrap();
            *to.lock().profile() = serde_json::from_slice(&saved).unwrap();
        }
        assert!(second.prefers_lockstep(MANY_JOBS) && (second.gain - 4.0).abs() < 0.01);
        // Two cores run four jobs sooner than one runs a vector.
        assert!(second.prefers_lockstep(16) && !second.prefers_lockstep(4));
    }
}

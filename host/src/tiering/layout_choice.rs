//! Chooses between scalar and lockstep code for a module on a CPU, by timing both on its real jobs.
//!
//! Once the scalar tier has shown what is hot, that is built for lockstep too. Each kernel then
//! gets the jobs until its rate is known, and the faster keeps them. Rates are saved with the
//! profiles. `policy/lockstep.rs` has the thresholds.

use super::{Kernels, ModuleKernels, SharedKernels};
use crate::model::{Layout, Tier};
use crate::policy::{LockstepLaunch, LockstepRules};
use gpuwasm_cl::Target;

pub(crate) struct LayoutChoice {
    scalar: SharedKernels,
    lockstep: SharedKernels,
    pub target: Target,
    pub rules: LockstepRules,
    /// Of scalar running, until it is worth looking again for a set to run in lockstep.
    seconds_until_search: f64,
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
            gain: LockstepRules::HOPED_GAIN,
        }
    }

    fn may_gain(&self, jobs: u64) -> bool {
        self.rules.is_worthwhile(jobs, LockstepRules::HOPED_GAIN)
    }

    /// Whether slices should be cut short, to see where compiled code spends its time.
    pub fn wants_samples(&self, jobs: u64) -> bool {
        let scalar = self.scalar.lock();
        let profile = scalar.profile.lock();
        let is_unknown = scalar.compiled_functions > 0 && !profile.functions.is_known();
        self.may_gain(jobs) && !profile.has_short_jobs() && is_unknown
    }

    /// Whether the next jobs, of `jobs` in all, are to run in lockstep.
    pub fn prefers_lockstep(&mut self, jobs: u64) -> bool {
        let (scalar, mut lockstep) = (self.scalar.lock(), self.lockstep.lock());
        let (scalar_rate, lockstep_rate) = (scalar.profile.lock().rate, lockstep.profile.lock().rate);
        if !scalar_rate.is_known() || lockstep.has_given_up {
            return false;
        }
        let known_gain = lockstep_rate.gain_over(scalar_rate);
        self.gain = known_gain.unwrap_or(LockstepRules::HOPED_GAIN);
        // The rate is that of an earlier kernel until the one that is wanted has been loaded.
        if lockstep.awaits_rebuild() && self.may_gain(jobs) {
            lockstep.load_compiled();
        } else if known_gain.is_some() {
            lockstep.rebuild_if_poor();
        }
        if !self.rules.is_worthwhile(jobs, self.gain) {
            return false;
        }
        let is_time_to_search = scalar.job_stats().is_some() || scalar_rate.is_well_known();
        if !lockstep.wants_any() && is_time_to_search && self.seconds_until_search <= 0.0 {
            self.seconds_until_search = LockstepRules::SECONDS_BETWEEN_SEARCHES;
            lockstep.request_what_is_hot_in(&scalar);
        }
        lockstep.wants_any() && lockstep.load_compiled()
    }

    /// Takes in a launch of either kernel.
    pub fn record(&mut self, in_lockstep: bool, launch: &LockstepLaunch) {
        let (scalar, lockstep) = (self.scalar.lock(), self.lockstep.lock());
        self.seconds_until_search -= launch.seconds;
        let (ran, other) = if in_lockstep { (&lockstep, &scalar) } else { (&scalar, &lockstep) };
        if ran.compiled_functions > 0 {
            ran.profile.lock().rate.record(launch, !in_lockstep && lockstep.is_building());
            other.profile.lock().rate.fade(launch);
        }
    }

    /// Saves lockstep's profile, and starts the build that the next run will want if that can outlive this one.
    pub fn end_run(&self, jobs: u64) {
        let (scalar, mut lockstep) = (self.scalar.lock(), self.lockstep.lock());
        lockstep.end_run(scalar.job_stats());
        if !scalar.context.builds_for_later() || !self.may_gain(jobs) {
            return;
        }
        if !lockstep.wants_any() && scalar.wants_any() {
            lockstep.request_what_is_hot_in(&scalar);
        } else if lockstep.profile.lock().rate.has_been_tried() {
            lockstep.rebuild_if_poor();
        }
    }
}

impl Kernels {
    fn wants_any(&self) -> bool {
        !self.profile.lock().wanted.set.is_empty()
    }

    fn awaits_rebuild(&self) -> bool {
        let built_rebuilds = self.last_built().map_or(0, |built| built.rebuilds);
        built_rebuilds != self.profile.lock().wanted.rebuilds
    }

    fn request_what_is_hot_in(&mut self, scalar: &Self) {
        let profile = scalar.profile.lock();
        if let Some(set) = profile.functions.lockstep_set(&self.program).filter(|_| !profile.has_short_jobs())
        {
            self.profile.lock().calls = profile.calls.clone();
            self.request(set, false);
        }
    }

    /// Builds again without the guesses that were wrong and with what was interpreted, if that may help.
    fn rebuild_if_poor(&mut self) {
        let Some(earned) = self.profile.lock().rate.seconds_that_earn_rebuild() else { return };
        if self.is_building() || self.awaits_rebuild() {
            return;
        }
        let mut profile = self.profile.lock();
        let larger = profile.next_set(&self.program, earned);
        let may_help = larger.is_some() || !profile.missed.is_subset(&profile.misses);
        if may_help && profile.wanted.rebuilds < LockstepRules::MAX_REBUILDS {
            let missed = std::mem::take(&mut profile.missed);
            profile.misses.extend(missed);
            profile.wanted.rebuilds += 1;
            let set = larger.unwrap_or_else(|| profile.wanted.set.clone());
            drop(profile);
            self.request(set, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DeviceChoice;
    use crate::policy::BuiltKernel;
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
            kernels.profile.lock().want(BuiltKernel { set: [0].into(), ..BuiltKernel::default() });
            kernels.followed = Some(kernels.profile.lock().wanted.clone());
            (kernels.has_given_up, kernels.compiled_functions) = (false, 1);
        }
        choice
    }

    /// The share of the launches that go to lockstep, if it is `gain` times as fast.
    fn share(choice: &mut LayoutChoice, gain: f64, launches: u32) -> f64 {
        let mut launch = || {
            let in_lockstep = choice.prefers_lockstep(MANY_JOBS);
            let fuel = if in_lockstep { 1e6 * gain } else { 1e6 };
            choice.record(in_lockstep, &LockstepLaunch { fuel, seconds: 0.02, running_share: 1.0 });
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
            let saved = serde_json::to_vec(&*from.lock().profile.lock()).unwrap();
            *to.lock().profile.lock() = serde_json::from_slice(&saved).unwrap();
        }
        assert!(second.prefers_lockstep(MANY_JOBS) && (second.gain - 4.0).abs() < 0.01);
        // Two cores run four jobs sooner than one runs a vector.
        assert!(second.prefers_lockstep(16) && !second.prefers_lockstep(4));
    }
}

//! Chooses between scalar and lockstep code for a module, by timing both on its real jobs.
//!
//! Once the scalar tier has shown what is hot, that is built for lockstep too. Each kernel then
//! gets the jobs until its rate is known, and the faster keeps them. Rates are saved with the
//! profiles. What is known of the loser fades slowly, so it gets another try now and then.

use super::{Activity, SharedTiers, Tiers};
use crate::{Batch, Layout, Tier};
use gpuwasm_cl::Target;
use serde::{Deserialize, Serialize};

/// A core's seconds that tell a rate, and fewer where it is plainly the loser.
const SECONDS_TO_KNOW: [f64; 2] = [0.05, 0.3];
const SECONDS_TO_LOSE: f64 = 0.1;
const PLAIN_LOSS: f64 = 0.4;
/// Older launches fade after this long.
const MEMORY_SECONDS: f64 = 2.0;
/// A second's running takes this much off the time for which the other kernel has been seen.
const FADING: f64 = 0.002;
/// Lockstep takes more memory and holds jobs back for their neighbours, so it must win by this much.
const LEAST_GAIN: f64 = 1.1;
/// What lockstep is taken to gain until that is known.
const HOPED_GAIN: f64 = 3.0;
/// Wrong guesses are worth another build unless this much of the lanes' time goes to vector code.
const GOOD_SHARE: f64 = 0.75;
const MAX_REBUILDS: u32 = 4;

/// How fast a kernel has been.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Rate {
    fuel: f64,
    seconds: f64,
    /// Those seconds, each times the share of lanes that were active.
    active_seconds: f64,
}

impl Rate {
    fn scale(&mut self, factor: f64) {
        [&mut self.fuel, &mut self.seconds, &mut self.active_seconds]
            .into_iter()
            .for_each(|sum| *sum *= factor);
    }

    fn over(self, other: Self) -> f64 {
        self.fuel * other.seconds / (other.fuel * self.seconds).max(f64::MIN_POSITIVE)
    }
}

pub(crate) struct Contest {
    /// Scalar, then lockstep.
    tiers: [SharedTiers; 2],
    pub target: Target,
    cores: u64,
    /// Of scalar running, until it is worth looking again for a set to run in lockstep.
    seconds_until_search: f64,
    /// How many times faster lockstep is thought to be.
    pub gain: f64,
}

impl Contest {
    /// `None` where there is no choice to make.
    pub fn new(batch: &Batch) -> Option<Self> {
        let engine = batch.engine();
        let is_open = engine.0.layout == Layout::Auto && engine.0.tier != Tier::Interpret && !batch.warm;
        let target = Target::lockstep(engine.device().vector_lanes.filter(|_| is_open)?);
        Some(Self {
            tiers: [batch.module.usual_tiers(), batch.module.tiers(target)],
            target,
            cores: engine.device().compute_units.into(),
            seconds_until_search: 0.0,
            gain: HOPED_GAIN,
        })
    }

    /// Whether lockstep could gain anything on this many jobs.
    fn is_worthwhile(&self, jobs: u64, gain: f64) -> bool {
        let width = u64::from(self.target.warp);
        let rounds = |items: u64| items.div_ceil(self.cores) as f64;
        rounds(jobs.div_ceil(width)) * width as f64 * LEAST_GAIN < rounds(jobs) * gain
    }

    /// Whether slices should be cut short, to see where compiled code spends its time.
    pub fn wants_samples(&self, jobs: u64) -> bool {
        let scalar = self.tiers[0].lock();
        let may_gain =
            self.is_worthwhile(jobs, HOPED_GAIN) && !scalar.habits().is_some_and(|habits| habits.is_brisk());
        may_gain && scalar.compiled_functions > 0 && !scalar.profile.heat.is_known()
    }

    /// Whether the next jobs, of `jobs` in all, are to run in lockstep.
    pub fn prefers_lockstep(&mut self, jobs: u64) -> bool {
        let (scalar, mut lockstep) = (self.tiers[0].lock(), self.tiers[1].lock());
        let (theirs, ours) = (scalar.profile.rate, lockstep.profile.rate);
        if theirs.seconds < SECONDS_TO_KNOW[0] || lockstep.gave_up {
            return false;
        }
        let has_lost = ours.seconds >= SECONDS_TO_LOSE && ours.over(theirs) < PLAIN_LOSS;
        let is_known = has_lost || ours.seconds >= SECONDS_TO_KNOW[1];
        self.gain = if is_known { ours.over(theirs) } else { HOPED_GAIN };
        // The rate is that of an earlier kernel until the one that is wanted has been loaded.
        if lockstep.profile.built_rebuilds != lockstep.profile.rebuilds
            && self.is_worthwhile(jobs, HOPED_GAIN)
        {
            lockstep.load_compiled();
        } else if is_known {
            lockstep.improve();
        }
        if !self.is_worthwhile(jobs, self.gain) {
            return false;
        }
        let is_ripe = scalar.habits().is_some() || theirs.seconds > MEMORY_SECONDS / 2.0;
        if lockstep.profile.wanted.is_empty() && is_ripe && self.seconds_until_search <= 0.0 {
            self.seconds_until_search = MEMORY_SECONDS / 8.0;
            lockstep.follow(&scalar);
        }
        !lockstep.profile.wanted.is_empty() && lockstep.load_compiled()
    }

    /// Takes in a launch that took the cores `seconds` together, and in which this share of lanes was active.
    pub fn record(&mut self, in_lockstep: bool, activity: &Activity, seconds: f64, active_share: f64) {
        let mut both = self.tiers.each_ref().map(SharedTiers::lock);
        self.seconds_until_search -= seconds;
        let was_building = both[1].building.is_some();
        both.rotate_left(in_lockstep.into());
        let [ran, other] = &mut both;
        if ran.compiled_functions == 0 {
            return;
        }
        let rate = &mut ran.profile.rate;
        rate.scale((1.0 - seconds / MEMORY_SECONDS).max(0.0));
        rate.fuel += activity.fuel as f64;
        rate.seconds += seconds;
        rate.active_seconds += seconds * active_share;
        // A build takes a core, so what is seen meanwhile is barely enough.
        if was_building && !in_lockstep {
            rate.scale((2.0 * SECONDS_TO_KNOW[0] / rate.seconds).min(1.0));
        }
        let rate = &mut other.profile.rate;
        rate.scale((1.0 - seconds * FADING / rate.seconds.max(f64::MIN_POSITIVE)).max(0.0));
    }

    /// Starts the build that the next run will want, if it can outlive this one.
    pub fn end_run(&self, jobs: u64) {
        let (scalar, mut lockstep) = (self.tiers[0].lock(), self.tiers[1].lock());
        if !scalar.builds_for_later() || !self.is_worthwhile(jobs, HOPED_GAIN) {
            return;
        }
        if lockstep.profile.wanted.is_empty() && !scalar.profile.wanted.is_empty() {
            lockstep.follow(&scalar);
        } else if lockstep.profile.rate.seconds > SECONDS_TO_LOSE / 2.0 {
            lockstep.improve();
        }
    }
}

impl Tiers {
    /// Builds what the scalar tier has found hot.
    fn follow(&mut self, scalar: &Self) {
        let is_brisk = scalar.habits().is_some_and(|habits| habits.is_brisk());
        if let Some(set) = scalar.profile.heat.lockstep_set(&self.program).filter(|_| !is_brisk) {
            self.request(set, false);
        }
    }

    /// Builds again without the guesses that were wrong and with what was interpreted, if that may help.
    fn improve(&mut self) {
        let Rate { seconds, active_seconds, .. } = self.profile.rate;
        let is_poor = active_seconds < GOOD_SHARE * seconds;
        let is_current = self.building.is_none() && self.profile.built_rebuilds == self.profile.rebuilds;
        if !is_current || !is_poor || self.profile.rebuilds >= MAX_REBUILDS {
            return;
        }
        let larger = self.profile.next_set(&self.program, seconds.min(SECONDS_TO_KNOW[1]) / 20.0);
        if larger.is_some() || !self.profile.missed.is_subset(&self.profile.misses) {
            self.profile.misses.extend(std::mem::take(&mut self.profile.missed));
            self.profile.rebuilds += 1;
            self.request(larger.unwrap_or_else(|| self.profile.wanted.clone()), false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tiering::profile::HotSet;
    use crate::{DeviceChoice, Engine, Module};

    const MANY_JOBS: u64 = 1000;
    const LAUNCH_SECONDS: f64 = 0.02;

    /// Both kernels count as built, and neither has been timed.
    fn contest() -> Contest {
        let engine = Engine::builder().device(DeviceChoice::Sim).build().unwrap();
        let (module, target) = (Module::from_bytes(&engine, "(module (func))").unwrap(), Target::lockstep(8));
        let tiers = [module.usual_tiers(), module.tiers(target)];
        for mut tier in tiers.iter().map(SharedTiers::lock) {
            (tier.started, tier.gave_up, tier.compiled_functions) = (true, false, 1);
            tier.profile.wanted = HotSet::from([0]);
        }
        Contest { tiers, target, cores: 2, seconds_until_search: 0.0, gain: HOPED_GAIN }
    }

    /// The share of the launches that go to lockstep, if it is `gain` times as fast.
    fn share(contest: &mut Contest, gain: f64, launches: u32) -> f64 {
        let mut launch = || {
            let in_lockstep = contest.prefers_lockstep(MANY_JOBS);
            let fuel = if in_lockstep { 1e6 * gain } else { 1e6 } as i64;
            contest.record(in_lockstep, &Activity { fuel, ..Activity::default() }, LAUNCH_SECONDS, 1.0);
            in_lockstep
        };
        (0..launches).filter(|_| launch()).count() as f64 / f64::from(launches)
    }

    #[test]
    fn the_faster_kernel_gets_the_jobs_and_the_slower_a_try_now_and_then() {
        for (gain, least, most) in [(0.2, 0.001, 0.01), (1.05, 0.001, 0.01), (1.5, 0.99, 0.9999)] {
            let mut contest = contest();
            share(&mut contest, gain, 100);
            let share = share(&mut contest, gain, 20_000);
            assert!((least..=most).contains(&share), "a gain of {gain} got {share}");
        }
    }

    #[test]
    fn a_saved_profile_remembers_the_winner() {
        let (mut first, mut second) = (contest(), contest());
        share(&mut first, 4.0, 100);
        assert!(!second.prefers_lockstep(MANY_JOBS));
        for (from, to) in first.tiers.iter().zip(&second.tiers) {
            let saved = serde_json::to_vec(&from.lock().profile).unwrap();
            to.lock().profile = serde_json::from_slice(&saved).unwrap();
        }
        assert!(second.prefers_lockstep(MANY_JOBS) && (second.gain - 4.0).abs() < 0.01);
        // Two cores run four jobs sooner than one runs a vector.
        assert!(second.prefers_lockstep(16) && !second.prefers_lockstep(4));
    }
}

//! What is worth compiling next, by where the interpreter has spent a module's fuel.

use super::built_kernel::{PART_SIZE, size, with_callees};
use super::{BuildCost, BuiltKernel, HotSet, TierProfile};
use gpuwasm_compiler::{MAX_LOCKSTEP_SIZE, Program};
use std::cmp::Reverse;

// Sizes count instructions of bytecode.
/// A module up to this size can be compiled whole.
const WHOLE_MODULE: usize = 20_000;
/// The most in a hot set, and in a first one.
const MAX_SET: usize = 60_000;
const FIRST_SET: usize = 6_000;
/// The same where a kernel is made of parts: the most in all, and what is added at once.
const MAX_SET_IN_PARTS: usize = 200_000;
const STEP_IN_PARTS: usize = 2 * PART_SIZE;
/// A build waits until the budget pays for this share of what it could gain. A driver's next build starts afresh.
const LEAST_SHARE_OF_A_KERNEL: f64 = 0.9;
const LEAST_SHARE_OF_A_STEP: f64 = 0.5;
/// A function gets into a new part only if its build takes no more than this many times as long as it has been interpreted.
/// What the hottest code has earned would else go to code that is hardly ever run.
const MAX_COST_OF_A_FUNCTION: f64 = 8.0;
/// A callee this small joins its hot caller: samples would be slow to find it.
const SMALL_CALLEE: usize = 60;
/// A hot set of this size waits twice as long for its successor as an empty one.
const SIZE_THAT_DOUBLES_WAIT: f64 = 1500.0;
/// The share of fuel that may stay interpreted.
const COLD_SHARE: f64 = 0.001;

/// When the next build may start, and how long it may take.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Allowance {
    /// For how long the code that a first build compiles must have been interpreted.
    pub wait: f64,
    /// Of building. They are infinite where the user has asked for the build.
    pub seconds: f64,
}

impl Allowance {
    pub const UNLIMITED: Self = Self { wait: 0.0, seconds: f64::INFINITY };

    fn is_unlimited(self) -> bool {
        self == Self::UNLIMITED
    }
}

impl TierProfile {
    /// Interpreted seconds that show what a first build should have: in mid-run, and at the end of a run, for the next.
    pub const EARNS_BUILD: f64 = 0.1;
    pub const EARNS_BUILD_FOR_LATER: f64 = 0.01;
    /// A lockstep trial that does well is still worth a larger set in the long run.
    pub const EARNS_LOCKSTEP_BUILD: f64 = 1.0;

    /// The most in a set. Vectors take ten times as long to build.
    fn most(&self, scalar: usize) -> usize {
        if self.lockstep { MAX_LOCKSTEP_SIZE } else { scalar }
    }

    fn max_set(&self) -> usize {
        self.most(if self.has_parts { MAX_SET_IN_PARTS } else { MAX_SET })
    }

    fn held(&self, program: &Program) -> usize {
        self.wanted.set.iter().map(|&function| size(program, function)).sum()
    }

    /// How long code outside `wanted` has been interpreted, if that is worth a build.
    fn cold_seconds(&self, program: &Program, first_wait: f64) -> Option<f64> {
        let (fuel, seconds) =
            self.cold.values().fold((0.0, 0.0), |sum, spent| (sum.0 + spent.0, sum.1 + spent.1));
        (seconds >= self.wait(program, first_wait) && fuel >= self.fuel * COLD_SHARE).then_some(seconds)
    }

    /// The time that must be lost before `wanted` is replaced, or gets more parts.
    fn wait(&self, program: &Program, first_wait: f64) -> f64 {
        let rebuilt = if self.has_parts { 0 } else { self.held(program) };
        first_wait * (1.0 + rebuilt as f64 / SIZE_THAT_DOUBLES_WAIT)
    }

    /// A better kernel than `wanted`, if one is worth building: with a larger set, with marks, or, if `wanted` is
    /// running and `may_replan`, with fewer guesses or a new plan of its calls. It may cost more than is allowed.
    pub fn next_kernel(
        &self,
        program: &Program,
        (cost, allowance): (BuildCost, Allowance),
        may_replan: bool,
        is_paged: bool,
    ) -> Option<BuiltKernel> {
        let (wait, wanted) = (self.wait(program, allowance.wait), &self.wanted);
        let guesses_less =
            may_replan && !self.lockstep && self.missed_seconds >= wait && self.has_new_misses();
        let has_poor_plan = may_replan && self.calls.lost_seconds > 0.0 && self.calls.lost_seconds >= wait;
        let lacks_marks = self.lacks_marks() && !is_paged;
        let same_set = || (lacks_marks || guesses_less || has_poor_plan).then(|| wanted.set.clone());
        let set = self.next_set(program, cost, allowance).or_else(same_set)?;
        let keeps_parts = self.has_parts && !wanted.set.is_empty() && !lacks_marks;
        let kernel = self.kernel_for(program, set, if keeps_parts { wanted.marks } else { self.marks_pay() });
        Some(if guesses_less { self.without_wrong_guesses(kernel) } else { kernel })
    }

    pub fn without_wrong_guesses(&self, mut kernel: BuiltKernel) -> BuiltKernel {
        kernel.misses.extend(&self.missed);
        BuiltKernel { rebuilds: kernel.rebuilds + 1, ..kernel }
    }

    /// A larger hot set, if what it adds has been interpreted for long enough, and the allowance pays for most of that.
    pub fn next_set(&self, program: &Program, cost: BuildCost, allowance: Allowance) -> Option<HotSet> {
        let (held, seconds) = (self.held(program), self.cold_seconds(program, allowance.wait)?);
        let (size, least_share, kept_seconds) = match self.has_parts {
            _ if allowance.is_unlimited() => (usize::MAX, 0.0, 0.0),
            true => (held + STEP_IN_PARTS, LEAST_SHARE_OF_A_STEP, 0.0),
            // A long wait for the last build earns a large one now.
            false => (
                (held * 3).max(FIRST_SET) + (seconds * FIRST_SET as f64) as usize,
                LEAST_SHARE_OF_A_KERNEL,
                self.wanted.set.iter().map(|&function| cost.of_function(size(program, function))).sum(),
            ),
        };
        // A full part leads to another.
        let share_of_part = |size| if self.has_parts { size as f64 / PART_SIZE as f64 } else { 0.0 };
        let seconds_for = |size| cost.of_function(size) + cost.fixed * share_of_part(size);
        let is_worthwhile = |size, interpreted: f64| {
            !self.has_parts
                || allowance.is_unlimited()
                || seconds_for(size) <= MAX_COST_OF_A_FUNCTION * interpreted
        };
        let mut seconds_left = allowance.seconds - cost.fixed - kept_seconds;
        let set = self.extended(program, size, |size, interpreted| {
            let is_paid = is_worthwhile(size, interpreted) && seconds_for(size) <= seconds_left;
            seconds_left -= if is_paid { seconds_for(size) } else { 0.0 };
            is_paid
        });
        let gain = |set: &HotSet| -> f64 {
            self.cold.iter().filter(|(function, _)| set.contains(function)).map(|(_, spent)| spent.0).sum()
        };
        let is_enough = || gain(&set) >= least_share * gain(&self.extended(program, size, is_worthwhile));
        (gain(&set) > self.fuel * COLD_SHARE / 2.0 && is_enough()).then_some(set)
    }

    /// Every function of a small module, else all that are known to be hot. A few more samples are
    /// no reason to give up a kernel that is cached.
    pub fn all_that_fits(&self, program: &Program, wait: f64) -> BuiltKernel {
        if program.code().len() <= self.most(WHOLE_MODULE) {
            let set: HotSet = (0..program.function_count())
                .filter(|&function| self.compilable(program, function))
                .collect();
            let unprofiled = Self { lockstep: self.lockstep, has_parts: self.has_parts, ..Self::default() };
            let (misses, rebuilds) = (self.wanted.misses.clone(), self.wanted.rebuilds);
            return BuiltKernel { misses, rebuilds, ..unprofiled.kernel_for(program, set, true) };
        }
        match self.cold_seconds(program, wait) {
            Some(_) => self.kernel_for(program, self.extended(program, usize::MAX, |_, _| true), true),
            None => BuiltKernel { marks: true, ..self.wanted.clone() },
        }
    }

    /// `wanted`, and what gives the most for its size, up to `max_size` in all. `pay` is asked about each
    /// function to be added, with its size and the seconds for which it has been interpreted.
    pub fn extended(
        &self,
        program: &Program,
        max_size: usize,
        mut pay: impl FnMut(usize, f64) -> bool,
    ) -> HotSet {
        let mut held = self.held(program);
        let mut add = |function, max_size: usize, seconds: f64| {
            let size = size(program, function);
            let fits = held + size <= max_size.min(self.max_set()) && pay(size, seconds);
            held += if fits { size } else { 0 };
            fits
        };
        let mut ranked: Vec<_> = self.cold.iter().map(|(&function, spent)| (function, spent.0)).collect();
        ranked.sort_by_key(|&(function, fuel)| Reverse((fuel / size(program, function) as f64).to_bits()));
        let hottest = ranked.iter().map(|&(_, fuel)| fuel).fold(0.0, f64::max);
        // A program may live in one huge function, and no set is worth building without it.
        let ranked = ranked.into_iter().filter(|&(function, fuel)| {
            add(function, if fuel == hottest { usize::MAX } else { max_size }, self.cold[&function].1)
        });
        let added: Vec<_> = ranked.map(|(function, _)| function).collect();
        let set = self.wanted.set.iter().chain(&added).copied().collect();
        let is_small = |callee| self.compilable(program, callee) && size(program, callee) <= SMALL_CALLEE;
        with_callees(program, set, added, |callee| is_small(callee) && add(callee, max_size, f64::INFINITY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Layout;
    use crate::policy::{Activity, DeviceModel};

    /// A large module: function 0 is large too, and functions 1 and 2 are small.
    fn program() -> Program {
        let large = "(drop (i32.eqz (local.get 0)))".repeat(WHOLE_MODULE);
        let wasm = wat::parse_str(format!("(module (func (param i32) {large}) (func) (func))")).unwrap();
        Program::new(wasm, &mut |_| unreachable!()).unwrap()
    }

    fn interpret(profile: &mut TierProfile, program: &Program, function: u32, seconds: f64) {
        let fuel = (seconds * 1e9) as u32;
        let samples = vec![(program.entry(function), fuel.into())];
        profile.record(
            program,
            &Activity {
                samples,
                fuel: fuel.into(),
                interpreted: fuel.into(),
                seconds,
                ..Activity::default()
            },
        );
    }

    fn cost(device: DeviceModel) -> BuildCost {
        BuildCost::new(&device, device.target(Layout::Auto))
    }

    #[test]
    fn a_large_kernel_is_replaced_only_when_that_is_earned() {
        let (program, mut profile) = (program(), TierProfile::default());
        let next = |profile: &TierProfile| {
            profile.next_set(
                &program,
                cost(DeviceModel::H100),
                Allowance { wait: 0.1, ..Allowance::UNLIMITED },
            )
        };
        interpret(&mut profile, &program, 0, 0.05);
        assert_eq!(next(&profile), None);
        interpret(&mut profile, &program, 0, 0.06);
        assert_eq!(next(&profile), Some([0].into()));

        profile.want(profile.kernel_for(&program, [0].into(), false));
        interpret(&mut profile, &program, 1, 0.11);
        assert_eq!((next(&profile), profile.all_that_fits(&program, 0.01).set), (None, [0].into()));
        interpret(&mut profile, &program, 1, 2.0);
        assert_eq!(next(&profile), Some([0, 1].into()));
    }

    #[test]
    fn a_set_costs_no_more_than_is_allowed_and_waits_for_its_hottest_function() {
        for device in [DeviceModel::H100, DeviceModel::CPU] {
            let (program, cost) = (program(), cost(device));
            let mut profile = TierProfile { has_parts: cost.has_parts, ..TierProfile::default() };
            interpret(&mut profile, &program, 0, 50.0);
            interpret(&mut profile, &program, 1, 1.0);
            let whole =
                profile.kernel_for(&program, [0, 1].into(), false).build_seconds(&program, cost, None);
            let next = |seconds| profile.next_set(&program, cost, Allowance { wait: 0.1, seconds });
            assert_eq!((next(0.9 * whole), next(1.1 * whole)), (None, Some([0, 1].into())), "{device:?}");
        }
    }

    #[test]
    fn a_larger_kernel_in_parts_costs_only_what_is_new() {
        for (device, has_old_cost) in [(DeviceModel::H100, true), (DeviceModel::CPU, false)] {
            let (program, cost) = (program(), cost(device));
            let mut profile = TierProfile { has_parts: cost.has_parts, ..TierProfile::default() };
            profile.want(profile.kernel_for(&program, [0].into(), false));
            let (old, larger) = (&profile.wanted, profile.kernel_for(&program, [0, 1].into(), false));
            let seconds = larger.build_seconds(&program, cost, Some(old));
            assert_eq!(seconds > old.build_seconds(&program, cost, None), has_old_cost);
            assert_eq!(old.build_seconds(&program, cost, Some(old)), 0.0);
        }
    }
}

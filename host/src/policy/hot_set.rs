//! Where the interpreter spends a module's fuel, and what is worth compiling because of it.

use super::branch_profile::BranchProfile;
use super::built_kernel::{PART_SIZE, callees_to_inline, cut_into_parts, size, with_callees};
use super::call_profile::{CallProfile, rates_for};
use super::function_profile::FunctionProfile;
use super::{BuildCost, BuiltKernel, HotSet, JobStats, LockstepRules, Merge, Rate};
use gpuwasm_cl::abi::{CallCount, INTERPRETER_WEIGHT, Jump};
use gpuwasm_compiler::{CallRates, MAX_HOT_FUNCTION_SIZE, MAX_LOCKSTEP_SIZE, Misses, Part, Program};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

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
/// Once this much fuel has been seen, the profile halves, so that it follows the program.
const MEMORY_FUEL: f64 = 2e11;
/// A call to a function that is not compiled counts as this much interpreted fuel.
const FUEL_OF_A_CALL: f64 = 10.0;
/// The share of a job's time that marks take.
const COST_OF_MARKS: f64 = 0.12;
/// Marks that would gain this much earn a build by themselves. A driver's kernel also gets them whenever it grows.
const GAIN_THAT_EARNS_MARKS: f64 = 16.0;
const GAIN_THAT_EARNS_MARKS_IN_PARTS: f64 = 3.0;

/// What one launch did. On a GPU it is an estimate from a sample of the lanes.
#[derive(Default)]
pub(crate) struct Activity {
    /// The `pc` of each sample, and the fuel that it stands for.
    pub samples: Vec<(u32, f64)>,
    /// Where lanes stood whose slices ran out.
    pub stops: Vec<u32>,
    pub misses: Vec<u64>,
    /// What the lanes that counted their calls found, and the fuel that they used.
    pub calls: Vec<CallCount>,
    pub jumps: Vec<Jump>,
    pub counted_fuel: i64,
    pub fuel: i64,
    pub interpreted: i64,
    /// The time of all the cores that it used.
    pub seconds: f64,
}

impl Activity {
    /// That of its fuel, as if none ran in lockstep.
    pub fn work(&self) -> f64 {
        (self.fuel as f64 + f64::from(INTERPRETER_WEIGHT - 1) * self.interpreted as f64).max(1.0)
    }

    /// An estimate, from the fuel of each tier.
    pub fn interpreted_seconds(&self) -> f64 {
        self.seconds * (self.interpreted as f64 * f64::from(INTERPRETER_WEIGHT) / self.work()).clamp(0.0, 1.0)
    }
}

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

/// It serves every layout but lockstep, which has one of its own.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TierProfile {
    /// The last kernel that was asked for.
    pub wanted: BuiltKernel,
    /// By the name of a target, the last kernel that was loaded for it.
    pub built: BTreeMap<String, BuiltKernel>,
    /// The compilers and targets whose builds of `wanted` the budget has paid for.
    pub paid: BTreeSet<String>,
    /// Whether this process has asked for `wanted` since it last saved the profile.
    #[serde(skip)]
    is_wanted_new: bool,
    pub job_stats: Option<JobStats>,
    pub functions: FunctionProfile,
    pub calls: CallProfile,
    pub branches: BranchProfile,
    /// Of the last kernel that was loaded.
    pub rate: Rate,
    pub lockstep: bool,
    /// Whether its kernels are made of parts.
    pub has_parts: bool,
    /// The wrong guesses that the last kernel has made.
    pub missed: Misses,
    /// The time of the launches that have made those.
    missed_seconds: f64,
    /// Interpreted fuel and time of the functions outside `wanted`.
    cold: BTreeMap<u32, (f64, f64)>,
    /// All the fuel that was used meanwhile.
    fuel: f64,
}

impl Merge for TierProfile {
    /// The kernel that was asked for last holds. The counts are those of the process that has seen more.
    fn merge(&mut self, mut theirs: Self) {
        if self.is_wanted_new {
            return;
        }
        (theirs.lockstep, theirs.has_parts) = (self.lockstep, self.has_parts);
        if theirs.fuel > self.fuel {
            *self = theirs;
        } else if !theirs.wanted.set.is_empty() {
            self.want(std::mem::take(&mut theirs.wanted));
            self.paid.append(&mut theirs.paid);
            self.built.extend(
                std::mem::take(&mut theirs.built).into_iter().filter(|(_, built)| *built == self.wanted),
            );
        }
        self.mark_saved();
    }

    /// Kernels are compared at each launch, which is quick if they share their parts.
    fn mark_saved(&mut self) {
        self.is_wanted_new = false;
        for built in self.built.values_mut() {
            let equal =
                built.parts.iter_mut().zip(&self.wanted.parts).filter(|(ours, theirs)| ours == theirs);
            equal.for_each(|(ours, theirs)| *ours = theirs.clone());
        }
    }
}

impl TierProfile {
    /// Interpreted seconds that show what a first build should have: in mid-run, and at the end of a run, for the next.
    pub const EARNS_BUILD: f64 = 0.1;
    pub const EARNS_BUILD_FOR_LATER: f64 = 0.01;
    /// A lockstep trial that does well is still worth a larger set in the long run.
    pub const EARNS_LOCKSTEP_BUILD: f64 = 1.0;

    fn compilable(&self, program: &Program, function: u32) -> bool {
        match self.lockstep {
            true => program.suits_lockstep(function),
            false => !program.is_import(function) && size(program, function) <= MAX_HOT_FUNCTION_SIZE,
        }
    }

    /// The most in a set. Vectors take ten times as long to build.
    fn most(&self, scalar: usize) -> usize {
        if self.lockstep { MAX_LOCKSTEP_SIZE } else { scalar }
    }

    fn max_set(&self) -> usize {
        self.most(if self.has_parts { MAX_SET_IN_PARTS } else { MAX_SET })
    }

    pub fn record(&mut self, program: &Program, activity: &Activity) {
        self.functions.record(program, activity);
        self.calls.record(program, activity);
        self.branches.record(program, &activity.jumps);
        if let ([whole], false) = (&self.wanted.parts[..], self.has_parts) {
            self.calls.review_plan(program, &whole.functions, &whole.calls);
        }
        self.missed.extend(&activity.misses);
        self.missed_seconds += if activity.misses.is_empty() { 0.0 } else { activity.seconds };
        let (weight, work) = (f64::from(INTERPRETER_WEIGHT), activity.work());
        let mut sampled = BTreeMap::<u32, f64>::new();
        for &(pc, fuel) in &activity.samples {
            if let Some(function) = program.function_at(pc) {
                *sampled.entry(function).or_default() += fuel;
            }
        }
        // A short function is seldom sampled, but each call to it takes compiled code through the dispatcher.
        let fuel_per_call = FUEL_OF_A_CALL * activity.fuel as f64 / activity.counted_fuel.max(1) as f64;
        for call in &activity.calls {
            if let Some(callee) = program.function_at(call.entry) {
                *sampled.entry(callee).or_default() += f64::from(call.count) * fuel_per_call;
            }
        }
        sampled.retain(|&function, _| {
            !self.wanted.set.contains(&function) && self.compilable(program, function)
        });
        for (function, fuel) in sampled {
            let spent = self.cold.entry(function).or_default();
            spent.0 += fuel;
            spent.1 += activity.seconds * (fuel * weight / work).min(1.0);
        }
        self.fuel += activity.fuel as f64;
        if self.fuel > MEMORY_FUEL {
            self.fuel /= 2.0;
            self.cold.values_mut().for_each(|spent| *spent = (spent.0 / 2.0, spent.1 / 2.0));
        }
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

    /// For lockstep.
    pub fn may_be_rebuilt(&self) -> bool {
        self.wanted.rebuilds < LockstepRules::MAX_REBUILDS
    }

    /// What a launch earns. That is its time in the interpreter, whose fuel leaves two things out: lanes that go there
    /// after a wrong guess, and the restoring of whole heaps for a kernel that lacks marks.
    pub fn earned_seconds(&self, activity: &Activity) -> f64 {
        let gain = self.job_stats.filter(|_| self.lacks_marks()).map_or(0.0, |stats| stats.gain_from_marks());
        let has_missed = activity.misses.iter().any(|miss| !self.wanted.misses.contains(miss));
        let share = if has_missed && (!self.lockstep || self.may_be_rebuilt() && self.rate.is_poor()) {
            1.0
        } else {
            gain / (gain + 1.0 / COST_OF_MARKS)
        };
        activity.interpreted_seconds().max(activity.seconds * share)
    }

    pub fn has_new_misses(&self) -> bool {
        !self.missed.is_subset(&self.wanted.misses)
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

    /// Whether a new kernel should mark what it writes. Otherwise each reset restores the whole heap.
    pub fn marks_pay(&self) -> bool {
        self.job_stats.is_some_and(|stats| stats.gain_from_marks() > 1.0)
    }

    /// Whether the wanted set is worth building again only to add marks.
    fn lacks_marks(&self) -> bool {
        let gain = self.job_stats.map_or(0.0, |stats| stats.gain_from_marks());
        let least = if self.has_parts { GAIN_THAT_EARNS_MARKS_IN_PARTS } else { GAIN_THAT_EARNS_MARKS };
        !self.wanted.marks && !self.wanted.set.is_empty() && !self.lockstep && gain > least
    }

    pub fn has_short_jobs(&self) -> bool {
        self.job_stats.is_some_and(|stats| stats.is_short())
    }

    /// Whether jobs will likely run faster in lockstep than as scalar code, once enough has been seen of them.
    pub fn suits_lockstep(&self, program: &Program) -> Option<bool> {
        if self.has_short_jobs() {
            return Some(false);
        }
        let is_uniform = self.branches.is_uniform(program)? && !self.calls.often_recurses(program);
        (!is_uniform || self.functions.is_known())
            .then(|| is_uniform && self.functions.lockstep_set(program).is_some())
    }

    /// A kernel for a set that holds all of `wanted`'s, planned by all that has been counted.
    pub fn kernel_for(&self, program: &Program, set: HotSet, marks: bool) -> BuiltKernel {
        let rates = self.calls.all_rates();
        let part = |functions: HotSet| self.part(program, functions, &set, &rates).into();
        let added = set.difference(&self.wanted.set).copied();
        let (kept, new) = match (self.has_parts, self.lockstep) {
            (false, _) => (&[][..], vec![set.clone()]),
            (true, false) => (&self.wanted.parts[..], cut_into_parts(program, added)),
            // Vector code that leaves for another part is slow.
            (true, true) => (&self.wanted.parts[..], vec![added.collect()]),
        };
        let new = new.into_iter().filter(|functions| !functions.is_empty()).map(part);
        let parts = kept.iter().cloned().chain(new).collect();
        let (misses, rebuilds) = (self.wanted.misses.clone(), self.wanted.rebuilds);
        BuiltKernel {
            set,
            parts,
            busiest: self.functions.busiest(),
            marks: marks && !self.lockstep,
            misses,
            rebuilds,
        }
    }

    fn part(&self, program: &Program, functions: HotSet, hot: &HotSet, rates: &CallRates) -> Part {
        let copies = match (self.has_parts, self.lockstep) {
            (false, _) => HotSet::new(),
            (true, false) => callees_to_inline(program, &functions, rates),
            (true, true) => {
                let callers = functions.iter().copied().collect();
                &with_callees(program, functions.clone(), callers, |callee| hot.contains(&callee))
                    - &functions
            }
        };
        let all = &functions | &copies;
        let branches =
            if self.has_parts { self.branches.counts_for(program, &all) } else { Default::default() };
        Part { calls: rates_for(program, &all, rates), branches, functions, copies }
    }

    pub fn want(&mut self, kernel: BuiltKernel) {
        self.cold.retain(|function, _| !kernel.set.contains(function));
        if kernel != self.wanted {
            self.paid.clear();
            self.is_wanted_new = true;
        }
        if kernel.rebuilds != self.wanted.rebuilds {
            self.missed_seconds = 0.0;
        }
        self.wanted = kernel;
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
    use crate::policy::DeviceModel;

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

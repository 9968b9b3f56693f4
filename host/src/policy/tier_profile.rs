//! All that a module's launches have shown, and the kernels that have been asked for because of it.

use super::branch_profile::BranchProfile;
use super::built_kernel::size;
use super::call_profile::CallProfile;
use super::function_profile::FunctionProfile;
use super::{Activity, BuiltKernel, JobStats, LockstepRules, Merge, Rate};
use gpuwasm_cl::abi::INTERPRETER_WEIGHT;
use gpuwasm_compiler::{MAX_HOT_FUNCTION_SIZE, Misses, Program};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Once this much fuel has been seen, the profile halves, so that it follows the program.
const MEMORY_FUEL: f64 = 2e11;
/// A call to a function that is not compiled counts as this much interpreted fuel.
const FUEL_OF_A_CALL: f64 = 10.0;
/// The share of a job's time that marks take.
const COST_OF_MARKS: f64 = 0.12;
/// Marks that would gain this much earn a build by themselves. A driver's kernel also gets them whenever it grows.
const GAIN_THAT_EARNS_MARKS: f64 = 16.0;
const GAIN_THAT_EARNS_MARKS_IN_PARTS: f64 = 3.0;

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
    pub(super) is_wanted_new: bool,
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
    pub(super) missed_seconds: f64,
    /// Interpreted fuel and time of the functions outside `wanted`.
    pub(super) cold: BTreeMap<u32, (f64, f64)>,
    /// All the fuel that was used meanwhile.
    pub(super) fuel: f64,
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
    pub(super) fn compilable(&self, program: &Program, function: u32) -> bool {
        match self.lockstep {
            true => program.suits_lockstep(function),
            false => !program.is_import(function) && size(program, function) <= MAX_HOT_FUNCTION_SIZE,
        }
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

    /// Whether a new kernel should mark what it writes. Otherwise each reset restores the whole heap.
    pub fn marks_pay(&self) -> bool {
        self.job_stats.is_some_and(|stats| stats.gain_from_marks() > 1.0)
    }

    /// Whether the wanted set is worth building again only to add marks.
    pub(super) fn lacks_marks(&self) -> bool {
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
        if !self.branches.is_uniform(program, 0)? || self.calls.often_recurses(program) {
            return Some(false);
        }
        match self.functions.lockstep_set(program) {
            Some(set) => {
                self.branches.is_uniform(program, set.iter().map(|&function| size(program, function)).sum())
            }
            None => self.functions.is_known().then_some(false),
        }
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
}

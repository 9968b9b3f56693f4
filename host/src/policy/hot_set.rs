//! Where the interpreter spends a module's fuel, and what is worth compiling because of it.

use super::call_profile::CallProfile;
use super::function_profile::FunctionProfile;
use super::{JobStats, Rate};
use gpuwasm_cl::abi::{CallCount, INTERPRETER_WEIGHT};
use gpuwasm_compiler::{CallRates, MAX_HOT_FUNCTION_SIZE, MAX_LOCKSTEP_SIZE, Misses, Program};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

// Sizes count instructions of bytecode.
/// A module up to this size can be compiled whole.
const WHOLE_MODULE: usize = 20_000;
/// The most in a hot set, and in a first one.
const MAX_SET: usize = 60_000;
const FIRST_SET: usize = 6_000;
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
/// Marks that would gain this much earn a build by themselves.
const GAIN_THAT_EARNS_MARKS: f64 = 16.0;

/// The functions that a kernel has compiled.
pub(crate) type HotSet = BTreeSet<u32>;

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
    pub counted_fuel: i64,
    pub fuel: i64,
    pub interpreted: i64,
    /// The time of all the cores that it used.
    pub seconds: f64,
}

/// What a compiled kernel is made of.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BuiltKernel {
    pub set: HotSet,
    /// What its calls are planned by.
    pub calls: Arc<CallRates>,
    /// The functions that use much of the fuel, by falling share.
    pub busiest: Vec<u32>,
    /// Whether its stores mark the blocks that they write.
    pub marks: bool,
    /// How often it has been built again without wrong guesses.
    pub rebuilds: u32,
}

/// It serves every layout but lockstep, which has one of its own.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TierProfile {
    /// The last kernel that was asked for.
    pub wanted: BuiltKernel,
    /// By the name of a target, the last kernel that was loaded for it.
    pub built: BTreeMap<String, BuiltKernel>,
    pub job_stats: Option<JobStats>,
    pub functions: FunctionProfile,
    pub calls: CallProfile,
    /// Of the last kernel that was loaded.
    pub rate: Rate,
    pub lockstep: bool,
    /// The wrong guesses that compiled code no longer makes, and those that it has made since.
    pub misses: Misses,
    pub missed: Misses,
    /// The time of the launches that have made those.
    missed_seconds: f64,
    /// Interpreted fuel and time of the functions outside `wanted`.
    cold: BTreeMap<u32, (f64, f64)>,
    /// All the fuel that was used meanwhile.
    fuel: f64,
}

pub(super) fn size(program: &Program, function: u32) -> usize {
    program.function_code(function).len()
}

/// Adds to `set` the callees of `callers` that `admit` takes, and so on for theirs.
pub(super) fn with_callees(
    program: &Program,
    mut set: HotSet,
    mut callers: Vec<u32>,
    mut admit: impl FnMut(u32) -> bool,
) -> HotSet {
    while let Some(caller) = callers.pop() {
        callers.extend(
            program
                .callees(caller)
                .filter(|&callee| !set.contains(&callee) && admit(callee) && set.insert(callee)),
        );
    }
    set
}

impl TierProfile {
    /// Interpreted seconds that earn a first build: in mid-run, and at the end of a run, for the next.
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

    pub fn record(&mut self, program: &Program, activity: &Activity) {
        self.functions.record(program, activity);
        self.calls.record(program, activity);
        self.calls.review_plan(program, &self.wanted.set, &self.wanted.calls);
        self.missed.extend(&activity.misses);
        self.missed_seconds += if activity.misses.is_empty() { 0.0 } else { activity.seconds };
        let weight = f64::from(INTERPRETER_WEIGHT);
        let work = (activity.fuel as f64 + (weight - 1.0) * activity.interpreted as f64).max(1.0);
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
    fn cold_seconds(&self, program: &Program, earned: f64) -> Option<f64> {
        let (fuel, seconds) =
            self.cold.values().fold((0.0, 0.0), |sum, spent| (sum.0 + spent.0, sum.1 + spent.1));
        (seconds >= self.wait(program, earned) && fuel >= self.fuel * COLD_SHARE).then_some(seconds)
    }

    /// The time that must be lost before `wanted` is replaced.
    fn wait(&self, program: &Program, earned: f64) -> f64 {
        earned * (1.0 + self.held(program) as f64 / SIZE_THAT_DOUBLES_WAIT)
    }

    /// Whether the wanted set, which is running, is worth building again only to plan its calls anew.
    pub fn has_poor_call_plan(&self, program: &Program, earned: f64) -> bool {
        self.calls.lost_seconds > 0.0 && self.calls.lost_seconds >= self.wait(program, earned)
    }

    /// Has later kernels do without the guesses that were wrong, if those have cost enough. Says whether it did.
    pub fn drop_wrong_guesses(&mut self, program: &Program, earned: f64) -> bool {
        let is_due =
            self.missed_seconds >= self.wait(program, earned) && !self.missed.is_subset(&self.misses);
        if is_due {
            self.misses.append(&mut self.missed);
            (self.wanted.rebuilds, self.missed_seconds) = (self.wanted.rebuilds + 1, 0.0);
        }
        is_due
    }

    /// A larger hot set, if what it adds has been interpreted for long enough: `earned` seconds
    /// for a first set, and more for later ones, which take longer to build.
    pub fn next_set(&self, program: &Program, earned: f64) -> Option<HotSet> {
        let (held, seconds) = (self.held(program), self.cold_seconds(program, earned)?);
        // A long wait for the last build earns a large one now.
        let set = self.extended(program, (held * 3).max(FIRST_SET) + (seconds * FIRST_SET as f64) as usize);
        let gained: f64 =
            self.cold.iter().filter(|(function, _)| set.contains(function)).map(|(_, spent)| spent.0).sum();
        (gained > self.fuel * COLD_SHARE / 2.0).then_some(set)
    }

    /// Every function of a small module, else all that are known to be hot. A few more samples are
    /// no reason to give up a kernel that is cached.
    pub fn all_that_fits(&self, program: &Program, earned: f64) -> BuiltKernel {
        if program.code().len() <= self.most(WHOLE_MODULE) {
            let set = (0..program.function_count())
                .filter(|&function| self.compilable(program, function))
                .collect();
            return BuiltKernel {
                set,
                marks: true,
                rebuilds: self.wanted.rebuilds,
                ..BuiltKernel::default()
            };
        }
        match self.cold_seconds(program, earned) {
            Some(_) => self.kernel_for(program, self.extended(program, MAX_SET), true),
            None => BuiltKernel { marks: true, ..self.wanted.clone() },
        }
    }

    /// Whether a new kernel should mark what it writes. Otherwise each reset restores the whole heap.
    pub fn marks_pay(&self) -> bool {
        self.job_stats.is_some_and(|stats| stats.gain_from_marks() > 1.0)
    }

    /// Whether the wanted set is worth building again only to add marks.
    pub fn lacks_marks(&self) -> bool {
        let gain = self.job_stats.map_or(0.0, |stats| stats.gain_from_marks());
        !self.wanted.marks && !self.wanted.set.is_empty() && !self.lockstep && gain > GAIN_THAT_EARNS_MARKS
    }

    pub fn has_short_jobs(&self) -> bool {
        self.job_stats.is_some_and(|stats| stats.is_short())
    }

    /// A kernel for this set, planned by all that has been counted.
    pub fn kernel_for(&self, program: &Program, set: HotSet, marks: bool) -> BuiltKernel {
        BuiltKernel {
            calls: self.calls.rates_for(program, &set).into(),
            busiest: self.functions.busiest(),
            set,
            marks,
            rebuilds: self.wanted.rebuilds,
        }
    }

    pub fn want(&mut self, kernel: BuiltKernel) {
        self.cold.retain(|function, _| !kernel.set.contains(function));
        self.wanted = kernel;
    }

    /// `wanted`, and what gives the most for its size, up to `budget` in all.
    pub fn extended(&self, program: &Program, budget: usize) -> HotSet {
        let mut held = self.held(program);
        let mut add = |function, budget: usize| {
            let fits = held + size(program, function) <= budget.min(self.most(MAX_SET));
            held += if fits { size(program, function) } else { 0 };
            fits
        };
        let mut ranked: Vec<_> = self.cold.iter().map(|(&function, spent)| (function, spent.0)).collect();
        ranked.sort_by_key(|&(function, fuel)| Reverse((fuel / size(program, function) as f64).to_bits()));
        let hottest = ranked.iter().map(|&(_, fuel)| fuel).fold(0.0, f64::max);
        // A program may live in one huge function, and no set is worth building without it.
        let ranked = ranked
            .into_iter()
            .filter(|&(function, fuel)| add(function, if fuel == hottest { MAX_SET } else { budget }));
        let added: Vec<_> = ranked.map(|(function, _)| function).collect();
        let set = self.wanted.set.iter().chain(&added).copied().collect();
        let is_small = |callee| self.compilable(program, callee) && size(program, callee) <= SMALL_CALLEE;
        with_callees(program, set, added, |callee| is_small(callee) && add(callee, budget))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn a_large_kernel_is_replaced_only_when_that_is_earned() {
        let (program, mut profile) = (program(), TierProfile::default());
        interpret(&mut profile, &program, 0, 0.05);
        assert_eq!(profile.next_set(&program, 0.1), None);
        interpret(&mut profile, &program, 0, 0.06);
        assert_eq!(profile.next_set(&program, 0.1), Some([0].into()));

        profile.want(profile.kernel_for(&program, [0].into(), false));
        interpret(&mut profile, &program, 1, 0.11);
        assert_eq!(
            (profile.next_set(&program, 0.1), profile.all_that_fits(&program, 0.01).set),
            (None, [0].into())
        );
        interpret(&mut profile, &program, 1, 2.0);
        assert_eq!(profile.next_set(&program, 0.1), Some([0, 1].into()));
    }
}

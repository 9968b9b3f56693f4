//! Where the interpreter spends a module's fuel, and what is worth compiling because of it.

use super::Habits;
use super::contest::Rate;
use super::heat::Heat;
use gpuwasm_cl::abi::INTERPRETER_WEIGHT;
use gpuwasm_compiler::{MAX_HOT_FUNCTION_SIZE, MAX_LOCKSTEP_SIZE, Misses, Program};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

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

pub(super) type HotSet = BTreeSet<u32>;

/// What one launch did.
#[derive(Default)]
pub(crate) struct Activity {
    /// The `pc` of each sample, and the fuel that it stands for.
    pub samples: Vec<(u32, u32)>,
    /// Where lanes stood whose slices ran out.
    pub stops: Vec<u32>,
    pub misses: Vec<u64>,
    pub fuel: i64,
    pub interpreted: i64,
    /// The time of all the cores that it used.
    pub seconds: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct TierProfile {
    /// The last set that was asked for, and the last whose kernel was loaded.
    pub wanted: HotSet,
    pub built: HotSet,
    /// Whether the stores of each mark what they write.
    pub marks: [bool; 2],
    pub habits: Option<Habits>,
    pub heat: Heat,
    /// Of the kernel of `built`.
    pub rate: Rate,
    pub lockstep: bool,
    /// The wrong guesses that lockstep code no longer makes, and those that it has made since.
    pub misses: Misses,
    pub missed: Misses,
    /// How often it has been built again for those, and had been for `built`.
    pub rebuilds: u32,
    pub built_rebuilds: u32,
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
        self.heat.record(program, activity);
        self.missed.extend(&activity.misses);
        let weight = f64::from(INTERPRETER_WEIGHT);
        let work = (activity.fuel as f64 + (weight - 1.0) * activity.interpreted as f64).max(1.0);
        let mut sampled = BTreeMap::<u32, f64>::new();
        for &(pc, fuel) in &activity.samples {
            program
                .function_at(pc)
                .into_iter()
                .for_each(|f| *sampled.entry(f).or_default() += f64::from(fuel));
        }
        sampled.retain(|&function, _| !self.wanted.contains(&function) && self.compilable(program, function));
        for (function, fuel) in sampled {
            let tally = self.cold.entry(function).or_default();
            tally.0 += fuel;
            tally.1 += activity.seconds * (fuel * weight / work).min(1.0);
        }
        self.fuel += activity.fuel as f64;
        if self.fuel > MEMORY_FUEL {
            self.fuel /= 2.0;
            self.cold.values_mut().for_each(|tally| *tally = (tally.0 / 2.0, tally.1 / 2.0));
        }
    }

    fn held(&self, program: &Program) -> usize {
        self.wanted.iter().map(|&function| size(program, function)).sum()
    }

    /// How long code outside `wanted` has been interpreted, if that is worth a build.
    fn cold_seconds(&self, program: &Program, earned: f64) -> Option<f64> {
        let (fuel, seconds) =
            self.cold.values().fold((0.0, 0.0), |sum, tally| (sum.0 + tally.0, sum.1 + tally.1));
        let wait = earned * (1.0 + self.held(program) as f64 / SIZE_THAT_DOUBLES_WAIT);
        (seconds >= wait && fuel >= self.fuel * COLD_SHARE).then_some(seconds)
    }

    /// A larger hot set, if what it adds has been interpreted for long enough: `earned` seconds
    /// for a first set, and more for later ones, which take longer to build.
    pub fn next_set(&self, program: &Program, earned: f64) -> Option<HotSet> {
        let (held, seconds) = (self.held(program), self.cold_seconds(program, earned)?);
        // A long wait for the last build earns a large one now.
        let set = self.extended(program, (held * 3).max(FIRST_SET) + (seconds * FIRST_SET as f64) as usize);
        let gained: f64 =
            self.cold.iter().filter(|(function, _)| set.contains(function)).map(|(_, tally)| tally.0).sum();
        (gained > self.fuel * COLD_SHARE / 2.0).then_some(set)
    }

    /// Every function of a small module, else all that are known to be hot. A few more samples are
    /// no reason to give up a kernel that is cached.
    pub fn all_that_fits(&self, program: &Program, earned: f64) -> HotSet {
        if program.code().len() > self.most(WHOLE_MODULE) {
            return self
                .cold_seconds(program, earned)
                .map_or_else(|| self.wanted.clone(), |_| self.extended(program, MAX_SET));
        }
        (0..program.function_count()).filter(|&function| self.compilable(program, function)).collect()
    }

    pub fn want(&mut self, set: &HotSet) {
        self.wanted = set.clone();
        self.cold.retain(|function, _| !set.contains(function));
    }

    /// `wanted`, and what gives the most for its size, up to `budget` in all.
    pub fn extended(&self, program: &Program, budget: usize) -> HotSet {
        let mut held = self.held(program);
        let mut add = |function, budget: usize| {
            let fits = held + size(program, function) <= budget.min(self.most(MAX_SET));
            held += if fits { size(program, function) } else { 0 };
            fits
        };
        let mut ranked: Vec<_> = self.cold.iter().map(|(&function, tally)| (function, tally.0)).collect();
        ranked.sort_by_key(|&(function, fuel)| Reverse((fuel / size(program, function) as f64).to_bits()));
        let hottest = ranked.iter().map(|&(_, fuel)| fuel).fold(0.0, f64::max);
        // A program may live in one huge function, and no set is worth building without it.
        let ranked = ranked
            .into_iter()
            .filter(|&(function, fuel)| add(function, if fuel == hottest { MAX_SET } else { budget }));
        let added: Vec<_> = ranked.map(|(function, _)| function).collect();
        let set = self.wanted.iter().chain(&added).copied().collect();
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
        let samples = vec![(program.entry(function), fuel)];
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

        profile.want(&[0].into());
        interpret(&mut profile, &program, 1, 0.11);
        assert_eq!(
            (profile.next_set(&program, 0.1), profile.all_that_fits(&program, 0.01)),
            (None, [0].into())
        );
        interpret(&mut profile, &program, 1, 2.0);
        assert_eq!(profile.next_set(&program, 0.1), Some([0, 1].into()));
    }
}

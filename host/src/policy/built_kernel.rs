//! What a compiled kernel is made of, and how new functions are cut into parts.

use super::call_profile::rates_for;
use super::{BuildCost, TierProfile};
use gpuwasm_compiler::{CallRates, Misses, Part, Program, is_worth_copying};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

/// In instructions of bytecode. The host's compiler takes about a second over so many.
pub(super) const PART_SIZE: usize = 2500;

/// The functions that a kernel has compiled.
pub(crate) type HotSet = BTreeSet<u32>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BuiltKernel {
    /// The functions of all its parts.
    pub set: HotSet,
    /// Oldest first. A driver builds only whole kernels, and so has one.
    pub parts: Vec<Arc<Part>>,
    /// The functions that use much of the fuel, by falling share.
    pub busiest: Vec<u32>,
    /// Whether its stores mark the blocks that they write.
    pub marks: bool,
    /// The wrong guesses that it does not make, and how often it has been built again without some.
    pub misses: Misses,
    pub rebuilds: u32,
}

impl BuiltKernel {
    /// How many of its first parts are just as `other` has them.
    pub fn parts_in_common(&self, other: &Self) -> usize {
        let is_alike = (self.marks, &self.misses) == (other.marks, &other.misses);
        self.parts.iter().zip(&other.parts).take_while(|(ours, theirs)| is_alike && ours == theirs).count()
    }

    /// The likely seconds of its build, where `built` is at hand.
    pub fn build_seconds(&self, program: &Program, cost: BuildCost, built: Option<&Self>) -> f64 {
        let kept = built
            .filter(|&built| cost.has_parts || built == self)
            .map_or(0, |built| self.parts_in_common(built));
        self.parts[kept..].iter().map(|part| part_seconds(program, cost, part)).sum()
    }
}

impl TierProfile {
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
}

pub(crate) fn part_seconds(program: &Program, cost: BuildCost, part: &Part) -> f64 {
    // A scalar part's copies are small, and are in the cost of its other instructions.
    let copies = part.copies.iter().filter(|_| cost.is_lockstep);
    cost.fixed
        + part
            .functions
            .iter()
            .chain(copies)
            .map(|&function| cost.of_function(size(program, function)))
            .sum::<f64>()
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

/// Neighbours in a module often call each other, so they stay together.
fn cut_into_parts(program: &Program, functions: impl Iterator<Item = u32>) -> Vec<HotSet> {
    let (mut parts, mut room) = (Vec::<HotSet>::new(), 0);
    for function in functions {
        match parts.last_mut().filter(|_| size(program, function) <= room) {
            Some(part) => _ = part.insert(function),
            None => {
                parts.push([function].into());
                room = PART_SIZE;
            }
        }
        room = room.saturating_sub(size(program, function));
    }
    parts
}

/// The callees that a scalar part may inline, if they are called at these `rates`. With none, any may be frequent.
fn callees_to_inline(program: &Program, functions: &HotSet, rates: &CallRates) -> HotSet {
    let (mut copies, mut callers, mut room) =
        (HotSet::new(), Vec::from_iter(functions.iter().copied()), PART_SIZE);
    while let Some(caller) = callers.pop() {
        let sites =
            rates.range(program.entry(caller) + 1..program.entry(caller) + size(program, caller) as u32);
        let counted =
            sites.flat_map(|(_, callees)| callees).map(|(&callee, &rate)| (callee, f64::from(rate)));
        let guessed =
            program.callees(caller).filter(|_| rates.is_empty()).map(|callee| (callee, f64::INFINITY));
        for (callee, rate) in counted.chain(guessed) {
            let size = size(program, callee);
            let is_wanted =
                !functions.contains(&callee) && !program.is_import(callee) && is_worth_copying(size, rate);
            if is_wanted && size <= room && copies.insert(callee) {
                callers.push(callee);
                room -= size;
            }
        }
    }
    copies
}

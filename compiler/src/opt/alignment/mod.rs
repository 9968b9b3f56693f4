//! Finds the *residues* of addresses: their values modulo 4.
//!
//! Where words are interleaved, an access whose residue is unknown takes several instructions more. Arithmetic shows
//! some residues. Others are *guessed* from the guest's alignment hints, where enough later accesses gain by it. A hint is
//! no promise, so a guard tests each guess. The interpreter tests none, so what depends on a guess is tested again
//! wherever a lane comes back to compiled code.

mod classes;

use super::facts::{Facts, Joins};
use super::ssa::{Function, Inst, Kind, Operand, Test, Value};
use super::{Lanes, MAX_SAVES_OF_GUESSES, Options, SAVES_PER_CHECK, Stores};
use classes::{Class, Classes};
use std::collections::HashMap;

/// How many accesses one counts as for each loop around it.
const WEIGHT_OF_A_LOOP: usize = 4;

struct Residues {
    classes: Classes,
    /// By root. All of these depend on guesses.
    guessed: HashMap<Value, u8>,
}

impl Facts for Residues {
    type Fact = u8;

    fn of(&self, operand: Operand) -> Option<u8> {
        let Class { root, plus } = self.classes.of(operand);
        root.map_or(Some(plus), |root| Some((self.guessed.get(&root)? + plus) % 4))
    }

    fn learn(&mut self, value: Value, residue: u8) {
        let Class { root, plus } = self.classes.of(value);
        self.guessed.extend(root.map(|root| (root, (residue + 4 - plus) % 4)));
    }

    fn forget_all(&mut self) {
        self.guessed = HashMap::new();
    }

    fn meet(a: u8, b: u8) -> Option<u8> {
        (a == b).then_some(a)
    }
}

impl Residues {
    /// What a lane that comes back with these slots must show. All else that was guessed ends here.
    fn tests_at(&mut self, function: &Function, slots: &[(u16, Operand)]) -> Vec<(u16, u8)> {
        let with_residue =
            |&(slot, operand): &(u16, Operand)| Some((slot, operand.value()?, self.of(operand)?));
        let (known, mut tests): (Vec<_>, _) = (slots.iter().filter_map(with_residue).collect(), Vec::new());
        self.forget_all();
        for (slot, value, residue) in known {
            if self.of(value.into()).is_none() && !function.is_varying(value) {
                self.learn(value, residue);
                tests.push((slot, residue));
            }
        }
        tests
    }
}

pub(super) fn run(function: &mut Function, options: Options) {
    if options.lanes == Lanes::OneByOne {
        return;
    }
    let mut residues = Residues { classes: Classes::new(function), guessed: HashMap::new() };
    let weights: Vec<_> =
        function.with_depths().map(|(_, depth)| WEIGHT_OF_A_LOOP.pow(depth.min(8) as u32)).collect();
    // By root, the accesses that are still to come.
    let mut demand = HashMap::<Option<Value>, usize>::new();
    for (inst, weight) in function.body.iter().zip(&weights).filter(|(inst, _)| is_hinted(function, inst)) {
        *demand.entry(residues.classes.of(inst.args[0]).root).or_default() += weight;
    }

    let (miss, mut joins, mut guards, mut saves) =
        (options.address_guess(function), Joins::new(), Vec::new(), 0);
    let mut body = std::mem::take(&mut function.body);
    for (position, (inst, weight)) in body.iter_mut().zip(weights).enumerate() {
        joins.follow(function, inst, &mut residues);
        if let Some(access) = inst.access() {
            let (address, offset) = (inst.args[0], (access.offset % 4) as u8);
            let later = demand.entry(residues.classes.of(address).root).or_default();
            *later -= if is_hinted(function, inst) { weight } else { 0 };
            let later = *later / weight;
            if let (Operand::Value(value), Some(state), None) = (address, &inst.state, residues.of(address))
                && miss.is_some()
                && is_hinted(function, inst)
            {
                // A paged store has a guard anyway.
                let cost =
                    if inst.is_store() && options.stores == Stores::Paged { 0 } else { state.slots.len() };
                if cost <= SAVES_PER_CHECK * later && saves + cost <= MAX_SAVES_OF_GUESSES {
                    saves += cost;
                    guards.push((
                        position,
                        Inst::guard(Test::Residue((4 - offset) % 4), miss, vec![address], state),
                    ));
                    residues.learn(value, (4 - offset) % 4);
                }
            }
            let known = residues.of(address).filter(|_| !function.is_varying(address));
            inst.access_mut().expect("it is an access").residue = known.map(|residue| (residue + offset) % 4);
        }
        if let (Kind::Resume { residues: tests, .. }, Some(state)) = (&mut inst.kind, &inst.state) {
            *tests = residues.tests_at(function, &state.slots);
        }
        let of = |operand| {
            residues.of(operand).map_or(residues.classes.of(operand), |residue| Class::known(residue.into()))
        };
        if let Some(Class { root: None, plus }) = Class::of_result(inst, of) {
            residues.learn(inst.results[0], plus);
        }
    }
    function.body = body;
    function.insert(guards);
}

fn is_hinted(function: &Function, inst: &Inst) -> bool {
    inst.access().is_some_and(|access| access.is_hinted) && !function.is_varying(inst.args[0])
}

//! Works out how uniform each value is if all guesses hold, and masks the edges that can part lanes.
//!
//! Values only become less uniform and edges only become masked, so the passes come to an end.

use super::guesses::{Guesses, UniformGuess};
use super::waiting::Waiting;
use crate::opt::Options;
use crate::opt::ssa::{Function, Inst, Kind, Operand, Ty, Value};
use gpuwasm_cl::Op;
use std::collections::HashMap;
use typed_index_collections::TiVec;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Uniformity {
    Uniform,
    /// It may differ, but could be a pointer or a size that does not.
    Plausible,
    Varying,
}

pub(super) struct Analysis<'a> {
    pub guesses: &'a Guesses,
    options: Options<'a>,
    levels: TiVec<Value, Uniformity>,
    changed: bool,
}

impl<'a> Analysis<'a> {
    pub fn new(function: &mut Function, guesses: &'a Guesses, options: Options<'a>) -> Self {
        let levels = function.values.iter().map(|_| Uniformity::Uniform).collect();
        let mut analysis = Self { guesses, options, levels, changed: true };
        for &param in &function.params {
            analysis.levels[param] = analysis.at_definition(function, param, true);
        }
        while std::mem::take(&mut analysis.changed) {
            analysis.pass(function);
        }
        analysis
    }

    pub fn of(&self, operand: impl Into<Operand>) -> Uniformity {
        operand.into().value().map_or(Uniformity::Uniform, |value| self.levels[value])
    }

    /// What a value counts as once a guess about it has been tested.
    pub fn after(&self, guess: UniformGuess, level: Uniformity) -> Uniformity {
        match level {
            Uniformity::Plausible if self.options.was_wrong(guess.miss) => Uniformity::Varying,
            Uniformity::Plausible if guess.is_wanted => Uniformity::Uniform,
            _ => level,
        }
    }

    fn at_definition(&self, function: &Function, value: Value, may_guess: bool) -> Uniformity {
        let guess = self.guesses.at_definitions.get(&value);
        guess.map_or(unknown(function, value), |&guess| {
            self.after(
                UniformGuess { is_wanted: guess.is_wanted && may_guess, ..guess },
                Uniformity::Plausible,
            )
        })
    }

    fn raise(&mut self, value: Value, level: Uniformity) {
        self.changed |= level > self.levels[value];
        self.levels[value] = self.levels[value].max(level);
    }

    fn pass(&mut self, function: &mut Function) {
        // For each open loop: the values from outside it that it guesses at, and what they are out there.
        let (mut waiting, mut outside) = (Waiting::default(), Vec::<Vec<_>>::new());
        for position in 0..function.body.len() {
            let inst = &mut function.body[position];
            if !matches!(inst.kind, Kind::Loop | Kind::Repeat) {
                let parts = inst.args.iter().any(|&arg| self.of(arg) != Uniformity::Uniform);
                if parts || inst.edges.iter().any(|edge| waiting.lies_before(edge.label)) {
                    inst.edges
                        .iter_mut()
                        .for_each(|edge| self.changed |= !std::mem::replace(&mut edge.is_masked, true));
                }
            }
            waiting.pass(function, position);
            let inst = &function.body[position];
            match inst.kind {
                Kind::Loop => outside.push(self.enter_loop(function, inst)),
                _ => self.follow_edges(function, inst),
            }
            if matches!(inst.kind, Kind::Repeat) {
                for (value, level) in outside.pop().expect("the loop was entered") {
                    self.levels[value] = level;
                }
            }
            inst.results
                .iter()
                .for_each(|&result| self.raise(result, self.of_result(function, inst, result)));
        }
    }

    /// A guess about a parameter stands only if the way round the loop keeps it true.
    fn enter_loop(&mut self, function: &Function, inst: &Inst) -> Vec<(Value, Uniformity)> {
        let mut guesses: HashMap<_, _> = self.guesses.at_headers[&inst.label()].iter().copied().collect();
        for (&param, &arg) in function.defs(inst).iter().zip(&inst.edges[0].args) {
            self.raise(
                param,
                guesses.remove(&param).map_or(self.of(arg), |guess| self.after(guess, self.of(arg))),
            );
        }
        let assume = |(value, guess)| {
            let inside = self.after(guess, self.of(value));
            (value, std::mem::replace(&mut self.levels[value], inside))
        };
        guesses.into_iter().map::<(Value, _), _>(assume).collect()
    }

    fn follow_edges(&mut self, function: &Function, inst: &Inst) {
        for edge in &inst.edges {
            for (&param, &arg) in function.labels[edge.label].params.iter().zip(&edge.args) {
                self.raise(
                    param,
                    if edge.is_masked { self.of(arg).max(unknown(function, param)) } else { self.of(arg) },
                );
            }
        }
    }

    fn of_result(&self, function: &Function, inst: &Inst, result: Value) -> Uniformity {
        let operands = inst.args.iter().map(|&arg| self.of(arg)).max().unwrap_or(Uniformity::Uniform);
        match inst.kind {
            Kind::Load(access) if access.op == Op::I32Load && operands != Uniformity::Varying => {
                self.at_definition(function, result, operands == Uniformity::Uniform)
            }
            Kind::Load(_) => Uniformity::Varying,
            Kind::GlobalGet(_) => self.at_definition(function, result, true),
            Kind::Call(_) | Kind::Bulk(_) => unknown(function, result),
            _ if operands == Uniformity::Uniform => operands,
            Kind::Operator {
                op: Op::I32Xor | Op::I32Rotl | Op::I32Rotr | Op::I32RemU | Op::I32RemS, ..
            } => Uniformity::Varying,
            _ => operands.max(unknown(function, result)),
        }
    }
}

fn unknown(function: &Function, value: Value) -> Uniformity {
    if function.ty(value) == Ty::I32 { Uniformity::Plausible } else { Uniformity::Varying }
}

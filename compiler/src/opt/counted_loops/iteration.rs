//! Follows one iteration of a loop, from its header to its jump back.

use super::count::{Condition, Count};
use crate::ir::{Function, Kind, Label, Operand, Var};
use crate::opt::linear::{Linear, Values};
use crate::opt::paths::Paths;
use gpuwasm_cl::{Class, Op};
use std::collections::HashMap;

pub(super) struct Access {
    pub position: usize,
    /// Without its offset.
    pub address: Linear,
    /// Whether an iteration can come to the jump back without it.
    pub is_conditional: bool,
}

/// All is in terms of the variables at the header.
#[derive(Default)]
pub(super) struct Iteration {
    pub accesses: Vec<Access>,
    /// The branches that each iteration passes and that may end the loop, with their positions.
    tests: Vec<(usize, Condition)>,
    /// At the jump back.
    values: Values,
}

impl Iteration {
    /// `None` unless the loop has one jump back, and no loop, call or bulk instruction.
    pub fn new(function: &Function, label: Label) -> Option<Self> {
        let info = function.labels[label.index()];
        let (inside, kind_at) =
            (info.position + 1..info.end, |position: usize| &function.body[position].kind);
        let mut jumps_back = inside.clone().filter(|&position| kind_at(position).targets().contains(&label));
        let back = jumps_back.next().filter(|&back| !matches!(kind_at(back), Kind::BrTable { .. }))?;
        let is_barred = |position| matches!(kind_at(position), Kind::Loop(_) | Kind::Call(_) | Kind::Bulk(_));
        if jumps_back.next().is_some() || inside.clone().any(is_barred) {
            return None;
        }
        let is_inner =
            |target: &Label| (inside.start..back).contains(&function.labels[target.index()].position);

        let (mut iteration, mut paths) = (Self::default(), Paths::new(function, Values::default()));
        // By the variable that holds its result.
        let mut comparisons = HashMap::<Var, Condition>::new();
        for position in inside.start..=back {
            if paths.arrive(position) {
                comparisons.clear();
            }
            let (kind, is_conditional) = (kind_at(position), paths.has_open_jumps());
            let Some(values) = &mut paths.current else { continue };
            match *kind {
                Kind::Load { address, .. } | Kind::Store { address, .. } => {
                    iteration.accesses.extend(values.of(address).map(|address| Access {
                        position,
                        address,
                        is_conditional,
                    }));
                }
                Kind::BrIf { condition, when, label: target } if !is_conditional && !is_inner(&target) => {
                    let is_not_zero =
                        || comparison(values, Op::I32Ne, condition, Operand::Const(condition.ty, 0));
                    let holds = comparisons.get(&condition).cloned().or_else(is_not_zero);
                    let goes_on = if when == (target == label) { holds } else { holds.and_then(negation) };
                    iteration.tests.extend(goes_on.map(|condition| (position, condition)));
                }
                _ => {}
            }
            let compared = match *kind {
                Kind::Binary { op, a, b, .. } if op.class() == Class::Comparison => {
                    comparison(values, op, a, b)
                }
                _ => None,
            };
            for &var in kind.defs() {
                comparisons.remove(&var);
                comparisons.extend(compared.clone().map(|compared| (var, compared)));
            }
            values.apply(kind);
            if position != back {
                paths.leave(position, back);
            }
        }
        Some(Self { values: paths.current?, ..iteration })
    }

    /// The last of its tests by which iterations can be counted, and the position of that.
    pub fn counting_test(&self) -> Option<(usize, Count)> {
        self.tests.iter().rev().find_map(|(position, condition)| {
            let [a, b] = condition.operands.each_ref().map(|operand| self.stride(operand));
            Some((*position, Count::new(condition, [a?, b?])?))
        })
    }

    /// What each iteration adds to a sum, if each of its variables gains a constant.
    pub fn stride(&self, sum: &Linear) -> Option<i32> {
        sum.terms.iter().try_fold(0_i32, |stride, (&var, &factor)| {
            let gain = self.values.of(var)?.minus(&Linear::var(var)).as_constant()?;
            Some(stride.wrapping_add(gain.wrapping_mul(factor) as i32))
        })
    }
}

fn comparison(values: &Values, op: Op, a: Var, b: Operand) -> Option<Condition> {
    Some(Condition { op, operands: [values.of(a)?, values.of(b)?] })
}

fn negation(condition: Condition) -> Option<Condition> {
    Some(Condition { op: crate::bytecode::inverse(condition.op)?, ..condition })
}

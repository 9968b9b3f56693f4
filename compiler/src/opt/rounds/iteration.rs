//! Follows one iteration of a loop, from its header to its `Repeat`. Positions count from its `Loop`.

use super::count::{Condition, Count};
use crate::opt::linear::{Linear, Sums};
use crate::opt::ssa::{Function, Inst, Kind, Label, Operand, Ty, Value};
use gpuwasm_cl::{Class, Op};
use std::collections::{HashMap, HashSet};

/// A branch that each iteration passes, and of whose two ways just one leads to the next.
#[derive(Clone, Copy)]
pub(super) struct LoopTest {
    pub position: usize,
    /// Whether its condition is nonzero on that way.
    pub goes_on_when: bool,
}

pub(super) struct Iteration {
    /// In terms of the loop's parameters, of values from outside it, and of those in it that are no sums.
    pub sums: Sums,
    /// By position: whether an iteration can come to the `Repeat` without that instruction.
    pub is_conditional: Vec<bool>,
    tests: Vec<(LoopTest, Condition)>,
    /// For each value that the loop defines: what an iteration adds to it, if it is a parameter and that is a constant.
    strides: HashMap<Value, Option<u32>>,
}

impl Iteration {
    /// `None` if the loop has another in it, or a call or a bulk instruction.
    pub fn new(function: &Function, code: &[Inst]) -> Option<Self> {
        if code[1..].iter().any(|inst| matches!(inst.kind, Kind::Loop | Kind::Call(_) | Kind::Bulk(_))) {
            return None;
        }
        let (goes_on_after, labels_that_go_on) = ways_to_repeat(code);
        let (mut sums, mut is_conditional, mut tests) = (Sums::default(), Vec::new(), Vec::new());
        let (mut jumped_to, mut passed, mut comparisons) = (HashSet::new(), HashMap::new(), HashMap::new());
        for (position, inst) in code.iter().enumerate() {
            sums.apply(inst);
            if let Kind::End(label) = inst.kind {
                jumped_to.remove(&label);
                for &param in &function.labels[label].params {
                    if let Some(Some(sum)) = passed.remove(&param) {
                        sums.set(param, sum);
                    }
                }
            }
            is_conditional.push(!jumped_to.is_empty() || !goes_on_after[position]);
            if let (Some(op), &[a, b]) =
                (inst.op().filter(|op| op.class() == Class::Comparison), &inst.args[..])
            {
                comparisons.insert(Operand::from(inst.results[0]), (op, a, b));
            }
            if let Kind::Branch { when, .. } = inst.kind
                && jumped_to.is_empty()
                && labels_that_go_on.contains(&inst.label()) != goes_on_after[position]
            {
                let goes_on_when = when != goes_on_after[position];
                let (op, a, b) = comparisons.get(&inst.args[0]).copied().unwrap_or((
                    Op::I32Ne,
                    inst.args[0],
                    Operand::i32(0),
                ));
                let op = if goes_on_when { Some(op) } else { crate::bytecode::inverse(op) };
                let condition = op.map(|op| Condition { op, operands: [sums.of(a), sums.of(b)] });
                tests.extend(condition.map(|condition| (LoopTest { position, goes_on_when }, condition)));
            }
            for edge in inst.edges.iter().filter(|edge| labels_that_go_on.contains(&edge.label)) {
                jumped_to.insert(edge.label);
                for (&param, &arg) in function.labels[edge.label].params.iter().zip(&edge.args) {
                    let agreed = passed.entry(param).or_insert_with(|| Some(sums.of(arg)));
                    agreed.take_if(|agreed| *agreed != sums.of(arg) || function.ty(param) != Ty::I32);
                }
            }
        }
        let mut strides: HashMap<_, _> =
            code.iter().flat_map(|inst| function.defs(inst)).map(|&value| (value, None)).collect();
        for (&param, &arg) in function.defs(&code[0]).iter().zip(&code[code.len() - 1].edges[0].args) {
            strides.insert(param, sums.of(arg).minus(&Linear::value(param)).as_constant());
        }
        Some(Self { sums, is_conditional, tests, strides })
    }

    /// The last of its tests by which iterations can be counted.
    pub fn counting_test(&self) -> Option<(LoopTest, Count)> {
        self.tests.iter().rev().find_map(|(test, condition)| {
            let [a, b] = condition.operands.each_ref().map(|operand| self.stride(operand));
            Some((*test, Count::new(condition, [a?, b?])?))
        })
    }

    /// What each iteration adds to a sum, if each of its values gains a constant.
    pub fn stride(&self, sum: &Linear) -> Option<i32> {
        sum.terms.iter().try_fold(0_i32, |stride, (value, &factor)| {
            let gain = self.strides.get(value).copied().unwrap_or(Some(0))?;
            Some(stride.wrapping_add(gain.wrapping_mul(factor) as i32))
        })
    }
}

/// For each instruction, whether a lane that falls through it can come to the `Repeat`; and the blocks from whose ends one can.
fn ways_to_repeat(code: &[Inst]) -> (Vec<bool>, HashSet<Label>) {
    let (mut after, mut labels, mut goes_on) = (vec![false; code.len()], HashSet::new(), false);
    for (position, inst) in code.iter().enumerate().rev() {
        after[position] = goes_on && inst.falls_through();
        if let (Kind::End(label), true) = (&inst.kind, goes_on) {
            labels.insert(*label);
        }
        let jumps_on = inst.edges.iter().any(|edge| labels.contains(&edge.label));
        goes_on = after[position] || jumps_on || matches!(inst.kind, Kind::Repeat);
    }
    (after, labels)
}

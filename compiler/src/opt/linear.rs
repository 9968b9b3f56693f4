//! An `i32` as a sum of multiples of other values. All of it wraps.

use super::ssa::{Inst, Operand, Sequence, Value};
use gpuwasm_cl::Op;
use std::collections::{BTreeMap, HashMap};

const MAX_TERMS: usize = 6;

/// The factor of each value. None is 0.
pub(super) type Terms = BTreeMap<Value, u32>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Linear {
    pub terms: Terms,
    pub constant: u32,
}

impl Linear {
    pub fn constant(constant: u32) -> Self {
        Self { terms: Terms::new(), constant }
    }

    pub fn value(value: Value) -> Self {
        Self { terms: [(value, 1)].into(), constant: 0 }
    }

    pub fn as_constant(&self) -> Option<u32> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn plus_multiple(mut self, other: &Self, times: u32) -> Self {
        for (&value, factor) in &other.terms {
            let sum = self.terms.entry(value).or_default();
            *sum = sum.wrapping_add(factor.wrapping_mul(times));
        }
        self.terms.retain(|_, factor| *factor != 0);
        Self { constant: self.constant.wrapping_add(other.constant.wrapping_mul(times)), ..self }
    }

    pub fn minus(self, other: &Self) -> Self {
        self.plus_multiple(other, u32::MAX)
    }

    /// With another sum in place of each value.
    pub fn expand(&self, of: impl Fn(Value) -> Self) -> Self {
        let add = |total: Self, (&value, &factor): (&Value, &u32)| total.plus_multiple(&of(value), factor);
        self.terms.iter().fold(Self::constant(self.constant), add)
    }

    /// Adds the instructions that work it out.
    pub fn evaluate(&self, code: &mut Sequence) -> Operand {
        let mut total = Operand::i32(self.constant);
        for (&value, &factor) in &self.terms {
            let term = if factor == 1 {
                value.into()
            } else {
                code.op(Op::I32Mul, &[value.into(), Operand::i32(factor)])
            };
            total = if total == Operand::i32(0) { term } else { code.op(Op::I32Add, &[term, total]) };
        }
        total
    }
}

impl From<Operand> for Linear {
    fn from(operand: Operand) -> Self {
        match operand {
            Operand::Value(value) => Self::value(value),
            Operand::Const(_, bits) => Self::constant(bits as u32),
        }
    }
}

/// The values that a walk through some code has found to be sums. Any other stands for itself.
#[derive(Default)]
pub(super) struct Sums(HashMap<Value, Linear>);

impl Sums {
    pub fn of(&self, operand: impl Into<Operand>) -> Linear {
        let operand = operand.into();
        operand.value().and_then(|value| self.0.get(&value)).cloned().unwrap_or_else(|| operand.into())
    }

    pub fn set(&mut self, value: Value, sum: Linear) {
        if sum.terms.len() <= MAX_TERMS {
            self.0.insert(value, sum);
        }
    }

    pub fn apply(&mut self, inst: &Inst) {
        let (Some(op), &[a, b]) = (inst.op(), &inst.args[..]) else { return };
        let sum = match (op, b.constant()) {
            (Op::I32Add, _) => self.of(a).plus_multiple(&self.of(b), 1),
            (Op::I32Sub, _) => self.of(a).minus(&self.of(b)),
            (Op::I32Mul, Some(factor)) => Linear::default().plus_multiple(&self.of(a), factor as u32),
            (Op::I32Shl, Some(count)) => Linear::default().plus_multiple(&self.of(a), 1 << (count % 32)),
            _ => return,
        };
        self.set(inst.results[0], sum);
    }
}

//! An `i32` as a sum of multiples of the values that variables had at some earlier point. All of it wraps.

use super::paths::Meet;
use crate::ir::{Kind, Operand, Var};
use gpuwasm_cl::{Op, Type};
use std::collections::BTreeMap;
use std::fmt;

const MAX_TERMS: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Linear {
    /// No factor is 0.
    pub terms: BTreeMap<Var, u32>,
    pub constant: u32,
}

impl Linear {
    pub fn constant(constant: u32) -> Self {
        Self { terms: BTreeMap::new(), constant }
    }

    pub fn var(var: Var) -> Self {
        Self { terms: [(var, 1)].into(), constant: 0 }
    }

    pub fn as_constant(&self) -> Option<u32> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn plus_multiple(mut self, other: &Self, times: u32) -> Self {
        for (&var, factor) in &other.terms {
            let sum = self.terms.entry(var).or_default();
            *sum = sum.wrapping_add(factor.wrapping_mul(times));
        }
        self.terms.retain(|_, factor| *factor != 0);
        Self { constant: self.constant.wrapping_add(other.constant.wrapping_mul(times)), ..self }
    }

    pub fn minus(self, other: &Self) -> Self {
        self.plus_multiple(other, u32::MAX)
    }
}

/// As C.
impl fmt::Display for Linear {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let term = |(var, &factor): (&Var, &u32)| match factor as i32 {
            1 => var.to_string(),
            -1 => format!("-{var}"),
            _ => format!("{var} * {factor}u"),
        };
        let constant = (self.constant != 0 || self.terms.is_empty()).then(|| format!("{}u", self.constant));
        write!(f, "({})", self.terms.iter().map(term).chain(constant).collect::<Vec<_>>().join(" + "))
    }
}

/// What each variable holds, in terms of what the variables held where a walk through the code began.
/// It has only those that have been assigned since, with `None` for a value that is no such sum.
#[derive(Clone, Default)]
pub(super) struct Values(BTreeMap<Var, Option<Linear>>);

impl Values {
    pub fn of(&self, operand: impl Into<Operand>) -> Option<Linear> {
        match operand.into() {
            operand if operand.ty() != Type::I32 => None,
            Operand::Var(var) => self.0.get(&var).cloned().unwrap_or_else(|| Some(Linear::var(var))),
            Operand::Const(_, bits) => Some(Linear::constant(bits as u32)),
        }
    }

    /// The value that a sum of the variables has now.
    pub fn of_sum(&self, sum: &Linear) -> Option<Linear> {
        let add =
            |total: Linear, (&var, &factor): (&Var, &u32)| Some(total.plus_multiple(&self.of(var)?, factor));
        sum.terms.iter().try_fold(Linear::constant(sum.constant), add)
    }

    pub fn apply(&mut self, kind: &Kind) {
        let result = self.result(kind).filter(|sum| sum.terms.len() <= MAX_TERMS);
        self.0.extend(kind.defs().iter().filter(|var| var.ty == Type::I32).map(|&var| (var, result.clone())));
    }

    fn result(&self, kind: &Kind) -> Option<Linear> {
        let (op, a, b) = match *kind {
            Kind::Copy { from, .. } => return self.of(from),
            Kind::Binary { op, a, b, .. } => (op, self.of(a)?, self.of(b)?),
            _ => return None,
        };
        match op {
            Op::I32Add => Some(a.plus_multiple(&b, 1)),
            Op::I32Sub => Some(a.minus(&b)),
            Op::I32Mul => Some(Linear::default().plus_multiple(&a, b.as_constant()?)),
            Op::I32Shl => Some(Linear::default().plus_multiple(&a, 1 << (b.as_constant()? % 32))),
            _ => None,
        }
    }
}

impl Meet for Values {
    fn meet(&mut self, other: &Self, _: usize) {
        let assigned = self.0.keys().chain(other.0.keys());
        let differing: Vec<_> =
            assigned.filter(|&&var| self.of(var) != other.of(var)).map(|&var| (var, None)).collect();
        self.0.extend(differing);
    }
}

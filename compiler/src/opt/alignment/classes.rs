//! Which values are congruent modulo 4, as arithmetic alone shows.

use crate::opt::ssa::{Function, Inst, Kind, Operand, Value};
use gpuwasm_cl::Op;
use std::collections::HashSet;
use typed_index_collections::TiVec;

/// After so many passes, no loop's parameter is taken to keep its class.
const MAX_PASSES: usize = 8;

/// A value's residue is `plus`, added to that of the `root` if there is one.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Class {
    pub root: Option<Value>,
    pub plus: u8,
}

impl Class {
    pub fn known(value: u64) -> Self {
        Self { root: None, plus: (value % 4) as u8 }
    }

    fn own(value: Value) -> Self {
        Self { root: Some(value), plus: 0 }
    }

    /// That of an instruction's result, if it follows from those of its operands.
    pub fn of_result(inst: &Inst, of: impl Fn(Operand) -> Self) -> Option<Self> {
        let (Some(op), &[a, b]) = (inst.op(), &inst.args[..]) else { return None };
        let (constant, a, b) = (b.constant(), of(a), of(b));
        let with = |plus: u8| Self { root: a.root.or(b.root), plus: plus % 4 };
        match (op, constant, [a.root, b.root]) {
            (Op::I32Add, _, [None, _] | [_, None]) => Some(with(a.plus + b.plus)),
            (Op::I32Sub, _, [_, None]) => Some(with(a.plus + 4 - b.plus)),
            (Op::I32Or, _, [None, None]) => Some(with(a.plus | b.plus)),
            (Op::I32Shl, Some(count), _) if count % 32 >= 2 => Some(Self::known(0)),
            (Op::I32Mul | Op::I32And, Some(_), _) if b.plus == 0 => Some(Self::known(0)),
            _ => None,
        }
    }
}

/// A varying value is always its own root, since only one lane's residues are ever tested.
pub(super) struct Classes(TiVec<Value, Class>);

impl Classes {
    /// A loop's parameter is taken to keep the class that it starts with, until a pass shows that it does not.
    pub fn new(function: &Function) -> Self {
        let mut changing = HashSet::new();
        for _ in 0..MAX_PASSES {
            let (classes, wrong) = Self::pass(function, |param| !changing.contains(&param));
            if wrong.is_empty() {
                return classes;
            }
            changing.extend(wrong);
        }
        Self::pass(function, |_| false).0
    }

    pub fn of(&self, operand: impl Into<Operand>) -> Class {
        match operand.into() {
            Operand::Value(value) => self.0[value],
            Operand::Const(_, bits) => Class::known(bits),
        }
    }

    /// Also gives the loops' parameters that were wrongly taken to keep their classes.
    fn pass(function: &Function, keeps_class: impl Fn(Value) -> bool) -> (Self, Vec<Value>) {
        let mut classes = Self(function.values.keys().map(Class::own).collect());
        let (mut passed, mut wrong) = (HashSet::new(), Vec::new());
        for inst in &function.body {
            for edge in &inst.edges {
                for (&param, &arg) in function.labels[edge.label].params.iter().zip(&edge.args) {
                    let (class, own) = (classes.of(arg), Class::own(param));
                    match inst.kind {
                        _ if function.is_varying(param) => {}
                        Kind::Loop => classes.0[param] = if keeps_class(param) { class } else { own },
                        Kind::Repeat if ![class, own].contains(&classes.of(param)) => wrong.push(param),
                        Kind::Repeat => {}
                        _ if passed.insert(param) => classes.0[param] = class,
                        _ if classes.of(param) != class => classes.0[param] = own,
                        _ => {}
                    }
                }
            }
            if let Some(class) = Class::of_result(inst, |operand| classes.of(operand))
                && !function.is_varying(inst.results[0])
            {
                classes.0[inst.results[0]] = class;
            }
        }
        (classes, wrong)
    }
}

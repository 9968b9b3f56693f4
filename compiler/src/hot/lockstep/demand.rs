//! Which variables are worth guessing to be uniform: those that an address is a plain sum or
//! multiple of. What goes through a mask or a right shift is more likely an index into a table.

use crate::ir::{Kind, Operand, Var};
use crate::opt::Hot;
use fixedbitset::FixedBitSet;
use gpuwasm_cl::Op;
use std::ops::Range;

/// The variables that lead to an address within some part of a function, before each instruction of it.
pub(super) struct Demand {
    start: usize,
    before: Vec<FixedBitSet>,
}

impl Demand {
    pub fn new(function: &Hot, range: Range<usize>) -> Self {
        let before =
            function.flow.solve(&function.ir, range.clone(), |kind, result_counts, add| match *kind {
                Kind::Load { address: Operand::Var(address), .. }
                | Kind::Store { address: Operand::Var(address), .. } => add(address),
                _ if result_counts && keeps_addresses(kind) => kind.uses().for_each(add),
                _ => {}
            });
        Self { start: range.start, before }
    }

    pub fn wants(&self, function: &Hot, position: usize, var: Var) -> bool {
        self.before[position - self.start][function.flow.index(var)]
    }
}

fn keeps_addresses(kind: &Kind) -> bool {
    match *kind {
        Kind::Copy { .. } | Kind::Binary { op: Op::I32Add | Op::I32Sub | Op::I32Mul | Op::I32Shl, .. } => {
            true
        }
        // These round an address, or add to one that is round.
        Kind::Binary { op: Op::I32And, b: Operand::Const(_, bits), .. } => (bits as i32) < 0,
        Kind::Binary { op: Op::I32Or, b: Operand::Const(..), .. } => true,
        _ => false,
    }
}

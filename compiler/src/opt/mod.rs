//! Decides which checks compiled code makes, and where.
//!
//! | Pass | What it finds | For |
//! |---|---|---|
//! | `flow` | Which variables are live, and so what a side exit saves | All code |
//! | `proven` | Accesses that cannot be out of bounds | All code |
//! | `counted_loops` | Loops whose checks, marks and pauses are made once for many iterations | Warps |
//! | `bounds` | Neighbouring accesses that share a check | All code |
//! | `alignment` | Accesses whose place within a word is known, or worth guessing | Warps |
//!
//! No pass moves an instruction of the guest's. Each only puts *guards* ahead of them. A lane that fails one leaves
//! for the interpreter, which does what the instructions say, so a guard may fail in vain but never pass in vain.

pub(crate) mod alignment;
pub(crate) mod bounds;
pub(crate) mod counted_loops;
mod flow;
mod linear;
mod paths;
mod proven;

use crate::Program;
use crate::bytecode;
use crate::ir::{self, Kind, Label, Operand};
use alignment::Alignment;
use bounds::BoundsChecks;
use counted_loops::CountedLoops;
use fixedbitset::FixedBitSet;
use flow::Flow;
use gpuwasm_cl::abi::SPACE_HEAP;

/// A function with more bytecode than this stays interpreted: no driver builds it in good time.
pub const MAX_HOT_FUNCTION_SIZE: usize = 30_000;

/// What a compiled store does besides storing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// Nothing, so that all of the heap must be restored for the lane's next job.
    Unmarked,
    /// It marks its block as written.
    Marked,
    /// It leaves for the interpreter unless its block is the lane's own.
    Paged,
}

/// A hot function, analysed.
pub(crate) struct Hot {
    pub ir: ir::Function,
    pub flow: Flow,
    pub entry: u32,
    /// In instructions of bytecode.
    size: usize,
    pub stores: Stores,
    /// The `pc` of each instruction of the IR.
    pub pcs: Vec<u32>,
    /// The positions of the accesses that are in bounds.
    pub proven: FixedBitSet,
    /// Whether it makes tail calls to other functions, which take over its link.
    pub moves_link: bool,
}

impl Hot {
    /// `None` if the function must stay interpreted.
    pub fn new(program: &Program, index: u32, stores: Stores) -> Option<Self> {
        let size = program.function_code(index).len();
        if size > MAX_HOT_FUNCTION_SIZE {
            return None;
        }
        let (ir, entry) = (program.lower(index)?, program.entry(index));
        let pcs = bytecode::encode(&ir).starts.iter().map(|start| entry + start).collect();
        let flow = Flow::new(&ir, stores)?;
        let proven = proven::accesses(&ir, &flow, program.initial_bytes()[SPACE_HEAP as usize]);
        let is_to_self =
            |call: &ir::Call| matches!(call.callee, ir::Callee::Direct(callee) if callee == index);
        let moves_link = ir.calls().any(|(_, call)| call.tail && !is_to_self(call));
        Some(Self { ir, flow, entry, size, stores, pcs, proven, moves_link })
    }

    /// Where a lane can leave ahead of the access at `position`, and the two values whose sum is
    /// then its address. Bytecode may fuse it with the addition before it, and is entered ahead of both.
    fn access_start(&self, position: usize) -> Option<(usize, Operand, Option<Operand>)> {
        let mut fused = (0..position).rev().take_while(|&earlier| self.pcs[earlier] == self.pcs[position]);
        let addition = fused.find_map(|earlier| match self.ir.body[earlier].kind {
            Kind::Binary { a, b, .. } => Some((earlier, Operand::Var(a), Some(b))),
            _ => None,
        });
        match self.ir.body[position].kind {
            Kind::Load { address, .. } | Kind::Store { address, .. } => {
                addition.or(Some((position, address, None)))
            }
            _ => None,
        }
    }

    /// The `pc` after a loop.
    pub fn end_pc(&self, label: Label) -> u32 {
        self.pcs[self.ir.labels[label.index()].end]
    }
}

/// The guards of a function that is compiled for one lane at a time.
pub(crate) struct Guards {
    pub loops: CountedLoops,
    pub bounds: BoundsChecks,
    pub alignment: Alignment,
}

impl Guards {
    /// Only a function that `may_guess` gets guards that could fail again and again.
    pub fn new(function: &Hot, may_guess: bool) -> Self {
        let loops = if may_guess { CountedLoops::new(function) } else { CountedLoops::default() };
        let is_open = |position| !loops.covered.contains_key(&position);
        let bounds = BoundsChecks::new(function, |position| is_open(position) && !function.proven[position]);
        let alignment =
            if may_guess { Alignment::new(function, is_open, &bounds) } else { Alignment::default() };
        Self { loops, bounds, alignment }
    }
}

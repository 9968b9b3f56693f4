//! Which functions are compiled for lockstep at all.

use crate::Program;
use crate::bytecode::control;
use crate::ir::Kind;
use gpuwasm_cl::abi::Instruction;
use gpuwasm_cl::{Control, Form, Opcode};

/// A function with more bytecode than this stays interpreted in lockstep.
pub const MAX_LOCKSTEP_SIZE: usize = 5_000;
/// The most conditional branches in a function. Each is a place where masks and vectors merge, and LLVM's
/// register coalescer takes more than ten minutes over the 300 or so of `printf`.
const MAX_BRANCHES: usize = 200;
/// The most SIMD operators in a function. Each is up to a hundred instructions for the driver to build.
const MAX_SIMD_OPERATORS: usize = 500;

impl Program {
    /// Whether a function can be compiled for lockstep.
    pub fn suits_lockstep(&self, function: u32) -> bool {
        let (code, vector) = (self.function_code(function), control(Control::Vector).op);
        let is_branch = |inst: &&Instruction| {
            matches!(
                Opcode::all()[usize::from(inst.op)],
                Opcode::Operator(_, Form::Branch | Form::BranchImmediate | Form::BranchUnless)
            )
        };
        !self.is_import(function)
            && code.len() <= MAX_LOCKSTEP_SIZE
            && code.iter().filter(is_branch).count() <= MAX_BRANCHES
            && code.iter().filter(|inst| inst.op == vector).count() <= MAX_SIMD_OPERATORS
    }

    /// Whether a function has no loop and no call, so that compiled code never stops in it.
    pub fn is_straight(&self, function: u32) -> bool {
        self.lower(function)
            .is_some_and(|ir| !ir.body.iter().any(|inst| matches!(inst.kind, Kind::Loop(_) | Kind::Call(_))))
    }
}

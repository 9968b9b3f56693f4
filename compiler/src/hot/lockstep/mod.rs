//! Hot functions for a warp of lanes at once, in the terms of `lockstep/compiled.cl`.
//!
//! The lanes that are running are a mask. Where a branch parts them, those that take it *wait* at
//! the end of its block while the others go on, and they rejoin there. `steps` makes every branch
//! such a forward one. `uniform` finds the values that all running lanes share, which stay
//! scalars, and guesses at more of them where `demand` says that an address would gain. `write`
//! then writes the function. Whatever is rare, a wrong guess included, is left to the interpreter.

mod demand;
mod steps;
mod uniform;
mod write;

use super::{CallRates, Hot, HotCode, Stores, calls, resume};
use crate::Program;
use crate::bytecode::{control, with_32};
use crate::ir::{self, Kind};
use gpuwasm_cl::abi::Instruction;
use gpuwasm_cl::{Control, Form, Opcode};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

/// A function with more bytecode than this stays interpreted in lockstep.
pub const MAX_LOCKSTEP_SIZE: usize = 5_000;
/// The most conditional branches in a function. Each is a place where masks and vectors merge, and LLVM's
/// register coalescer takes more than ten minutes over the 300 or so of `printf`.
const MAX_BRANCHES: usize = 200;
/// The most variables times instructions.
const MAX_STATES: usize = 1 << 23;

/// The guesses that are known to be wrong, as lanes report them: a `pc`, and in lockstep a slot above it.
pub type Misses = BTreeSet<u64>;

/// In place of a slot: every guess of this kind in the loop, or function, that starts at the `pc`.
const LOADS: u16 = u16::MAX;
const GLOBALS: u16 = u16::MAX - 1;
const ALIGNMENT: u16 = u16::MAX - 2;

fn was_wrong(misses: &Misses, pc: u32, slot: u16) -> bool {
    misses.contains(&(u64::from(slot) << 32 | u64::from(pc)))
}

/// Whether a call to it ends soon, with no place to stop on the way.
fn is_straight(function: &ir::Function) -> bool {
    !function.body.iter().any(|inst| matches!(inst.kind, Kind::Loop(_) | Kind::Call(_)))
}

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
            && code.iter().all(|inst| inst.op != vector)
    }

    /// Whether a function has no loop and no call, so that compiled code never stops in it.
    pub fn is_straight(&self, function: u32) -> bool {
        self.lower(function).is_some_and(|ir| is_straight(&ir))
    }

    /// As [`Program::compile`], for lockstep.
    pub fn compile_lockstep(
        &self,
        functions: impl IntoIterator<Item = u32>,
        calls: &CallRates,
        misses: &Misses,
    ) -> HotCode {
        let suited = functions.into_iter().filter(|&index| self.suits_lockstep(index));
        let mut hot = self.analyse_all(suited, Stores::Unmarked);
        hot.retain(|_, function| function.flow.vars.len() * function.ir.body.len() <= MAX_STATES);
        let mut result = self.uncompiled(hot.len());
        self.write_lockstep(&hot, calls, misses, &mut result).expect("writing to a string cannot fail");
        result
    }

    fn write_lockstep(
        &self,
        hot: &BTreeMap<u32, Hot>,
        rates: &CallRates,
        misses: &Misses,
        result: &mut HotCode,
    ) -> fmt::Result {
        let out = &mut result.compiled.source;
        let mut cases = String::new();
        for (number, calls) in (0..).zip(&calls::plan(self, hot, rates)) {
            let function = &hot[&calls.function];
            let (steps, resume) =
                (steps::Steps::new(function), resume::ResumePaths::new(function, calls, |_| true));
            let uniform = uniform::Analysis::new(function, &steps, misses);
            let plain_copy_offset = result.code.len() as u32 - function.entry;
            let plan =
                write::Analyses { hot, function, calls, resume: &resume, steps: &steps, uniform: &uniform };
            let arrivals = write::function(out, plan, misses, plain_copy_offset)?;

            result.code.extend_from_slice(self.function_code(calls.function));
            let (link, results) = (function.ir.signature.link_slot(), &function.ir.signature.results);
            let enter = Instruction { a: link, x: number, ..control(Control::Compiled) };
            result.code[function.entry as usize] = enter;
            for pc in arrivals {
                result.code[pc as usize] =
                    with_32(Instruction { y: pc, ..enter }, resume.position_of(pc).into());
            }
            let (index, has_result) = (calls.function, u8::from(!results.is_empty()));
            write!(cases, "  case {number}: finish_call(warp, sp, {link}, {has_result}, ")?;
            write!(cases, "function_{index}(warp, mask, fuel, sp, resume, fence")?;
            for param in function.ir.params() {
                write!(cases, ", {}_from_v(frame[{}])", param.ty.name(), param.slot)?;
            }
            writeln!(cases, ")); break;")?;
        }
        let parameters = "Warp *warp, Mask mask, s64 fuel, u32 sp, u32 function, u32 resume, u32 fence";
        writeln!(out, "\nINLINE void call_compiled({parameters}) {{")?;
        writeln!(
            out,
            "  GLOBAL const SlotRow *frame = warp->stack + sp;\n  switch (function) {{\n{cases}  }}\n}}"
        )
    }
}

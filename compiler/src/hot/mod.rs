//! The compiled tier: hot functions as C, in the terms of `compiled.cl`.
//!
//! `flow` finds which variables matter where, `calls` which calls are C calls, `proven` which
//! accesses need no check, `bounds` which share one, and `resume` how to get back into a function. `write`
//! then writes each one for a single lane, and `lockstep` for a warp. The source names things by index
//! alone: none of a module's text is in it.

macro_rules! line {
    ($writer:expr, $($format:tt)*) => {{
        let text = format!($($format)*);
        $writer.line(&text)
    }};
}

mod bounds;
mod calls;
mod flow;
mod lockstep;
mod proven;
mod resume;
mod write;

pub use calls::{CallRates, RATE_FUEL};
pub use lockstep::{MAX_LOCKSTEP_SIZE, Misses};

use crate::Program;
use crate::bytecode::{self, control};
use crate::ir::{self, Kind, Operand};
use fixedbitset::FixedBitSet;
use flow::Flow;
use gpuwasm_cl::abi::{Instruction, SPACE_HEAP};
use gpuwasm_cl::{CompiledCode, Control, Opcode};
use std::collections::BTreeMap;
use std::fmt::{self, Write};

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

/// What a kernel needs to run some functions compiled.
pub struct HotCode {
    /// How many functions could be compiled.
    pub functions: usize,
    /// The kernel's part.
    pub compiled: CompiledCode,
    /// The bytecode to run with it. It has `Compiled` wherever a hot function can be entered, and
    /// every instruction keeps its `pc`, so lanes can change kernels between any two launches.
    /// A plain copy of each hot function follows, for a lane that must not enter compiled code.
    pub code: Vec<Instruction>,
}

/// A hot function, analysed.
struct Hot {
    ir: ir::Function,
    flow: Flow,
    entry: u32,
    stores: Stores,
    /// The `pc` of each instruction of the IR.
    pcs: Vec<u32>,
    /// The positions of the accesses that are in bounds.
    proven: FixedBitSet,
    /// Whether it makes tail calls to other functions, which take over its link.
    moves_link: bool,
}

impl Hot {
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
}

impl Program {
    /// Compiles those of `functions` that can be compiled. `calls` may be empty.
    pub fn compile(
        &self,
        functions: impl IntoIterator<Item = u32>,
        calls: &CallRates,
        stores: Stores,
    ) -> HotCode {
        let hot = self.analyse_all(functions.into_iter(), stores);
        let mut result = self.uncompiled(hot.len());
        self.write(&hot, calls, &mut result).expect("writing to a string cannot fail");
        result
    }

    fn uncompiled(&self, functions: usize) -> HotCode {
        let mut opcodes = vec![false; Opcode::all().len()];
        self.code().iter().for_each(|instruction| opcodes[usize::from(instruction.op)] = true);
        HotCode {
            functions,
            compiled: CompiledCode { source: String::new(), opcodes, vector_ops: self.vector_ops() },
            code: self.code().to_vec(),
        }
    }

    fn analyse_all(&self, functions: impl Iterator<Item = u32>, stores: Stores) -> BTreeMap<u32, Hot> {
        functions.filter_map(|index| Some((index, self.analyse(index, stores)?))).collect()
    }

    fn analyse(&self, index: u32, stores: Stores) -> Option<Hot> {
        if self.function_code(index).len() > MAX_HOT_FUNCTION_SIZE {
            return None;
        }
        let (ir, entry) = (self.lower(index)?, self.entry(index));
        let pcs = bytecode::encode(&ir).starts.iter().map(|start| entry + start).collect();
        let flow = Flow::new(&ir, stores)?;
        let proven = proven::accesses(&ir, &flow, self.initial_bytes()[SPACE_HEAP as usize]);
        let is_to_self =
            |call: &ir::Call| matches!(call.callee, ir::Callee::Direct(callee) if callee == index);
        let moves_link = ir.calls().any(|(_, call)| call.tail && !is_to_self(call));
        Some(Hot { ir, flow, entry, stores, pcs, proven, moves_link })
    }

    fn write(&self, hot: &BTreeMap<u32, Hot>, calls: &CallRates, result: &mut HotCode) -> fmt::Result {
        let out = &mut result.compiled.source;
        let plans = calls::plan(self, hot, calls);
        for (number, plan) in (0..).zip(&plans) {
            let function = &hot[&plan.function];
            let resume = resume::ResumePaths::new(function, plan);
            write::function(out, self, function, plan, &resume, result.code.len() as u32 - function.entry)?;
            result.code.extend_from_slice(self.function_code(plan.function));
            let enter =
                Instruction { a: function.ir.signature.link_slot(), x: number, ..control(Control::Compiled) };
            result.code[function.entry as usize] = enter;
            resume.pcs().for_each(|pc| result.code[pc as usize] = Instruction { y: pc, ..enter });
        }
        writeln!(out, "\nINLINE s64 call_compiled(Vm *vm, s64 fuel, u32 sp, u32 function, u32 resume) {{")?;
        writeln!(out, "  const Slots frame = &SLOT(vm->stack, sp);\n  switch (function) {{")?;
        for (number, plan) in plans.iter().enumerate() {
            let ir = &hot[&plan.function].ir;
            let (link, has_result) = (ir.signature.link_slot(), u8::from(!ir.signature.results.is_empty()));
            write!(
                out,
                "  case {number}: return finish_call(vm, frame, {link}, {has_result}, function_{}(vm, fuel, sp, resume",
                ir.index
            )?;
            for param in ir.params() {
                write!(out, ", IN_FRAME({}, {})", param.ty.name(), param.slot)?;
            }
            writeln!(out, "));")?;
        }
        writeln!(out, "  default: __builtin_unreachable();\n  }}\n}}")
    }
}

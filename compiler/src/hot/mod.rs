//! The compiled tier: hot functions as C, in the terms of `compiled.cl`.
//!
//! `opt` has decided on their checks. `calls` finds which calls are C calls, and `resume` how to get back into
//! a function. `write` then writes each one for a single lane, and `lockstep` for a warp. The source names things
//! by index alone: none of a module's text is in it.

macro_rules! line {
    ($writer:expr, $($format:tt)*) => {{
        let text = format!($($format)*);
        $writer.line(&text)
    }};
}

mod calls;
mod lockstep;
mod resume;
mod write;

pub use calls::{CallRates, RATE_FUEL};
pub use lockstep::{MAX_LOCKSTEP_SIZE, Misses};

use crate::Program;
use crate::bytecode::{control, with_32};
use crate::opt::{Guards, Hot, Stores};
use gpuwasm_cl::abi::{Instruction, RECURSIVE, SPACE_HEAP};
use gpuwasm_cl::{CompiledCode, Control, Opcode};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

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

impl Program {
    /// Compiles those of `functions` that can be compiled. `calls` may be empty.
    pub fn compile(
        &self,
        functions: impl IntoIterator<Item = u32>,
        calls: &CallRates,
        stores: Stores,
    ) -> HotCode {
        self.compile_guessing(functions, calls, stores, None)
    }

    /// The same for a GPU's warps, where guesses pay. A function that has one of the `misses` makes none.
    pub fn compile_for_warps(
        &self,
        functions: impl IntoIterator<Item = u32>,
        calls: &CallRates,
        stores: Stores,
        misses: &Misses,
    ) -> HotCode {
        let missed: BTreeSet<_> = misses.iter().filter_map(|&pc| self.function_at(pc as u32)).collect();
        self.compile_guessing(functions, calls, stores, Some(&missed))
    }

    fn compile_guessing(
        &self,
        functions: impl IntoIterator<Item = u32>,
        calls: &CallRates,
        stores: Stores,
        missed: Option<&BTreeSet<u32>>,
    ) -> HotCode {
        let hot = self.analyse_all(functions.into_iter(), stores);
        let mut result = self.uncompiled(hot.len());
        self.write(&hot, calls, missed, &mut result).expect("writing to a string cannot fail");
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
        functions.filter_map(|index| Some((index, Hot::new(self, index, stores)?))).collect()
    }

    fn write(
        &self,
        hot: &BTreeMap<u32, Hot>,
        calls: &CallRates,
        missed: Option<&BTreeSet<u32>>,
        result: &mut HotCode,
    ) -> fmt::Result {
        let out = &mut result.compiled.source;
        writeln!(out, "#define INITIAL_BYTES {}ul", self.initial_bytes()[SPACE_HEAP as usize])?;
        let plans = calls::plan(self, hot, calls);
        for (number, plan) in (0..).zip(&plans) {
            let function = &hot[&plan.function];
            let guards = Guards::new(function, missed.is_some_and(|missed| !missed.contains(&plan.function)));
            let resume = resume::ResumePaths::new(function, plan, |label| guards.loops.has_pause(label));
            let plain_copy_offset = result.code.len() as u32 - function.entry;
            write::function(
                out,
                self,
                (function, &guards),
                plan,
                &resume,
                (plain_copy_offset, missed.is_some()),
            )?;
            result.code.extend_from_slice(self.function_code(plan.function));
            let enter =
                Instruction { a: function.ir.signature.link_slot(), x: number, ..control(Control::Compiled) };
            let flag = if plan.is_recursive() { RECURSIVE } else { 0 };
            result.code[function.entry as usize] = with_32(enter, flag.into());
            for pc in resume.pcs() {
                result.code[pc as usize] =
                    with_32(Instruction { y: pc, ..enter }, (flag | resume.position_of(pc)).into());
            }
        }
        writeln!(out, "\nINLINE s64 call_compiled(Vm *vm, s64 fuel, u32 sp, u32 function, u32 resume) {{")?;
        writeln!(out, "  const Slots frame = &SLOT(vm->stack, sp);\n  switch (function) {{")?;
        for (number, plan) in plans.iter().enumerate() {
            let ir = &hot[&plan.function].ir;
            let (link, has_result) = (ir.signature.link_slot(), u8::from(!ir.signature.results.is_empty()));
            let resume = if plan.is_recursive() { "WITH_LINK(resume)" } else { "resume" };
            write!(
                out,
                "  case {number}: return finish_call(vm, frame, {link}, {has_result}, function_{}(vm, fuel, sp, {resume}",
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

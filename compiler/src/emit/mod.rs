//! Writes hot functions as C, once `opt` is done with them.
//!
//! `scalar` writes them for one lane, in the terms of `compiled.cl`, and `lockstep` for a warp of lanes at once, in those
//! of `lockstep/compiled.cl`. `c` has the text that the two share. The source names things by index alone: none of a
//! module's text is in it.

macro_rules! line {
    ($writer:expr, $($format:tt)*) => {{
        let text = format!($($format)*);
        $writer.line(&text)
    }};
}

mod c;
mod guards;
mod lockstep;
mod part;
mod resume;
mod scalar;

pub use lockstep::MAX_LOCKSTEP_SIZE;
pub use part::Part;

use crate::Program;
use crate::bytecode::{control, with_32};
use crate::opt::calls::CallRates;
use crate::opt::ssa::Function;
use crate::opt::{self, Lanes, Misses, Options, Stores};
use c::Writer;
use gpuwasm_cl::abi::{Instruction, RECURSIVE, SPACE_HEAP};
use gpuwasm_cl::{CompiledCode, Control, Opcode};
use resume::ResumePaths;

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
        whole(functions, calls, Options::new(self, Lanes::OneByOne, stores, &Misses::new()))
    }

    /// The same for a GPU's warps, where guesses pay. A function that has one of the `misses` makes none.
    /// The `busiest` functions, which come by falling fuel, are inlined into the kernel as far as they fit.
    pub fn compile_for_warps(
        &self,
        functions: impl IntoIterator<Item = u32>,
        calls: &CallRates,
        stores: Stores,
        misses: &Misses,
        busiest: &[u32],
    ) -> HotCode {
        whole(functions, calls, Options { busiest, ..Options::new(self, Lanes::InWarps, stores, misses) })
    }

    /// The same for lockstep, without the guesses that are among the `misses`.
    pub fn compile_lockstep(
        &self,
        functions: impl IntoIterator<Item = u32>,
        calls: &CallRates,
        misses: &Misses,
    ) -> HotCode {
        whole(functions, calls, Options::new(self, Lanes::InLockstep, Stores::Unmarked, misses))
    }
}

fn whole(functions: impl IntoIterator<Item = u32>, calls: &CallRates, options: Options) -> HotCode {
    emit(functions.into_iter(), calls, options, options.program.code().to_vec())
}

/// Adds the functions' entrances and plain copies to `code`.
fn emit(
    functions: impl Iterator<Item = u32>,
    calls: &CallRates,
    options: Options,
    mut code: Vec<Instruction>,
) -> HotCode {
    let (program, is_lockstep) = (options.program, options.lanes == Lanes::InLockstep);
    let suited = functions.filter(|&index| !is_lockstep || program.suits_lockstep(index));
    let functions = opt::optimise(suited, calls, options);
    let mut source = format!("#define INITIAL_BYTES {}ul\n", program.initial_bytes()[SPACE_HEAP as usize]);
    // Each function that the dispatcher can enter, with its number in `call_compiled`.
    let mut entered = Vec::new();
    for function in &functions {
        let resume = ResumePaths::new(function);
        let writer = Writer::new(&mut source, function, &resume, code.len() as u32 - function.entry);
        if is_lockstep {
            lockstep::write(writer, &functions)
        } else {
            scalar::write(writer, program)
        }
        code.extend_from_slice(program.function_code(function.index));
        if !options.is_copy(function.index) {
            let number = if options.part.is_some() { function.index } else { entered.len() as u32 };
            let flag = if !is_lockstep && function.is_recursive() { RECURSIVE } else { 0 };
            add_entrances(&mut code, function, &resume, number, flag);
            entered.push((number, function));
        }
    }
    source += &if is_lockstep { lockstep::call_compiled(&entered) } else { scalar::call_compiled(&entered) };
    if options.part.is_some() {
        source += &part::links(program, entered.iter().map(|&(_, function)| function));
    }
    let mut opcodes = vec![false; Opcode::all().len()];
    program.code().iter().for_each(|instruction| opcodes[usize::from(instruction.op)] = true);
    HotCode {
        functions: entered.len(),
        compiled: CompiledCode { source, opcodes, vector_ops: program.vector_ops() },
        code,
    }
}

fn add_entrances(
    code: &mut [Instruction],
    function: &Function,
    resume: &ResumePaths,
    number: u32,
    flag: u32,
) {
    let enter = Instruction { a: function.link_slot, x: number, ..control(Control::Compiled) };
    code[function.entry as usize] = with_32(enter, flag.into());
    for pc in resume.pcs() {
        code[pc as usize] = with_32(Instruction { y: pc, ..enter }, (flag | resume.position_of(pc)).into());
    }
}

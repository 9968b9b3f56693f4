//! Compiles a kernel in parts, which the host's C compiler builds one by one. `links.cl` says how they reach one another.

use super::{HotCode, emit};
use crate::opt::ssa::Function;
use crate::opt::{Lanes, Options};
use crate::{BranchCounts, CallRates, Misses, Program, Stores};
use gpuwasm_cl::abi::{Instruction, NOT_CALLABLE};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Some hot functions, and all that their code depends on. A later part changes nothing in it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// Those that the dispatcher and other parts can call.
    pub functions: BTreeSet<u32>,
    /// Callees of those, which it may compile for its own use too. Scalar code does that only to inline them.
    pub copies: BTreeSet<u32>,
    /// It may be empty.
    pub calls: CallRates,
    /// So may this.
    pub branches: BranchCounts,
}

impl Program {
    /// Compiles a part. `code` is the [`HotCode::code`] of the part before it, or else [`Program::code`].
    pub fn compile_part(&self, part: &Part, code: Vec<Instruction>, stores: Stores) -> HotCode {
        emit_part(part, code, Options::new(self, Lanes::OneByOne, stores, &Misses::new()))
    }

    /// The same for lockstep, where a call to another part goes through the dispatcher.
    pub fn compile_lockstep_part(&self, part: &Part, code: Vec<Instruction>, misses: &Misses) -> HotCode {
        emit_part(part, code, Options::new(self, Lanes::InLockstep, Stores::Unmarked, misses))
    }
}

fn emit_part(part: &Part, code: Vec<Instruction>, options: Options) -> HotCode {
    emit(
        part.functions.union(&part.copies).copied(),
        &part.calls,
        Options { part: Some(part), ..options },
        code,
    )
}

/// The list that a part exports. A function that makes tail calls needs its link in the frame, which only the dispatcher
/// is sure to have written.
pub(super) fn links<'a>(program: &Program, functions: impl Iterator<Item = &'a Function>) -> String {
    let link = |function: &Function| {
        let (index, module) = (function.index, &program.module);
        let signature = match function.moves_link() {
            true => NOT_CALLABLE,
            false => module.canonical[module.function_types[index as usize] as usize],
        };
        format!("  {{(u64)function_{index}, (u64)call_compiled, {}, {signature}u}},\n", index + 1)
    };
    format!(
        "\nEXPORTED const Link gpuwasm_links[] = {{\n{}  {{0, 0, 0, 0}}\n}};\n",
        functions.map(link).collect::<String>()
    )
}

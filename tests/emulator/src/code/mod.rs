//! Reads a cubin into kernels of decoded instructions.
//!
//! NVIDIA does not publish the encoding, so the instructions come from nvdisasm's listing
//! (`listing`). Everything else comes from the ELF file itself (`cubin`).

mod cubin;
mod instruction;
mod listing;
mod operand;

pub use cubin::{Module, cubin_length};
pub use instruction::{Instruction, Modifier, Opcode};
pub use operand::{Address, Kind, Operand, Predicate, Register};

use std::collections::BTreeMap;

pub const INSTRUCTION_BYTES: usize = 16;
/// The start of a block's shared memory is the system's.
pub const RESERVED_SHARED_BYTES: usize = 1024;

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// Its own instructions, followed by those of the functions that it calls.
    pub code: Vec<Instruction>,
    /// The name of each of those functions, by the index of its first instruction.
    pub functions: BTreeMap<usize, String>,
    /// Constant memory. Bank 0 has the launch's shape and the parameters.
    pub banks: BTreeMap<u8, Vec<u8>>,
    /// Where the parameters start in bank 0.
    pub parameter_base: usize,
    /// By position, each parameter's offset from there and its size.
    pub parameters: BTreeMap<usize, (usize, usize)>,
    pub registers: u32,
    /// The most threads that a block may have, if the source sets a bound.
    pub max_threads: Option<u32>,
    pub shared_bytes: usize,
    /// A thread's stack, or 0 if recursion leaves its size open.
    pub stack_bytes: usize,
}

impl Kernel {
    pub fn function_at(&self, pc: usize) -> &str {
        self.functions.range(..=pc).next_back().map_or(&self.name, |(_, name)| name)
    }
}

//! Device code, and the one definition of everything that host and device must agree on.
//!
//! The code is in `kernel/*.cl`. The records, opcodes, trap codes and hypercall numbers that it
//! uses are defined here in Rust, and [`kernel_source`] writes them out as C ahead of it.
//!
//! This crate is a part of `gpuwasm` and has no stable interface of its own.

pub mod abi;
mod header;
pub mod hypercall;
mod opcode;
mod operator;
mod source;
mod trap;
mod vector;

pub use opcode::{Control, Form, Opcode};
pub use operator::{Class, Op, Type};
pub use source::{Code, CompiledCode, SoftFloats, Target, Vectors, kernel_source, numeric_source, prelude};
pub use trap::TrapCode;
pub use vector::{Slots, V128, VectorOp};

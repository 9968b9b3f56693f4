//! Turns a WebAssembly module into what a device runs. It is all pure functions.
//!
//! ```text
//! module ─ validate ─ lower ─ IR ─┬─ bytecode, for the interpreter
//!                                 └─ SSA ─ passes ─ hot functions as C, over the same frames
//! ```
//!
//! A component is first fused into one module (`component/`).
//!
//! This crate is a part of `gpuwasm` and has no stable interface of its own.

mod bytecode;
mod component;
mod data;
mod debug;
mod emit;
mod image;
mod ir;
mod limits;
mod link;
mod lower;
mod module;
mod opt;
mod program;
mod survey;
mod types;
mod validate;

pub use debug::{Local, Slack};
pub use emit::{HotCode, MAX_LOCKSTEP_SIZE, Part};
pub use image::{Blocks, Image};
pub use limits::{MAX_MODULE_BYTES, check_module_bytes};
pub use link::{Import, ImportKind, Linked};
pub use module::Export;
pub use opt::calls::{CallRates, RATE_FUEL, is_worth_copying};
pub use opt::{BranchCounts, MAX_HOT_FUNCTION_SIZE, Misses, Stores};
pub use program::{Branching, Program, Site, Sites};
pub use survey::survey;
pub use types::{Limits, Signature, ValueType, slots};

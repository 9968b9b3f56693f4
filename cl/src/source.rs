//! Puts a kernel's source together.

use crate::header;
use std::fmt::{Result, Write};

/// What a kernel depends on besides its compiled code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// How many lanes' memories are interleaved. 1 is the contiguous layout.
    pub interleave: u32,
    /// How many lanes the dispatcher keeps together, which is the work-group size.
    pub warp: u32,
    /// Whether the device can access memory at any alignment.
    pub unaligned: bool,
}

impl Target {
    /// The lanes of a warp, and of the interleaved layout.
    pub const WIDTH: u32 = 32;

    /// A CPU that runs one lane at a time.
    pub const fn scalar(interleave: u32) -> Self {
        Self { interleave, warp: 1, unaligned: true }
    }
}

/// A module's hot functions.
#[derive(Clone, Debug)]
pub struct CompiledCode {
    /// Defines `call_compiled`, in terms of `compiled.cl`.
    pub source: String,
    /// By number, the opcodes that the module uses. The interpreter is built without the other
    /// operators, which would take most of a small kernel's build time.
    pub opcodes: Vec<bool>,
}

macro_rules! files {
    ($($name:literal),*) => {
        concat!($("\n/* ---- ", $name, " ---- */\n\n", include_str!(concat!("../kernel/", $name))),*)
    };
}

/// One self-contained source with the kernels `data_init` and `wasm_entry`. It builds as
/// OpenCL C 1.2, as CUDA and, where `target.warp` is 1, as host C.
pub fn kernel_source(target: Target, compiled: Option<&CompiledCode>) -> String {
    let mut source = String::new();
    write_source(&mut source, target, compiled).expect("writing to a string cannot fail");
    source
}

/// The start of every kernel's source, which hides the differences between the dialects.
pub fn prelude(target: Target) -> String {
    let (Target { interleave, warp, .. }, unaligned) = (target, u8::from(target.unaligned));
    format!("#define INTERLEAVE {interleave}u\n#define WARP {warp}\n#define UNALIGNED {unaligned}\n")
        + files!("prelude.cl")
}

fn write_source(out: &mut String, target: Target, compiled: Option<&CompiledCode>) -> Result {
    writeln!(out, "#define COMPILED {}", u8::from(compiled.is_some()))?;
    out.push_str(&prelude(target));
    out.push_str("\n/* ---- shared with the host ---- */\n\n");
    header::definitions(out)?;
    header::operator_cases(out, |number| compiled.is_none_or(|code| code.opcodes[number]))?;
    out.push_str(files!("numeric.cl", "memory.cl", "vm.cl", "bulk.cl", "request.cl", "interpreter.cl"));
    if let Some(code) = compiled {
        out.push_str(files!("compiled.cl"));
        out.push_str("\n/* ---- hot functions ---- */\n");
        out.push_str(&code.source);
    }
    out.push_str(files!("dispatch.cl", "transfer.cl", "kernels.cl"));
    Ok(())
}

//! Puts a kernel's source together.

use crate::{VectorOp, header};
use std::fmt::{Result, Write};

/// What a kernel computes in software.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct SoftFloats {
    pub f32: bool,
    pub f64: bool,
    /// Fused multiply-add, which only relaxed SIMD has, even for a type that is otherwise in hardware.
    pub fma: bool,
}

impl SoftFloats {
    /// For a device whose own floats are exact.
    pub const NONE: Self = Self { f32: false, f64: false, fma: false };

    /// Those that are in either.
    pub fn union(self, other: Self) -> Self {
        Self { f32: self.f32 || other.f32, f64: self.f64 || other.f64, fma: self.fma || other.fma }
    }

    /// Their names.
    pub fn names(self) -> Vec<&'static str> {
        let all = [(self.f32, "f32"), (self.f64, "f64"), (self.fma, "fma")];
        all.into_iter().filter_map(|(is_soft, name)| is_soft.then_some(name)).collect()
    }
}

/// What a kernel depends on besides its compiled code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// How many lanes' memories are interleaved. 1 is the contiguous layout.
    pub interleave: u32,
    /// How many lanes the dispatcher keeps together.
    pub warp: u32,
    /// Whether the device can access memory at any alignment.
    pub unaligned: bool,
    /// Whether heaps are made of pages from a pool.
    pub paged: bool,
    /// Whether a warp is one work-item, which runs it as vectors, and not a work-group.
    pub lockstep: bool,
    /// For CUDA alone: the warps of a block.
    pub block_warps: u32,
    /// For CUDA alone: the warps that a multiprocessor must have registers for. `None` is all that it can hold.
    pub resident_warps: Option<u32>,
    /// What the device cannot compute exactly by itself.
    pub soft_floats: SoftFloats,
}

impl Target {
    /// The lanes of a warp, and of the interleaved layout, unless a GPU has a width of its own.
    pub const WIDTH: u32 = 32;

    /// A CPU that runs one lane at a time.
    pub const fn scalar(interleave: u32) -> Self {
        let (paged, lockstep) = (false, false);
        Self {
            interleave,
            warp: 1,
            unaligned: true,
            paged,
            lockstep,
            block_warps: 1,
            resident_warps: None,
            soft_floats: SoftFloats::NONE,
        }
    }

    /// A device that runs warps.
    pub const fn warps(interleave: u32) -> Self {
        Self { warp: Self::WIDTH, unaligned: false, ..Self::scalar(interleave) }
    }

    /// A CPU whose vectors hold `width` words: 8 or 16.
    pub const fn lockstep(width: u32) -> Self {
        Self { warp: width, lockstep: true, ..Self::scalar(width) }
    }

    /// How many work-items run one warp.
    pub const fn work_items_per_warp(self) -> u32 {
        if self.lockstep { 1 } else { self.warp }
    }

    /// How many work-items make a work-group, or a CUDA block.
    pub const fn work_group(self) -> u32 {
        self.work_items_per_warp() * self.block_warps
    }

    /// Whether the lanes of a warp part and rejoin within compiled code, where the dispatcher cannot count them.
    pub const fn hides_divergence(self) -> bool {
        self.warp > 1 && !self.lockstep
    }

    /// The same with paged heaps.
    pub const fn paged(self) -> Self {
        Self { paged: true, ..self }
    }
}

/// A module's hot functions.
#[derive(Clone, Debug)]
pub struct CompiledCode {
    /// Defines `call_compiled`, in terms of `compiled.cl`. A part lists its functions too.
    pub source: String,
    /// By number, the opcodes that the module uses. The interpreter is built without the other
    /// operators, which would take most of a small kernel's build time.
    pub opcodes: Vec<bool>,
    /// Likewise, the SIMD operators that it uses.
    pub vector_ops: Vec<VectorOp>,
}

/// What a kernel runs.
#[derive(Clone, Copy, Debug)]
pub enum Code<'a> {
    /// Any module, or any that has no SIMD.
    Interpreter {
        /// Whether it has the SIMD operators, which take long to build.
        vectors: bool,
    },
    /// One module.
    Compiled(&'a CompiledCode),
    /// Any module, together with the parts that have been built for it. It is for host C alone.
    BuiltIn,
    /// Some of one module's functions, with no interpreter. See `links.cl`.
    Part(&'a CompiledCode),
}

/// Which vectors a part's code has. A compiler is much quicker if it need not look for others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vectors {
    /// None.
    Absent,
    /// The guest's own, of 128 bits.
    Guest,
    /// Those of lockstep.
    Lockstep,
}

impl Vectors {
    /// How a part's source begins.
    fn line(self) -> String {
        format!("/* Vectors: {self:?} */\n")
    }

    /// What the source of a part says of itself.
    pub fn of(source: &str) -> Self {
        let mut kinds = [Self::Guest, Self::Lockstep].into_iter();
        kinds.find(|kind| source.starts_with(&kind.line())).unwrap_or(Self::Absent)
    }
}

macro_rules! files {
    ($($name:literal),*) => {
        concat!($("\n/* ---- ", $name, " ---- */\n\n", include_str!(concat!("../kernel/", $name))),*)
    };
}

/// One self-contained source. Unless it is a part, it has the kernels `data_init` and `wasm_entry`. It builds as
/// OpenCL C 1.2, as CUDA and, where a warp is one work-item, as host C.
pub fn kernel_source(target: Target, code: Code) -> String {
    let mut source = String::new();
    write_source(&mut source, target, code).expect("writing to a string cannot fail");
    source
}

/// The start of every kernel's source, which hides the differences between the dialects.
pub fn prelude(target: Target) -> String {
    let Target { interleave, unaligned, paged, block_warps, soft_floats, .. } = target;
    let (warp, lockstep) = if target.lockstep { (1, target.warp) } else { (target.warp, 0) };
    let SoftFloats { f32, f64, fma } = soft_floats;
    let [unaligned, paged, f32, f64, fma] = [unaligned, paged, f32, f64, fma].map(u8::from);
    format!("#define INTERLEAVE {interleave}u\n#define WARP {warp}\n#define UNALIGNED {unaligned}\n")
        + &format!("#define PAGED {paged}\n#define LOCKSTEP {lockstep}\n#define BLOCK_WARPS {block_warps}\n")
        + &target.resident_warps.map_or(String::new(), |warps| format!("#define RESIDENT_WARPS {warps}\n"))
        + &format!("#define SOFT_F32 {f32}\n#define SOFT_F64 {f64}\n#define SOFT_FMA {fma}\n")
        + files!("prelude.cl")
}

/// The prelude, the shared definitions and every operator on single numbers.
pub fn numeric_source(target: Target) -> String {
    let mut source = prelude(target) + "\n/* ---- shared with the host ---- */\n\n";
    header::definitions(&mut source).expect("a string has room");
    if target.soft_floats != SoftFloats::NONE {
        source.push_str(files!("soft_float.cl"));
    }
    source + files!("scalars.cl", "numeric.cl", "floats.cl")
}

fn write_source(out: &mut String, target: Target, code: Code) -> Result {
    let (hot, vector_ops) = match code {
        Code::Interpreter { vectors: false } => (None, &[][..]),
        Code::Interpreter { vectors: true } | Code::BuiltIn => (None, VectorOp::ALL),
        Code::Compiled(hot) | Code::Part(hot) => (Some(hot), &hot.vector_ops[..]),
    };
    let (is_linked, is_part) = (matches!(code, Code::BuiltIn | Code::Part(_)), matches!(code, Code::Part(_)));
    if is_part {
        let scalar = if vector_ops.is_empty() { Vectors::Absent } else { Vectors::Guest };
        out.push_str(&if target.lockstep { Vectors::Lockstep } else { scalar }.line());
    }
    writeln!(out, "#define COMPILED {}", u8::from(hot.is_some() || is_linked))?;
    writeln!(out, "#define LINKED {}", u8::from(is_linked))?;
    out.push_str(&numeric_source(target));
    out.push_str(files!("votes.cl"));
    if !vector_ops.is_empty() {
        out.push_str(files!("v128.cl", "vector.cl"));
    }
    out.push_str(files!("layout.cl", "memory.cl", "vm.cl"));
    if is_linked {
        out.push_str(files!("links.cl"));
    }
    if !is_part {
        header::operator_cases(out, |number| hot.is_none_or(|hot| hot.opcodes[number]))?;
        header::vector_cases(out, vector_ops)?;
        out.push_str(files!("copy.cl", "pages.cl", "bulk.cl", "exception.cl", "log.cl", "call_counts.cl"));
        out.push_str(files!("request.cl", "replay.cl", "trace.cl", "switch.cl", "interpreter.cl"));
    }
    if target.lockstep {
        out.push_str(files!("lockstep/warp.cl"));
    }
    match hot {
        Some(hot) => write_hot_code(out, target, hot),
        None if is_linked => out.push_str(files!("enter_part.cl")),
        None => {}
    }
    if !is_part {
        out.push_str(files!("order.cl", "turns.cl", "dispatch.cl", "transfer.cl", "record.cl"));
        out.push_str(match target.lockstep {
            true => files!("lockstep/dispatch.cl", "lockstep/kernels.cl"),
            false => files!("kernels.cl"),
        });
    }
    Ok(())
}

fn write_hot_code(out: &mut String, target: Target, hot: &CompiledCode) {
    if target.lockstep {
        out.push_str(files!(
            "lockstep/masks.cl",
            "numeric.cl",
            "floats.cl",
            "lockstep/rows.cl",
            "lockstep/exits.cl"
        ));
        if !hot.vector_ops.is_empty() {
            out.push_str(files!("lockstep/v128.cl", "vector.cl"));
        }
    }
    out.push_str(files!("guards.cl"));
    out.push_str(if target.lockstep { files!("lockstep/compiled.cl") } else { files!("compiled.cl") });
    if target.work_items_per_warp() > 1 {
        out.push_str(files!("views.cl"));
    }
    out.push_str("\n/* ---- hot functions ---- */\n");
    out.push_str(&hot.source);
}

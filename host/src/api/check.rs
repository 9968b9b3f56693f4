//! Whether a module can run, and what room its jobs take, without running any.

use super::{Engine, Module};
use crate::memory::HostMemory;
use crate::policy::{Demand, GROUPS};
use crate::schedule::sizing;
use crate::service::Entry;
use crate::spec::{self, HostImport};
use anyhow::{Context, Result, bail};
use gpuwasm_cl::abi::{PAGE_BYTES, SPACE_HEAP};
use gpuwasm_cl::hypercall::Wasi;
use gpuwasm_compiler::{Import, ImportKind};
use std::collections::HashSet;
use std::path::Path;

/// Less than this of a memory is not worth a linker flag.
const WORTH_SAVING_BYTES: u64 = 256 << 10;

/// The room that a module's jobs take on its engine's first device, until their memories grow.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Footprint {
    /// The bytes of linear memory that a job starts with.
    pub memory: u64,
    /// The bytes that a lane takes of the device: its memory with some room to grow, frames and tables.
    pub lane_bytes: u64,
    /// How many such lanes fit.
    pub lanes: u64,
    /// Whether they are paged, so that each also takes what it writes of its memory.
    pub paged: bool,
    /// How the module might be linked so that more would fit. The text may change in any release.
    pub advice: Vec<String>,
}

/// One reason why a module cannot run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// A sentence, which may hold any text of the module's.
    pub message: String,
    /// Whether it is a function that [`crate::Batch::import`] or [`crate::Batch::trap_unknown_imports`] could supply.
    pub is_unknown_function: bool,
}

impl Module {
    /// Reads a module as [`Module::from_file`] does. If its jobs could not run with every default,
    /// it gives all the reasons: each unknown import, each unsupported proposal, and so on. The outer
    /// error is for a file that cannot be read, or is no valid module.
    pub fn from_file_checked(
        engine: &Engine,
        path: impl AsRef<Path>,
    ) -> Result<std::result::Result<Self, Vec<Problem>>> {
        let (name, bytes) = spec::read(path.as_ref())?;
        let mut unknown = HashSet::new();
        let checked =
            check(engine, &name, bytes, &mut unknown).with_context(|| path.as_ref().display().to_string())?;
        let problem = |message| Problem { is_unknown_function: unknown.contains(&message), message };
        Ok(checked.map_err(|messages| messages.into_iter().map(problem).collect()))
    }

    /// The room that its jobs take.
    pub fn footprint(&self) -> Footprint {
        let memory = self.guest.program.initial_bytes()[SPACE_HEAP as usize];
        let mut spec = self.batch().spec;
        // Warm instances are all resident if they can be.
        spec.make_warm();
        let context = &self.kernels[0].context;
        let host_bytes = HostMemory::new(None, &[context.model], false).shares.lanes;
        let shape = sizing(&spec, context, host_bytes).for_new(Demand {
            jobs: u32::MAX as usize,
            groups: 1,
            ..Demand::default()
        });
        let (lane_bytes, lanes) = (shape.bytes() / shape.lanes as u64, (GROUPS * shape.lanes) as u64);
        Footprint { memory, lane_bytes, lanes, paged: shape.target.paged, advice: self.advice(memory) }
    }

    fn advice(&self, memory: u64) -> Vec<String> {
        let Some(slack) = self.guest.program.slack() else { return Vec::new() };
        let (page, share) = (u64::from(PAGE_BYTES), |bytes: u64| 100 * bytes / memory);
        let is_large = |bytes: u64| bytes >= WORTH_SAVING_BYTES && share(bytes) >= 25;
        let stack = is_large(slack.stack).then(|| {
            format!(
                "{}% of the memory lies empty below the stack pointer. If that is stack and not zeroed statics, and \
                 64 KiB would do, link with -Wl,-z,stack-size={page} (Rust: -C link-arg=-zstack-size={page})",
                share(slack.stack)
            )
        });
        let above = is_large(slack.above).then(|| {
            format!(
                "{}% of the memory lies empty above the stack and the data. Unless that is zeroed statics, \
                 link without --initial-memory (Emscripten: -sINITIAL_HEAP=0 -sALLOW_MEMORY_GROWTH)",
                share(slack.above)
            )
        });
        stack.into_iter().chain(above).collect()
    }
}

/// The messages that are about unknown functions also go into `unknown`.
fn check(
    engine: &Engine,
    name: &str,
    bytes: Vec<u8>,
    unknown: &mut HashSet<String>,
) -> Result<std::result::Result<Module, Vec<String>>> {
    let wasm = spec::binary(bytes)?;
    let mut problems = gpuwasm_compiler::survey(&wasm, &mut |import| check_import(import, unknown))?;
    let module = match Module::new(engine, name, wasm, &mut spec::unknown_import) {
        Ok(module) => module,
        Err(error) if problems.is_empty() => return Ok(Err(vec![format!("{error:#}")])),
        Err(_) => return Ok(Err(problems)),
    };
    let (mut batch, program) = (module.batch().count(1).trap_unknown_imports(true), &module.guest.program);
    problems.extend(batch.check_instantiation().err().map(|error| format!("{error:#}")));
    // It need have no `_start`, since any export can be invoked.
    batch.spec.warm = true;
    problems.extend(Entry::new(&batch.spec).err().map(|error| format!("{error:#}")));
    problems.extend(
        program.instantiation_trap().map(|code| format!("making an instance traps: {}", code.message())),
    );
    let is_wasi = |function| program.hypercall(function).and_then(Wasi::from_number).is_some();
    if !module.guest.exports_memory && (0..program.function_count()).any(is_wasi) {
        problems.push("it imports WASI and exports no \"memory\", so each call to WASI traps".into());
    }
    Ok(if problems.is_empty() { Ok(module) } else { Err(problems) })
}

fn check_import(import: Import, messages: &mut HashSet<String>) -> Result<()> {
    let ImportKind::Function(signature) = import.kind else {
        return spec::unknown_import(import).map(drop);
    };
    let mut unknown = Vec::new();
    spec::link_function(import, signature, &mut unknown)?;
    if let [HostImport { module, name, intrinsic: None, .. }] = &unknown[..] {
        let message = format!("unknown import {module:?} {name:?}, a function {signature}");
        messages.insert(message.clone());
        bail!(message);
    }
    Ok(())
}

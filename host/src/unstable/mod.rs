//! What this project's own tests and benchmark need, behind the feature `unstable`. It may change in any release.

mod straight;

pub use straight::StraightKernel;

use crate::tiering::SharedKernels;
use crate::{Batch, Caller, DeviceChoice, Engine, EngineBuilder, Instances, Job, Module, Outcome, Value};
use anyhow::Result;
pub use gpuwasm_cl::{SoftFloats, Target};
use gpuwasm_compiler::{CallRates, Import, Linked, Program, Signature, ValueType};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A few milliseconds of work.
const TRAINING_SLICE: u32 = 1 << 22;

/// A module whose imported globals, tables and memory `link` supplies.
pub fn module(
    engine: &Engine,
    wasm: Vec<u8>,
    link: &mut dyn FnMut(Import) -> Result<Linked>,
) -> Result<Module> {
    Module::new(engine, "main.wasm", wasm, link)
}

fn usual_kernels(module: &Module) -> SharedKernels {
    module.kernels[0].usual()
}

/// What the compiler made of a module.
pub fn program(module: &Module) -> &Program {
    &module.guest.program
}

/// How many of a module's functions its kernel has compiled.
pub fn compiled_functions(module: &Module) -> usize {
    usual_kernels(module).lock().compiled_functions()
}

/// Whether a module's kernel has been built again without guesses that were wrong.
pub fn has_dropped_guesses(module: &Module) -> bool {
    usual_kernels(module).lock().rebuilds() > 0
}

/// Builds the interpreter's kernel for a module, or finds it in the cache.
pub fn build_interpreter(module: &Module) -> Result<()> {
    usual_kernels(module).lock().interpreter().map(drop)
}

/// Runs jobs on the simulator, to learn what is hot. It samples the same places each time.
pub fn train(module: &Module, jobs: impl IntoIterator<Item = Job>) -> Result<Trained> {
    let module = module.on(Engine::builder().device(DeviceChoice::Sim).threads(1).build()?);
    fastrand::seed(0);
    usual_kernels(&module).lock().start_training();
    slice(module.batch().share_start(false), TRAINING_SLICE)
        .run(jobs)
        .try_for_each(|outcome| outcome.map(drop))?;
    Ok(Trained(module))
}

/// A module's profile.
pub struct Trained(Module);

impl Trained {
    /// The functions that [`crate::Tier::Auto`] compiles for such jobs.
    pub fn hot_set(&self) -> BTreeSet<u32> {
        usual_kernels(&self.0).lock().trained_set()
    }

    /// How often they made each call.
    pub fn call_rates(&self) -> CallRates {
        usual_kernels(&self.0).lock().trained_call_rates()
    }

    /// The best of them that have this many instructions of bytecode together. Call it before [`Trained::hot_set`].
    pub fn best_set_within(&self, size: usize) -> BTreeSet<u32> {
        usual_kernels(&self.0).lock().best_set_within(size)
    }

    /// Builds the hot set for the same module on another engine, whose later runs then start compiled.
    pub fn compile(&self, module: &Module) -> Result<()> {
        self.compile_set(module, self.hot_set())
    }

    /// The same for another set.
    pub fn compile_set(&self, module: &Module, set: BTreeSet<u32>) -> Result<()> {
        usual_kernels(module).lock().adopt(set, &usual_kernels(&self.0).lock())
    }
}

/// What NVRTC says of the registers of CUDA source, for an architecture such as 90.
pub fn cuda_build_log(source: &str, architecture: i32) -> Result<String> {
    Ok(crate::device::nvrtc::Nvrtc::find(architecture, i32::MAX)?.compile(source)?.1)
}

/// A value as its slots hold it.
pub fn bits(value: Value) -> u128 {
    value.bits()
}

/// Supplies each imported function that is not WASI's, given its names and type.
pub fn import<F>(
    mut batch: Batch,
    mut supply: impl FnMut(&str, &str, &Signature) -> Result<F>,
) -> Result<Batch>
where
    F: Fn(&[Value]) -> Result<Vec<Value>> + Send + Sync + 'static,
{
    for (import, function) in batch.module.guest.host_imports.iter().zip(&mut batch.spec.host_functions) {
        let supplied = supply(&import.module, &import.name, &import.signature)?;
        *function = Some(Arc::new(move |_: &mut Caller, args: &[Value]| supplied(args)));
    }
    Ok(batch)
}

/// Gives every slice this much work. With 1, a lane stops wherever it can.
pub fn slice(mut batch: Batch, work: u32) -> Batch {
    batch.spec.tuning.slice = Some(work);
    batch
}

/// Runs a random half of the launches in the interpreter's kernel.
pub fn alternate_tiers(mut batch: Batch) -> Batch {
    batch.spec.tuning.alternate_tiers = true;
    batch
}

/// Pretends that the device has this much memory for each group.
pub fn group_bytes(mut batch: Batch, bytes: u64) -> Batch {
    batch.spec.tuning.group_bytes = Some(bytes);
    batch
}

/// Lets jobs that have given up their lanes hold this much of the host's memory.
pub fn resting_bytes(mut batch: Batch, bytes: u64) -> Batch {
    batch.spec.tuning.resting_bytes = Some(bytes);
    batch
}

/// Has the host take every WASI call.
pub fn no_replay(mut batch: Batch) -> Batch {
    batch.spec.tuning.no_replay = true;
    batch
}

/// Treats an OpenCL CPU as a GPU in every way. So does the variable `GPUWASM_TEST_AS_GPU`.
pub fn as_gpu(builder: EngineBuilder) -> EngineBuilder {
    as_gpu_of_width(builder, Target::WIDTH)
}

/// The same, with this many lanes in a warp.
pub fn as_gpu_of_width(mut builder: EngineBuilder, lanes: u32) -> EngineBuilder {
    builder.open_options.as_gpu = Some(lanes);
    builder
}

/// Has a driver compute these in software. So does the variable `GPUWASM_SOFT_FLOATS`.
pub fn soft_floats(mut builder: EngineBuilder, types: SoftFloats) -> EngineBuilder {
    builder.open_options.soft_floats = types;
    builder
}

/// Turns [`Batch::share_start`] off by default, so that each lane runs all of a guest that has no input.
pub fn unshared(mut builder: EngineBuilder) -> EngineBuilder {
    builder.is_unshared = true;
    builder
}

/// Builds kernels for this target, in place of the one that the device and the layout call for.
pub fn target(mut builder: EngineBuilder, target: Target) -> EngineBuilder {
    builder.settings.target = Some(target);
    builder
}

/// As [`Batch::instantiate`], with the outcome of making each instance.
pub fn instantiate(batch: Batch, count: usize) -> Result<(Instances, Vec<Outcome>)> {
    Instances::new(batch, count)
}

/// The value of each instance's global in this static slot.
pub fn globals(instances: &mut Instances, slot: u32, ty: ValueType) -> Result<Vec<Value>> {
    (0..instances.len()).map(|index| instances.global_in_slot(index, slot, ty)).collect()
}

/// The most that a job of the module's last pilot wrote, in whole blocks.
pub fn written_bytes(module: &Module) -> u64 {
    let blocks = usual_kernels(module).lock().job_stats().map_or(0, |stats| stats.written_blocks);
    u64::from(blocks) * u64::from(gpuwasm_cl::abi::BLOCK_BYTES)
}

//! What this project's own tests and benchmark need, behind the feature `unstable`. It may change in any release.

mod straight;

pub use straight::StraightKernel;

use crate::scheduler::{Call, Scheduler, Task};
use crate::wasi::Context;
use crate::{Batch, Engine, Job, Module, Outcome, Value};
use anyhow::{Context as _, Result};
use gpuwasm_compiler::{Export, Import, Linked, Program, Signature};
use std::sync::Arc;
use std::task::{Poll, Waker};

/// A module whose imported globals, tables and memory `link` supplies.
pub fn module(
    engine: &Engine,
    wasm: Vec<u8>,
    link: &mut dyn FnMut(Import) -> Result<Linked>,
) -> Result<Module> {
    Module::new(engine, "main.wasm", wasm, link)
}

/// What the compiler made of a module.
pub fn program(module: &Module) -> &Program {
    &module.0.program
}

/// How many of a module's functions its kernel has compiled.
pub fn compiled_functions(module: &Module) -> usize {
    module.tiers(module.0.engine.0.target).lock().map_or(0, |tiers| tiers.compiled_functions())
}

/// What NVRTC says of the registers of CUDA source, for an architecture such as 90.
pub fn cuda_build_log(source: &str, architecture: i32) -> Result<String> {
    Ok(crate::device::nvrtc::compile(source, architecture)?.1)
}

/// A value as a slot holds it.
pub fn bits(value: Value) -> u64 {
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
    for (import, function) in batch.module.0.host_imports.iter().zip(&mut batch.host_functions) {
        *function = Some(Arc::new(supply(&import.module, &import.name, &import.signature)?));
    }
    Ok(batch)
}

/// Gives every slice this much work. With 1, a lane stops wherever it can.
pub fn slice(mut batch: Batch, work: u32) -> Batch {
    batch.tuning.slice = Some(work);
    batch
}

/// Runs a random half of the launches in the interpreter's kernel.
pub fn alternate_tiers(mut batch: Batch) -> Batch {
    batch.tuning.alternate_tiers = true;
    batch
}

/// Pretends that the device has this much memory for each group.
pub fn group_bytes(mut batch: Batch, bytes: u64) -> Batch {
    batch.tuning.group_bytes = Some(bytes);
    batch
}

/// Instances that stay on their lanes, so that one call sees what the last left.
pub struct Instances {
    scheduler: Scheduler,
    module: Module,
}

impl Instances {
    /// Also gives the outcome of making each, which includes its start function.
    pub fn new(mut batch: Batch, count: usize) -> Result<(Self, Vec<Outcome>)> {
        batch.check_instantiation()?;
        batch.warm = true;
        let module = batch.module.clone();
        let mut instances = Self { scheduler: Scheduler::new(batch, Some(count)), module };
        let mut source = |batch: &Batch, index, _: &Waker| {
            Poll::Ready((index < count as u64).then(|| match warm_task(batch, index) {
                Ok(task) => task.begin(batch),
                Err(error) => Err(Box::new(Outcome::error(&error))),
            }))
        };
        while instances.scheduler.advance(&mut source, &mut || Ok(()))? {}
        let outcomes = instances.finish()?;
        Ok((instances, outcomes))
    }

    /// Calls an exported function, or reads an exported global, on each instance.
    pub fn call(&mut self, export: &str, args: &[Value]) -> Result<Vec<Outcome>> {
        let program = program(&self.module);
        let item = program.export(export).with_context(|| format!("there is no export {export:?}"))?;
        self.scheduler.visit(|task| match item {
            Export::Function(function) => {
                task.call(
                    program,
                    Call { function, args: args.iter().map(|arg| arg.bits()).collect(), wants_results: true },
                );
            }
            Export::Global(slot, ty) => task.read_values(slot, vec![ty]),
            Export::Memory | Export::Table => {}
        });
        self.finish()
    }

    fn finish(&mut self) -> Result<Vec<Outcome>> {
        while self.scheduler.advance(&mut |_, _, _| Poll::Ready(None), &mut || Ok(()))? {}
        let mut outcomes: Vec<_> = self.scheduler.take_outcomes().collect();
        outcomes.sort_by_key(|outcome| outcome.index);
        Ok(outcomes)
    }
}

fn warm_task(batch: &Batch, index: u64) -> Result<Task> {
    let calls = batch.program().start().map(Call::plain).into_iter().collect();
    Ok(Task::new(batch.program(), (index, index), calls, Context::new(batch, index, Job::new())?).warm())
}

//! The calls that a job makes: those that set an instance up, and then its own.

use super::tape::Tape;
use super::task::{Call, Task};
use crate::model::{Job, Outcome, Trap, Value};
use crate::spec::RunSpec;
use crate::sync::lock;
use crate::wasi::Context;
use anyhow::{Context as _, Result, bail, ensure};
use gpuwasm_compiler::{Export, Program};
use std::sync::Mutex;

/// A job that is ready for a lane, or the outcome of one that needs none.
pub(crate) type Arrival = Result<Box<Task>, Box<Outcome>>;

pub(crate) struct Entry {
    /// The start function and `_initialize`, where there are any.
    setup: Vec<u32>,
    /// `None` for warm instances, which are given their calls later.
    main: Option<u32>,
    /// See [`RunSpec::first_needs`].
    needs: [u64; 3],
    /// If the jobs are played from tapes: each one's, by position, until it is set up.
    tapes: Option<Mutex<Vec<Option<Box<Tape>>>>>,
}

fn function(program: &Program, name: &str) -> Option<u32> {
    match program.export(name)? {
        Export::Function(function) => Some(function),
        _ => None,
    }
}

pub(crate) fn exported_function(program: &Program, name: &str) -> Result<u32> {
    function(program, name).with_context(|| format!("it exports no function {name:?}"))
}

/// As under wasmtime, a function with no name comes before `_start`.
fn default_export(program: &Program) -> &'static str {
    if function(program, "").is_some() { "" } else { "_start" }
}

/// The function of this name, if there is one. It gets no arguments.
fn parameterless(program: &Program, name: &str) -> Result<Option<u32>> {
    let found = function(program, name);
    ensure!(
        found.is_none_or(|found| program.signature(found).params.is_empty()),
        "`{name}` must take no parameters"
    );
    Ok(found)
}

impl Entry {
    pub fn new(spec: &RunSpec) -> Result<Self> {
        let program = spec.program();
        let initialize = parameterless(program, "_initialize")?;
        let main = match &spec.invoke {
            _ if spec.warm => None,
            Some(name) => Some(exported_function(program, name)?),
            // A reactor has nothing to run but its set-up, as under wasmtime.
            None => parameterless(program, default_export(program))?,
        };
        ensure!(
            spec.warm || main.or(initialize).is_some(),
            "it exports no `_start`; name a function to call with --invoke"
        );
        let setup = program.start().into_iter().chain(initialize).collect();
        Ok(Self { setup, main, needs: spec.first_needs(), tapes: None })
    }

    /// Has each job play its tape in place of calling the host.
    pub fn playing(self, tapes: impl Iterator<Item = Box<Tape>>) -> Self {
        Self { tapes: Some(Mutex::new(tapes.map(Some).collect())), ..self }
    }

    /// Whether jobs would do nothing but run the module's `_initialize`.
    pub fn only_initializes(spec: &RunSpec) -> bool {
        spec.invoke.is_none() && function(spec.program(), default_export(spec.program())).is_none()
    }

    /// The task for the job at this position of the source, or its outcome if it cannot start.
    pub fn arrival(&self, spec: &RunSpec, position: u64, job: &mut Job) -> Arrival {
        let index = job.index.unwrap_or(position);
        let tape = match &self.tapes {
            Some(tapes) => lock(tapes)[position as usize].take(),
            None => spec.inspection.verifies(index).then(|| Box::new(Tape::new(job.args.clone()))),
        };
        let (main, wasi) = self
            .prepare(spec, index, job)
            .map_err(|error| Box::new(Outcome { index, position, ..Outcome::error(&error) }))?;
        let calls = self.setup.iter().copied().map(Call::plain).chain(main);
        let mut task = Task::new(spec, (index, position), self.needs, calls, wasi);
        if let Some(code) = spec.program().instantiation_trap() {
            let trap = Trap { kind: code.message(), address: None, frames: Vec::new() };
            return Err(Box::new(task.end(spec, Outcome::trapped(trap))));
        }
        task.tape = tape;
        Ok(task)
    }

    /// A job's own call, with its arguments parsed, and its WASI context.
    pub fn prepare(&self, spec: &RunSpec, index: u64, job: &mut Job) -> Result<(Option<Call>, Context)> {
        if let Some(message) = job.refusal.take() {
            bail!(message);
        }
        let mut main = self.main.map(Call::plain);
        if let Some((name, call)) = spec.invoke.as_ref().zip(main.as_mut()) {
            let signature = spec.program().signature(call.function);
            ensure!(
                job.args.len() == signature.params.len(),
                "{name:?} is {signature}, so it needs {} argument(s), not {}",
                signature.params.len(),
                job.args.len()
            );
            let args = signature.params.iter().zip(&job.args).map(|(&ty, text)| Value::parse(ty, text));
            (call.args, call.wants_results) = (Value::to_slots(&args.collect::<Result<Vec<_>>>()?), true);
        }
        Ok((main, Context::new(&spec.wasi, index, job)?))
    }
}

//! The calls that a job makes: those that set an instance up, and then its own.

use crate::scheduler::{Arrival, Call, Task};
use crate::verify::Tape;
use crate::wasi::Context;
use crate::{Batch, Job, Outcome, Value};
use anyhow::{Context as _, Result, bail, ensure};
use gpuwasm_compiler::{Export, Program};

pub(crate) struct Entry {
    /// The start function and `_initialize`, where there are any.
    setup: Vec<u32>,
    /// `None` for warm instances, which are given their calls later.
    main: Option<u32>,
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

impl Batch {
    /// One line for the user, if jobs would do nothing but run the module's `_initialize`.
    pub fn idle_notice(&self) -> Option<String> {
        let is_idle =
            self.invoke.is_none() && function(self.program(), default_export(self.program())).is_none();
        let name = &self.module.0.name;
        is_idle.then(|| format!("{name} exports no `_start`, so only `_initialize` runs; name a function to call with --invoke"))
    }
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
    pub fn new(batch: &Batch) -> Result<Self> {
        let program = batch.program();
        let initialize = parameterless(program, "_initialize")?;
        let main = match &batch.invoke {
            _ if batch.warm => None,
            Some(name) => Some(exported_function(program, name)?),
            // A reactor has nothing to run but its set-up, as under wasmtime.
            None => parameterless(program, default_export(program))?,
        };
        ensure!(
            batch.warm || main.or(initialize).is_some(),
            "it exports no `_start`; name a function to call with --invoke"
        );
        Ok(Self { setup: program.start().into_iter().chain(initialize).collect(), main })
    }

    /// The task for the job at this position of the source, or its outcome if it cannot start.
    pub fn arrival(&self, batch: &Batch, position: u64, job: Job) -> Arrival {
        let index = job.index.unwrap_or(position);
        let tape = batch.inspection.verifies(index).then(|| Box::new(Tape::new(job.args.clone())));
        let mut arrival = match self.prepare(batch, index, job) {
            Ok((main, wasi)) => Task::begin(
                batch,
                (index, position),
                self.setup.iter().copied().map(Call::plain).chain(main),
                wasi,
            ),
            Err(error) => Err(Box::new(Outcome { index, position, ..Outcome::error(&error) })),
        };
        if let Ok(task) = &mut arrival {
            task.tape = tape;
        }
        arrival
    }

    /// A job's own call, with its arguments parsed, and its WASI context.
    pub fn prepare(&self, batch: &Batch, index: u64, job: Job) -> Result<(Option<Call>, Context)> {
        if let Some(message) = job.refusal {
            bail!(message);
        }
        let mut main = self.main.map(Call::plain);
        if let Some((name, call)) = batch.invoke.as_ref().zip(main.as_mut()) {
            let signature = batch.program().signature(call.function);
            ensure!(
                job.args.len() == signature.params.len(),
                "{name:?} is {signature}, so it needs {} argument(s), not {}",
                signature.params.len(),
                job.args.len()
            );
            let args = signature.params.iter().zip(&job.args).map(|(&ty, text)| Value::parse(ty, text));
            (call.args, call.wants_results) = (Value::to_slots(&args.collect::<Result<Vec<_>>>()?), true);
        }
        Ok((main, Context::new(batch, index, job)?))
    }
}

//! The calls that a job makes: those that set an instance up, and then its own.

use super::fork::{Fork, Origin};
use super::start::{Inputs, Start};
use super::tape::Tape;
use super::task::{Call, Task};
use crate::memory::HostMemory;
use crate::model::{Access, Job, Outcome, START_INDEX, Trap, Value};
use crate::spec::RunSpec;
use crate::sync::lock;
use crate::wasi::{Context, OwnFolders};
use anyhow::{Context as _, Result, anyhow, bail, ensure};
use gpuwasm_compiler::{Export, Program};
use std::sync::{Arc, Mutex};

/// A job that is ready for a lane, or the outcome of one that needs none.
pub(crate) type Arrival = Result<Box<Task>, Box<Outcome>>;

pub(crate) struct Entry {
    /// The start function, `_initialize` and the export of [`crate::Batch::init`], where there are any.
    setup: Vec<u32>,
    /// `None` for warm instances, which are given their calls later.
    main: Option<u32>,
    pub origin: Origin,
    /// The start that jobs share, once it has run.
    pub fork: Option<Arc<Fork>>,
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
        let init = spec.init.as_ref().map(|name| {
            exported_function(program, name).and_then(|init| parameterless(program, name).map(|_| init))
        });
        let init = init.transpose().context("--init")?;
        ensure!(
            spec.warm || main.or(initialize).or(init).is_some(),
            "it exports no `_start`; name a function to call with --invoke"
        );
        // Guests abort if `_initialize` is called twice.
        let init = init.filter(|&init| Some(init) != initialize);
        let setup = program.start().into_iter().chain(initialize).chain(init).collect();
        Ok(Self { setup, main, origin: Origin::of_module(spec), fork: None, tapes: None })
    }

    /// The same calls from the same start, but each job plays its tape in place of calling the host.
    pub fn playing(&self, tapes: impl Iterator<Item = Box<Tape>>) -> Self {
        let (setup, origin, fork) = (self.setup.clone(), self.origin.clone(), self.fork.clone());
        Self { setup, main: self.main, origin, fork, tapes: Some(Mutex::new(tapes.map(Some).collect())) }
    }

    pub fn plays_tapes(&self) -> bool {
        self.tapes.is_some()
    }

    /// Whether a new instance is just what its lane starts from.
    pub fn leaves_instances_nothing_to_run(&self) -> bool {
        self.fork.as_ref().map_or(self.setup.is_empty(), |fork| fork.has_finished(self.setup.len()))
    }

    /// Whether jobs would do nothing but run the module's `_initialize`.
    pub fn only_initializes(spec: &RunSpec) -> bool {
        spec.invoke.is_none()
            && spec.init.is_none()
            && function(spec.program(), default_export(spec.program())).is_none()
    }

    /// The task of the start that jobs like this one would share. `None` if there is no call to share.
    pub fn start(&self, spec: &RunSpec, first_job: &Job) -> Result<Option<Box<Task>>> {
        let folders = OwnFolders::of(&spec.wasi, first_job);
        let avoided = Inputs::own_of(spec, first_job, folders);
        let shares_main = match spec.asks_for_fork() {
            true => spec.fork_at.is_some(),
            false => spec.invoke.is_none() || !avoided.args,
        };
        let main = if shares_main { self.main_call(spec, &[]) } else { Ok(None) };
        let main = main.context("the shared start (--fork-at) has only the arguments that all jobs get")?;
        let (has_main, calls) = (main.is_some(), self.setup.len() + usize::from(main.is_some()));
        if calls == 0 || spec.program().instantiation_trap().is_some() {
            return Ok(None);
        }
        let wasi = Context::for_start(&spec.wasi, folders, avoided.stdio)?;
        let mut task = Task::new(spec, (START_INDEX, 0), &self.origin, wasi);
        task.start = Some(Box::new(Start { avoided, seen: Inputs::default(), folders, calls, has_main }));
        task.begin(spec.program(), self.calls_after(0, main));
        Ok(Some(task))
    }

    fn calls_after(&self, begun: usize, main: Option<Call>) -> impl DoubleEndedIterator<Item = Call> {
        let setup = self.setup.get(begun..).unwrap_or_default().iter().copied().map(Call::plain);
        setup.chain(main.filter(|_| begun <= self.setup.len()))
    }

    /// The task for the job at this position of the source, or its outcome if it cannot start.
    pub fn arrival(&self, spec: &RunSpec, memory: &HostMemory, position: u64, job: &mut Job) -> Arrival {
        let index = job.index.unwrap_or(position);
        let tape = match &self.tapes {
            Some(tapes) => lock(tapes)[position as usize].take(),
            None => spec.inspection.verifies(index).then(|| Box::new(Tape::new(job.args.clone()))),
        };
        let refuse = |error| Box::new(Outcome { index, position, ..Outcome::error(&error) });
        let (main, wasi) = self.prepare(spec, index, job).map_err(refuse)?;
        let mut task = Task::new(spec, (index, position), &self.origin, wasi);
        if let Some(code) = spec.program().instantiation_trap() {
            let trap = Trap { kind: code.message(), address: None, frames: Vec::new() };
            return Err(Box::new(task.end(spec, Outcome::trapped(trap))));
        }
        let mut calls_begun = 0;
        if let Some(fork) = &self.fork {
            match fork.difference(spec, job).filter(|_| !self.plays_tapes()) {
                Some(why) if spec.asks_for_fork() => return Err(refuse(anyhow!(why))),
                Some(_) => fork.undo_for(&mut task, spec.program(), memory).map_err(refuse)?,
                None => {
                    if let Some(observe) = spec.wasi.on_access.as_ref().filter(|_| spec.asks_for_fork()) {
                        observe(index, Access::SharedStart).map_err(refuse)?;
                    }
                    if let Some(failure) = fork.copy_to(&mut task, memory).map_err(refuse)? {
                        let outcome = task.end(spec, failure);
                        return Err(Box::new(task.take_attachments().unwrap_or_default().complete(outcome)));
                    }
                    calls_begun = fork.calls_begun;
                }
            }
        }
        task.begin(spec.program(), self.calls_after(calls_begun, main));
        task.tape = tape;
        Ok(task)
    }

    /// A job's own call, with its arguments parsed, and its WASI context.
    pub fn prepare(&self, spec: &RunSpec, index: u64, job: &mut Job) -> Result<(Option<Call>, Context)> {
        if let Some(message) = job.refusal.take() {
            bail!(message);
        }
        Ok((self.main_call(spec, &job.args)?, Context::new(&spec.wasi, index, job)?))
    }

    fn main_call(&self, spec: &RunSpec, own_args: &[String]) -> Result<Option<Call>> {
        let mut main = self.main.map(Call::plain);
        if let Some((name, call)) = spec.invoke.as_ref().zip(main.as_mut()) {
            let (signature, count) =
                (spec.program().signature(call.function), spec.wasi.args.len() + own_args.len());
            ensure!(
                count == signature.params.len(),
                "{name:?} is {signature}, so it needs {} argument(s), not {count}",
                signature.params.len(),
            );
            let texts = spec.wasi.args.iter().chain(own_args);
            let args = signature.params.iter().zip(texts).map(|(&ty, text)| Value::parse(ty, text));
            (call.args, call.wants_results) = (Value::to_slots(&args.collect::<Result<Vec<_>>>()?), true);
        }
        Ok(main)
    }
}

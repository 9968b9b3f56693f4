//! A *shared start*: the first part of a guest's run, which happens once for all the jobs of a batch.
//!
//! It is a task like any other, but that the host sees each of its calls first and may stop it there, at its *fork*.

use super::Service;
use super::task::{State, Task};
use crate::model::{ForkPoint, Job, Stdio};
use crate::spec::{Intrinsic, RunSpec};
use crate::wasi::{OwnFolders, Subject};
use anyhow::{Context, Result, bail, ensure};
use gpuwasm_cl::abi::{HYPERCALL_GROW, HYPERCALL_HALT, HYPERCALL_NONE, HYPERCALL_POOL};
use gpuwasm_cl::hypercall::{HYPERCALL_HOST, Wasi};

/// A start that nobody asked for forks after this much, since it has only one lane and may be interpreted.
const MAX_UNASKED_FUEL: u64 = 1 << 30;
const MAX_UNASKED_CALLS: u64 = 1024;

/// The things that a job can have of its own from its first instruction on.
#[derive(Clone, Copy, Default)]
pub(super) struct Inputs {
    pub args: bool,
    pub env: bool,
    /// Streams that are not captured.
    pub stdio: bool,
    /// See [`OwnFolders`].
    pub folders: bool,
}

impl Inputs {
    /// Those in which a job differs from a start that has these `folders`.
    pub fn own_of(spec: &RunSpec, job: &Job, folders: OwnFolders) -> Self {
        Self {
            args: !job.args.is_empty(),
            env: !job.env.is_empty(),
            stdio: matches!(job.stdio, Stdio::Inherit),
            folders: OwnFolders::of(&spec.wasi, job) != folders,
        }
    }
}

pub(super) struct Start {
    /// What the batch's first job has of its own. A start that nobody asked for forks before it looks at any of that.
    pub avoided: Inputs,
    pub seen: Inputs,
    pub folders: OwnFolders,
    /// How many calls it was given to make, and whether the last is the job's own.
    pub calls: usize,
    pub has_main: bool,
}

impl Service {
    /// Stops a start whose lane has reported, if it has come to its fork. It is in a call to `function`.
    pub(super) fn stop_at_fork(&self, task: &mut Task, function: u32) -> Result<bool> {
        let Some(start) = &task.start else { return Ok(false) };
        let is_asked = self.spec.asks_for_fork();
        let is_past_limit =
            !is_asked && (task.fuel() > MAX_UNASKED_FUEL || task.hypercalls > MAX_UNASKED_CALLS);
        let mut unfinished = Some(function);
        let forks = match task.lane.hypercall_num {
            HYPERCALL_GROW | HYPERCALL_POOL => false,
            HYPERCALL_NONE => is_past_limit && task.lane.request_posted == 0,
            HYPERCALL_HALT if !task.calls.is_empty() => false,
            HYPERCALL_HALT => {
                ensure!(self.spec.fork_at.is_none(), self.missed_fork());
                // Each job posts the results of its own call again.
                unfinished = unfinished.filter(|_| start.has_main);
                true
            }
            _ if is_past_limit => true,
            HYPERCALL_HOST.. => self.forks_at_host_import(task)?,
            _ => self.forks_at_wasi(task)?,
        };
        if forks {
            task.inbound.clear();
            (task.state, task.large_call) = (State::AtFork(unfinished), None);
        }
        Ok(forks)
    }

    fn forks_at_host_import(&self, task: &Task) -> Result<bool> {
        let import = &self.spec.module.host_imports[(task.lane.hypercall_num - HYPERCALL_HOST) as usize];
        match import.intrinsic {
            Some(Intrinsic::Count) => Ok(false),
            _ if !self.spec.asks_for_fork() => Ok(true),
            Some(Intrinsic::Index) => bail!(self.cannot("call `gpuwasm.index`, since each job has its own")),
            Some(Intrinsic::Barrier(_)) => bail!(self.cannot("wait at a barrier, since no job exists yet")),
            None => Ok(false),
        }
    }

    fn forks_at_wasi(&self, task: &mut Task) -> Result<bool> {
        let call =
            Wasi::from_number(task.lane.hypercall_num).context("the device reports an unknown call")?;
        let (subject, is_asked) = (task.wasi.subject(call, &task.inbound), self.spec.asks_for_fork());
        let Some(Start { avoided, seen, .. }) = task.start.as_deref_mut() else { return Ok(false) };
        let (is_avoided, is_seen) = match subject {
            Subject::Nothing => return Ok(false),
            Subject::Args => (avoided.args, &mut seen.args),
            Subject::Env => (avoided.env, &mut seen.env),
            Subject::Stdio => (avoided.stdio, &mut seen.stdio),
            Subject::Descriptors => (false, &mut seen.folders),
            _ if !is_asked => return Ok(true),
            Subject::Mount => (false, &mut seen.folders),
            Subject::Clock | Subject::Random => return Ok(false),
            Subject::Stdin if self.spec.fork_at == Some(ForkPoint::Stdin) => return Ok(true),
            Subject::Stdin => bail!(self.cannot("read stdin, since each job has its own")),
            Subject::OutputFolder => bail!(self.cannot("use /out, since each job has its own")),
            // Another code is a failure of the guest's, and so every job's outcome.
            Subject::Exit if task.inbound.starts_with(&[0; 4]) => bail!(self.missed_fork()),
            Subject::Exit => return Ok(false),
        };
        let forks = is_avoided && !is_asked;
        *is_seen |= !forks;
        Ok(forks)
    }

    fn cannot(&self, action: &str) -> String {
        format!("the shared start ({}) cannot {action}", self.spec.fork_flag())
    }

    fn missed_fork(&self) -> String {
        format!("the guest ended before {}", self.spec.fork_point())
    }
}

//! What a shared start leaves behind, and how a job begins as a copy of it.

use super::call_log::CallLog;
use super::snapshot::Snapshot;
use super::start::Inputs;
use super::task::{SLOT, State, Task};
use crate::memory::HostMemory;
use crate::model::{Job, Outcome, Status};
use crate::spec::RunSpec;
use crate::wasi::{OwnFolders, SavedContext, UsedPaths};
use anyhow::{Context, Result, anyhow};
use gpuwasm_cl::abi::{self, Lane, SPACE_HEAP, SPACE_STACK, SPACE_TABLES};
use gpuwasm_compiler::{Image, Program};
use std::sync::{Arc, OnceLock};

const INHERITED_FLAGS: u32 = abi::FLAG_GROWTH_REFUSED | abi::FLAG_ASKED_ENVIRONMENT | abi::FLAG_ASKED_COUNT;

/// What a lane is given for each new job or instance.
#[derive(Clone)]
pub(crate) struct Origin {
    pub image: Arc<Image>,
    /// By space, the capacity that the lane must have.
    pub needs: [u64; 3],
}

impl Origin {
    pub fn of_module(spec: &RunSpec) -> Self {
        Self { image: spec.program().image().clone(), needs: spec.first_needs() }
    }
}

pub(crate) struct Fork {
    pub origin: Origin,
    /// Lines for the user.
    pub notices: Vec<String>,
    lane: Lane,
    /// The outermost function, unless the start stopped between two calls.
    unfinished: Option<u32>,
    /// How many of a job's calls the start has begun.
    pub(super) calls_begun: usize,
    wasi: SavedContext,
    call_log: Option<Box<CallLog>>,
    /// Its output and seconds. If it `has_failed`, this is every job's outcome.
    outcome: Outcome,
    has_failed: bool,
    seen: Inputs,
    folders: OwnFolders,
    used_paths: UsedPaths,
    /// What turns the image back into the module's own. Only a job that is unlike the first needs it.
    undo: OnceLock<Result<Snapshot>>,
}

impl Fork {
    /// From a start that has left its lane at its fork, after `seconds`. Its changes may take `max_bytes`.
    pub fn reached(spec: &RunSpec, mut task: Box<Task>, seconds: f64, max_bytes: u64) -> Result<Self> {
        let program = spec.program();
        let State::AtFork(unfinished) = task.state else { unreachable!("a start rests only at its fork") };
        let bytes = [
            task.heap_bytes(),
            live_stack_bytes(program, &task, unfinished),
            task.needs[SPACE_TABLES as usize],
        ];
        let changes = task.changed_blocks(program.image(), max_bytes)?;
        let image = program.image().changed(bytes, &changes)?.into();
        let mut needs = task.needs;
        needs[SPACE_HEAP as usize] = task.heap_bytes();
        let mut outcome = Outcome { seconds, ..Outcome::default() };
        if let Some(output) = task.wasi.take_output(&mut outcome) {
            output.load_into(&mut outcome);
        }
        let has_failed = outcome.status == Status::Error;
        Ok(Self {
            origin: Origin { image, needs },
            unfinished,
            has_failed,
            ..Self::new(spec, &mut task, outcome)?
        })
    }

    /// From a start that has ended with this outcome.
    pub fn failed(spec: &RunSpec, mut task: Box<Task>, outcome: Outcome) -> Result<Self> {
        let is_explained = matches!(outcome.status, Status::Error | Status::Cancelled);
        let mut fork = Self::new(spec, &mut task, outcome)?;
        if !is_explained {
            fork.notices =
                vec![format!("the guest failed before {}, so every job fails alike", spec.fork_point())];
        }
        Ok(fork)
    }

    fn new(spec: &RunSpec, task: &mut Task, outcome: Outcome) -> Result<Self> {
        let start = task.start.take().context("the task is no shared start")?;
        let Lane { fuel, interpreted, flags, pc, sp, pages, hidden_pages, progress, result_slots, .. } =
            task.lane;
        let flags = flags & INHERITED_FLAGS;
        let has_taken_params = start.has_main && task.calls.is_empty() && spec.invoke.is_some();
        let random_notice = || {
            format!(
                "the shared start ({}) drew random bytes, so a generator that it seeded gives every job the same numbers",
                spec.fork_flag()
            )
        };
        Ok(Self {
            origin: Origin::of_module(spec),
            notices: task.wasi.has_drawn_random_bytes().then(random_notice).into_iter().collect(),
            lane: Lane {
                fuel,
                interpreted,
                flags,
                pc,
                sp,
                pages,
                hidden_pages,
                progress,
                result_slots,
                ..Lane::default()
            },
            unfinished: None,
            calls_begun: start.calls - task.calls.len(),
            wasi: task.wasi.save()?,
            call_log: task.call_log.take(),
            outcome,
            has_failed: true,
            seen: Inputs { args: start.seen.args || has_taken_params, ..start.seen },
            folders: start.folders,
            used_paths: task.wasi.take_used_paths(),
            undo: OnceLock::new(),
        })
    }

    pub fn fuel(&self) -> u64 {
        if self.has_failed { self.outcome.fuel } else { self.lane.fuel.max(0) as u64 }
    }

    /// Whether this many calls have returned in the start.
    pub(super) fn has_finished(&self, calls: usize) -> bool {
        self.unfinished.is_none() && self.calls_begun == calls
    }

    /// The bytes that the start printed, if it failed.
    pub fn output_of_failure(&self) -> u64 {
        if self.has_failed { (self.outcome.stdout.len() + self.outcome.stderr.len()) as u64 } else { 0 }
    }

    /// Why a job would not have done what the start did, if it would not.
    pub(super) fn difference(&self, spec: &RunSpec, job: &Job) -> Option<String> {
        let (own, seen) = (Inputs::own_of(spec, job, self.folders), self.seen);
        let why = if own.args && seen.args {
            "read the arguments, so a job can have none of its own"
        } else if own.env && seen.env {
            "read the environment, so a job can have no variables of its own"
        } else if own.folders && seen.folders {
            "seen which folders there are, so either every job has /out, or files outside the mounts, or none has"
        } else if own.stdio && seen.stdio && !spec.asks_for_fork() {
            "used captured streams"
        } else {
            &format!(
                "looked for {:?}, so a job cannot have it as a file of its own",
                self.used_paths.among_files_of(job)?
            )
        };
        Some(format!("the shared start ({}) has {why}", spec.fork_flag()))
    }

    /// Makes a new task a copy of the start. If that failed, it gives the outcome that the task must end with.
    pub(super) fn copy_to(&self, task: &mut Task, memory: &HostMemory) -> Result<Option<Outcome>> {
        (task.lane, task.seconds, task.shared_fuel) = (self.lane, self.outcome.seconds, self.fuel());
        task.call_log.clone_from(&self.call_log);
        task.wasi.restore(&self.wasi);
        task.wasi.repeat_output(memory, &self.outcome)?;
        if let Some(function) = self.unfinished {
            task.state = State::Calling(function);
        }
        Ok(self.has_failed.then(|| self.outcome.without_output()))
    }

    /// Has a new task begin from the module's own image after all.
    pub(super) fn undo_for(&self, task: &mut Task, program: &Program, memory: &HostMemory) -> Result<()> {
        let (initial, image) = (program.image(), &self.origin.image);
        let mut bytes = initial.bytes();
        bytes[SPACE_HEAP as usize] = image.bytes()[SPACE_HEAP as usize];
        let content = |space, number| initial.block(space, number);
        let undo = || Snapshot::over(image, initial.differences(image), content, bytes, memory);
        let undo = self.undo.get_or_init(undo).as_ref().map_err(|error| anyhow!("{error:#}"))?;
        undo.write(&mut task.transfers);
        Ok(())
    }
}

/// The part of a stopped start's stack that a job can read before it writes.
fn live_stack_bytes(program: &Program, task: &Task, unfinished: Option<u32>) -> u64 {
    let Lane { pc, sp, result_slots, .. } = task.lane;
    let slots = match (unfinished, program.function_at(pc)) {
        (None, _) => program.first_frame(),
        _ if sp == 0 => program.first_frame() + result_slots,
        (_, Some(import)) if program.is_import(import) => {
            sp + u32::from(program.signature(import).link_slot()) + 1
        }
        _ => return task.needs[SPACE_STACK as usize],
    };
    u64::from(slots) * SLOT
}

//! The host's side of one job: its [`Task`], and the [`Service`] that acts when its lane stops.
//!
//! Jobs share nothing here but barriers, so any number can be serviced at once. Nothing here knows which
//! lane or device a job is on.

mod barrier;
mod call_log;
mod entry;
mod fork;
mod host_call;
mod hypercall;
mod instance;
mod large_call;
mod snapshot;
mod start;
mod tape;
mod task;
mod transfers;
mod unwind;

pub(crate) use barrier::Blocks;
pub(crate) use entry::{Arrival, Entry, exported_function};
pub(crate) use fork::{Fork, Origin};
pub(crate) use host_call::ReadNow;
pub(crate) use instance::ImageChange;
pub(crate) use tape::Tape;
pub(crate) use task::{Attachments, Call, OnLane, SentStdin, Task};
pub(crate) use transfers::{DirtyExtent, PendingTransfer, Transfers};
pub(crate) use unwind::{Cursor, MAX_FRAMES, StackSample, Window};

use crate::memory::HostMemory;
use crate::model::{Outcome, Status, Trap, Value};
use crate::spec::RunSpec;
use crate::sync::lock;
use crate::wasi;
use anyhow::{Context, Result};
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::abi::{self, Lane, SPACE_STACK};
use gpuwasm_cl::hypercall::Wasi;
use host_call::ReadHints;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Instant;
use task::{Parked, State};

/// What has become of a job.
#[expect(clippy::large_enum_variant, reason = "most jobs end, and a box would cost each of them")]
pub(crate) enum Verdict {
    Stays,
    /// It stays, after a hypercall.
    Serviced,
    Ended(Outcome),
    /// It has been taken off its lane.
    Left,
    /// The host has failed to keep a part of its state, so its instance cannot be used again.
    Lost(anyhow::Error),
}

pub(crate) struct Service {
    spec: Arc<RunSpec>,
    memory: Arc<HostMemory>,
    /// Woken when a parked job may be able to go on.
    waker: Waker,
    /// By the module's host imports.
    hints: Vec<ReadHints>,
    blocks: Option<Arc<Blocks>>,
    /// By function, the hypercalls since they were last taken, if anyone asks.
    counts: Option<Mutex<HashMap<u32, u64>>>,
}

impl Service {
    pub fn new(
        spec: Arc<RunSpec>,
        memory: Arc<HostMemory>,
        waker: Waker,
        blocks: Option<Arc<Blocks>>,
        counts_calls: bool,
    ) -> Self {
        let hints = spec.host_functions.iter().map(|_| ReadHints::default()).collect();
        Self { spec, memory, waker, hints, blocks, counts: counts_calls.then(Mutex::default) }
    }

    pub fn take_counts(&self) -> Option<HashMap<u32, u64>> {
        Some(std::mem::take(&mut lock(self.counts.as_ref()?)))
    }

    /// Deals with a job whose lane has just reported.
    pub fn attend(&self, task: &mut Task, read_now: ReadNow) -> Verdict {
        task.print_calls(&self.spec);
        if let Some(error) = task.failure.take() {
            return Verdict::Lost(error);
        }
        if matches!(task.state, State::Unwinding(_)) && task.transfers.is_empty() {
            let outcome = task.go_on_unwinding(&self.spec);
            return self.end(task, outcome);
        }
        let verdict = self.step(task, read_now);
        let verdict = self.conclude(task, verdict);
        if !matches!(verdict, Verdict::Ended(_)) || self.spec.warm {
            task.update_charge(&self.memory);
        }
        verdict
    }

    /// Tries a parked job's call again.
    pub fn retry(&self, task: &mut Task) -> Verdict {
        // One that is leaving its lane tries again once it has left.
        let is_leaving = task.is_leaving();
        let Some(parked) = task.parked.take_if(|_| !is_leaving) else {
            return Verdict::Stays;
        };
        let Parked { request, since, counted, until, round, .. } = *parked;
        let end = until.into_iter().fold(Instant::now(), Instant::min);
        task.seconds += counted.map_or(0.0, |counted| (end - counted).as_secs_f64());
        let verdict =
            if round.is_some() { Ok(self.intrinsic(task, request, round)) } else { self.wasi(task, request) };
        if let Some(parked) = &mut task.parked {
            parked.since = since;
        }
        self.conclude(task, verdict)
    }

    /// Ends a job that is cancelled, is past its time or whose block has failed, and finds the frames of a failure.
    fn conclude(&self, task: &mut Task, verdict: Result<Verdict>) -> Verdict {
        let is_late = self.spec.timeout.is_some_and(|timeout| task.seconds > timeout.as_secs_f64());
        let outcome = match verdict {
            Ok(Verdict::Ended(outcome)) => outcome,
            Ok(Verdict::Stays) if is_late && matches!(task.state, State::AtFork(_)) => {
                Outcome::limit(Status::Timeout)
            }
            Ok(verdict) if matches!(verdict, Verdict::Left) || !matches!(task.state, State::Calling(_)) => {
                return verdict;
            }
            Ok(_) if self.spec.is_cancelled() => Outcome::limit(Status::Cancelled),
            Ok(_) if is_late => Outcome::limit(Status::Timeout),
            Ok(_)
                if let Some(blocks) = &self.blocks
                    && let Some(outcome) = blocks.cancellation(task.position) =>
            {
                outcome
            }
            Ok(verdict) => return verdict,
            Err(error) if task.is_leaving() => return Verdict::Lost(error),
            Err(error) => Outcome::error(&error),
        };
        let is_debugged = self.spec.inspection.debug && !outcome.ok() && outcome.status != Status::Cancelled;
        let outcome = if outcome.trap.is_some() || is_debugged {
            task.unwind(&self.spec, outcome)
        } else {
            Some(outcome)
        };
        self.end(task, outcome)
    }

    /// With no outcome the job stays, while its stack is read.
    fn end(&self, task: &mut Task, outcome: Option<Outcome>) -> Verdict {
        outcome.map_or(Verdict::Stays, |outcome| Verdict::Ended(task.end(&self.spec, outcome)))
    }

    /// Acts on the reason for which its lane stopped.
    fn step(&self, task: &mut Task, read_now: ReadNow) -> Result<Verdict> {
        let function = match task.state {
            State::Leaving(_) => {
                return Ok(if task.go_on_leaving(&self.memory)? { Verdict::Left } else { Verdict::Stays });
            }
            _ if !task.transfers.is_empty() => return Ok(Verdict::Stays),
            State::Fetching(_) => return self.host_function(task, Vec::new(), read_now),
            State::Starting => return Ok(Verdict::Ended(Outcome::exit(0))),
            State::Calling(function) if task.parked.is_none() => function,
            State::Calling(_) | State::Unwinding(_) | State::AtFork(_) | State::Idle => {
                return Ok(Verdict::Stays);
            }
        };
        let Lane { hypercall_num, reason, detail, .. } = task.lane;
        if hypercall_num == abi::HYPERCALL_TRAP {
            let code = TrapCode::from_number(reason).context("the device reports an unknown trap")?;
            return Ok(self.trap(task, code, detail));
        }
        // No effect happens past the limit, so it does not matter how soon this is noticed.
        if self.is_out_of_fuel(task) {
            return Ok(Verdict::Ended(Outcome::limit(Status::OutOfFuel)));
        }
        if self.stop_at_fork(task, function)? {
            return Ok(Verdict::Stays);
        }
        match hypercall_num {
            abi::HYPERCALL_NONE => self.reserve_for_request(task),
            abi::HYPERCALL_POOL => {}
            abi::HYPERCALL_GROW if reason == SPACE_STACK && detail > self.spec.max_stack_bytes() => {
                return Ok(self.trap(task, TrapCode::StackExhausted, 0));
            }
            abi::HYPERCALL_GROW => task.needs[reason as usize] = detail,
            number => {
                let call = Wasi::from_number(number);
                let reply_bytes =
                    call.map_or(0, |call| wasi::most_reply_bytes(call, &task.inbound, task.memory_bytes()));
                // A reply is copied once on its way to the lane.
                if !self.reserve(task, 2 * reply_bytes) {
                    return Ok(Verdict::Stays);
                }
                let request = task.take_read();
                return match number {
                    abi::HYPERCALL_HALT => Ok(self.returned(task, function, &request)),
                    _ => self.import(task, request, read_now),
                };
            }
        }
        Ok(Verdict::Stays)
    }

    fn returned(&self, task: &mut Task, function: u32, results: &[u8]) -> Verdict {
        let program = self.spec.program();
        if task.next_call(program) {
            task.fuel_after_initialize = task.fuel();
            return Verdict::Stays;
        }
        let values = Value::from_slots(&program.signature(function).results, results);
        Verdict::Ended(Outcome { values, ..Outcome::exit(0) })
    }

    fn trap(&self, task: &mut Task, code: TrapCode, detail: u64) -> Verdict {
        let symbols = self.spec.symbols();
        task.lane.fuel += symbols.place(task.lane.pc).map_or(0, |place| i64::from(place.site.pending));
        if self.is_out_of_fuel(task) {
            return Verdict::Ended(Outcome::limit(Status::OutOfFuel));
        }
        // An exception has left every frame by the time that it is known to be uncaught.
        let throw =
            self.spec.program().site_at(detail as u32).filter(|_| code == TrapCode::UncaughtException);
        Verdict::Ended(Outcome::trapped(Trap {
            kind: code.message(),
            address: matches!(code, TrapCode::MemoryBounds | TrapCode::UnalignedPointer)
                .then(|| self.spec.program().guest_address(code, detail))
                .flatten(),
            frames: throw.map_or(Vec::new(), |site| symbols.at(site).frames),
        }))
    }

    fn is_out_of_fuel(&self, task: &Task) -> bool {
        self.spec.fuel.is_some_and(|limit| task.fuel() > limit)
    }
}

//! Decides what becomes of a job that a launch has touched. `hypercall.rs` answers its call to an import.
//!
//! Jobs share nothing here, so any number can be serviced at once.

mod hypercall;

use super::barrier::Blocks;
use super::host_call::{Hints, ReadNow};
use super::task::{Parked, State, Task};
use crate::outcome::{Status, Trap};
use crate::{Batch, Outcome, Value, lock};
use anyhow::{Context, Result};
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::abi::{self, SPACE_STACK};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Instant;

#[expect(clippy::large_enum_variant, reason = "most jobs end, and a box would cost each of them")]
pub(super) enum Verdict {
    Stays,
    /// It stays, after a hypercall.
    Serviced,
    Ended(Outcome),
    /// It has been taken off its lane.
    Left,
}

pub(super) struct Service {
    batch: Batch,
    waker: Waker,
    /// By the module's host imports.
    hints: Vec<Hints>,
    blocks: Option<Arc<Blocks>>,
    /// By function, the hypercalls since they were last taken, if anyone asks.
    counts: Option<Mutex<HashMap<u32, u64>>>,
}

impl Service {
    pub fn new(batch: Batch, waker: Waker, blocks: Option<Arc<Blocks>>) -> Self {
        let hints = batch.host_functions.iter().map(|_| Hints::default()).collect();
        let counts = (batch.inspection.profile || batch.inspection.timeline.is_some()).then(Mutex::default);
        Self { batch, waker, hints, blocks, counts }
    }

    pub fn take_counts(&self) -> Option<HashMap<u32, u64>> {
        Some(std::mem::take(&mut lock(self.counts.as_ref()?)))
    }

    /// Deals with a job that was in the launch that has just ended.
    pub fn task(&self, task: &mut Task, read_now: ReadNow) -> Verdict {
        task.print_calls(&self.batch);
        if matches!(task.state, State::Unwinding(_)) && task.orders.is_empty() {
            let outcome = task.go_on_unwinding(&self.batch);
            return self.end(task, outcome);
        }
        let verdict = self.step(task, read_now);
        self.conclude(task, verdict)
    }

    /// Tries a parked job's call again.
    pub fn rouse(&self, task: &mut Task) -> Verdict {
        // One that is leaving its lane is roused once it has left.
        let is_leaving = task.is_leaving();
        let Some(parked) = task.parked.take_if(|_| !is_leaving) else {
            return Verdict::Stays;
        };
        let Parked { request, since, counted, until, round, .. } = *parked;
        let end = until.into_iter().fold(Instant::now(), Instant::min);
        task.seconds += counted.map_or(0.0, |counted| (end - counted).as_secs_f64());
        let verdict =
            if round.is_some() { Ok(self.intrinsic(task, request, round)) } else { self.wasi(task, request) };
        task.parked.iter_mut().for_each(|parked| parked.since = since);
        self.conclude(task, verdict)
    }

    /// Ends a job that is past its time or whose block has failed, and finds the frames of a failure.
    fn conclude(&self, task: &mut Task, verdict: Result<Verdict>) -> Verdict {
        let is_late = self.batch.timeout.is_some_and(|timeout| task.seconds > timeout.as_secs_f64());
        let outcome = match verdict {
            Ok(Verdict::Ended(outcome)) => outcome,
            Ok(verdict) if matches!(verdict, Verdict::Left) || !matches!(task.state, State::Calling(_)) => {
                return verdict;
            }
            Ok(_) if is_late => Outcome::limit(Status::Timeout),
            Ok(_)
                if let Some(blocks) = &self.blocks
                    && let Some(outcome) = blocks.cancellation(task.position) =>
            {
                outcome
            }
            Ok(verdict) => return verdict,
            Err(error) => Outcome::error(&error),
        };
        let is_debugged = self.batch.inspection.debug && !outcome.ok() && outcome.status != Status::Cancelled;
        let outcome = if outcome.trap.is_some() || is_debugged {
            task.unwind(&self.batch, outcome)
        } else {
            Some(outcome)
        };
        self.end(task, outcome)
    }

    /// With no outcome the job stays, while its stack is read.
    fn end(&self, task: &mut Task, outcome: Option<Outcome>) -> Verdict {
        outcome.map_or(Verdict::Stays, |outcome| Verdict::Ended(task.end(&self.batch, outcome)))
    }

    /// Acts on the reason for which its lane stopped.
    fn step(&self, task: &mut Task, read_now: ReadNow) -> Result<Verdict> {
        let function = match task.state {
            _ if !task.orders.is_empty() => return Ok(Verdict::Stays),
            State::Leaving(_) => {
                return Ok(if task.go_on_leaving() { Verdict::Left } else { Verdict::Stays });
            }
            State::Fetching(_) => return self.host_function(task, Vec::new(), read_now),
            State::Starting => return Ok(Verdict::Ended(Outcome::exit(0))),
            State::Calling(function) if task.parked.is_none() => function,
            State::Calling(_) | State::Unwinding(_) | State::Idle => return Ok(Verdict::Stays),
        };
        let lane = task.lane;
        if lane.hypercall_num == abi::HYPERCALL_TRAP {
            let code = TrapCode::from_number(lane.reason).context("the device reports an unknown trap")?;
            return Ok(self.trap(task, code, lane.detail));
        }
        // No effect happens past the limit, so it does not matter how soon this is noticed.
        if self.is_out_of_fuel(task) {
            return Ok(Verdict::Ended(Outcome::limit(Status::OutOfFuel)));
        }
        match lane.hypercall_num {
            abi::HYPERCALL_NONE | abi::HYPERCALL_POOL => {}
            abi::HYPERCALL_GROW
                if lane.reason == SPACE_STACK && lane.detail > self.batch.max_stack_bytes() =>
            {
                return Ok(self.trap(task, TrapCode::StackExhausted, 0));
            }
            abi::HYPERCALL_GROW => task.needs[lane.reason as usize] = lane.detail,
            _ if lane.request_posted < lane.request_bytes => {
                task.appetite.window = Some(lane.request_bytes - lane.request_posted)
            }
            number => {
                let request = task.take_read();
                task.lane.request_posted = 0;
                return match number {
                    abi::HYPERCALL_HALT => Ok(self.returned(task, function, &request)),
                    _ => self.import(task, request, read_now),
                };
            }
        }
        Ok(Verdict::Stays)
    }

    fn returned(&self, task: &mut Task, function: u32, results: &[u8]) -> Verdict {
        let program = self.batch.program();
        if task.next_call(program) {
            return Verdict::Stays;
        }
        let values = Value::from_slots(&program.signature(function).results, results);
        Verdict::Ended(Outcome { values, ..Outcome::exit(0) })
    }

    fn trap(&self, task: &mut Task, code: TrapCode, detail: u64) -> Verdict {
        let symbols = self.batch.symbols();
        task.lane.fuel += symbols.place(task.lane.pc).map_or(0, |place| i64::from(place.site.pending));
        if self.is_out_of_fuel(task) {
            return Verdict::Ended(Outcome::limit(Status::OutOfFuel));
        }
        // An exception has left every frame by the time that it is known to be uncaught.
        let throw =
            self.batch.program().site_at(detail as u32).filter(|_| code == TrapCode::UncaughtException);
        Verdict::Ended(Outcome::trapped(Trap {
            kind: code.message(),
            address: matches!(code, TrapCode::MemoryBounds | TrapCode::UnalignedPointer).then_some(detail),
            frames: throw.map_or(Vec::new(), |site| symbols.at(site).frames),
        }))
    }

    fn is_out_of_fuel(&self, task: &Task) -> bool {
        self.batch.fuel.is_some_and(|limit| task.fuel() > limit)
    }
}

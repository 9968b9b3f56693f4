//! Decides what becomes of a job that a launch has touched, and services its hypercall.
//!
//! Jobs share nothing here, so any number can be serviced at once.

use super::barrier::Blocks;
use super::host_call::{self, Hints};
use super::task::{Parked, State, Task};
use crate::intrinsic::Intrinsic;
use crate::outcome::{Status, Trap};
use crate::wasi::{Reply, Request};
use crate::{Batch, Outcome, Value, lock, verify};
use anyhow::{Context, Result};
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::abi::{self, SPACE_STACK};
use gpuwasm_cl::hypercall::{HYPERCALL_HOST, Wasi};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Instant;

/// The most outbox that a job gets for the sake of its log.
const MAX_LOG_BYTES: u64 = 256 << 10;

/// Reads a range of the job's heap at once.
pub(super) type ReadNow<'a> = &'a dyn Fn(Range<u64>) -> Result<Vec<u8>>;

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

    fn end(&self, task: &mut Task, outcome: Option<Outcome>) -> Verdict {
        outcome.map_or(Verdict::Stays, |outcome| Verdict::Ended(task.end(&self.batch, outcome)))
    }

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

    fn import(&self, task: &mut Task, mut request: Vec<u8>, read_now: ReadNow) -> Result<Verdict> {
        let (number, written) =
            (task.lane.hypercall_num, u64::from(task.lane.logged) + task.lane.request_bytes);
        let factor = if number == Wasi::fd_write.number() { 4 } else { 2 };
        task.appetite.window = Some((factor * written).min(MAX_LOG_BYTES).max(task.lane.request_bytes));
        if let Some(verdict) = self.show(task, &request)? {
            return Ok(verdict);
        }
        if let Some(import) = number.checked_sub(HYPERCALL_HOST) {
            if self.batch.module.0.host_imports[import as usize].intrinsic.is_some() {
                return Ok(self.intrinsic(task, request, None));
            }
            return match self.hints[import as usize].fetch(task, &mut request) {
                true => Ok(Verdict::Stays),
                false => self.host_function(task, request, read_now),
            };
        }
        // These two may wait for another process, which is not the job's time.
        let started =
            (![Wasi::fd_read, Wasi::fd_write].map(Wasi::number).contains(&number)).then(Instant::now);
        let verdict = self.wasi(task, request);
        task.seconds += started.map_or(0.0, |started| started.elapsed().as_secs_f64());
        verdict
    }

    /// Counts, prints and tapes a call, as far as that is asked for. A tape that is played answers it.
    fn show(&self, task: &mut Task, request: &[u8]) -> Result<Option<Verdict>> {
        if self.counts.is_none() && !task.shows_every_call() {
            return Ok(None);
        }
        let function =
            self.batch.program().function_at(task.lane.pc).context("the device reports an unknown call")?;
        self.counts.iter().for_each(|counts| *lock(counts).entry(function).or_default() += 1);
        task.print_hypercall(&self.batch, function, request);
        let (fuel, Some(tape)) = (task.fuel(), &mut task.tape) else { return Ok(None) };
        Ok(tape.call(&self.batch, verify::Call::new(&self.batch, function, request, fuel))?.map(|reply| {
            reply.writes.into_iter().for_each(|(address, bytes)| task.write(address, bytes));
            reply
                .results
                .map_or(Verdict::Ended(Outcome::limit(Status::Cancelled)), |results| resume(task, &results))
        }))
    }

    /// `round` is that of a barrier at which the job has waited already.
    fn intrinsic(&self, task: &mut Task, request: Vec<u8>, round: Option<u64>) -> Verdict {
        let import = &self.batch.module.0.host_imports[(task.lane.hypercall_num - HYPERCALL_HOST) as usize];
        let (vote, blocks) = match (import.intrinsic, &self.blocks) {
            (Some(Intrinsic::Barrier(vote)), Some(blocks)) => (vote, blocks),
            (Some(Intrinsic::Index), _) => return resume(task, &[(task.index as u32).into()]),
            _ => return resume(task, &[(self.batch.count as u32).into()]),
        };
        let is_aye = request.first_chunk().is_some_and(|&word| u32::from_le_bytes(word) != 0);
        let round = round.unwrap_or_else(|| blocks.arrive(task.position, is_aye));
        if let Some(votes) = blocks.votes(task.position, round) {
            return resume(task, vote.map(|vote| vote.result(votes)).as_slice());
        }
        task.parked = Some(Box::new(Parked {
            request,
            since: Instant::now(),
            counted: None,
            until: None,
            listens: true,
            round: Some(round),
        }));
        Verdict::Serviced
    }

    fn host_function(&self, task: &mut Task, request: Vec<u8>, read_now: ReadNow) -> Result<Verdict> {
        let (import, started) = ((task.lane.hypercall_num - HYPERCALL_HOST) as usize, Instant::now());
        let Some(function) = &self.batch.host_functions[import] else {
            return Ok(self.trap(task, TrapCode::UnknownImport, 0));
        };
        let signature = &self.batch.module.0.host_imports[import].signature;
        let results = host_call::call((function, signature, &self.hints[import]), task, request, read_now);
        task.seconds += started.elapsed().as_secs_f64();
        Ok(resume(task, &results?))
    }

    fn wasi(&self, task: &mut Task, request: Vec<u8>) -> Result<Verdict> {
        if !self.batch.module.0.exports_memory {
            return Ok(self.trap(task, TrapCode::MissingMemory, 0));
        }
        let reply = task.wasi.call(Request {
            call: Wasi::from_number(task.lane.hypercall_num).context("the device reports an unknown call")?,
            bytes: &request,
            memory_bytes: task.heap_bytes(),
            max_gather: self.batch.max_gather(),
            fuel: task.earlier_fuel + task.fuel(),
            waker: &self.waker,
        });
        Ok(match reply? {
            Reply::Errno(errno, writes) => {
                writes.into_iter().for_each(|(address, bytes)| task.write(address.into(), bytes));
                resume(task, &[errno as u64])
            }
            Reply::Parked { until, sleeps, listens } => {
                let since = Instant::now();
                task.parked = Some(Box::new(Parked {
                    request,
                    since,
                    counted: sleeps.then_some(since),
                    until,
                    listens,
                    round: None,
                }));
                Verdict::Serviced
            }
            Reply::Exit(code) => Verdict::Ended(Outcome::exit(code)),
            Reply::Trap(code, address) => self.trap(task, code, address),
            Reply::OutputLimit => Verdict::Ended(Outcome::limit(Status::OutputLimit)),
        })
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

/// Returns from an import.
fn resume(task: &mut Task, results: &[u64]) -> Verdict {
    task.tape.iter_mut().for_each(|tape| tape.resume(results));
    task.write_slots(results);
    task.lane.pc += 1;
    Verdict::Serviced
}

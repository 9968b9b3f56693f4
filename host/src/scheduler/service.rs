//! Decides what becomes of a job that a launch has touched, and services its hypercall.
//!
//! Jobs share nothing here, so any number can be serviced at once.

use super::import::{self, Hints};
use super::task::{Parked, State, Task};
use crate::outcome::{Frame, Status, Trap};
use crate::wasi::{Reply, Request};
use crate::{Batch, Outcome, Value, lock};
use anyhow::{Context, Result};
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::abi::{self, SPACE_STACK};
use gpuwasm_cl::hypercall::{HYPERCALL_HOST, Wasi};
use gpuwasm_compiler::Site;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;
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
    /// By `pc`. Many jobs tend to trap at one place, and looking it up is slow.
    sites: Mutex<HashMap<u32, Option<Site>>>,
}

impl Service {
    pub fn new(batch: Batch, waker: Waker) -> Self {
        let hints = batch.host_functions.iter().map(|_| Hints::default()).collect();
        Self { batch, waker, hints, sites: Mutex::default() }
    }

    pub fn task(&self, task: &mut Task, read_now: ReadNow) -> Verdict {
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
        let Parked { request, since, counted, until, .. } = *parked;
        let end = until.into_iter().fold(Instant::now(), Instant::min);
        task.seconds += counted.map_or(0.0, |counted| (end - counted).as_secs_f64());
        let verdict = self.wasi(task, request);
        task.parked.iter_mut().for_each(|parked| parked.since = since);
        self.conclude(task, verdict)
    }

    fn conclude(&self, task: &mut Task, verdict: Result<Verdict>) -> Verdict {
        let is_late = self.batch.timeout.is_some_and(|timeout| task.seconds > timeout.as_secs_f64());
        let outcome = match verdict {
            Ok(Verdict::Ended(outcome)) => outcome,
            Ok(Verdict::Stays | Verdict::Serviced) if is_late && matches!(task.state, State::Calling(_)) => {
                Outcome::limit(Status::Timeout)
            }
            Ok(verdict) => return verdict,
            Err(error) => Outcome::error(&error),
        };
        Verdict::Ended(task.end(&self.batch, outcome))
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
            State::Calling(_) | State::Idle => return Ok(Verdict::Stays),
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
        if let Some(import) = number.checked_sub(HYPERCALL_HOST) {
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

    fn host_function(&self, task: &mut Task, request: Vec<u8>, read_now: ReadNow) -> Result<Verdict> {
        let (import, started) = ((task.lane.hypercall_num - HYPERCALL_HOST) as usize, Instant::now());
        let Some(function) = &self.batch.host_functions[import] else {
            return Ok(self.trap(task, TrapCode::UnknownImport, 0));
        };
        let signature = &self.batch.module.0.host_imports[import].signature;
        let results = import::call((function, signature, &self.hints[import]), task, request, read_now);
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
                }));
                Verdict::Serviced
            }
            Reply::Exit(code) => Verdict::Ended(Outcome::exit(code)),
            Reply::Trap(code, address) => self.trap(task, code, address),
            Reply::OutputLimit => Verdict::Ended(Outcome::limit(Status::OutputLimit)),
        })
    }

    fn trap(&self, task: &mut Task, code: TrapCode, detail: u64) -> Verdict {
        let program = self.batch.program();
        let site = match code {
            TrapCode::UncaughtException => program.site_at(detail as u32),
            _ => *lock(&self.sites).entry(task.lane.pc).or_insert_with(|| program.site(task.lane.pc)),
        };
        task.lane.fuel += site.map_or(0, |site| i64::from(site.pending));
        if self.is_out_of_fuel(task) {
            return Verdict::Ended(Outcome::limit(Status::OutOfFuel));
        }
        let frame = |site: Site| Frame {
            function: program
                .name(site.function)
                .map_or_else(|| format!("func[{}]", site.function), Into::into),
            offset: site.offset,
        };
        Verdict::Ended(Outcome::trapped(Trap {
            kind: code.message(),
            address: matches!(code, TrapCode::MemoryBounds | TrapCode::UnalignedPointer).then_some(detail),
            frames: site.map(frame).into_iter().collect(),
        }))
    }

    fn is_out_of_fuel(&self, task: &Task) -> bool {
        self.batch.fuel.is_some_and(|limit| task.fuel() > limit)
    }
}

/// Returns from an import.
fn resume(task: &mut Task, results: &[u64]) -> Verdict {
    task.write_slots(results);
    task.lane.pc += 1;
    Verdict::Serviced
}

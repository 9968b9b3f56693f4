//! Decides what becomes of each job that a launch has touched, and services its hypercall.

use super::group::Group;
use super::mailbox::{max_gather, max_stack_bytes};
use super::tally::Tally;
use super::task::{Parked, State, Task, first_frame};
use crate::outcome::{Frame, Status, Trap};
use crate::wasi::{Reply, Request};
use crate::{Batch, Outcome, Value};
use anyhow::{Context, Result, ensure};
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::abi::{HYPERCALL_GROW, HYPERCALL_NONE, HYPERCALL_TRAP, SPACE_HEAP, SPACE_STACK};
use gpuwasm_cl::hypercall::{HYPERCALL_HOST, Wasi};
use gpuwasm_compiler::{Export, Site};
use std::collections::HashMap;
use std::task::Waker;
use std::time::{Duration, Instant};

pub(super) struct Service {
    waker: Waker,
    /// Whether any job is parked, and when the first of them is due.
    parked: Option<Option<Instant>>,
    /// By `pc`. Many jobs tend to trap at one place, and looking it up is slow.
    sites: HashMap<u32, Option<Site>>,
}

/// The jobs that have left their lanes.
#[derive(Default)]
pub(super) struct Stopped {
    pub outcomes: Vec<Outcome>,
    pub evicted: Vec<Box<Task>>,
}

impl Service {
    pub fn new(waker: Waker) -> Self {
        Self { waker, parked: None, sites: HashMap::new() }
    }

    pub fn has_parked(&self) -> bool {
        self.parked.is_some()
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.parked.flatten()
    }

    pub fn forget_parked(&mut self) {
        self.parked = None;
    }

    fn note_parked(&mut self, batch: &Batch, task: &Task) {
        let Some(parked) = &task.parked else { return };
        let left = batch.timeout.map(|timeout| timeout.saturating_sub(Duration::from_secs_f64(task.seconds)));
        let late = parked.counted.zip(left).and_then(|(counted, left)| counted.checked_add(left));
        self.parked = Some([self.next_wake(), parked.until, late].into_iter().flatten().min());
    }

    /// Tries a parked job's call again.
    pub fn rouse(&mut self, batch: &Batch, task: &mut Task, tally: &mut Tally) -> Option<Outcome> {
        // It is roused once it has left.
        if matches!(task.state, State::Leaving(..)) {
            return None;
        }
        let Parked { request, since, counted, until } = task.parked.take()?;
        let end = until.into_iter().fold(Instant::now(), Instant::min);
        task.seconds += counted.map_or(0.0, |counted| (end - counted).as_secs_f64());
        let ending = self.import(batch, task, request);
        task.parked.iter_mut().for_each(|parked| parked.since = since);
        self.conclude(batch, task, ending, tally)
    }

    fn conclude(
        &mut self,
        batch: &Batch,
        task: &mut Task,
        ending: Result<Option<Outcome>>,
        tally: &mut Tally,
    ) -> Option<Outcome> {
        let ending = ending.unwrap_or_else(|error| Some(Outcome::error(&error)));
        let late = batch.timeout.is_some_and(|timeout| task.seconds > timeout.as_secs_f64());
        let Some(outcome) = ending.or_else(|| late.then(|| Outcome::limit(Status::Timeout))) else {
            self.note_parked(batch, task);
            return None;
        };
        if outcome.status == Status::Exit {
            tally.job_exited(task.lane.pages);
        }
        (task.state, task.parked) = (State::Idle, None);
        Some(task.end(batch, outcome))
    }

    pub fn group(
        &mut self,
        batch: &Batch,
        group: &mut Group,
        places: &[usize],
        tally: &mut Tally,
    ) -> Stopped {
        let started = Instant::now();
        let mut stopped = Stopped::default();
        for &place in places {
            let Some(task) = &mut group.tasks[place] else { continue };
            if task.orders.is_empty() && matches!(task.state, State::Leaving(..)) {
                task.pack();
                if task.parked.is_some() {
                    self.waker.wake_by_ref();
                }
                stopped.evicted.extend(group.tasks[place].take());
                continue;
            }
            let ending = self.task(batch, task, tally);
            if let Some(outcome) = self.conclude(batch, task, ending, tally) {
                stopped.outcomes.push(outcome);
                group.tasks[place].take_if(|_| !batch.warm);
            }
        }
        tally.stats.host_seconds += started.elapsed().as_secs_f64();
        stopped
    }

    /// The job's outcome, if it has ended.
    fn task(&mut self, batch: &Batch, task: &mut Task, tally: &mut Tally) -> Result<Option<Outcome>> {
        if !task.orders.is_empty() || task.parked.is_some() {
            return Ok(None);
        }
        let results = match &task.state {
            State::Calling(results) => results,
            State::Returning(types) => {
                let values = Value::from_slots(types, &std::mem::take(&mut task.inbound));
                return Ok(Some(Outcome { values, ..Outcome::exit(0) }));
            }
            State::Idle | State::Leaving(..) => return Ok(Some(Outcome::exit(0))),
        };
        let lane = task.lane;
        if lane.hypercall_num == HYPERCALL_TRAP {
            let code = TrapCode::from_number(lane.reason).context("the device reports an unknown trap")?;
            return Ok(Some(self.trap(batch, task, code, lane.detail)));
        }
        // No effect happens past the limit, so it does not matter how soon this is noticed.
        if out_of_fuel(batch, task) {
            return Ok(Some(Outcome::limit(Status::OutOfFuel)));
        }
        match lane.hypercall_num {
            HYPERCALL_NONE if lane.sp != 0 => {}
            HYPERCALL_NONE if !results.is_empty() => {
                task.read_values(first_frame(batch.program()), results.clone())
            }
            HYPERCALL_NONE => return Ok((!task.next_call(batch.program())).then(|| Outcome::exit(0))),
            HYPERCALL_GROW if lane.reason == SPACE_STACK && lane.detail > max_stack_bytes(batch) => {
                return Ok(Some(self.trap(batch, task, TrapCode::StackExhausted, 0)));
            }
            HYPERCALL_GROW => task.needs[lane.reason as usize] = lane.detail,
            _ if lane.request_posted < lane.request_bytes => {
                task.window = lane.request_bytes - lane.request_posted
            }
            number => {
                tally.stats.hypercalls += 1;
                let started = Instant::now();
                let request = std::mem::take(&mut task.inbound);
                (task.window, task.lane.request_posted) = (task.lane.request_bytes, 0);
                let ending = self.import(batch, task, request);
                // These two may have waited for another process.
                if ![Wasi::fd_read, Wasi::fd_write].map(Wasi::number).contains(&number) {
                    task.seconds += started.elapsed().as_secs_f64();
                }
                return ending;
            }
        }
        Ok(None)
    }

    fn import(&mut self, batch: &Batch, task: &mut Task, request: Vec<u8>) -> Result<Option<Outcome>> {
        let number = task.lane.hypercall_num;
        let results = match Wasi::from_number(number) {
            None if batch.host_functions[(number - HYPERCALL_HOST) as usize].is_none() => {
                return Ok(Some(self.trap(batch, task, TrapCode::UnknownImport, 0)));
            }
            None => call_host(batch, (number - HYPERCALL_HOST) as usize, &request)?,
            Some(_) if batch.program().export("memory") != Some(Export::Memory) => {
                return Ok(Some(self.trap(batch, task, TrapCode::MissingMemory, 0)));
            }
            Some(call) => match task.wasi.call(Request {
                call,
                bytes: &request,
                memory_bytes: task.heap_bytes(),
                max_gather: max_gather(batch),
                fuel: task.lane.fuel.max(0) as u64,
                waker: &self.waker,
            })? {
                Reply::Parked { until, sleeps } => {
                    let since = Instant::now();
                    task.parked = Some(Parked { request, since, counted: sleeps.then_some(since), until });
                    return Ok(None);
                }
                Reply::Errno(errno, writes) => {
                    writes
                        .into_iter()
                        .for_each(|(address, bytes)| task.write(SPACE_HEAP, address.into(), bytes));
                    vec![errno as u64]
                }
                Reply::Exit(code) => return Ok(Some(Outcome::exit(code))),
                Reply::Trap(code, address) => return Ok(Some(self.trap(batch, task, code, address))),
                Reply::OutputLimit => return Ok(Some(Outcome::limit(Status::OutputLimit))),
            },
        };
        task.write_slots(task.lane.sp, &results);
        task.lane.pc += 1;
        Ok(None)
    }

    fn trap(&mut self, batch: &Batch, task: &mut Task, code: TrapCode, address: u64) -> Outcome {
        let program = batch.program();
        let site = *self.sites.entry(task.lane.pc).or_insert_with(|| program.site(task.lane.pc));
        task.lane.fuel += site.map_or(0, |site| i64::from(site.pending));
        if out_of_fuel(batch, task) {
            return Outcome::limit(Status::OutOfFuel);
        }
        let frame = |site: Site| Frame {
            function: program
                .name(site.function)
                .map_or_else(|| format!("func[{}]", site.function), Into::into),
            offset: site.offset,
        };
        Outcome::trapped(Trap {
            kind: code.message(),
            address: matches!(code, TrapCode::MemoryBounds | TrapCode::UnalignedPointer).then_some(address),
            frames: site.map(frame).into_iter().collect(),
        })
    }
}

fn out_of_fuel(batch: &Batch, task: &Task) -> bool {
    batch.fuel.is_some_and(|limit| task.lane.fuel.max(0) as u64 > limit)
}

fn call_host(batch: &Batch, import: usize, request: &[u8]) -> Result<Vec<u64>> {
    let signature = &batch.module.0.host_imports[import].signature;
    let function = batch.host_functions[import].as_ref().context("the import has no function")?;
    let results = function(&Value::from_slots(&signature.params, request))?;
    ensure!(
        results.len() == signature.results.len(),
        "a host function of type {signature} returned {results:?}"
    );
    Ok(results.into_iter().map(Value::bits).collect())
}

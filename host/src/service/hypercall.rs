//! Answers a job's call to an import: one of WASI, one of the module `gpuwasm`, or a host function.

use super::host_call::{self, ReadNow};
use super::task::{Parked, Task};
use super::{Service, Verdict, tape};
use crate::model::{Outcome, Status};
use crate::spec::Intrinsic;
use crate::sync::lock;
use crate::wasi::{Reply, Request};
use anyhow::{Context, Result};
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::abi::{FLAG_ASKED_COUNT, FLAG_ASKED_INDEX};
use gpuwasm_cl::hypercall::{HYPERCALL_HOST, Wasi};
use std::time::Instant;

impl Service {
    /// Takes a whole request, and passes it to whoever answers that import.
    pub(super) fn import(&self, task: &mut Task, mut request: Vec<u8>, read_now: ReadNow) -> Result<Verdict> {
        let number = task.lane.hypercall_num;
        if let Some(verdict) = self.show(task, &request)? {
            return Ok(verdict);
        }
        if let Some(import) = number.checked_sub(HYPERCALL_HOST) {
            if self.spec.module.host_imports[import as usize].intrinsic.is_some() {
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
            self.spec.program().function_at(task.lane.pc).context("the device reports an unknown call")?;
        if let Some(counts) = &self.counts {
            *lock(counts).entry(function).or_default() += 1;
        }
        task.print_hypercall(&self.spec, function, request);
        let (fuel, Some(tape)) = (task.fuel(), &mut task.tape) else { return Ok(None) };
        let call = tape::Call::new(&self.spec, function, request, fuel);
        let Some(reply) = tape.call(&self.spec, call)? else { return Ok(None) };
        for (address, bytes) in reply.writes {
            task.write(address, bytes);
        }
        Ok(Some(match reply.results {
            Some(results) => resume(task, &results),
            None => Verdict::Ended(Outcome::limit(Status::Cancelled)),
        }))
    }

    /// `round` is that of a barrier at which the job has waited already.
    pub(super) fn intrinsic(&self, task: &mut Task, request: Vec<u8>, round: Option<u64>) -> Verdict {
        let import = &self.spec.module.host_imports[(task.lane.hypercall_num - HYPERCALL_HOST) as usize];
        let (vote, blocks) = match (import.intrinsic, &self.blocks) {
            (Some(Intrinsic::Barrier(vote)), Some(blocks)) => (vote, blocks),
            (Some(Intrinsic::Index), _) => {
                task.lane.flags |= FLAG_ASKED_INDEX;
                return resume(task, &[(task.index as u32).into()]);
            }
            (Some(Intrinsic::Count), _) => {
                task.lane.flags |= FLAG_ASKED_COUNT;
                return resume(task, &[(self.spec.count as u32).into()]);
            }
            (Some(Intrinsic::Barrier(_)), None) | (None, _) => {
                unreachable!("only intrinsics come here, and a module with a barrier has blocks")
            }
        };
        let votes_yes = request.first_chunk().is_some_and(|&word| u32::from_le_bytes(word) != 0);
        let round = round.unwrap_or_else(|| blocks.arrive(task.position, votes_yes));
        if let Some(votes) = blocks.votes(task.position, round) {
            return resume(task, vote.map(|vote| votes.result(vote)).as_slice());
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

    pub(super) fn host_function(
        &self,
        task: &mut Task,
        request: Vec<u8>,
        read_now: ReadNow,
    ) -> Result<Verdict> {
        let (import, started) = ((task.lane.hypercall_num - HYPERCALL_HOST) as usize, Instant::now());
        let Some(function) = &self.spec.host_functions[import] else {
            return Ok(self.trap(task, TrapCode::UnknownImport, 0));
        };
        let signature = &self.spec.module.host_imports[import].signature;
        let results = host_call::call(
            (function, signature, &self.hints[import]),
            self.spec.program(),
            task,
            request,
            read_now,
        );
        task.seconds += started.elapsed().as_secs_f64();
        Ok(resume(task, &results?))
    }

    pub(super) fn wasi(&self, task: &mut Task, request: Vec<u8>) -> Result<Verdict> {
        if !self.spec.module.exports_memory {
            return Ok(self.trap(task, TrapCode::MissingMemory, 0));
        }
        let call =
            Wasi::from_number(task.lane.hypercall_num).context("the device reports an unknown call")?;
        if task.fuel_at_stdin == 0 && task.wasi.reads_stdin(call, &request) {
            task.fuel_at_stdin = task.fuel();
        }
        let reply = task.wasi.call(Request {
            call,
            bytes: &request,
            memory_bytes: task.memory_bytes(),
            max_gather: self.spec.max_gather(),
            fuel: task.earlier_fuel + task.fuel(),
            waker: &self.waker,
            host_memory: &self.memory,
        });
        Ok(match reply? {
            Reply::Errno(errno, writes) => {
                for (address, bytes) in writes {
                    task.write(address.into(), bytes);
                }
                resume(task, &[errno as u64])
            }
            Reply::Parked { until, sleeps, listens } => {
                // It may wait for a job that needs the reservation.
                task.large_call = None;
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
}

/// Returns from an import.
fn resume(task: &mut Task, results: &[u64]) -> Verdict {
    if let Some(tape) = &mut task.tape {
        tape.resume(results);
    }
    task.write_slots(results);
    task.lane.pc += 1;
    Verdict::Serviced
}

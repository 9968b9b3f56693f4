//! Runs jobs again on the simulator, from their tapes, and finds the first thing that differs.

use crate::model::{Job, Outcome, Status};
use crate::schedule::{RunSetup, Scheduler, Shared};
use crate::service::{Attachments, Tape};
use crate::spec::RunSpec;
use crate::tiering::ModuleKernels;
use anyhow::{Context, Result};
use std::sync::Arc;
use std::task::{Poll, Waker};

/// A rerun may go this much further than the job did, so that it can be said how it ends.
const SPARE_FUEL: u64 = 1 << 24;

#[derive(Default)]
pub(crate) struct Verifier {
    /// The module on the simulator. It is empty until it is first needed.
    simulator: Vec<Arc<ModuleKernels>>,
    pub verified: u64,
}

impl Verifier {
    /// Makes an error of each outcome whose rerun differs or cannot be made, and says whether there was one.
    pub fn verify(&mut self, run: &Shared, ended: &mut [(Outcome, Attachments)]) -> Result<bool> {
        // Where the host ended a job depends on time, which a rerun does not have.
        let is_settled = |status| !matches!(status, Status::Timeout | Status::Cancelled | Status::Error);
        let taped =
            ended.iter_mut().filter_map(|(outcome, attachments)| Some((attachments.tape.take()?, outcome)));
        let (tapes, mut originals): (Vec<_>, Vec<_>) =
            taped.filter(|(_, outcome)| is_settled(outcome.status)).unzip();
        let Some(most_fuel) = originals.iter().map(|outcome| outcome.fuel).max() else { return Ok(false) };
        let open_ended: Vec<_> = tapes.iter().map(|tape| tape.is_open_ended()).collect();
        let reruns =
            self.play(run, rerun_spec(&run.spec, most_fuel), tapes).context("cannot verify on sim")?;
        let mut has_failure = false;
        for (rerun, attachments) in reruns {
            let (position, Some(tape)) = (rerun.position as usize, attachments.tape) else { continue };
            if let Some(failure) = rerun.message.as_ref().filter(|_| !tape.has_differed) {
                originals[position].fail(format!("cannot verify on sim: {failure}"));
                has_failure = true;
                continue;
            }
            self.verified += 1;
            if let Some(difference) =
                difference(&run.spec, originals[position], (&rerun, &tape), open_ended[position])
            {
                has_failure = true;
                originals[position].fail(format!("{difference}: the device and sim disagree (--verify)"));
            }
        }
        Ok(has_failure)
    }

    #[expect(clippy::vec_box, reason = "each tape goes from one task's box to another's")]
    fn play(
        &mut self,
        run: &Shared,
        spec: RunSpec,
        mut tapes: Vec<Box<Tape>>,
    ) -> Result<Vec<(Outcome, Attachments)>> {
        if self.simulator.is_empty() {
            self.simulator.push(ModuleKernels::simulated(&spec.module, run.pool.threads)?);
        }
        let jobs: Vec<_> = tapes.iter_mut().map(|tape| Job::new().args(tape.start_playing())).collect();
        let mut scheduler = Scheduler::new(RunSetup {
            has_standby: false,
            entry: run.entry.playing(tapes.into_iter()),
            spec,
            devices: self.simulator.clone(),
            pool: run.pool.clone(),
            memory: Some(run.memory.clone()),
            expected_jobs: Some(jobs.len()),
            observers: Vec::new(),
            kept_start: None,
        });
        let (mut jobs, mut reruns) = (jobs.into_iter(), Vec::new());
        while scheduler.advance(&mut |_: &Waker| Poll::Ready(jobs.next()), &mut || Ok(()))? {
            reruns.extend(std::mem::take(&mut scheduler.ended).with_attachments);
        }
        Ok(reruns)
    }
}

/// The same module and limits, with nothing of the host.
fn rerun_spec(spec: &RunSpec, most_fuel: u64) -> RunSpec {
    let mut rerun = RunSpec::new(spec.module.clone());
    (rerun.max_memory, rerun.max_stack, rerun.wasi.max_output) =
        (spec.max_memory, spec.max_stack, spec.wasi.max_output);
    (rerun.invoke, rerun.wasi.args) = (spec.invoke.clone(), spec.wasi.args.clone());
    rerun.fuel = Some(spec.fuel.unwrap_or(u64::MAX).min(most_fuel.saturating_add(SPARE_FUEL)));
    rerun
}

/// A rerun that comes to a call with no reply ends there, as cancelled.
fn difference(
    spec: &RunSpec,
    original: &Outcome,
    (rerun, tape): (&Outcome, &Tape),
    is_open_ended: bool,
) -> Option<String> {
    let (first, second) = (ending(original), ending(rerun));
    let same_bits =
        original.values.iter().map(|value| value.bits()).eq(rerun.values.iter().map(|value| value.bits()));
    Some(match (&rerun.message, tape.unplayed(spec)) {
        (Some(message), _) => message.clone(),
        (_, Some(call)) => format!("it went on to call {call}, and on sim {second}"),
        _ if tape.is_cut => return None,
        _ if original.memory_limit_hit != rerun.memory_limit_hit => {
            "memory.grow failed on one of them".into()
        }
        _ if is_open_ended => return None,
        _ if first != second => format!("it {first}, and on sim {second}"),
        _ if !same_bits => format!("it {first}, and on sim a NaN with other bits"),
        _ if offsets(original).zip(offsets(rerun)).any(|(ours, theirs)| ours != theirs) => {
            format!("it {first}, and on sim with another backtrace")
        }
        _ if original.fuel != rerun.fuel => {
            format!("it ended at fuel {}, and on sim at {}", original.fuel, rerun.fuel)
        }
        _ => return None,
    })
}

fn offsets(outcome: &Outcome) -> impl Iterator<Item = u32> {
    outcome.trap.iter().flat_map(|trap| &trap.frames).map(|frame| frame.offset)
}

fn ending(outcome: &Outcome) -> String {
    let values: Vec<_> = outcome.values.iter().map(ToString::to_string).collect();
    match &outcome.trap {
        Some(trap) => {
            let offset = trap.frames.first().map_or(0, |frame| frame.offset);
            let address = trap.address.map_or(String::new(), |address| format!(" of address {address}"));
            format!("trapped at {offset:#x} ({}{address})", trap.kind)
        }
        None if outcome.status == Status::OutOfFuel => "ran on until its fuel was spent".into(),
        None => format!("returned ({})", values.join(", ")),
    }
}

//! Runs jobs again on the simulator, from their tapes, and finds the first thing that differs.

mod tape;

pub(crate) use tape::{Call, Tape};

use crate::entry::Entry;
use crate::scheduler::Scheduler;
use crate::{Batch, DeviceChoice, Engine, Job, Outcome, Status};
use anyhow::{Context, Result};
use std::task::{Poll, Waker};

/// A rerun may go this much further than the job did, so that it can be said how it ends.
const SPARE_FUEL: u64 = 1 << 24;

#[derive(Default)]
pub(crate) struct Verifier {
    /// On the simulator. It is made when it is first needed.
    reruns: Option<Batch>,
    pub verified: u64,
}

impl Verifier {
    /// Makes an error of each outcome whose rerun differs, and says whether there was one.
    pub fn verify(&mut self, batch: &Batch, outcomes: &mut [Outcome]) -> Result<bool> {
        // Where the host ended a job depends on time, which a rerun does not have.
        let is_settled = |status| !matches!(status, Status::Timeout | Status::Cancelled | Status::Error);
        let taped = outcomes.iter_mut().filter_map(|outcome| Some((outcome.tape.take()?, outcome)));
        let (tapes, mut originals): (Vec<_>, Vec<_>) =
            taped.filter(|(_, outcome)| is_settled(outcome.status)).unzip();
        let Some(most_fuel) = originals.iter().map(|outcome| outcome.fuel).max() else { return Ok(false) };
        let mut reruns = match &self.reruns {
            Some(reruns) => reruns.clone(),
            None => self.reruns.insert(on_simulator(batch)?).clone(),
        };
        reruns.fuel = Some(batch.fuel.unwrap_or(u64::MAX).min(most_fuel.saturating_add(SPARE_FUEL)));
        let open_ended: Vec<_> = tapes.iter().map(|tape| tape.is_open_ended()).collect();
        let mut differs = false;
        for rerun in play(&reruns, tapes).context("cannot verify on sim")? {
            let position = rerun.position as usize;
            let original = &mut *originals[position];
            self.verified += 1;
            if let Some(difference) = difference(&reruns, original, &rerun, open_ended[position]) {
                differs = true;
                original.message = Some(format!("{difference}: the device and sim disagree (--verify)"));
                (original.status, original.exit_code, original.trap) = (Status::Error, None, None);
                original.values.clear();
            }
        }
        Ok(differs)
    }
}

/// The same module and limits, with nothing of the host.
fn on_simulator(batch: &Batch) -> Result<Batch> {
    let threads = batch.engine().0.threads;
    let engine = Engine::builder().device(DeviceChoice::Sim).threads(threads).build()?;
    let mut reruns = batch.module.on(engine).batch().max_memory(batch.max_memory).max_stack(batch.max_stack);
    (reruns.invoke, reruns.max_output) = (batch.invoke.clone(), batch.max_output);
    Ok(reruns)
}

fn play(batch: &Batch, tapes: impl IntoIterator<Item = Box<Tape>>) -> Result<Vec<Outcome>> {
    let (entry, mut tapes) = (Entry::new(batch)?, tapes.into_iter());
    let mut unobserved = batch.clone();
    unobserved.wasi.on_access = None;
    let mut scheduler = Scheduler::new(unobserved, tapes.size_hint().1);
    let mut source = |batch: &Batch, position, _: &Waker| {
        Poll::Ready(tapes.next().map(|mut tape| {
            let mut task = entry.arrival(batch, position, Job::new().args(std::mem::take(&mut tape.args)))?;
            tape.played = Some(0);
            task.tape = Some(tape);
            Ok(task)
        }))
    };
    let mut outcomes = Vec::new();
    while scheduler.advance(&mut source, &mut || Ok(()))? {
        outcomes.extend(scheduler.take_outcomes());
    }
    outcomes.extend(scheduler.take_outcomes());
    Ok(outcomes)
}

/// A rerun that comes to a call with no reply ends there, as cancelled.
fn difference(batch: &Batch, original: &Outcome, rerun: &Outcome, is_open_ended: bool) -> Option<String> {
    let tape = rerun.tape.as_ref()?;
    let (first, second) = (ending(original), ending(rerun));
    let same_bits =
        original.values.iter().map(|value| value.bits()).eq(rerun.values.iter().map(|value| value.bits()));
    Some(match (&rerun.message, tape.unplayed(batch)) {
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

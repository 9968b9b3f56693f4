//! Holds outcomes until their turn. However many wait behind a slow job, few of them are in memory.
//!
//! Outcomes come in lists, which are mostly in order already. Such a list is kept whole, so that the
//! caller's thread copies no outcome before it hands it on.

mod spill;

use crate::memory::{Charge, HostMemory};
use crate::model::{Frame, Outcome};
use anyhow::{Context, Result};
use spill::Spill;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub(crate) struct Reorder {
    memory: Arc<HostMemory>,
    unordered: bool,
    /// Outcomes whose turn has come, how many they are, and the position of the next after them.
    ready: VecDeque<std::vec::IntoIter<Outcome>>,
    ready_count: u64,
    next: u64,
    /// Runs of outcomes with consecutive positions, by the first position.
    held: BTreeMap<u64, Vec<Outcome>>,
    held_count: u64,
    held_bytes: u64,
    charge: Charge,
    spill: Spill,
}

/// What an outcome holds besides itself.
fn heap_bytes(outcome: &Outcome) -> u64 {
    let frames = outcome.trap.iter().flat_map(|trap| &trap.frames).chain(&outcome.frames);
    let of_frame = |frame: &Frame| {
        let names =
            frame.file.iter().chain(frame.locals.iter().map(|(name, _)| name)).chain([&frame.function]);
        size_of::<Frame>() + size_of_val(&frame.locals[..]) + names.map(String::len).sum::<usize>()
    };
    let streams =
        outcome.stdout.capacity() + outcome.stderr.capacity() + size_of_val(&outcome.interruptions[..]);
    (streams + frames.map(of_frame).sum::<usize>()) as u64
}

impl Reorder {
    pub fn new(memory: Arc<HostMemory>, unordered: bool) -> Self {
        let (ready, held, charge, spill) = Default::default();
        Self {
            memory,
            unordered,
            ready,
            ready_count: 0,
            next: 0,
            held,
            held_count: 0,
            held_bytes: 0,
            charge,
            spill,
        }
    }

    /// How many outcomes can be taken without a wait, at least.
    pub fn ready_count(&self) -> u64 {
        self.ready_count
    }

    pub fn push_all(&mut self, mut outcomes: Vec<Outcome>) -> Result<()> {
        let is_gap = |pair: &[Outcome]| pair[1].position != pair[0].position + 1;
        while !self.unordered
            && let Some(before_gap) = outcomes.windows(2).rposition(is_gap)
        {
            self.push_run(outcomes.split_off(before_gap + 1));
        }
        self.push_run(outcomes);
        let shares = &self.memory.shares;
        if self.held_bytes > shares.waiting || self.held_count > shares.waiting_outcomes {
            (self.held_count, self.held_bytes) = (0, 0);
            let sorted = std::mem::take(&mut self.held).into_values().flatten();
            self.spill
                .add_run(&self.memory, sorted)
                .context("cannot keep waiting output in a temporary file")?;
        }
        self.charge.set(&self.memory.buffers, self.held_bytes);
        Ok(())
    }

    fn push_run(&mut self, mut run: Vec<Outcome>) {
        let Some(position) = run.first().map(|first| first.position) else { return };
        if !self.unordered && position != self.next {
            run.shrink_to_fit();
            self.held_count += run.len() as u64;
            self.held_bytes += run.iter().map(heap_bytes).sum::<u64>();
            self.held.insert(position, run);
        } else {
            self.make_ready(run);
            self.release_held();
        }
    }

    fn make_ready(&mut self, run: Vec<Outcome>) {
        self.next += run.len() as u64;
        self.ready_count += run.len() as u64;
        self.ready.push_back(run.into_iter());
    }

    /// Moves on the held runs whose turn has come.
    fn release_held(&mut self) {
        while let Some(run) = self.held.remove(&self.next) {
            self.held_count -= run.len() as u64;
            self.held_bytes -= run.iter().map(heap_bytes).sum::<u64>();
            self.make_ready(run);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Result<Outcome>> {
        while let Some(run) = self.ready.front_mut() {
            if let Some(outcome) = run.next() {
                self.ready_count -= 1;
                return Some(Ok(outcome));
            }
            self.ready.pop_front();
        }
        let outcome = self.spill.take(self.next)?.context("cannot read waiting output back");
        self.next += 1;
        self.release_held();
        Some(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Status, Trap, Value};

    fn outcome(position: u64) -> Outcome {
        let frames = vec![Frame {
            function: format!("f{position}"),
            offset: 9,
            file: Some("a.c".into()),
            line: Some(3),
            inlined: true,
            locals: vec![("n".into(), Value::I64(-2))],
        }];
        Outcome {
            index: 2 * position,
            position,
            status: Status::Trap,
            exit_code: Some(-3),
            frames: frames.clone(),
            frames_omitted: true,
            trap: Some(Trap { kind: "unreachable", address: Some(position), frames }),
            message: Some("why".into()),
            values: vec![Value::I32(-1), Value::F64(0.5), Value::FuncRef(Some(0)), Value::ExternRef(None)],
            stdout: position.to_string().into(),
            stderr: vec![0xff],
            fuel: 7,
            seconds: 0.25,
            memory_limit_hit: true,
            interruptions: vec![[1, 1]],
        }
    }

    #[test]
    fn any_order_comes_out_whole_and_few_are_held() {
        let memory = Arc::new(HostMemory::for_test(1 << 30));
        let (most_held, mut random) = (memory.shares.waiting_outcomes, fastrand::Rng::with_seed(1));
        let positions: Vec<_> = (0..5 * most_held).collect();
        let mut runs: Vec<_> = positions.chunk_by(|_, _| random.bool()).collect();
        random.shuffle(&mut runs);
        let (mut reorder, mut given) = (Reorder::new(memory, false), 0);
        for list in runs.chunks(3) {
            reorder.push_all(list.concat().into_iter().map(outcome).collect()).unwrap();
            assert!(reorder.held_count <= most_held);
            while let Some(next) = reorder.pop() {
                assert_eq!(format!("{:?}", next.unwrap()), format!("{:?}", outcome(given)));
                given += 1;
            }
        }
        assert_eq!(given, positions.len() as u64);
    }
}

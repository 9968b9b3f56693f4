//! Holds outcomes until their turn. However many wait behind a slow job, few of them are in memory.

mod spill;

use crate::{Frame, Outcome};
use anyhow::{Context, Result};
use spill::Spill;
use std::collections::{BTreeMap, VecDeque};

const MAX_HELD_BYTES: usize = 64 << 20;
const MAX_HELD_OUTCOMES: usize = 8192;

pub(crate) struct Reorder {
    unordered: bool,
    /// Outcomes whose turn has come, and the position of the next after them.
    ready: VecDeque<Outcome>,
    next: u64,
    /// By position.
    held: BTreeMap<u64, Outcome>,
    held_bytes: usize,
    spill: Spill,
}

fn bytes(outcome: &Outcome) -> usize {
    let frames = outcome.trap.iter().flat_map(|trap| &trap.frames).chain(&outcome.frames);
    let of_frame = |frame: &Frame| {
        let names =
            frame.file.iter().chain(frame.locals.iter().map(|(name, _)| name)).chain([&frame.function]);
        size_of::<Frame>() + size_of_val(&frame.locals[..]) + names.map(String::len).sum::<usize>()
    };
    outcome.stdout.len() + outcome.stderr.len() + frames.map(of_frame).sum::<usize>()
}

impl Reorder {
    pub fn new(unordered: bool) -> Self {
        let (ready, held, spill) = Default::default();
        Self { unordered, ready, next: 0, held, held_bytes: 0, spill }
    }

    pub fn push(&mut self, outcome: Outcome) -> Result<()> {
        if self.unordered || outcome.position == self.next {
            self.next += 1;
            self.ready.push_back(outcome);
            return Ok(());
        }
        self.held_bytes += bytes(&outcome);
        self.held.insert(outcome.position, outcome);
        if self.held_bytes > MAX_HELD_BYTES || self.held.len() > MAX_HELD_OUTCOMES {
            self.held_bytes = 0;
            let run = std::mem::take(&mut self.held).into_values();
            self.spill.add_run(run).context("cannot keep waiting output in a temporary file")?;
        }
        Ok(())
    }

    pub fn pop(&mut self) -> Option<Result<Outcome>> {
        if let Some(outcome) = self.ready.pop_front() {
            return Some(Ok(outcome));
        }
        let outcome = match self.held.remove(&self.next) {
            Some(outcome) => {
                self.held_bytes -= bytes(&outcome);
                Ok(outcome)
            }
            None => self.spill.take(self.next)?.context("cannot read waiting output back"),
        };
        self.next += 1;
        Some(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Status, Trap, Value};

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
            tape: None,
            trap: Some(Trap { kind: "unreachable", address: Some(position), frames }),
            message: Some("why".into()),
            values: vec![Value::I32(-1), Value::F64(0.5), Value::FuncRef(Some(0)), Value::ExternRef(None)],
            stdout: position.to_string().into(),
            stderr: vec![0xff],
            fuel: 7,
            seconds: 0.25,
            memory_limit_hit: true,
            interruptions: vec![(1, 1)],
        }
    }

    #[test]
    fn any_order_comes_out_whole_and_few_are_held() {
        let mut positions: Vec<_> = (0..5 * MAX_HELD_OUTCOMES as u64).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut positions);
        let (mut reorder, mut given) = (Reorder::new(false), 0);
        for &position in &positions {
            reorder.push(outcome(position)).unwrap();
            assert!(reorder.held.len() <= MAX_HELD_OUTCOMES);
            while let Some(next) = reorder.pop() {
                assert_eq!(format!("{:?}", next.unwrap()), format!("{:?}", outcome(given)));
                given += 1;
            }
        }
        assert_eq!(given, positions.len() as u64);
    }
}

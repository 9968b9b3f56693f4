//! Holds outcomes until their turn, with their output on disk once there is much of it.

use crate::Outcome;
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

const MAX_HELD_BYTES: usize = 64 << 20;

/// Where a stream lies in the spill file, and its length.
type Extent = (u64, usize);

#[derive(Default)]
pub(crate) struct Reorder {
    next: u64,
    waiting: HashMap<u64, (Outcome, Option<[Extent; 2]>)>,
    held_bytes: usize,
    spill: Option<Spill>,
}

struct Spill {
    file: File,
    end: u64,
    outcomes: usize,
}

impl Reorder {
    pub fn push(&mut self, mut outcome: Outcome) -> Result<()> {
        let bytes = outcome.stdout.len() + outcome.stderr.len();
        let mut extents = None;
        if outcome.index != self.next && self.held_bytes + bytes > MAX_HELD_BYTES {
            extents =
                Some(self.put_away(&mut outcome).context("cannot keep waiting output in a temporary file")?);
        } else {
            self.held_bytes += bytes;
        }
        self.waiting.insert(outcome.index, (outcome, extents));
        Ok(())
    }

    pub fn pop(&mut self) -> Option<Result<Outcome>> {
        let (mut outcome, extents) = self.waiting.remove(&self.next)?;
        self.next += 1;
        let Some(extents) = extents else {
            self.held_bytes -= outcome.stdout.len() + outcome.stderr.len();
            return Some(Ok(outcome));
        };
        Some(self.take_back(&mut outcome, extents).map(|()| outcome))
    }

    fn put_away(&mut self, outcome: &mut Outcome) -> Result<[Extent; 2]> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(Spill { file: tempfile::tempfile()?, end: 0, outcomes: 0 }),
        };
        spill.outcomes += 1;
        let mut append = |stream: Vec<u8>| -> Result<Extent> {
            spill.file.write_all_at(&stream, spill.end)?;
            spill.end += stream.len() as u64;
            Ok((spill.end - stream.len() as u64, stream.len()))
        };
        Ok([append(std::mem::take(&mut outcome.stdout))?, append(std::mem::take(&mut outcome.stderr))?])
    }

    fn take_back(&mut self, outcome: &mut Outcome, extents: [Extent; 2]) -> Result<()> {
        let spill = self.spill.as_mut().context("the spill file is gone")?;
        for (stream, (start, length)) in [&mut outcome.stdout, &mut outcome.stderr].into_iter().zip(extents) {
            stream.resize(length, 0);
            spill.file.read_exact_at(stream, start).context("cannot read waiting output back")?;
        }
        spill.outcomes -= 1;
        self.spill.take_if(|spill| spill.outcomes == 0);
        Ok(())
    }
}

//! Takes a job off its lane, so that it can go on in another, of any layout and on any device.
//!
//! The lane first says which blocks of its heap the job has written. Those, its frames and its tables
//! are read. They are the *snapshot*, and become the transfers that write them over a new instance.

use super::task::{SLOT, State, Task};
use super::transfers::Transfers;
use crate::memory::{HostMemory, SpillBuffer};
use anyhow::Result;
use gpuwasm_cl::abi::{BLOCK_BYTES, FLAG_UNMARKED, SPACE_HEAP, SPACE_STACK, SPACE_TABLES, SPILL_BYTES};
use gpuwasm_compiler::Program;
use std::mem::{replace, take};
use std::ops::Range;
use std::sync::Arc;

/// A job whose snapshot is being read.
pub(crate) struct Leaving {
    /// These three are the task's own, set aside until it has left.
    state: State,
    transfers: Transfers,
    inbound: Vec<u8>,
    /// The ranges of each space that make the snapshot, and what has come of them.
    parts: Vec<(u32, Range<u64>)>,
    snapshot: SpillBuffer,
    /// Whether the heap's parts are still unknown.
    awaits_survey: bool,
}

impl Task {
    /// Starts to leave a lane of this capacity. The lane must have reported since it last ran.
    pub fn leave(&mut self, program: &Program, capacity: [u64; 3]) {
        let frames_end = u64::from(self.lane.sp.max(program.first_frame()) + program.largest_frame()) * SLOT;
        let stack = frames_end.min(capacity[SPACE_STACK as usize]);
        let mut parts = vec![(SPACE_STACK, 0..stack), (SPACE_TABLES, 0..capacity[SPACE_TABLES as usize])];
        for (space, end) in
            parts.iter().map(|(space, range)| (*space, range.end)).chain([(SPACE_HEAP, self.heap_bytes())])
        {
            self.needs[space as usize] = self.needs[space as usize].max(end);
        }
        let is_unmarked = self.lane.flags & FLAG_UNMARKED != 0;
        parts.extend(is_unmarked.then_some((SPACE_HEAP, 0..self.heap_bytes())));
        // Jobs that wait for its reservation might hold the lanes that it will need.
        self.large_call = None;
        let (transfers, inbound) = (take(&mut self.transfers), take(&mut self.inbound));
        let awaits_survey = !is_unmarked && self.heap_bytes() > 0;
        if awaits_survey {
            self.transfers.survey(self.heap_bytes());
        } else {
            read(&mut self.transfers, &parts);
        }
        let (state, snapshot) = (replace(&mut self.state, State::Idle), SpillBuffer::default());
        self.state =
            State::Leaving(Box::new(Leaving { state, transfers, inbound, parts, snapshot, awaits_survey }));
    }

    /// Takes in what its last launch has read, and says whether the job has left.
    pub(super) fn go_on_leaving(&mut self, memory: &HostMemory) -> Result<bool> {
        let State::Leaving(leaving) = &mut self.state else { return Ok(false) };
        if !leaving.awaits_survey {
            leaving.snapshot.append(memory, &take(&mut self.inbound))?;
        } else if self.transfers.is_empty() {
            leaving.awaits_survey = false;
            leaving.parts.extend(written(&take(&mut self.inbound)).map(|range| (SPACE_HEAP, range)));
            read(&mut self.transfers, &leaving.parts);
        }
        let has_left = self.transfers.is_empty();
        if has_left && let State::Leaving(leaving) = replace(&mut self.state, State::Idle) {
            self.finish_leaving(*leaving);
        }
        Ok(has_left)
    }

    fn finish_leaving(&mut self, leaving: Leaving) {
        let (snapshot, mut offset) = (Arc::new(leaving.snapshot), 0);
        for (space, Range { start, end }) in leaving.parts {
            self.transfers.write_from(space, start, end - start, &snapshot, offset);
            offset += end - start;
        }
        self.transfers.append(leaving.transfers);
        (self.state, self.inbound) = (leaving.state, leaving.inbound);
        // Writing the snapshot marks all that it covers.
        self.lane.flags &= !FLAG_UNMARKED;
    }
}

fn read(transfers: &mut Transfers, parts: &[(u32, Range<u64>)]) {
    for (space, range) in parts {
        transfers.read(*space, range.start, range.end - range.start);
    }
}

/// The runs of a heap that its marks cover.
fn written(marks: &[u8]) -> impl Iterator<Item = Range<u64>> {
    let (block, mut end) = (u64::from(BLOCK_BYTES), 0);
    let heap_bytes = marks.len() as u64 * block;
    marks.chunk_by(|a, b| a == b).filter_map(move |run| {
        let start = end;
        end += run.len() as u64 * block;
        (run[0] != 0).then(|| start..heap_bytes.min(end + u64::from(SPILL_BYTES)))
    })
}

//! Takes a job off its lane, so that it can go on in another, of any layout and on any device.
//!
//! The lane first says which blocks of its heap the job has written. Those, its frames and its tables
//! are read. They are the *snapshot*, and become the transfers that write them over the run's image.

use super::task::{SLOT, State, Task};
use super::transfers::Transfers;
use crate::memory::{HostMemory, SpillBuffer};
use anyhow::{Result, ensure};
use gpuwasm_cl::abi::{
    BLOCK_BYTES, FLAG_UNMARKED, PAGE_BYTES, SPACE_HEAP, SPACE_STACK, SPACE_TABLES, SPILL_BYTES,
    TRANSFER_WRITE,
};
use gpuwasm_compiler::{Blocks, Image, Program};
use std::mem::{replace, take};
use std::ops::Range;
use std::sync::Arc;

const BLOCK: u64 = BLOCK_BYTES as u64;

/// Ranges of a lane's spaces, and their bytes one after another.
#[derive(Default)]
pub(super) struct Snapshot {
    parts: Vec<(u32, Range<u64>)>,
    content: Arc<SpillBuffer>,
}

impl Snapshot {
    /// What must be written over `image` to give these `blocks` this `content`, within `bytes` of each space.
    pub fn over<'a>(
        image: &Image,
        blocks: impl Iterator<Item = (u32, u32)>,
        content: impl Fn(u32, u32) -> &'a [u8],
        bytes: [u64; 3],
        memory: &HostMemory,
    ) -> Result<Self> {
        let (mut parts, mut buffer) = (Vec::<(u32, Range<u64>)>::new(), SpillBuffer::default());
        for (space, number) in blocks {
            let start = u64::from(number) * BLOCK;
            let wanted =
                &content(space, number)[..bytes[space as usize].saturating_sub(start).min(BLOCK) as usize];
            if !image.block(space, number).starts_with(wanted) {
                buffer.append(memory, wanted)?;
                match parts.last_mut() {
                    Some((last, range)) if *last == space && range.end == start => {
                        range.end += wanted.len() as u64
                    }
                    _ => parts.push((space, start..start + wanted.len() as u64)),
                }
            }
        }
        Ok(Self { parts, content: buffer.into() })
    }

    pub fn write(&self, transfers: &mut Transfers) {
        let mut offset = 0;
        for (space, Range { start, end }) in self.parts.iter().cloned() {
            transfers.write_from(space, start, end - start, &self.content, offset);
            offset += end - start;
        }
    }
}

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
        let heap_bytes = u64::from(self.used_pages()) * u64::from(PAGE_BYTES);
        for (space, end) in
            parts.iter().map(|(space, range)| (*space, range.end)).chain([(SPACE_HEAP, heap_bytes)])
        {
            self.needs[space as usize] = self.needs[space as usize].max(end);
        }
        let is_unmarked = self.lane.flags & FLAG_UNMARKED != 0;
        parts.extend(is_unmarked.then_some((SPACE_HEAP, 0..heap_bytes)));
        // Jobs that wait for its reservation might hold the lanes that it will need.
        self.large_call = None;
        let (transfers, inbound) = (take(&mut self.transfers), take(&mut self.inbound));
        let awaits_survey = !is_unmarked && heap_bytes > 0;
        if awaits_survey {
            self.transfers.survey(heap_bytes);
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
        Snapshot { parts: leaving.parts, content: leaving.snapshot.into() }.write(&mut self.transfers);
        self.transfers.append(leaving.transfers);
        (self.state, self.inbound) = (leaving.state, leaving.inbound);
        // Writing the snapshot marks all that it covers.
        self.lane.flags &= !FLAG_UNMARKED;
    }

    /// The blocks in which a task that has left its lane differs from its `image`. They may take `max_bytes`.
    pub(super) fn changed_blocks(&self, image: &Image, max_bytes: u64) -> Result<Blocks> {
        let (mut changes, mut buffer) = (Blocks::new(), [0; BLOCK as usize]);
        for write in self.transfers.iter().filter(|transfer| transfer.kind == TRANSFER_WRITE) {
            let mut done = write.done;
            while done < write.bytes {
                let (number, within) =
                    (((write.address + done) / BLOCK) as u32, (write.address + done) % BLOCK);
                let piece = &mut buffer[..(write.bytes - done).min(BLOCK - within) as usize];
                write.read_data(done, piece)?;
                done += piece.len() as u64;
                let original = image.block(write.space, number);
                if changes.contains_key(&(write.space, number))
                    || !original[within as usize..].starts_with(piece)
                {
                    let block = changes.entry((write.space, number)).or_insert_with(|| original.to_vec());
                    block[within as usize..][..piece.len()].copy_from_slice(piece);
                    ensure!(
                        changes.len() as u64 * BLOCK <= max_bytes,
                        "it has written over {max_bytes} bytes"
                    );
                }
            }
        }
        Ok(changes)
    }
}

fn read(transfers: &mut Transfers, parts: &[(u32, Range<u64>)]) {
    for (space, range) in parts {
        transfers.read(*space, range.start, range.end - range.start);
    }
}

/// The runs of a heap that its marks cover.
fn written(marks: &[u8]) -> impl Iterator<Item = Range<u64>> {
    let (heap_bytes, mut end) = (marks.len() as u64 * BLOCK, 0);
    marks.chunk_by(|a, b| a == b).filter_map(move |run| {
        let start = end;
        end += run.len() as u64 * BLOCK;
        (run[0] != 0).then(|| start..heap_bytes.min(end + u64::from(SPILL_BYTES)))
    })
}

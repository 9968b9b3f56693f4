//! Takes a job off its lane, so that it can go on in another of any layout.
//!
//! The lane first says which blocks of its heap the job has written. Those, its frames and its
//! tables are read, and become the orders that write them over a new instance.

use super::orders::Orders;
use super::task::{SLOT, State, Task};
use gpuwasm_cl::abi::{BLOCK_BYTES, SPACE_HEAP, SPACE_STACK, SPACE_TABLES, SPILL_BYTES};
use gpuwasm_compiler::Program;
use std::mem::{replace, take};
use std::ops::Range;

/// What the job was doing, and the parts that are being read.
pub(super) struct Leaving {
    state: State,
    orders: Orders,
    inbound: Vec<u8>,
    parts: Vec<(u32, Range<u64>)>,
    awaits_survey: bool,
}

impl Task {
    /// Starts to leave a lane of this capacity.
    pub(super) fn leave(&mut self, program: &Program, capacity: [u64; 3]) {
        let frames_end = u64::from(self.lane.sp.max(program.first_frame()) + program.largest_frame()) * SLOT;
        let stack = frames_end.min(capacity[SPACE_STACK as usize]);
        let mut parts = vec![(SPACE_STACK, 0..stack), (SPACE_TABLES, 0..capacity[SPACE_TABLES as usize])];
        for (space, end) in
            parts.iter().map(|(space, range)| (*space, range.end)).chain([(SPACE_HEAP, self.heap_bytes())])
        {
            self.needs[space as usize] = self.needs[space as usize].max(end);
        }
        parts.extend(self.unmarked.then_some((SPACE_HEAP, 0..self.heap_bytes())));
        let (orders, inbound) = (take(&mut self.orders), take(&mut self.inbound));
        let awaits_survey = !self.unmarked && self.heap_bytes() > 0;
        if awaits_survey {
            self.orders.survey(self.heap_bytes());
        } else {
            read(&mut self.orders, &parts);
        }
        let state = replace(&mut self.state, State::Idle);
        self.state = State::Leaving(Box::new(Leaving { state, orders, inbound, parts, awaits_survey }));
    }

    /// Goes on once its orders are done, and says whether the job has left.
    pub(super) fn go_on_leaving(&mut self) -> bool {
        let State::Leaving(mut leaving) = replace(&mut self.state, State::Idle) else { return false };
        let inbound = take(&mut self.inbound);
        if take(&mut leaving.awaits_survey) {
            leaving.parts.extend(written(&inbound).map(|range| (SPACE_HEAP, range)));
            read(&mut self.orders, &leaving.parts);
            self.state = State::Leaving(leaving);
            return false;
        }
        let mut rest = &inbound[..];
        for (space, range) in leaving.parts {
            let part = rest.split_off(..(range.end - range.start) as usize).unwrap_or_default();
            self.orders.write(space, range.start, part.to_vec());
        }
        self.orders.0.extend(leaving.orders.0);
        (self.state, self.inbound, self.unmarked) = (leaving.state, leaving.inbound, false);
        true
    }
}

fn read(orders: &mut Orders, parts: &[(u32, Range<u64>)]) {
    parts.iter().for_each(|(space, range)| orders.read(*space, range.start, range.end - range.start));
}

/// The runs of a heap that its marks cover.
fn written(marks: &[u8]) -> impl Iterator<Item = Range<u64>> {
    let (block, mut end) = (u64::from(BLOCK_BYTES), 0);
    let heap_bytes = marks.len() as u64 * block;
    marks.chunk_by(|a, b| a == b).filter_map(move |run| {
        let start = replace(&mut end, 0);
        end = start + run.len() as u64 * block;
        (run[0] != 0).then(|| start..heap_bytes.min(end + u64::from(SPILL_BYTES)))
    })
}

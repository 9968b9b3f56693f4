//! Follows a lane's frames from the innermost outwards, by reading its stack and their links.
//!
//! Both tiers leave the same links when they stop, so a backtrace is the same in each.

use super::task::{SLOT, State, Task};
use crate::model::{Outcome, Value};
use crate::spec::RunSpec;
use gpuwasm_cl::abi::{Lane, SPACE_STACK};
use gpuwasm_compiler::Program;
use std::ops::Range;
use std::sync::Arc;

/// A backtrace is cut after this many calls.
pub(crate) const MAX_FRAMES: usize = 100;
/// Slots that one read takes. Most stacks are smaller, and a larger one takes more round trips.
const WINDOW_SLOTS: u32 = 2048;

/// A frame on a lane's stack.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub function: u32,
    /// The instruction that it is at, which in a caller is the call.
    pub pc: u32,
    pub sp: u32,
}

impl Cursor {
    fn at(program: &Program, pc: u32, sp: u32) -> Option<Self> {
        Some(Self { function: program.function_at(pc)?, pc, sp }).filter(|_| sp >= program.first_frame())
    }

    pub fn innermost(program: &Program, lane: &Lane) -> Option<Self> {
        Self::at(program, lane.pc, lane.sp)
    }

    pub fn is_outermost(self, program: &Program) -> bool {
        self.sp == program.first_frame()
    }

    /// Whether it has yet to run its first instruction, so that its locals have no values or room.
    pub fn is_new(self, program: &Program) -> bool {
        self.pc == program.entry(self.function)
    }

    /// The slot after its link.
    pub fn link_end(self, program: &Program) -> u32 {
        self.sp + u32::from(program.signature(self.function).link_slot()) + 1
    }
}

/// A run of a lane's slots.
pub(crate) struct Window {
    slots: Range<u32>,
    bytes: Vec<u8>,
}

impl Window {
    /// Queues a read of the slots from `frame` to `end`, and of some below them.
    pub fn read(program: &Program, task: &mut Task, frame: Cursor, end: u32) -> Self {
        let start = end.saturating_sub(WINDOW_SLOTS).clamp(program.first_frame(), frame.sp);
        task.transfers.read(SPACE_STACK, u64::from(start) * SLOT, u64::from(end - start) * SLOT);
        Self { slots: start..end, bytes: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.slots.len() * SLOT as usize
    }

    pub fn fill(&mut self, bytes: impl IntoIterator<Item = u8>) {
        self.bytes.extend(bytes);
    }

    fn from(&self, slot: u32) -> Option<&[u8]> {
        self.bytes.get(slot.checked_sub(self.slots.start)? as usize * SLOT as usize..)
    }

    /// The caller of a frame, if it has one and its link is here.
    pub fn caller(&self, program: &Program, frame: Cursor) -> Option<Cursor> {
        let [back, sp]: [u32; 2] =
            bytemuck::cast(*self.from(frame.link_end(program) - 1)?.first_chunk::<8>()?);
        Cursor::at(program, back.checked_sub(1)?, sp).filter(|caller| caller.sp < frame.sp)
    }
}

/// A profiler's sample, until its stack has come.
pub(crate) struct StackSample {
    pub frame: Cursor,
    /// The function that had just returned to it.
    pub returned: Option<u32>,
    /// The work that it stands for.
    pub work: f64,
    /// `None` until the read is queued.
    pub window: Option<Window>,
}

/// A job that has failed, while its stack is read.
pub(super) struct Unwinding {
    outcome: Outcome,
    /// The innermost frame that the outcome lacks.
    next: Cursor,
    depth: usize,
    window: Window,
}

impl Unwinding {
    /// For a job that cannot wait for the rest of its frames.
    pub fn cut_short(mut self, spec: &RunSpec) -> Outcome {
        let place = spec.symbols().place(self.next.pc);
        self.outcome.frames_mut().extend(place.iter().flat_map(|place| place.frames.iter().cloned()));
        Outcome { frames_omitted: !self.next.is_outermost(spec.program()), ..self.outcome }
    }
}

impl Task {
    /// Starts to find the frames of a failure. Gives the outcome if that needs no round trip.
    pub(super) fn unwind(&mut self, spec: &RunSpec, outcome: Outcome) -> Option<Outcome> {
        let Some(next) = Cursor::innermost(spec.program(), &self.lane) else { return Some(outcome) };
        let window = Window { slots: 0..0, bytes: Vec::new() };
        (self.parked, self.sample) = (None, None);
        self.follow_links(spec, Box::new(Unwinding { outcome, next, depth: 0, window }))
    }

    /// Goes on once its transfers are done.
    pub(super) fn go_on_unwinding(&mut self, spec: &RunSpec) -> Option<Outcome> {
        let State::Unwinding(mut unwinding) = std::mem::replace(&mut self.state, State::Idle) else {
            return None;
        };
        // Part of a request may have come first.
        let read = self.take_read();
        unwinding.window.fill(read[read.len() - unwinding.window.size()..].iter().copied());
        self.follow_links(spec, unwinding)
    }

    fn follow_links(&mut self, spec: &RunSpec, mut unwinding: Box<Unwinding>) -> Option<Outcome> {
        let (program, Unwinding { outcome, next, depth, window }) = (spec.program(), &mut *unwinding);
        while let Some(place) = spec.symbols().place(next.pc) {
            let all =
                if spec.inspection.debug { spec.symbols().locals(next.function) } else { Arc::default() };
            let params = program.signature(next.function).params.len();
            let locals = if next.is_new(program) { &all[..params.min(all.len())] } else { &all };
            if window.from(next.sp).is_none() && !(next.is_outermost(program) && locals.is_empty()) {
                let end = locals.last().map_or(0, |(_, ty, slot)| next.sp + slot + ty.slots().len() as u32);
                *window = Window::read(program, self, *next, end.max(next.link_end(program)));
                self.state = State::Unwinding(unwinding);
                return None;
            }
            let values = locals.iter().filter_map(|(name, ty, slot)| {
                Some((name.clone(), Value::from_slots(&[*ty], window.from(next.sp + slot)?).pop()?))
            });
            let frames = outcome.frames_mut();
            frames.extend_from_slice(&place.frames);
            frames.last_mut().expect("a place has a function").locals = values.collect();
            let Some(caller) = window.caller(program, *next) else { break };
            (*next, *depth) = (caller, *depth + 1);
            if *depth == MAX_FRAMES {
                outcome.frames_omitted = true;
                break;
            }
        }
        Some(unwinding.outcome)
    }
}

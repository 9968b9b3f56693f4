//! A job while it runs: a series of calls on one instance.
//!
//! The host holds its continuation. Its memory is on the device, and the host reaches that only
//! by queueing orders, which travel in the next mailboxes. A lane runs once it has none left.

use crate::outcome::{Status, Trap};
use crate::wasi::Context;
use crate::{Batch, Outcome};
use gpuwasm_cl::abi::{self, Lane, PAGE_BYTES, SLOT_BYTES, SPACE_HEAP, SPACE_STACK};
use gpuwasm_compiler::{Program, ValueType};
use std::collections::VecDeque;
use std::time::Instant;

const SLOT: u64 = SLOT_BYTES as u64;

pub(crate) struct Call {
    pub function: u32,
    pub args: Vec<u64>,
    pub wants_results: bool,
}

impl Call {
    pub fn plain(function: u32) -> Self {
        Self { function, args: Vec::new(), wants_results: false }
    }
}

/// A transfer of any length.
pub(super) struct Order {
    pub kind: u32,
    pub space: u32,
    pub address: u64,
    pub bytes: u64,
    /// For a write.
    pub data: Vec<u8>,
    /// How many of its bytes earlier launches took.
    pub sent: u64,
}

pub(super) enum State {
    /// In a call, whose results of these types are wanted.
    Calling(Vec<ValueType>),
    /// Reading values of these types, which end the job.
    Returning(Vec<ValueType>),
    /// Reading this much of each space, to leave its lane.
    Leaving([u64; 3], Box<State>),
    /// A warm instance between calls.
    Idle,
}

/// A call to WASI that cannot finish yet.
pub(super) struct Parked {
    pub request: Vec<u8>,
    pub since: Instant,
    /// How far its wait has been added to its seconds, if it counts.
    pub counted: Option<Instant>,
    pub until: Option<Instant>,
}

pub(crate) struct Task {
    pub index: u64,
    /// How many jobs were given before it.
    position: u64,
    pub(super) parked: Option<Parked>,
    pub(super) wasi: Context,
    pub(super) lane: Lane,
    pub(super) state: State,
    calls: VecDeque<Call>,
    pub(super) orders: VecDeque<Order>,
    /// What has come so far of its reads, or of its request.
    pub(super) inbound: Vec<u8>,
    /// By space, the capacity that its lane must have.
    pub(super) needs: [u64; 3],
    pub(super) seconds: f64,
    /// The work and the window that it would like in its next launch.
    pub(super) appetite: u32,
    pub(super) window: u64,
    /// Launches in a row in which its warp gave it no turn.
    pub(super) passed_over: u32,
}

impl Task {
    pub fn new(
        program: &Program,
        (index, position): (u64, u64),
        calls: VecDeque<Call>,
        wasi: Context,
    ) -> Self {
        let initial = program.initial_bytes();
        let init = |(space, bytes)| Order {
            kind: abi::TRANSFER_INIT,
            space,
            address: 0,
            bytes,
            data: Vec::new(),
            sent: 0,
        };
        let link_slot = calls.iter().map(|call| program.signature(call.function).link_slot()).max();
        let mut needs = initial;
        needs[SPACE_STACK as usize] += (u64::from(link_slot.unwrap_or(0)) + 1) * SLOT;
        Self {
            index,
            position,
            parked: None,
            wasi,
            lane: Lane {
                pages: (initial[SPACE_HEAP as usize] / u64::from(PAGE_BYTES)) as u32,
                ..Lane::default()
            },
            state: State::Idle,
            calls,
            orders: (0..).zip(initial).filter(|&(_, bytes)| bytes > 0).map(init).collect(),
            inbound: Vec::new(),
            needs,
            seconds: 0.0,
            appetite: 0,
            window: 0,
            passed_over: 0,
        }
    }

    /// Keeps the instance after its calls, with room for one of as many parameters as are valid.
    #[cfg(feature = "unstable")]
    pub fn warm(mut self) -> Self {
        self.needs[SPACE_STACK as usize] += 1000 * SLOT;
        self
    }

    /// Sets up the first call, or gives the outcome of a job that has ended without one.
    pub fn begin(mut self, batch: &Batch) -> super::Arrival {
        if let Some(code) = batch.program().instantiation_trap() {
            let trap = Trap { kind: code.message(), address: None, frames: Vec::new() };
            return Err(Box::new(self.end(batch, Outcome::trapped(trap))));
        }
        self.next_call(batch.program());
        Ok(Box::new(self))
    }

    /// Starts the next of its calls, and says whether there was one.
    pub(super) fn next_call(&mut self, program: &Program) -> bool {
        self.calls.pop_front().map(|call| self.call(program, call)).is_some()
    }

    pub fn call(&mut self, program: &Program, call: Call) {
        let signature = program.signature(call.function);
        let mut frame = call.args;
        frame.resize(signature.link_slot().into(), 0);
        frame.push(abi::frame_link(0, 0));
        self.lane.pc = program.entry(call.function);
        self.lane.sp = first_frame(program);
        self.write_slots(self.lane.sp, &frame);
        self.state = State::Calling(if call.wants_results { signature.results.clone() } else { Vec::new() });
    }

    /// Makes these slots the job's values, and ends it.
    pub fn read_values(&mut self, slot: u32, types: Vec<ValueType>) {
        self.read(SPACE_STACK, u64::from(slot) * SLOT, types.len() as u64 * SLOT);
        self.state = State::Returning(types);
    }

    pub(super) fn heap_bytes(&self) -> u64 {
        u64::from(self.lane.pages) * u64::from(PAGE_BYTES)
    }

    pub(super) fn has_work(&self) -> bool {
        !self.orders.is_empty() || self.is_calling()
    }

    pub(super) fn is_calling(&self) -> bool {
        matches!(self.state, State::Calling(_)) && self.parked.is_none()
    }

    /// Whether it waits for something other than the device.
    pub(super) fn is_resting(&self) -> bool {
        self.parked.is_some() || matches!(self.state, State::Idle)
    }

    pub(super) fn write_slots(&mut self, slot: u32, values: &[u64]) {
        self.write(SPACE_STACK, u64::from(slot) * SLOT, bytemuck::cast_slice(values).to_vec());
    }

    pub(super) fn write(&mut self, space: u32, address: u64, data: Vec<u8>) {
        self.order(abi::TRANSFER_WRITE, space, address, data.len() as u64, data);
    }

    fn read(&mut self, space: u32, address: u64, bytes: u64) {
        self.order(abi::TRANSFER_READ, space, address, bytes, Vec::new());
    }

    fn order(&mut self, kind: u32, space: u32, address: u64, bytes: u64, data: Vec<u8>) {
        if bytes > 0 {
            self.orders.push_back(Order { kind, space, address, bytes, data, sent: 0 });
        }
    }

    /// Starts to take a snapshot from a lane of this capacity. A snapshot knows no layout.
    pub(super) fn leave(&mut self, capacity: [u64; 3]) {
        let mut sizes = capacity;
        sizes[SPACE_HEAP as usize] = self.heap_bytes();
        for (space, bytes) in (0..).zip(sizes) {
            self.read(space, 0, bytes);
            self.needs[space as usize] = self.needs[space as usize].max(bytes);
        }
        self.state = State::Leaving(sizes, Box::new(std::mem::replace(&mut self.state, State::Idle)));
    }

    /// Turns a finished snapshot into the orders that put it on another lane.
    pub(super) fn pack(&mut self) {
        let State::Leaving(sizes, state) = std::mem::replace(&mut self.state, State::Idle) else { return };
        let mut rest = std::mem::take(&mut self.inbound);
        for space in [abi::SPACE_TABLES, SPACE_STACK] {
            let tail = rest.split_off(rest.len() - sizes[space as usize] as usize);
            self.write(space, 0, tail);
        }
        self.write(SPACE_HEAP, 0, rest);
        self.state = *state;
    }

    /// Completes `outcome` with what is known of every job.
    pub(super) fn end(&mut self, batch: &Batch, mut outcome: Outcome) -> Outcome {
        (outcome.index, outcome.position) = (self.index, self.position);
        outcome.seconds = self.seconds;
        // How far past its limit a lane ran depends on its slices, so none of that may show.
        outcome.fuel = (self.lane.fuel.max(0) as u64).min(batch.fuel.unwrap_or(u64::MAX));
        outcome.memory_limit_hit =
            self.lane.flags & abi::FLAG_GROWTH_REFUSED != 0 && outcome.status != Status::OutOfFuel;
        self.wasi.take_output(&mut outcome);
        outcome
    }
}

/// The `sp` of an outermost call.
pub(super) fn first_frame(program: &Program) -> u32 {
    (program.initial_bytes()[SPACE_STACK as usize] / SLOT) as u32
}

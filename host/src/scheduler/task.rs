//! A job while it runs: a series of calls on one instance.
//!
//! The host holds its continuation, and its memory is on the device. A lane runs once it has no
//! orders left.

use super::call_log::CallLog;
use super::host_call::Fetching;
use super::orders::Orders;
use super::profiler::{Cut, Sample};
use super::snapshot::Leaving;
use super::unwind::Unwinding;
use crate::outcome::{Status, Trap};
use crate::verify::Tape;
use crate::wasi::Context;
use crate::{Access, Batch, Outcome};
use gpuwasm_cl::abi::{self, Lane, PAGE_BYTES, SLOT_BYTES, SPACE_HEAP, SPACE_STACK};
use gpuwasm_compiler::{Program, slots};
use std::time::Instant;

/// Those that say what a job has done.
const LASTING_FLAGS: u32 =
    abi::FLAG_GROWTH_REFUSED | abi::FLAG_ASKED_ENVIRONMENT | abi::FLAG_ASKED_INDEX | abi::FLAG_ASKED_COUNT;

pub(super) const SLOT: u64 = SLOT_BYTES as u64;

pub(crate) struct Call {
    pub function: u32,
    /// As slots.
    pub args: Vec<u64>,
    pub wants_results: bool,
}

impl Call {
    pub fn plain(function: u32) -> Self {
        Self { function, args: Vec::new(), wants_results: false }
    }
}

pub(super) enum State {
    /// In a call to this function.
    Calling(u32),
    /// Reading the memory that a host function is likely to ask for.
    Fetching(Box<Fetching>),
    Leaving(Box<Leaving>),
    /// It has failed, and its stack is being read.
    Unwinding(Box<Unwinding>),
    /// An instance that has orders and no call. It has an outcome once they are done.
    Starting,
    /// A warm instance between calls.
    Idle,
}

/// A hypercall that cannot finish yet.
pub(super) struct Parked {
    pub request: Vec<u8>,
    pub since: Instant,
    /// How far its wait has been added to its seconds, if it counts.
    pub counted: Option<Instant>,
    pub until: Option<Instant>,
    /// Whether anything but time can end its wait.
    pub listens: bool,
    /// If it is a barrier, the round of its block that it waits for.
    pub round: Option<u64>,
}

/// What a job would like in its next launch.
#[derive(Clone, Copy, Default)]
pub(super) struct Appetite {
    pub work: u32,
    /// Bytes of outbox and of stdin. `None` is what is usual.
    pub window: Option<u64>,
    pub stdin: Option<u64>,
}

pub(crate) struct Task {
    pub index: u64,
    /// How many jobs were given before it.
    pub(super) position: u64,
    pub(super) wasi: Context,
    pub(super) lane: Lane,
    pub(super) state: State,
    pub(super) parked: Option<Box<Parked>>,
    /// The calls still to make, last first.
    calls: Vec<Call>,
    pub(super) orders: Orders,
    /// What has come so far of its reads, or of its request.
    pub(super) inbound: Vec<u8>,
    /// By space, the capacity that its lane must have.
    pub(super) needs: [u64; 3],
    /// Whether a pool has run dry for it, so that it needs a heap of its own.
    pub(super) needs_flat: bool,
    /// Whether it has run in a kernel that does not mark what it writes.
    pub(super) unmarked: bool,
    pub(super) seconds: f64,
    /// The fuel of a warm instance's earlier calls.
    pub(super) earlier_fuel: u64,
    pub(super) appetite: Appetite,
    /// Launches in a row in which its warp gave it no turn.
    pub(super) passed_over: u32,
    /// Whether a launch has touched it since it was last serviced.
    pub(super) is_due: bool,
    /// Under a profile: how its last slice was cut short, and a sample that is on its way.
    pub(super) cut: Option<Cut>,
    pub(super) sample: Option<Box<Sample>>,
    pub(super) call_log: Option<Box<CallLog>>,
    /// Under [`Batch::verify`], its hypercalls and their replies.
    pub tape: Option<Box<Tape>>,
}

/// By space, what a lane must have for a new instance and the frame of a call to it.
pub(super) fn first_needs(program: &Program) -> [u64; 3] {
    let mut needs = program.initial_bytes();
    needs[SPACE_STACK as usize] += u64::from(program.largest_link() + 1) * SLOT;
    needs
}

impl Task {
    /// Starts the first of its calls, or gives the outcome of a job that ends without one.
    pub fn begin(
        batch: &Batch,
        (index, position): (u64, u64),
        mut calls: impl DoubleEndedIterator<Item = Call>,
        wasi: Context,
    ) -> super::Arrival {
        let (program, first) = (batch.program(), calls.next());
        let needs = first_needs(program);
        let mut task = Box::new(Self {
            index,
            position,
            wasi,
            lane: Lane {
                pages: (needs[SPACE_HEAP as usize] / u64::from(PAGE_BYTES)) as u32,
                ..Lane::default()
            },
            state: State::Starting,
            parked: None,
            calls: calls.rev().collect(),
            orders: Orders::default(),
            inbound: Vec::new(),
            needs,
            needs_flat: false,
            unmarked: false,
            seconds: 0.0,
            earlier_fuel: 0,
            appetite: Appetite::default(),
            passed_over: 0,
            is_due: false,
            cut: None,
            sample: None,
            call_log: batch.inspection.call_log.as_ref().map(|_| Box::default()),
            tape: None,
        });
        if let Some(code) = program.instantiation_trap() {
            let trap = Trap { kind: code.message(), address: None, frames: Vec::new() };
            return Err(Box::new(task.end(batch, Outcome::trapped(trap))));
        }
        first.into_iter().for_each(|call| task.call(program, call));
        Ok(task)
    }

    /// Starts the next of its calls, and says whether there was one.
    pub(super) fn next_call(&mut self, program: &Program) -> bool {
        self.calls.pop().map(|call| self.call(program, call)).is_some()
    }

    fn call(&mut self, program: &Program, call: Call) {
        let signature = program.signature(call.function);
        let mut frame = call.args;
        frame.resize(signature.link_slot().into(), 0);
        frame.push(abi::frame_link(0, 0));
        (self.lane.pc, self.lane.sp) = (program.entry(call.function), program.first_frame());
        self.lane.result_slots =
            if call.wants_results { slots(&signature.results).count() as u32 } else { 0 };
        self.write_slots(&frame);
        self.state = State::Calling(call.function);
    }

    /// Starts a call on a warm instance, which has limits and an outcome of its own.
    pub fn call_again(&mut self, program: &Program, call: Call) {
        self.rest();
        self.call(program, call);
    }

    /// Forgets how a warm instance's last call ended.
    fn rest(&mut self) {
        self.earlier_fuel += self.fuel();
        (self.lane, self.seconds) = (Lane { pages: self.lane.pages, ..Lane::default() }, 0.0);
        self.inbound.clear();
        self.calls.clear();
    }

    /// What its lane's record carries from one launch to the next.
    pub(super) fn continuation(&self) -> Lane {
        let lane = &self.lane;
        Lane {
            fuel: lane.fuel,
            interpreted: lane.interpreted,
            request_bytes: lane.request_bytes,
            request_posted: lane.request_posted,
            flags: lane.flags & LASTING_FLAGS,
            pc: lane.pc,
            sp: lane.sp,
            // A call that is still to be serviced is known by this.
            hypercall_num: if self.is_calling() { abi::HYPERCALL_NONE } else { lane.hypercall_num },
            pages: lane.pages,
            progress: lane.progress,
            result_slots: lane.result_slots,
            ..Lane::default()
        }
    }

    pub fn heap_bytes(&self) -> u64 {
        u64::from(self.lane.pages) * u64::from(PAGE_BYTES)
    }

    pub(super) fn fuel(&self) -> u64 {
        self.lane.fuel.max(0) as u64
    }

    pub(super) fn has_work(&self) -> bool {
        !self.orders.is_empty() || self.is_calling()
    }

    pub(super) fn is_calling(&self) -> bool {
        matches!(self.state, State::Calling(_)) && self.parked.is_none()
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving(_))
    }

    /// Whether the device must answer none of its calls.
    pub(super) fn shows_every_call(&self) -> bool {
        self.tape.is_some() || self.call_log.is_some()
    }

    /// Whether it waits for something other than the device.
    pub(super) fn is_resting(&self) -> bool {
        self.parked.is_some() || matches!(self.state, State::Idle)
    }

    /// Writes to the start of the innermost frame.
    pub(super) fn write_slots(&mut self, values: &[u64]) {
        self.orders.write(SPACE_STACK, u64::from(self.lane.sp) * SLOT, bytemuck::cast_slice(values).to_vec());
    }

    pub fn write(&mut self, address: u64, data: Vec<u8>) {
        self.tape.iter_mut().for_each(|tape| tape.write(address, &data));
        self.orders.write(SPACE_HEAP, address, data);
    }

    /// Has a warm instance read a range of a space, for [`Task::take_read`].
    pub fn read(&mut self, space: u32, address: u64, bytes: u64) {
        self.rest();
        self.orders.read(space, address, bytes);
        self.state = State::Starting;
    }

    pub fn take_read(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.inbound)
    }

    /// Ends it now. One that has failed already keeps its failure.
    pub(super) fn cancel(&mut self, batch: &Batch) -> Outcome {
        let outcome = match std::mem::replace(&mut self.state, State::Idle) {
            State::Unwinding(unwinding) => unwinding.cut_short(batch),
            _ => Outcome::limit(Status::Cancelled),
        };
        self.end(batch, outcome)
    }

    /// Completes `outcome` with what is known of every job.
    pub(super) fn end(&mut self, batch: &Batch, mut outcome: Outcome) -> Outcome {
        (outcome.index, outcome.position, outcome.seconds) = (self.index, self.position, self.seconds);
        // How far past its limit a lane ran depends on its slices, so none of that may show.
        outcome.fuel = self.fuel().min(batch.fuel.unwrap_or(u64::MAX));
        outcome.memory_limit_hit =
            self.lane.flags & abi::FLAG_GROWTH_REFUSED != 0 && outcome.status != Status::OutOfFuel;
        self.wasi.take_output(&mut outcome);
        self.report_accesses(batch);
        outcome.tape = self.tape.take();
        (self.state, self.parked) = (State::Idle, None);
        outcome
    }

    fn report_accesses(&self, batch: &Batch) {
        let Some(observe) = &batch.wasi.on_access else { return };
        let flags = [
            (abi::FLAG_ASKED_ENVIRONMENT, Access::Environment),
            (abi::FLAG_ASKED_INDEX, Access::Index),
            (abi::FLAG_ASKED_COUNT, Access::Count),
        ];
        let asked =
            flags.into_iter().filter(|(flag, _)| self.lane.flags & flag != 0).map(|(_, access)| access);
        // The job has ended, so there is nothing left to refuse.
        asked.chain(self.wasi.shared_stdin_read()).for_each(|access| _ = observe(self.index, access));
    }
}

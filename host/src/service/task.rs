//! A job while it runs: a series of calls on one instance.
//!
//! Its memory is on the device. So is its continuation while it runs; the task has the copy that its lane
//! last reported. The host changes a task only just after such a report, and the lane then gets a command.

use super::call_log::CallLog;
use super::fork::Origin;
use super::host_call::Fetching;
use super::instance::SavedInstance;
use super::large_call::LargeCall;
use super::snapshot::Leaving;
use super::start::Start;
use super::tape::Tape;
use super::transfers::{Bytes, Transfers};
use super::unwind::{StackSample, Unwinding};
use crate::memory::{Charge, HostMemory, UNCOUNTED_BYTES};
use crate::model::{Access, Outcome, Status};
use crate::policy::LaunchHints;
use crate::spec::RunSpec;
use crate::wasi::{Context, SpilledOutput};
use gpuwasm_cl::abi::{self, Lane, PAGE_BYTES, SLOT_BYTES, SPACE_HEAP, SPACE_STACK};
use gpuwasm_compiler::{Image, Program, slots};
use std::time::Instant;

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
    /// An instance that has transfers and no call. It has an outcome once they are done.
    Starting,
    /// A shared start that has stopped, in a call to this function or between two calls.
    AtFork(Option<u32>),
    /// A warm instance between calls.
    Idle,
}

/// A hypercall that cannot finish yet.
pub(crate) struct Parked {
    pub(super) request: Vec<u8>,
    pub since: Instant,
    /// How far its wait has been added to its seconds, if it counts.
    pub counted: Option<Instant>,
    pub until: Option<Instant>,
    /// Whether anything but time can end its wait.
    pub listens: bool,
    /// If it is a barrier, the round of its block that it waits for.
    pub(super) round: Option<u64>,
}

/// What a lane has been sent of its job's stdin, and has not read yet.
#[derive(Clone, Copy)]
pub(crate) struct SentStdin {
    pub bytes: u32,
    /// Whether stdin ends after them.
    pub is_all: bool,
}

/// What the host knows of a job's lane.
#[derive(Default)]
pub(crate) struct OnLane {
    /// Whether the lane has been given its transfers of set-up.
    pub is_set_up: bool,
    /// Whether it goes on running with no further command.
    pub is_running: bool,
    /// `None` if its next command must bring its input.
    pub stdin: Option<SentStdin>,
    /// What its last command took of the task's transfers: how many whole ones, and how many bytes of the next.
    pub sent_transfers: (u32, u32),
    /// Its group's clock when `Task::seconds` was last brought up to date.
    pub group_clock: f64,
}

/// What a job has left besides its outcome. Few have any.
#[derive(Default)]
pub(crate) struct Attachments {
    pub tape: Option<Box<Tape>>,
    /// If there is one, the outcome's own stdout and stderr are empty.
    pub output: Option<Box<SpilledOutput>>,
}

impl Attachments {
    /// Reads the job's output into its outcome.
    pub fn complete(self, mut outcome: Outcome) -> Outcome {
        if let Some(output) = self.output {
            output.load_into(&mut outcome);
        }
        outcome
    }
}

pub(crate) struct Task {
    pub index: u64,
    /// How many jobs were given before it.
    pub position: u64,
    pub wasi: Context,
    /// Its lane's last report, with any changes that the host has made since.
    pub lane: Lane,
    pub on_lane: OnLane,
    pub(super) state: State,
    pub parked: Option<Box<Parked>>,
    /// The calls still to make, last first.
    pub(super) calls: Vec<Call>,
    pub transfers: Transfers,
    /// What has come so far of its reads, or of its request.
    pub inbound: Vec<u8>,
    /// Why it cannot go on, if that was found while its mailbox was packed or unpacked.
    pub failure: Option<anyhow::Error>,
    /// By space, the capacity that its lane must have.
    pub needs: [u64; 3],
    /// The size of its image's heap. It may be above that of its own.
    image_pages: u32,
    /// See [`Program::hidden_pages`].
    first_hidden_pages: u32,
    /// Whether a pool has run out for it, so that it needs a heap of its own.
    pub needs_flat: bool,
    pub seconds: f64,
    /// How many of its calls the host has serviced.
    pub hypercalls: u64,
    /// The fuel of a warm instance's earlier calls.
    pub(super) earlier_fuel: u64,
    /// The part of its fuel that a shared start has run for it.
    pub shared_fuel: u64,
    /// Its fuel when it first read stdin, and when its last call began. Each is 0 until then.
    pub fuel_at_stdin: u64,
    pub fuel_after_initialize: u64,
    pub hints: LaunchHints,
    /// For the memory that it holds and that cannot go to disk.
    charge: Charge,
    pub(super) large_call: Option<Box<LargeCall>>,
    spilled_output: Option<Box<SpilledOutput>>,
    /// Under a profile, a sample that is on its way.
    pub sample: Option<Box<StackSample>>,
    pub call_log: Option<Box<CallLog>>,
    /// Under [`crate::Batch::verify`], its hypercalls and their replies.
    pub(super) tape: Option<Box<Tape>>,
    /// If it is a shared start.
    pub(super) start: Option<Box<Start>>,
    /// If it is a warm instance.
    pub(super) saved: Option<Box<SavedInstance>>,
}

impl Task {
    /// A new instance of the module, with no call yet.
    pub(super) fn new(
        spec: &RunSpec,
        (index, position): (u64, u64),
        origin: &Origin,
        wasi: Context,
    ) -> Box<Self> {
        Box::new(Self {
            index,
            position,
            wasi,
            lane: Lane { pages: pages_of(spec.program().image()), ..Lane::default() },
            on_lane: OnLane::default(),
            state: State::Starting,
            parked: None,
            calls: Vec::new(),
            transfers: Transfers::default(),
            inbound: Vec::new(),
            failure: None,
            needs: origin.needs,
            image_pages: pages_of(&origin.image),
            first_hidden_pages: spec.program().hidden_pages().unwrap_or(0),
            needs_flat: false,
            seconds: 0.0,
            hypercalls: 0,
            earlier_fuel: 0,
            shared_fuel: 0,
            fuel_at_stdin: 0,
            fuel_after_initialize: 0,
            hints: LaunchHints::default(),
            charge: Charge::default(),
            large_call: None,
            spilled_output: None,
            sample: None,
            call_log: spec.inspection.call_log.as_ref().map(|_| Box::default()),
            tape: None,
            start: None,
            saved: None,
        })
    }

    /// Gives it its calls, and starts the first unless it is in the middle of an earlier one.
    pub(super) fn begin(&mut self, program: &Program, mut calls: impl DoubleEndedIterator<Item = Call>) {
        if matches!(self.state, State::Starting)
            && let Some(call) = calls.next()
        {
            self.call(program, call);
        }
        self.calls = calls.rev().collect();
    }

    /// Starts the next of its calls, and says whether there was one.
    pub(super) fn next_call(&mut self, program: &Program) -> bool {
        self.calls.pop().map(|call| self.call(program, call)).is_some()
    }

    fn call(&mut self, program: &Program, call: Call) {
        let signature = program.signature(call.function);
        let mut frame = Bytes::from_slice(bytemuck::cast_slice(&call.args));
        frame.resize(usize::from(signature.link_slot()) * SLOT as usize, 0);
        frame.extend_from_slice(&abi::frame_link(0, 0).to_le_bytes());
        (self.lane.pc, self.lane.sp) = (program.entry(call.function), program.first_frame());
        self.lane.result_slots =
            if call.wants_results { slots(&signature.results).count() as u32 } else { 0 };
        self.transfers.write(SPACE_STACK, u64::from(self.lane.sp) * SLOT, frame);
        self.state = State::Calling(call.function);
    }

    /// Starts a call on a warm instance, which has limits and an outcome of its own.
    pub fn call_again(&mut self, program: &Program, call: Call) {
        self.forget_last_call();
        self.call(program, call);
    }

    pub(super) fn forget_last_call(&mut self) {
        self.earlier_fuel += self.fuel();
        (self.shared_fuel, self.fuel_at_stdin, self.fuel_after_initialize) = (0, 0, 0);
        self.wasi.stop_polling();
        let (pages, flags) = (self.lane.pages, self.lane.flags & abi::FLAG_UNMARKED);
        (self.lane, self.seconds) =
            (Lane { pages, hidden_pages: self.lane.hidden_pages, flags, ..Lane::default() }, 0.0);
        self.inbound.clear();
        self.calls.clear();
    }

    pub fn heap_bytes(&self) -> u64 {
        u64::from(self.lane.pages) * u64::from(PAGE_BYTES)
    }

    /// The size of the memory that WASI, host functions and a harness see, which starts the heap.
    pub fn memory_bytes(&self) -> u64 {
        self.heap_bytes()
            - (u64::from(self.first_hidden_pages) + self.lane.hidden_pages) * u64::from(PAGE_BYTES)
    }

    pub(super) fn set_image(&mut self, image: &Image) {
        self.image_pages = pages_of(image);
    }

    /// Beyond this many pages, its lane's heap is all zeroes and has no marks.
    pub fn used_pages(&self) -> u32 {
        self.lane.pages.max(self.image_pages)
    }

    pub fn fuel(&self) -> u64 {
        self.lane.fuel.max(0) as u64
    }

    /// Whether its lane has anything to do.
    pub fn has_work(&self) -> bool {
        !self.transfers.is_empty() || self.is_calling() || self.is_held() || !self.on_lane.is_set_up
    }

    /// Whether its lane should execute, once its transfers are done.
    pub fn is_calling(&self) -> bool {
        matches!(self.state, State::Calling(_)) && self.parked.is_none() && !self.is_held()
    }

    /// Whether its call waits for host memory.
    pub(super) fn is_held(&self) -> bool {
        matches!(self.large_call.as_deref(), Some(LargeCall::Waiting(_)))
    }

    /// Whether its lane needs nothing of the host to go on.
    pub fn keeps_running(&self) -> bool {
        self.on_lane.is_running && self.is_calling() && self.transfers.is_empty()
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving(_))
    }

    /// Whether the device must answer none of its calls.
    pub fn shows_every_call(&self) -> bool {
        self.tape.is_some() || self.call_log.is_some()
    }

    /// Whether it waits for something other than the device.
    pub fn is_resting(&self) -> bool {
        self.parked.is_some() || matches!(self.state, State::Idle | State::AtFork(_))
    }

    /// Writes to the start of the innermost frame.
    pub(super) fn write_slots(&mut self, values: &[u64]) {
        let address = u64::from(self.lane.sp) * SLOT;
        self.transfers.write(SPACE_STACK, address, Bytes::from_slice(bytemuck::cast_slice(values)));
    }

    pub fn write(&mut self, address: u64, data: Vec<u8>) {
        if let Some(tape) = &mut self.tape {
            tape.write(address, &data);
        }
        self.transfers.write(SPACE_HEAP, address, Bytes::from_vec(data));
    }

    /// Has a warm instance read a range of a space, for [`Task::take_read`].
    pub fn read(&mut self, space: u32, address: u64, bytes: u64) {
        self.forget_last_call();
        self.transfers.read(space, address, bytes);
        self.load();
    }

    /// Has a warm instance get a lane and do its transfers.
    pub(super) fn load(&mut self) {
        self.state = State::Starting;
    }

    pub fn take_read(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.inbound)
    }

    /// The memory that it holds and that cannot go to disk.
    fn input_bytes(&self) -> u64 {
        let tape = self.tape.as_ref().map_or(0, |tape| tape.bytes);
        self.wasi.input_bytes() + self.transfers.own_bytes() + (self.inbound.capacity() + tape) as u64
    }

    /// Brings the count of that memory up to date.
    pub fn update_charge(&mut self, memory: &HostMemory) {
        let bytes = self.input_bytes();
        self.charge.set(&memory.inputs, if bytes > UNCOUNTED_BYTES { bytes } else { 0 });
    }

    /// All that the host keeps for it, in memory or on disk: its snapshot, its input and its output.
    pub fn held_bytes(&self) -> u64 {
        self.transfers.written_bytes() + self.wasi.input_bytes() + self.wasi.output_bytes()
    }

    /// Ends it now. One that has failed already keeps its failure.
    pub fn cancel(&mut self, spec: &RunSpec) -> Outcome {
        let outcome = match std::mem::replace(&mut self.state, State::Idle) {
            State::Unwinding(unwinding) => unwinding.cut_short(spec),
            _ => Outcome::limit(Status::Cancelled),
        };
        self.end(spec, outcome)
    }

    /// Completes `outcome` with what is known of every job. [`Task::take_attachments`] must follow.
    pub fn end(&mut self, spec: &RunSpec, mut outcome: Outcome) -> Outcome {
        (outcome.index, outcome.position, outcome.seconds) = (self.index, self.position, self.seconds);
        // How far past its limit a lane ran depends on its slices, so none of that may show.
        outcome.fuel = self.fuel().min(spec.fuel.unwrap_or(u64::MAX));
        outcome.memory_limit_hit =
            self.lane.flags & abi::FLAG_GROWTH_REFUSED != 0 && outcome.status != Status::OutOfFuel;
        self.spilled_output = self.wasi.take_output(&mut outcome);
        self.report_accesses(spec);
        self.large_call = None;
        (self.state, self.parked, self.on_lane.is_running) = (State::Idle, None, false);
        outcome
    }

    pub fn take_attachments(&mut self) -> Option<Attachments> {
        let (tape, output) = (self.tape.take(), self.spilled_output.take());
        (tape.is_some() || output.is_some()).then_some(Attachments { tape, output })
    }

    fn report_accesses(&self, spec: &RunSpec) {
        let Some(observe) = &spec.wasi.on_access else { return };
        let flags = [
            (abi::FLAG_ASKED_ENVIRONMENT, Access::Environment),
            (abi::FLAG_ASKED_INDEX, Access::Index),
            (abi::FLAG_ASKED_COUNT, Access::Count),
        ];
        let asked =
            flags.into_iter().filter(|(flag, _)| self.lane.flags & flag != 0).map(|(_, access)| access);
        for access in asked.chain(self.wasi.shared_stdin_read()) {
            // The job has ended, so there is nothing left to refuse.
            _ = observe(self.index, access);
        }
    }
}

fn pages_of(image: &Image) -> u32 {
    (image.bytes()[SPACE_HEAP as usize] / u64::from(PAGE_BYTES)) as u32
}

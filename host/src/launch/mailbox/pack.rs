//! Writes the commands of some lanes, with their transfers and their input.
//!
//! Each thread packs a [`Part`] with offsets of its own. The parts are then laid end to end.

use super::words::Words;
use crate::launch::group::LaunchParams;
use crate::launch::lane_table::Slot;
use crate::policy::{LaunchHints, Shape};
use crate::service::{PendingTransfer, SentStdin, Task, Transfers};
use anyhow::Result;
use gpuwasm_cl::abi::{
    self, BLOCK_BYTES, Command, Input, LOG_UNIT_BYTES, NOT_SENT, SPACE_HEAP, Strings, Transfer, WORK_PER_BYTE,
};
use smallvec::SmallVec;
use std::time::Instant;

/// The flags that say what a job has done. Each command sets the others anew.
const LASTING_FLAGS: u32 = abi::FLAG_GROWTH_REFUSED
    | abi::FLAG_ASKED_ENVIRONMENT
    | abi::FLAG_ASKED_INDEX
    | abi::FLAG_ASKED_COUNT
    | abi::FLAG_UNMARKED;
/// Going through the map of this many bytes of heap is as much work as moving one.
const BYTES_PER_MAPPED_BYTE: u64 = 128;
/// Programs look at their arguments and environment early, so longer ones are sent only at first.
const SHORT_STRINGS_BYTES: u64 = 256;
const EARLY_FUEL: u64 = 1 << 20;

/// The commands of some lanes, and what they refer to.
#[derive(Default)]
pub(in crate::launch) struct Part {
    pub(super) commands: Vec<Command>,
    /// For the mailbox, and for the input buffer.
    pub(super) data: Words,
    pub(super) inputs: Words,
    /// The room in the log that its transfers need.
    pub(super) read_bytes: u64,
    /// Whether `data_init` has work to do.
    pub(super) initialises: bool,
}

/// What one command may take.
#[derive(Clone, Copy)]
pub(in crate::launch) struct Allowance {
    /// Its transfers are as much work as moving this many bytes, at most. It is a whole number of blocks.
    moved_bytes: u64,
    /// Bytes that it may send.
    sent_bytes: u64,
}

impl Allowance {
    /// For a lane with this slice, where the log's entries have up to `max_entry_bytes`.
    pub fn new(slice: u32, max_entry_bytes: u64, sent_bytes: u64) -> Self {
        let block = u64::from(BLOCK_BYTES);
        Self {
            moved_bytes: u64::from(slice / WORK_PER_BYTE).clamp(block, max_entry_bytes) / block * block,
            sent_bytes,
        }
    }
}

pub(in crate::launch) struct Packer<'a> {
    pub params: &'a LaunchParams<'a>,
    pub shape: &'a Shape,
    pub part: Part,
    started: Instant,
}

impl<'a> Packer<'a> {
    pub fn new(params: &'a LaunchParams<'a>, shape: &'a Shape, lanes: usize) -> Self {
        Self {
            params,
            shape,
            part: Part { commands: Vec::with_capacity(lanes), ..Part::default() },
            started: Instant::now(),
        }
    }

    /// Adds the command for a lane's task. `group_clock` is the time that its group has run.
    pub fn add_task(&mut self, slot: &mut Slot, mut allowance: Allowance, group_clock: f64) {
        let Some(task) = slot.task.as_deref_mut() else { return };
        if !std::mem::replace(&mut task.on_lane.is_set_up, true) {
            task.transfers.set_up(self.params.image, slot.dirty);
            task.wasi.start_clock(self.started);
        }
        let lane = &task.lane;
        let mut command = Command {
            fuel: lane.fuel,
            interpreted: lane.interpreted,
            request_posted: lane.request_posted,
            flags: lane.flags & LASTING_FLAGS,
            pc: lane.pc,
            sp: lane.sp,
            // The report gives it back. A call that is still to be serviced is known by it.
            hypercall_num: if task.is_calling() { abi::HYPERCALL_NONE } else { lane.hypercall_num },
            pages: lane.pages,
            hidden_pages: lane.hidden_pages,
            progress: lane.progress,
            result_slots: lane.result_slots,
            input: NOT_SENT,
            ..Command::default()
        };
        let sent = self.add_transfers(&task.transfers, &mut allowance, &mut command);
        task.on_lane.sent_transfers = sent.unwrap_or_else(|error| {
            task.failure = Some(error);
            (0, 0)
        });
        let has_sent_all =
            task.on_lane.sent_transfers.0 as usize == task.transfers.len() && task.failure.is_none();
        (task.on_lane.is_running, task.on_lane.group_clock) =
            (has_sent_all && task.is_calling(), group_clock);
        if !has_sent_all {
            command.flags |= abi::FLAG_LOADING;
        } else if task.is_calling() {
            command.flags |= if task.call_log.is_some() { abi::FLAG_TRACED } else { 0 };
            self.add_replies(task, allowance, &mut command);
        }
        self.part.commands.push(command);
    }

    /// Adds a command that only carries out transfers, all of which must fit the allowance.
    pub fn add_transfers_only(&mut self, transfers: &Transfers, mut allowance: Allowance) -> Result<()> {
        let mut command = Command { input: NOT_SENT, ..Command::default() };
        self.add_transfers(transfers, &mut allowance, &mut command)?;
        self.part.commands.push(command);
        Ok(())
    }

    /// Adds as many of the first transfers as the allowance covers, and takes what they send off it.
    /// Gives how many were added whole, and how many bytes of the next.
    fn add_transfers(
        &mut self,
        transfers: &Transfers,
        allowance: &mut Allowance,
        command: &mut Command,
    ) -> Result<(u32, u32)> {
        let (mut records, mut sent) = (SmallVec::<[Transfer; 8]>::new(), (0, 0));
        let mut moved_room = allowance.moved_bytes;
        for transfer in transfers.iter() {
            let Some(sent_room) = allowance.sent_bytes.checked_sub(size_of::<Transfer>() as u64) else {
                break;
            };
            let (left, bytes_per_moved) =
                (transfer.bytes - transfer.done, self.bytes_per_moved_byte(transfer));
            // A cut keeps the next part aligned.
            let (room, alignment) = match transfer.kind {
                abi::TRANSFER_WRITE => (moved_room.min(sent_room), 8),
                abi::TRANSFER_READ => (moved_room, 8),
                _ => (moved_room * bytes_per_moved, u64::from(BLOCK_BYTES)),
            };
            let bytes = if left <= room { left } else { room / alignment * alignment };
            if bytes > 0 {
                records.push(self.record(transfer, bytes, allowance.moved_bytes)?);
                allowance.sent_bytes =
                    sent_room - if transfer.kind == abi::TRANSFER_WRITE { bytes } else { 0 };
            }
            if bytes < left {
                sent.1 = bytes as u32;
                break;
            }
            (moved_room, sent.0) = (moved_room - bytes / bytes_per_moved, sent.0 + 1);
        }
        (command.transfers, command.transfer_count) = (self.part.data.append(&records), records.len() as u32);
        Ok(sent)
    }

    fn bytes_per_moved_byte(&self, transfer: &PendingTransfer) -> u64 {
        let is_paged_heap = self.shape.target.paged && transfer.space == SPACE_HEAP;
        match transfer.kind {
            abi::TRANSFER_RESET | abi::TRANSFER_SURVEY => BYTES_PER_MAPPED_BYTE,
            abi::TRANSFER_INIT | abi::TRANSFER_RESTORE if is_paged_heap => BYTES_PER_MAPPED_BYTE,
            _ => 1,
        }
    }

    /// The record for the next `bytes` of a transfer.
    fn record(&mut self, transfer: &PendingTransfer, bytes: u64, moved_bytes: u64) -> Result<Transfer> {
        let (kind, space, address) = (transfer.kind, transfer.space, transfer.address + transfer.done);
        assert!(address + bytes <= self.shape.capacity[space as usize], "a transfer stays in its lane");
        self.part.initialises |= kind == abi::TRANSFER_INIT;
        let logged_bytes = match kind {
            abi::TRANSFER_READ => Some(bytes),
            abi::TRANSFER_SURVEY => Some(bytes / u64::from(BLOCK_BYTES)),
            _ => None,
        };
        self.part.read_bytes += logged_bytes.map_or(0, |bytes| bytes + 2 * u64::from(LOG_UNIT_BYTES));
        let data = match kind {
            abi::TRANSFER_WRITE => {
                self.part.data.share_filled(bytes as usize, |room| transfer.read_data(transfer.done, room))?
            }
            _ => moved_bytes as u32 * WORK_PER_BYTE,
        };
        Ok(Transfer { kind, space, address: address as u32, bytes: bytes as u32, data, padding: 0 })
    }

    /// Lets a lane answer its plain WASI calls by itself.
    fn add_replies(&mut self, task: &mut Task, allowance: Allowance, command: &mut Command) {
        let Some(replies) = self.params.replies.filter(|_| !task.shows_every_call()) else { return };
        command.flags |= abi::FLAG_ANSWERS_STRINGS;
        if task.wasi.stdio_is_plain() {
            command.flags |= abi::FLAG_ANSWERS_STDIO;
            command.output_room = task.wasi.output_room().try_into().unwrap_or(u32::MAX);
            command.fixed_reply_count = replies.count_for(&task.wasi);
        }
        if task.wasi.take_stdin_was_read() || task.on_lane.stdin.is_none() {
            command.input = self.add_input(task, allowance);
        }
    }

    /// Gives the offset of the [`Input`] record.
    fn add_input(&mut self, task: &mut Task, allowance: Allowance) -> u32 {
        let (inputs, mut room) = (&mut self.part.inputs, allowance.sent_bytes);
        let most = if task.fuel().saturating_sub(task.shared_fuel) < EARLY_FUEL {
            allowance.moved_bytes
        } else {
            SHORT_STRINGS_BYTES
        };
        let [args, env] = [task.wasi.args(), task.wasi.env()].map(|(count, bytes)| {
            if bytes.len() as u64 > most.min(room) {
                return Strings { at: NOT_SENT, ..Strings::default() };
            }
            room -= bytes.len() as u64;
            Strings { at: inputs.share(bytes), count, bytes: bytes.len() as u32 }
        });
        let memory = self.params.memory;
        let has_memory = task.hints.stdin_bytes <= LaunchHints::default().stdin_bytes
            || memory.inputs.used() < memory.shares.inputs;
        let wanted =
            u64::from(if has_memory { task.hints } else { LaunchHints::default() }.stdin_bytes).min(room);
        let is_plain = task.wasi.stdio_is_plain();
        let (stdin, is_all) =
            if is_plain { task.wasi.stdin_ahead(wanted as usize) } else { (&[][..], false) };
        let (stdin_at, stdin_bytes) = (inputs.share(stdin), stdin.len() as u32);
        task.on_lane.stdin = Some(SentStdin { bytes: stdin_bytes, is_all });
        self.part.data.append(&[Input {
            args,
            env,
            stdin_at,
            stdin_bytes,
            stdin_ends: is_all.into(),
            padding: 0,
        }])
    }
}

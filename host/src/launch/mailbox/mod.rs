//! The two buffers through which a launch talks to the host.
//!
//! ```text
//! mailbox  | Launch | warps | commands | transfers, data | counters | reports ... | log ... |
//!          |<------------------ goes to the device ------------------>|
//!                                                         |<- the used parts come back ->|
//! inputs   | fixed replies | one launch's input | the next launch's | ...
//! ```
//!
//! The mailbox is written anew for each launch. The input buffer is only appended to, so that a lane can
//! read its arguments and stdin over many launches. When it is full it is reused from its start, in a new
//! *epoch*. A lane whose input is of an older epoch asks the host, and gets it again.

mod pack;
mod unpack;
mod words;

pub(super) use pack::{Allowance, Packer, Part};
pub(crate) use unpack::LaunchReport;
pub(super) use unpack::{Received, Unpacker};

use super::group::LaunchParams;
use super::storage::Storage;
use super::{Phase, ServicePool};
use crate::device::{BufferCopy, FAILED, Handle, Launch, Queue};
use crate::policy::MailboxLimits;
use crate::tiering::{DeviceContext, Loaded};
use anyhow::{Context, Result};
use bytemuck::{bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use gpuwasm_cl::abi::{self, Command, Counters, LOG_UNIT_BYTES, Lane, SLOT_BYTES, SPACE_STACK, WarpEntry};
use gpuwasm_cl::hypercall::Wasi;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// A queue whose staging memory is larger is not kept for the next run.
const MAX_KEPT_STAGING_BYTES: usize = 64 << 20;
/// Where there is no bus, this much of the log comes back with the counters, besides twice what the last launch used.
const LOG_BYTES_AHEAD: usize = 4 << 10;

/// A buffer on the device that is replaced when it is too small.
#[derive(Default)]
struct Buffer(Option<(Handle, u64)>);

impl Buffer {
    fn bytes(&self) -> u64 {
        self.0.as_ref().map_or(0, |&(_, bytes)| bytes)
    }

    fn handle(&self) -> Handle {
        self.0.as_ref().expect("it is allocated before its first launch").0.clone()
    }

    fn replace(&mut self, context: &DeviceContext, bytes: u64) -> Result<()> {
        self.0 = None;
        self.0 = Some((context.device.allocate(bytes, false)?, bytes));
        Ok(())
    }
}

/// Where the parts of one launch's mailbox lie.
pub(super) struct MailboxLayout {
    header: abi::Launch,
    /// The end of what came back with the launch.
    downloaded: usize,
}

/// What a launch takes to the device.
pub(super) struct Contents {
    pub entries: Vec<WarpEntry>,
    pub parts: Vec<Part>,
    pub max_entry_bytes: u64,
    /// How many lanes count their calls.
    pub counting_lanes: u32,
    pub time_limit: Option<Duration>,
}

pub(super) struct Mailbox {
    /// `Some` until it is dropped. It is first, so that a running launch ends before its buffers go.
    queue: Option<Box<dyn Queue>>,
    context: Arc<DeviceContext>,
    pub limits: MailboxLimits,
    buffer: Buffer,
    inputs: Buffer,
    /// How much of `inputs` has been used in this epoch.
    input_end: u64,
    input_epoch: u32,
    /// The bytes of log that the last launch asked for.
    log_demand: u64,
    log_was_full: bool,
    most_staged_bytes: usize,
    /// Whether a launch has been made and not received.
    is_in_use: bool,
    copying: Phase,
}

impl Mailbox {
    pub fn new(context: &Arc<DeviceContext>, limits: MailboxLimits) -> Result<Self> {
        Ok(Self {
            queue: Some(context.take_queue()?),
            context: context.clone(),
            limits,
            buffer: Buffer::default(),
            inputs: Buffer::default(),
            input_end: 0,
            input_epoch: 0,
            log_demand: 0,
            log_was_full: false,
            most_staged_bytes: 0,
            is_in_use: false,
            copying: Phase::new(1),
        })
    }

    pub fn queue(&mut self) -> &mut dyn Queue {
        self.queue.as_deref_mut().expect("only `drop` takes the queue")
    }

    fn staging(&mut self, bytes: usize) -> Result<&mut [u8]> {
        self.most_staged_bytes = self.most_staged_bytes.max(bytes);
        self.queue().staging(bytes)
    }

    /// Puts a launch in the staging memory, ready to be submitted.
    pub fn stage(
        &mut self,
        params: &LaunchParams,
        (storage, loaded): (&Storage, Loaded),
        Contents { mut entries, parts, max_entry_bytes, counting_lanes, time_limit }: Contents,
    ) -> Result<(Launch, MailboxLayout)> {
        let target = storage.shape.target;
        // The first warps get the log's room first, so they take turns at that.
        if self.log_was_full {
            let first = fastrand::usize(..entries.len());
            entries.rotate_left(first);
        }
        let lanes = entries.len() * target.warp as usize;
        let asked_reports: u32 =
            entries.iter().map(|entry| (entry.commanded | entry.reporting).count_ones()).sum();
        entries.resize(entries.len().next_multiple_of(target.block_warps as usize), WarpEntry::default());

        let sum = |bytes: fn(&Part) -> usize| parts.iter().map(bytes).sum::<usize>();
        let warps = size_of::<abi::Launch>();
        let commands = warps + size_of_val(&entries[..]);
        let data = commands + sum(|part| size_of_val(&part.commands[..]));
        let counters = data + sum(|part| part.data.bytes().len());
        let answered_calls = counters + size_of::<Counters>();
        let reports = answered_calls
            + if params.spec.inspection.profile { (4 * Wasi::ALL.len()).next_multiple_of(8) } else { 0 };
        let log = reports + lanes * size_of::<Lane>();
        let read_bytes = parts.iter().map(|part| part.read_bytes).sum::<u64>()
            + u64::from(counting_lanes) * self.limits.bytes_per_counting_lane();
        let log_bytes = self.limits.log_bytes(lanes, params.job_stats, read_bytes, self.log_demand);
        let log_bytes = self.make_room(log as u64, log_bytes, max_entry_bytes)?;
        let replies = params.replies.map_or(&[][..], |replies| cast_slice(&replies.0));
        let (input_offset, replies) =
            self.reserve_input(replies, sum(|part| part.inputs.bytes().len()) as u64)?;
        let inputs = reports..reports + (self.input_end - input_offset) as usize;

        let header = abi::Launch {
            warps: warps as u32,
            counters: counters as u32,
            answered_calls: if params.spec.inspection.profile { answered_calls as u32 } else { 0 },
            reports: reports as u32,
            log: log as u32,
            log_units: (log_bytes / u64::from(LOG_UNIT_BYTES)) as u32,
            max_entry_bytes: max_entry_bytes as u32,
            input_epoch: self.input_epoch,
            // Lanes that ask in vain for a table would never run.
            counting_warps: if log_bytes >= read_bytes { counting_lanes } else { 0 },
            slice_nanoseconds: time_limit.map_or(0, |limit| limit.as_nanos() as u64),
            call_hash_factor: fastrand::u32(..) | 1,
            ..limits_of_lanes(params, storage, &loaded)
        };
        let downloaded = match self.limits.all_lanes_report {
            true => log + (2 * self.log_demand as usize + LOG_BYTES_AHEAD).min(log_bytes as usize),
            false => reports + asked_reports as usize * size_of::<Lane>(),
        };
        entries.iter_mut().for_each(|entry| entry.commands += commands as u32);
        let initialises = parts.iter().any(|part| part.initialises);

        self.staging(inputs.end.max(downloaded))?;
        let staging = self.queue.as_deref_mut().context("the queue is gone")?.staging(0)?;
        staging[..warps].copy_from_slice(bytes_of(&header));
        staging[warps..commands].copy_from_slice(cast_slice(&entries));
        staging[counters..reports].fill(0);
        let first_counts = Counters { pool_pages: storage.pool_pages_taken, ..Counters::default() };
        staging[counters..answered_calls].copy_from_slice(bytes_of(&first_counts));
        // The input is staged where the reports will come back.
        let (mailbox, input_room) = staging[..inputs.end].split_at_mut(reports);
        let (replies_room, input_room) = input_room.split_at_mut(replies.len().next_multiple_of(8));
        replies_room[..replies.len()].copy_from_slice(replies);
        let (command_room, data_room) = mailbox[commands..counters].split_at_mut(data - commands);
        let bases = [data as u32, input_offset as u32 + replies_room.len() as u32];
        copy_parts((params.pool, &mut self.copying), parts, [command_room, data_room, input_room], bases);

        let copy = |buffer: &Buffer, offset, staged| BufferCopy { buffer: buffer.handle(), offset, staged };
        let mut uploads = vec![copy(&self.buffer, 0, 0..reports)];
        uploads.extend((!inputs.is_empty()).then(|| copy(&self.inputs, input_offset as usize, inputs)));
        let (mailbox, inputs) = (self.buffer.handle(), self.inputs.handle());
        let [heaps, stacks, tables, maps, pool, states] = storage.buffers.clone();
        let data = storage.image.clone().unwrap_or(loaded.data);
        let launch = Launch {
            kernel: loaded.kernel,
            buffers: [mailbox, inputs, data, loaded.code, heaps, stacks, tables, maps, pool, states],
            uploads,
            download: copy(&self.buffer, counters, counters..downloaded),
            work_items: entries.len() * target.work_items_per_warp() as usize,
            work_group: target.work_group() as usize,
            initialises,
        };
        self.is_in_use = true;
        Ok((launch, MailboxLayout { header, downloaded }))
    }

    /// Has the buffer hold a log that starts at `start`, and gives the log's size. That is `wanted`, or
    /// if the device has no room for it, enough for the largest entry.
    fn make_room(&mut self, start: u64, wanted: u64, max_entry_bytes: u64) -> Result<u64> {
        if self.buffer.bytes() >= start + wanted
            || self.buffer.replace(&self.context, (start + wanted) / 4 * 5 + 4).is_ok()
        {
            return Ok(wanted);
        }
        let least = wanted.min(max_entry_bytes + u64::from(LOG_UNIT_BYTES));
        self.buffer.replace(&self.context, start + least).map(|()| least)
    }

    /// Takes room for `bytes` in the input buffer, and gives its offset. At the start of an epoch, the
    /// room starts with the `replies`, which it then gives back.
    fn reserve_input<'a>(&mut self, replies: &'a [u8], bytes: u64) -> Result<(u64, &'a [u8])> {
        if self.input_end > 0 && self.input_end + bytes <= self.inputs.bytes() {
            self.input_end += bytes;
            return Ok((self.input_end - bytes, &[]));
        }
        let end = replies.len().next_multiple_of(8) as u64 + bytes;
        (self.input_epoch, self.input_end) = (self.input_epoch.wrapping_add(1), 0);
        let wanted = self.limits.input_buffer_bytes(end);
        if self.inputs.bytes() < end.max(wanted / 2) {
            self.inputs
                .replace(&self.context, wanted)
                .or_else(|_| self.inputs.replace(&self.context, end.max(8)))?;
        }
        self.input_end = end;
        Ok((0, replies))
    }

    /// Takes the launch that has ended, and fetches what it has used of the reports and the log.
    pub fn receive(&mut self, layout: &MailboxLayout) -> Result<Received<'_>> {
        let MailboxLayout { header, downloaded } = *layout;
        let [counters, reports, log] =
            [header.counters, header.reports, header.log].map(|offset| offset as usize);
        let mut timing = self.queue().collect().context(FAILED)?;
        let staged = self.staging(0)?;
        let counts: Counters = pod_read_unaligned(&staged[counters..][..size_of::<Counters>()]);
        let capacity = staged.len();
        self.log_demand = u64::from(counts.log_units) * u64::from(LOG_UNIT_BYTES);
        self.log_was_full = counts.log_units > header.log_units;
        let reports = reports..reports + counts.reports as usize * size_of::<Lane>();
        let log = log..log + (counts.log_units.min(header.log_units) * LOG_UNIT_BYTES) as usize;
        let end = if log.is_empty() { reports.end } else { log.end };

        // Staging memory that must grow loses what has come already.
        let kept = if end > capacity { counters } else { downloaded };
        let missing = |range: Range<usize>| range.start.max(kept)..range.end;
        let copy =
            |staged: Range<usize>| BufferCopy { buffer: self.buffer.handle(), offset: staged.start, staged };
        let ranges = [counters..reports.end, log].map(missing);
        let copies: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).map(copy).collect();
        if !copies.is_empty() {
            let started = std::time::Instant::now();
            self.staging(end).context(FAILED)?;
            self.queue().download(&copies).context(FAILED)?;
            timing.transfer_seconds += started.elapsed().as_secs_f64();
        }
        self.is_in_use = false;
        let mailbox = &*self.staging(0)?;
        let answered_calls = cast_slice(&mailbox[counters + size_of::<Counters>()..reports.start]);
        Ok(Received { mailbox, reports: cast_slice(&mailbox[reports]), answered_calls, counts, timing })
    }
}

/// The part of the header that does not depend on what a launch holds.
fn limits_of_lanes(params: &LaunchParams, storage: &Storage, loaded: &Loaded) -> abi::Launch {
    let (spec, shape) = (params.spec, storage.shape);
    let stack_bytes = shape.capacity[SPACE_STACK as usize].min(spec.max_stack_bytes());
    abi::Launch {
        capacity: shape.capacity,
        pitch: shape.pitches(),
        max_fuel: spec.fuel.map_or(i64::MAX, |fuel| fuel.try_into().unwrap_or(i64::MAX)),
        pool_pages: shape.pool_pages,
        stack_slots: (stack_bytes / u64::from(SLOT_BYTES)) as u32,
        max_pages: spec.max_pages(),
        max_gather: spec.max_gather(),
        work_flags: if loaded.marks { 0 } else { abi::FLAG_UNMARKED },
        counts_written: params.is_pilot.into(),
        ..abi::Launch::default()
    }
}

/// Lays the parts' commands, data and inputs end to end in three `rooms`, and tells each command where its
/// part has come to lie. `bases` are the offsets at which the device will find the last two rooms.
fn copy_parts(
    (pool, phase): (&ServicePool, &mut Phase),
    parts: Vec<Part>,
    mut rooms: [&mut [u8]; 3],
    mut bases: [u32; 2],
) {
    let place = |part: Part| {
        let sizes = [size_of_val(&part.commands[..]), part.data.bytes().len(), part.inputs.bytes().len()];
        let own_rooms: [_; 3] =
            std::array::from_fn(|room| rooms[room].split_off_mut(..sizes[room]).unwrap_or_default());
        let own_bases = bases;
        bases = [bases[0] + sizes[1] as u32, bases[1] + sizes[2] as u32];
        (part, own_rooms, own_bases)
    };
    let mut placed: Vec<_> = parts.into_iter().map(place).collect();
    pool.map_parts(phase, &mut placed, |placed| {
        for (part, [commands, data, inputs], [data_base, input_base]) in placed {
            let (part, data_base, input_base) = (std::mem::take(part), *data_base, *input_base);
            for (staged, command) in cast_slice_mut::<_, Command>(commands).iter_mut().zip(part.commands) {
                *staged = Command { data_base, input_base, ..command };
            }
            data.copy_from_slice(part.data.bytes());
            inputs.copy_from_slice(part.inputs.bytes());
        }
    });
}

impl Drop for Mailbox {
    /// An idle queue is kept for the next run. Dropping any other waits for its launch.
    fn drop(&mut self) {
        let is_worth_keeping = !self.is_in_use && self.most_staged_bytes <= MAX_KEPT_STAGING_BYTES;
        if let Some(queue) = self.queue.take().filter(|_| is_worth_keeping) {
            self.context.keep_queue(queue);
        }
    }
}

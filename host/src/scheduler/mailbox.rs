//! Packs all that a launch needs into one buffer, and unpacks what comes back in it.
//!
//! ```text
//! | Launch | transfers and their data | Lane records | outbox: reads and requests |
//! |<---------------- goes to the device ------------>|
//!                                     |<---------------- comes back ------------->|
//! ```

use super::pace::{MAX_APPETITE, WORK_PER_BYTE};
use super::shape::Shape;
use super::task::Task;
use crate::Batch;
use crate::device::{Completed, DeviceKind, Handle, Launch};
use crate::tiering::Activity;
use bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut};
use gpuwasm_cl::abi::{
    self, BLOCK_BYTES, INTERPRETER_WEIGHT, Lane, MAX_SAMPLES, SLOT_BYTES, SPACE_STACK, Transfer,
};
use std::ops::Range;

/// Once a mailbox holds this much data, further warps wait for the next.
const FULL_BYTES: u64 = 64 << 20;
/// The most that one lane moves in a launch, which keeps offsets within 32 bits.
const MAX_LANE_BYTES: u64 = 16 << 20;
/// Room for a request that has given no sign of its size. A C library's buffer is 1 KiB.
const GPU_WINDOW: u64 = 256;
const CPU_WINDOW: u64 = 2048;
/// Launches without a turn after which a lane goes first in its warp.
const PATIENCE: u32 = 2;

/// A write may be cut short here, but only past the limit on output or where there is none.
pub(super) fn max_gather(batch: &Batch) -> u32 {
    (batch.max_output.clamp(64 << 20, 1 << 30) + 1) as u32
}

pub(super) fn max_stack_bytes(batch: &Batch) -> u64 {
    batch.program().initial_bytes()[SPACE_STACK as usize] + batch.max_stack
}

/// One task's part in a launch.
struct Entry {
    place: usize,
    record: usize,
    /// Where its reads land in the outbox.
    reads: Vec<Range<usize>>,
    transfer_work: u64,
}

pub(super) struct Mailbox<'a> {
    batch: &'a Batch,
    shape: Shape,
    words: Vec<u64>,
    lanes: Vec<Lane>,
    entries: Vec<Entry>,
    outbox_bytes: u64,
    initialises: bool,
}

impl<'a> Mailbox<'a> {
    pub fn new(batch: &'a Batch, shape: Shape, mut words: Vec<u64>) -> Self {
        words.clear();
        words.resize(size_of::<abi::Launch>() / 8, 0);
        Self {
            batch,
            shape,
            words,
            lanes: Vec::new(),
            entries: Vec::new(),
            outbox_bytes: 0,
            initialises: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn is_full(&self) -> bool {
        8 * self.words.len() as u64 + self.outbox_bytes > FULL_BYTES
    }

    fn append(&mut self, items: &[impl Pod]) -> u32 {
        let (start, bytes) = (self.words.len(), cast_slice::<_, u8>(items));
        self.words.resize(start + bytes.len().div_ceil(8), 0);
        cast_slice_mut(&mut self.words[start..])[..bytes.len()].copy_from_slice(bytes);
        8 * start as u32
    }

    fn reserve_outbox(&mut self, bytes: u64) -> u32 {
        let start = self.outbox_bytes;
        self.outbox_bytes += bytes.next_multiple_of(8);
        start as u32
    }

    /// Adds a record for each lane of the warp that starts at place `first`.
    pub fn add_warp(&mut self, first: usize, tasks: &mut [Option<Box<Task>>], slice: u32) {
        let waits = tasks.iter().map(|task| task.as_ref().map_or(0, |task| task.passed_over)).zip(0..);
        let favoured = waits.max().filter(|&(wait, _)| wait >= PATIENCE).map(|(_, lane)| lane);
        for lane in 0..self.shape.target.warp as usize {
            let record = match tasks.get_mut(lane).and_then(Option::as_mut).filter(|task| task.has_work()) {
                Some(task) => self.add_task(first + lane, task, slice, favoured == Some(lane)),
                None => Lane { slice, ..Lane::default() },
            };
            self.lanes.push(record);
        }
    }

    fn add_task(&mut self, place: usize, task: &mut Task, slice: u32, favoured: bool) -> Lane {
        let block = u64::from(BLOCK_BYTES);
        let allowance = (u64::from(slice) / WORK_PER_BYTE).clamp(block, MAX_LANE_BYTES) / block * block;
        let mut entry = Entry { place, record: self.lanes.len(), reads: Vec::new(), transfer_work: 0 };
        let transfers = self.take_orders(task, allowance, &mut entry);
        self.entries.push(entry);
        let sample_period = (slice / INTERPRETER_WEIGHT / MAX_SAMPLES).max(1);
        let mut lane = Lane {
            place: place as u32,
            flags: task.lane.flags & abi::FLAG_GROWTH_REFUSED,
            hypercall_num: abi::HYPERCALL_NONE,
            slice,
            transfers: self.append(&transfers),
            transfer_count: transfers.len() as u32,
            sample_period,
            sample_phase: fastrand::u32(..sample_period),
            samples: Default::default(),
            ..task.lane
        };
        if task.orders.is_empty() && task.is_calling() {
            let on_gpu = self.batch.module.0.engine.device().kind == DeviceKind::Gpu;
            let window = task
                .window
                .clamp(if on_gpu { GPU_WINDOW } else { CPU_WINDOW }, allowance)
                .next_multiple_of(8);
            (lane.window, lane.window_bytes) = (self.reserve_outbox(window), window as u32);
            lane.flags |= abi::FLAG_RUN | if favoured { abi::FLAG_FAVOURED } else { 0 };
        }
        lane
    }

    /// Turns the task's first orders into transfers, of `allowance` bytes in all.
    fn take_orders(&mut self, task: &mut Task, allowance: u64, entry: &mut Entry) -> Vec<Transfer> {
        let (mut transfers, mut room) = (Vec::new(), allowance);
        while let Some(order) = task.orders.front_mut() {
            // An order is cut only between blocks, which keeps its next part aligned.
            let left = order.bytes - order.sent;
            let bytes = if left <= room { left } else { room - room % u64::from(BLOCK_BYTES) };
            if bytes == 0 {
                break;
            }
            let address = order.address + order.sent;
            assert!(
                address + bytes <= self.shape.capacity[order.space as usize],
                "a transfer stays in its lane"
            );
            let mut data = 0;
            match order.kind {
                abi::TRANSFER_WRITE => {
                    data = self.append(&order.data[order.sent as usize..][..bytes as usize])
                }
                abi::TRANSFER_READ => {
                    data = self.reserve_outbox(bytes);
                    entry.reads.push(data as usize..data as usize + bytes as usize);
                }
                _ => self.initialises = true,
            }
            let (kind, space) = (order.kind, order.space);
            transfers.push(Transfer {
                kind,
                space,
                address: address as u32,
                bytes: bytes as u32,
                data,
                padding: 0,
            });
            order.sent += bytes;
            room -= bytes;
            task.orders.pop_front_if(|order| order.sent == order.bytes);
        }
        entry.transfer_work = (allowance - room) * WORK_PER_BYTE;
        transfers
    }

    pub fn seal(mut self, kernel: Handle, buffers: [Handle; 5]) -> (Launch, Manifest) {
        let records = std::mem::take(&mut self.lanes);
        let (lanes, outbox) = (self.append(&records) as usize, 8 * self.words.len());
        let stack_bytes = self.shape.capacity[SPACE_STACK as usize].min(max_stack_bytes(self.batch));
        let header = abi::Launch {
            capacity: self.shape.capacity,
            stack_slots: (stack_bytes / u64::from(SLOT_BYTES)) as u32,
            max_pages: self.batch.max_pages(),
            max_gather: max_gather(self.batch),
            lanes: lanes as u32,
            outbox: outbox as u64,
        };
        cast_slice_mut(&mut self.words)[..size_of_val(&header)].copy_from_slice(bytes_of(&header));
        let end = outbox + self.outbox_bytes as usize;
        self.words.resize(end / 8, 0);
        let warp = self.shape.target.warp as usize;
        let launch = Launch {
            kernel,
            buffers,
            mailbox: self.words,
            upload: 0..outbox,
            download: lanes..end,
            records: records.len(),
            warp,
            initialises: self.initialises,
        };
        (launch, Manifest { entries: self.entries, lanes: lanes..outbox, warp })
    }
}

/// What went into a mailbox.
pub(super) struct Manifest {
    entries: Vec<Entry>,
    lanes: Range<usize>,
    warp: usize,
}

/// What a launch did.
#[derive(Default)]
pub(super) struct Report {
    /// The lanes that took part.
    pub places: Vec<usize>,
    pub activity: Activity,
    /// The work of all warps together and of the longest, transfers included.
    pub work: u64,
    pub longest_work: u64,
    /// The work that lanes did, and that they would have done had none waited for its warp.
    pub active_work: u64,
    pub possible_work: u64,
    pub kernel_seconds: f64,
    pub transfer_seconds: f64,
}

impl Manifest {
    pub fn unpack(self, batch: &Batch, completed: &Completed, tasks: &mut [Option<Box<Task>>]) -> Report {
        let Completed { kernel_seconds, transfer_seconds, ref mailbox } = *completed;
        let bytes: &[u8] = cast_slice(mailbox);
        let (lanes, outbox): (&[Lane], _) =
            (cast_slice(&bytes[self.lanes.clone()]), &bytes[self.lanes.end..]);
        let mut report = Report { kernel_seconds, transfer_seconds, ..Report::default() };
        for warp in self.entries.chunk_by(|a, b| a.record / self.warp == b.record / self.warp) {
            let longest =
                warp.iter().map(|entry| entry.transfer_work + u64::from(lanes[entry.record].slice)).max();
            report.work += longest.unwrap_or(0);
            report.longest_work = report.longest_work.max(longest.unwrap_or(0));
        }

        let device = batch.module.0.engine.device();
        let whole = kernel_seconds + transfer_seconds;
        let cores = if device.kind == DeviceKind::Gpu {
            1
        } else {
            (lanes.len() / self.warp).min(device.compute_units as usize)
        };
        report.activity.seconds = kernel_seconds * cores as f64;
        let own_work = |entry: &Entry| (1 + entry.transfer_work + u64::from(lanes[entry.record].work)) as f64;
        let seconds_per_work =
            (report.activity.seconds + transfer_seconds) / self.entries.iter().map(own_work).sum::<f64>();
        for entry in &self.entries {
            let Some(task) = &mut tasks[entry.place] else { continue };
            task.seconds += if device.kind == DeviceKind::Gpu {
                whole
            } else {
                whole.min(own_work(entry) * seconds_per_work)
            };
            report.add(entry.place, &task.lane, &lanes[entry.record]);
            receive(task, entry, lanes[entry.record], outbox);
        }
        report
    }
}

impl Report {
    fn add(&mut self, place: usize, before: &Lane, after: &Lane) {
        self.places.push(place);
        self.active_work += u64::from(after.work);
        self.possible_work += u64::from(after.slice);
        self.activity.fuel += after.fuel - before.fuel;
        self.activity.interpreted += after.interpreted - before.interpreted;
        let samples = after.samples.iter().filter(|&&pc| pc != 0);
        self.activity.samples.extend(samples.map(|&pc| (pc, after.sample_period)));
    }
}

fn receive(task: &mut Task, entry: &Entry, mut lane: Lane, outbox: &[u8]) {
    for read in &entry.reads {
        task.inbound.extend_from_slice(&outbox[read.clone()]);
    }
    if lane.hypercall_num >= abi::HYPERCALL_WASI {
        let posted = (lane.request_bytes - lane.request_posted).min(lane.window_bytes.into());
        task.inbound.extend_from_slice(&outbox[lane.window as usize..][..posted as usize]);
        lane.request_posted += posted;
    }
    let passed_over = lane.flags & abi::FLAG_RUN != 0 && lane.work == 0;
    task.passed_over = if passed_over { task.passed_over + 1 } else { 0 };
    let used = entry.transfer_work + u64::from(lane.slice) + lane.request_posted * WORK_PER_BYTE;
    task.appetite = (4 * used).min(MAX_APPETITE) as u32;
    task.lane = lane;
}

//! Packs all that a launch needs into one buffer.
//!
//! ```text
//! | Launch | transfers, data, answers |    counts    | Lane records | outbox: reads, logs, requests |
//! |<------------------- goes to the device ------------------------>|
//!                                     |<------------------------ comes back ----------------------->|
//! ```

use super::answers::Answerer;
use super::manifest::{Entry, Manifest};
use super::orders::{Order, Orders};
use super::profiler::Sampling;
use super::storage::Storage;
use super::task::Task;
use crate::Batch;
use crate::device::Launch;
use crate::tiering::Loaded;
use bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut};
use gpuwasm_cl::abi::{
    self, BLOCK_BYTES, INTERPRETER_WEIGHT, Lane, MAX_SAMPLES, SLOT_BYTES, SPACE_HEAP, SPACE_STACK, Transfer,
    WORK_PER_BYTE,
};
use gpuwasm_cl::hypercall::Wasi;

/// Once a mailbox holds this much data, further warps wait for the next.
const FULL_BYTES: u64 = 64 << 20;
/// The most that one lane moves in a launch, which keeps offsets within 32 bits.
pub(super) const MAX_LANE_BYTES: u64 = 16 << 20;
/// Going through the map of this many bytes of heap is as much work as moving one.
const BYTES_PER_MAPPED_BYTE: u64 = 128;
const MIN_WINDOW: u64 = 256;
const CALL_LOG_WINDOW: u64 = 64 << 10;
/// Launches without a turn after which a lane goes first in its warp.
const PATIENCE: u32 = 2;
/// In lockstep a lane that goes ahead may never be joined again.
const LOCKSTEP_PATIENCE: u32 = 32;

/// A buffer whose every part is 8-byte aligned.
pub(super) struct Words(Vec<u64>);

impl Words {
    /// Says at which byte the items start.
    pub fn append(&mut self, items: &[impl Pod]) -> u32 {
        let (start, (whole, rest)) = (self.0.len(), cast_slice::<_, u8>(items).as_chunks());
        self.0.extend(whole.iter().map(|&word| u64::from_le_bytes(word)));
        if !rest.is_empty() {
            self.0.push(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
        8 * start as u32
    }
}

/// What holds for the lanes of one launch.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub batch: &'a Batch,
    pub answerer: Option<&'a Answerer>,
    /// Room for a job that has given no sign of how much it writes.
    pub usual_window: u64,
    pub sampling: Option<Sampling>,
}

pub(super) struct Mailbox<'a> {
    terms: Terms<'a>,
    storage: &'a Storage,
    words: Words,
    lanes: Vec<Lane>,
    entries: Vec<Entry>,
    transfers: Vec<Transfer>,
    outbox_bytes: u64,
    initialises: bool,
}

impl<'a> Mailbox<'a> {
    /// `words` is an old mailbox, whose allocation is used again.
    pub fn new(terms: Terms<'a>, storage: &'a Storage, mut words: Vec<u64>) -> Self {
        words.clear();
        words.resize(size_of::<abi::Launch>() / 8, 0);
        let (lanes, entries, transfers) = Default::default();
        Self {
            terms,
            storage,
            words: Words(words),
            lanes,
            entries,
            transfers,
            outbox_bytes: 0,
            initialises: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn is_full(&self) -> bool {
        8 * self.words.0.len() as u64 + self.outbox_bytes > FULL_BYTES
    }

    fn reserve_outbox(&mut self, bytes: u64) -> u32 {
        let start = self.outbox_bytes;
        self.outbox_bytes += bytes.next_multiple_of(8);
        start as u32
    }

    /// Adds a record for each lane of the warp that starts at place `first`.
    pub fn add_warp(&mut self, first: usize, tasks: &mut [Option<Box<Task>>], slice: u32) {
        let waits = tasks.iter().map(|task| task.as_ref().map_or(0, |task| task.passed_over)).zip(0..);
        let patience = if self.storage.shape.target.lockstep { LOCKSTEP_PATIENCE } else { PATIENCE };
        let favoured = waits.max().filter(|&(wait, _)| wait >= patience).map(|(_, lane)| lane);
        let cut = self.terms.sampling.and_then(|sampling| sampling.cut(slice));
        for lane in 0..self.storage.shape.target.warp as usize {
            let record = match tasks.get_mut(lane).and_then(Option::as_mut).filter(|task| task.has_work()) {
                Some(task) => {
                    task.cut = cut;
                    self.add_task(first + lane, task, slice, favoured == Some(lane))
                }
                None => Lane { place: (first + lane) as u32, slice, ..Lane::default() },
            };
            self.lanes
                .push(Lane { slice: cut.map_or(record.slice, |cut| cut.slice.min(record.slice)), ..record });
        }
    }

    /// Adds a warp in which one lane carries out `orders`, and none runs.
    pub fn add_errand(&mut self, place: usize, orders: &Orders) {
        let mut lane = Lane { place: place as u32, ..Lane::default() };
        self.add_orders(orders, MAX_LANE_BYTES, &mut lane);
        self.lanes.push(lane);
        self.lanes.resize(self.storage.shape.target.warp as usize, Lane::default());
    }

    fn add_task(&mut self, place: usize, task: &mut Task, slice: u32, favoured: bool) -> Lane {
        let block = u64::from(BLOCK_BYTES);
        let allowance = u64::from(slice / WORK_PER_BYTE).clamp(block, MAX_LANE_BYTES) / block * block;
        self.entries.push(Entry { place, record: self.lanes.len() });
        let sample_period = (slice / INTERPRETER_WEIGHT / MAX_SAMPLES).max(1);
        let mut lane = Lane {
            place: place as u32,
            slice,
            sample_period,
            sample_phase: fastrand::u32(..sample_period),
            ..task.continuation()
        };
        if self.terms.batch.inspection.has_fixed_order() {
            // It stops at the same place each time, which is the first that it can past its fuel.
            let left =
                self.terms.batch.fuel.unwrap_or(u64::MAX).saturating_sub(task.fuel()).saturating_add(1);
            lane.slice = left.saturating_mul(INTERPRETER_WEIGHT.into()).min(slice.into()) as u32;
            lane.sample_phase = u32::MAX;
        }
        if !self.add_orders(&task.orders, allowance, &mut lane) {
            lane.flags |= abi::FLAG_LOADING;
        } else if task.is_calling() {
            let mut window = task.appetite.window.unwrap_or(self.terms.usual_window);
            if task.call_log.is_some() {
                (window, lane.flags) = (window.max(CALL_LOG_WINDOW), lane.flags | abi::FLAG_TRACED);
            }
            let window = window.clamp(MIN_WINDOW, allowance).next_multiple_of(8);
            (lane.window, lane.window_bytes) = (self.reserve_outbox(window), window as u32);
            lane.flags |= abi::FLAG_RUN | if favoured { abi::FLAG_FAVOURED } else { 0 };
            let answers = self
                .terms
                .answerer
                .filter(|_| !task.shows_every_call())
                .map(|answerer| answerer.prepare(&mut self.words, task, window, allowance));
            lane.answers = answers.unwrap_or(0);
        }
        lane
    }

    /// Turns the first orders into transfers that are as much work as moving `allowance` bytes, and
    /// says whether that was all of them.
    fn add_orders(&mut self, orders: &Orders, allowance: u64, lane: &mut Lane) -> bool {
        let (mut room, mut whole) = (allowance, 0);
        for order in &orders.0 {
            let (left, rate) = (order.bytes - order.done, self.bytes_per_allowance(order));
            // An order is cut only between blocks, which keeps its next part aligned.
            let bytes = if left <= room * rate {
                left
            } else {
                room * rate / u64::from(BLOCK_BYTES) * u64::from(BLOCK_BYTES)
            };
            if bytes > 0 {
                let transfer = self.transfer(order, bytes, allowance);
                self.transfers.push(transfer);
            }
            if bytes < left {
                break;
            }
            (room, whole) = (room - bytes / rate, whole + 1);
        }
        (lane.transfers, lane.transfer_count) =
            (self.words.append(&self.transfers), self.transfers.len() as u32);
        self.transfers.clear();
        whole == orders.0.len()
    }

    fn bytes_per_allowance(&self, order: &Order) -> u64 {
        let paged = self.storage.shape.target.paged && order.space == SPACE_HEAP;
        match order.kind {
            abi::TRANSFER_RESET | abi::TRANSFER_SURVEY => BYTES_PER_MAPPED_BYTE,
            abi::TRANSFER_INIT | abi::TRANSFER_RESTORE if paged => BYTES_PER_MAPPED_BYTE,
            _ => 1,
        }
    }

    fn transfer(&mut self, order: &Order, bytes: u64, allowance: u64) -> Transfer {
        let Order { kind, space, .. } = *order;
        let address = order.address + order.done;
        assert!(
            address + bytes <= self.storage.shape.capacity[space as usize],
            "a transfer stays in its lane"
        );
        self.initialises |= kind == abi::TRANSFER_INIT;
        let data = match kind {
            abi::TRANSFER_WRITE => self.words.append(&order.data[order.done as usize..][..bytes as usize]),
            abi::TRANSFER_READ => self.reserve_outbox(bytes),
            abi::TRANSFER_SURVEY => self.reserve_outbox(bytes / u64::from(BLOCK_BYTES)),
            _ => allowance as u32 * WORK_PER_BYTE,
        };
        Transfer { kind, space, address: address as u32, bytes: bytes as u32, data, padding: 0 }
    }

    /// Gives the launch, and the manifest with which to unpack what comes back.
    pub fn seal(mut self, loaded: Loaded) -> (Launch, Manifest) {
        let (batch, shape) = (self.terms.batch, self.storage.shape);
        let stock = self.words.append(self.terms.answerer.map_or(&[][..], |answerer| &answerer.stock));
        let frames_taken = self.words.append(&[self.storage.frames_taken]);
        let replayed = self.terms.sampling.map_or(0, |_| self.words.append(&[0_u32; Wasi::ALL.len()]));
        let (records_per_item, work_group) = shape.target.work_sizes();
        self.lanes.resize(self.lanes.len().next_multiple_of(work_group as usize), Lane::default());
        let (lanes, mut words) = (self.words.append(&self.lanes), self.words.0);
        let (outbox, stack_bytes) =
            (8 * words.len(), shape.capacity[SPACE_STACK as usize].min(batch.max_stack_bytes()));
        let header = abi::Launch {
            capacity: shape.capacity,
            pitch: shape.pitches(),
            max_fuel: batch.fuel.map_or(i64::MAX, |fuel| fuel.try_into().unwrap_or(i64::MAX)),
            frames: shape.frames,
            frames_taken,
            stock,
            replayed,
            stack_slots: (stack_bytes / u64::from(SLOT_BYTES)) as u32,
            max_pages: batch.max_pages(),
            max_gather: batch.max_gather(),
            lanes,
            outbox: outbox as u64,
        };
        cast_slice_mut(&mut words)[..size_of_val(&header)].copy_from_slice(bytes_of(&header));
        let end = outbox + self.outbox_bytes as usize;
        words.resize(end / 8, 0);
        let [heaps, stacks, tables, maps, pool] = self.storage.buffers.clone();
        let launch = Launch {
            kernel: loaded.kernel,
            buffers: [loaded.data, loaded.code, heaps, stacks, tables, maps, pool],
            mailbox: words,
            upload: 0..outbox,
            download: frames_taken as usize..end,
            work_items: self.lanes.len() / records_per_item as usize,
            work_group: work_group as usize,
            initialises: self.initialises,
        };
        (
            launch,
            Manifest { entries: self.entries, header, warp: shape.target.warp as usize, marks: loaded.marks },
        )
    }
}

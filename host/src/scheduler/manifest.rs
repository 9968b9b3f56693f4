//! Unpacks what comes back in a mailbox.

use super::answers;
use super::pace::MAX_APPETITE;
use super::profiler::Cut;
use super::task::Task;
use crate::device::{Completed, DeviceInfo, DeviceKind};
use crate::tiering::Activity;
use bytemuck::cast_slice;
use gpuwasm_cl::abi::{self, BLOCK_BYTES, Lane, Transfer, WORK_PER_BYTE};

/// One task's part in a launch.
pub(super) struct Entry {
    pub place: usize,
    pub record: usize,
}

/// What went into a mailbox.
pub(super) struct Manifest {
    pub entries: Vec<Entry>,
    pub header: abi::Launch,
    pub warp: usize,
    /// Whether its kernel marks what it writes.
    pub marks: bool,
}

/// What a launch did.
#[derive(Default)]
pub(super) struct Report {
    pub activity: Activity,
    /// The work of all warps together and of the longest, transfers included.
    pub work: u64,
    pub longest_work: u64,
    /// The work that lanes did, and that they would have done had none waited for its warp.
    pub active_work: u64,
    pub possible_work: u64,
    pub warps: usize,
    pub kernel_seconds: f64,
    pub transfer_seconds: f64,
    /// It counts those that the pool did not have, too.
    pub frames_taken: u32,
    /// Under a profile, how many of each WASI call the lanes answered.
    pub replayed: Vec<u32>,
}

impl Manifest {
    pub fn outbox<'a>(&self, completed: &'a Completed) -> &'a [u8] {
        &cast_slice(&completed.mailbox)[self.header.outbox as usize..]
    }

    pub fn unpack(
        &self,
        device: &DeviceInfo,
        completed: &Completed,
        tasks: &mut [Option<Box<Task>>],
    ) -> Report {
        let Completed { kernel_seconds, transfer_seconds, ref mailbox } = *completed;
        let bytes: &[u8] = cast_slice(mailbox);
        let lanes: &[Lane] = cast_slice(&bytes[self.header.lanes as usize..self.header.outbox as usize]);
        let frames_taken = mailbox[self.header.frames_taken as usize / 8] as u32;
        let mut report = Report { kernel_seconds, transfer_seconds, frames_taken, ..Report::default() };
        if self.header.replayed != 0 {
            report.replayed =
                cast_slice(&bytes[self.header.replayed as usize..self.header.lanes as usize]).to_vec();
        }
        for warp in self.entries.chunk_by(|a, b| a.record / self.warp == b.record / self.warp) {
            let longest = warp.iter().map(|entry| used(&lanes[entry.record])).max().unwrap_or(0);
            report.work += longest;
            report.longest_work = report.longest_work.max(longest);
        }

        let (on_gpu, whole) = (device.kind == DeviceKind::Gpu, kernel_seconds + transfer_seconds);
        let cores = if on_gpu { 1 } else { (lanes.len() / self.warp).min(device.compute_units as usize) };
        report.activity.seconds = kernel_seconds * cores as f64;
        report.activity.misses.extend(lanes.iter().map(|lane| lane.miss).filter(|&miss| miss != 0));
        report.warps = lanes.len() / self.warp;
        let own_work = |entry: &Entry| {
            1.0 + f64::from(lanes[entry.record].transfer_work) + f64::from(lanes[entry.record].work)
        };
        let seconds_per_work =
            (report.activity.seconds + transfer_seconds) / self.entries.iter().map(own_work).sum::<f64>();
        for entry in &self.entries {
            let (Some(task), lane) = (&mut tasks[entry.place], &lanes[entry.record]) else { continue };
            task.seconds += if on_gpu { whole } else { whole.min(own_work(entry) * seconds_per_work) };
            task.unmarked |= !self.marks && lane.work > 0;
            report.add(&task.lane, lane);
            let transfers =
                &bytes[lane.transfers as usize..][..lane.transfers_done as usize * size_of::<Transfer>()];
            receive(task, *lane, cast_slice(transfers), self.outbox(completed));
        }
        report
    }
}

/// The work of a lane's transfers and its warp's slice.
fn used(lane: &Lane) -> u64 {
    u64::from(lane.transfer_work) + u64::from(lane.slice)
}

impl Report {
    fn add(&mut self, before: &Lane, after: &Lane) {
        self.active_work += u64::from(after.work);
        self.possible_work += u64::from(after.slice);
        self.activity.fuel += after.fuel - before.fuel;
        self.activity.interpreted += after.interpreted - before.interpreted;
        let samples = after.samples.iter().take_while(|&&pc| pc != 0);
        self.activity.samples.extend(samples.map(|&pc| (pc, after.sample_period)));
        let was_cut_short = after.hypercall_num == abi::HYPERCALL_NONE && after.work > 0;
        self.activity.stops.extend(was_cut_short.then_some(after.pc));
    }
}

fn receive(task: &mut Task, mut lane: Lane, done: &[Transfer], outbox: &[u8]) {
    for transfer in done {
        let bytes = match transfer.kind {
            abi::TRANSFER_READ => transfer.bytes,
            abi::TRANSFER_SURVEY => transfer.bytes / BLOCK_BYTES,
            _ => 0,
        };
        if bytes > 0 {
            task.inbound.extend_from_slice(&outbox[transfer.data as usize..][..bytes as usize]);
        }
        task.orders.advance(transfer.bytes.into());
    }
    let (log, window) =
        outbox[lane.window as usize..][..lane.window_bytes as usize].split_at(lane.logged as usize);
    if lane.answers != 0 && lane.work > 0 {
        answers::settle(task, &lane, log);
    } else if let Some(call_log) = &mut task.call_log {
        call_log.entries.extend_from_slice(log);
    }
    if lane.hypercall_num >= abi::HYPERCALL_HALT {
        let posted = (lane.request_bytes - lane.request_posted).min(window.len() as u64);
        task.inbound.extend_from_slice(&window[..posted as usize]);
        lane.request_posted += posted;
    }
    let passed_over = lane.flags & abi::FLAG_RUN != 0 && lane.work == 0;
    task.passed_over =
        if passed_over { task.passed_over + u32::from(task.cut.is_none_or(Cut::counts_as_wait)) } else { 0 };
    // Orders that are left have had less room than they could use, whatever work they were.
    let wanted = if task.orders.is_empty() { 0 } else { task.appetite.work.max(BLOCK_BYTES).into() };
    let used = used(&lane) + lane.request_posted * u64::from(WORK_PER_BYTE);
    task.appetite.work = (4 * used.max(wanted)).min(MAX_APPETITE) as u32;
    (task.lane, task.is_due) = (lane, true);
}

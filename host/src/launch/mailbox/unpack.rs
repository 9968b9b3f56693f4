//! Takes in the reports and the log of a launch.

use crate::device::Timing;
use crate::launch::LaneId;
use crate::launch::lane_table::{LaneTable, Slot};
use crate::memory::HostMemory;
use crate::policy::{Activity, JobTotals, LaunchLoad};
use crate::service::{DirtyExtent, Task};
use anyhow::{Context, Result};
use gpuwasm_cl::abi::{self, Counters, FLAG_RUN, HYPERCALL_NONE, Lane, LogEntry, SPACE_STACK, sample_period};
use gpuwasm_cl::hypercall::Wasi;

/// What has come back, in the staging memory.
pub(in crate::launch) struct Received<'a> {
    /// From its start. Only the used parts of the reports and the log are valid.
    pub mailbox: &'a [u8],
    pub reports: &'a [Lane],
    pub answered_calls: &'a [u32],
    pub counts: Counters,
    pub timing: Timing,
}

/// What a launch did.
#[derive(Default)]
pub(crate) struct LaunchReport {
    pub load: LaunchLoad,
    pub activity: Activity,
    pub transfer_seconds: f64,
    /// Whether some of its lanes were used for the first time.
    pub has_initialised: bool,
    pub reported: Reported,
    /// If calls are counted, how many of each WASI call the lanes answered.
    pub answered_calls: Vec<u32>,
}

/// Exact sums over the lanes that have reported, of all that each has done since its last report.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reported {
    pub fuel: i64,
    pub interpreted: i64,
    /// The work that they did, and that they would have done had none waited for its warp.
    pub active_work: u64,
    pub possible_work: u64,
    /// Their memories.
    pub memory: JobTotals,
    /// The most seconds that one of them has run, of those that go on running.
    pub longest_seconds: f64,
}

impl Reported {
    pub fn merge(&mut self, other: &Self) {
        self.fuel += other.fuel;
        self.interpreted += other.interpreted;
        self.active_work += other.active_work;
        self.possible_work += other.possible_work;
        self.memory.merge(&other.memory);
        self.longest_seconds = self.longest_seconds.max(other.longest_seconds);
    }
}

/// The work of a lane's transfers and its warp's slice.
fn used_work(report: &Lane) -> u32 {
    report.transfer_work.saturating_add(report.warp_work)
}

/// What a lane itself did, as a weight for its share of the launch's time.
fn own_work(report: &Lane) -> f64 {
    1.0 + f64::from(report.transfer_work) + f64::from(report.work)
}

impl Received<'_> {
    /// Notes in the table which lanes have reported, and sums up the launch without looking at any task. A sample
    /// stands for its warp and `sample_stride` times as many, unless all lanes are samples. Also gives the
    /// sum of the lanes' own work.
    pub fn index(&self, table: &mut LaneTable, sample_stride: usize) -> (LaunchReport, f64) {
        let (mut launch, mut all_own_work) = (LaunchReport::default(), 0.0);
        let (load, activity) = (&mut launch.load, &mut launch.activity);
        for (place, report) in (0..).zip(self.reports) {
            // Lockstep code notes its wrong guesses in any lanes of the warp, idle ones too.
            activity.misses.extend((report.miss != 0).then_some(report.miss));
            let (number, bit) = table.locate(LaneId(report.id));
            let warp = &mut table.warps[number];
            if warp.launched & bit == 0 {
                continue;
            }
            table.slots[report.id as usize].report = place;
            warp.reported |= bit;
            load.work += u64::from(used_work(report).saturating_sub(warp.longest_work));
            warp.longest_work = warp.longest_work.max(used_work(report));
            load.longest_work = load.longest_work.max(warp.longest_work.into());
            load.stopped_lanes +=
                u64::from(report.flags & FLAG_RUN != 0 && report.hypercall_num != HYPERCALL_NONE);
            all_own_work += own_work(report);
            if report.flags & abi::FLAG_COUNTED_CALLS != 0 {
                let calls = self.records::<abi::CallCount>(report, abi::LOG_CALLS);
                activity.calls.extend(calls.filter(|counter| counter.count > 0));
                let jumps = self.records::<abi::Jump>(report, abi::LOG_JUMPS);
                activity.jumps.extend(jumps.take_while(|jump| jump.start != 0));
                activity.counted_fuel += report.launch_fuel;
            }
            if warp.sampled & bit != 0 {
                let weight = sample_stride as u32 * warp.launched.count_ones() / warp.sampled.count_ones();
                add_sample(activity, report, warp.slice, weight);
            }
        }
        (load.kernel_seconds, launch.transfer_seconds) =
            (self.timing.kernel_seconds, self.timing.transfer_seconds);
        launch.answered_calls = self.answered_calls.to_vec();
        (launch, all_own_work)
    }

    /// Those in a lane's entries of one kind.
    fn records<T: bytemuck::Pod>(&self, report: &Lane, wanted: u32) -> impl Iterator<Item = &T> {
        let entries = self.log_entries(report.first_entry).filter(move |&(kind, _)| kind == wanted);
        entries.flat_map(|(_, bytes)| bytemuck::cast_slice(bytes))
    }
}

fn add_sample(activity: &mut Activity, report: &Lane, slice: u32, weight: u32) {
    activity.fuel += report.launch_fuel * i64::from(weight);
    activity.interpreted += report.launch_interpreted * i64::from(weight);
    let fuel = f64::from(sample_period(slice)) * f64::from(weight);
    activity.samples.extend(report.samples.iter().take_while(|&&pc| pc != 0).map(|&pc| (pc, fuel)));
    let was_cut_short = report.hypercall_num == HYPERCALL_NONE && report.work > 0;
    activity.stops.extend(was_cut_short.then_some(report.pc));
}

/// Brings tasks up to date with their reports.
pub(in crate::launch) struct Unpacker<'a> {
    pub received: &'a Received<'a>,
    pub memory: &'a HostMemory,
    /// The time that the group has run, this launch included.
    pub group_clock: f64,
    /// On a CPU, the seconds for each unit of a lane's own work. On a GPU every lane takes the whole launch.
    pub seconds_per_work: Option<f64>,
}

impl Unpacker<'_> {
    pub fn unpack(&self, slot: &mut Slot, sums: &mut Reported) {
        let (Some(task), report) = (slot.task.as_deref_mut(), &self.received.reports[slot.report as usize])
        else {
            return;
        };
        let elapsed = self.group_clock - std::mem::replace(&mut task.on_lane.group_clock, self.group_clock);
        task.seconds += self.seconds_per_work.map_or(elapsed, |rate| elapsed.min(own_work(report) * rate));
        sums.fuel += report.fuel - task.lane.fuel;
        sums.interpreted += report.interpreted - task.lane.interpreted;
        sums.active_work += report.unreported_work;
        sums.possible_work += report.unreported_warp_work;
        sums.memory.add_memory(report.pages, task.needs[SPACE_STACK as usize], report.written_blocks);

        let (whole_transfers, partial_bytes) = std::mem::take(&mut task.on_lane.sent_transfers);
        task.transfers.pop_done(report.transfers_done.min(whole_transfers));
        if report.transfers_done > whole_transfers {
            task.transfers.advance(partial_bytes.into());
        }
        if let Err(error) = self.read_log(task, report.first_entry) {
            task.failure.get_or_insert(error);
        }
        task.on_lane.is_running &= report.hypercall_num == HYPERCALL_NONE && task.transfers.is_empty();
        note_stdin(task, report);
        task.lane = *report;
        if task.on_lane.is_running {
            sums.longest_seconds = sums.longest_seconds.max(task.seconds);
        }
        let pages = task.used_pages();
        slot.dirty = match task.transfers.is_set_up() {
            true => DirtyExtent { pages, is_marked: report.flags & abi::FLAG_UNMARKED == 0 },
            false => DirtyExtent { pages: pages.max(slot.dirty.pages), is_marked: false },
        };
    }

    fn read_log(&self, task: &mut Task, first_entry: u32) -> Result<()> {
        for (kind, bytes) in self.received.log_entries(first_entry) {
            match (kind, &mut task.call_log) {
                (abi::LOG_STDOUT | abi::LOG_STDERR, _) => {
                    task.wasi.capture(self.memory, kind == abi::LOG_STDERR, bytes)?
                }
                (abi::LOG_CALLS | abi::LOG_JUMPS, _) => {}
                (abi::LOG_TRACE, Some(call_log)) => call_log.entries.extend_from_slice(bytes),
                _ => {
                    let wanted = task.inbound.len() + bytes.len();
                    task.inbound
                        .try_reserve(bytes.len())
                        .with_context(|| format!("cannot allocate {wanted} bytes"))?;
                    task.inbound.extend_from_slice(bytes);
                }
            }
        }
        Ok(())
    }
}

impl<'a> Received<'a> {
    /// The kind and the bytes of each of a lane's entries.
    pub fn log_entries(&self, first_entry: u32) -> impl Iterator<Item = (u32, &'a [u8])> {
        let (mailbox, mut next) = (self.mailbox, first_entry as usize);
        std::iter::from_fn(move || {
            let (head, rest) =
                mailbox[Some(next).filter(|&next| next != 0)?..].split_at(size_of::<LogEntry>());
            let entry: LogEntry = bytemuck::pod_read_unaligned(head);
            next = entry.next as usize;
            Some((entry.kind, &rest[..entry.bytes as usize]))
        })
    }
}

/// Takes in what a lane has read of stdin. One that would run out in its next launch gets more before that.
fn note_stdin(task: &mut Task, report: &Lane) {
    task.wasi.skip_stdin(report.stdin_taken as usize);
    if task.fuel_at_stdin == 0 {
        task.fuel_at_stdin = report.fuel_at_stdin as u64;
    }
    let mut runs_out = false;
    if let Some(sent) = &mut task.on_lane.stdin {
        sent.bytes -= report.stdin_taken;
        runs_out = !sent.is_all && sent.bytes / 2 < report.stdin_taken;
    }
    if runs_out {
        (task.on_lane.stdin, task.on_lane.is_running) = (None, false);
    }
    let has_run_out = runs_out || report.hypercall_num == Wasi::fd_read.number();
    task.hints.update(report, !task.transfers.is_empty(), has_run_out);
}

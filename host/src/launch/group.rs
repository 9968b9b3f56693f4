//! Lanes that share buffers and are launched together.

use super::lane_table::{LaneId, LaneTable, Lanes};
use super::mailbox::{Allowance, Contents, LaunchReport, Mailbox, MailboxLayout, Packer, Unpacker};
use super::plan::{self, Planner};
use super::storage::Storage;
use super::{Phase, PreparedReplies, ServicePool};
use crate::device::{Done, FAILED, Handle, LAUNCH_FAILED};
use crate::memory::HostMemory;
use crate::policy::{HotSet, JobStats, MailboxLimits, Pace, Shape, TierProfile};
use crate::service::{ReadNow, Task, Transfers};
use crate::spec::RunSpec;
use crate::sync::lock;
use crate::tiering::{DeviceContext, ModuleKernels, SharedKernels};
use anyhow::{Context, Result};
use gpuwasm_cl::abi::{INTERPRETER_WEIGHT, SPACE_HEAP, WarpEntry};
use gpuwasm_compiler::Image;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// A round trip takes longer than its commands do. Up to this much of that is its own latency,
/// and the rest is waiting for the other group or the caller.
const MAX_LATENCY_SECONDS: f64 = 100e-6;
/// The lanes of one thread's part. Bytes that lanes share go up once for each packed part, so those are large.
const LANES_PER_PACKED_PART: usize = 4096;
const LANES_PER_PART: usize = 512;

/// What holds for all lanes of one launch.
#[derive(Clone, Copy)]
pub(crate) struct LaunchParams<'a> {
    pub spec: &'a RunSpec,
    pub image: &'a Image,
    pub memory: &'a HostMemory,
    pub pool: &'a ServicePool,
    /// `None` if the host takes every call.
    pub replies: Option<&'a PreparedReplies>,
    pub job_stats: Option<JobStats>,
    /// Whether every lane must report, with the number of blocks that it has written.
    pub is_pilot: bool,
}

/// A launch that has been submitted.
struct InFlight {
    layout: MailboxLayout,
    submitted: Instant,
    warps: usize,
    running_lanes: u64,
    sample_stride: usize,
    initialises: bool,
}

pub(crate) struct Group {
    /// It is first, so that a running launch ends before anything else is dropped.
    mailbox: Mailbox,
    context: Arc<DeviceContext>,
    kernels: SharedKernels,
    storage: Storage,
    table: LaneTable,
    planner: Planner,
    in_flight: Option<InFlight>,
    /// The seconds of all its launches, and what they were when lanes last counted their calls.
    clock: f64,
    counted_at: f64,
    /// Whether its last launch ran next to nothing in the interpreter. Before any, whether its kernel is a compiled one.
    is_all_compiled: bool,
    /// No running job has had more seconds than this.
    longest_seconds: f64,
    /// Whether every lane must report in the next launch.
    pub wants_all_reports: bool,
    /// The pages that lanes have asked for, if the pool did not have them in the last launch.
    pub pool_shortage: Option<u32>,
    packing: Phase,
    unpacking: Phase,
    servicing: Phase,
}

impl Group {
    /// Only the group of a lone job `may_pass_share` of the host's memory. See [`Storage::image`].
    pub fn new(
        kernels: &ModuleKernels,
        memory: &HostMemory,
        (shape, image): (Shape, Option<Handle>),
        may_pass_share: bool,
    ) -> Result<Self> {
        let (context, kernels) = (kernels.context.clone(), kernels.for_target(shape.target));
        let is_all_compiled = !kernels.lock().compiled_set().is_empty();
        let storage = Storage::new(&context, memory, (shape, image), may_pass_share)?;
        tracing::debug!("new group: {shape:?}");
        Ok(Self {
            mailbox: Mailbox::new(&context, MailboxLimits::new(&context.model, memory.shares.mailbox))?,
            context,
            kernels,
            storage,
            table: LaneTable::new(shape.lanes, shape.target.warp as usize),
            planner: Planner::default(),
            in_flight: None,
            clock: 0.0,
            counted_at: f64::NEG_INFINITY,
            is_all_compiled,
            longest_seconds: 0.0,
            wants_all_reports: false,
            pool_shortage: None,
            packing: Phase::new(LANES_PER_PACKED_PART),
            unpacking: Phase::new(LANES_PER_PART),
            servicing: Phase::new(LANES_PER_PART),
        })
    }

    pub fn shape(&self) -> &Shape {
        &self.storage.shape
    }

    pub fn compiled_set(&self) -> HotSet {
        self.kernels.lock().compiled_set()
    }

    pub fn is_running(&self) -> bool {
        self.in_flight.is_some()
    }

    /// When its running launch was submitted.
    pub fn submitted(&self) -> Option<Instant> {
        self.in_flight.as_ref().map(|launch| launch.submitted)
    }

    /// Fails if its launch has.
    pub fn check(&mut self) -> Result<()> {
        self.mailbox.queue().check().context(FAILED)
    }

    /// How many jobs it holds.
    pub fn residents(&self) -> usize {
        self.table.residents()
    }

    pub fn is_empty(&self) -> bool {
        self.residents() == 0
    }

    /// How many of them have something for the device to do.
    pub fn busy_lanes(&self) -> u64 {
        self.table.warps.iter().map(|warp| u64::from((warp.pending | warp.running).count_ones())).sum()
    }

    /// How many of its first lanes reach to the last that has a job.
    pub fn occupied_extent(&self) -> usize {
        self.table.slots.iter().rposition(|slot| slot.task.is_some()).map_or(0, |last| last + 1)
    }

    /// Of the lanes of the warps that have had jobs, the share that last started with one.
    pub fn filled_share(&self) -> f64 {
        let filled = self.table.warps.iter().map(|warp| warp.filled as usize).filter(|&jobs| jobs > 0);
        filled.clone().sum::<usize>() as f64 / (filled.count().max(1) * self.table.width) as f64
    }

    /// See [`LaneTable::vacant_lanes`].
    pub fn vacant_lanes(&self, open_lanes: usize) -> usize {
        self.table.vacant_lanes(open_lanes)
    }

    /// Gives each task that `next` has a vacant lane among the first `open_lanes`, and says whether there was any.
    /// `last` is the last lane that was filled in this round.
    pub fn assign(
        &mut self,
        last: &mut Option<LaneId>,
        open_lanes: usize,
        mut next: impl FnMut() -> Option<Box<Task>>,
    ) -> bool {
        let before = *last;
        while let Some(lane) = self.table.vacancy(*last, open_lanes)
            && let Some(task) = next()
        {
            self.table.assign(lane, task);
            *last = Some(lane);
        }
        *last != before
    }

    /// Shows these lanes' tasks to `visit`, which may take them. It may change only a task whose lane
    /// has reported since it last ran.
    pub fn for_each(&mut self, lanes: Lanes, visit: impl FnMut(LaneId, &mut Option<Box<Task>>)) {
        self.table.for_each(lanes, visit);
    }

    /// Submits the next launch, if any lane has something to do. `adjust` may shorten each warp's slice.
    /// Gives how many kernels it launched, and how many lanes of the kernel the device can hold if that is known.
    pub fn launch(
        &mut self,
        params: &LaunchParams,
        pace: &Pace,
        mut adjust: impl FnMut(&mut WarpEntry),
        done: Done,
    ) -> Result<Option<(u64, Option<u64>)>> {
        let limits = self.mailbox.limits;
        let Some(selection) = self.planner.select(&mut self.table, pace, &limits) else { return Ok(None) };
        let max_entry_bytes = limits.max_entry_bytes(selection.warps * self.table.width);
        let (shape, clock, sent_bytes) =
            (self.storage.shape, self.clock, limits.bytes_per_command(selection.commands));
        let parts = self.table.update(Lanes::Commanded, (params.pool, &mut self.packing), |visits| {
            let mut packer = Packer::new(params, &shape, visits.len());
            for visit in visits {
                packer.add_task(visit.slot, Allowance::new(visit.slice, max_entry_bytes, sent_bytes), clock);
            }
            packer.part
        });

        let may_time_out = params
            .spec
            .timeout
            .is_some_and(|timeout| self.longest_seconds + 2.0 * pace.max_seconds() > timeout.as_secs_f64());
        let is_asked =
            std::mem::take(&mut self.wants_all_reports) || params.spec.inspection.profile || params.is_pilot;
        let all_report = limits.all_lanes_report || is_asked || may_time_out;
        if all_report {
            self.longest_seconds = 0.0;
        }
        let sample_stride = if all_report { 1 } else { MailboxLimits::sample_stride(selection.warps) };
        let mut entries = plan::entries(&mut self.table, all_report, sample_stride);
        for entry in &mut entries {
            if params.spec.inspection.has_fixed_order() {
                self.stop_just_past_fuel(params.spec, entry);
            }
            adjust(entry);
            self.table.warps[entry.first_lane as usize / self.table.width].slice = entry.slice;
        }
        let running_lanes = entries.iter().map(|entry| u64::from(entry.running.count_ones())).sum();

        let interprets = params.spec.tuning.alternate_tiers && fastrand::bool();
        let loaded =
            if interprets { self.kernels.lock().interpreter() } else { self.kernels.lock().kernel() }?;
        // Where slices are forced, what is counted does not depend on time either.
        let seconds_since = match self.kernels.lock().wants_call_counts() {
            true if params.spec.tuning.slice.is_some() => f64::INFINITY,
            true => self.clock - self.counted_at,
            false => 0.0,
        };
        let counting_lanes = limits.counting_lanes(selection.warps, seconds_since, self.is_all_compiled);
        if counting_lanes > 0 {
            self.counted_at = self.clock;
        }
        // A profile's samples are where slices end, so there the work must decide.
        let time_limit = pace.time_limit().filter(|_| !params.spec.inspection.profile);
        let (resident_lanes, contents) =
            (loaded.resident_lanes, Contents { entries, parts, max_entry_bytes, counting_lanes, time_limit });
        let (launch, layout) =
            self.mailbox.stage(params, (&self.storage, loaded), contents).context(LAUNCH_FAILED)?;
        let kernels = 1 + u64::from(launch.initialises);
        let submitted = Instant::now();
        self.in_flight = Some(InFlight {
            layout,
            submitted,
            warps: selection.warps,
            running_lanes,
            sample_stride,
            initialises: launch.initialises,
        });
        self.mailbox.queue().submit(launch, done).context(LAUNCH_FAILED)?;
        Ok(Some((kernels, resident_lanes)))
    }

    /// Has a lone lane stop at the same place in each run: the first at which it can, past its limit on fuel.
    fn stop_just_past_fuel(&self, spec: &RunSpec, entry: &mut WarpEntry) {
        let used = self.table.slots[entry.first_lane as usize].task.as_ref().map_or(0, |task| task.fuel());
        let left = spec.fuel.unwrap_or(u64::MAX).saturating_sub(used).saturating_add(1);
        entry.slice = left.saturating_mul(INTERPRETER_WEIGHT.into()).min(entry.slice.into()) as u32;
        entry.sample_phase = u32::MAX;
    }

    /// Takes in the launch that ended at `ended`, and brings the tasks that have reported up to date.
    pub fn unpack(&mut self, params: &LaunchParams, ended: Instant) -> Result<LaunchReport> {
        let launch = self.in_flight.as_ref().context("no launch was submitted")?;
        let mut received = self.mailbox.receive(&launch.layout)?;
        let timing = &mut received.timing;
        let round_trip = ended.saturating_duration_since(launch.submitted).as_secs_f64();
        let unexplained = round_trip - timing.kernel_seconds - timing.transfer_seconds;
        timing.transfer_seconds += unexplained.clamp(0.0, MAX_LATENCY_SECONDS);
        let (mut report, all_own_work) = received.index(&mut self.table, launch.sample_stride);
        (report.load.warps, report.load.lanes) = (launch.warps, launch.running_lanes);
        report.has_initialised = launch.initialises;

        let (model, kernel_seconds) = (&self.context.model, report.load.kernel_seconds);
        let cores = if model.is_gpu() { 1 } else { model.compute_units.min(launch.warps as u64) };
        let core_seconds = kernel_seconds * cores as f64;
        // A driver's launch is charged for whatever else the process does meanwhile, but never for more than its cores.
        report.activity.seconds =
            received.timing.processor_seconds.map_or(core_seconds, |own| own.min(core_seconds));
        self.clock += kernel_seconds + report.transfer_seconds;
        let unpacker = Unpacker {
            received: &received,
            memory: params.memory,
            group_clock: self.clock,
            seconds_per_work: (!model.is_gpu())
                .then(|| (core_seconds + report.transfer_seconds) / all_own_work),
        };
        let sums = self.table.update(Lanes::Reported, (params.pool, &mut self.unpacking), |visits| {
            let mut sums = Default::default();
            visits.iter_mut().for_each(|visit| unpacker.unpack(visit.slot, &mut sums));
            sums
        });
        sums.iter().for_each(|sums| report.reported.merge(sums));
        self.longest_seconds += kernel_seconds + report.transfer_seconds;
        self.longest_seconds = self.longest_seconds.max(report.reported.longest_seconds);

        let (asked_pages, pool_pages) = (received.counts.pool_pages, self.storage.shape.pool_pages);
        self.storage.pool_pages_taken = asked_pages.min(pool_pages);
        self.pool_shortage = Some(asked_pages).filter(|&asked| asked > pool_pages);
        self.in_flight = None;
        self.is_all_compiled = report.activity.interpreted <= report.activity.fuel / 100;
        self.kernels.lock().record(&report.activity, params.job_stats);
        if !params.spec.is_sample {
            self.kernels.lock().consider(TierProfile::EARNS_BUILD);
        }
        Ok(report)
    }

    /// Shows each task that has reported to `attend`, on as many threads as pays, and gives each part's results.
    pub fn service<R: Send>(
        &mut self,
        params: &LaunchParams,
        new_results: impl Fn(usize) -> R + Sync,
        attend: impl Fn(&mut R, &mut Option<Box<Task>>, ReadNow) + Sync,
    ) -> Vec<R> {
        let reader =
            Reader { mailbox: Mutex::new(&mut self.mailbox), storage: &self.storage, kernels: &self.kernels };
        let results = self.table.update(Lanes::Reported, (params.pool, &mut self.servicing), |visits| {
            let mut results = new_results(visits.len());
            for visit in visits {
                let lane = visit.slot.id;
                attend(&mut results, &mut visit.slot.task, &|range| reader.read(params, lane, range));
            }
            results
        });
        self.table.warps.iter_mut().for_each(|warp| warp.reported = 0);
        results
    }

    /// Copies its lanes to a shape with more room, and says whether the device had room for that.
    /// A lane that the new shape lacks must have no job.
    pub fn resize(&mut self, memory: &HostMemory, shape: Shape, may_pass_share: bool) -> bool {
        let used = self.table.slots.iter().rposition(|slot| slot.dirty.pages > 0 || slot.task.is_some());
        let kept = used.map_or(0, |last| last + 1).min(shape.lanes);
        match self.storage.resize(
            (&self.context, self.mailbox.queue()),
            memory,
            (shape, kept),
            may_pass_share,
        ) {
            Ok(()) => {
                tracing::debug!("resized group: {shape:?}");
                self.table.resize(shape.lanes);
                true
            }
            Err(error) => {
                tracing::debug!("cannot resize a group: {error:#}");
                false
            }
        }
    }

    /// It takes no more new jobs.
    pub fn narrow(&mut self) {
        self.storage.shape.is_narrowed = true;
    }
}

/// Reads from lanes' heaps at once, each time with a round trip of its own.
struct Reader<'a> {
    mailbox: Mutex<&'a mut Mailbox>,
    storage: &'a Storage,
    kernels: &'a SharedKernels,
}

impl Reader<'_> {
    fn read(&self, params: &LaunchParams, lane: LaneId, range: Range<u64>) -> Result<Vec<u8>> {
        let (mut mailbox, shape, mut content) = (lock(&self.mailbox), &self.storage.shape, Vec::new());
        let (max_entry_bytes, first_lane) =
            (mailbox.limits.max_entry_bytes(1), lane.first_of_warp(shape.target.warp));
        for start in range.clone().step_by(max_entry_bytes as usize) {
            let (mut transfers, mut packer) = (Transfers::default(), Packer::new(params, shape, 1));
            transfers.read(SPACE_HEAP, start, (range.end - start).min(max_entry_bytes));
            packer.add_transfers_only(&transfers, Allowance::new(u32::MAX, max_entry_bytes, u64::MAX))?;
            let entry =
                WarpEntry { first_lane, commanded: 1 << (lane.0 - first_lane), ..WarpEntry::default() };
            let contents = Contents {
                entries: vec![entry],
                parts: vec![packer.part],
                max_entry_bytes,
                counting_lanes: 0,
                time_limit: None,
            };
            let loaded = self.kernels.lock().kernel()?;
            let (launch, layout) =
                mailbox.stage(params, (self.storage, loaded), contents).context(LAUNCH_FAILED)?;
            mailbox.queue().run(launch)?;
            let received = mailbox.receive(&layout)?;
            let entries = received.reports.iter().flat_map(|report| received.log_entries(report.first_entry));
            entries.for_each(|(_, bytes)| content.extend_from_slice(bytes));
        }
        Ok(content)
    }
}

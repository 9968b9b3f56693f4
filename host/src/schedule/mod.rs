//! Streams the jobs of one [`JobQueue`] through the lanes of one or more devices.
//!
//! Each device has a [`DeviceRunner`] with two groups, so that the host services one while the device runs
//! the other. A group goes round: vacant lanes take jobs, a launch is submitted, its completion wakes the
//! scheduler, and each lane that has reported is serviced.
//!
//! The scheduler runs on the caller's thread, which does little for each job: it takes it from the source and
//! hands its outcome on. All else is shared among the threads of the [`ServicePool`].
//!
//! | Step | Where |
//! |---|---|
//! | The start that jobs share is run | `start` |
//! | A job is taken and set up | `job_queue` |
//! | It gets a lane, in a group that is made or enlarged to suit | `assign` |
//! | With a CPU that stands by for a GPU, one of the two takes it | `device_choice` |
//! | A launch ends | `events`, `runner`, `lockstep` |
//! | Its jobs end, wait, grow or leave their lanes | `verdicts`, `parking`, `runner` |
//! | Warm instances are called, read and saved | `instances` |
//! | Outcomes wait for their turn | `reorder` |
//! | The run is counted and watched | `run_stats`, `observer` |

mod assign;
mod device_choice;
mod events;
mod instances;
mod job_queue;
mod lockstep;
mod observer;
mod parking;
mod reorder;
mod run_stats;
mod runner;
mod start;
mod verdicts;

pub(crate) use job_queue::Source;
pub(crate) use observer::{EndedLaunch, Observer};
pub(crate) use reorder::Reorder;
pub(crate) use runner::{GroupId, sizing};
pub(crate) use start::KeptStart;
pub(crate) use verdicts::Ended;

use crate::device::SILENCE;
use crate::launch::{Group, Lanes, LaunchParams, PreparedReplies, ServicePool};
use crate::memory::HostMemory;
use crate::model::{Profile, Stats};
use crate::policy::{FloatChoice, GROUPS, JobStats};
use crate::service::{Blocks, Entry, Service, Task, Verdict};
use crate::spec::RunSpec;
use crate::tiering::ModuleKernels;
use anyhow::{Result, ensure};
use events::{Event, Events};
use job_queue::JobQueue;
use parking::Alarm;
use run_stats::RunStats;
use runner::DeviceRunner;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;
use verdicts::Verdicts;

/// What a run is given.
pub(crate) struct RunSetup {
    pub spec: RunSpec,
    pub entry: Entry,
    /// The module's kernels on each device.
    pub devices: Vec<Arc<ModuleKernels>>,
    /// See [`crate::device::Opened::has_standby`].
    pub has_standby: bool,
    pub pool: Arc<ServicePool>,
    /// `None` unless it shares another run's budget.
    pub memory: Option<Arc<HostMemory>>,
    /// The most jobs that there will be, if that is known.
    pub expected_jobs: Option<usize>,
    pub observers: Vec<Box<dyn Observer>>,
    /// `None` unless it shares its start with other runs.
    pub kept_start: Option<Arc<KeptStart>>,
}

/// The parts of a run that do not change while jobs run, which all threads use.
pub(crate) struct Shared {
    pub spec: Arc<RunSpec>,
    pub memory: Arc<HostMemory>,
    pub pool: Arc<ServicePool>,
    pub entry: Entry,
    replies: Option<PreparedReplies>,
    service: Service,
    blocks: Option<Arc<Blocks>>,
}

impl Shared {
    fn launch_params(&self, job_stats: Option<JobStats>) -> LaunchParams<'_> {
        LaunchParams {
            spec: &self.spec,
            image: &self.entry.origin.image,
            memory: &self.memory,
            pool: &self.pool,
            replies: self.replies.as_ref(),
            job_stats,
            is_pilot: false,
        }
    }
}

pub(crate) struct Scheduler {
    runners: Vec<DeviceRunner>,
    /// `None` unless a CPU stands by for the GPU.
    float_choice: Option<FloatChoice>,
    has_announced_cpu: bool,
    pub shared: Shared,
    queue: JobQueue,
    events: Events,
    alarm: Alarm,
    /// When a parked job that holds up another should give up its lane.
    next_clearing: Option<Instant>,
    /// When to ask whether a launch has failed without a word.
    next_check: Instant,
    stats: RunStats,
    observers: Vec<Box<dyn Observer>>,
    /// The jobs that have ended since the caller last took them.
    pub ended: Ended,
    /// Whether a job has failed under [`crate::Batch::halt`].
    is_halting: bool,
    kept_start: Option<Arc<KeptStart>>,
    /// Lines for the user about the shared start and the device, until the caller takes them.
    pub notices: Vec<String>,
    /// See [`crate::Canceller::watch`].
    _on_cancel: Option<Arc<Waker>>,
}

impl Scheduler {
    pub fn new(setup: RunSetup) -> Self {
        Self::with_events(setup, Events::new())
    }

    fn with_events(setup: RunSetup, events: Events) -> Self {
        let RunSetup {
            spec,
            entry,
            devices,
            has_standby,
            pool,
            memory,
            expected_jobs,
            observers,
            kept_start,
        } = setup;
        let spec = Arc::new(spec);
        let models: Vec<_> = devices.iter().map(|kernels| kernels.context.model).collect();
        let memory = memory.unwrap_or_else(|| {
            HostMemory::new(spec.host_memory, &models, spec.inspection.verify > 0.0).into()
        });
        let stats = RunStats::new(devices.clone());
        // Devices whose lanes are host memory divide the share for lanes, unless they take turns.
        let sharers =
            if has_standby { 1 } else { models.iter().filter(|model| model.shares_host_memory).count() };
        let host_bytes = memory.shares.lanes / sharers.max(1) as u64;
        let mut runners: Vec<_> = devices
            .into_iter()
            .map(|kernels| DeviceRunner::new(&spec, kernels, host_bytes, stats.job_stats))
            .collect();
        runners.iter_mut().for_each(|runner| runner.change_image(entry.origin.needs));
        let max_in_flight =
            runners.iter().map(|runner| runner.sizing.max_jobs_in_flight()).fold(0, u64::saturating_add);
        let waker = events.parked.waker.clone();
        let _on_cancel = spec.canceller.as_ref().map(|canceller| canceller.watch(waker.clone()));
        let mut queue = JobQueue::new(&spec, expected_jobs, max_in_flight, events.source.waker.clone());
        queue.awaits_start = spec.tries_shared_start(expected_jobs) && !entry.plays_tapes();
        let blocks = Blocks::new(&spec, waker.clone()).map(Arc::new);
        let shared = Shared {
            service: Service::new(spec.clone(), memory.clone(), waker, blocks.clone(), !observers.is_empty()),
            replies: PreparedReplies::new(&spec, &memory),
            spec,
            memory,
            pool,
            entry,
            blocks,
        };
        let mut scheduler = Self {
            runners,
            float_choice: None,
            has_announced_cpu: false,
            queue,
            shared,
            events,
            alarm: Alarm::Off,
            next_clearing: None,
            next_check: Instant::now() + SILENCE,
            stats,
            observers,
            ended: Ended::default(),
            is_halting: false,
            kept_start,
            notices: Vec::new(),
            _on_cancel,
        };
        if has_standby {
            scheduler.start_device_choice();
        }
        scheduler
    }

    fn groups(&self) -> impl Iterator<Item = &Group> + Clone {
        groups(&self.runners)
    }

    /// Waits for one event and deals with it. `false` means that there was nothing left to run.
    /// `idle` is called before a wait.
    pub fn advance(&mut self, source: &mut Source, idle: &mut dyn FnMut() -> Result<()>) -> Result<bool> {
        self.stats.resume();
        self.launch_idle_groups(source)?;
        if self.has_outcomes_to_give() || self.share_start(idle)? {
            return Ok(true);
        }
        let is_running = self.groups().any(Group::is_running);
        if !is_running && !self.queue.is_waiting_for_source && self.alarm == Alarm::Off {
            self.stats.pause();
            ensure!(
                self.queue.ready.is_empty() && self.queue.evicted.is_empty(),
                "no device has room for the jobs that are left"
            );
            return Ok(false);
        }
        // While a GPU works, the jobs of its next wave are set up.
        let chosen = self.runners.iter().enumerate().filter(|(device, _)| self.is_chosen(*device));
        let next_wave = chosen.map(|(_, runner)| runner.lanes_to_prepare()).sum();
        while is_running && self.events.is_empty() && self.queue.prepare_some(&self.shared, source, next_wave)
        {
        }
        self.take_in_unstarted()?;
        if self.events.is_empty() && !self.has_outcomes_to_give() {
            idle()?;
            let deadlines = [self.alarm.time(), self.next_clearing, is_running.then_some(self.next_check)];
            let event = self.events.wait(deadlines.into_iter().flatten().min());
            return self.handle(event, source).map(|()| true);
        }
        self.handle(self.events.poll(), source).map(|()| true)
    }

    /// The outcomes of warm instances are taken only once all have them.
    fn has_outcomes_to_give(&self) -> bool {
        !self.ended.is_empty() && !self.shared.spec.warm
    }

    /// Deals with an event if one is waiting, so that the device has work while the caller reads many outcomes.
    /// It takes new jobs only if the `unread` outcomes are few beside the lanes.
    pub fn poll(&mut self, source: &mut Source, unread: u64) -> Result<()> {
        let Some(event) = self.events.poll() else { return Ok(()) };
        self.queue.is_paused =
            unread > self.groups().map(|group| group.shape().lanes as u64).sum::<u64>() / 2;
        let handled = self.handle(Some(event), source);
        self.queue.is_paused = false;
        handled
    }

    fn handle(&mut self, mut event: Option<Event>, source: &mut Source) -> Result<()> {
        // A launch that has ended meanwhile may need less of the host to go on.
        while let Some(Event::Completed(id, ended)) = event {
            self.complete_launch(id, ended)?;
            event = self.events.poll();
        }
        if self.next_check <= Instant::now() {
            self.next_check = Instant::now() + SILENCE;
            let groups = groups_mut(&mut self.runners);
            groups.filter(|group| group.is_running()).try_for_each(Group::check)?;
        }
        self.queue.is_waiting_for_source &= !self.events.source.take_notification();
        self.attend_to_parked()?;
        // The device has work while the caller deals with the outcomes.
        self.launch_idle_groups(source)
    }

    /// Cancels the jobs in flight and takes no more, if the run halts at a failure.
    pub fn halt_if_asked(&mut self) {
        self.is_halting |= self.shared.spec.halt;
        self.queue.is_exhausted |= self.is_halting;
    }

    pub fn stats(&self) -> Stats {
        self.stats.stats()
    }

    /// Leaves the builds so far out of the statistics.
    pub fn forget_builds(&mut self) {
        self.stats.forget_builds();
    }

    /// The statistics since this was last called.
    pub fn take_stats(&mut self) -> Stats {
        let stats = self.stats();
        self.stats.restart();
        stats
    }

    pub fn profile(&self) -> Option<Profile> {
        self.observers.iter().find_map(|observer| observer.profile())
    }

    /// Tells the observers that no launch will follow.
    pub fn end_observers(&mut self) -> Result<()> {
        self.observers.iter_mut().try_for_each(|observer| observer.end_run())
    }

    /// Refills and launches each group that is not running. Those that have jobs go first, since they are
    /// quick to launch. Among the others, every device's first group goes before any second one.
    fn launch_idle_groups(&mut self, source: &mut Source) -> Result<()> {
        self.next_clearing = None;
        self.drop_unchosen_groups();
        let devices = 0..self.runners.len();
        let mut ids: SmallVec<[_; GROUPS]> = (0..GROUPS)
            .flat_map(|slot| devices.clone().map(move |device| GroupId { device, slot }))
            .collect();
        ids.sort_by_key(|id| self.runners[id.device].groups[id.slot].as_ref().is_none_or(Group::is_empty));
        for id in ids {
            if !self.runners[id.device].groups[id.slot].as_ref().is_some_and(Group::is_running) {
                self.refill(id, source)?;
                self.take_in_unstarted()?;
                if self.is_halting {
                    return self.cancel();
                }
                self.launch(id)?;
            }
        }
        Ok(())
    }

    fn launch(&mut self, id: GroupId) -> Result<()> {
        if let Some(group) = &mut self.runners[id.device].groups[id.slot] {
            group.wants_all_reports |= self.shared.spec.is_cancelled();
        }
        let events = self.events.sender.clone();
        let done = Box::new(move || _ = events.send(Event::Completed(id, Instant::now())));
        let adjust =
            |entry: &mut _| self.observers.iter_mut().for_each(|observer| observer.adjust_warp(id, entry));
        let params = self.shared.launch_params(self.stats.job_stats);
        let kernels = self.runners[id.device].launch(id.slot, params, adjust, done)?;
        self.stats.add_submitted(kernels, groups(&self.runners));
        Ok(())
    }

    /// Takes in a launch that has ended, and services the jobs that have reported.
    fn complete_launch(&mut self, id: GroupId, ended: Instant) -> Result<()> {
        let (shared, runner) = (&self.shared, &mut self.runners[id.device]);
        let Some(group) = &mut runner.groups[id.slot] else {
            unreachable!("a running group is never dropped")
        };
        let (params, submitted) =
            (shared.launch_params(self.stats.job_stats), group.submitted().unwrap_or(ended));
        let report = group.unpack(&params, ended)?;
        self.stats.add_launch(&report, group.shape().target);
        let launch = EndedLaunch { group: id, submitted, ended, report: &report };
        self.observers.iter_mut().for_each(|observer| observer.before_service(&launch, group));

        let started = Instant::now();
        let parts = group.service(&params, Verdicts::with_capacity, |verdicts, task, read_now| {
            let verdict = task.as_mut().map_or(Verdict::Stays, |task| shared.service.attend(task, read_now));
            verdicts.add(&shared.spec, task, verdict);
        });
        self.stats.stats.host_seconds += started.elapsed().as_secs_f64();
        if let Some(counts) = shared.service.take_counts() {
            let mut hypercalls = BTreeMap::new();
            for (function, count) in counts {
                *hypercalls.entry(shared.spec.symbols().name(function).to_string()).or_default() += count;
            }
            self.observers
                .iter_mut()
                .for_each(|observer| observer.after_service(&launch, group, &hypercalls));
        }
        let most_needed = parts.iter().map(|part| part.most_needed).fold([0; 3], verdicts::larger_needs);
        parts.into_iter().try_for_each(|verdicts| self.take_in(verdicts))?;
        let is_alone = self.queue.in_flight() == 1;
        self.runners[id.device].follow_up(
            &self.shared,
            &launch,
            (most_needed, is_alone),
            &mut self.stats.job_stats,
        );
        self.review_device_choice(id.device, &report.activity);
        Ok(())
    }

    /// Acts on what has become of some jobs.
    fn take_in(&mut self, verdicts: Verdicts) -> Result<()> {
        let Verdicts { outcomes, with_attachments, left, has_failure, lost_instance, alarm, counts, .. } =
            verdicts;
        if let Some(error) = lost_instance {
            return Err(error);
        }
        self.stats.add_verdicts(&counts, left.len());
        self.alarm = self.alarm.with(alarm);
        for task in left {
            // It may have missed its notification while it was leaving.
            if task.parked.as_ref().is_some_and(|parked| parked.listens) {
                self.events.parked.waker.wake_by_ref();
            }
            self.queue.add_left(task);
        }
        if let Some(blocks) = &self.shared.blocks {
            let all = outcomes.iter().chain(with_attachments.iter().map(|(outcome, _)| outcome));
            all.for_each(|outcome| blocks.end_job(outcome));
            // Running jobs of a block that has failed are cancelled when they next report.
            let groups = groups_mut(&mut self.runners);
            groups.for_each(|group| group.wants_all_reports |= has_failure);
        }
        if has_failure {
            self.halt_if_asked();
        }
        if !self.shared.spec.warm {
            self.queue.ended += (outcomes.len() + with_attachments.len()) as u64;
        }
        self.ended.add(outcomes, with_attachments);
        Ok(())
    }

    /// Takes in the jobs that ended while they were set up.
    fn take_in_unstarted(&mut self) -> Result<()> {
        let mut verdicts = Verdicts::default();
        for outcome in self.queue.unstarted.drain(..) {
            verdicts.counts.shared_fuel += outcome.fuel;
            verdicts.add_outcome(&self.shared.spec, outcome, None);
        }
        self.take_in(verdicts)
    }

    /// Ends every job that is not in a launch.
    fn cancel(&mut self) -> Result<()> {
        let (spec, mut verdicts) = (&self.shared.spec, Verdicts::default());
        let mut cancel = |task: &mut Option<Box<Task>>| {
            let verdict = task.as_mut().map_or(Verdict::Stays, |task| Verdict::Ended(task.cancel(spec)));
            verdicts.add(spec, task, verdict);
        };
        let groups = groups_mut(&mut self.runners);
        for group in groups.filter(|group| !group.is_running()) {
            group.for_each(Lanes::Occupied, |_, task| cancel(task));
        }
        self.queue.close().for_each(|task| cancel(&mut Some(task)));
        self.alarm = Alarm::Off;
        self.take_in(verdicts)
    }

    /// Shows each job that is parked or idle to `visit`, whether or not it has a lane. It may take them.
    fn visit_resting(&mut self, mut visit: impl FnMut(&Shared, &mut Option<Box<Task>>)) {
        for group in groups_mut(&mut self.runners) {
            group.for_each(Lanes::Resting, |_, task| visit(&self.shared, task));
        }
        for mut task in self.queue.take_resting().map(Some) {
            visit(&self.shared, &mut task);
            if let Some(task) = task {
                self.queue.add_left(task);
            }
        }
    }
}

fn groups(runners: &[DeviceRunner]) -> impl Iterator<Item = &Group> + Clone {
    runners.iter().flat_map(|runner| runner.groups.iter().flatten())
}

fn groups_mut(runners: &mut [DeviceRunner]) -> impl Iterator<Item = &mut Group> {
    runners.iter_mut().flat_map(|runner| runner.groups.iter_mut().flatten())
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        for runner in &mut self.runners {
            runner.end_run(&self.shared.spec, self.stats.job_stats, self.queue.known_jobs());
        }
    }
}

//! The jobs that are on no lane: those still to come, those that wait for one, and those that
//! have given theirs up while they have nothing to do.

use super::Shared;
use crate::launch::Phase;
use crate::model::{Job, Outcome};
use crate::policy::BYTES_PER_JOB;
use crate::service::{Arrival, Task};
use crate::spec::RunSpec;
use gpuwasm_cl::abi::SPACE_HEAP;
use std::collections::VecDeque;
use std::task::{Poll, Waker};

/// Jobs are taken from the source, and then set up together, this many at a time.
const JOBS_PER_STEP: usize = 8192;
const JOBS_PER_PART: usize = 512;
/// Jobs can end while they are set up. After this many, the caller gets their outcomes.
const MAX_UNSTARTED: usize = 1024;
/// What a resting job counts as besides its buffers.
const BYTES_PER_RESTING_JOB: u64 = 16 << 10;

/// Gives the next job, or `None` after the last.
pub(crate) type Source<'a> = dyn FnMut(&Waker) -> Poll<Option<Job>> + 'a;

/// The job whose turn it is.
#[derive(Clone, Copy)]
pub(super) enum Waiting {
    /// It has left a lane. See [`Task::needs`].
    Evicted {
        needs: [u64; 3],
    },
    New,
}

pub(super) struct JobQueue {
    /// Jobs that were moved off their lanes. They go before new ones.
    pub evicted: VecDeque<Box<Task>>,
    /// Not where jobs must be alive together: a large one could not end, and would take lanes from the others again.
    larger_jobs_go_first: bool,
    /// New jobs that are set up.
    pub ready: VecDeque<Box<Task>>,
    /// Parked jobs and idle instances, and all that they hold.
    resting: VecDeque<Box<Task>>,
    resting_bytes: u64,
    /// The outcomes of jobs that ended while they were set up.
    pub unstarted: Vec<Outcome>,
    /// The most jobs that there will be, if that is known.
    expected: Option<u64>,
    max_in_flight: u64,
    /// How many jobs the source has given, and how many of them have ended.
    taken: u64,
    pub ended: u64,
    /// The input of the last job, and of those that must be alive with it.
    together_bytes: u64,
    pub is_exhausted: bool,
    /// Whether the source has no job at hand, and will wake `waker` when it has.
    pub is_waiting_for_source: bool,
    /// Whether no job is to be taken for now.
    pub is_paused: bool,
    /// Whether a shared start must run before any job is set up, and the job that waits for that.
    pub awaits_start: bool,
    held_job: Option<Job>,
    waker: Waker,
    /// The jobs of one step, with their positions. It is kept for its allocation.
    step: Vec<(u64, Job)>,
    setting_up: Phase,
}

impl JobQueue {
    /// `devices_hold` is the most jobs in flight that the devices want.
    pub fn new(spec: &RunSpec, expected: Option<usize>, devices_hold: u64, waker: Waker) -> Self {
        let lanes = if spec.inspection.has_fixed_order() && !spec.warm { 1 } else { spec.lanes };
        Self {
            evicted: VecDeque::new(),
            larger_jobs_go_first: !spec.wasi.jobs_live_together,
            ready: VecDeque::new(),
            resting: VecDeque::new(),
            resting_bytes: 0,
            unstarted: Vec::new(),
            expected: expected.map(|jobs| jobs as u64),
            max_in_flight: lanes.min(devices_hold).max(spec.block_size().unwrap_or(1)),
            taken: 0,
            ended: 0,
            together_bytes: 0,
            is_exhausted: false,
            is_waiting_for_source: false,
            is_paused: false,
            awaits_start: false,
            held_job: None,
            waker,
            step: Vec::new(),
            setting_up: Phase::new(JOBS_PER_PART),
        }
    }

    /// The first job, if it has come and waits for the shared start. [`JobQueue::release`] must follow.
    pub fn take_held_job(&mut self) -> Option<Job> {
        self.held_job.take_if(|_| self.awaits_start)
    }

    pub fn release(&mut self, first_job: Job) {
        (self.held_job, self.awaits_start) = (Some(first_job), false);
    }

    /// Takes a task that no source has given.
    pub fn add_new(&mut self, task: Box<Task>) {
        self.taken += 1;
        self.ready.push_back(task);
    }

    pub fn in_flight(&self) -> u64 {
        self.taken - self.ended
    }

    /// How many jobs are known to share the lanes over the whole run.
    pub fn known_jobs(&self) -> u64 {
        self.expected.unwrap_or(self.taken).min(self.max_in_flight)
    }

    /// The most jobs that may be in flight from now on. `None` for a stream that has not ended.
    pub fn most_in_flight(&self) -> Option<u64> {
        let total = if self.is_exhausted { Some(self.taken) } else { self.expected };
        total.map(|total| (total.max(self.taken) - self.ended).min(self.max_in_flight))
    }

    /// The most new jobs that are still to get a lane, within the limit on jobs in flight.
    pub fn most_new(&self) -> u64 {
        let to_come = self.expected.map_or(u64::MAX, |expected| expected.saturating_sub(self.taken));
        to_come.saturating_add(self.ready.len() as u64).min(self.max_in_flight)
    }

    /// How many jobs have left their lanes.
    pub fn without_lane(&self) -> usize {
        self.evicted.len() + self.resting.len()
    }

    pub fn next_waiting(&mut self, shared: &Shared, source: &mut Source) -> Option<Waiting> {
        if let Some(task) = self.evicted.front() {
            return Some(Waiting::Evicted { needs: task.needs });
        }
        self.prepare(shared, source, 1);
        (!self.ready.is_empty()).then_some(Waiting::New)
    }

    /// Takes jobs and sets them up until `wanted` are ready, or no more may be taken.
    pub fn prepare(&mut self, shared: &Shared, source: &mut Source, wanted: usize) {
        while self.prepare_some(shared, source, wanted) {}
    }

    /// Does one step of that, and says whether it took any job.
    pub fn prepare_some(&mut self, shared: &Shared, source: &mut Source, wanted: usize) -> bool {
        let count = wanted.saturating_sub(self.ready.len()).min(JOBS_PER_STEP);
        // What the step's jobs hold is not charged until they are set up.
        let mut step_bytes = 0;
        while self.step.len() < count && self.may_take(shared, step_bytes) {
            match self.held_job.take().map_or_else(|| source(&self.waker), |job| Poll::Ready(Some(job))) {
                Poll::Ready(Some(job)) if self.awaits_start && job.refusal.is_none() => {
                    self.held_job = Some(job)
                }
                Poll::Ready(Some(job)) => {
                    let job = self.admit(shared, job, &mut step_bytes);
                    let ends_run = shared.spec.halt && job.refusal.is_some();
                    self.step.push((self.taken, job));
                    self.taken += 1;
                    self.is_exhausted |= ends_run;
                }
                Poll::Ready(None) => {
                    self.is_exhausted = true;
                    if let Some(blocks) = &shared.blocks {
                        blocks.close();
                    }
                }
                Poll::Pending => self.is_waiting_for_source = true,
            }
        }
        let parts = shared.pool.map_parts(&mut self.setting_up, &mut self.step, |jobs| {
            jobs.iter_mut().map(|(position, job)| set_up(shared, *position, job)).collect::<Vec<_>>()
        });
        // The thread that made the jobs frees them. Others would all wait for the lock on its part of the heap.
        self.step.clear();
        let has_taken = !parts.is_empty();
        for arrival in parts.into_iter().flatten() {
            match arrival {
                Ok(task) => self.ready.push_back(task),
                Err(outcome) => self.unstarted.push(*outcome),
            }
        }
        has_taken
    }

    /// The host memory that the jobs in flight hold besides their lanes and their output.
    fn input_bytes(&self, shared: &Shared, step_bytes: u64) -> u64 {
        shared.memory.inputs.used() + step_bytes + self.in_flight() * BYTES_PER_JOB
    }

    fn may_take(&self, shared: &Shared, step_bytes: u64) -> bool {
        let halts = shared.spec.halt && !self.unstarted.is_empty();
        let is_paused = self.is_paused || self.awaits_start && self.held_job.is_some();
        let is_stopped = self.is_exhausted || self.is_waiting_for_source || is_paused || halts;
        // After a shared start has failed, each job ends at once with a copy of its output.
        let copied_bytes = shared.entry.fork.as_ref().map_or(0, |fork| fork.output_of_failure());
        let is_full = self.in_flight() >= self.max_in_flight
            || self.unstarted.len() >= MAX_UNSTARTED
            || (self.unstarted.len() + self.step.len()) as u64 * copied_bytes > shared.memory.shares.inputs;
        let has_memory = self.input_bytes(shared, step_bytes) < shared.memory.shares.inputs
            && self.resting_bytes / 2 < max_resting_bytes(shared);
        !is_stopped && !is_full && (has_memory || self.in_flight() == 0 || joins_others(shared))
    }

    /// Counts a job that the source has given. It is refused if it cannot run within the user's budget.
    fn admit(&mut self, shared: &Shared, mut job: Job, step_bytes: &mut u64) -> Job {
        let (bytes, joins_others) = (job.input_bytes(), joins_others(shared));
        self.together_bytes = bytes + if joins_others { self.together_bytes + BYTES_PER_JOB } else { 0 };
        let what =
            if joins_others { "the input of all the jobs that must be alive together" } else { "its input" };
        if let Some(blocks) = &shared.blocks {
            blocks.join(job.index.unwrap_or(self.taken), self.taken);
        }
        match shared.memory.check_alone(what, self.together_bytes) {
            Ok(()) => *step_bytes += bytes + job.bytes_read_ahead(),
            Err(error) => job = Job { index: job.index, ..Job::refused(error.to_string()) },
        }
        job
    }

    /// Takes a job that has left its lane.
    pub fn add_left(&mut self, task: Box<Task>) {
        if task.is_resting() {
            self.resting_bytes += BYTES_PER_RESTING_JOB + task.held_bytes();
            self.resting.push_back(task);
        } else if self.larger_jobs_go_first
            && self.evicted.front().is_some_and(|first| heap_needs(&task) > heap_needs(first) / 2 * 3)
        {
            // The lanes that are made for it will hold the smaller jobs too, which then move only once.
            self.evicted.push_front(task);
        } else {
            self.evicted.push_back(task);
        }
    }

    /// Whether more jobs may leave their lanes to rest. Instances must, since they never end, and
    /// so must jobs that wait for the rest of their block. So must any job for one that was
    /// evicted, which may hold the descriptors that it waits for.
    pub fn has_room_to_rest(&self, shared: &Shared) -> bool {
        let must = shared.spec.warm || shared.blocks.is_some() || !self.evicted.is_empty();
        must || self.resting_bytes < max_resting_bytes(shared)
    }

    pub fn take_resting(&mut self) -> impl Iterator<Item = Box<Task>> + use<> {
        self.resting_bytes = 0;
        std::mem::take(&mut self.resting).into_iter()
    }

    /// Gives up every job, and takes no more.
    pub fn close(&mut self) -> impl Iterator<Item = Box<Task>> {
        (self.is_exhausted, self.is_waiting_for_source, self.held_job) = (true, false, None);
        self.evicted.drain(..).chain(self.resting.drain(..)).chain(self.ready.drain(..))
    }
}

/// Whether the next job must be alive together with the last: as a warm instance, or in a block that has begun.
/// It is then taken whatever the memory.
fn joins_others(shared: &Shared) -> bool {
    shared.spec.warm || shared.blocks.as_ref().is_some_and(|blocks| blocks.is_open())
}

fn set_up(shared: &Shared, position: u64, job: &mut Job) -> Arrival {
    let mut task = shared.entry.arrival(&shared.spec, &shared.memory, position, job)?;
    if let Some(outcome) = shared.blocks.as_ref().and_then(|blocks| blocks.cancellation(position)) {
        return Err(Box::new(task.end(&shared.spec, outcome)));
    }
    task.update_charge(&shared.memory);
    Ok(task)
}

fn heap_needs(task: &Task) -> u64 {
    task.needs[SPACE_HEAP as usize]
}

fn max_resting_bytes(shared: &Shared) -> u64 {
    shared.spec.tuning.resting_bytes.unwrap_or(shared.memory.shares.resting)
}

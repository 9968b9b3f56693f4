//! Describes a run, by filling in its [`RunSpec`].

use super::{Instances, Module, Outcomes, ReusableBatch};
use crate::inspect::{Profiler, Timeline, TimelineObserver};
use crate::model::{Access, DeviceKind, ForkPoint, Job, Value};
use crate::schedule::{KeptStart, Observer, RunSetup, Scheduler};
use crate::service::Entry;
use crate::spec::{Caller, Canceller, HostFunction, IntoHostFunction, Intrinsic, RunSpec};
use anyhow::{Context as _, Result, bail, ensure};
use gpuwasm_cl::hypercall::WASI_MODULE;
use gpuwasm_compiler::Signature;
use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

/// A run of many jobs of one module, while it is being described. Limits apply to each job alone.
#[derive(Clone)]
#[must_use]
pub struct Batch {
    pub(crate) module: Module,
    pub(crate) spec: RunSpec,
    /// The first thing that was wrong with a host function.
    bad_import: Option<String>,
    timeline: Option<Arc<Timeline>>,
    pub(super) kept_start: Option<Arc<KeptStart>>,
}

impl Batch {
    /// The most that [`Batch::max_stack`] can be.
    pub const MAX_STACK: u64 = RunSpec::MAX_STACK;

    pub(super) fn new(module: Module) -> Self {
        let mut spec = RunSpec::new(module.guest.clone());
        (spec.wasi.caches, spec.share_start) = (module.engine.caches.clone(), module.engine.shares_starts);
        Self { module, spec, bad_import: None, timeline: None, kept_start: None }
    }

    /// Calls this export in place of `_start`, with each job's arguments for its parameters.
    pub fn invoke(mut self, export: impl Into<String>) -> Self {
        self.spec.invoke = Some(export.into());
        self
    }

    /// Starts the guest once, up to this point. Every job is a copy of it from there, and is charged for the start.
    ///
    /// The start sees [`Batch::args`], [`Batch::env`] and the mounts. It reads its clocks and draws its random bytes
    /// once for all jobs. A job that has its own of anything that the start has read ends as [`crate::Status::Error`].
    pub fn fork_at(mut self, point: ForkPoint) -> Self {
        self.spec.fork_at = Some(point);
        self
    }

    /// Calls this export once, after `_initialize`. Every job or instance starts as a copy of the result, by the rules
    /// of [`Batch::fork_at`]. It may name `_initialize` itself.
    pub fn init(mut self, export: impl Into<String>) -> Self {
        self.spec.init = Some(export.into());
        self
    }

    /// Whether what all jobs would do alike runs only once, even without [`Batch::fork_at`] and [`Batch::init`].
    /// It does by default, which changes no outcome. Turn it off to time a guest that has no input.
    pub fn share_start(mut self, on: bool) -> Self {
        self.spec.share_start = on;
        self
    }

    /// Adds arguments that every job gets, ahead of its own.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.wasi.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable for every job.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.wasi.env.push((name.into(), value.into()));
        self
    }

    /// The bytes of memory past which `memory.grow` fails. The default is 1 GiB.
    pub fn max_memory(mut self, bytes: u64) -> Self {
        self.spec.max_memory = bytes;
        self
    }

    /// The bytes of frames past which a call traps. The default is 8 MiB.
    pub fn max_stack(mut self, bytes: u64) -> Self {
        self.spec.max_stack = bytes;
        self
    }

    /// The bytes of stdout and stderr together past which a job ends. The default is 64 MiB.
    pub fn max_output(mut self, bytes: u64) -> Self {
        self.spec.wasi.max_output = bytes;
        self
    }

    /// The [`crate::Outcome::seconds`] past which a job ends.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.spec.timeout = Some(timeout);
        self
    }

    /// The [`crate::Outcome::fuel`] past which a job ends.
    pub fn fuel(mut self, fuel: u64) -> Self {
        self.spec.fuel = Some(fuel);
        self
    }

    /// The bytes of the host's memory that the whole run may take: a CPU's lanes, snapshots, stdin and
    /// captured output. Near it, fewer jobs run, and output and snapshots go to a temporary file. A job that
    /// needs more by itself ends as [`crate::Status::Error`].
    ///
    /// The default is half of the memory that is available. A job may pass that one, when it runs alone.
    pub fn host_memory(mut self, bytes: u64) -> Self {
        self.spec.host_memory = Some(bytes);
        self
    }

    /// Supplies an imported function, which is ignored if the module does not import it.
    ///
    /// The closure takes a [`crate::Caller`] and up to eight numbers, and gives nothing, a number or
    /// a pair of them. It may be called for several jobs at once, on any thread. An error from it
    /// ends that job as [`crate::Status::Error`].
    pub fn import<Types>(self, module: &str, name: &str, function: impl IntoHostFunction<Types>) -> Self {
        let (offered, function) = function.into_parts().0;
        self.supply(module, name, Some(offered), function)
    }

    /// As [`Batch::import`], for a function of any type. [`Module::import_type`] says what it must give.
    pub fn import_untyped(
        self,
        module: &str,
        name: &str,
        function: impl Fn(&mut Caller, &[Value]) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> Self {
        self.supply(module, name, None, Arc::new(function))
    }

    fn supply(
        mut self,
        module: &str,
        name: &str,
        offered: Option<Signature>,
        function: HostFunction,
    ) -> Self {
        let imports = self.module.guest.host_imports.iter().zip(&mut self.spec.host_functions);
        for (import, slot) in imports.filter(|(import, _)| import.module == module && import.name == name) {
            *slot = Some(function.clone());
            if let Some(offered) = offered.as_ref().filter(|&offered| *offered != import.signature) {
                let wanted = &import.signature;
                self.bad_import
                    .get_or_insert(format!("it imports {module:?} {name:?} as {wanted}, not {offered}"));
            }
        }
        if module == WASI_MODULE {
            self.bad_import.get_or_insert(format!("WASI's {name:?} cannot be replaced by a host function"));
        } else if Intrinsic::named(module, name).is_some() {
            self.bad_import
                .get_or_insert(format!("{module:?} {name:?} cannot be replaced by a host function"));
        }
        self
    }

    /// Makes `count` instances that stay on the device, for a harness to call again and again.
    /// Each has run its start function and `_initialize`. Limits apply to each call.
    pub fn instantiate(self, count: usize) -> Result<Instances> {
        Instances::checked(self, count)
    }

    /// Lets another thread end the calls on its instances, those that make them included. One serves one [`Instances`].
    pub fn canceller(mut self, canceller: &Canceller) -> Self {
        self.spec.canceller = Some(canceller.clone());
        self
    }

    /// For jobs that come in several parts, all of which share one start.
    pub fn reusable(self) -> ReusableBatch {
        ReusableBatch::new(self)
    }

    /// Links the imported functions that nothing supplies as functions that trap.
    pub fn trap_unknown_imports(mut self, trap_unknown_imports: bool) -> Self {
        self.spec.trap_unknown_imports = trap_unknown_imports;
        self
    }

    /// The most jobs in flight at once, sleeping ones included. 0 counts as 1.
    pub fn lanes(mut self, lanes: u64) -> Self {
        self.spec.lanes = lanes.max(1);
        self
    }

    /// Gives outcomes as their jobs end.
    pub fn unordered(mut self, unordered: bool) -> Self {
        self.spec.unordered = unordered;
        self
    }

    /// At the first job that is not [`crate::Outcome::ok`], cancels those in flight and takes no more.
    pub fn halt(mut self, halt: bool) -> Self {
        self.spec.halt = halt;
        self
    }

    /// Says that the jobs are those with the indices below `count`, as under `gpuwasm run`. It is
    /// what the guest's import `gpuwasm.count` returns, and a module with a barrier needs it.
    pub fn count(mut self, count: u64) -> Self {
        self.spec.count = count;
        self
    }

    /// How many jobs of neighbouring indices meet at each barrier. The default is all. 0 counts as 1.
    ///
    /// A block's jobs must be given one after another, and are all in flight at once, whatever
    /// [`Batch::lanes`] says. One that is not given counts as having exited. One that fails ends the
    /// others as [`crate::Status::Cancelled`].
    pub fn block(mut self, jobs: u64) -> Self {
        self.spec.block = jobs.max(1);
        self
    }

    /// Lets every job read and write the folder `host`, which it sees at `guest`. No path or symbolic link
    /// leads out of it, and no cache of native code in it can be changed. It is opened now;
    /// [`Batch::check`] says if that failed.
    pub fn dir(mut self, host: impl Into<PathBuf>, guest: impl Into<String>) -> Self {
        self.spec.wasi.mount(host.into(), guest.into(), true);
        self
    }

    /// As [`Batch::dir`], but nothing in it can be changed.
    pub fn dir_ro(mut self, host: impl Into<PathBuf>, guest: impl Into<String>) -> Self {
        self.spec.wasi.mount(host.into(), guest.into(), false);
        self
    }

    /// Makes a job's random bytes a function of `seed` and of its [`crate::Job::id`] and
    /// [`crate::Job::repeat`], or of its index if it has no id. They are the same in every release.
    pub fn seed(mut self, seed: u64) -> Self {
        self.spec.wasi.seed = Some(seed);
        self
    }

    /// Makes a job's clocks start at 0 and advance 1 ns for each unit of fuel. Its sleeps advance
    /// them too, and take no time.
    pub fn virtual_clock(mut self, on: bool) -> Self {
        self.spec.wasi.virtual_clock = on;
        self
    }

    /// Calls `observe` with a job's index and each of its accesses, which is what it takes to know later
    /// whether its outcome still holds. It may be called for several jobs at once, on any thread. An error
    /// for a file ends that job as [`crate::Status::Error`], before the file is touched. A shared start's accesses
    /// come once, with [`crate::START_INDEX`].
    pub fn on_access(mut self, observe: impl Fn(u64, Access) -> Result<()> + Send + Sync + 'static) -> Self {
        self.spec.wasi.on_access = Some(Arc::new(observe));
        self
    }

    /// Runs one job, or block, at a time, and gives the frames and locals of each that fails: in its
    /// [`crate::Trap`], or else in [`crate::Outcome::frames`]. It needs the simulator. On an engine
    /// with one thread, the order of all that happens is fixed.
    pub fn debug(mut self, on: bool) -> Self {
        self.spec.inspection.debug = on;
        self
    }

    /// Writes a line to `log` for each call, hypercall and return, with arguments and results. The
    /// text may change in any release. It needs the simulator, and orders jobs as [`Batch::debug`] does.
    pub fn trace_calls(mut self, log: impl Write + Send + 'static) -> Self {
        self.spec.inspection.call_log = Some(Arc::new(Mutex::new(log)));
        self
    }

    /// Runs this share of the jobs, job 0 among them, again on the simulator. It gives them the replies
    /// that their hypercalls had, so nothing happens twice. One that then differs in any way ends as
    /// [`crate::Status::Error`]. It cannot go with [`Batch::dir`].
    pub fn verify(mut self, percent: f64) -> Self {
        self.spec.inspection.verify = percent;
        self
    }

    /// Samples the jobs' stacks and counts their hypercalls, for [`crate::Outcomes::profile`].
    pub fn profile(mut self, on: bool) -> Self {
        self.spec.inspection.profile = on;
        self
    }

    /// Writes a timeline of launches, transfers, builds and hypercall service to `file` as the jobs
    /// run, in the JSON format of Chrome's traces. It is complete once the outcomes have ended.
    pub fn trace(mut self, file: impl Write + Send + 'static) -> Self {
        self.timeline = Some(Arc::new(Timeline::new(Box::new(file))));
        self
    }

    /// Takes the jobs as samples for [`Module::compile_hot_code`]. They are profiled closely, and start no build.
    pub fn sample(mut self, on: bool) -> Self {
        self.spec.is_sample = on;
        self
    }

    /// One line for the user, if jobs would do nothing but run the module's `_initialize`.
    pub fn idle_notice(&self) -> Option<String> {
        let name = &self.module.guest.name;
        Entry::only_initializes(&self.spec).then(|| {
            format!("{name} exports no `_start`, so only `_initialize` runs; name a function to call with --invoke")
        })
    }

    /// Says why no job could run, if none could. [`Batch::run`] gives that as its first item.
    pub fn check(&self) -> Result<()> {
        self.entry().map(drop)
    }

    /// Says why this job could not start, if it could not. In a run it would end as an error.
    pub fn check_job(&self, job: &Job) -> Result<()> {
        Entry::new(&self.spec)?.prepare(&self.spec, job.index.unwrap_or(0), &mut job.clone()).map(drop)
    }

    /// Runs the jobs. They are taken from `jobs` as lanes come free, and only while the outcomes
    /// are being read. Dropping the outcomes cancels the rest.
    pub fn run<'a>(self, jobs: impl IntoIterator<Item = Job, IntoIter: 'a>) -> Outcomes<'a> {
        let mut jobs = jobs.into_iter();
        let expected = jobs.size_hint().1;
        self.run_polled(move |_| Poll::Ready(jobs.next()), expected)
    }

    /// As [`Batch::run`], for a source that must not hold up running jobs while it has none at hand.
    /// It then gives `Poll::Pending`, and wakes the waker later. It gives `expected` jobs at most.
    pub fn run_polled<'a>(
        self,
        jobs: impl FnMut(&Waker) -> Poll<Option<Job>> + 'a,
        expected: Option<usize>,
    ) -> Outcomes<'a> {
        Outcomes::new(self, Box::new(jobs), expected)
    }

    /// Checks all that [`Batch::check`] does.
    pub(super) fn entry(&self) -> Result<Entry> {
        self.spec.wasi.check()?;
        self.check_instantiation()
            .and_then(|()| Entry::new(&self.spec))
            .with_context(|| self.module.guest.name.clone())
    }

    pub(super) fn check_instantiation(&self) -> Result<()> {
        self.check_inspection()?;
        if let Some(problem) = &self.bad_import {
            bail!("{problem}");
        }
        self.spec.check_instantiation()
    }

    fn check_inspection(&self) -> Result<()> {
        let inspection = &self.spec.inspection;
        let not_simulator = self.module.engine.devices().find(|device| device.kind != DeviceKind::Simulator);
        if let Some(device) = not_simulator.filter(|_| inspection.has_fixed_order()) {
            bail!("--debug and --trace-calls need --device sim, not {}", device.id);
        }
        ensure!((0.0..=100.0).contains(&inspection.verify), "--verify takes a percentage from 0 to 100");
        ensure!(
            inspection.verify == 0.0 || self.spec.wasi.writable_mounts().next().is_none(),
            "--verify cannot go with --dir"
        );
        ensure!(
            !self.spec.warm || inspection.verify == 0.0 && !inspection.profile && self.timeline.is_none(),
            "warm instances cannot be verified, profiled or traced"
        );
        Ok(())
    }

    pub(super) fn into_scheduler(self, entry: Entry, expected_jobs: Option<usize>) -> Scheduler {
        let Self { module: Module { engine, guest, kernels }, spec, timeline, kept_start, .. } = self;
        let mut observers: Vec<Box<dyn Observer>> = Vec::new();
        if spec.inspection.profile {
            observers.push(Box::new(Profiler::new(guest)));
        }
        if let Some(timeline) = timeline {
            observers.push(Box::new(TimelineObserver::new(timeline, engine.builds)));
        }
        let (devices, pool) = (kernels.to_vec(), engine.pool);
        Scheduler::new(RunSetup {
            spec,
            entry,
            devices,
            has_standby: engine.has_standby,
            pool,
            memory: None,
            expected_jobs,
            observers,
            kept_start,
        })
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Batch").field("module", &self.module).finish_non_exhaustive()
    }
}

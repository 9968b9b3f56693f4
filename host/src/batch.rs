//! What holds for every job of a run.
//! More of its methods are in `wasi/options.rs`, `inspection.rs` and `intrinsic.rs`.

use crate::entry::Entry;
use crate::host_function::{HostFunction, IntoHostFunction};
use crate::inspection::Inspection;
use crate::scheduler::Tuning;
use crate::symbols::Symbols;
use crate::wasi;
use crate::{Engine, Instances, Job, Module, Outcomes};
use anyhow::{Context as _, Result, bail, ensure};
use gpuwasm_cl::abi::{PAGE_BYTES, SPACE_HEAP, SPACE_STACK};
use gpuwasm_cl::hypercall::WASI_MODULE;
use gpuwasm_compiler::Program;
use std::fmt;
use std::task::{Poll, Waker};
use std::time::Duration;

const MAX_PAGES: u32 = 65536;
/// The most jobs that may have to be alive together: a barrier's block, or warm instances.
pub(crate) const MAX_TOGETHER: u64 = 1 << 22;

/// A run of many jobs of one module, while it is being described. Limits apply to each job alone.
#[derive(Clone)]
#[must_use]
pub struct Batch {
    pub(crate) module: Module,
    pub(crate) invoke: Option<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) max_memory: u64,
    pub(crate) max_stack: u64,
    pub(crate) max_output: u64,
    pub(crate) timeout: Option<Duration>,
    pub(crate) fuel: Option<u64>,
    /// For each of the module's host imports, what has been supplied.
    pub(crate) host_functions: Vec<Option<HostFunction>>,
    /// The first thing that was wrong with a host function.
    bad_import: Option<String>,
    pub(crate) trap_unknown_imports: bool,
    pub(crate) wasi: wasi::Options,
    pub(crate) lanes: u64,
    /// How many jobs there are, or 0 if they are a stream, and how many of them make a block.
    pub(crate) count: u64,
    pub(crate) block: u64,
    pub(crate) inspection: Inspection,
    pub(crate) unordered: bool,
    pub(crate) halt: bool,
    /// Whether instances outlive their calls, each of which has an outcome.
    pub(crate) warm: bool,
    pub(crate) tuning: Tuning,
}

impl Batch {
    /// The most that [`Batch::max_stack`] can be.
    pub const MAX_STACK: u64 = 1 << 30;

    pub(crate) fn new(module: Module) -> Self {
        Self {
            host_functions: vec![None; module.0.host_imports.len()],
            module,
            invoke: None,
            env: Vec::new(),
            max_memory: 1 << 30,
            max_stack: 8 << 20,
            max_output: 64 << 20,
            timeout: None,
            fuel: None,
            bad_import: None,
            trap_unknown_imports: false,
            wasi: wasi::Options::default(),
            lanes: u64::MAX,
            count: 0,
            block: u64::MAX,
            inspection: Inspection::default(),
            unordered: false,
            halt: false,
            warm: false,
            tuning: Tuning::default(),
        }
    }

    /// Calls this export in place of `_start`, with each job's arguments for its parameters.
    pub fn invoke(self, export: impl Into<String>) -> Self {
        Self { invoke: Some(export.into()), ..self }
    }

    /// Sets an environment variable for every job.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// The bytes of memory past which `memory.grow` fails. The default is 1 GiB.
    pub fn max_memory(self, bytes: u64) -> Self {
        Self { max_memory: bytes, ..self }
    }

    /// The bytes of frames past which a call traps. The default is 8 MiB.
    pub fn max_stack(self, bytes: u64) -> Self {
        Self { max_stack: bytes, ..self }
    }

    /// The bytes of stdout and stderr together past which a job ends. The default is 64 MiB.
    pub fn max_output(self, bytes: u64) -> Self {
        Self { max_output: bytes, ..self }
    }

    /// The [`crate::Outcome::seconds`] past which a job ends.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The [`crate::Outcome::fuel`] past which a job ends.
    pub fn fuel(self, fuel: u64) -> Self {
        Self { fuel: Some(fuel), ..self }
    }

    /// Supplies an imported function, which is ignored if the module does not import it.
    ///
    /// The closure takes a [`crate::Caller`] and up to eight numbers, and gives nothing, a number or
    /// a pair of them. It may be called for several jobs at once, on any thread. An error from it
    /// ends that job as [`crate::Status::Error`].
    pub fn import<Types>(mut self, module: &str, name: &str, function: impl IntoHostFunction<Types>) -> Self {
        let (offered, function) = function.into_parts().0;
        let imports = self.module.0.host_imports.iter().zip(&mut self.host_functions);
        for (import, slot) in imports.filter(|(import, _)| import.module == module && import.name == name) {
            *slot = Some(function.clone());
            if import.signature != offered {
                let wanted = &import.signature;
                self.bad_import
                    .get_or_insert(format!("it imports {module:?} {name:?} as {wanted}, not {offered}"));
            }
        }
        if module == WASI_MODULE {
            self.bad_import.get_or_insert(format!("WASI's {name:?} cannot be replaced by a host function"));
        } else if crate::intrinsic::Intrinsic::named(module, name).is_some() {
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

    /// Links the imported functions that nothing supplies as functions that trap.
    pub fn trap_unknown_imports(self, trap_unknown_imports: bool) -> Self {
        Self { trap_unknown_imports, ..self }
    }

    /// The most jobs in flight at once, sleeping ones included. 0 counts as 1.
    pub fn lanes(self, lanes: u64) -> Self {
        Self { lanes: lanes.max(1), ..self }
    }

    /// Gives outcomes as their jobs end.
    pub fn unordered(self, unordered: bool) -> Self {
        Self { unordered, ..self }
    }

    /// At the first job that is not [`crate::Outcome::ok`], cancels those in flight and takes no more.
    pub fn halt(self, halt: bool) -> Self {
        Self { halt, ..self }
    }

    /// Says why no job could run, if none could. [`Batch::run`] gives that as its first item.
    pub fn check(&self) -> Result<()> {
        self.wasi.check()?;
        self.check_instantiation()
            .and_then(|()| Entry::new(self).map(drop))
            .with_context(|| self.module.0.name.clone())
    }

    /// Says why this job could not start, if it could not. In a run it would end as an error.
    pub fn check_job(&self, job: &Job) -> Result<()> {
        Entry::new(self)?.prepare(self, job.index.unwrap_or(0), job.clone()).map(drop)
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

    pub(crate) fn engine(&self) -> &Engine {
        &self.module.0.engine
    }

    pub(crate) fn program(&self) -> &Program {
        &self.module.0.program
    }

    pub(crate) fn symbols(&self) -> &Symbols {
        &self.module.0.symbols
    }

    pub(crate) fn max_pages(&self) -> u32 {
        let declared = self.program().memory().map_or(0, |memory| memory.maximum.unwrap_or(MAX_PAGES));
        (self.max_memory / u64::from(PAGE_BYTES)).min(declared.into()) as u32
    }

    /// The most stack that a lane may use, its statics included.
    pub(crate) fn max_stack_bytes(&self) -> u64 {
        self.program().initial_bytes()[SPACE_STACK as usize] + self.max_stack
    }

    /// The most bytes that a lane posts for one write. It is above the limit on output, up to 1 GiB,
    /// so that a write that passes that limit is seen to do so.
    pub(crate) fn max_gather(&self) -> u32 {
        (self.max_output.clamp(64 << 20, 1 << 30) + 1) as u32
    }

    pub(crate) fn check_instantiation(&self) -> Result<()> {
        self.check_blocks()?;
        self.check_inspection()?;
        if let Some(problem) = &self.bad_import {
            bail!("{problem}");
        }
        let mut imports = self.module.0.host_imports.iter().zip(&self.host_functions);
        if let Some((import, _)) = imports.find(|(import, function)| {
            function.is_none() && import.intrinsic.is_none() && !self.trap_unknown_imports
        }) {
            bail!(
                "unknown import {:?} {:?}; --trap-unknown-imports links it as a function that traps",
                import.module,
                import.name
            );
        }
        let initial = self.program().initial_bytes()[SPACE_HEAP as usize];
        ensure!(
            initial <= self.max_memory,
            "it starts with {initial} bytes of memory, above the limit of {} (--max-memory)",
            self.max_memory
        );
        ensure!(self.max_stack <= Self::MAX_STACK, "the stack's limit can be 1 GiB at most");
        Ok(())
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Batch").field("module", &self.module).finish_non_exhaustive()
    }
}

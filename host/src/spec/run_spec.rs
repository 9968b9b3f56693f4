//! All that holds for every job of a run. A `Batch` fills one in, and it is frozen when the run starts.

use super::inspection::Inspection;
use super::symbols::Symbols;
use super::{Canceller, GuestModule, HostFunction};
use crate::model::{ForkPoint, Tuning};
use crate::wasi;
use anyhow::{Result, bail, ensure};
use gpuwasm_cl::abi::{PAGE_BYTES, SLOT_BYTES, SPACE_HEAP, SPACE_STACK};
use gpuwasm_compiler::Program;
use std::sync::Arc;
use std::time::Duration;

const MAX_PAGES: u32 = 65536;
/// The most jobs that may have to be alive together: a barrier's block, or warm instances.
pub(crate) const MAX_TOGETHER: u64 = 1 << 22;

/// A field with no comment is the value of the `Batch` method of its name.
#[derive(Clone)]
pub(crate) struct RunSpec {
    pub module: Arc<GuestModule>,
    pub invoke: Option<String>,
    pub init: Option<String>,
    pub fork_at: Option<ForkPoint>,
    pub share_start: bool,
    pub max_memory: u64,
    pub max_stack: u64,
    pub timeout: Option<Duration>,
    pub fuel: Option<u64>,
    pub host_memory: Option<u64>,
    /// For each of the module's host imports, what has been supplied.
    pub host_functions: Vec<Option<HostFunction>>,
    pub trap_unknown_imports: bool,
    pub wasi: wasi::Options,
    pub lanes: u64,
    /// It is 0 if the jobs are a stream.
    pub count: u64,
    pub block: u64,
    pub inspection: Inspection,
    pub unordered: bool,
    pub halt: bool,
    /// Whether instances outlive their calls, each of which has an outcome.
    pub warm: bool,
    /// Whether its one task is the shared start of another run.
    pub is_start: bool,
    pub is_sample: bool,
    pub canceller: Option<Canceller>,
    pub tuning: Tuning,
}

impl RunSpec {
    pub const MAX_STACK: u64 = 1 << 30;

    /// With every default.
    pub fn new(module: Arc<GuestModule>) -> Self {
        let mut wasi = wasi::Options::default();
        (wasi.program_name, wasi.max_output) = (module.name.clone(), 64 << 20);
        wasi.is_component = module.program.is_component();
        wasi.jobs_live_together = module.has_barrier;
        Self {
            host_functions: vec![None; module.host_imports.len()],
            module,
            invoke: None,
            init: None,
            fork_at: None,
            share_start: true,
            max_memory: 1 << 30,
            max_stack: 8 << 20,
            timeout: None,
            fuel: None,
            host_memory: None,
            trap_unknown_imports: false,
            wasi,
            lanes: u64::MAX,
            count: 0,
            block: u64::MAX,
            inspection: Inspection::default(),
            unordered: false,
            halt: false,
            warm: false,
            is_start: false,
            is_sample: false,
            canceller: None,
            tuning: Tuning::default(),
        }
    }

    /// Makes it the specification of warm instances, which are all in flight at once.
    pub fn make_warm(&mut self) {
        (self.warm, self.halt, self.lanes, self.wasi.jobs_live_together) = (true, false, u64::MAX, true);
        self.wasi.tracks_files = true;
    }

    /// Whether the user has said where the shared start ends.
    pub fn asks_for_fork(&self) -> bool {
        self.fork_at.is_some() || self.init.is_some()
    }

    /// The option that says so, for messages.
    pub fn fork_flag(&self) -> &'static str {
        if self.fork_at.is_some() { "--fork-at" } else { "--init" }
    }

    /// What comes after "before" in a message.
    pub fn fork_point(&self) -> String {
        match (self.fork_at, &self.init) {
            (None, Some(init)) => format!("{init:?} returned (--init)"),
            _ => "it read stdin (--fork-at)".into(),
        }
    }

    /// Whether the run tries to share a start. One that nobody asked for gains a lone job nothing, and would keep
    /// a part of each job from those who inspect it. A sample job stands for others that differ from it.
    pub fn tries_shared_start(&self, expected_jobs: Option<usize>) -> bool {
        let is_inspected =
            self.inspection.has_fixed_order() || self.inspection.verify > 0.0 || self.is_sample;
        let may_share = self.share_start && !is_inspected && expected_jobs.is_none_or(|jobs| jobs > 1);
        !self.is_start && (self.asks_for_fork() || may_share)
    }

    pub fn is_cancelled(&self) -> bool {
        self.canceller.as_ref().is_some_and(Canceller::is_set)
    }

    pub fn program(&self) -> &Program {
        &self.module.program
    }

    pub fn symbols(&self) -> &Symbols {
        &self.module.symbols
    }

    /// How many jobs meet at each barrier. `None` unless the module imports one.
    pub fn block_size(&self) -> Option<u64> {
        (self.module.has_barrier && !self.is_start).then(|| self.block.min(self.count).max(1))
    }

    pub fn max_pages(&self) -> u32 {
        let declared = self.program().memory().map_or(0, |memory| memory.maximum.unwrap_or(MAX_PAGES));
        (self.max_memory / u64::from(PAGE_BYTES)).min(declared.into()) as u32
    }

    /// The most stack that a lane may use, its statics included.
    pub fn max_stack_bytes(&self) -> u64 {
        self.program().initial_bytes()[SPACE_STACK as usize] + self.max_stack
    }

    /// By space, what a lane must have for a new instance and the frame of a call to it.
    pub fn first_needs(&self) -> [u64; 3] {
        let mut needs = self.program().initial_bytes();
        needs[SPACE_STACK as usize] += u64::from(self.program().largest_link() + 1) * u64::from(SLOT_BYTES);
        needs
    }

    /// The most bytes that a lane posts for one write. It is above the limit on output, up to 1 GiB,
    /// so that a write that passes that limit is seen to do so.
    pub fn max_gather(&self) -> u32 {
        (self.wasi.max_output.clamp(64 << 20, 1 << 30) + 1) as u32
    }

    /// Says why no instance could be made, if none could.
    pub fn check_instantiation(&self) -> Result<()> {
        self.check_blocks()?;
        let mut imports = self.module.host_imports.iter().zip(&self.host_functions);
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
        ensure!(!self.warm || self.fork_at.is_none(), "instances have no stdin to fork at; use --init");
        ensure!(self.max_stack <= Self::MAX_STACK, "the stack's limit can be 1 GiB at most");
        Ok(())
    }

    fn check_blocks(&self) -> Result<()> {
        ensure!(
            !self.module.has_barrier || self.count > 0 && !self.warm,
            "it imports a barrier, so it runs only under `gpuwasm run`, or in a batch that has a `count`"
        );
        ensure!(
            self.block_size().is_none_or(|jobs| jobs <= MAX_TOGETHER),
            "its barrier's block exceeds the limit of {MAX_TOGETHER} jobs (--block)"
        );
        Ok(())
    }
}

//! A kernel on its way into use: the source of each part is written, then found in the cache or built, and loaded.

use super::DeviceContext;
use super::build::{self, Build};
use super::build_log::BuildEntry;
use crate::device::Handle;
use crate::policy::{BuildCost, BuiltKernel, part_seconds};
use anyhow::Result;
use gpuwasm_cl::abi::Instruction;
use gpuwasm_cl::{Code, Target, kernel_source};
use gpuwasm_compiler::{HotCode, Part, Program, Stores};
use std::sync::Arc;
use std::time::Instant;

/// A kernel whose parts are all loaded.
#[derive(Default)]
pub(super) struct Compiled {
    pub kernel: BuiltKernel,
    /// How many of its set's functions could be compiled.
    pub functions: usize,
    pub parts: Vec<Handle>,
    /// The bytecode that goes with it. It is kept only where parts may be added.
    pub code: Vec<Instruction>,
}

enum State {
    Loaded(Handle),
    /// With the seconds that its build will likely take.
    Missing(String, f64),
    Building(Build),
}

pub(super) struct Candidate {
    kernel: BuiltKernel,
    functions: usize,
    code: Vec<Instruction>,
    parts: Vec<State>,
    started: Instant,
}

impl Candidate {
    /// It takes over the parts of `current`, if it has all of those.
    pub fn new(
        program: &Program,
        (target, cost): (Target, BuildCost),
        kernel: BuiltKernel,
        current: &Compiled,
    ) -> Self {
        let (started, kept) = (Instant::now(), current.parts.len());
        let adds_parts = cost.has_parts && kept > 0 && kernel.parts_in_common(&current.kernel) == kept;
        let (mut parts, mut functions, mut code) = match adds_parts {
            true => (
                current.parts.iter().cloned().map(State::Loaded).collect(),
                current.functions,
                current.code.clone(),
            ),
            false if cost.has_parts => (Vec::new(), 0, program.code().to_vec()),
            false => Default::default(),
        };
        for part in &kernel.parts[parts.len()..] {
            let hot = match cost.has_parts {
                true if target.lockstep => program.compile_lockstep_part(part, code, &kernel.misses),
                true => program.compile_part(part, code, stores(target, &kernel)),
                false => compile_whole(program, target, &kernel, part),
            };
            let source = kernel_source(
                target,
                if cost.has_parts { Code::Part } else { Code::Compiled }(&hot.compiled),
            );
            parts.push(State::Missing(source, part_seconds(program, cost, part)));
            (functions, code) = (functions + hot.functions, hot.code);
        }
        Self { kernel, functions, code, parts, started }
    }

    /// Loads the parts that are in the cache, and says whether all are loaded now.
    pub fn load_cached(&mut self, context: &DeviceContext) -> bool {
        for part in &mut self.parts {
            if let State::Missing(source, _) = part
                && let Some(loaded) = build::load_cached(context, source)
            {
                *part = State::Loaded(loaded);
            }
        }
        self.parts.iter().all(|part| matches!(part, State::Loaded(_)))
    }

    /// Starts to build the others. See [`Build::start`] for `insist`.
    pub fn start_builds(&mut self, context: &DeviceContext, insist: bool) -> Vec<Arc<BuildEntry>> {
        let start = |part: &mut State| {
            let State::Missing(source, seconds) = part else { return None };
            let build = Build::start(context, source, insist, *seconds);
            let entry = build.log_entry.clone();
            *part = State::Building(build);
            Some(entry)
        };
        self.parts.iter_mut().filter_map(start).collect()
    }

    fn builds(&self) -> impl Iterator<Item = &Build> {
        self.parts
            .iter()
            .filter_map(|part| if let State::Building(build) = part { Some(build) } else { None })
    }

    pub fn is_built(&self) -> bool {
        self.builds().all(Build::is_finished)
    }

    /// For which it has been written, loaded and built so far.
    pub fn seconds(&self) -> f64 {
        let ends =
            self.builds().map(|build| build.log_entry.ended.get().copied().unwrap_or_else(Instant::now));
        (ends.max().unwrap_or_else(Instant::now) - self.started).as_secs_f64()
    }

    /// Waits for its builds, which must have been started.
    pub fn finish(self, context: &DeviceContext) -> Result<Compiled> {
        self.builds().for_each(Build::hurry);
        let load = |part| match part {
            State::Loaded(loaded) => Ok(loaded),
            State::Building(build) => context.device.load(&build.finish()?),
            State::Missing(..) => unreachable!("its build was started"),
        };
        let parts = self.parts.into_iter().map(load).collect::<Result<_>>()?;
        Ok(Compiled { kernel: self.kernel, functions: self.functions, parts, code: self.code })
    }
}

fn stores(target: Target, kernel: &BuiltKernel) -> Stores {
    match (target.paged, kernel.marks) {
        (true, _) => Stores::Paged,
        (_, true) => Stores::Marked,
        _ => Stores::Unmarked,
    }
}

/// For a driver.
pub(super) fn compile_whole(
    program: &Program,
    target: Target,
    kernel: &BuiltKernel,
    whole: &Part,
) -> HotCode {
    let (set, stores) = (whole.functions.iter().copied(), stores(target, kernel));
    match target {
        Target { lockstep: true, .. } => program.compile_lockstep(set, &whole.calls, &kernel.misses),
        Target { warp: 1, .. } => program.compile(set, &whole.calls, stores),
        _ => program.compile_for_warps(set, &whole.calls, stores, &kernel.misses, &kernel.busiest),
    }
}

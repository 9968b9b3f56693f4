//! From a command's options to the library's engine and batch.

use super::Work;
use crate::cli::args::{ForkAt, Guest, Limits, Options};
use crate::cli::exit::Usage;
use crate::cli::terminal::Stderr;
use anyhow::{Result, ensure};
use gpuwasm::{Batch, DeviceChoice, Engine, ForkPoint, Module};

pub fn engine(options: &Options) -> Result<Engine> {
    let builder = options.engine.builder().tier(options.tier.into());
    match options.engine.device.unwrap_or_default() {
        _ if !options.inspection.needs_simulator() => {
            builder.threads(options.threads.map_or(0, usize::from)).build()
        }
        DeviceChoice::Auto | DeviceChoice::Sim => builder.device(DeviceChoice::Sim).threads(1).build(),
        other => Err(Usage(format!("--debug and --trace-calls need --device sim, not {other}")).into()),
    }
}

/// Fails if no job could run.
pub fn checked_batch(options: &Options, module: &Module, work: &Work) -> Result<Batch> {
    let name = options.module.display();
    ensure!(
        !module.has_barrier() || work.blocks.is_some(),
        Usage(format!("{name} imports a barrier, so it runs only under `gpuwasm run`"))
    );
    let mut batch = set(batch(options, module), work.lanes, Batch::lanes);
    batch = work.numbering.apply_to_batch(batch.args(work.planner.common_args()));
    batch = set(batch, work.blocks, |batch, (count, block)| batch.count(count).block(block));
    batch.check()?;
    if let Some(job) = &work.sample {
        batch.check_job(job).map_err(|error| Usage(format!("{error:#}")))?;
    }
    Ok(batch)
}

/// Calls a builder's `method` if its option was given.
pub fn set<T>(batch: Batch, option: Option<T>, method: fn(Batch, T) -> Batch) -> Batch {
    option.into_iter().fold(batch, method)
}

fn batch(options: &Options, module: &Module) -> Batch {
    let inspection = &options.inspection;
    let mut batch = limited_batch(module, &options.guest, &options.limits).halt(options.halt);
    batch = set(batch, options.host_memory, Batch::host_memory);
    batch = batch.debug(inspection.debug).profile(inspection.profile || inspection.flamegraph.is_some());
    batch = set(batch, inspection.trace_calls.then_some(Stderr), Batch::trace_calls);
    set(batch, inspection.verify, Batch::verify)
}

/// With what each job sees, and its limits.
pub fn limited_batch(module: &Module, guest: &Guest, limits: &Limits) -> Batch {
    let mut batch = module.batch().trap_unknown_imports(guest.trap_unknown_imports);
    batch = set(batch.virtual_clock(guest.virtual_clock), guest.seed, Batch::seed);
    batch = set(batch, guest.invoke.clone(), Batch::invoke);
    batch = set(batch, guest.fork_at.map(|ForkAt::Stdin| ForkPoint::Stdin), Batch::fork_at);
    batch = set(batch, guest.init.clone(), Batch::init).share_start(!guest.no_shared_start);
    batch = set(batch, limits.max_memory, Batch::max_memory);
    batch = set(batch, limits.max_stack, Batch::max_stack);
    batch = set(batch, limits.max_output, Batch::max_output);
    batch = set(batch, limits.timeout, Batch::timeout);
    batch = set(batch, limits.fuel, Batch::fuel);
    batch = guest.dir.iter().fold(batch, |batch, mount| batch.dir(&mount.host, &mount.guest));
    batch = guest.dir_ro.iter().fold(batch, |batch, mount| batch.dir_ro(&mount.host, &mount.guest));
    guest.env().fold(batch, |batch, (name, value)| batch.env(name, value))
}

//! What a process that builds kernels may use.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) const PROCESSOR_SECONDS: u64 = 600;
const MEMORY_BYTES: u64 = 8 << 30;

/// Limits this process's memory, and has it leave no core file. It is async-signal-safe.
pub(crate) fn limit_memory() -> std::io::Result<()> {
    // macOS refuses a limit below the address space in use, which is hundreds of gigabytes from the start.
    if !cfg!(target_os = "macos") {
        lower(Resource::Data, MEMORY_BYTES)?;
    }
    lower(Resource::Core, 0)
}

pub(super) fn lower(resource: Resource, most: u64) -> std::io::Result<()> {
    let limit = getrlimit(resource);
    Ok(setrlimit(
        resource,
        Rlimit { current: Some(limit.current.map_or(most, |now| now.min(most))), ..limit },
    )?)
}

//! Counts the host memory that a run takes, and moves buffers to disk when their share is used up.

mod account;
mod spill_buffer;
mod spill_file;

pub(crate) use account::{Account, Charge};
pub(crate) use spill_buffer::SpillBuffer;
pub(crate) use spill_file::Spilled;

use crate::policy::{DeviceModel, MemoryShares};
use anyhow::{Result, anyhow, ensure};
use rustix::process::{Resource, getrlimit};
use spill_file::SpillFile;
use std::sync::{Arc, LazyLock};
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

/// A buffer up to this size is part of [`crate::policy::BYTES_PER_JOB`]. So threads that deal with tiny jobs
/// never meet at a counter.
pub(crate) const UNCOUNTED_BYTES: u64 = 1 << 10;

/// One run's budget, and an account for each of its [`MemoryShares`].
pub(crate) struct HostMemory {
    /// The budget, if the user gave one. Only such a budget can fail a job.
    given_budget: Option<u64>,
    pub shares: MemoryShares,
    pub lanes: Arc<Account>,
    pub inputs: Arc<Account>,
    pub calls: Arc<Account>,
    pub buffers: Arc<Account>,
    spill_file: Arc<SpillFile>,
}

impl HostMemory {
    /// The arguments are those of [`MemoryShares::new`].
    pub fn new(given_budget: Option<u64>, devices: &[DeviceModel], also_simulates: bool) -> Self {
        let shares = MemoryShares::new(given_budget.unwrap_or_else(default_budget), devices, also_simulates);
        let [lanes, inputs, calls, buffers] =
            [shares.lanes, shares.inputs, shares.calls, shares.buffers].map(Account::new);
        Self { given_budget, shares, lanes, inputs, calls, buffers, spill_file: Arc::default() }
    }

    /// For a job, or a barrier's block, that runs alone because it does not fit its share.
    pub fn check_alone(&self, what: &str, bytes: u64) -> Result<()> {
        let budget = self.given_budget.unwrap_or(u64::MAX);
        ensure!(
            bytes <= budget,
            "{what} needs {bytes} bytes of host memory, above the limit of {budget} (--host-memory)"
        );
        Ok(())
    }

    /// An empty sequence of bytes in the run's temporary file.
    pub fn new_spilled(&self) -> Spilled {
        Spilled::new(self.spill_file.clone())
    }
}

fn try_zeroed(length: u64) -> Result<Vec<u8>> {
    bytemuck::try_zeroed_vec(length as usize).map_err(|()| anyhow!("cannot allocate {length} bytes"))
}

#[cfg(test)]
impl HostMemory {
    pub fn for_test(budget: u64) -> Self {
        Self::new(Some(budget), &[DeviceModel::CPU], false)
    }
}

/// Half of the least of: the memory that is available, the cgroup's limit, and `ulimit -v` and `-d`.
fn default_budget() -> u64 {
    static CGROUP_LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| {
        let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
        let only_the_process = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_the_process);
        Some(system.process(pid)?.cgroup_limits()?.total_memory)
    });
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    // It is 0 where the system does not say.
    let available = system.ok().map(|system| system.available_memory()).filter(|&bytes| bytes > 0);
    let limits =
        [available, *CGROUP_LIMIT, getrlimit(Resource::As).current, getrlimit(Resource::Data).current];
    limits.into_iter().flatten().min().unwrap_or(u64::MAX) / 2
}

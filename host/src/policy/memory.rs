//! Divides a run's budget of host memory.
//!
//! Each use has a fixed share, so that none can crowd out another. A share is also no larger than what buys speed.

use super::DeviceModel;
use super::sizing::GROUPS;

/// What a job in flight takes besides its counted buffers: its task, and buffers too small to count.
pub(crate) const BYTES_PER_JOB: u64 = 2 << 10;

/// Output and snapshots stay in memory up to this much, and more for each lane of a GPU.
const BUFFER_BYTES: u64 = 512 << 20;
const BUFFER_BYTES_PER_GPU_LANE: u64 = 128 << 10;
/// The same for outcomes that wait for their turn.
const WAITING_BYTES: u64 = 64 << 20;
const WAITING_BYTES_PER_GPU_LANE: u64 = 32 << 10;
const WAITING_OUTCOMES: u64 = 8192;
const WAITING_OUTCOMES_PER_GPU_LANE: u64 = 4;
/// Past this, in memory or on disk, parked jobs keep their lanes from new jobs. Past twice this, no job starts.
const RESTING_BYTES: u64 = 1 << 30;

/// In bytes, unless a field says otherwise.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryShares {
    /// The lanes of devices that have no memory of their own. Past it, fewer jobs run.
    pub lanes: u64,
    /// What jobs in flight hold that cannot go to disk, such as stdin. Past it, no job starts.
    pub inputs: u64,
    /// The requests and replies of large hypercalls. Past it, such calls wait for one another.
    pub calls: u64,
    /// Captured output and snapshots. Past it, they go to disk.
    pub buffers: u64,
    /// The part of `buffers` for outcomes that wait for their turn, and how many those may be.
    pub waiting: u64,
    pub waiting_outcomes: u64,
    /// What one launch may send, or bring back.
    pub mailbox: u64,
    pub resting: u64,
}

impl MemoryShares {
    /// `also_simulates` if some jobs run again on the simulator.
    pub fn new(budget: u64, devices: &[DeviceModel], also_simulates: bool) -> Self {
        let gpu_lanes: u64 =
            devices.iter().filter(|device| device.is_gpu()).map(|gpu| gpu.resident_lanes).sum();
        let has_host_lanes = also_simulates || devices.iter().any(|device| device.shares_host_memory);
        let sixteenths = if has_host_lanes { [10, 1, 1, 2, 2] } else { [0, 4, 2, 6, 4] };
        let [lanes, inputs, calls, buffers, mailboxes] = sixteenths.map(|share| budget / 16 * share);
        let buffers = buffers.min(BUFFER_BYTES + gpu_lanes * BUFFER_BYTES_PER_GPU_LANE);
        // Each group's mailbox has staging memory, and a copy of the upload while it is packed. Without a GPU,
        // the device's side is host memory too.
        let copies = (devices.len() * GROUPS) as u64 * if has_host_lanes { 4 } else { 2 };
        Self {
            lanes,
            inputs,
            calls,
            buffers,
            waiting: (buffers / 2).min(WAITING_BYTES + gpu_lanes * WAITING_BYTES_PER_GPU_LANE),
            waiting_outcomes: WAITING_OUTCOMES + gpu_lanes * WAITING_OUTCOMES_PER_GPU_LANE,
            mailbox: mailboxes / copies,
            resting: RESTING_BYTES,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_stay_within_the_budget() {
        let (cpu, gpu) = (DeviceModel::CPU, DeviceModel::H100);
        for devices in [&[cpu][..], &[gpu], &[gpu; 8], &[gpu, cpu]] {
            for budget in [1 << 20, 700 << 20, 64 << 30] {
                let shares = MemoryShares::new(budget, devices, false);
                let mailboxes = 4 * shares.mailbox * devices.len() as u64;
                assert!(
                    shares.lanes + shares.inputs + shares.calls + shares.buffers + mailboxes <= budget,
                    "{shares:?}"
                );
                assert_eq!(shares.lanes > 0, devices.iter().any(|device| device.shares_host_memory));
            }
        }
    }
}

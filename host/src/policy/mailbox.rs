//! How much one launch may send and bring back, and how lanes share that.

use super::pace::MAX_SLICE;
use super::{DeviceModel, JobStats};
use gpuwasm_cl::abi::{BLOCK_BYTES, CALL_COUNTERS, CallCount, JUMPS_PER_SAMPLE, Jump, LOG_UNIT_BYTES, Lane};
use gpuwasm_cl::abi::{MAX_SAMPLES, WORK_PER_BYTE};

/// The most that a launch sends or logs. With these, offsets stay within 32 bits.
const MAX_GPU_BYTES: u64 = 1 << 30;
const MAX_CPU_BYTES: u64 = 64 << 20;
const MIN_BYTES: u64 = 256 << 10;
/// The smallest log, and the smallest input buffer.
const MIN_BUFFER_BYTES: u64 = 16 << 10;
/// The most that one lane moves in a launch.
const MAX_LANE_BYTES: u64 = 16 << 20;
/// A command and its data get at least this much.
const MIN_COMMAND_BYTES: u64 = 512;
/// The count of the log's units overflows at 64 GiB, so all lanes together ask for less than this.
const MAX_LOG_DEMAND: u64 = 32 << 30;
/// Room in the log for a lane: where nothing is known of its output, and besides what is.
const FIRST_LOG_BYTES: u64 = 8 << 10;
const SPARE_LOG_BYTES: u64 = 512;
/// On a GPU, about this many lanes of a launch are samples of what all of them do.
const SAMPLED_LANES: usize = 256;
/// So many lanes of a launch count their calls: on a GPU, whose lanes are slow, and elsewhere. Launches that
/// are shorter than these seconds take turns at it.
const GPU_COUNTING_LANES: u64 = 32;
const CPU_COUNTING_LANES: u64 = 2;
const SECONDS_BETWEEN_COUNTS: f64 = 0.004;
/// In compiled code a lane that counts can fall out of step with its warp, so only one warp in this many has one.
const WARPS_PER_COMPILED_COUNT: u64 = 64;

const FIRST_STDIN_BYTES: u64 = 64 << 10;
const MAX_STDIN_BYTES: u64 = 1 << 20;

/// What a lane that counts its calls takes of the log.
const CALL_TABLE_BYTES: u64 = CALL_COUNTERS as u64 * size_of::<CallCount>() as u64 + LOG_UNIT_BYTES as u64;
/// What it takes besides on a CPU, for its jumps.
const JUMP_LIST_BYTES: u64 =
    (MAX_SAMPLES * JUMPS_PER_SAMPLE) as u64 * size_of::<Jump>() as u64 + LOG_UNIT_BYTES as u64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct MailboxLimits {
    /// The most that a launch sends, and the most that it logs.
    pub max_bytes: u64,
    /// Whether every lane reports in every launch. That costs nothing where there is no bus.
    pub all_lanes_report: bool,
}

impl MailboxLimits {
    /// `host_bytes` is [`super::MemoryShares::mailbox`].
    pub fn new(device: &DeviceModel, host_bytes: u64) -> Self {
        let on_device = match device.is_gpu() {
            true => MAX_GPU_BYTES.min(device.memory / 100),
            false => MAX_CPU_BYTES,
        };
        let max_bytes = on_device.min(host_bytes).min(device.max_allocation / 4).max(MIN_BYTES);
        Self { max_bytes, all_lanes_report: !device.is_gpu() }
    }

    /// The most lanes that get a command in one launch.
    pub fn max_commands(&self) -> usize {
        (self.max_bytes / MIN_COMMAND_BYTES) as usize
    }

    /// The bytes of data and input that each of this many commands may bring.
    pub fn bytes_per_command(&self, commands: usize) -> u64 {
        (self.max_bytes / commands.max(1) as u64).clamp(MIN_COMMAND_BYTES, MAX_LANE_BYTES) / 8 * 8
    }

    /// The largest entry of the log, in a launch of this many lanes. It is a whole number of blocks.
    pub fn max_entry_bytes(&self, lanes: usize) -> u64 {
        let (most, block) = ((self.max_bytes / 2).min(MAX_LOG_DEMAND / lanes as u64), u64::from(BLOCK_BYTES));
        most.clamp(block, MAX_LANE_BYTES) / block * block
    }

    /// The room in the log. `read_bytes` is what the launch's transfers read, and `last_demand` what the
    /// lanes of the last launch asked for.
    pub fn log_bytes(&self, lanes: usize, stats: Option<JobStats>, read_bytes: u64, last_demand: u64) -> u64 {
        let output = stats.map(|stats| stats.output_bytes as u64).filter(|&bytes| bytes > 0);
        let per_lane = output.map_or(FIRST_LOG_BYTES, |bytes| 2 * bytes + SPARE_LOG_BYTES);
        (read_bytes + lanes as u64 * per_lane).max(2 * last_demand).clamp(MIN_BUFFER_BYTES, self.max_bytes)
    }

    /// The size of an input buffer for uploads of this size. It has room for several, so that
    /// lanes seldom lose their input to its reuse.
    pub fn input_buffer_bytes(&self, upload_bytes: u64) -> u64 {
        (4 * upload_bytes).clamp(MIN_BUFFER_BYTES, self.max_bytes).max(upload_bytes)
    }

    /// How many lanes count their calls, in a launch of this many warps that comes so long after the last that did.
    /// `is_all_compiled` if the interpreter has lately had next to nothing to do.
    pub fn counting_lanes(&self, warps: usize, seconds_since: f64, is_all_compiled: bool) -> u32 {
        let wanted = match self.all_lanes_report {
            true => CPU_COUNTING_LANES,
            false if is_all_compiled => GPU_COUNTING_LANES.min(warps as u64 / WARPS_PER_COMPILED_COUNT),
            false => GPU_COUNTING_LANES,
        };
        let affordable = self.max_bytes / 4 / self.bytes_per_counting_lane();
        if seconds_since < SECONDS_BETWEEN_COUNTS {
            0
        } else {
            wanted.min(affordable).min(warps as u64) as u32
        }
    }

    /// Of the log.
    pub fn bytes_per_counting_lane(&self) -> u64 {
        CALL_TABLE_BYTES + if self.all_lanes_report { JUMP_LIST_BYTES } else { 0 }
    }

    /// One in how many warps gives a sample, where not all lanes report.
    pub fn sample_stride(warps: usize) -> usize {
        warps.div_ceil(SAMPLED_LANES)
    }
}

/// What a job would like in its next launch.
#[derive(Clone, Copy)]
pub(crate) struct LaunchHints {
    pub work: u32,
    /// How much of its stdin to send ahead.
    pub stdin_bytes: u32,
}

impl Default for LaunchHints {
    fn default() -> Self {
        Self { work: 0, stdin_bytes: FIRST_STDIN_BYTES as u32 }
    }
}

impl LaunchHints {
    /// Takes in a lane's report. `ran_out_of_stdin` if it has stopped to read more.
    pub fn update(&mut self, report: &Lane, has_unsent_transfers: bool, ran_out_of_stdin: bool) {
        let mut used = u64::from(report.transfer_work) + u64::from(report.warp_work);
        // A lane with unsent transfers was short of budget, so raise its next one.
        if has_unsent_transfers {
            used = used.max(self.work.max(BLOCK_BYTES * WORK_PER_BYTE).into());
        }
        self.work = (4 * used).min(MAX_SLICE) as u32;
        let sent = u64::from(self.stdin_bytes);
        let next = match ran_out_of_stdin {
            true => (4 * sent).max(FIRST_STDIN_BYTES / 8),
            false if report.work > 0 => (sent / 2).max(4 * u64::from(report.stdin_taken)),
            false => sent,
        };
        self.stdin_bytes = next.min(MAX_STDIN_BYTES) as u32;
    }
}

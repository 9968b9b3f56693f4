//! Sizes slices so that a launch takes a set time, by learning how much work the device does in a second.
//!
//! A GPU runs its warps side by side, so each gets a whole launch's work. A CPU's cores take warps in
//! turn, so a launch shares it out: a little to each of many jobs that are short, and much to a few that
//! have proved long, whose memory then stays in the cache.

use super::DeviceModel;
use gpuwasm_cl::Target;
use std::time::Duration;

/// A display stands still during a launch, and a lane that has stopped waits for the launch's end.
const SHORT_SECONDS: f64 = 0.02;
/// Where neither matters, fewer launches waste less.
const LONG_SECONDS: f64 = 0.1;
/// Launches are short while this share of their lanes stop in them and others go on.
const MANY_STOPS: f64 = 0.125;
/// Fuel says little of time in code that misses the cache, so no slice is larger than this.
pub(super) const MAX_SLICE: u64 = 128 << 20;
const MIN_SLICE: f64 = 20_000.0;
/// Work in a second that is assumed at first: of a CPU's core, and of a warp.
const FIRST_CORE_RATE: f64 = 8e8;
const FIRST_WARP_RATE: f64 = 1e7;
/// Where the order is fixed, no slice may depend on time.
const FIXED_SLICE: u32 = 4 << 20;
const JITTERED_SLICE: f64 = 1e6;

/// What a launch that has ended was like.
#[derive(Clone, Copy, Default)]
pub(crate) struct LaunchLoad {
    /// The work of all warps together and of the longest, transfers included. The sum is known only on a CPU.
    pub work: u64,
    pub longest_work: u64,
    pub warps: usize,
    /// Its lanes that ran, and those of them that stopped for the host.
    pub lanes: u64,
    pub stopped_lanes: u64,
    pub kernel_seconds: f64,
}

pub(crate) struct Pace {
    /// The work that a core, or a GPU's warp, does in a second.
    rate: f64,
    /// On a GPU, how many warps the launch had in which `rate` was measured.
    measured_warps: usize,
    /// The time that the next launch should take, and the most that any should.
    seconds: f64,
    max_seconds: f64,
    /// `None` where each launch takes every warp: on a GPU, and where the order is fixed.
    cores: Option<f64>,
    forced_slice: Option<u32>,
    /// Whether slices are short and of random lengths, so that their ends are samples.
    pub jitters: bool,
    /// Whether slices are halved, because the device's other group has older jobs and fills the device too. Two
    /// groups whose jobs ended together would leave the device idle while the host refills both.
    pub yields: bool,
}

impl Pace {
    pub fn new(
        device: &DeviceModel,
        target: Target,
        timeout: Option<Duration>,
        has_fixed_order: bool,
        forced_slice: Option<u32>,
    ) -> Self {
        let allows_long = device.is_gpu() && !device.may_have_watchdog;
        // A job is found to be past its time only at the end of a launch.
        let for_timeout = timeout.map_or(LONG_SECONDS, |timeout| timeout.as_secs_f64() / 10.0);
        let seconds =
            if allows_long { for_timeout.clamp(SHORT_SECONDS, LONG_SECONDS) } else { SHORT_SECONDS };
        Self {
            rate: if target.work_group() == 1 { FIRST_CORE_RATE } else { FIRST_WARP_RATE },
            measured_warps: usize::MAX,
            seconds,
            max_seconds: seconds,
            cores: (!device.is_gpu() && !has_fixed_order).then_some(device.compute_units as f64),
            forced_slice: forced_slice.or(has_fixed_order.then_some(FIXED_SLICE)),
            jitters: false,
            yields: false,
        }
    }

    /// The time that a launch is meant to take at most.
    pub fn max_seconds(&self) -> f64 {
        self.max_seconds
    }

    /// The time after which a GPU's warp should end its slice, unless the work alone must decide.
    pub fn time_limit(&self) -> Option<Duration> {
        let is_free = self.cores.is_none() && self.forced_slice.is_none() && !self.jitters;
        is_free.then(|| Duration::from_secs_f64(self.seconds / if self.yields { 2.0 } else { 1.0 }))
    }

    fn work(&self, rate: f64) -> f64 {
        (rate * self.seconds).clamp(MIN_SLICE, MAX_SLICE as f64)
    }

    /// The sum of slices at which a launch is full.
    pub fn launch_work(&self) -> f64 {
        self.cores.map_or(f64::INFINITY, |cores| cores * self.work(self.rate))
    }

    /// The rate to expect of each of this many warps. On a GPU, more than were measured may share what those did.
    fn rate_among(&self, warps: usize) -> f64 {
        let share = (self.measured_warps as f64 / warps as f64).min(1.0);
        (self.rate * share).max(self.rate.min(FIRST_WARP_RATE))
    }

    /// The slice of a warp that would like `wanted_work`, among `warps` that have work. `random` gives 0 to 1.
    pub fn slice(&self, wanted_work: u32, warps: usize, random: impl FnOnce() -> f64) -> u32 {
        let slice = match self.cores {
            Some(_) => {
                f64::from(wanted_work).max(self.launch_work() / warps as f64).min(self.work(self.rate) / 2.0)
            }
            None => self.work(self.rate_among(warps)) / if self.yields { 2.0 } else { 1.0 },
        };
        let slice = if self.jitters { slice.min(JITTERED_SLICE) * random() } else { slice };
        self.forced_slice.unwrap_or(slice.max(1.0) as u32)
    }

    pub fn adapt(&mut self, launch: &LaunchLoad) {
        // Then no launch depends on time, so that a run can be repeated.
        if self.forced_slice.is_some() {
            return;
        }
        let expected_rate = self.rate_among(launch.warps);
        let load =
            (launch.longest_work as f64).max(self.cores.map_or(0.0, |cores| launch.work as f64 / cores));
        // A short launch that did little is all overhead, and says nothing of the rate.
        if load > self.work(expected_rate) / 8.0 || launch.kernel_seconds > self.seconds {
            let measured = load / launch.kernel_seconds.max(1e-6);
            let rate = measured.clamp(expected_rate / 16.0, expected_rate * 2.0);
            self.rate = self.work(rate) / self.seconds;
            self.measured_warps = if self.cores.is_none() { launch.warps } else { usize::MAX };
        }
        let stopped_share = launch.stopped_lanes as f64 / launch.lanes.max(1) as f64;
        self.seconds =
            if (MANY_STOPS..1.0).contains(&stopped_share) { SHORT_SECONDS } else { self.max_seconds };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs launches on a GPU whose warps share `device_rate`, and gives the seconds of each.
    fn launch_seconds(pace: &mut Pace, device_rate: f64, launches: &[(usize, u64)]) -> Vec<f64> {
        let launch = |&(warps, stopped_lanes): &(usize, u64)| {
            let slice = pace.slice(0, warps, || 1.0);
            let kernel_seconds = f64::from(slice) / (device_rate / warps as f64).min(1.5e8);
            let (longest_work, lanes) = (slice.into(), 32 * warps as u64);
            pace.adapt(&LaunchLoad { work: 0, longest_work, warps, lanes, stopped_lanes, kernel_seconds });
            kernel_seconds
        };
        launches.iter().map(launch).collect()
    }

    fn pace(device: DeviceModel, timeout: Option<Duration>) -> Pace {
        Pace::new(&device, Target::warps(32), timeout, false, None)
    }

    #[test]
    fn launches_are_long_only_with_no_watchdog_no_short_timeout_and_few_stops() {
        for (device, timeout, stopped_lanes, seconds) in [
            (DeviceModel::H100, None, 0, 0.1),
            (DeviceModel::H100, Some(Duration::from_millis(500)), 0, 0.05),
            (DeviceModel::H100, None, 10_000, 0.02),
            (DeviceModel::LAPTOP_GPU, None, 0, 0.02),
        ] {
            let last = launch_seconds(&mut pace(device, timeout), 1e11, &[(640, stopped_lanes); 12])[11];
            assert!((last / seconds - 1.0).abs() < 0.01, "{last} s on {device:?}");
        }
    }

    #[test]
    fn a_full_launch_after_a_small_pilot_is_not_too_long() {
        let launches = [[(4, 0); 12], [(640, 0); 12]].concat();
        let seconds = launch_seconds(&mut pace(DeviceModel::LAPTOP_GPU, None), 5e9, &launches);
        assert!(seconds.iter().all(|&seconds| seconds < 0.03), "{seconds:?}");
    }
}

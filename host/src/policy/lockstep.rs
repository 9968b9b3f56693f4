//! When lockstep is worth using on a CPU, from the measured rates of its kernel and of the scalar one.

use super::{Activity, LaunchLoad};
use serde::{Deserialize, Serialize};

/// Seconds of a core after which the scalar kernel's rate is known, and lockstep's.
const SCALAR_KNOWN_SECONDS: f64 = 0.05;
const LOCKSTEP_KNOWN_SECONDS: f64 = 0.3;
/// Lockstep has lost after fewer seconds if its rate is below this part of the scalar one.
const PLAIN_LOSS_SECONDS: f64 = 0.1;
const PLAIN_LOSS: f64 = 0.4;
/// Older launches fade from a rate after this long.
const REMEMBERED_SECONDS: f64 = 2.0;
/// A second's running takes this much off the time for which the other kernel has been seen.
const FADING: f64 = 0.002;
/// Lockstep takes more memory and holds jobs back for their neighbours, so it must win by this much.
const LEAST_GAIN: f64 = 1.1;
/// Wrong guesses are worth another build unless this much of the lanes' time goes to vector code.
const GOOD_ACTIVE_SHARE: f64 = 0.75;
/// Running jobs move to scalar lanes after this many launches in a row in which they would have done better there.
const POOR_LAUNCHES_UNTIL_MOVE: u32 = 8;
/// A move costs a copy of each job's memory, so they must do this much better.
const GAIN_THAT_PAYS_FOR_MOVE: f64 = 1.5;

/// How fast a kernel has been.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Rate {
    fuel: f64,
    seconds: f64,
    /// Those seconds, each times the share of lanes that were active.
    active_seconds: f64,
}

impl Rate {
    fn scale(&mut self, factor: f64) {
        for sum in [&mut self.fuel, &mut self.seconds, &mut self.active_seconds] {
            *sum *= factor;
        }
    }

    fn over(self, other: Self) -> f64 {
        self.fuel * other.seconds / (other.fuel * self.seconds).max(f64::MIN_POSITIVE)
    }

    /// Takes in a launch of this kernel. A build takes a core, so what is seen `beside_a_build` counts for little.
    pub fn record(&mut self, launch: &LockstepLaunch, beside_a_build: bool) {
        self.scale((1.0 - launch.seconds / REMEMBERED_SECONDS).max(0.0));
        self.fuel += launch.fuel;
        self.seconds += launch.seconds;
        self.active_seconds += launch.seconds * launch.running_share;
        if beside_a_build {
            self.scale((2.0 * SCALAR_KNOWN_SECONDS / self.seconds).min(1.0));
        }
    }

    /// Takes in a launch of the other kernel. So the loser's rate becomes unknown, and it gets another try.
    pub fn fade(&mut self, launch: &LockstepLaunch) {
        self.scale((1.0 - launch.seconds * FADING / self.seconds.max(f64::MIN_POSITIVE)).max(0.0));
    }

    /// For the scalar kernel.
    pub fn is_known(self) -> bool {
        self.seconds >= SCALAR_KNOWN_SECONDS
    }

    /// Whether the scalar kernel has run long enough to show what is hot, even if no job has ended.
    pub fn is_well_known(self) -> bool {
        self.seconds > REMEMBERED_SECONDS / 2.0
    }

    /// How many times faster this lockstep kernel is, once that is known.
    pub fn gain_over(self, scalar: Self) -> Option<f64> {
        let has_lost = self.seconds >= PLAIN_LOSS_SECONDS && self.over(scalar) < PLAIN_LOSS;
        (has_lost || self.seconds >= LOCKSTEP_KNOWN_SECONDS).then(|| self.over(scalar))
    }

    /// Whether this lockstep kernel has run long enough to show which of its guesses are wrong.
    pub fn has_been_tried(self) -> bool {
        self.seconds > PLAIN_LOSS_SECONDS / 2.0
    }

    /// If another build of this lockstep kernel may help: the interpreted seconds that earn more code a place in it.
    pub fn seconds_that_earn_rebuild(self) -> Option<f64> {
        let is_poor = self.active_seconds < GOOD_ACTIVE_SHARE * self.seconds;
        is_poor.then(|| self.seconds.min(LOCKSTEP_KNOWN_SECONDS) / 20.0)
    }
}

/// One launch, of either kernel.
pub(crate) struct LockstepLaunch {
    pub fuel: f64,
    /// Of all the cores together.
    pub seconds: f64,
    /// Of the time for which its lanes had jobs that could run, the share in which they did.
    pub running_share: f64,
}

/// A CPU's cores, and the lanes of its vectors.
#[derive(Clone, Copy)]
pub(crate) struct LockstepRules {
    pub cores: u64,
    pub width: u64,
}

impl LockstepRules {
    /// What lockstep is taken to gain until that is known.
    pub const HOPED_GAIN: f64 = 3.0;
    pub const MAX_REBUILDS: u32 = 4;
    /// Scalar running between two looks for a set to run in lockstep.
    pub const SECONDS_BETWEEN_SEARCHES: f64 = REMEMBERED_SECONDS / 8.0;

    /// Whether lockstep would gain anything on this many jobs.
    pub fn is_worthwhile(self, jobs: u64, gain: f64) -> bool {
        let rounds = |items: u64| items.div_ceil(self.cores) as f64;
        rounds(jobs.div_ceil(self.width)) * self.width as f64 * LEAST_GAIN < rounds(jobs) * gain
    }

    /// The seconds of the cores that a launch took. The driver's time includes the wait for the other
    /// group's launch, so it is limited by `seconds_alone`, for which this launch had the device to itself.
    pub fn core_seconds(self, load: &LaunchLoad, activity: &Activity, seconds_alone: f64) -> f64 {
        match (load.warps as u64) < self.cores {
            true => activity.seconds,
            false => activity.seconds.min(seconds_alone * self.cores as f64),
        }
    }
}

/// Launches in a row in which a lockstep group's jobs would have done better in scalar lanes.
#[derive(Clone, Copy, Default)]
pub(crate) struct PoorLaunches(u32);

impl PoorLaunches {
    /// Takes in a launch in which lockstep ran `speed_up` times as fast, and says whether its jobs should move.
    pub fn should_move(&mut self, speed_up: f64, has_lost: bool, has_long_jobs: bool) -> bool {
        let is_poor = has_long_jobs && (has_lost || speed_up * GAIN_THAT_PAYS_FOR_MOVE < 1.0);
        self.0 = if is_poor { self.0 + 1 } else { 0 };
        self.0 > POOR_LAUNCHES_UNTIL_MOVE
    }
}

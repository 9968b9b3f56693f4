//! When lockstep is worth using on a CPU, from the measured rates of its kernel and of the scalar one.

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
/// Scalar code is taken to be this many times as fast as the interpreter, until it has been compiled.
const LIKELY_GAIN_OF_COMPILING: f64 = 12.0;
/// A rate is a guess while the interpreter takes this share of the time.
const GUESSED_SHARE: f64 = 0.25;
/// Lockstep that beats such a guess by this much is left alone, with no scalar kernel to compare it with.
const CLEAR_GAIN: f64 = 2.0;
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
    /// The part of them that went to the interpreter.
    interpreted_seconds: f64,
}

impl Rate {
    fn scale(&mut self, factor: f64) {
        for sum in
            [&mut self.fuel, &mut self.seconds, &mut self.active_seconds, &mut self.interpreted_seconds]
        {
            *sum *= factor;
        }
    }

    /// How many times faster this lockstep kernel is than scalar code would be, were all of that compiled.
    fn over(self, scalar: Self) -> f64 {
        let spared = scalar.interpreted_seconds * (1.0 - 1.0 / LIKELY_GAIN_OF_COMPILING);
        let scalar_seconds = scalar.seconds - if scalar.is_guess() { spared } else { 0.0 };
        self.fuel * scalar_seconds / (scalar.fuel * self.seconds).max(f64::MIN_POSITIVE)
    }

    /// The same, over the scalar kernel as it is.
    pub fn gain_as_it_is(self, scalar: Self) -> f64 {
        self.over(Self { interpreted_seconds: 0.0, ..scalar })
    }

    /// Whether the scalar kernel has too little compiled for its rate to be compared.
    pub fn is_guess(self) -> bool {
        self.interpreted_seconds > GUESSED_SHARE * self.seconds
    }

    /// Whether this lockstep kernel leaves it open which is faster, or has lost.
    pub fn needs_comparison(self, scalar: Self) -> bool {
        self.gain_over(scalar).is_some_and(|gain| gain < CLEAR_GAIN)
    }

    /// Takes in a launch of this kernel.
    pub fn record(&mut self, launch: &LockstepLaunch) {
        self.scale((1.0 - launch.seconds / REMEMBERED_SECONDS).max(0.0));
        self.fuel += launch.fuel;
        self.seconds += launch.seconds;
        self.active_seconds += launch.seconds * launch.running_share;
        self.interpreted_seconds += launch.interpreted_seconds;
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
        self.is_poor().then(|| self.seconds.min(LOCKSTEP_KNOWN_SECONDS) / 20.0)
    }

    /// Whether this lockstep kernel's lanes wait much.
    pub fn is_poor(self) -> bool {
        self.active_seconds < GOOD_ACTIVE_SHARE * self.seconds
    }
}

/// One launch, of either kernel.
pub(crate) struct LockstepLaunch {
    pub fuel: f64,
    /// Of processor time, and the part of that which went to the interpreter.
    pub seconds: f64,
    pub interpreted_seconds: f64,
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

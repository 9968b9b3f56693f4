//! A job's clocks: the host's, or virtual ones that count its fuel and its sleeps.

use super::guest::{Guest, Step};
use rustix::time::{ClockId, clock_getres};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use wasi_common::snapshots::preview_1::types::Errno;

pub(super) const REALTIME: u32 = 0;
pub(super) const MONOTONIC: u32 = 1;

/// Times are nanoseconds. The monotonic clock starts with the job, at 0.
pub(super) enum Clock {
    Real {
        /// `None` until the job has a lane.
        started: Option<Instant>,
        /// What it reads then. It is 0 unless the job goes on from a shared start.
        first_reading: Duration,
        /// When the poll in which the job is parked began.
        polling_since: Option<u64>,
    },
    /// Both clocks read the same.
    Virtual { slept: u64 },
}

/// A real clock's reading, or what a virtual one has slept.
#[derive(Clone, Copy)]
pub(super) struct SavedClock(u64);

impl Clock {
    pub fn new(is_virtual: bool) -> Self {
        match is_virtual {
            true => Self::Virtual { slept: 0 },
            false => Self::Real { started: None, first_reading: Duration::ZERO, polling_since: None },
        }
    }

    pub fn start(&mut self, now: Instant) {
        if let Self::Real { started: started @ None, first_reading, .. } = self {
            *started = Some(now.checked_sub(*first_reading).unwrap_or(now));
        }
    }

    pub fn save(&self) -> SavedClock {
        SavedClock(self.monotonic(0))
    }

    /// A real clock that has started does not go back.
    pub fn restore(&mut self, SavedClock(saved): SavedClock) {
        match self {
            Self::Real { first_reading, .. } => *first_reading = Duration::from_nanos(saved),
            Self::Virtual { slept } => *slept = saved,
        }
    }

    pub fn monotonic(&self, fuel: u64) -> u64 {
        match self {
            Self::Real { started, .. } => started.map_or(0, |started| nanoseconds(started.elapsed())),
            Self::Virtual { slept } => fuel.saturating_add(*slept),
        }
    }

    pub fn realtime(&self, fuel: u64) -> u64 {
        match self {
            Self::Real { .. } => SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, nanoseconds),
            Self::Virtual { .. } => self.monotonic(fuel),
        }
    }

    pub fn time_get(&self, guest: &mut Guest) -> Step {
        let time = match guest.word(0) {
            REALTIME => self.realtime(guest.request.fuel),
            MONOTONIC => self.monotonic(guest.request.fuel),
            _ => return Err(Errno::Badf.into()),
        };
        guest.write_wide(2, time)
    }

    pub fn res_get(&self, guest: &mut Guest) -> Step {
        let host = match guest.word(0) {
            REALTIME => ClockId::Realtime,
            MONOTONIC => ClockId::Monotonic,
            _ => return Err(Errno::Badf.into()),
        };
        let resolution = match self {
            Self::Real { .. } => clock_getres(host).try_into().map_or(1, nanoseconds),
            Self::Virtual { .. } => 1,
        };
        guest.write_wide(1, resolution)
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

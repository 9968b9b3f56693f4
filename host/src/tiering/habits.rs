//! What a module's jobs are like, on average, which the next jobs are prepared for.

use gpuwasm_cl::abi::PAGE_BYTES;
use serde::{Deserialize, Serialize};

/// Older jobs fade after this many.
const MEMORY_JOBS: u64 = 4096;
/// A job that uses less is over in about the time of a launch.
const BRISK_FUEL: f64 = 200e3;
/// Marking what it writes slows a job by about a twentieth. With more fuel than this for each byte
/// of its heap, restoring all of the heap costs less.
const FUEL_PER_BYTE_THAT_PAYS: f64 = 4.0;
const WINDOW_BYTES: std::ops::RangeInclusive<u64> = 512..=128 << 10;
const FIRST_OUTPUT_BYTES: f64 = 2048.0;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Habits {
    /// The memory that they end with.
    pub pages: u32,
    exact_pages: f64,
    fuel: f64,
    output_bytes: f64,
}

impl Default for Habits {
    fn default() -> Self {
        Self { pages: 0, exact_pages: 0.0, fuel: f64::MAX, output_bytes: FIRST_OUTPUT_BYTES }
    }
}

impl Habits {
    /// Takes in a run's `nth` job, from 1. The first replaces what was known.
    pub fn add(&mut self, nth: u64, pages: u32, fuel: u64, output_bytes: usize) {
        let weight = 1.0 / nth.min(MEMORY_JOBS) as f64;
        let mix = |mean: &mut f64, value: f64| *mean = *mean * (1.0 - weight) + value * weight;
        mix(&mut self.exact_pages, pages.into());
        mix(&mut self.fuel, fuel as f64);
        mix(&mut self.output_bytes, output_bytes as f64);
        self.pages = (self.exact_pages - 1e-6).ceil() as u32;
    }

    pub fn is_brisk(&self) -> bool {
        self.fuel < BRISK_FUEL
    }

    /// How many times more restoring the whole heap would cost than marking does.
    pub(super) fn gain_from_marks(&self) -> f64 {
        self.exact_pages * f64::from(PAGE_BYTES) * FUEL_PER_BYTE_THAT_PAYS / self.fuel.max(1.0)
    }

    /// The room in a launch for a job's output.
    pub fn window(&self) -> u64 {
        (2 * self.output_bytes as u64 + 256).clamp(*WINDOW_BYTES.start(), *WINDOW_BYTES.end())
    }
}

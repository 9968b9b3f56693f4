//! What a module's jobs are like, which the next jobs are prepared for. It is saved with the profile.

use gpuwasm_cl::abi::PAGE_BYTES;
use serde::{Deserialize, Serialize};

/// Older jobs fade from the means after this many.
const REMEMBERED_JOBS: u64 = 4096;
/// A job that uses less is over in about the time of a launch.
const SHORT_FUEL: f64 = 200e3;
/// Marking what it writes slows a job by about a twentieth. With more fuel than this for each byte
/// of its heap, restoring all of the heap costs less.
const FUEL_PER_BYTE_THAT_PAYS: f64 = 4.0;
/// With this many round trips for each job, the host has as much to do as the device.
const MANY_HYPERCALLS: f64 = 4.0;
/// One deep recursion should not give every later lane a large stack.
const MAX_STACK_BYTES: u64 = 64 << 10;

/// Sums over some jobs. Threads keep their own, and merge them.
#[derive(Clone, Copy, Default)]
pub(crate) struct JobTotals {
    pub jobs: u64,
    pages: f64,
    squared_pages: f64,
    max_pages: u32,
    stack_bytes: u64,
    pub(super) written_blocks: u32,
    fuel: f64,
    output_bytes: u64,
    hypercalls: u64,
}

impl JobTotals {
    /// Adds a job with this memory. `stack_bytes` is the most that it has asked the host for.
    pub fn add_memory(&mut self, pages: u32, stack_bytes: u64, written_blocks: u32) {
        let (max_pages, pages) = (pages, f64::from(pages));
        let squared_pages = pages * pages;
        self.merge(&Self {
            jobs: 1,
            pages,
            squared_pages,
            max_pages,
            stack_bytes,
            written_blocks,
            ..Self::default()
        });
    }

    /// Adds the rest of what is known of that job, once it has exited.
    pub fn add_exit(&mut self, fuel: u64, output_bytes: u64, hypercalls: u64) {
        self.fuel += fuel as f64;
        self.output_bytes += output_bytes;
        self.hypercalls += hypercalls;
    }

    pub fn merge(&mut self, other: &Self) {
        self.jobs += other.jobs;
        self.pages += other.pages;
        self.squared_pages += other.squared_pages;
        self.max_pages = self.max_pages.max(other.max_pages);
        self.stack_bytes = self.stack_bytes.max(other.stack_bytes);
        self.written_blocks = self.written_blocks.max(other.written_blocks);
        self.fuel += other.fuel;
        self.output_bytes += other.output_bytes;
        self.hypercalls += other.hypercalls;
    }

    /// See [`JobStats::pages_of_most`].
    pub(super) fn pages_of_most(&self) -> u32 {
        let jobs = self.jobs.max(1) as f64;
        high_estimate(self.pages / jobs, self.squared_pages / jobs).min(self.max_pages)
    }
}

/// Three standard deviations above the mean.
fn high_estimate(mean: f64, mean_of_squares: f64) -> u32 {
    (mean + 3.0 * (mean_of_squares - mean * mean).max(0.0).sqrt() - 1e-3).ceil() as u32
}

/// The `f64` fields are means over the jobs that have exited.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct JobStats {
    pages: f64,
    squared_pages: f64,
    max_pages: u32,
    /// What the jobs of the last pilot had, whether or not they had ended.
    pilot_pages: u32,
    /// The most blocks that one of them had written, or 0 if that is not known.
    pub written_blocks: u32,
    pub(super) stack_bytes: u64,
    fuel: f64,
    pub(super) output_bytes: f64,
    hypercalls: f64,
}

impl Default for JobStats {
    /// Until a job has exited, they are taken to be long.
    fn default() -> Self {
        Self {
            pages: 0.0,
            squared_pages: 0.0,
            max_pages: 0,
            pilot_pages: 0,
            written_blocks: 0,
            stack_bytes: 0,
            fuel: f64::MAX,
            output_bytes: 0.0,
            hypercalls: 0.0,
        }
    }
}

impl JobStats {
    /// Takes in jobs that have exited, after `earlier_jobs` of the same run. A run's first replace what was known.
    pub fn add(&mut self, earlier_jobs: u64, totals: &JobTotals) {
        let jobs = totals.jobs as f64;
        let weight = jobs / (jobs + earlier_jobs.min(REMEMBERED_JOBS) as f64);
        let mix = |mean: &mut f64, sum: f64| *mean = *mean * (1.0 - weight) + sum / jobs * weight;
        mix(&mut self.pages, totals.pages);
        mix(&mut self.squared_pages, totals.squared_pages);
        mix(&mut self.fuel, totals.fuel);
        mix(&mut self.output_bytes, totals.output_bytes as f64);
        mix(&mut self.hypercalls, totals.hypercalls as f64);
        self.max_pages = totals.max_pages.max(if earlier_jobs == 0 { 0 } else { self.max_pages });
        self.stack_bytes = self.stack_bytes.max(totals.stack_bytes.min(MAX_STACK_BYTES));
        self.written_blocks = self.written_blocks.max(totals.written_blocks);
    }

    /// Takes in the memory of a pilot's jobs.
    pub(super) fn add_pilot(&mut self, totals: &JobTotals) {
        self.pilot_pages = totals.pages_of_most();
        self.stack_bytes = self.stack_bytes.max(totals.stack_bytes.min(MAX_STACK_BYTES));
        self.written_blocks = self.written_blocks.max(totals.written_blocks);
    }

    pub(super) fn mean_pages(&self) -> u32 {
        (self.pages - 1e-6).ceil() as u32
    }

    /// A size of memory that nearly all jobs stay within. A rare large job does not raise it much.
    pub(super) fn pages_of_most(&self) -> u32 {
        high_estimate(self.pages, self.squared_pages).min(self.max_pages).max(self.pilot_pages)
    }

    pub fn is_short(&self) -> bool {
        self.fuel < SHORT_FUEL
    }

    pub(super) fn calls_host_often(&self) -> bool {
        self.hypercalls >= MANY_HYPERCALLS
    }

    /// How many times more restoring the whole heap would cost than marking does.
    pub(super) fn gain_from_marks(&self) -> f64 {
        self.pages * f64::from(PAGE_BYTES) * FUEL_PER_BYTE_THAT_PAYS / self.fuel.max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_large_job_does_not_decide_the_size_of_every_lane() {
        let stats = |sizes: &[(u32, usize)]| {
            let (mut totals, mut stats) = (JobTotals::default(), JobStats::default());
            for &(pages, count) in sizes {
                (0..count).for_each(|_| totals.add_memory(pages, 0, 0));
            }
            stats.add(0, &totals);
            (stats.mean_pages(), stats.pages_of_most())
        };
        assert_eq!(stats(&[(18, 1000)]), (18, 18));
        assert_eq!(stats(&[(2, 500), (20, 500)]), (11, 20));
        assert_eq!(stats(&[(2, 9999), (1000, 1)]), (3, 33));
    }
}

//! The pilot: the first jobs of a run on a GPU, which get a small group with much room to grow.
//!
//! A full group cannot grow, because the device has no room for the copy. So full groups are made only
//! once the pilot's jobs have stopped growing. The pilot need not end for that, since jobs may be long.

use super::{JobStats, JobTotals};

/// Launches without growth after which the jobs are taken to have their size, if no earlier run has shown it.
const QUIET_LAUNCHES: u32 = 6;
/// Jobs that never stop growing must not keep the device nearly idle.
const MAX_LAUNCHES: u32 = 32;

pub(crate) struct Pilot {
    /// The largest size so far, in pages. It starts as that of an earlier run, or 0.
    pages: u32,
    /// The most blocks that one of its jobs has written, and whether more of those count as growth.
    written_blocks: u32,
    awaits_writes: bool,
    quiet_launches_left: u32,
    launches: u32,
}

impl Pilot {
    pub fn new(earlier: Option<JobStats>, awaits_writes: bool) -> Self {
        Self {
            written_blocks: 0,
            awaits_writes,
            pages: earlier.map_or(0, |stats| stats.pages_of_most()),
            quiet_launches_left: if earlier.is_some() { 1 } else { QUIET_LAUNCHES },
            launches: 0,
        }
    }

    /// Takes in a launch, and says whether the pilot is over. `memory` is that of all the launch's jobs,
    /// of which `unfinished` still have work for the device, and some `wait_to_grow`.
    pub fn is_over_after(&mut self, memory: &JobTotals, unfinished: u64, wait_to_grow: bool) -> bool {
        let pages = memory.pages_of_most();
        let has_grown = wait_to_grow
            || pages > self.pages
            || self.awaits_writes && memory.written_blocks > self.written_blocks;
        self.written_blocks = self.written_blocks.max(memory.written_blocks);
        (self.pages, self.launches) = (self.pages.max(pages), self.launches + 1);
        self.quiet_launches_left = if has_grown { QUIET_LAUNCHES } else { self.quiet_launches_left - 1 };
        let most_have_finished = 2 * unfinished < memory.jobs && !wait_to_grow;
        most_have_finished || self.quiet_launches_left == 0 || self.launches == MAX_LAUNCHES
    }

    /// Leaves what it has learnt in `stats`. `memory` is that of its last launch.
    pub fn end(self, memory: &JobTotals, stats: &mut JobStats) {
        stats.add_pilot(memory);
        if self.awaits_writes {
            stats.written_blocks = self.written_blocks;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(pages: u32) -> JobTotals {
        let mut totals = JobTotals::default();
        (0..100).for_each(|_| totals.add_memory(pages, 0, 0));
        totals
    }

    /// The launches of a pilot whose jobs have these sizes after each.
    fn launches(earlier_pages: Option<u32>, unfinished: u64, pages: impl Fn(u32) -> u32) -> u32 {
        let mut pilot = Pilot::new(
            earlier_pages.map(|pages| {
                let mut stats = JobStats::default();
                stats.add(0, &totals(pages));
                stats
            }),
            false,
        );
        (1..).find(|&launch| pilot.is_over_after(&totals(pages(launch)), unfinished, false)).unwrap()
    }

    #[test]
    fn it_lasts_until_jobs_end_or_stop_growing() {
        assert_eq!(launches(None, 10, |_| 2), 1);
        assert_eq!(launches(None, 100, |launch| launch.min(4)), 4 + QUIET_LAUNCHES);
        assert_eq!(launches(None, 100, |launch| launch), MAX_LAUNCHES);
        assert_eq!(launches(Some(18), 100, |_| 18), 1);
        assert_eq!(launches(Some(2), 100, |_| 18), 1 + QUIET_LAUNCHES);
    }
}

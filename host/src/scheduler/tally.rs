//! Adds up a run: its statistics, and what the module should remember of it.

use super::group::Group;
use super::mailbox::Report;
use crate::tiering::Tiers;
use crate::{Batch, Stats};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub(super) struct Tally {
    /// The plain counts. [`Tally::stats`] works out the rest.
    pub stats: Stats,
    started: Instant,
    /// When the device last ran out of work, if it has had none since.
    paused: Option<Instant>,
    tiers: Arc<Mutex<Tiers>>,
    earlier_build_seconds: f64,
    fuel: i64,
    interpreted: i64,
    active_work: u64,
    possible_work: u64,
    /// The pages that jobs exited with, and how many jobs those are.
    pages: (u64, u64),
}

impl Tally {
    pub fn new(batch: &Batch) -> Self {
        let engine = &batch.module.0.engine;
        let mut tally = Self {
            stats: Stats { device: engine.device().to_string(), ..Stats::default() },
            started: Instant::now(),
            paused: None,
            tiers: batch.module.tiers(engine.0.target),
            earlier_build_seconds: 0.0,
            fuel: 0,
            interpreted: 0,
            active_work: 0,
            possible_work: 0,
            pages: (0, 0),
        };
        let earlier = tally.tiers().build_seconds();
        tally.earlier_build_seconds = earlier;
        tally
    }

    fn tiers(&self) -> MutexGuard<'_, Tiers> {
        self.tiers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn occupancy<'a>(&mut self, groups: impl Iterator<Item = &'a Group> + Clone) {
        self.paused = None;
        self.stats.lanes = self.stats.lanes.max(groups.clone().map(|group| group.residents() as u64).sum());
        self.stats.device_bytes = self.stats.device_bytes.max(groups.map(|group| group.shape.bytes()).sum());
    }

    pub fn launch(&mut self, report: &Report) {
        self.stats.longest_launch_ms = self.stats.longest_launch_ms.max(report.kernel_seconds * 1e3);
        self.stats.device_seconds += report.kernel_seconds;
        self.stats.transfer_seconds += report.transfer_seconds;
        self.fuel += report.activity.fuel;
        self.interpreted += report.activity.interpreted;
        self.active_work += report.active_work;
        self.possible_work += report.possible_work;
    }

    pub fn job_exited(&mut self, pages: u32) {
        self.pages = (self.pages.0 + u64::from(pages), self.pages.1 + 1);
    }

    pub fn pause(&mut self) {
        self.paused.get_or_insert_with(Instant::now);
    }

    /// The memory that jobs exit with on average: in this run, or else in the last.
    pub fn usual_pages(&self) -> Option<u32> {
        match self.pages {
            (_, 0) => self.tiers().usual_pages(),
            (pages, jobs) => Some(pages.div_ceil(jobs) as u32),
        }
    }

    pub fn stats(&self) -> Stats {
        let share = |part: f64, whole: f64| if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 0.0 };
        let wall_seconds = (self.paused.unwrap_or_else(Instant::now) - self.started).as_secs_f64();
        Stats {
            fuel: self.fuel.max(0) as u64,
            compiled_share: share((self.fuel - self.interpreted) as f64, self.fuel as f64),
            active_share: share(self.active_work as f64, self.possible_work as f64),
            wall_seconds,
            build_seconds: (self.tiers().build_seconds() - self.earlier_build_seconds)
                .clamp(0.0, wall_seconds),
            // Two groups' launches can overlap.
            device_seconds: self.stats.device_seconds.min(wall_seconds),
            ..self.stats.clone()
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        if self.stats.launches > 0 {
            let usual_pages = self.usual_pages();
            self.tiers().end_run(usual_pages);
        }
    }
}

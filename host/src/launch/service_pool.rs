//! The host threads that set jobs up, pack and unpack mailboxes, and service hypercalls.

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::OnceLock;
use std::time::Instant;

/// Handing work to other threads costs about a tenth of this.
const WORTH_SHARING_SECONDS: f64 = 500e-6;
const FIRST_SECONDS_PER_ITEM: f64 = 0.5e-6;
/// So that a thread that is done early finds more to do.
const PARTS_PER_THREAD: usize = 8;

/// An engine has one. Its threads start when they are first needed.
pub(crate) struct ServicePool {
    pub threads: usize,
    pool: OnceLock<Option<ThreadPool>>,
}

/// One kind of work, and what it has lately cost.
pub(crate) struct Phase {
    /// Of one thread.
    seconds_per_item: f64,
    max_part: usize,
}

impl Phase {
    /// The work is done in parts of up to `max_part` items.
    pub fn new(max_part: usize) -> Self {
        Self { seconds_per_item: FIRST_SECONDS_PER_ITEM, max_part }
    }
}

impl ServicePool {
    pub fn new(threads: usize) -> Self {
        Self { threads, pool: OnceLock::new() }
    }

    fn pool(&self) -> Option<&ThreadPool> {
        let builder =
            || ThreadPoolBuilder::new().num_threads(self.threads).thread_name(|_| "gpuwasm-host".into());
        self.pool.get_or_init(|| (self.threads > 1).then(|| builder().build().ok()).flatten()).as_ref()
    }

    /// Cuts `items` into parts, and gives what `work` makes of each, in order. It uses the caller's
    /// thread alone unless the work takes long enough to pay for sharing.
    pub fn map_parts<T: Send, R: Send>(
        &self,
        phase: &mut Phase,
        items: &mut [T],
        work: impl Fn(&mut [T]) -> R + Sync,
    ) -> Vec<R> {
        let (started, count) = (Instant::now(), items.len());
        let is_long = count > 1 && count as f64 * phase.seconds_per_item > WORTH_SHARING_SECONDS;
        let (results, threads) = match is_long.then(|| self.pool()).flatten() {
            Some(pool) => {
                let part = count.div_ceil(self.threads * PARTS_PER_THREAD).min(phase.max_part);
                (pool.install(|| items.par_chunks_mut(part).map(&work).collect()), self.threads.min(count))
            }
            None => (items.chunks_mut(phase.max_part).map(work).collect(), 1),
        };
        if count > 0 {
            let measured = started.elapsed().as_secs_f64() * threads as f64 / count as f64;
            phase.seconds_per_item = (phase.seconds_per_item + measured) / 2.0;
        }
        results
    }
}

//! No job sees or changes what belongs to a neighbour, or to the job that had its lane before it.
//!
//! `scripts/plant-faults.py` shows that these tests notice when that is not so.

use crate::support::*;
use gpuwasm::{Batch, Job, Layout, Outcome, unstable};
use std::sync::LazyLock;

const JOBS: u64 = 102;
const MEMORY: &str = "out of bounds memory access";
const TABLE: &str = "out of bounds table access";
/// By the way in which `tenant.wat` leaves.
const ENDINGS: [(usize, &str); 7] = [
    (1, "exit"),
    (10, MEMORY),
    (2, TABLE),
    (1, "undefined element"),
    (1, "uncaught exception"),
    (1, "call stack exhausted"),
    (1, "out_of_fuel"),
];
/// Of a new instance: its global, and its one byte of data.
const FIRST_DIGEST: u64 = 5 + 7 * 20_001;

fn endings() -> impl Iterator<Item = &'static str> + Clone {
    ENDINGS.into_iter().flat_map(|(count, ending)| std::iter::repeat_n(ending, count))
}

/// A few need much more heap or stack than the rest.
fn job(number: u64) -> Job {
    let mut random = fastrand::Rng::with_seed(number);
    let (tag, block) = (random.u64(..) >> 1 | 0x0101_0101_0101_0101, random.u64(3..14));
    let (depth, pages) =
        (if number % 7 == 3 { 700 } else { 2 }, if number % 5 == 4 { 6 } else { number % 2 });
    let args = [tag, number % 8, block, depth, pages, number % endings().count() as u64];
    Job::new()
        .id(number.to_string())
        .args(args.map(|arg| arg.to_string()))
        .stdin(tag.to_le_bytes().repeat(40))
}

fn batch(config: Config) -> Batch {
    config.module(guest("tenant")).batch().invoke("run").seed(1).fuel(1_500_000).max_stack(128 << 10)
}

fn gist(outcome: &Outcome) -> String {
    format!("{:?}", (outcome.status, &outcome.stdout, outcome.fuel, outcome.trap.as_ref()))
}

/// What each job gives on buffers that no other has had.
static ALONE: LazyLock<Vec<String>> = LazyLock::new(|| {
    let batch = batch(SIM);
    let alone = |(number, ending)| {
        let outcome = run_one(batch.clone(), job(number));
        let status = outcome.status.to_string();
        assert_eq!(outcome.trap.as_ref().map_or(&status[..], |trap| trap.kind), ending, "job {number}");
        assert!(
            outcome.stdout.len() == 16 && outcome.stdout[..8] == FIRST_DIGEST.to_le_bytes(),
            "{outcome:?}"
        );
        gist(&outcome)
    };
    (0..JOBS).zip(endings().cycle()).map(alone).collect()
});

fn tenants(config: Config) {
    let together = |batch: Batch, how| {
        let (outcomes, stats) = run_with_stats(batch, (0..JOBS).map(job));
        for (outcome, alone) in outcomes.iter().zip(&*ALONE) {
            assert_eq!(&gist(outcome), alone, "job {} in {config:?}, {how}", outcome.index);
        }
        assert_eq!(outcomes.len(), ALONE.len());
        config.assert_tier(&stats);
        stats
    };
    // Room for one row of lanes as they start, and not for their growth.
    let room = match config {
        Config(_, _, Layout::Contiguous) => 1 << 20,
        SIM_PAGED => 200 << 10,
        Config(_, _, Layout::Interleaved) => 10 << 20,
        _ => 4 << 20,
    };
    let stats = together(batch(config).lanes(32), "with room to grow");
    assert!(stats.lanes < JOBS, "no lane was used twice: {stats:?}");
    let cramped = unstable::group_bytes(batch(config), room);
    let stats = together(cramped.clone(), "cramped");
    assert!(stats.evictions > 0, "{config:?}: {stats:?}");
    together(unstable::alternate_tiers(unstable::slice(cramped, 200_000)), "changing tiers");
}

test_in!(tenants: SIM, SIM_INTERLEAVED, SIM_PAGED, INTERPRETED, INTERPRETED_WARPS, INTERPRETED_PAGED_WARPS,
    COMPILED, COMPILED_WARPS, COMPILED_PAGED_WARPS, LOCKSTEP, CPU, CPU_INTERLEAVED, CPU_PAGED, CPU_LOCKSTEP);

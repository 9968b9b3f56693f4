//! A lane that is stopped, moved and resumed anywhere gives what one that runs straight through does.

use crate::support::*;
use gpuwasm::{Batch, Job, Stats, unstable};

fn essences(batch: Batch, jobs: &[Job]) -> (Vec<String>, Stats) {
    let (outcomes, stats) = run_with_stats(batch, jobs.to_vec());
    (outcomes.iter().map(essence).collect(), stats)
}

#[test]
fn at_every_point_and_in_either_tier() {
    stop_everywhere("mixed", &ALL, "[I64(-2213539835478100468), F64(172.39753956400708)] fhi");
}

#[test]
fn among_vectors_tail_calls_and_exceptions() {
    stop_everywhere(
        "proposals",
        &ALL,
        "[I64(3634408080594350651), I64(-3903360708621540246), F64(1366066035.0)] ",
    );
}

/// `sixth` is what wasmtime gives for the parameter 5.
fn stop_everywhere(name: &str, configs: &[Config], sixth: &str) {
    let jobs = with_each(0..6);
    // A lane that resumes too early would go round for ever.
    let batch = |config: Config| config.module(guest(name)).batch().invoke("mix").fuel(50_000);
    let first = run_one(batch(SIM), jobs[5].clone());
    assert_eq!(format!("{:?} {}", first.values, text(&first.stdout)), sixth);
    let expected = essences(batch(SIM), &jobs).0;
    for &config in configs {
        let (straight, straight_stats) = essences(batch(config), &jobs);
        assert_eq!(straight, expected, "{config:?}");
        config.assert_tier(&straight_stats);

        let (stepped, stats) = essences(unstable::slice(batch(config), 1), &jobs);
        assert_eq!(stepped, expected, "{config:?}, stopping everywhere");
        assert!(stats.launches > straight_stats.launches + 200, "{stats:?}");

        // Slices of other sizes stop in the middle of chains of direct calls.
        for slice in [1, 7, 50, 333] {
            let (mixed, _) =
                essences(unstable::alternate_tiers(unstable::slice(batch(config), slice)), &jobs);
            assert_eq!(mixed, expected, "{config:?}, changing tiers after slices of {slice}");
        }
    }
}

#[test]
fn in_a_real_program() {
    let jobs: Vec<_> = indexed(3).map(|job| job.args(["3"])).collect();
    let expected = essences(SIM.module(sample("json")).batch(), &jobs).0;
    for config in [INTERPRETED, INTERPRETED_WARPS, COMPILED, CPU] {
        let module = config.module(sample("json"));
        assert_eq!(essences(unstable::slice(module.batch(), 1), &jobs).0, expected, "{config:?}");
        let alternating = unstable::alternate_tiers(unstable::slice(module.batch(), 40));
        assert_eq!(essences(alternating, &jobs).0, expected, "{config:?}");
    }
}

#[test]
fn after_a_move_to_another_lane() {
    let jobs = with_each(0..40);
    let batch = |config: Config| config.module(guest("mixed")).batch().invoke("mix");
    let expected = essences(batch(SIM), &jobs).0;
    for config in FLAT {
        // Room for a warp as it starts, or a few contiguous lanes, but not for their growth.
        let bytes = if config.2 == gpuwasm::Layout::Interleaved { 8 << 20 } else { 500 << 10 };
        let (moved, stats) = essences(unstable::group_bytes(batch(config), bytes), &jobs);
        assert_eq!(moved, expected, "{config:?}");
        assert!(stats.evictions > 0, "{stats:?}");
    }
}

//! Warps of each width give the same outcomes, and keep their lanes together.

use crate::support::*;
use gpuwasm::{Module, Stage, Tier, unstable};

fn of_width(config: Config, lanes: u32) {
    let batch = |module: Module| module.batch().invoke("mix");
    let expected = run(batch(SIM.module(guest("mixed"))), with_each(0..200));
    let engine = unstable::as_gpu_of_width(config.builder(), lanes).build().unwrap();
    let module = Module::from_bytes(&engine, guest("mixed")).unwrap();
    let (outcomes, stats) = run_with_stats(batch(module.clone()), with_each(0..200));
    assert!(outcomes.iter().map(essence).eq(expected.iter().map(essence)), "{lanes} lanes in {config:?}");
    config.assert_tier(&stats);
    let lanes = engine.device().warp_lanes.unwrap();
    assert!(module.emit(Stage::OpenCl).contains(&format!("#define WARP {lanes}\n")));
    let share = run_with_stats(batch(module), with_each([5; 128])).1.active_share;
    assert!(config.1 == Tier::Compile || share > 0.99, "{share} of {lanes} lanes");
}

#[test]
fn the_widest() {
    of_width(INTERPRETED_PAGED_WARPS, 64);
}

#[test]
#[ignore = "slow"]
fn each_width_in_each_tier() {
    for lanes in [8, 16, 64] {
        [INTERPRETED_WARPS, COMPILED_PAGED_WARPS].into_iter().for_each(|config| of_width(config, lanes));
    }
}

/// For a driver that has them, as each of `make test-drivers` does.
#[test]
#[ignore = "needs another driver"]
fn other_drivers_vote_in_subgroups() {
    assert!(INTERPRETED_WARPS.engine().device().has_subgroups);
    of_width(INTERPRETED_WARPS, 32);
}

//! Builds wait until they are earned, and come in the order that suits the guest.

use crate::cpu::{GUEST, Workshop, is_lockstep};

/// They come first in an entry of the cache.
const CHECKSUM_BYTES: usize = 32;

/// The module's seconds in the interpreter, and those of its builds by estimate.
fn budget(workshop: &Workshop) -> (f64, f64) {
    let [entry] = &workshop.cached(|name| name.starts_with("budget"))[..] else { panic!() };
    let saved: serde_json::Value =
        serde_json::from_slice(&std::fs::read(entry).unwrap()[CHECKSUM_BYTES..]).unwrap();
    (saved["interpreted_seconds"].as_f64().unwrap(), saved["build_seconds"].as_f64().unwrap())
}

#[test]
fn short_runs_add_up_to_a_build() {
    for (device, size, least_runs) in [("cpu", 10_000, 3), ("opencl", 300_000, 3)] {
        let workshop = Workshop::new(GUEST);
        let mut kernel_seconds = 0.0;
        let interpreted_runs = (0..2000).position(|_| {
            let (_, stats) =
                workshop.run(&format!("run guest.wat --invoke collatz {size} --device {device}"));
            workshop.wait_for_builds();
            kernel_seconds += stats["device_seconds"].as_f64().unwrap();
            let (interpreted, built) = budget(&workshop);
            assert!(
                built <= 2.0 * interpreted && interpreted <= kernel_seconds * 1.01,
                "{built} {interpreted} {stats}"
            );
            stats["compiled_share"].as_f64() > Some(0.0)
        });
        assert!(interpreted_runs >= Some(least_runs), "{interpreted_runs:?} on {device}");
        assert!(budget(&workshop).1 > 0.0);
    }
}

#[test]
fn a_uniform_guest_goes_straight_to_lockstep_and_another_to_scalar_code() {
    for (words, is_uniform) in [("count 3000000", true), ("collatz 20000", false)] {
        let workshop = Workshop::new(GUEST);
        let run = || workshop.run(&format!("batch guest.wat --invoke {words} --repeat 512 --threads 2")).1;
        let stats =
            (0..100).map(|_| run()).find(|stats| stats["compiled_share"].as_f64() > Some(0.5)).unwrap();
        assert_eq!(is_lockstep(&workshop.sources()[0]), is_uniform, "{stats}");
        workshop.wait_for_builds();
        let mut sources = workshop.sources();
        let built = sources.len();
        sources.sort();
        sources.dedup();
        assert_eq!(sources.len(), built, "a source was built twice");
    }
}

/// They have their lanes before lockstep's kernel is there, and would stay in the interpreter.
#[test]
fn long_uniform_jobs_that_began_in_scalar_lanes_get_compiled() {
    let workshop = Workshop::new(GUEST);
    let (_, stats) = workshop.run("batch guest.wat --invoke count 1000000000 --repeat 16 --threads 1");
    assert!(stats["compiled_share"].as_f64() > Some(0.5), "{stats}");
}

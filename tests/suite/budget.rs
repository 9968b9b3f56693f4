//! Builds wait until they are earned, and come in the order that suits the guest.

use crate::cpu::{GUEST, Workshop, is_lockstep};
use crate::support::Finish;
use std::io::{Read, Write};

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
        assert!(!is_uniform || stats["lockstep_share"].as_f64() > Some(0.5), "{stats}");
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

fn runs_in_lockstep_soon(workshop: &Workshop) {
    let run = |_| {
        let (_, stats) = workshop.run("batch guest.wat --invoke count 3000000 --repeat 512 --threads 2");
        workshop.wait_for_builds();
        stats["lockstep_share"].as_f64() > Some(0.5)
    };
    assert!((0..4).any(run));
}

#[test]
fn scalar_code_for_a_few_jobs_leaves_enough_for_lockstep() {
    let workshop = Workshop::new(GUEST);
    let is_compiled = |_| {
        let (_, stats) = workshop.run("run guest.wat --invoke count 5000000");
        workshop.wait_for_builds();
        stats["compiled_share"] == 1.0
    };
    assert!((0..1000).any(is_compiled));
    runs_in_lockstep_soon(&workshop);
}

#[test]
fn compiling_without_samples_leaves_enough_for_lockstep() {
    let workshop = Workshop::new(GUEST);
    assert_eq!(workshop.command("compile guest.wat").finish().code, 0);
    runs_in_lockstep_soon(&workshop);
}

#[test]
fn short_jobs_stay_out_of_the_lockstep_kernel_of_long_ones() {
    let workshop = Workshop::new(&GUEST.replace("(module", "(module (memory 64)"));
    assert_eq!(workshop.command("compile guest.wat --invoke count 30000000").finish().code, 0);
    assert!(workshop.sources().iter().any(|source| is_lockstep(source)));
    for _ in 0..3 {
        let (_, stats) = workshop.run("batch guest.wat --invoke count 100 --repeat 2000 --threads 2");
        assert!(stats["lockstep_share"].as_f64() < Some(0.1), "{stats}");
    }
}

#[test]
fn a_run_that_ends_later_does_not_undo_what_was_compiled_meanwhile() {
    let workshop = Workshop::new(GUEST);
    let mut stream = workshop.command("batch guest.wat --invoke count --args-lines -").spawn().unwrap();
    stream.stdin.as_mut().unwrap().write_all(b"5\n").unwrap();
    stream.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(workshop.command("compile guest.wat --invoke count 10000000").finish().code, 0);
    let earned = budget(&workshop).0;
    assert!(stream.wait_with_output().unwrap().status.success());
    assert!(budget(&workshop).0 >= earned);
    assert_eq!(workshop.run("run guest.wat --invoke count 5").1["compiled_share"], 1.0);
}

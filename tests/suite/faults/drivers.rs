//! A driver that fails at each of its calls in turn.

use super::*;
use std::collections::BTreeMap;

/// Each lane is a row of its own, so widening copies rectangles.
const LAYOUT: &str = "--layout contiguous";

/// Runs the batch with a fault, and gives how many jobs had ended if that stopped it.
fn survive(rig: &Rig, fault: &str) -> Option<usize> {
    let path = rig.path().join("rows.jsonl");
    _ = std::fs::remove_file(&path);
    let finished = rig.batch(&format!("{LAYOUT} --results rows.jsonl")).env("FAULT", fault).finish();
    let rows = json_lines(&std::fs::read_to_string(path).unwrap_or_default());
    let account = format!("{:?}, {fault}: {finished:?} {rows:?}", rig.driver);
    for row in &rows {
        let expected = (3 * (row["index"].as_u64().unwrap() + 1)).to_string();
        let is_right = row["values"][0] == expected;
        let had_no_room = row["message"].as_str().is_some_and(|why| why.contains("no room"));
        assert!(is_right || had_no_room && !fault.ends_with("lost"), "{account}");
    }
    assert!(finished.stdout.lines().count() <= rows.len() && !finished.stderr.contains("panic"), "{account}");
    match finished.code {
        0 => assert_eq!((finished.stdout, rows.len()), (right_output(), JOBS), "{account}"),
        1 => assert_eq!(rows.len(), JOBS, "{account}"),
        code => {
            let last = finished.stderr.rsplit("gpuwasm: ").next().unwrap();
            let blames = ["device", "driver", "kernel"].iter().any(|word| last.contains(word));
            assert!(code == 125 && blames, "{account}");
            return Some(rows.len());
        }
    }
    None
}

/// `choose` is told how often a function is called, and says which of those calls are to fail.
fn fail_each_function(driver: Driver, kinds: &[&str], choose: fn(usize) -> Vec<usize>) {
    let (rig, mut counts) = (Rig::new(driver), BTreeMap::<_, usize>::new());
    // The first run may have to build the kernel.
    rig.calls(LAYOUT);
    rig.calls(LAYOUT).into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
    assert!(counts.keys().any(|name| name.contains("Rect") || name.contains("Memcpy2D")));
    let mut stops = Vec::new();
    for (name, count) in counts {
        for (nth, kind) in choose(count).into_iter().flat_map(|nth| kinds.iter().map(move |kind| (nth, kind)))
        {
            stops.extend(survive(&rig, &format!("{name} {nth} {kind}")));
        }
    }
    assert!(stops.contains(&0) && stops.iter().any(|rows| (1..JOBS).contains(rows)), "{stops:?}");
}

fn middle(count: usize) -> Vec<usize> {
    vec![count / 2 + 1]
}

fn spread(count: usize) -> Vec<usize> {
    let mut calls = vec![1, count.min(2), count / 2 + 1, count];
    calls.sort();
    calls.dedup();
    calls
}

#[test]
fn opencl_loses_its_device_at_each_function() {
    fail_each_function(Driver::OpenCl, &["lost"], middle);
}

#[test]
fn cuda_fails_at_each_function() {
    fail_each_function(Driver::Cuda, &["once", "lost"], middle);
}

#[test]
#[ignore = "slow"]
fn each_driver_fails_at_the_first_and_last_calls_too() {
    for driver in [Driver::OpenCl, Driver::OpenClAsGpu, Driver::Cuda] {
        fail_each_function(driver, &["once", "lost"], spread);
    }
}

#[test]
fn a_launch_that_fails_and_never_calls_back_ends_the_batch() {
    let rig = Rig::new(Driver::OpenCl);
    rig.calls("");
    let finished = rig.batch("").env("FAULT", "clSetEventCallback 1 silent").finish();
    assert_eq!(finished.parts(), (125, "", "gpuwasm: the device failed: CL_OUT_OF_RESOURCES\n"));
}

#[test]
fn a_failed_build_of_the_interpreter_is_an_error_that_says_why() {
    for (driver, name, cause) in [
        (
            Driver::OpenCl,
            "clCreateProgramWithSource",
            "the driver cannot take the kernel: CL_OUT_OF_RESOURCES",
        ),
        (Driver::OpenCl, "clBuildProgram", "the driver could not build the kernel: CL_OUT_OF_RESOURCES"),
        (Driver::Cuda, "nvrtcCreateProgram", "NVRTC_ERROR_COMPILATION"),
        (Driver::Cuda, "nvrtcCompileProgram", "planted.h"),
    ] {
        let finished = Rig::new(driver).batch("").env("FAULT", format!("{name} 1 once")).finish();
        assert!(finished.code == 125 && finished.stderr.contains(cause), "{name}: {finished:?}");
    }
}

#[test]
fn a_failed_build_of_hot_code_leaves_it_interpreted() {
    let rig = Rig::new(Driver::Cuda);
    rig.calls("");
    let finished = rig.batch("--tier compile").env("FAULT", "nvrtcCompileProgram 1 once").finish();
    assert_eq!((finished.code, finished.stdout), (0, right_output()));
    assert!(finished.stderr.contains("hot code stays interpreted"), "{}", finished.stderr);
    assert_eq!(rig.calls("--tier compile").iter().filter(|name| *name == "nvrtcCompileProgram").count(), 1);
}

//! What the host asks of a whole H100. The driver is the stand-in of `tests/h100`, whose counts are exact.

use crate::support::*;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

const RESIDENT_LANES: u64 = 135_168;

/// A cache that starts empty.
struct Card(TempDir);

struct Report {
    /// The stand-in's counts, for each device that was used.
    devices: Vec<Value>,
    stats: Value,
}

impl Report {
    fn count(&self, name: &str) -> u64 {
        self.devices.iter().map(|device| device[name].as_u64().unwrap()).sum()
    }
}

impl Card {
    fn new() -> Self {
        assert!(root().join("target/h100/libcuda.so").exists(), "`make emulator` builds the stand-in");
        Self(TempDir::new().unwrap())
    }

    /// `variables` are such as `FUEL=5 OUT=3`, each of which gets `H100_` in front.
    fn run_with(&self, variables: &str, words: &str, stdin: &[u8]) -> Report {
        let [counts, stats] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let mut command = gpuwasm(words);
        command.arg("--stats-json").arg(stats.path()).stdout(std::process::Stdio::null());
        command.env("LD_LIBRARY_PATH", root().join("target/h100")).env("GPUWASM_DEVICE", "cuda");
        command.env("GPUWASM_CACHE_DIR", self.0.path()).env("H100_REPORT", counts.path());
        for (name, value) in variables.split_whitespace().filter_map(|variable| variable.split_once('=')) {
            command.env(format!("H100_{name}"), value);
        }
        assert_eq!(command.finish_with(stdin).parts(), (0, "", ""));
        let [devices, mut stats] =
            [counts, stats].map(|file| json_lines(&std::fs::read_to_string(file).unwrap()));
        Report { devices, stats: stats.remove(0) }
    }

    fn run(&self, variables: &str, jobs: u64, flags: &str) -> Report {
        let report =
            self.run_with(variables, &format!("run target/samples/hello.wasm --lanes {jobs} {flags}"), b"");
        assert_eq!(report.stats["jobs"], jobs);
        report
    }
}

#[test]
fn two_waves_of_tiny_jobs_take_a_few_full_launches_whatever_they_print() {
    for variables in ["OUT=16", "OUT=4096"] {
        let report = Card::new().run(variables, 2 * RESIDENT_LANES, "");
        assert_eq!(report.count("most_lanes"), RESIDENT_LANES, "{variables}");
        assert!(report.stats["launches"].as_u64().unwrap() <= 6, "{variables}: {}", report.stats);
    }
}

#[test]
fn a_lane_that_only_keeps_running_costs_the_bus_next_to_nothing() {
    let card = Card::new();
    let [_, short, long] =
        ["FUEL=5e6", "FUEL=5e6", "FUEL=6e7"].map(|fuel| card.run(fuel, RESIDENT_LANES, "--tier compile"));
    let added = |name| long.count(name) as f64 - short.count(name) as f64;
    assert!(added("lane_launches") > 5.0 * RESIDENT_LANES as f64);
    let bytes = (added("bytes_up") + added("bytes_down")) / added("lane_launches");
    assert!(bytes <= 16.0, "{bytes} bytes");
}

#[test]
fn a_stream_takes_the_memory_that_its_jobs_need() {
    let run = |lines: usize| {
        Card::new().run_with(
            "",
            "batch target/samples/factor.wasm --stdin-lines -",
            "7\n".repeat(lines).as_bytes(),
        )
    };
    assert!(run(3).count("device_bytes") < 1 << 30);
    assert!(run(200_000).count("most_lanes") > 8192);
}

#[test]
fn jobs_that_grow_by_a_megabyte_stay_on_their_lanes_and_the_next_run_is_warm() {
    let card = Card::new();
    let first = card.run("PAGES=18 FUEL=1e6", 100_000, "--tier compile");
    assert_eq!(first.stats["evictions"], 0);
    let second = card.run("PAGES=18 FUEL=1e6", 100_000, "");
    assert!(second.stats["evictions"] == 0 && second.stats["compiled_share"] == 1.0, "{}", second.stats);
}

#[test]
fn groups_fit_the_memory_that_is_free() {
    let report = Card::new().run("TAKEN=80e9", 50_000, "--layout interleaved");
    assert!((2_000_000_000..5_000_000_000).contains(&report.count("device_bytes")), "{:?}", report.devices);
}

#[test]
fn slices_are_short_under_a_watchdog() {
    let longest_seconds = |watchdog| {
        let report =
            Card::new().run(&format!("WATCHDOG={watchdog} FUEL=4e7"), RESIDENT_LANES, "--tier compile");
        report.devices[0]["longest_seconds"].as_f64().unwrap()
    };
    let [with, without] = [1, 0].map(longest_seconds);
    assert!(with < 0.03 && with < without, "{with} s and {without} s");
}

#[test]
fn every_card_takes_its_share() {
    for (devices, used) in [("gpus", 3), ("cuda:2,cuda:0", 2)] {
        let report =
            Card::new().run("COUNT=3 FUEL=1e5", 90_000, &format!("--tier compile --device {devices}"));
        let shares: Vec<_> =
            report.devices.iter().map(|device| device["lane_launches"].as_u64().unwrap()).collect();
        assert!(shares.len() == used && shares.iter().all(|&lanes| lanes > 10_000), "{devices}: {shares:?}");
    }
}

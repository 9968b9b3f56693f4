//! The samples give what they give under wasmtime.

use crate::support::*;
use gpuwasm::{Job, Module, Tier, unstable};

/// The name, a small size, and the outputs of jobs 0 and 34.
type Sample = (&'static str, &'static str, &'static str, &'static str);

pub const SAMPLES: &[Sample] = &[
    ("hello", "1", "Hello from job 0", "Hello from job 34"),
    (
        "pbkdf2",
        "20",
        "2c5408d2506a96236f95784e2cfbb2ee1403100a16287f749a635247b4052960",
        "8f250b43dc11a75f3945165254e409d388f07bf6a7bd255fa02005c58aaf1ccd",
    ),
    (
        "montecarlo",
        "20",
        "strike 80 volatility 0.153 price 21.8710 +- 2.2475",
        "strike 114 volatility 0.245 price 1.9346 +- 1.4749",
    ),
    ("nbody", "5", "energy -0.307910028 -> -0.307910698", "energy -0.293902499 -> -0.293902882"),
    ("edges", "40", "0 edge pixels, checksum 37e75cd6", "0 edge pixels, checksum 41022690"),
    ("align", "60", "score 75", "score 62"),
    ("mandelbrot", "8", "tile 0,0: 64 inside, checksum a8840000", "tile 34,0: 34 inside, checksum 9063978e"),
    (
        "json",
        "20",
        "40 objects, 21 arrays, 20 strings, 96 numbers with the sum 9112172.343",
        "40 objects, 21 arrays, 20 strings, 99 numbers with the sum 8338221.401",
    ),
    ("queens", "7", "15 solutions", "15 solutions"),
];

fn jobs(size: &str) -> impl Iterator<Item = Job> {
    indexed(35).map(move |job| job.args([size]))
}

fn check(config: Config, module: &Module, &(name, size, first, last): &Sample) {
    let expected = run(SIM.module(sample(name)).batch(), jobs(size));
    assert_eq!([0, 34].map(|index| text(&expected[index].stdout).trim_end()), [first, last]);
    let (outcomes, stats) = run_with_stats(module.batch(), jobs(size));
    assert!(outcomes.iter().map(essence).eq(expected.iter().map(essence)), "{name} in {config:?}");
    config.assert_tier(&stats);
}

test_in!(whole: SIM_INTERLEAVED, INTERPRETED, INTERPRETED_WARPS, #[ignore = "slow"] INTERPRETED_PAGED_WARPS,
    #[ignore = "large builds"] CPU, #[ignore = "large builds"] COMPILED, #[ignore = "large builds"] COMPILED_WARPS);

/// In a compiled tier, all of each sample is compiled.
fn whole(config: Config) {
    for row in SAMPLES {
        check(config, &config.module(sample(row.0)), row);
    }
}

/// Compiles only what `auto` would.
fn check_hot_set(config: Config, row: &Sample) {
    let module = Config(config.0, Tier::Auto, config.2).unbuilt_module(sample(row.0));
    unstable::train(&module, jobs(row.1)).unwrap().compile(&module).unwrap();
    check(config, &module, row);
}

test_in!(hot_sets: #[ignore = "large builds"] COMPILED_WARPS, #[ignore = "large builds"] COMPILED_PAGED_WARPS);

fn hot_sets(config: Config) {
    SAMPLES.iter().for_each(|row| check_hot_set(config, row));
}

#[test]
#[ignore = "for the emulator"]
fn hot_set_of_pbkdf2() {
    check_hot_set(COMPILED_WARPS, SAMPLES.iter().find(|row| row.0 == "pbkdf2").unwrap());
}

#[test]
#[ignore = "slow"]
fn in_lockstep() {
    for &(name, size, ..) in SAMPLES {
        let jobs = || jobs(size);
        let (module, expected) =
            (LOCKSTEP.unbuilt_module(sample(name)), run(SIM.module(sample(name)).batch(), jobs()));
        // A module of this size is compiled once it has been seen to run.
        let is_compiled = |_| {
            let (outcomes, stats) = run_with_stats(module.batch(), jobs());
            assert!(outcomes.iter().map(essence).eq(expected.iter().map(essence)), "{name}");
            stats.lockstep_share > 0.0
        };
        assert!((0..2000).any(is_compiled), "{name}");
    }
}

/// The inputs differ from lane to lane, and `printf` and `malloc` count too.
#[test]
fn uniform_samples_keep_their_warps_busy() {
    for (name, size) in [("pbkdf2", "40"), ("nbody", "12"), ("edges", "48"), ("align", "100")] {
        let jobs: Vec<_> = indexed(32).map(|job| job.args([size])).collect();
        for config in [INTERPRETED_WARPS, INTERPRETED_PAGED_WARPS] {
            let stats = run_with_stats(config.module(sample(name)).batch(), jobs.clone()).1;
            assert!(stats.active_share >= 0.9, "{name} in {config:?}: {stats:?}");
        }
    }
}

#[test]
fn with_piped_input() {
    let piped = |name, args: &[&str], stdin: &[u8]| {
        run_one(INTERPRETED.module(sample(name)).batch(), Job::new().args(args.iter().copied()).stdin(stdin))
            .stdout
    };
    // From Python's hashlib.
    assert_eq!(
        text(&piped("pbkdf2", &["2", "-"], b"password\r\n")),
        "ae4d0c95af6b46d32d0adff928f06dd02a303f8ef3c251dfd6e2d85a95474c43\n"
    );
    assert_eq!(text(&piped("align", &["-"], b"TTACGTACGTAA\nGGACGTACGTCC\n")), "score 16\n");
    let summary = "1 objects, 1 arrays, 1 strings, 2 numbers with the sum 148.500\n";
    assert_eq!(text(&piped("json", &["-"], br#"{"a": [-1.5, 1.5e2, "x\"", null]}"#)), summary);
    let flat = [b"P5\n8 8\n255\n".as_slice(), &[9; 64]].concat();
    assert_eq!(piped("edges", &["-"], &flat), [b"P5 8 8 255\n".as_slice(), &[0; 64]].concat());
}

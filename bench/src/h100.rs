//! What the host costs at the scale of an H100, beside the last release. The driver is the stand-in of
//! `tests/h100`, so counts and host time are measured, and the device's time is a model.

use crate::workload::{TINY, Workload};
use anyhow::{Context, Result, ensure};
use std::io::Write;
use std::process::{Command, Stdio};
use tempfile::{NamedTempFile, TempDir};

const RESIDENT_LANES: u64 = 135_168;
/// The work that the modelled device does in a second.
const DEVICE_RATE: f64 = 6e12;
/// Wasmtime takes this long over a job on each of the 16 cores that come with an H100, and the device is this much faster.
const JOB_SECONDS: f64 = 5e-3;
const HOST_CORES: f64 = 16.0;
const DEVICE_SPEED_UP: f64 = 50.0;

/// A version of gpuwasm.
struct Version {
    /// The folder that has its `gpuwasm` and `time-jobs`, and how the stand-in plays its launches.
    programs: &'static str,
    play: &'static str,
    /// How often a timed figure is taken. A run of the release takes a minute.
    rounds: usize,
}

const RELEASED: Version = Version { programs: "target/released", play: "bench/released-play.c", rounds: 1 };
const CURRENT: Version = Version { programs: "target/release", play: "tests/h100/play.c", rounds: 3 };

/// What the stand-in has counted, and what the program has printed.
struct Report {
    counts: serde_json::Value,
    stdout: String,
}

impl Report {
    fn count(&self, name: &str) -> f64 {
        self.counts[name].as_f64().unwrap_or(f64::NAN)
    }

    /// Of `time-jobs`: its seconds, and those of its calling thread.
    fn seconds(&self) -> Result<(f64, f64)> {
        let (wall, serial) = self.stdout.trim().split_once(' ').context("time-jobs printed no times")?;
        Ok((wall.parse()?, serial.parse()?))
    }
}

/// One version, with a cache that starts empty.
struct Runner {
    version: &'static Version,
    cache: TempDir,
}

impl Runner {
    /// `job` sets the stand-in's variables.
    fn run(&self, words: &str, job: &[(&str, f64)], stdin: &[u8]) -> Result<Report> {
        let (counts, mut words) = (NamedTempFile::new()?, words.split(' '));
        let program = words.next().unwrap_or_default();
        let mut command = Command::new(format!("{}/{program}", self.version.programs));
        command.args(words).envs(job.iter().map(|(name, value)| (name, value.to_string())));
        command.env("LD_LIBRARY_PATH", std::path::absolute("target/h100")?).env("GPUWASM_DEVICE", "cuda");
        command.env("H100_PLAY", std::path::absolute(self.version.play)?).env("H100_REPORT", counts.path());
        command.env("GPUWASM_CACHE_DIR", self.cache.path()).stdin(Stdio::piped());
        let mut child =
            command.stdout(if program == "gpuwasm" { Stdio::null() } else { Stdio::piped() }).spawn()?;
        child.stdin.take().context("there is no pipe")?.write_all(stdin)?;
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "{command:?} failed");
        Ok(Report { counts: serde_json::from_reader(counts)?, stdout: String::from_utf8(output.stdout)? })
    }
}

type Figure = fn(&Runner, &str) -> Result<String>;

pub fn report() -> Result<()> {
    let figures: [(&str, Figure); 6] = [
        ("270,336 tiny jobs, cold cache", cold_launches),
        ("Lanes in a launch, when each prints 4 KB", lanes_with_output),
        ("Bus traffic of a running lane", bus_traffic),
        ("Device memory for three piped jobs", piped_memory),
        ("Serial host time for a tiny job, through the library", serial_time),
        ("A device modelled at 50× wasmtime, jobs of 5 ms", delivered_speed_up),
    ];
    let module = Workload::new(TINY)?.path.display().to_string();
    println!("| On the model of an H100 | Last release | Now |\n|---|--:|--:|");
    for (title, figure) in figures {
        let [released, current] =
            [&RELEASED, &CURRENT].map(|version| figure(&Runner { version, cache: TempDir::new()? }, &module));
        println!("| {title} | {} | {} |", released?, current?);
    }
    println!();
    Ok(())
}

fn run_words(module: &str, waves: u64) -> String {
    format!("gpuwasm run {module} --lanes {}", waves * RESIDENT_LANES)
}

fn cold_launches(runner: &Runner, module: &str) -> Result<String> {
    let report = runner.run(&run_words(module, 2), &[], b"")?;
    Ok(format!("{} launches, of up to {} lanes", report.count("launches"), report.count("most_lanes")))
}

fn lanes_with_output(runner: &Runner, module: &str) -> Result<String> {
    Ok(runner.run(&run_words(module, 2), &[("H100_OUT", 4096.0)], b"")?.count("most_lanes").to_string())
}

/// What longer jobs add to the traffic, over the launches that they add.
fn bus_traffic(runner: &Runner, module: &str) -> Result<String> {
    let words = run_words(module, 1) + " --tier compile";
    let run = |fuel| runner.run(&words, &[("H100_FUEL", fuel)], b"");
    let [_, short, long] = [run(2e7)?, run(2e7)?, run(1e8)?];
    let added = |name| long.count(name) - short.count(name);
    Ok(format!("{:.1} bytes a launch", (added("bytes_up") + added("bytes_down")) / added("lane_launches")))
}

fn piped_memory(runner: &Runner, module: &str) -> Result<String> {
    let report = runner.run(&format!("gpuwasm batch {module} --stdin-lines -"), &[], b"7\n8\n9\n")?;
    Ok(format!("{:.0} MiB", report.count("device_bytes") / f64::from(1 << 20)))
}

/// The best of some runs of `time-jobs`, after one that fills the cache.
fn best_seconds(runner: &Runner, module: &str, jobs: u64, fuel: f64) -> Result<(f64, f64)> {
    let run =
        |jobs| runner.run(&format!("time-jobs {module} {jobs}"), &[("H100_FUEL", fuel)], b"")?.seconds();
    run(RESIDENT_LANES)?;
    (0..runner.version.rounds).try_fold((f64::INFINITY, f64::INFINITY), |best, _| {
        run(jobs).map(|(wall, serial)| (best.0.min(wall), best.1.min(serial)))
    })
}

fn serial_time(runner: &Runner, module: &str) -> Result<String> {
    let jobs = 20 * RESIDENT_LANES;
    Ok(format!("{:.2} µs", best_seconds(runner, module, jobs, 1000.0)?.1 / jobs as f64 * 1e6))
}

fn delivered_speed_up(runner: &Runner, module: &str) -> Result<String> {
    let (jobs, peer_rate) = (10 * RESIDENT_LANES, HOST_CORES / JOB_SECONDS);
    let seconds = best_seconds(runner, module, jobs, DEVICE_RATE / (DEVICE_SPEED_UP * peer_rate))?.0;
    Ok(format!("delivers {:.1}×", jobs as f64 / seconds / peer_rate))
}

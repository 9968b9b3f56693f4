//! What a job and a hypercall cost, and how a batch scales.

use crate::peer::Peer;
use crate::throughput::ratio;
use crate::workload::{TINY, Workload};
use crate::{builder, engine, gpuwasm, timed};
use anyhow::{Result, ensure};
use gpuwasm::{Caller, Module, Tier, Value};
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

/// Trial division takes longer over this prime than over a million small numbers together.
const SLOW_NUMBER: u64 = (1 << 61) - 1;
const HYPERCALL_LANES: usize = 4096;
const HYPERCALLS: i32 = 200;
const CALLER: &str = r#"(module
  (import "env" "next" (func $next (param i32) (result i32)))
  (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
  (memory (export "memory") 1)
  (func (export "host function") (param $n i32)
    (loop $l (br_if $l (local.tee $n (call $next (local.get $n))))))
  (func (export "clock_time_get") (param $n i32)
    (loop $l
      (drop (call $clock (i32.const 1) (i64.const 0) (i32.const 0)))
      (br_if $l (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))))"#;

pub fn report() -> Result<()> {
    let workload = Workload::new(TINY)?;
    let peer = Peer::new(&workload)?;
    let (pooled, processes) = (peer.rate()?, peer.process_rate()?);
    let library = ratio(&peer, &builder(Tier::Auto), pooled)?.0;
    println!("Tiny jobs: pooled wasmtime {pooled:.0}/s, a wasmtime process for each {processes:.0}/s");
    println!("- the library: {library:.2}× pooled, {:.0}× a process for each", library * pooled / processes);
    for (title, first) in [("`gpuwasm batch`", 2), ("the same, first job slowest", SLOW_NUMBER)] {
        let [(seconds, bytes), (more_seconds, more_bytes)] =
            [batch(&workload, first, 100_000)?, batch(&workload, first, 1_000_000)?];
        println!(
            "- {title}: a million in {more_seconds:.2} s ({:.2}× pooled) and {:.0} MiB, which is {:.1}× the time \
             and {:.2}× the memory of 100,000",
            1e6 / more_seconds / pooled,
            more_bytes / f64::from(1 << 20),
            more_seconds / seconds,
            more_bytes / bytes
        );
    }
    hypercalls()
}

/// The best time of the command, and its peak memory then.
fn batch(workload: &Workload, first: u64, jobs: u64) -> Result<(f64, f64)> {
    let (mut lines, output) =
        (BufWriter::new(tempfile::NamedTempFile::new()?), tempfile::NamedTempFile::new()?);
    [first].into_iter().chain(3..jobs + 2).try_for_each(|number| writeln!(lines, "{number}"))?;
    let lines = lines.into_inner()?;
    let mut best = (f64::INFINITY, 0.0);
    for _ in 0..2 {
        let mut command = gpuwasm("batch");
        command.arg(&workload.path).arg("--stdin-lines").arg(lines.path());
        command.stdin(Stdio::null()).stdout(std::fs::File::create(&output)?);
        let (bytes, seconds) = timed(|| peak_bytes(&mut command))?;
        let printed = std::fs::read_to_string(&output)?.lines().count() as u64;
        ensure!(printed == jobs, "{command:?} printed {printed} lines");
        best = if seconds < best.0 { (seconds, bytes) } else { best };
    }
    Ok(best)
}

/// Runs it to its end. What `wait4` gives would be no less than the peak of this process.
fn peak_bytes(command: &mut Command) -> Result<f64> {
    let (mut child, mut kib) = (command.spawn()?, 0.0);
    while child.try_wait()?.is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        let peak = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        kib = peak.map_or(Ok(kib), str::parse)?;
        std::thread::sleep(Duration::from_millis(5));
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(kib * 1024.0)
}

pub fn hypercalls() -> Result<()> {
    let batch = Module::from_bytes(&engine(Tier::Auto)?, CALLER)?.batch();
    let mut instances =
        batch.import("env", "next", |_: &mut Caller, n: i32| Ok(n - 1)).instantiate(HYPERCALL_LANES)?;
    instances.settle()?;
    for export in ["host function", "clock_time_get"] {
        instances.call(export, |_| [Value::I32(HYPERCALLS)])?;
        let stats = instances.take_stats();
        ensure!(stats.hypercalls == HYPERCALL_LANES as u64 * HYPERCALLS as u64, "{stats:?}");
        println!(
            "A hypercall ({export}) on {} lanes: {:.2} µs, in round trips of {:.2} ms",
            stats.lanes,
            stats.wall_seconds * 1e6 / stats.hypercalls as f64,
            stats.wall_seconds * 1e3 / stats.launches as f64
        );
    }
    Ok(())
}

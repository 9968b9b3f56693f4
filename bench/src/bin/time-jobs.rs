//! `time-jobs MODULE COUNT` runs jobs through the library, each with a number on its stdin. It prints the
//! seconds that took, and the CPU seconds of the calling thread alone.
//!
//! `h100.rs` runs it, built with this library and with the last release's.

use anyhow::{Context, Result, ensure};
use gpuwasm::{Engine, Job, Module, Tier};
use std::time::Instant;

fn thread_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let (path, count) = args.next().zip(args.next()).context("usage: time-jobs MODULE COUNT")?;
    let module = Module::from_file(&Engine::builder().tier(Tier::Compile).build()?, path)?;
    module.compile()?;
    let jobs = (0..count.parse::<usize>()?).map(|index| Job::new().stdin((index + 2).to_string()));
    let (started, earlier_seconds) = (Instant::now(), thread_seconds());
    for outcome in module.batch().run(jobs) {
        let outcome = outcome?;
        ensure!(outcome.ok() && !outcome.stdout.is_empty(), "a job failed: {outcome:?}");
    }
    println!("{} {}", started.elapsed().as_secs_f64(), thread_seconds() - earlier_seconds);
    Ok(())
}

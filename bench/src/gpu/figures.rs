//! One guest's throughput beside wasmtime's and its straight kernel's, for more and more jobs.

use super::{Timed, numbers, straight, warm_run};
use crate::peer::Peer;
use crate::throughput::run;
use crate::workload::Workload;
use crate::{CACHE, timed};
use anyhow::{Result, anyhow, ensure};
use gpuwasm::unstable::StraightKernel;
use gpuwasm::{Engine, Layout, Module};
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

const JOBS: &str = "8192 65536 524288 2097152";
const SECONDS: &str = "30";
/// How long wasmtime is timed for, and how long it may take to check a row's outputs.
const PEER_SECONDS: f64 = 1.5;
const CHECK_SECONDS: f64 = 0.3;

/// The variables `JOBS` and `ALLOWANCE` give other numbers of jobs, and other seconds for all the rows.
/// If `TIMELINES` names a folder, each row runs once more and leaves its timeline there. `PAGED` asks for that layout.
pub fn report(guest: &str) -> Result<()> {
    let counts: Vec<usize> = numbers("JOBS", JOBS)?;
    let workload = Workload::new(guest)?;
    // The peer goes first, since no build can be under way yet.
    let peer = Peer::new(&workload)?;
    let peer_jobs = (peer.rate()? * PEER_SECONDS) as usize + 1;
    let peer_rate = peer_jobs as f64 / timed(|| peer.run(peer_jobs))?.1;

    // It has no build helper, which could outlive this process and slow the next one's peer.
    let layout = std::env::var_os("PAGED").map_or(Layout::Auto, |_| Layout::Paged);
    let engine = Engine::builder().layout(layout).cache_dir(CACHE).build()?;
    let module = Module::from_file(&engine, &workload.path)?;
    let mut kernel = straight::build(&engine, &workload);
    println!("{guest} on {}", engine.device());
    println!("wasmtime on {} cores: {peer_rate:.0} jobs/s\n", rayon::current_num_threads());
    println!(
        "| Jobs | Lanes | GiB | Jobs/s | ÷ wasmtime | ÷ straight | Compiled | In kernels | Launches | Longest, ms | Warm |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|---|");

    let deadline = Instant::now() + Duration::from_secs(numbers("ALLOWANCE", SECONDS)?[0]);
    let mut last: Option<(usize, f64)> = None;
    for jobs in counts {
        let left = deadline.saturating_duration_since(Instant::now()).as_secs_f64();
        // A device that was not full takes less than in proportion, so this errs towards trying.
        if last.is_some_and(|(fewer, seconds)| seconds * (jobs as f64 / fewer as f64).sqrt() > left) {
            println!("\nThere was no time for {jobs} jobs.");
            break;
        }
        let (Timed { outputs, stats, seconds }, is_warm) = warm_run(&module, &workload, jobs, deadline)?;
        // An odd step meets every lane of a warp.
        let step = (jobs as f64 / (peer_rate * CHECK_SECONDS).max(1.0)) as usize | 1;
        let expected = peer.run_every(step, jobs)?;
        ensure!(outputs.iter().step_by(step).eq(&expected), "the outputs of {guest} differ from wasmtime's");

        let against_straight = match &mut kernel {
            Ok(None) => Ok(String::new()),
            Ok(Some(kernel)) => {
                time_straight(kernel, jobs, step, &expected).map(|theirs| format!("{:.3}", theirs / seconds))
            }
            Err(error) => Err(anyhow!("{error:#}")),
        };
        // Our own figures are worth having without it.
        let against_straight = against_straight.unwrap_or_else(|error| format!("FAILED: {error:#}"));
        let rate = jobs as f64 / seconds;
        println!(
            "| {jobs} | {} | {:.1} | {rate:.0} | {:.2} | {against_straight} | {:.0}% | {:.0}% | {} | {:.0} | {} |",
            stats.lanes,
            stats.device_bytes as f64 / f64::from(1 << 30),
            rate / peer_rate,
            stats.compiled_share * 100.0,
            stats.device_seconds / seconds * 100.0,
            stats.launches,
            stats.longest_launch_ms,
            if is_warm { "yes" } else { "NO" }
        );
        if let Some(folder) = std::env::var_os("TIMELINES") {
            let file = File::create(Path::new(&folder).join(format!("{}-{jobs}.json", workload.name)))?;
            run(module.batch().trace(file), &workload, jobs)?;
        }
        last = Some((jobs, seconds));
    }
    // Dropping the module would wait for a build that nothing needs, and exit handlers would crash it.
    // SAFETY: stdout has no unfinished line, and nothing else is owed.
    unsafe { libc::_exit(0) }
}

/// `expected` has the output of one job in each `step`.
fn time_straight(kernel: &mut StraightKernel, jobs: usize, step: usize, expected: &[Vec<u8>]) -> Result<f64> {
    kernel.run(jobs)?;
    let (numbers, seconds) = timed(|| kernel.run(jobs))?;
    straight::check(numbers.into_iter().step_by(step), expected).map(|()| seconds)
}

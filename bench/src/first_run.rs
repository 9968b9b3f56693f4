//! What a batch costs on empty caches and on its next runs, in processor seconds with every build.

use crate::gpuwasm;
use crate::peer::Peer;
use crate::workload::Workload;
use anyhow::{Result, ensure};
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

/// The runs that are shown, counted from 1.
const SHOWN: [usize; 4] = [1, 2, 3, 10];
const SWEEP: &str = "target/bench-guests/epidemic.wasm";
/// How long wasmtime takes over each batch.
const SWEEP_SECONDS: f64 = 30.0;
const PROGRAM_SECONDS: f64 = 4.0;

pub fn report() -> Result<()> {
    // A build that a run leaves behind then becomes our child, and is counted.
    set_child_subreaper(Some(getpid()))?;
    println!(
        "| Processor seconds | Jobs | wasmtime | Run 1 | Run 2 | Run 3 | Run 10 |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    row("epidemic", &Workload::from_path(SWEEP, &["0.3", "0.1"]), SWEEP_SECONDS)?;
    ["zlib", "lua"].iter().try_for_each(|name| row(name, &Workload::new(name)?, PROGRAM_SECONDS))?;
    println!();
    Ok(())
}

fn row(name: &str, workload: &Workload, seconds: f64) -> Result<()> {
    let jobs = (Peer::new(workload)?.rate()? * seconds / rayon::current_num_threads() as f64) as usize;
    let (expected, theirs) = processor_seconds(|| Peer::new(workload)?.run(jobs))?;
    let (folder, expected) = (tempfile::tempdir()?, expected.concat());
    write_jobs(folder.path(), workload, jobs)?;
    print!("| {name} | {jobs} | {theirs:.1} |");
    for run in 1..=SHOWN[SHOWN.len() - 1] {
        let mut command = gpuwasm("batch");
        command.arg(&workload.path).arg("--jobs-file").arg(folder.path().join("jobs.jsonl"));
        command.env("GPUWASM_CACHE_DIR", folder.path().join("cache")).stderr(Stdio::null());
        let (output, ours) = processor_seconds(|| Ok(command.output()?))?;
        ensure!(
            output.status.success() && output.stdout == expected,
            "the outputs of {name} differ from wasmtime's"
        );
        if SHOWN.contains(&run) {
            print!(" {ours:.1} |");
        }
    }
    println!();
    Ok(())
}

fn write_jobs(folder: &Path, workload: &Workload, jobs: usize) -> Result<()> {
    let mut list = std::fs::File::create(folder.join("jobs.jsonl"))?;
    (0..jobs).try_for_each(|index| {
        let stdin = folder.join(index.to_string());
        std::fs::write(&stdin, workload.stdin(index))?;
        Ok(writeln!(list, "{}", serde_json::json!({ "args": workload.args, "stdin_file": stdin }))?)
    })
}

/// Of this process and all that it starts, until the last of those has ended.
fn processor_seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let used = |whose| {
        // SAFETY: the record is plain numbers, and the call only fills it in.
        let usage = unsafe {
            let mut usage = std::mem::zeroed();
            libc::getrusage(whose, &raw mut usage);
            usage
        };
        [usage.ru_utime, usage.ru_stime]
            .iter()
            .map(|time| time.tv_sec as f64 + time.tv_usec as f64 * 1e-6)
            .sum::<f64>()
    };
    let now = || used(libc::RUSAGE_SELF) + used(libc::RUSAGE_CHILDREN);
    let (started, result) = (now(), work()?);
    while wait(WaitOptions::empty()).is_ok() {}
    Ok((result, now() - started))
}

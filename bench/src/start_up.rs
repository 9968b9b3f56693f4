//! How soon the command gives its first output.

use crate::workload::{PROGRAMS, Workload};
use crate::{gpuwasm, timed};
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

pub fn report() -> Result<()> {
    let hello = Workload::new("hello")?;
    let seconds = median(11, || first_output(gpuwasm("run").args(["--lanes", "16"]), &hello))?;
    println!("`gpuwasm run hello.wasm --lanes 16`, warm: {:.0} ms", seconds * 1e3);
    let (cache, drivers_cache) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let run = |tier, workload: &Workload| {
        let mut command = gpuwasm("run");
        command.env("GPUWASM_CACHE_DIR", cache.path()).env("POCL_CACHE_DIR", drivers_cache.path());
        first_output(command.args(["--tier", tier]), workload)
    };
    let mut first = gpuwasm("run");
    first.env("GPUWASM_CACHE_DIR", cache.path()).args(["--lanes", "16"]);
    println!("The same with an empty cache: {:.0} ms", first_output(&mut first, &hello)? * 1e3);
    let kept = entries(cache.path())?;
    print!("A module that the cache has not seen, first output ÷ `--tier interpret`:");
    for name in PROGRAMS {
        let workload = Workload::new(name)?;
        let cold = |tier| {
            let seconds = run(tier, &workload);
            forget(cache.path(), &kept).and(seconds)
        };
        print!(" {name} {:.2}", median(3, || cold("auto"))? / median(3, || cold("interpret"))?);
    }
    let esbuild = Workload::from_path("target/corpus/esbuild/esbuild.wasm", &["--version"]);
    let seconds = median(3, || run("interpret", &esbuild))?;
    println!("\nesbuild, interpreted, first output: {seconds:.2} s\n");
    Ok(())
}

fn median(runs: usize, mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut seconds = (0..runs).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[runs / 2])
}

fn first_output(command: &mut Command, workload: &Workload) -> Result<f64> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(&workload.stdin(0))?;
    stdin.rewind()?;
    command.arg(&workload.path).arg("--").args(&workload.args).stdin(stdin).stdout(Stdio::piped());
    command.stderr(Stdio::null());
    let (child, seconds) = timed(|| {
        let mut child = command.spawn()?;
        child.stdout.as_mut().context("it has no stdout")?.read_exact(&mut [0])?;
        Ok(child)
    })?;
    ensure!(child.wait_with_output()?.status.success(), "{command:?} failed");
    Ok(seconds)
}

fn entries(cache: &Path) -> Result<Vec<std::path::PathBuf>> {
    fs::read_dir(cache.join("entries"))?.map(|entry| Ok(entry?.path())).collect()
}

/// Deletes what a run has cached, once the build that it left behind has let go of its source.
fn forget(cache: &Path, kept: &[std::path::PathBuf]) -> Result<()> {
    entries(cache)?.iter().flat_map(File::open).try_for_each(|entry| entry.lock())?;
    Ok(entries(cache)?.iter().filter(|entry| !kept.contains(entry)).try_for_each(fs::remove_file)?)
}

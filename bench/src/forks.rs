//! CPython on small scripts under `--fork-at stdin`: its throughput, and the memory of a paged lane.

use crate::CACHE;
use crate::peer::Peer;
use crate::throughput::{ratio, run};
use crate::workload::Workload;
use anyhow::Result;
use gpuwasm::{Layout, Module, Tier, unstable};

/// Each gets a first line that sets `seed`.
const SCRIPTS: [&str; 4] = [
    "print(sum(i * i for i in range(1000 + seed % 100)) + seed)",
    "words = [str(n * seed % 97) for n in range(300)]\nprint(' '.join(sorted(set(words))))",
    "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nprint(fib(14) * seed)",
    "counts = {}\nfor letter in f'{seed} bottles of beer on the wall' * 20:\n    counts[letter] = counts.get(letter, 0) + 1\nprint(counts)",
];
/// It skips CPython's own ending, which frees every object.
const QUICK_ENDING: &str = "\nimport os, sys\nsys.stdout.flush()\nos._exit(0)";
/// Enough that the one start is a small part of a batch.
const JOBS: usize = 1000;
const PAGED_LANES: usize = 256;

pub fn report() -> Result<()> {
    for (title, ending, cache_suffix) in
        [("small scripts", "", ""), ("scripts that end with `os._exit`", QUICK_ENDING, "-exit")]
    {
        let workload = Workload::python(SCRIPTS.map(|script| format!("{script}{ending}\n").into()).into());
        // The two have one module, whose kernel and pools would otherwise be made for the first.
        let builder = |tier| crate::builder(tier).cache_dir(format!("{CACHE}{cache_suffix}"));
        let (ratio, stats) = ratio(&Peer::new(&workload)?, &builder(Tier::Auto), JOBS as f64)?;
        println!(
            "CPython, forked, on {title}: {ratio:.1}× pooled wasmtime, {:.0}/s; each job runs {:.1} million fuel and shares {:.0}",
            stats.jobs as f64 / stats.wall_seconds,
            (stats.fuel / stats.jobs - stats.shared_fuel) as f64 / 1e6,
            stats.shared_fuel as f64 / 1e6,
        );
        let module =
            Module::from_file(&builder(Tier::Interpret).layout(Layout::Paged).build()?, &workload.path)?;
        let stats = run(workload.batch(&module), &workload, PAGED_LANES)?.1;
        println!(
            "- a paged lane takes {} KiB, and a job writes up to {} KiB",
            stats.device_bytes / stats.lanes / 1024,
            unstable::written_bytes(&module) / 1024
        );
    }
    Ok(())
}

//! One Rust program as a component, beside its own build for preview 1.

use crate::throughput::run;
use crate::workload::Workload;
use crate::{engine, timed};
use anyhow::{Result, ensure};
use gpuwasm::{Module, Tier};

const ROUNDS: usize = 5;

pub fn report() -> Result<()> {
    for (title, name, args, jobs) in [
        ("computes", "huffman", &["3000"][..], 2000),
        ("reads a line and prints a line", "reverse", &[], 200_000),
    ] {
        let workloads = ["", "-component"]
            .map(|suffix| Workload::on_lines(&format!("target/samples/{name}{suffix}.wasm"), args));
        let modules =
            workloads.iter().map(|workload| Module::from_file(&engine(Tier::Auto)?, &workload.path));
        let modules = modules.collect::<Result<Vec<_>>>()?;
        let (mut best, mut fuel) = ([f64::INFINITY; 2], [0; 2]);
        for round in 0..ROUNDS {
            let mut printed = Vec::new();
            for (side, (module, workload)) in modules.iter().zip(&workloads).enumerate() {
                let ((outputs, stats), seconds) = timed(|| run(workload.batch(module), workload, jobs))?;
                // The first rounds find the hot code.
                if round < 2 {
                    module.compile_hot_code()?;
                } else {
                    (best[side], fuel[side]) =
                        (best[side].min(seconds), stats.fuel / stats.jobs - stats.shared_fuel);
                }
                printed.push(outputs);
            }
            ensure!(printed[0] == printed[1], "the outputs of {name} differ");
        }
        let ([module, component], [module_fuel, component_fuel]) =
            (best.map(|seconds| jobs as f64 / seconds), fuel);
        println!(
            "A component that {title}: {:.2}× its module, {component:.0}/s against {module:.0}/s; {component_fuel} fuel against {module_fuel}",
            component / module
        );
    }
    Ok(())
}

//! Throughput by the number of jobs at once, which is what fills a GPU.

use crate::peer::Peer;
use crate::throughput::{run, warm_module};
use crate::workload::Workload;
use crate::{engine, straight, timed};
use anyhow::{Result, ensure};
use gpuwasm::{Module, Tier};

const JOBS: [usize; 4] = [1024, 8192, 65536, 262_144];
/// A run this long, ours or the straight kernel's, ends a sample's sweep.
const ENOUGH_SECONDS: f64 = 2.0;
/// The jobs whose outputs are compared with wasmtime's.
const CHECKED: usize = 200;

pub fn warm(workload: &Workload) -> Result<Module> {
    warm_module(workload, Tier::Auto, CHECKED)
}

pub fn sweep(names: &[&str]) -> Result<()> {
    println!("| Sample | Jobs | Lanes | Jobs/s | ÷ wasmtime | ÷ straight | Active | Per launch |");
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for name in names {
        let workload = Workload::new(name)?;
        let peer = Peer::new(&workload)?;
        let (peer_rate, expected) = (peer.rate()?, peer.run(CHECKED)?);
        let module = warm(&workload)?;
        let mut kernel = straight::build(&engine(Tier::Auto)?, name)?;
        for jobs in JOBS {
            let ((outputs, stats), seconds) = timed(|| run(&module, &workload, jobs))?;
            ensure!(outputs[..CHECKED] == expected, "the outputs of {name} differ from wasmtime's");
            let (mut of_straight, mut longest) = (String::new(), seconds);
            if let Some(kernel) = &mut kernel {
                let (numbers, straight_seconds) = timed(|| kernel.run(jobs))?;
                numbers
                    .iter()
                    .zip(&expected)
                    .try_for_each(|(&number, output)| straight::check(number, output))?;
                of_straight = format!("{:.2}", straight_seconds / seconds);
                longest = longest.max(straight_seconds);
            }
            let rate = jobs as f64 / seconds;
            println!(
                "| {name} | {jobs} | {} | {rate:.0} | {:.2} | {of_straight} | {:.0}% | {:.2} ms |",
                stats.lanes,
                rate / peer_rate,
                stats.active_share * 100.0,
                seconds * 1e3 / stats.launches as f64
            );
            if longest > ENOUGH_SECONDS {
                break;
            }
        }
    }
    Ok(())
}

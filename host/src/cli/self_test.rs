//! `gpuwasm devices --test`: whether a device can be trusted, in a report fit for a bug tracker.

use crate::cli::args::EngineOptions;
use crate::cli::devices::shortcomings;
use crate::cli::terminal::print;
use anyhow::{Result, ensure};
use gpuwasm::{DeviceChoice, Engine, Job, Module, Outcome, Tier};
use std::process::ExitCode;
use std::time::Instant;

const GUEST: &str = include_str!("self_test.wat");
/// Two warps and a part of one.
const JOBS: u32 = 70;
/// Each export of the guest, and the start of the BLAKE3 hash of the lines that wasmtime's jobs give.
const CHECKS: [(&str, &str); 5] = [
    ("rounding", "c686b021c0f3446f"),
    ("unaligned access", "410596be2f9c0c20"),
    ("divergence", "5bdc6f3fb13856a6"),
    ("traps", "30b58611c0b0cbd0"),
    ("resume", "f840717c2c02fa98"),
];

pub fn run(options: &EngineOptions) -> Result<ExitCode> {
    let (version, system, processor) =
        (env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    print(format_args!("gpuwasm {version} on {system} {processor}\n"))?;
    let choices = match options.device {
        None | Some(DeviceChoice::Auto) => {
            let (usable, others): (Vec<_>, Vec<_>) =
                gpuwasm::devices().into_iter().partition(|info| info.unusable.is_none());
            for info in others {
                print(format_args!(
                    "\n{info}\n  unusable: {}\n",
                    info.unusable.as_deref().unwrap_or_default()
                ))?;
            }
            usable.into_iter().map(|info| info.id).collect()
        }
        Some(_) => options.named_devices()?,
    };
    let mut failures = 0;
    for choice in choices {
        failures += device(options, choice)?;
    }
    print(if failures == 0 {
        "\nAll checks passed.\n".into()
    } else {
        format!("\n{failures} check(s) FAILED.\n")
    })?;
    Ok(u8::from(failures > 0).into())
}

fn device(options: &EngineOptions, choice: DeviceChoice) -> Result<usize> {
    let mut failures = 0;
    for (tier, name) in [(Tier::Interpret, "interpreted"), (Tier::Compile, "compiled")] {
        let engine = options.builder().device(choice).tier(tier).build()?;
        match tier {
            Tier::Interpret => {
                let lines: String =
                    shortcomings(engine.device()).iter().map(|line| format!("  {line}\n")).collect();
                print(format_args!("\n{}\n{lines}", engine.device()))?
            }
            _ if !engine.device().can_compile() => break,
            _ => {}
        }
        let module = Module::from_bytes(&engine, GUEST)?;
        for (export, expected) in CHECKS {
            let started = Instant::now();
            let verdict = check(&module, tier, export, expected)
                .map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into());
            failures += usize::from(verdict != "ok");
            print(format_args!(
                "  {name:12} {export:17} {:5.1} s  {verdict}\n",
                started.elapsed().as_secs_f64()
            ))?;
        }
    }
    Ok(failures)
}

fn check(module: &Module, tier: Tier, export: &str, expected: &str) -> Result<()> {
    let (lines, compiled_share) = jobs(module, export)?;
    if !blake3::hash(lines.concat().as_bytes()).to_hex().starts_with(expected) {
        let simulator = Engine::builder().device(DeviceChoice::Sim).build()?;
        let reference = jobs(&Module::from_bytes(&simulator, GUEST)?, export)?.0;
        match lines.iter().zip(&reference).enumerate().find(|(_, (ours, theirs))| ours != theirs) {
            Some((job, (ours, theirs))) => {
                anyhow::bail!("job {job} gives {}, and on sim {}", ours.trim(), theirs.trim())
            }
            None => anyhow::bail!("the results are not wasmtime's, and sim's are the same"),
        }
    }
    ensure!(tier != Tier::Compile || compiled_share > 0.0, "the compiled kernel did not run");
    Ok(())
}

/// A line for each job, and the share of fuel that was compiled.
fn jobs(module: &Module, export: &str) -> Result<(Vec<String>, f64)> {
    let line = |outcome: Outcome| match (outcome.values.first(), outcome.trap) {
        (Some(value), _) => format!("{value}\n"),
        (_, Some(trap)) => format!("{}\n", trap.kind),
        _ => format!("{} {}\n", outcome.status, outcome.message.unwrap_or_default()),
    };
    // A miscompiled loop might never end.
    let batch = module.batch().invoke(export).share_start(false).fuel(10_000_000);
    let mut outcomes = batch.run((0..JOBS).map(|index| Job::new().args([index.to_string()])));
    let lines = outcomes.by_ref().map(|outcome| outcome.map(line)).collect::<Result<_>>()?;
    Ok((lines, outcomes.stats().compiled_share))
}

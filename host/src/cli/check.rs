//! `gpuwasm check`.

use crate::cli::args::Check;
use crate::cli::devices::shortcomings;
use crate::cli::terminal::{print, spell_out};
use anyhow::{Result, bail};
use gpuwasm::{DeviceChoice, Module};
use indicatif::{BinaryBytes, HumanCount};
use std::fmt::Write;

pub fn check(options: &Check) -> Result<()> {
    let (path, builder) = (&options.module, options.engine.builder());
    let name = spell_out(&path.display().to_string(), &[]);
    let module = match Module::from_file_checked(&builder.clone().device(DeviceChoice::Sim).build()?, path)? {
        Ok(module) => module,
        Err(problems) => {
            print(
                problems.iter().map(|problem| spell_out(&problem.message, &[]) + "\n").collect::<String>(),
            )?;
            let has_functions = problems.iter().any(|problem| problem.is_unknown_function);
            let way_out =
                if has_functions { "; --trap-unknown-imports links functions that trap" } else { "" };
            bail!("{name} cannot run, for {} reason(s){way_out}", problems.len());
        }
    };
    let (footprint, mut out) = (module.footprint(), String::new());
    let only =
        if module.has_barrier() { ", under `gpuwasm run` only, since it imports a barrier" } else { "" };
    writeln!(out, "{name} can run{only}. A job starts with {} of memory.", BinaryBytes(footprint.memory))?;
    let is_named = options.engine.device.is_some_and(|device| device != DeviceChoice::Auto);
    let all = || Ok(gpuwasm::devices().iter().map(|device| device.id).collect());
    for id in if is_named { options.engine.named_devices() } else { all() }? {
        let engine = match builder.clone().device(id).build() {
            Err(error) if !is_named => {
                writeln!(out, "  {id:9} {error:#}")?;
                continue;
            }
            engine => engine?,
        };
        let (device, fit) = (engine.device(), module.on(engine.clone()).footprint());
        let (lanes, bytes) = (HumanCount(fit.lanes), BinaryBytes(fit.lane_bytes));
        let paged = if fit.paged { ", paged, and fewer as they write" } else { "" };
        writeln!(out, "  {:9} {lanes} lanes fit, at {bytes} each{paged} ({})", device.id, device.name)?;
        for line in shortcomings(device) {
            writeln!(out, "  {:9} {line}", "")?;
        }
    }
    footprint.advice.iter().try_for_each(|advice| writeln!(out, "To fit more: {advice}."))?;
    print(out)
}

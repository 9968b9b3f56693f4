//! `gpuwasm compile`.

use crate::cli::args::Compile;
use crate::cli::terminal::{print, say};
use anyhow::Result;
use gpuwasm::{DeviceKind, Module};

pub fn compile(options: &Compile) -> Result<()> {
    let engine = options.engine.builder().build()?;
    let module = Module::from_file(&engine, &options.module)?;
    if let Some(stage) = options.emit {
        return print(module.emit(stage.into()));
    }
    if let Some(notice) = engine.fallback_notice() {
        say(notice);
    }
    let built_for = engine.devices().filter(|device| device.kind != DeviceKind::Simulator);
    let built_for: Vec<_> = built_for.map(ToString::to_string).collect();
    match module.compile()? {
        _ if built_for.is_empty() => say("the simulator only interprets, so nothing was built"),
        0 => say("no function was compiled; a large module's hot code is known only once it has run"),
        count => say(format!("compiled {count} function(s) for {}", built_for.join(", "))),
    }
    Ok(())
}

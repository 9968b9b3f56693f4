//! Fuses a component that exports `wasi:cli/run` into one [`Module`], so that no tier knows of components.
//!
//! Its core modules become instances that call one another directly. What it imports of WASI 0.2 is linked to the
//! *adapter*: WebAssembly of our own, which checks the canonical ABI's values, keeps the handles, and calls preview 1.
//! So a component has the same host, sandbox and shortcuts as any module. `call.rs` is for components that are composed
//! of several.

mod adapter;
mod call;
mod canonical;
mod fusion;
mod handles;
mod items;
mod start;
mod typing;
mod values;
mod wiring;
mod world;

pub(crate) use world::refusals;

use crate::module::{Export, Link, Module};
use crate::validate::SUPPORTED;
use anyhow::{Result, ensure};
use fusion::Fusion;
use wasmparser::{Parser, Payload};

/// It appends the adapter to `bytes`, and the modules through which components call one another.
pub(crate) fn fuse(module: &mut Module, bytes: &mut Vec<u8>, link: &mut Link) -> Result<()> {
    let refusals = refusals(bytes)?;
    ensure!(refusals.is_empty(), "{}", refusals.join("; "));
    module.is_component = true;
    // Calls are guarded against exceptions as they are linked, which can be before the module that throws is read.
    module.thrown_slots = has_tags(bytes).into();
    let length = bytes.len();
    let adapter = adapter::Adapter::append_to(module, bytes)?;
    let mut fusion = Fusion::new(bytes, length, adapter, link);
    let run = wiring::instantiate(&mut fusion, module, 0..length)?;
    let (main, call_modules) = fusion.finish(module, &run)?;
    bytes.extend(call_modules);
    module.exports.extend([("_start".into(), Export::Function(main)), ("memory".into(), Export::Memory)]);
    Ok(())
}

fn has_tags(component: &[u8]) -> bool {
    let mut parser = Parser::new(0);
    parser.set_features(SUPPORTED);
    parser.parse_all(component).any(|payload| matches!(payload, Ok(Payload::TagSection(_))))
}

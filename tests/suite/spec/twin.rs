//! Gives lanes different inputs, which a script does not: lane 0 gets the script's arguments, and
//! the others those of earlier calls. The same is done on the simulator, which must agree.

use crate::support::*;
use anyhow::{Result, ensure};
use gpuwasm::{Batch, Instances, Module, Outcome, Value, unstable};
use std::collections::HashMap;

pub struct Twin {
    instances: Instances,
    /// By export.
    earlier: HashMap<String, Vec<Vec<Value>>>,
}

impl Twin {
    /// `None` for a module that imports anything, since that would be shared.
    pub fn new(wasm: &[u8], lanes: usize, limited: fn(Batch) -> Batch) -> Option<Self> {
        let module = Module::from_bytes(&SIM.engine(), wasm).ok()?;
        Some(Self { instances: limited(module.batch()).instantiate(lanes).ok()?, earlier: HashMap::new() })
    }

    /// Gives lane 0's outcome.
    pub fn call(&mut self, theirs: &mut Instances, export: &str, args: &[Value]) -> Result<Outcome> {
        let calls = self.earlier.entry(export.into()).or_default();
        calls.push(args.into());
        let args = |lane: usize| &calls[calls.len() - 1 - lane * lane % calls.len()];
        let (mut actual, expected) = (theirs.call(export, args)?, self.instances.call(export, args)?);
        let gist = |outcome: &Outcome| {
            (essence(outcome), outcome.values.iter().map(|&value| unstable::bits(value)).collect::<Vec<_>>())
        };
        ensure!(actual.iter().map(gist).eq(expected.iter().map(gist)), "{actual:?} is not {expected:?}");
        ensure!(memories(theirs) == memories(&mut self.instances), "the memories differ");
        Ok(actual.swap_remove(0))
    }
}

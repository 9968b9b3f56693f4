//! Numbers the types of handles. Each instance of a component has its own numbers, so none can use another's handles.

use super::items::{Imported, Resource};
use super::world::of_wasi_0_2;
use anyhow::{Result, ensure};
use std::collections::HashMap;

/// In the order of their numbers in `adapter/handles.wat`, which start at 1.
pub(super) const WASI_TYPES: [&str; 9] = [
    "error",
    "pollable",
    "input-stream",
    "output-stream",
    "descriptor",
    "directory-entry-stream",
    "terminal-input",
    "terminal-output",
    "network",
];
/// A handle's record has 15 bits for its type.
const MAX_OTHER_TYPES: usize = 10_000;

#[derive(Default)]
pub(super) struct HandleTypes<'a> {
    others: HashMap<(usize, Resource<'a>), u32>,
}

/// What the adapter adds to the number of one of WASI's types.
pub(super) fn wasi_offset(instance: usize) -> u32 {
    (instance * WASI_TYPES.len()) as u32
}

impl<'a> HandleTypes<'a> {
    pub fn number(&mut self, instance: usize, resource: Resource<'a>) -> Result<u32> {
        if let Resource::Imported(Imported { interface, name }) = resource
            && of_wasi_0_2(interface).is_some()
            && let Some(position) = WASI_TYPES.iter().position(|known| *known == name)
        {
            return Ok(wasi_offset(instance) + 1 + position as u32);
        }
        let next = wasi_offset(super::fusion::MAX_INSTANCES) + 1 + self.others.len() as u32;
        let number = *self.others.entry((instance, resource)).or_insert(next);
        ensure!(
            self.others.len() <= MAX_OTHER_TYPES,
            "it exceeds the limit of {MAX_OTHER_TYPES} resource types"
        );
        Ok(number)
    }
}

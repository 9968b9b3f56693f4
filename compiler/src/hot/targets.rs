//! Finds the hot functions that an indirect call may reach, so that it can call them directly.
//!
//! Compilers put functions in a table that never changes. An index then tells both the callee and
//! that its type is right, and a `switch` does the whole of `call_indirect`.

use super::Hot;
use crate::Program;
use std::collections::{BTreeMap, HashMap};

/// A function that has more places in a table is reached through the dispatcher from the others.
const MAX_INDICES: usize = 4;

/// By table and signature: the hot functions, each with its indices.
#[derive(Default)]
pub(super) struct Targets(HashMap<(u32, u32), BTreeMap<u32, Vec<u32>>>);

impl Targets {
    pub fn new(program: &Program, hot: &BTreeMap<u32, Hot>) -> Self {
        let (mut targets, module) = (Self::default(), &program.module);
        for table in 0..module.tables.len() {
            for (index, function) in program.fixed_elements(table).filter(|(_, to)| hot.contains_key(to)) {
                let signature = module.canonical[module.function_types[function as usize] as usize];
                let indices =
                    targets.0.entry((table as u32, signature)).or_default().entry(function).or_default();
                indices.extend((indices.len() < MAX_INDICES).then_some(index));
            }
        }
        targets
    }

    pub fn of(&self, table: u32, signature: u32) -> impl Iterator<Item = (u32, &[u32])> {
        self.0
            .get(&(table, signature))
            .into_iter()
            .flatten()
            .map(|(&function, indices)| (function, &indices[..]))
    }

    pub fn contains(&self, function: u32) -> bool {
        self.0.values().any(|functions| functions.contains_key(&function))
    }
}

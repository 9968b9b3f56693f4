//! Finds the hot functions that an indirect call may reach, so that it can call them directly.
//!
//! Compilers put functions in a table that never changes. An index then tells both the callee and
//! that its type is right, and a `switch` does the whole of `call_indirect`.

use crate::Program;
use crate::opt::ssa::Function;
use std::collections::{BTreeMap, HashMap};

/// A function that has more places in a table is reached through the dispatcher from the others.
const MAX_INDICES: usize = 4;

pub(super) struct Targets {
    /// By table, signature and function.
    indices: HashMap<(u32, u32, u32), Vec<u32>>,
    /// By table and signature, smallest first.
    functions: HashMap<(u32, u32), Vec<u32>>,
}

impl Targets {
    /// A function that makes tail calls needs its link at once, and is left to the dispatcher.
    pub fn new(program: &Program, hot: &BTreeMap<u32, Function>) -> Self {
        let (mut targets, module) =
            (Self { indices: HashMap::new(), functions: HashMap::new() }, &program.module);
        let is_target = |&(_, function): &(u32, u32)| hot.get(&function).is_some_and(|hot| !hot.moves_link());
        for table in 0..module.tables.len() as u32 {
            for (index, function) in program.fixed_elements(table as usize).filter(is_target) {
                let signature = module.canonical[module.function_types[function as usize] as usize];
                let indices = targets.indices.entry((table, signature, function)).or_default();
                if indices.is_empty() {
                    targets.functions.entry((table, signature)).or_default().push(function);
                }
                indices.extend((indices.len() < MAX_INDICES).then_some(index));
            }
        }
        for functions in targets.functions.values_mut() {
            functions.sort_by_key(|function| hot[function].size);
        }
        targets
    }

    /// It is empty unless such a call can reach the function.
    pub fn indices(&self, table: u32, signature: u32, function: u32) -> &[u32] {
        self.indices.get(&(table, signature, function)).map_or(&[], Vec::as_slice)
    }

    /// All that such a call can reach, smallest first.
    pub fn smallest(&self, table: u32, signature: u32) -> impl Iterator<Item = u32> {
        self.functions.get(&(table, signature)).into_iter().flatten().copied()
    }
}

//! Which ways a module's branches go, from the jumps that a few lanes note on a CPU.

use super::HotSet;
use gpuwasm_cl::abi::Jump;
use gpuwasm_compiler::{BranchCounts, Branching, Program};
use serde::{Deserialize, Serialize};

/// Jobs are taken to go their own ways if branches go their rarer way more often than this, for each instruction.
const MAX_UNIFORM_SURPRISES: f64 = 0.012;
/// Instructions that are enough to tell.
const ENOUGH_INSTRUCTIONS: u64 = 20_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct BranchProfile {
    /// A `br_table` itself counts as never taken.
    counts: BranchCounts,
    /// Of bytecode, in all the runs that led to those jumps.
    instructions: u64,
}

impl BranchProfile {
    pub fn record(&mut self, program: &Program, jumps: &[Jump]) {
        let mut count = |pc: u32, way: usize| {
            let count = &mut self.counts.entry(pc).or_default()[way];
            *count = count.saturating_add(1);
        };
        for jump in jumps {
            for pc in jump.start..=jump.from {
                self.instructions += 1;
                match program.branching_at(pc) {
                    Some(Branching::Conditional) => count(pc, usize::from(pc != jump.from)),
                    Some(Branching::Table { .. }) => {
                        count(pc, 1);
                        count(jump.from, 0);
                        break;
                    }
                    None => {}
                }
            }
        }
    }

    /// Those of the branches in a set.
    pub fn counts_for(&self, program: &Program, set: &HotSet) -> BranchCounts {
        let pcs = |&function: &u32| {
            program.entry(function)..program.entry(function) + program.function_code(function).len() as u32
        };
        set.iter()
            .flat_map(|function| self.counts.range(pcs(function)))
            .map(|(&pc, &ways)| (pc, ways))
            .collect()
    }

    /// Whether jobs likely take the same branches, once enough has been seen.
    ///
    /// A branch that nearly always goes one way, such as that of a long loop, seldom parts lanes. One that goes
    /// both ways in one job mostly depends on data, and so differs between jobs too.
    pub fn is_uniform(&self, program: &Program) -> Option<bool> {
        let surprises = |(&pc, &[taken, passed]): (&u32, &[u32; 2])| match program.branching_at(pc) {
            Some(Branching::Table { entries }) => {
                let likeliest = self.counts.range(pc + 1..=pc + entries).map(|(_, ways)| ways[0]).max();
                f64::from(passed.saturating_sub(likeliest.unwrap_or(0)))
            }
            _ => f64::from(taken.min(passed)),
        };
        (self.instructions >= ENOUGH_INSTRUCTIONS).then(|| {
            let share = self.counts.iter().map(surprises).sum::<f64>() / self.instructions as f64;
            tracing::debug!("branches go their rarer way at {share:.4} of instructions");
            share <= MAX_UNIFORM_SURPRISES
        })
    }
}

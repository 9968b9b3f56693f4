//! Which ways a module's branches go, from the jumps that a few lanes note on a CPU.

use super::HotSet;
use gpuwasm_cl::abi::Jump;
use gpuwasm_compiler::{BranchCounts, Branching, Program};
use serde::{Deserialize, Serialize};

/// Jobs are taken to go their own ways if branches go their rarer way more often than this, for each instruction.
const MAX_UNIFORM_SURPRISES: f64 = 0.012;
/// Hot code with more instructions than this takes long to build for lockstep, so its limit is lower in proportion.
const SIZE_THAT_LOWERS_LIMIT: f64 = 1000.0;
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

    /// Whether jobs whose hot code has this `size` likely take the same branches, once enough has been seen.
    ///
    /// A branch that nearly always goes one way, such as that of a long loop, seldom parts lanes. One that goes
    /// both ways in one job mostly depends on data, and so differs between jobs too.
    pub fn is_uniform(&self, program: &Program, size: usize) -> Option<bool> {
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
            share * (size as f64 / SIZE_THAT_LOWERS_LIMIT).max(1.0) <= MAX_UNIFORM_SURPRISES
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a loop with a branch inside, which is taken in one iteration of every `period`.
    fn verdict(iterations: u32, period: u32, size: usize) -> Option<bool> {
        let steps = "(local.set 1 (i32.eqz (local.get 1)))".repeat(8);
        let text = format!(
            "(module (func (param i32 i32) (loop (block (br_if 0 (local.get 0)) {steps}) (br_if 0 (local.get 1)))))"
        );
        let program = Program::new(wat::parse_str(text).unwrap(), &mut |_| unreachable!()).unwrap();
        let mut branches = (0..program.code().len() as u32).filter(|&pc| program.branching_at(pc).is_some());
        let (inner, back) = (branches.next().unwrap(), branches.next().unwrap());
        let mut profile = BranchProfile::default();
        for iteration in 0..iterations {
            let jump = |start, from| Jump { start, from };
            let skips = [jump(inner, inner), jump(back, back)];
            let passes = [jump(inner, back)];
            profile.record(&program, if iteration % period == 0 { &skips } else { &passes });
        }
        let taken = iterations.div_ceil(period);
        assert_eq!(
            profile.counts_for(&program, &[0].into()),
            [(inner, [taken, iterations - taken]), (back, [iterations, 0])].into()
        );
        profile.is_uniform(&program, size)
    }

    #[test]
    fn jobs_are_uniform_if_their_branches_seldom_go_the_rarer_way() {
        assert_eq!(verdict(100, 2, 100), None);
        assert_eq!(verdict(10_000, 2, 100), Some(false));
        assert_eq!([100, 4000].map(|size| verdict(10_000, 20, size)), [Some(true), Some(false)]);
    }
}

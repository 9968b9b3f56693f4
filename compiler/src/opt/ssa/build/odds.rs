//! Says how often each branch was seen to be taken, so that the C compiler lays out code and keeps registers for the
//! paths that run.

use super::Builder;
use std::collections::BTreeMap;

/// By the `pc` of a conditional branch, how often it was taken and how often not. Each entry of a `br_table` has a `pc`.
pub type BranchCounts = BTreeMap<u32, [u32; 2]>;

/// Fewer counts than this say nothing.
const MIN_COUNTS: f32 = 4.0;

impl Builder<'_> {
    fn counts_at(&self, pc: u32) -> [f32; 2] {
        self.branches
            .and_then(|counts| counts.get(&pc))
            .map_or([0.0; 2], |ways| ways.map(|count| count as f32))
    }

    /// For the branch that was just pushed. It `is_inverted` if it is taken where the bytecode's is not.
    pub(super) fn set_odds_of_branch(&mut self, is_inverted: bool) {
        let [taken, passed] = self.counts_at(self.pc());
        self.set_odds(&if is_inverted { [passed, taken] } else { [taken, passed] });
    }

    /// For the switch that was just pushed. `cases` has the indices of each edge but the default, among so many `entries`.
    pub(super) fn set_odds_of_switch<'c>(&mut self, cases: impl Iterator<Item = &'c Vec<u32>>, entries: u32) {
        let taken = |index: u32| self.counts_at(self.pc() + 1 + index)[0];
        let mut ways: Vec<f32> = cases.map(|indices| indices.iter().copied().map(taken).sum()).collect();
        ways.push((0..entries).map(taken).sum::<f32>() - ways.iter().sum::<f32>());
        self.set_odds(&ways);
    }

    fn set_odds(&mut self, ways: &[f32]) {
        let all: f32 = ways.iter().sum();
        let Some(inst) = self.function.body.last_mut().filter(|_| all >= MIN_COUNTS) else { return };
        for (edge, count) in inst.edges.iter_mut().zip(ways) {
            // A way that was never seen may still be taken.
            edge.odds = Some((count + 0.5) / (all + 1.0));
        }
    }
}

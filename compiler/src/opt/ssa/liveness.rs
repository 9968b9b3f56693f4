//! Which variables of the register IR are live at each point.

use crate::ir::{Function, Kind, Var};
use fixedbitset::FixedBitSet;
use std::collections::BTreeSet;

/// The most variables times instructions.
const MAX_BITS: usize = 1 << 27;
/// Each loop around an instruction may take the analysis another pass.
const MAX_LOOP_DEPTH: usize = 32;

pub(super) struct Liveness {
    /// Every variable, sorted. Sets hold indices into this.
    pub vars: Vec<Var>,
    /// Before each instruction, and at the end.
    pub before: Vec<FixedBitSet>,
}

impl Liveness {
    /// `None` if the function is past a limit.
    pub fn new(function: &Function) -> Option<Self> {
        let mentioned =
            function.body.iter().flat_map(|inst| inst.kind.uses().chain(inst.kind.defs().iter().copied()));
        let vars: BTreeSet<_> = mentioned.chain(function.params().iter().copied()).collect();
        if vars.len() * function.body.len() > MAX_BITS || loop_depth(function) > MAX_LOOP_DEPTH {
            return None;
        }
        let before = vec![FixedBitSet::with_capacity(vars.len()); function.body.len() + 1];
        let mut liveness = Self { vars: vars.into_iter().collect(), before };
        while liveness.pass(function) {}
        Some(liveness)
    }

    pub fn index(&self, var: Var) -> usize {
        self.vars.binary_search(&var).expect("every variable was collected")
    }

    /// Says whether the set at any loop's header has changed.
    fn pass(&mut self, function: &Function) -> bool {
        let (mut live, mut changed) = (FixedBitSet::with_capacity(self.vars.len()), false);
        for (position, inst) in function.body.iter().enumerate().rev() {
            if !inst.kind.falls_through() {
                live.clear();
            }
            for label in inst.kind.distinct_targets() {
                live.union_with(&self.before[function.labels[label.index()].position]);
            }
            inst.kind.defs().iter().for_each(|&var| live.remove(self.index(var)));
            inst.kind.uses().for_each(|var| live.insert(self.index(var)));
            changed |= matches!(inst.kind, Kind::Loop(_)) && self.before[position] != live;
            self.before[position].clone_from(&live);
        }
        changed
    }
}

fn loop_depth(function: &Function) -> usize {
    let depths = function.body.iter().scan(0, |depth, inst| {
        match inst.kind {
            Kind::Loop(_) => *depth += 1,
            Kind::End(label) if function.labels[label.index()].is_loop => *depth -= 1,
            _ => {}
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

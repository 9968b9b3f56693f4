//! Two backward analyses of a function's variables: which are live at each point, and which hold
//! a float whose bits may yet be seen, so that a NaN in it must be canonical.

use super::Stores;
use crate::ir::{Function, Kind, Var};
use fixedbitset::FixedBitSet;
use gpuwasm_cl::{Class, Op};
use std::collections::BTreeSet;
use std::ops::Range;

// Past these, the analysis or the source would grow faster than the function does.
const MAX_BITS: usize = 1 << 27;
const MAX_LOOP_DEPTH: usize = 32;
const MAX_SAVES: usize = 200_000;

pub(crate) struct Flow {
    /// Every variable, sorted. Sets hold indices into this.
    pub vars: Vec<Var>,
    /// Before each instruction, and at the end.
    live: Vec<FixedBitSet>,
    seen: Vec<FixedBitSet>,
    /// How many loops are around each instruction.
    pub loop_depth: Vec<u8>,
}

impl Flow {
    /// `None` if the function is past a limit, and must stay interpreted.
    pub fn new(function: &Function, stores: Stores) -> Option<Self> {
        let mentioned =
            function.body.iter().flat_map(|inst| inst.kind.uses().chain(inst.kind.defs().iter().copied()));
        let vars: BTreeSet<_> = mentioned.chain(function.params().iter().copied()).collect();
        if vars.len() * function.body.len() > MAX_BITS {
            return None;
        }
        let loop_depth = loop_depths(function)?;
        let mut flow =
            Self { vars: vars.into_iter().collect(), live: Vec::new(), seen: Vec::new(), loop_depth };
        let whole = 0..function.body.len();
        flow.live = flow.solve(function, whole.clone(), |kind, _, add| kind.uses().for_each(add));
        flow.seen = flow.solve(function, whole, |kind, result_is_seen, add| {
            kind.uses().filter(|_| shows_operand_bits(kind, result_is_seen)).for_each(add)
        });
        let saves = function.body.iter().zip(&flow.live).map(|(inst, live)| match inst.kind {
            Kind::Call(_) | Kind::Bulk(_) | Kind::Loop(_) => live.count_ones(..),
            Kind::Store { .. } if stores == Stores::Paged => live.count_ones(..),
            _ => 0,
        });
        (saves.sum::<usize>() <= MAX_SAVES).then_some(flow)
    }

    pub fn index(&self, var: Var) -> usize {
        self.vars.binary_search(&var).expect("every variable was collected")
    }

    /// The variables that count before each instruction of `range`, and at its end. `visit` is told
    /// whether an instruction's result counts, and adds those of its operands that do.
    pub fn solve(
        &self,
        function: &Function,
        range: Range<usize>,
        visit: impl Fn(&Kind, bool, &mut dyn FnMut(Var)),
    ) -> Vec<FixedBitSet> {
        let mut before = vec![FixedBitSet::with_capacity(self.vars.len()); range.len() + 1];
        let mut set = before[0].clone();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            set.clear();
            for (place, inst) in function.body[range.clone()].iter().enumerate().rev() {
                if !inst.kind.falls_through() {
                    set.clear();
                }
                let targets = inst.kind.targets().iter().map(|label| function.labels[label.index()].position);
                for target in targets.filter(|target| range.contains(target)) {
                    set.union_with(&before[target - range.start]);
                }
                let result_counts = inst.kind.defs().iter().any(|&var| set[self.index(var)]);
                inst.kind.defs().iter().for_each(|&var| set.remove(self.index(var)));
                visit(&inst.kind, result_counts, &mut |var| set.insert(self.index(var)));
                changed |= matches!(inst.kind, Kind::Loop(_)) && before[place] != set;
                before[place].clone_from(&set);
            }
        }
        before
    }

    pub fn live_before(&self, position: usize) -> impl Iterator<Item = Var> {
        self.live[position].ones().map(|index| self.vars[index])
    }

    /// Whether the bits that the instruction at `position` gives `var` may be seen.
    pub fn is_seen(&self, position: usize, var: Var) -> bool {
        self.seen[position + 1][self.index(var)]
    }

    /// The variables that are live at the start of `range` and that nothing in it assigns.
    pub fn invariant(&self, function: &Function, range: Range<usize>) -> BTreeSet<Var> {
        let mut kept: BTreeSet<_> = self.live_before(range.start).collect();
        for var in function.body[range].iter().flat_map(|inst| inst.kind.defs()) {
            kept.remove(var);
        }
        kept
    }
}

fn shows_operand_bits(kind: &Kind, result_is_seen: bool) -> bool {
    match kind {
        Kind::Copy { .. } | Kind::Select { .. } => result_is_seen,
        Kind::Unary { op: Op::F32Abs | Op::F64Abs | Op::F32Neg | Op::F64Neg, .. } => result_is_seen,
        Kind::Unary { op, .. } | Kind::Binary { op, .. } => op.class() == Class::Bitwise,
        _ => true,
    }
}

fn loop_depths(function: &Function) -> Option<Vec<u8>> {
    let mut depth = 0;
    let depths = function.body.iter().map(|inst| {
        match inst.kind {
            Kind::Loop(_) => depth += 1,
            Kind::End(label) if function.labels[label.index()].is_loop => depth -= 1,
            _ => {}
        }
        (depth <= MAX_LOOP_DEPTH).then_some(depth as u8)
    });
    depths.collect()
}

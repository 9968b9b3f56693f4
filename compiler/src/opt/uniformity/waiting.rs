//! Tracks the blocks at whose ends lanes may be waiting, during a walk through a function.

use crate::opt::ssa::{Function, Inst, Kind, Label};

/// Each block that is open, innermost last, and whether any lanes may wait at its end.
#[derive(Default)]
pub(crate) struct Waiting(Vec<(Label, bool)>);

impl Waiting {
    /// Moves past the instruction at `position`.
    pub fn pass(&mut self, function: &Function, position: usize) {
        match function.body[position].kind {
            Kind::Block(label) => self.0.push((label, false)),
            Kind::End(_) => _ = self.0.pop(),
            // Lanes that left in an earlier iteration wait during all of this one.
            Kind::Loop => function.loop_at(position).iter().for_each(|inst| self.add(inst)),
            _ => self.add(&function.body[position]),
        }
    }

    fn add(&mut self, inst: &Inst) {
        for edge in inst.edges.iter().filter(|edge| edge.is_masked) {
            if let Some((_, has_waiters)) = self.0.iter_mut().rfind(|(label, _)| *label == edge.label) {
                *has_waiters = true;
            }
        }
    }

    pub fn innermost(&self) -> Option<Label> {
        self.0.iter().rfind(|&&(_, has_waiters)| has_waiters).map(|&(label, _)| label)
    }

    /// Whether a jump to `target` would pass lanes by.
    pub fn lies_before(&self, target: Label) -> bool {
        self.0.iter().rev().take_while(|&&(label, _)| label != target).any(|&(_, has_waiters)| has_waiters)
    }
}

//! Carries what a pass knows of values forward through a function's blocks.
//!
//! A fact about a value holds wherever that value does, so loops need nothing. At the end of a block, what is known
//! is what all the edges to it agree on, for the values in its state.

use super::ssa::{Function, Inst, Kind, Label, Operand, Value};
use std::collections::HashMap;

pub(super) trait Facts {
    type Fact: Copy;

    fn of(&self, operand: Operand) -> Option<Self::Fact>;
    fn learn(&mut self, value: Value, fact: Self::Fact);
    fn forget_all(&mut self);
    /// What holds if either does.
    fn meet(a: Self::Fact, b: Self::Fact) -> Option<Self::Fact>;
}

/// By label, what the edges so far say of each slot of its state.
pub(super) struct Joins<T: Facts>(HashMap<Label, Vec<Option<T::Fact>>>);

impl<T: Facts> Joins<T> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    /// To be called for each instruction in turn.
    pub fn follow(&mut self, function: &Function, inst: &Inst, facts: &mut T) {
        match inst.kind {
            Kind::Loop | Kind::Repeat => {}
            Kind::End(label) => {
                facts.forget_all();
                let operands = function.labels[label].state.iter().flat_map(|state| state.operands());
                for (operand, fact) in operands.zip(self.0.remove(&label).unwrap_or_default()) {
                    if let (Operand::Value(value), Some(fact)) = (operand, fact) {
                        facts.learn(value, fact);
                    }
                }
            }
            _ => {
                for (label, state) in
                    inst.edges.iter().filter_map(|edge| Some((edge.label, function.state_on(edge)?)))
                {
                    let passed = state.operands().map(|operand| facts.of(operand));
                    let met = match self.0.get(&label) {
                        Some(earlier) => {
                            passed.zip(earlier).map(|(ours, &theirs)| T::meet(ours?, theirs?)).collect()
                        }
                        None => passed.collect(),
                    };
                    self.0.insert(label, met);
                }
            }
        }
    }
}

//! Copies code, for the passes that keep two versions of it.

use super::{FrameState, Function, Inst, Kind, Operand, Value, substitute};
use std::collections::HashMap;

impl Function {
    /// A new value that is like this one.
    pub fn value_like(&mut self, operand: Operand) -> Value {
        self.new_value(self.ty(operand), self.is_varying(operand))
    }

    /// The same instructions with labels and values of their own. Each block or loop that they open must end in them.
    pub fn copy_of(&mut self, original: &[Inst]) -> Vec<Inst> {
        let defined: Vec<_> = original.iter().flat_map(|inst| self.defs(inst)).copied().collect();
        let values: HashMap<_, _> =
            defined.into_iter().map(|value| (value, self.value_like(value.into()))).collect();
        let operands = values.iter().map(|(&old, &new)| (old, new.into())).collect();
        let (mut labels, mut code) = (HashMap::new(), original.to_vec());
        for inst in &mut code {
            if let Some(old) = inst.opened() {
                let mut info = self.labels[old].clone();
                info.params.iter_mut().for_each(|param| *param = values[param]);
                substitute(info.state.iter_mut().flat_map(FrameState::operands_mut), &operands);
                labels.insert(old, self.labels.push_and_get_key(info));
            }
            if let Kind::Block(label) | Kind::End(label) = &mut inst.kind {
                *label = labels[label];
            }
            inst.edges
                .iter_mut()
                .for_each(|edge| edge.label = labels.get(&edge.label).copied().unwrap_or(edge.label));
            inst.results.iter_mut().for_each(|result| *result = values[result]);
            substitute(inst.uses_mut(), &operands);
        }
        code
    }
}

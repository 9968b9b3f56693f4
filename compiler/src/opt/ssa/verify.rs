//! Checks the rules that every pass must keep, and that the writers rely on.

use super::{Access, Edge, FrameState, Function, Inst, Kind, Label, Operand, Test, Ty, Value};
use anyhow::{Context, Result, bail, ensure};
use gpuwasm_cl::Type;
use std::collections::{HashMap, HashSet};

impl Function {
    pub fn verify(&self) -> Result<()> {
        self.verify_structure()?;
        self.verify_lifetimes()?;
        for inst in &self.body {
            self.verify_types(inst).with_context(|| self.text_of(inst))?;
        }
        Ok(())
    }

    /// Labels nest, edges go outwards, all code can be reached, and a loop's values stay in it.
    fn verify_structure(&self) -> Result<()> {
        let mut defined: HashSet<_> = self.params.iter().copied().collect();
        let (mut open, mut blocks, mut reached, mut resume_pcs) =
            (Vec::new(), HashSet::new(), HashSet::new(), HashSet::new());
        let (mut in_loops, mut closed) = (Vec::<Vec<Value>>::new(), HashSet::new());
        let mut is_reachable = true;
        for inst in &self.body {
            let mut check = || {
                let label_state = self.label_state(inst);
                let mut used = inst.uses().chain(label_state.into_iter().flat_map(FrameState::operands));
                ensure!(
                    !used.any(|used| used.value().is_some_and(|value| closed.contains(&value))),
                    "a value outlives its loop"
                );
                ensure!(
                    is_reachable != matches!(inst.kind, Kind::End(_)),
                    "no lane comes to it, or one falls into it"
                );
                match inst.kind {
                    Kind::Block(label) => {
                        open.push(label);
                        blocks.insert(label);
                    }
                    Kind::End(label) => {
                        ensure!(open.pop() == Some(label) && blocks.remove(&label), "it does not nest");
                        ensure!(reached.contains(&label), "no edge leads to it");
                    }
                    Kind::Loop => {
                        open.push(inst.label());
                        in_loops.push(Vec::new());
                    }
                    Kind::Repeat => {
                        ensure!(
                            open.pop() == Some(inst.label()) && !blocks.contains(&inst.label()),
                            "it does not nest"
                        );
                        closed.extend(in_loops.pop().into_iter().flatten());
                    }
                    Kind::Resume { .. } => {
                        ensure!(resume_pcs.insert(inst.pc), "its pc has two resume points")
                    }
                    _ => {
                        ensure!(
                            inst.edges.iter().all(|edge| blocks.contains(&edge.label)),
                            "its block is not open"
                        );
                        reached.extend(inst.edges.iter().map(|edge| edge.label));
                    }
                }
                ensure!(
                    self.defs(inst).iter().all(|&value| defined.insert(value)),
                    "a value is defined twice"
                );
                Ok(())
            };
            check().with_context(|| self.text_of(inst))?;
            if let Some(values) = in_loops.last_mut() {
                values.extend(self.defs(inst));
            }
            is_reachable = inst.falls_through();
        }
        ensure!(open.is_empty() && !is_reachable, "the function does not end");
        Ok(())
    }

    /// Each use has a definition on every path to it, whether that starts at the top or at a resume point.
    fn verify_lifetimes(&self) -> Result<()> {
        let (mut at_labels, mut changed) = (HashMap::<Label, HashSet<Value>>::new(), true);
        while std::mem::take(&mut changed) {
            let mut live = HashSet::<Value>::new();
            for inst in self.body.iter().rev() {
                if !inst.falls_through() {
                    live.clear();
                }
                live.extend(
                    self.label_state(inst)
                        .into_iter()
                        .flat_map(FrameState::operands)
                        .filter_map(Operand::value),
                );
                self.defs(inst).iter().for_each(|value| _ = live.remove(value));
                match inst.kind {
                    Kind::End(label) => _ = at_labels.insert(label, live.clone()),
                    Kind::Loop => {
                        changed |= at_labels.insert(inst.label(), live.clone()).as_ref() != Some(&live)
                    }
                    _ => {
                        live.extend(inst.edges.iter().filter_map(|edge| at_labels.get(&edge.label)).flatten())
                    }
                }
                if let (Kind::Resume { .. }, Some(state)) = (&inst.kind, &inst.state) {
                    let restored: HashSet<_> =
                        state.operands().flat_map(|operand| self.with_origins(operand)).collect();
                    if let Some(lost) = live.difference(&restored).min() {
                        bail!("{}: {lost} is live but in no slot", self.text_of(inst));
                    }
                }
                live.extend(inst.uses().filter_map(Operand::value));
            }
            self.params.iter().for_each(|param| _ = live.remove(param));
            if let Some(undefined) = live.iter().min() {
                bail!("{undefined} is not defined on every path to its uses");
            }
        }
        Ok(())
    }

    fn verify_types(&self, inst: &Inst) -> Result<()> {
        let types =
            |operands: &[Operand]| operands.iter().map(|&operand| self.ty(operand)).collect::<Vec<_>>();
        let numbers = |types: &[Type]| types.iter().copied().map(Ty::Number).collect::<Vec<_>>();
        let (args, results) =
            (types(&inst.args), inst.results.iter().map(|&result| self.ty(result)).collect::<Vec<_>>());
        let is_right = match inst.kind {
            Kind::Operator { op, .. } => args == numbers(op.params()) && results == numbers(&[op.value()]),
            Kind::Select => args == [results[0], results[0], Ty::I32],
            Kind::Load(access) => reaches(args[0], &access) && results == numbers(&[access.op.value()]),
            Kind::Store(access) => reaches(args[0], &access) && args[1..] == numbers(&[access.op.value()]),
            Kind::Mark { ref bytes, .. } => {
                matches!(args[0], Ty::Window(size) if bytes.end <= size)
            }
            Kind::Advance(_) => args == results && matches!(args[0], Ty::Window(_) | Ty::View(_)),
            Kind::Branch { .. } | Kind::Switch(_) => args == [Ty::I32],
            _ => true,
        };
        ensure!(is_right, "{args:?} to {results:?} are the wrong types");
        let leaves =
            matches!(inst.kind, Kind::Guard(_) | Kind::Call(_) | Kind::Bulk(_) | Kind::Resume { .. });
        ensure!(!leaves || inst.state.is_some(), "it has no state");
        let saved = inst.state.iter().chain(self.label_state(inst)).flat_map(FrameState::operands);
        ensure!(
            saved.map(|operand| self.ty(operand)).all(|ty| matches!(ty, Ty::Number(_))),
            "a window is in a slot"
        );
        let makes_scalar = matches!(inst.kind, Kind::Least) || matches!(inst.test(), Some(Test::Uniform));
        if !makes_scalar && inst.args.iter().any(|&arg| self.is_varying(arg)) {
            ensure!(
                inst.results.iter().all(|&result| self.is_varying(result)),
                "it makes a scalar of a vector"
            );
            ensure!(inst.edges.iter().all(|edge| edge.is_masked), "it parts lanes without a mask");
        }
        inst.edges.iter().try_for_each(|edge| self.verify_edge(edge))
    }

    fn verify_edge(&self, edge: &Edge) -> Result<()> {
        let info = &self.labels[edge.label];
        ensure!(info.params.len() == edge.args.len(), "it passes the wrong number of values");
        for (&param, &arg) in info.params.iter().zip(&edge.args) {
            ensure!(self.ty(param) == self.ty(arg), "{arg} has the wrong type");
            ensure!(
                self.is_varying(param) || !(self.is_varying(arg) || edge.is_masked),
                "{param} must be varying"
            );
        }
        ensure!(!edge.is_masked || info.state.is_some(), "lanes wait where they cannot stop");
        Ok(())
    }
}

fn reaches(base: Ty, access: &Access) -> bool {
    match base {
        Ty::Number(ty) => ty == Type::I32,
        Ty::Window(bytes) | Ty::View(bytes) => !access.is_checked && access.bytes().end <= bytes,
    }
}

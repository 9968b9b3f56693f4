//! Rewrites a counted loop as rounds. With many, the loop stays around an inner one, which is a copy of its body:
//!
//! ```text
//! loop header {
//!   block done {
//!     block general { count; guards or look-ups; loop inner { body through cursors } }
//!     body as it was
//!   }
//! }
//! ```
//!
//! Only a paged loop keeps its *general* body. That takes each iteration whose bytes lie across two pages, or in one
//! that the lane has yet to claim. With one round there is no outer loop, and the whole loop is kept.

use super::iteration::LoopTest;
use super::{CountedLoop, Rounds};
use crate::opt::cursors::{Cursor, fit_in_pages, look_up_pages};
use crate::opt::linear::Linear;
use crate::opt::ssa::{
    Edge, FrameState, Function, Inst, Kind, Label, Operand, Sequence, Test, Ty, Value, exits_of,
};
use gpuwasm_cl::Op;
use std::collections::HashMap;

impl CountedLoop {
    /// `original` runs from the `Loop` to the `Repeat`.
    pub(super) fn rewrite(&self, function: &mut Function, mut original: Vec<Inst>) -> Vec<Inst> {
        let (header, has_one_exit) = (original[0].label(), exits_of(&original).count() > 1);
        let params: Vec<_> =
            function.labels[header].params.iter().map(|&param| Operand::from(param)).collect();
        let mut inner = function.copy_of(&original);
        function.labels[inner[0].label()].state = None;
        let mut code = Sequence::new(function, original[0].pc);
        let (iterations, done) = match self.rounds {
            Rounds::One(iterations) => {
                code.function.labels[inner[0].label()].has_one_exit &= has_one_exit;
                (Operand::i32(iterations), None)
            }
            Rounds::Many { ref count, max_iterations, .. } => {
                code.function.labels[inner[0].label()].has_one_exit = false;
                code.function.labels[header].has_one_exit &= has_one_exit;
                code.insts.extend_from_slice(&original[..2]);
                inner[0].edges[0].args = params.clone();
                let passed = params.iter().map(|&param| code.function.value_like(param)).collect();
                let done = code.open_block(passed);
                (count.iterations(&mut code, max_iterations), Some(done))
            }
        };
        let on_entry: HashMap<_, _> =
            params.iter().filter_map(|param| param.value()).zip(inner[0].edges[0].args.clone()).collect();
        let start = |cursor: &Cursor| {
            cursor
                .start()
                .expand(|value| on_entry.get(&value).map_or(Linear::value(value), |&arg| arg.into()))
        };
        let starts: Vec<_> = self.cursors.iter().map(|cursor| start(cursor).evaluate(&mut code)).collect();
        let general = self.is_paged.then(|| code.open_block(Vec::new()));
        let (windows, iterations) = match general {
            Some(general) => {
                let fitting = fit_in_pages(&mut code, &self.cursors, &starts, iterations);
                let fits = if done.is_none() { code.op(Op::I32Eq, &[fitting, iterations]) } else { fitting };
                (look_up_pages(&mut code, &self.cursors, &starts, fits, general), fitting)
            }
            None => {
                let state = code.function.state_on(&Edge::new(header, inner[0].edges[0].args.clone(), 0));
                (self.guard(&mut code, &starts, iterations, &state.expect("a loop has a state")), iterations)
            }
        };
        self.inner_loop(&mut code, inner, &original, &windows, iterations, done);

        if let Some(general) = general {
            code.push(Kind::End(general), &[]);
            original.iter_mut().filter_map(Inst::access_mut).for_each(|access| access.is_rare = true);
            if done.is_none() {
                code.function.labels[header].state = None;
                original.remove(1);
                code.insts.append(&mut original);
            }
        }
        if let Some(done) = done {
            let back = original.pop().expect("a loop has its `Repeat`").edges.remove(0);
            if general.is_some() {
                code.insts.extend(original.drain(2..));
                code.push_edge(Kind::Jump, &[], Edge { label: done, ..back });
            }
            code.push(Kind::End(done), &[]);
            let passed = code.function.labels[done].params.iter().map(|&param| param.into()).collect();
            code.push_edge(Kind::Repeat, &[], Edge::new(header, passed, 0));
        }
        code.insts
    }

    /// Gives a window or a view for each cursor.
    fn guard(
        &self,
        code: &mut Sequence,
        starts: &[Operand],
        iterations: Operand,
        state: &FrameState,
    ) -> Vec<Value> {
        let mut windows = Vec::new();
        for (cursor, &start) in self.cursors.iter().zip(starts) {
            let guess = |test, args| Inst::guard(test, Some(self.miss), args, state);
            code.insts.extend(cursor.residue.map(|residue| guess(Test::Residue(residue), vec![start])));
            code.insts
                .push(guess(Test::InBounds { below: 0, stride: cursor.stride }, vec![start, iterations]));
            windows.push(code.result(Ty::Window(cursor.cluster.bytes())));
        }
        for (cursor, &window) in self.cursors.iter().zip(&windows) {
            if let Some(bytes) = cursor.marked.clone() {
                code.push(Kind::Mark { bytes, stride: cursor.stride }, &[window.into(), iterations]);
            }
        }
        for ((cursor, &start), window) in self.cursors.iter().zip(starts).zip(&mut windows) {
            if cursor.can_be_pointer() && self.has_views {
                *window = cursor.view(code, start);
            }
        }
        windows
    }

    fn inner_loop(
        &self,
        code: &mut Sequence,
        mut inner: Vec<Inst>,
        original: &[Inst],
        windows: &[Value],
        iterations: Operand,
        done: Option<Label>,
    ) {
        let mut repeat = inner.pop().expect("a loop has its `Repeat`");
        let (label, back) = (repeat.label(), repeat.edges[0].clone());
        let mut add_param = |first: Operand| {
            let param = code.function.value_like(first);
            code.function.labels[label].params.push(param);
            inner[0].edges[0].args.push(first);
            param
        };
        let current: Vec<_> = (self.cursors.iter().zip(windows))
            .map(|(cursor, &window)| if cursor.stride == 0 { window } else { add_param(window.into()) })
            .collect();
        let left = done.map(|_| Operand::from(add_param(iterations)));
        self.cursors
            .iter()
            .zip(&current)
            .for_each(|(cursor, &window)| cursor.redirect(code.function, &mut inner, window));

        let (test, last) = (self.test(), inner.len() - 1);
        let mut last_test = None;
        for (position, mut inst) in inner.into_iter().enumerate() {
            match (test.filter(|test| test.position == position), left) {
                _ if matches!(inst.kind, Kind::Resume { .. }) || self.is_hoisted(&original[position]) => {}
                (Some(_), _) if position == last => last_test = Some(inst),
                (Some(LoopTest { goes_on_when, .. }), Some(left)) => {
                    let is_last = code.op(Op::I32Eq, &[left, Operand::i32(1)]);
                    inst.args[0] = code.select(is_last, inst.args[0], Operand::i32(goes_on_when.into()));
                    code.insts.push(inst);
                }
                _ => code.insts.push(inst),
            }
        }
        let left = left.map(|left| code.op(Op::I32Sub, &[left, Operand::i32(1)]));
        if let (Some(left), Some(done)) = (left, done) {
            let again = code.open_block(Vec::new());
            code.push_edge(
                Kind::Branch { when: true, is_likely: None },
                &[left],
                Edge::new(again, Vec::new(), 0),
            );
            code.insts.extend(last_test);
            code.push_edge(Kind::Jump, &[], Edge { label: done, ..back });
            code.push(Kind::End(again), &[]);
        }
        for (cursor, &window) in self.cursors.iter().zip(&current).filter(|(cursor, _)| cursor.stride != 0) {
            code.push(Kind::Advance(cursor.stride), &[window.into()]);
            repeat.edges[0].args.push(code.result(code.function.ty(window)).into());
        }
        repeat.edges[0].args.extend(left);
        code.insts.push(repeat);
    }

    /// The test that a round's count stands in for.
    fn test(&self) -> Option<LoopTest> {
        if let Rounds::Many { test, .. } = self.rounds { Some(test) } else { None }
    }

    /// Whether it is a guard that passes whenever the round's does.
    fn is_hoisted(&self, inst: &Inst) -> bool {
        let Some(Test::Residue(residue)) = inst.test() else { return false };
        let address = self.iteration.sums.of(inst.args[0]);
        self.cursors.iter().any(|cursor| {
            let distance = address.clone().minus(&cursor.start()).as_constant();
            distance.zip(cursor.residue).is_some_and(|(distance, start)| {
                distance.wrapping_add(start.into()) % 4 == u32::from(residue)
            })
        })
    }
}

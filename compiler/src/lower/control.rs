//! Blocks and branches.
//!
//! The IR has only blocks and loops. An `if` is a block inside a block, and a conditional branch
//! that must move values, or return, gets a block of its own in which to do that.

use super::{Lowering, SLOTS_PER_FUEL};
use crate::ir::{Kind, Label, LabelInfo, Operand, Var};
use crate::{Signature, ValueType, slots};
use anyhow::Result;
use gpuwasm_cl::Type;
use std::collections::BTreeMap;
use wasmparser::{BlockType, BrTable};

/// This many of a block's types count as an instruction in its function's size.
const TYPES_PER_SIZE: usize = 16;

pub(super) struct Frame {
    /// `None` for the function's body, a branch to which returns.
    label: Option<Label>,
    /// Where an `if` goes when its condition fails, until its `else`.
    otherwise: Option<Label>,
    /// The height of the stack below the parameters.
    pub height: usize,
    params: Vec<Type>,
    results: Vec<Type>,
}

impl Lowering<'_> {
    pub(super) fn open_function(&mut self, signature: &Signature) {
        let results = slots(&signature.results).collect();
        self.frames.push(Frame { label: None, otherwise: None, height: 0, params: Vec::new(), results });
        self.open_handler(Vec::new());
    }

    pub(super) fn open_label(&mut self, is_loop: bool) -> Label {
        let label = Label(self.labels.len() as u32);
        // The `loop` instruction itself counts on every iteration.
        let pending = self.pending - u32::from(is_loop);
        self.labels.push(LabelInfo { position: self.body.len(), pending, end: 0, is_loop });
        self.emit(if is_loop { Kind::Loop(label) } else { Kind::Block(label) });
        label
    }

    pub(super) fn close_label(&mut self, label: Label) {
        let info = &mut self.labels[label.index()];
        info.end = self.body.len();
        if !info.is_loop {
            // With no way to fall through, any amount will do, and the last jump's makes it free.
            if self.dead == 0 {
                info.pending = self.pending;
            }
            (info.position, self.pending) = (self.body.len(), info.pending);
        }
        self.emit(Kind::End(label));
        self.dead = 0;
    }

    pub(super) fn emit_jump(&mut self, jump: Kind) {
        for label in jump.targets() {
            let info = &mut self.labels[label.index()];
            if !info.is_loop {
                info.pending = self.pending;
            }
        }
        self.dead = u32::from(!jump.falls_through());
        self.emit(jump);
    }

    fn open_frame(&mut self, ty: BlockType, is_loop: bool) -> Result<()> {
        let (params, results) = match ty {
            BlockType::Empty => (Vec::new(), Vec::new()),
            BlockType::Type(ty) => (Vec::new(), ValueType::new(ty)?.slots().to_vec()),
            BlockType::FuncType(index) => {
                let signature = &self.module.signatures[index as usize];
                (slots(&signature.params).collect(), slots(&signature.results).collect())
            }
        };
        self.room = self.room.saturating_sub((params.len() + results.len()) / TYPES_PER_SIZE);
        self.move_all_home();
        let (label, height) = (Some(self.open_label(is_loop)), self.stack.len() - params.len());
        self.frames.push(Frame { label, otherwise: None, height, params, results });
        Ok(())
    }

    pub(super) fn block(&mut self, ty: BlockType) -> Result<()> {
        self.open_frame(ty, false)
    }

    pub(super) fn repeat(&mut self, ty: BlockType) -> Result<()> {
        self.open_frame(ty, true)
    }

    pub(super) fn conditional(&mut self, ty: BlockType) -> Result<()> {
        let (condition, when) = self.pop_condition();
        self.open_frame(ty, false)?;
        let label = self.open_label(false);
        self.innermost().otherwise = Some(label);
        self.emit_jump(Kind::BrIf { condition, when: !when, label });
        Ok(())
    }

    fn innermost(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("validation keeps frames balanced")
    }

    fn reset_stack(&mut self, height: usize, types: Vec<Type>) {
        self.stack.truncate(height);
        self.push_at_home(types);
    }

    pub(super) fn otherwise(&mut self) {
        if self.dead == 0 {
            self.br(0);
        }
        let frame = self.innermost();
        let (label, height, params) = (frame.otherwise.take(), frame.height, frame.params.clone());
        self.close_label(label.expect("validation puts `else` in an `if`"));
        self.reset_stack(height, params);
    }

    pub(super) fn end(&mut self) -> Result<()> {
        match (self.dead, self.frames.len()) {
            (0, 1) => self.br(0),
            (0, _) => self.move_all_home(),
            _ => {}
        }
        self.close_handler()?;
        let frame = self.frames.pop().expect("validation keeps frames balanced");
        if let Some(label) = frame.label {
            // An `if` with no `else` has its parameters for results, in the same homes.
            frame.otherwise.into_iter().for_each(|label| self.close_label(label));
            self.close_label(label);
            self.reset_stack(frame.height, frame.results);
        }
        Ok(())
    }

    /// A branch's label, the height that its values go to, and how many they are.
    fn target(&self, depth: u32) -> (Option<Label>, usize, usize) {
        let frame = &self.frames[self.frames.len() - 1 - depth as usize];
        let is_loop = frame.label.is_some_and(|label| self.labels[label.index()].is_loop);
        (frame.label, frame.height, if is_loop { frame.params.len() } else { frame.results.len() })
    }

    /// The label of a branch that has nothing to do but jump.
    fn plain_target(&self, depth: u32) -> Option<Label> {
        let (label, _, count) = self.target(depth);
        label.filter(|_| count == 0)
    }

    /// Leaves the stack as it is, for the paths on which the branch is not taken.
    pub(super) fn br(&mut self, depth: u32) {
        let (label, height, count) = self.target(depth);
        let first = self.stack.len() - count;
        self.use_fuel((count / SLOTS_PER_FUEL) as u32);
        let Some(label) = label else {
            let results = self.place_results(first);
            return self.emit_jump(Kind::Return(results));
        };
        // Values only move down, so none is overwritten before it is read.
        for i in 0..count {
            self.copy_operand(first + i, height + i);
        }
        self.emit_jump(Kind::Br(label));
    }

    fn place_results(&mut self, first: usize) -> Vec<Var> {
        if let [Operand::Var(only)] = self.stack[first..] {
            return vec![only];
        }
        // Results overwrite parameters, so all are taken out of those first.
        let mut results: Vec<_> =
            (first..self.stack.len()).map(|height| self.copy_operand(height, height)).collect();
        for (slot, result) in (0..).zip(&mut results).skip(1) {
            let to = Var { slot, ty: result.ty };
            self.emit(Kind::Copy { to, from: Operand::Var(*result) });
            *result = to;
        }
        results
    }

    pub(super) fn br_if(&mut self, depth: u32) {
        let (condition, when) = self.pop_condition();
        if let Some(label) = self.plain_target(depth) {
            return self.emit_jump(Kind::BrIf { condition, when, label });
        }
        let label = self.open_label(false);
        self.emit_jump(Kind::BrIf { condition, when: !when, label });
        self.br(depth);
        self.close_label(label);
    }

    pub(super) fn br_table(&mut self, table: &BrTable) -> Result<()> {
        let index = self.pop_var();
        let mut trampolines = BTreeMap::new();
        let mut labels = Vec::new();
        for depth in table.targets().chain([Ok(table.default())]) {
            let depth = depth?;
            labels.push(match self.plain_target(depth) {
                Some(label) => label,
                None => *trampolines.entry(depth).or_insert_with(|| self.open_label(false)),
            });
        }
        self.emit_jump(Kind::BrTable { index, labels });
        let mut trampolines: Vec<_> = trampolines.into_iter().collect();
        trampolines.sort_by_key(|&(_, label)| std::cmp::Reverse(label.0));
        for (depth, label) in trampolines {
            self.close_label(label);
            self.br(depth);
            self.check_limits()?;
        }
        Ok(())
    }
}

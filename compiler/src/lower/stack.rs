//! The operand stack during lowering.
//!
//! An entry is at home, or a constant, or stands for a local. The last kind must move home before
//! the local changes. Only the top [`LAZY_DEPTH`] entries can be away, so finding them is cheap.

use super::Lowering;
use crate::ir::{Kind, Operand, Var};
use gpuwasm_cl::{Op, Type};
use std::ops::Range;

const LAZY_DEPTH: usize = 16;

impl Lowering<'_> {
    /// The slot of the operand at `height`, which the frame grows to hold.
    pub(super) fn home(&mut self, height: usize, ty: Type) -> Var {
        let slot = self.first_operand + height;
        self.frame_slots = self.frame_slots.max(slot + 1);
        Var { slot: slot as u16, ty }
    }

    fn lazy_heights(&self) -> Range<usize> {
        self.stack.len().saturating_sub(LAZY_DEPTH)..self.stack.len()
    }

    /// Copies the operand at `height` to the home of `destination`, unless it is there.
    pub(super) fn copy_operand(&mut self, height: usize, destination: usize) -> Var {
        let from = self.stack[height];
        let to = self.home(destination, from.ty());
        if from != Operand::Var(to) {
            self.emit(Kind::Copy { to, from });
        }
        to
    }

    fn move_home(&mut self, height: usize) -> Var {
        let home = self.copy_operand(height, height);
        self.stack[height] = Operand::Var(home);
        home
    }

    pub(super) fn move_all_home(&mut self) {
        for height in self.lazy_heights() {
            self.move_home(height);
        }
    }

    pub(super) fn push(&mut self, operand: Operand) {
        if let Some(height) = self.stack.len().checked_sub(LAZY_DEPTH) {
            self.move_home(height);
        }
        self.stack.push(operand);
    }

    /// Pushes the result of an instruction.
    pub(super) fn produce(&mut self, ty: Type, instruction: impl FnOnce(Var) -> Kind) {
        let to = self.home(self.stack.len(), ty);
        self.push(Operand::Var(to));
        self.emit(instruction(to));
    }

    /// Pushes values that something else puts in their homes.
    pub(super) fn push_at_home(&mut self, types: impl IntoIterator<Item = Type>) -> Vec<Var> {
        let push = |ty| {
            let home = self.home(self.stack.len(), ty);
            self.push(Operand::Var(home));
            home
        };
        types.into_iter().map(push).collect()
    }

    pub(super) fn pop(&mut self) -> Operand {
        self.stack.pop().expect("validation keeps the stack from running out")
    }

    /// Pops an operand for an instruction that cannot take a constant.
    pub(super) fn pop_var(&mut self) -> Var {
        let top = self.stack.len() - 1;
        let var = self.stack[top].var().unwrap_or_else(|| self.move_home(top));
        self.pop();
        var
    }

    pub(super) fn pop_vars(&mut self, count: usize) -> Vec<Var> {
        let mut vars: Vec<_> = (0..count).map(|_| self.pop_var()).collect();
        vars.reverse();
        vars
    }

    /// How many entries the value on top takes.
    pub(super) fn top_slots(&self) -> usize {
        1 + usize::from(self.stack.last().is_some_and(|top| top.ty() == Type::Upper))
    }

    pub(super) fn pop_at_home(&mut self, count: usize) -> Vec<Var> {
        let first = self.stack.len() - count;
        let homes = (first..first + count).map(|height| self.move_home(height)).collect();
        self.stack.truncate(first);
        homes
    }

    /// Pops a condition: a variable, and whether the condition holds when that is not zero.
    pub(super) fn pop_condition(&mut self) -> (Var, bool) {
        let (mut condition, mut when) = (self.pop_var(), true);
        while let Some(Kind::Unary { op: Op::I32Eqz, to, a }) = self.body.last().map(|inst| &inst.kind)
            && *to == condition
            && self.is_operand(condition)
        {
            (condition, when) = (*a, !when);
            self.body.pop();
        }
        (condition, when)
    }

    fn is_operand(&self, var: Var) -> bool {
        usize::from(var.slot) >= self.first_operand
    }

    /// Pops an operand into `local`. If the last instruction made it, that writes `local` itself.
    pub(super) fn assign(&mut self, local: Var) {
        let from = self.pop();
        for height in self.lazy_heights() {
            if self.stack[height] == Operand::Var(local) {
                self.move_home(height);
            }
        }
        let fresh = from.var().filter(|&var| self.is_operand(var));
        match self.body.last_mut().and_then(|inst| inst.kind.target_mut()) {
            Some(to) if Some(*to) == fresh => *to = local,
            _ => self.emit(Kind::Copy { to: local, from }),
        }
    }
}

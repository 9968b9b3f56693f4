//! Exceptions, as ordinary control flow.
//!
//! The exception in flight lies in static slots: first its tag plus 1, with the offset of its
//! `throw` in the upper half, then its values. A `throw` sets those and jumps to the innermost
//! *handler*, and so does each call that comes back with them set. A `try_table`'s handler tests
//! its catches and then jumps to the next handler out. The function's own handler returns.
//!
//! So neither tier unwinds anything, and a lane can stop half way. The price is one test after
//! each call, in a module that has tags.

use super::Lowering;
use crate::ir::{Kind, Label, Operand};
use crate::slots;
use anyhow::Result;
use gpuwasm_cl::{Control, Op, Type};
use wasmparser::{Catch, TryTable};

pub(super) struct Handler {
    /// The end of a block around the code that it guards.
    label: Label,
    /// How many frames are open while it is the innermost's.
    depth: usize,
    catches: Vec<Catch>,
    is_reached: bool,
}

impl Lowering<'_> {
    fn thrown(&self) -> u32 {
        self.module.global_slots
    }

    pub(super) fn try_table(&mut self, table: TryTable) -> Result<()> {
        self.block(table.ty)?;
        self.open_handler(table.catches);
        Ok(())
    }

    pub(super) fn open_handler(&mut self, catches: Vec<Catch>) {
        if self.module.thrown_slots > 0 {
            let label = self.open_label(false);
            self.handlers.push(Handler { label, depth: self.frames.len(), catches, is_reached: false });
        }
    }

    /// Emits the handler of the innermost frame, if it has one, as that frame ends.
    pub(super) fn close_handler(&mut self) -> Result<()> {
        let Some(handler) = self.handlers.pop_if(|handler| handler.depth == self.frames.len()) else {
            return Ok(());
        };
        if handler.is_reached && self.dead == 0 {
            self.br(0);
        }
        self.close_label(handler.label);
        if handler.is_reached || self.handlers.is_empty() {
            for catch in handler.catches {
                self.catch(catch);
                self.check_limits()?;
            }
            self.leave_for_handler();
        }
        Ok(())
    }

    fn catch(&mut self, catch: Catch) {
        let (tag, depth, wants_reference) = match catch {
            Catch::One { tag, label } => (Some(tag), label, false),
            Catch::OneRef { tag, label } => (Some(tag), label, true),
            Catch::All { label } => (None, label, false),
            Catch::AllRef { label } => (None, label, true),
        };
        self.stack.truncate(self.frames[self.frames.len() - 1].height);
        let next = self.open_label(false);
        if let Some(tag) = tag {
            self.push_statics(self.thrown(), [Type::I32]);
            self.push(Operand::Const(Type::I32, u64::from(tag) + 1));
            self.apply(Op::I32Ne, 0);
            let condition = self.pop_var();
            self.emit_jump(Kind::BrIf { condition, when: true, label: next });
            self.push_statics(self.thrown() + 1, slots(&self.module.tag_signature(tag).params));
        }
        if wants_reference {
            self.bulk(Control::ExceptionBox, [0, 0], 0, true);
        }
        self.set_thrown(0);
        // A catch counts its label from outside the `try_table`.
        self.br(depth + 1);
        self.close_label(next);
    }

    fn set_thrown(&mut self, bits: u64) {
        self.push(Operand::Const(Type::I64, bits));
        self.pop_statics(self.thrown(), 1);
    }

    fn innermost_handler(&mut self) -> Option<Label> {
        let handler = self.handlers.last_mut()?;
        handler.is_reached = true;
        Some(handler.label)
    }

    fn leave_for_handler(&mut self) {
        let jump = self.innermost_handler().map_or(Kind::Return(Vec::new()), Kind::Br);
        self.emit_jump(jump);
    }

    pub(super) fn throw(&mut self, tag: u32) {
        self.pop_statics(self.thrown() + 1, slots(&self.module.tag_signature(tag).params).count());
        self.set_thrown(u64::from(self.offset) << 32 | (u64::from(tag) + 1));
        self.leave_for_handler();
    }

    pub(super) fn throw_ref(&mut self) {
        self.bulk(Control::ExceptionUnbox, [0, 0], 1, false);
        self.leave_for_handler();
    }

    /// Follows a call.
    pub(super) fn pass_exception_on(&mut self) {
        if let Some(label) = self.innermost_handler() {
            self.push_statics(self.thrown(), [Type::I32]);
            let condition = self.pop_var();
            self.emit_jump(Kind::BrIf { condition, when: true, label });
        }
    }
}

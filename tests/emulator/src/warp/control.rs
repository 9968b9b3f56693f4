//! Branches, calls and barriers, in the terms of `divergence`.

use super::divergence::Wait;
use super::{Mask, Step, each_lane, lanes_of};
use crate::code::Modifier::*;
use crate::code::{INSTRUCTION_BYTES, Kind, Operand};

fn label(operand: &Operand) -> usize {
    let Kind::Label(pc) = operand.kind else { panic!("{operand:?} is not a label") };
    pc
}

fn barrier(operand: &Operand) -> usize {
    let Kind::Barrier(number) = operand.kind else { panic!("{operand:?} is not a barrier") };
    number
}

impl Step<'_, '_> {
    /// The executing lanes that also pass a second predicate, if the first operand is one.
    fn taking(&self) -> Mask {
        match self.instruction.operands.first() {
            Some(operand @ Operand { kind: Kind::Predicate(_), .. }) => {
                self.executing & self.predicate(operand)
            }
            _ => self.executing,
        }
    }

    /// A call is a branch too: the caller has put its return address in a register.
    /// `.DIV` branches unless just the lanes of a mask are active, and `.CONV` if they are.
    pub fn branch(&mut self) {
        if self.instruction.has_any([IfDiverged, IfConverged]) {
            let expected = match &self.instruction.operands[..] {
                [.., mask @ Operand { kind: Kind::Register(_), .. }, _] => {
                    self.integer(mask)[super::first_lane(self.executing)]
                }
                _ => !0,
            };
            let divergence = &self.warp.divergence;
            if (expected & divergence.alive != divergence.active) != self.has(IfDiverged) {
                return;
            }
        }
        let (taking, target) = (self.taking(), label(self.instruction.last_operand()));
        self.warp.divergence.jump(taking, |_| target);
    }

    /// The target is the sum of a register, a constant and the address of the next instruction.
    pub fn branch_indirect(&mut self) {
        let [register, constant] = self.operands();
        let (offsets, constant) = (self.bits(register), self.scalar(constant));
        let base = constant.wrapping_add(((self.pc + 1) * INSTRUCTION_BYTES) as u32);
        self.warp
            .divergence
            .jump(self.executing, |lane| base.wrapping_add(offsets[lane]) as usize / INSTRUCTION_BYTES);
    }

    /// A return address counts bytes from the label, which is the kernel's start.
    pub fn return_to_caller(&mut self) {
        let [.., register, start] = &self.instruction.operands[..] else { panic!("it has two operands") };
        let (taking, offsets) = (self.taking(), self.bits(register));
        self.warp.divergence.jump(taking, |lane| label(start) + offsets[lane] as usize / INSTRUCTION_BYTES);
    }

    pub fn exit(&mut self) {
        let taking = self.taking();
        self.warp.divergence.exit(taking);
    }

    pub fn set_barrier(&mut self) {
        let members = &mut self.warp.divergence.barriers[barrier(&self.instruction.operands[0])];
        for lane in lanes_of(self.executing) {
            members[lane] = self.executing;
        }
    }

    pub fn wait_at_barrier(&mut self) {
        let number = barrier(&self.instruction.operands[0]);
        self.warp.divergence.wait(self.executing, |_| Wait::Barrier(number));
    }

    pub fn leave_barrier(&mut self) {
        let taking = self.taking();
        self.warp.divergence.leave_barrier(barrier(self.instruction.last_operand()), taking);
    }

    /// Saves a barrier in a register or restores it, as a function does that needs one for itself.
    pub fn move_barrier(&mut self) {
        let [to, from] = self.operands();
        let (number, new) = match to.kind {
            Kind::Barrier(number) => (number, self.bits(from)),
            _ => {
                let old = self.warp.divergence.barriers[barrier(from)];
                self.set(to, old);
                (barrier(from), each_lane(|lane| if self.has(Clear) { 0 } else { old[lane] }))
            }
        };
        for lane in lanes_of(self.executing) {
            self.warp.divergence.barriers[number][lane] = new[lane];
        }
    }

    pub fn sync_warp(&mut self) {
        let masks = if self.has(All) { [!0; _] } else { self.bits(&self.instruction.operands[0]) };
        self.warp.divergence.wait(self.executing, |lane| Wait::Lanes(masks[lane]));
    }

    /// `Warp::run` returns after this, and goes on when the block's other warps have come as far.
    pub fn sync_block(&mut self) {
        assert!(self.has(Sync), "only a plain barrier is emulated");
        assert!(self.executing == self.warp.divergence.alive, "a part of a warp is at the block's barrier");
    }
}

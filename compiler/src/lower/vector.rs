//! SIMD instructions.
//!
//! A vector is two operands, its lower half first, so that locals, calls, branches and frames need
//! not know of it. An access to memory is a scalar access or two, and an operator.

use super::Lowering;
use crate::ir::{Kind, Operand, Var, Vector};
use gpuwasm_cl::{Op, Type, V128, VectorOp};
use wasmparser::{MemArg, Operator};

macro_rules! define_table_operator {
    (
        plain { $([$($param:ident)*] $result:ident { $($name:ident)* })* }
        laned { $([$($laned_param:ident)*] $laned_result:ident { $($laned:ident)* })* }
        other { $($other:tt)* }
    ) => {
        /// The entry for `operator` in the table of SIMD operators, and its lane if it has one.
        fn table_operator(operator: &Operator) -> Option<(VectorOp, Option<u8>)> {
            match *operator {
                $($(Operator::$name => Some((VectorOp::$name, None)),)*)*
                $($(Operator::$laned { lane } => Some((VectorOp::$laned, Some(lane))),)*)*
                _ => None,
            }
        }
    };
}
gpuwasm_cl::with_vector_operators!(define_table_operator);

impl Lowering<'_> {
    /// Lowers `operator` if it is a SIMD instruction, and says whether it is.
    pub(super) fn vector_instruction(&mut self, operator: &Operator) -> bool {
        use {Op::*, Operator as O, VectorOp::*};
        match *operator {
            O::V128Const { value } => self.push_vector(value.into()),
            O::I8x16Shuffle { lanes } => {
                self.push_vector(u128::from_le_bytes(lanes));
                self.vector(I8x16Shuffle, None, 0);
            }
            O::V128Load { memarg } => self.load_vector(memarg.offset as u32),
            O::V128Store { memarg } => self.store_vector(memarg.offset as u32),
            O::V128Load32Zero { memarg } => self.load_lower(I64Load32U, memarg),
            O::V128Load64Zero { memarg } => self.load_lower(I64Load, memarg),
            O::V128Load8x8S { memarg } => self.load_widened(memarg, I16x8ExtendLowI8x16S),
            O::V128Load8x8U { memarg } => self.load_widened(memarg, I16x8ExtendLowI8x16U),
            O::V128Load16x4S { memarg } => self.load_widened(memarg, I32x4ExtendLowI16x8S),
            O::V128Load16x4U { memarg } => self.load_widened(memarg, I32x4ExtendLowI16x8U),
            O::V128Load32x2S { memarg } => self.load_widened(memarg, I64x2ExtendLowI32x4S),
            O::V128Load32x2U { memarg } => self.load_widened(memarg, I64x2ExtendLowI32x4U),
            O::V128Load8Splat { memarg } => self.load_splat(I32Load8U, memarg, I8x16Splat),
            O::V128Load16Splat { memarg } => self.load_splat(I32Load16U, memarg, I16x8Splat),
            O::V128Load32Splat { memarg } => self.load_splat(I32Load, memarg, I32x4Splat),
            O::V128Load64Splat { memarg } => self.load_splat(I64Load, memarg, I64x2Splat),
            O::V128Load8Lane { memarg, lane } => self.load_lane(I32Load8U, memarg, I8x16ReplaceLane, lane),
            O::V128Load16Lane { memarg, lane } => self.load_lane(I32Load16U, memarg, I16x8ReplaceLane, lane),
            O::V128Load32Lane { memarg, lane } => self.load_lane(I32Load, memarg, I32x4ReplaceLane, lane),
            O::V128Load64Lane { memarg, lane } => self.load_lane(I64Load, memarg, I64x2ReplaceLane, lane),
            O::V128Store8Lane { memarg, lane } => self.store_lane(I8x16ExtractLaneU, lane, I32Store8, memarg),
            O::V128Store16Lane { memarg, lane } => {
                self.store_lane(I16x8ExtractLaneU, lane, I32Store16, memarg)
            }
            O::V128Store32Lane { memarg, lane } => self.store_lane(I32x4ExtractLane, lane, I32Store, memarg),
            O::V128Store64Lane { memarg, lane } => self.store_lane(I64x2ExtractLane, lane, I64Store, memarg),
            _ => return table_operator(operator).map(|(op, lane)| self.vector(op, lane, 0)).is_some(),
        }
        true
    }

    fn push_vector(&mut self, bits: u128) {
        self.push(Operand::Const(Type::I64, bits as u64));
        self.push(Operand::Const(Type::Upper, (bits >> 64) as u64));
    }

    /// Pops a vector whose halves are neighbours: both of a local, or both at home.
    fn pop_vector(&mut self) -> Vec<Var> {
        match self.stack[self.stack.len() - 2..] {
            [Operand::Var(lower), Operand::Var(upper)] if lower.slot + 1 == upper.slot => self.pop_vars(2),
            _ => self.pop_at_home(2),
        }
    }

    /// Applies an operator, and drops `spent` entries from under its operands.
    fn vector(&mut self, op: VectorOp, lane: Option<u8>, spent: usize) {
        lane.into_iter().for_each(|lane| self.push(Operand::Const(Type::I32, lane.into())));
        let (params, result) = op.signature();
        let mut args = Vec::new();
        for &param in params.iter().rev() {
            args.splice(..0, if param == V128 { self.pop_vector() } else { self.pop_vars(1) });
        }
        self.stack.truncate(self.stack.len() - spent);
        let results = self.push_at_home(result.iter().copied());
        self.emit(Kind::Vector(Box::new(Vector { op, args, results })));
    }

    /// The first access checks the whole vector. Where the second's offset saturates, it traps.
    fn load_vector(&mut self, offset: u32) {
        let top = self.stack.len() - 1;
        // The lower half takes the place of an address that is at home.
        let at_home = Operand::Var(self.home(top, Type::I32)) == self.stack[top];
        let address = if at_home { Operand::Var(self.copy_operand(top, top + 1)) } else { self.stack[top] };
        self.pop();
        self.produce(Type::I64, |to| Kind::Load { op: Op::V128Load, to, address, offset });
        self.produce(Type::Upper, |to| Kind::Load {
            op: Op::I64Load,
            to,
            address,
            offset: offset.saturating_add(8),
        });
    }

    fn store_vector(&mut self, offset: u32) {
        let [upper, lower] = [self.pop_var(), self.pop_var()].map(Operand::Var);
        let address = self.pop();
        self.emit(Kind::Store { op: Op::V128Store, address, offset, value: lower });
        self.emit(Kind::Store { op: Op::I64Store, address, offset: offset.saturating_add(8), value: upper });
    }

    fn load_lower(&mut self, load: Op, memarg: MemArg) {
        self.apply(load, memarg.offset as u32);
        self.push(Operand::Const(Type::Upper, 0));
    }

    fn load_widened(&mut self, memarg: MemArg, extend: VectorOp) {
        self.load_lower(Op::I64Load, memarg);
        self.vector(extend, None, 0);
    }

    fn load_splat(&mut self, load: Op, memarg: MemArg, splat: VectorOp) {
        self.apply(load, memarg.offset as u32);
        self.vector(splat, None, 0);
    }

    fn load_lane(&mut self, load: Op, memarg: MemArg, replace: VectorOp, lane: u8) {
        self.push(self.stack[self.stack.len() - 3]);
        self.apply(load, memarg.offset as u32);
        self.vector(replace, Some(lane), 1);
    }

    fn store_lane(&mut self, extract: VectorOp, lane: u8, store: Op, memarg: MemArg) {
        self.vector(extract, Some(lane), 0);
        self.apply(store, memarg.offset as u32);
    }
}

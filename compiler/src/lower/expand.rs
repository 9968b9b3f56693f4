//! Instructions that are lowered as a few plainer ones: typed references and wide arithmetic.
//!
//! An expansion costs no fuel of its own. It keeps what it needs twice in *scratch* locals, which follow the
//! function's. A function is lowered without any, and again if it turns out to need them.

use super::Lowering;
use crate::ValueType;
use crate::ir::{Kind, Operand};
use anyhow::Result;
use gpuwasm_cl::{TrapCode, Type};
use wasmparser::Operator::{self, *};

/// A function has as many of these as it needs, from the first.
pub(super) const SCRATCH: [ValueType; 7] = {
    let (word, wide) = (ValueType::Number(Type::I32), ValueType::Number(Type::I64));
    [word, word, wide, wide, wide, wide, wide]
};
pub(super) const FIRST_WIDE: usize = 2;

/// It ends a lowering that needs this many scratch locals, and has fewer.
#[derive(Debug)]
pub(super) struct NeedsScratch(pub usize);

impl std::fmt::Display for NeedsScratch {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} scratch locals are needed", self.0)
    }
}

impl std::error::Error for NeedsScratch {}

#[derive(Clone, Copy)]
pub(super) struct Scratch(u32);

impl Scratch {
    pub fn get(self) -> Operator<'static> {
        LocalGet { local_index: self.0 }
    }

    pub fn set(self) -> Operator<'static> {
        LocalSet { local_index: self.0 }
    }

    pub fn tee(self) -> Operator<'static> {
        LocalTee { local_index: self.0 }
    }
}

impl Lowering<'_> {
    /// Those from position `first` of [`SCRATCH`].
    pub(super) fn scratch<const COUNT: usize>(&self, first: usize) -> Result<[Scratch; COUNT]> {
        match self.first_scratch + first + COUNT <= self.local_ranges.len() {
            true => Ok(std::array::from_fn(|number| Scratch((self.first_scratch + first + number) as u32))),
            false => Err(NeedsScratch(first + COUNT).into()),
        }
    }

    /// Their addresses and indices are the heap's, in 32 bits.
    pub(super) fn expand<'a>(&mut self, code: impl IntoIterator<Item = Operator<'a>>) -> Result<()> {
        code.into_iter().try_for_each(|operator| self.plain_instruction(operator))
    }

    /// Replaces a scalar that has `above` entries over it by what `code` makes of it.
    pub(super) fn rewrite<'a>(
        &mut self,
        above: usize,
        code: impl IntoIterator<Item = Operator<'a>>,
    ) -> Result<()> {
        if above == 0 {
            return self.expand(code);
        }
        let height = self.stack.len() - 1 - above;
        self.push(self.stack[height]);
        self.expand(code)?;
        self.stack[height] = Operand::Var(self.copy_operand(self.stack.len() - 1, height));
        self.pop();
        Ok(())
    }

    pub(super) fn trap(&mut self, code: TrapCode) {
        self.emit(Kind::Trap(code));
        self.dead = 1;
    }

    /// Leaves the reference on the stack.
    pub(super) fn trap_if_null(&mut self, code: TrapCode) -> Result<()> {
        let [reference] = self.scratch(0)?;
        self.expand([reference.tee()])?;
        let (condition, label) = (self.pop_var(), self.open_label(false));
        self.emit_jump(Kind::BrIf { condition, when: true, label });
        self.trap(code);
        self.close_label(label);
        self.expand([reference.get()])
    }

    pub(super) fn call_ref(&mut self, ty: u32, tail: bool) -> Result<()> {
        self.trap_if_null(TrapCode::NullFunction)?;
        self.call_indirect(ty, self.module.reference_table, tail);
        Ok(())
    }

    pub(super) fn br_on_null(&mut self, relative_depth: u32) -> Result<()> {
        let [reference] = self.scratch(0)?;
        self.expand([reference.tee(), I32Eqz, BrIf { relative_depth }, reference.get()])
    }

    pub(super) fn br_on_non_null(&mut self, relative_depth: u32) -> Result<()> {
        let [reference] = self.scratch(0)?;
        self.expand([reference.tee(), reference.get(), BrIf { relative_depth }, Drop])
    }

    /// `operation` is `i64.add` or `i64.sub`.
    pub(super) fn add_or_sub_128(&mut self, operation: Operator<'static>) -> Result<()> {
        let [a_low, a_high, b_low, b_high, low] = self.scratch(FIRST_WIDE)?;
        let carries = if operation == I64Add { I64LtU } else { I64GtU };
        self.expand([b_high.set(), b_low.set(), a_high.set(), a_low.tee()])?;
        self.expand([
            b_low.get(),
            operation.clone(),
            low.tee(),
            a_high.get(),
            b_high.get(),
            operation.clone(),
        ])?;
        self.expand([low.get(), a_low.get(), carries, I64ExtendI32U, operation])
    }

    /// The upper half is summed from the four products of 32-bit halves.
    pub(super) fn mul_wide(&mut self, is_signed: bool) -> Result<()> {
        let [a, b, middle] = self.scratch(FIRST_WIDE)?;
        let (lower, upper) = ([I64Const { value: 0xffff_ffff }, I64And], [I64Const { value: 32 }, I64ShrU]);
        let product = |of_a: &[Operator<'static>], of_b: &[Operator<'static>]| {
            [&[a.get()], of_a, &[b.get()], of_b, &[I64Mul]].concat()
        };
        self.expand([b.set(), a.tee(), b.get(), I64Mul])?;
        self.expand(
            [&product(&lower, &lower)[..], &upper, &product(&upper, &lower), &[I64Add, middle.tee()]]
                .concat(),
        )?;
        self.expand([&lower[..], &product(&lower, &upper), &[I64Add], &upper].concat())?;
        self.expand([&[middle.get()][..], &upper, &[I64Add], &product(&upper, &upper), &[I64Add]].concat())?;
        // A negative factor counted 2^64 too much.
        for (factor, other) in [(a, b), (b, a)].into_iter().filter(|_| is_signed) {
            self.expand([factor.get(), I64Const { value: 63 }, I64ShrS, other.get(), I64And, I64Sub])?;
        }
        Ok(())
    }
}

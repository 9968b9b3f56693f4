//! Turns the addresses of several memories, and 64-bit addresses and indices, into the device's 32 bits.
//!
//! One that is out of bounds becomes `u32::MAX`, at which the instruction then traps as usual. So nothing here branches.

use super::Lowering;
use super::expand::FIRST_WIDE;
use crate::module::{HEAP, HIDDEN_HEAP, Memory, Placement, Quantity, memarg_of};
use anyhow::Result;
use gpuwasm_cl::abi::PAGE_BYTES;
use wasmparser::Operator::{self, *};
use wasmparser::{MemArg, MemArgTarget};

const OUT_OF_BOUNDS: Operator<'static> = I32Const { value: -1 };

impl Lowering<'_> {
    /// Lowers an instruction of a module that has such memories or tables.
    pub(super) fn translated_instruction(&mut self, mut operator: Operator) -> Result<()> {
        if let Some((memarg, has_value)) = memarg_of(&mut operator) {
            self.translate_access(memarg, if has_value { self.top_slots() } else { 0 })?;
        }
        let is_64 = |table: u32| self.module.tables[table as usize].limits.is_64;
        // For each operand from the top, whether it has 64 bits, and then the same for the result.
        let (operands, has_wide_result) = match operator {
            MemorySize { mem: HEAP }
            | MemoryGrow { mem: HEAP | HIDDEN_HEAP }
            | MemoryFill { mem: HEAP }
            | MemoryCopy { dst_mem: HEAP, .. } => return self.plain_instruction(operator),
            MemorySize { mem } | MemoryGrow { mem } => return self.size_or_grow(self.memory(mem), operator),
            MemoryFill { mem } => return self.on_range(operator, self.memory(mem), None),
            MemoryCopy { dst_mem, src_mem } => {
                return self.on_range(operator, self.memory(dst_mem), Some(self.memory(src_mem)));
            }
            MemoryInit { mem, .. } => return self.on_range(operator, self.memory(mem), None),
            CallIndirect { table_index: table, .. }
            | ReturnCallIndirect { table_index: table, .. }
            | TableGet { table } => ([is_64(table), false, false], false),
            TableSet { table } => ([false, is_64(table), false], false),
            TableSize { table } => ([false; 3], is_64(table)),
            TableGrow { table } => ([is_64(table), false, false], is_64(table)),
            TableFill { table } => ([is_64(table), false, is_64(table)], false),
            TableCopy { dst_table: to, src_table: from } => {
                ([is_64(to) && is_64(from), is_64(from), is_64(to)], false)
            }
            TableInit { table, .. } => ([false, false, is_64(table)], false),
            _ => ([false; 3], false),
        };
        operands.into_iter().enumerate().try_for_each(|(above, is_wide)| self.narrow(above, is_wide))?;
        self.plain_instruction(operator)?;
        self.expand(has_wide_result.then_some(I64ExtendI32S))
    }

    fn memory(&self, index: u32) -> Memory {
        self.module.memories[index as usize]
    }

    /// Takes an operand to 32 bits, if it has 64. One that does not fit becomes the greatest.
    fn narrow(&mut self, above: usize, is_wide: bool) -> Result<()> {
        if !is_wide {
            return Ok(());
        }
        let ([wide], most) = (self.scratch(FIRST_WIDE)?, I64Const { value: u32::MAX.into() });
        self.rewrite(above, [wide.tee(), I32WrapI64, OUT_OF_BOUNDS, wide.get(), most, I64LeU, Select])
    }

    /// Adds `base` to an address, unless the bytes that `extent` counts from there, in 64 bits, go beyond `size`.
    fn check(
        &mut self,
        above: usize,
        extent: &[Operator<'static>],
        base: Quantity,
        size: Quantity,
    ) -> Result<()> {
        let [address] = self.scratch(0)?;
        let choices = [address.tee(), base.get(), I32Add, OUT_OF_BOUNDS, address.get(), I64ExtendI32U];
        self.rewrite(above, [&choices, extent, &[I64Add, size.get(), I64ExtendI32U, I64LeU, Select]].concat())
    }

    fn translate_access(&mut self, memarg: &mut MemArg, above: usize) -> Result<()> {
        let MemArgTarget::Memory(index) = memarg.target else { return Ok(()) };
        if index == HEAP {
            return Ok(());
        }
        let Memory { limits, placement } = self.memory(index);
        self.narrow(above, limits.is_64)?;
        memarg.offset = memarg.offset.min(u32::MAX.into());
        match placement {
            None => {}
            Some(Placement { base: Quantity::Fixed(base), is_last: true, .. }) => {
                memarg.offset = (memarg.offset + u64::from(base)).min(u32::MAX.into());
            }
            Some(Placement { base, size, .. }) => {
                let extent = I64Const { value: memarg.offset as i64 + (1 << memarg.max_align) };
                self.check(above, &[extent], base, size)?;
            }
        }
        Ok(())
    }

    fn size_or_grow(&mut self, Memory { limits, placement }: Memory, operator: Operator) -> Result<()> {
        let grows = matches!(operator, MemoryGrow { .. });
        self.narrow(0, grows && limits.is_64)?;
        match placement {
            None => self.plain_instruction(operator)?,
            Some(Placement { grow, .. }) if grows => self.call_direct(grow, false),
            Some(Placement { size, .. }) => {
                self.expand([size.get(), I32Const { value: PAGE_BYTES.ilog2() as i32 }, I32ShrU])?
            }
        }
        self.expand(limits.is_64.then_some(I64ExtendI32S))
    }

    /// For an instruction whose operands are a destination, a source or a value, and a length.
    fn on_range(&mut self, operator: Operator, to: Memory, from: Option<Memory>) -> Result<()> {
        let has_wide_length =
            !matches!(operator, MemoryInit { .. }) && from.is_none_or(|from| from.limits.is_64);
        self.narrow(0, has_wide_length && to.limits.is_64)?;
        for (above, memory) in [(2, Some(to)), (1, from)] {
            let Some(Memory { limits, placement }) = memory else { continue };
            self.narrow(above, limits.is_64)?;
            match placement {
                None => {}
                // The device checks its end, so the sum must only not wrap.
                Some(Placement { base: fixed @ Quantity::Fixed(base), is_last: true, .. }) => {
                    let ([address], most) = (self.scratch(0)?, I32Const { value: !base as i32 });
                    self.rewrite(
                        above,
                        [
                            address.tee(),
                            fixed.get(),
                            I32Add,
                            OUT_OF_BOUNDS,
                            address.get(),
                            most,
                            I32LeU,
                            Select,
                        ],
                    )?;
                }
                Some(Placement { base, size, .. }) => {
                    let [length] = self.scratch(1)?;
                    self.expand([length.tee()])?;
                    self.check(above, &[length.get(), I64ExtendI32U], base, size)?;
                }
            }
        }
        self.plain_instruction(operator)
    }
}

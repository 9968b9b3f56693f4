//! Logic, shifts and other operations on bits.

use super::{Step, each_lane, mask_where};
use crate::code::Kind;
use crate::code::Modifier::*;

/// Any function of three bits: bit `4a + 2b + c` of the table is its value.
#[inline(always)]
fn look_up(table: u32, a: u32, b: u32, c: u32) -> u32 {
    let entry = |index: u32| (table >> index & 1).wrapping_neg();
    let choose = |condition: u32, one: u32, zero: u32| condition & one | !condition & zero;
    let by_b_and_c = |first| {
        choose(b, choose(c, entry(first + 3), entry(first + 2)), choose(c, entry(first + 1), entry(first)))
    };
    choose(a, by_b_and_c(4), by_b_and_c(0))
}

impl Step<'_, '_> {
    /// A predicate ahead of the destination is told whether the result is not zero.
    pub fn logic(&mut self) {
        let operands = &self.instruction.operands[..];
        let (is_nonzero, rest) = operands.split_at(matches!(operands[0].kind, Kind::Predicate(_)).into());
        let [to, a, b, c, table, further] = rest else { panic!("it has six operands") };
        let (a, b, c, table) = (self.integer(a), self.integer(b), self.integer(c), self.scalar(table));
        let results = each_lane(|lane| look_up(table, a[lane], b[lane], c[lane]));
        self.set(to, results);
        if let [is_nonzero] = is_nonzero {
            assert!(!self.has(And), "joining by AND is not emulated");
            self.set_predicate(is_nonzero, mask_where(|lane| results[lane] != 0) | self.predicate(further));
        }
    }

    pub fn predicate_logic(&mut self) {
        let [first, second, a, b, c, first_table, second_table] = self.operands();
        let [a, b, c] = [a, b, c].map(|operand| self.predicate(operand));
        self.set_predicate(first, look_up(self.scalar(first_table), a, b, c));
        self.set_predicate(second, look_up(self.scalar(second_table), a, b, c));
    }

    /// Shifts the 64 bits of `high` and `low`, and gives one half.
    pub fn funnel_shift(&mut self) {
        let [to, low, counts, high] = self.operands();
        let (low, counts, high) = (self.bits(low), self.bits(counts), self.bits(high));
        let most = if self.instruction.has_any([U64, S64]) { 64 } else { 32 };
        let counts = if self.has(Wrap) {
            counts.map(|count| count & (most - 1))
        } else {
            counts.map(|count| count.min(most))
        };
        let value = |lane: usize| u64::from(high[lane]) << 32 | u64::from(low[lane]);
        let shifted = if self.has(Left) {
            each_lane(|lane| value(lane).unbounded_shl(counts[lane]))
        } else if self.instruction.has_any([S32, S64]) {
            each_lane(|lane| (value(lane) as i64).unbounded_shr(counts[lane]) as u64)
        } else {
            each_lane(|lane| value(lane).unbounded_shr(counts[lane]))
        };
        let dropped = if self.has(High) { 32 } else { 0 };
        self.set(to, shifted.map(|value| (value >> dropped) as u32));
    }

    /// Each nibble of the selector picks one of eight bytes, or with its top bit that byte's sign.
    pub fn permute_bytes(&mut self) {
        let [to, low, selectors, high] = self.operands();
        let (low, selectors, high) = (self.bits(low), self.bits(selectors), self.bits(high));
        let permuted = |lane: usize| {
            let bytes = (u64::from(high[lane]) << 32 | u64::from(low[lane])).to_le_bytes();
            u32::from_le_bytes([0, 4, 8, 12].map(|shift| {
                let selector = selectors[lane] as usize >> shift;
                let byte = bytes[selector & 7];
                if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
            }))
        };
        self.set(to, each_lane(permuted));
    }

    pub fn find_leading_one(&mut self) {
        assert!(self.has(U32), "the signed form is not emulated");
        let from_top = self.has(ShiftAmount);
        self.unary(|value| match value {
            0 => !0,
            _ if from_top => value.leading_zeros(),
            _ => value.ilog2(),
        });
    }

    pub fn bit_mask(&mut self) {
        assert!(!self.has(Wrap), "the wrapping form is not emulated");
        let [to, starts, widths] = self.operands();
        let (starts, widths) = (self.integer(starts), self.integer(widths));
        self.set(to, each_lane(|lane| (!u32::MAX.unbounded_shl(widths[lane])).unbounded_shl(starts[lane])));
    }

    /// Extends the lowest bits, with their sign unless it is `.U32`.
    pub fn extend(&mut self) {
        assert!(!self.has(Wrap), "the wrapping form is not emulated");
        let [to, values, widths] = self.operands();
        let (values, widths, is_unsigned) = (self.integer(values), self.integer(widths), self.has(U32));
        let extended = |lane: usize| {
            let unused = 32 - widths[lane].min(32);
            let top = values[lane].unbounded_shl(unused);
            if is_unsigned { top.unbounded_shr(unused) } else { (top as i32).unbounded_shr(unused) as u32 }
        };
        self.set(to, each_lane(extended));
    }
}

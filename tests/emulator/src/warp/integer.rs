//! Integer arithmetic. Wider numbers are made of 32-bit steps, which pass carries in predicates.

use super::operands::SIGN;
use super::{Lanes, Mask, Step, contains, each_lane, mask_where};
use crate::code::Modifier::*;
use crate::code::{Opcode, Operand};

/// A term of a sum that gives a carry. `-x` is `!x + 1`, so negating 0 carries too.
#[inline]
fn term(operand: &Operand, bits: Lanes<u32>) -> Lanes<u64> {
    let flipped = if operand.negated || operand.inverted { !0 } else { 0 };
    bits.map(|bits| u64::from(bits ^ flipped) + u64::from(operand.negated))
}

fn bit(mask: Mask, lane: usize) -> u64 {
    contains(mask, lane).into()
}

impl Step<'_, '_> {
    /// The carry that `.X` takes from the source at this position.
    fn carry_in(&self, sources: &[Operand], position: usize) -> Mask {
        if self.has(WithCarry) { self.predicate(&sources[position]) } else { 0 }
    }

    /// Flipping the sign bit lets signed numbers be compared as unsigned ones.
    fn order_bias(&self) -> u32 {
        if self.has(U32) { 0 } else { SIGN }
    }

    pub fn add(&mut self) {
        let [to, a, b] = self.operands();
        let (a, b) = (self.integer(a), self.integer(b));
        self.set(to, each_lane(|lane| a[lane].wrapping_add(b[lane])));
    }

    pub fn add_three(&mut self) {
        let (carries, sources) = self.instruction.carries_and_sources();
        let [a, b, c] = [0, 1, 2].map(|position| term(&sources[position], self.bits(&sources[position])));
        let (first, second) = (self.carry_in(sources, 3), self.carry_in(sources, 4));
        let sums = each_lane(|lane| a[lane] + b[lane] + c[lane] + bit(first, lane) + bit(second, lane));
        self.set(&self.instruction.operands[0], sums.map(|sum| sum as u32));
        // Three terms can carry twice.
        let carried = |lane: usize| (sums[lane] >> 32) as u32;
        match carries {
            [] => {}
            [once] => self.set_predicate(once, mask_where(|lane| carried(lane) == 1)),
            [once, twice, ..] => {
                self.set_predicate(once, mask_where(|lane| carried(lane) >= 1));
                self.set_predicate(twice, mask_where(|lane| carried(lane) >= 2));
            }
        }
    }

    /// `a * b + c`. With `.WIDE` and `.HI`, the product and `c` have 64 bits.
    pub fn multiply_add(&mut self) {
        let (to, (carries, sources)) =
            (&self.instruction.operands[0], self.instruction.carries_and_sources());
        let (a, b, carry) = (self.integer(&sources[0]), self.integer(&sources[1]), self.carry_in(sources, 3));
        if !self.instruction.has_any([Wide, High]) {
            let c = self.integer(&sources[2]);
            let sum = |lane: usize| a[lane].wrapping_mul(b[lane]).wrapping_add(c[lane]);
            return self.set(to, each_lane(|lane| sum(lane).wrapping_add(bit(carry, lane) as u32)));
        }
        let products = match self.has(U32) {
            true => each_lane(|lane| u64::from(a[lane]) * u64::from(b[lane])),
            false => each_lane(|lane| (i64::from(a[lane] as i32) * i64::from(b[lane] as i32)) as u64),
        };
        let (c, Operand { negated, inverted, .. }) = (self.bits64(&sources[2]), &sources[2]);
        let flipped = if *negated || *inverted { !0 } else { 0 };
        let sum = |lane: usize| {
            u128::from(products[lane])
                + u128::from(c[lane] ^ flipped)
                + u128::from(u64::from(*negated) + bit(carry, lane))
        };
        if self.has(Wide) {
            self.set64(to, each_lane(|lane| sum(lane) as u64));
        } else {
            self.set(to, each_lane(|lane| (sum(lane) >> 32) as u32));
        }
        if let [carry_out] = carries {
            self.set_predicate(carry_out, mask_where(|lane| sum(lane) >> 64 != 0));
        }
    }

    /// `(a << shift) + b`. `.HI` takes the upper word of a 64-bit `a`, whose upper half is a further source.
    pub fn shift_add(&mut self) {
        let (carries, sources) = self.instruction.carries_and_sources();
        let (low, has_upper_half) = (self.bits(&sources[0]), self.has(High) && !self.has(SignExtend));
        let high =
            if has_upper_half { self.bits(&sources[2]) } else { low.map(|low| (low as i32 >> 31) as u32) };
        let shift_at = 2 + usize::from(has_upper_half);
        let (shift, carry) = (self.scalar(&sources[shift_at]), self.carry_in(sources, shift_at + 1));
        let dropped = if self.has(High) { 32 } else { 0 };
        let shifted = each_lane(|lane| {
            ((u64::from(high[lane]) << 32 | u64::from(low[lane])) << shift >> dropped) as u32
        });
        let (a, b) = (term(&sources[0], shifted), term(&sources[1], self.bits(&sources[1])));
        let sums = each_lane(|lane| a[lane] + b[lane] + bit(carry, lane));
        self.set(&self.instruction.operands[0], sums.map(|sum| sum as u32));
        if let [carry_out] = carries {
            self.set_predicate(carry_out, mask_where(|lane| sums[lane] >> 32 != 0));
        }
    }

    /// The last operand holds for the minimum, and fails for the maximum.
    pub fn min_max(&mut self) {
        let [to, sources @ .., is_min] = &self.instruction.operands[..] else { panic!("it has operands") };
        let [a, b, c] = [0, 1, sources.len() - 1].map(|position| self.integer(&sources[position]));
        let (is_min, bias) = (self.predicate(is_min), self.order_bias());
        let adds = self.instruction.opcode == Some(Opcode::AddMinMax);
        let results = each_lane(|lane| {
            let pick = |x: u32, y: u32| if (x ^ bias < y ^ bias) == contains(is_min, lane) { x } else { y };
            pick(if adds { a[lane].wrapping_add(b[lane]) } else { pick(a[lane], b[lane]) }, c[lane])
        });
        self.set(
            to,
            if self.has(NotNegative) { results.map(|value| (value as i32).max(0) as u32) } else { results },
        );
    }

    /// `.EX` compares upper halves. Where they are equal, the outcome is that of the lower halves.
    pub fn compare(&mut self) {
        let (instruction, bias) = (self.instruction, self.order_bias());
        let (a, b) = (self.integer(&instruction.operands[2]), self.integer(&instruction.operands[3]));
        let less = mask_where(|lane| a[lane] ^ bias < b[lane] ^ bias);
        let equal = mask_where(|lane| a[lane] == b[lane]);
        let all_if = |holds| if holds { !0 } else { 0 };
        let if_equal = match self.has(Extended) {
            true => self.predicate(&instruction.operands[5]),
            false => all_if(instruction.has_any([Equal, LessOrEqual, GreaterOrEqual])),
        };
        let if_less = all_if(instruction.has_any([Less, LessOrEqual, NotEqual]));
        let if_greater = all_if(instruction.has_any([Greater, GreaterOrEqual, NotEqual]));
        self.set_comparison(less & if_less | equal & if_equal | !less & !equal & if_greater);
    }
}

//! Integer operations on the halves or the bytes of a register.

use super::{Step, contains, each_lane};
use crate::code::Modifier::*;
use crate::code::Opcode;

/// Part `index` of a word, whose parts have this many bits.
fn part(word: u32, index: u32, bits: u32, is_signed: bool) -> i32 {
    let at_top = word << (32 - bits * (index + 1));
    if is_signed { at_top as i32 >> (32 - bits) } else { (at_top >> (32 - bits)) as i32 }
}

impl Step<'_, '_> {
    pub fn is_on_pairs(&self) -> bool {
        self.instruction.has_any([U16Pair, S16Pair])
    }

    /// A minimum or a maximum, perhaps of a sum, of each half by itself.
    pub fn on_pairs(&mut self) {
        let (opcode, operands) = (self.instruction.opcode, &self.instruction.operands[..]);
        let [to, sources @ .., is_min] = operands else { panic!("it has operands") };
        let [a, b, c] = [0, 1, sources.len() - 1].map(|position| self.integer(&sources[position]));
        let (is_min, is_signed) = (self.predicate(is_min), self.has(S16Pair));
        let least = if self.has(NotNegative) { 0 } else { i32::MIN };
        let half = |lane: usize, index| {
            let [a, b, c] = [a[lane], b[lane], c[lane]].map(|word| part(word, index, 16, is_signed));
            let pick = |x: i32, y: i32| if contains(is_min, lane) { x.min(y) } else { x.max(y) };
            let first = match opcode {
                Some(Opcode::AddMinMax) => part((a + b) as u32, 0, 16, is_signed),
                _ => pick(a, b),
            };
            u32::from(pick(first, c).max(least) as u16)
        };
        self.set(to, each_lane(|lane| half(lane, 1) << 16 | half(lane, 0)));
    }

    /// `c`, plus the products of the bytes or halves of `a` with bytes of `b`. The last two modifiers are their types.
    pub fn dot_product(&mut self) {
        let [to, a, b, c] = self.operands();
        let (a, b, c) = (self.bits(a), self.bits(b), self.integer(c));
        let mnemonic =
            self.instruction.text.split(' ').find(|word| word.starts_with("IDP")).unwrap_or_default();
        let mut are_signed = mnemonic.rsplit('.').map(|ty| ty.starts_with('S'));
        let (b_is_signed, a_is_signed) = (are_signed.next() == Some(true), are_signed.next() == Some(true));
        let (count, first_byte) =
            if self.has(FourBytes) { (4, 0) } else { (2, 2 * u32::from(self.has(High))) };
        let product = |lane: usize, index| {
            part(a[lane], index, 32 / count, a_is_signed) * part(b[lane], first_byte + index, 8, b_is_signed)
        };
        let sum = |lane| (0..count).map(|index| product(lane, index)).fold(c[lane], u32::wrapping_add_signed);
        self.set(to, each_lane(sum));
    }
}

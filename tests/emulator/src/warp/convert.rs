//! Conversions between integers and floats of both widths.

use super::{Lanes, Step};
use crate::code::Modifier::*;
use crate::code::Operand;
use rustc_apfloat::ieee::{Double, Single};
use rustc_apfloat::{Float, Round};

impl Step<'_, '_> {
    fn has_wide_integer(&self) -> bool {
        assert!(!self.instruction.has_any([U8, S8, U16, S16]), "narrow integers are not emulated");
        self.instruction.has_any([U64, S64])
    }

    /// A float of either width, which a double holds exactly.
    fn any_float(&self, operand: &Operand) -> Lanes<f64> {
        if self.has(F64) { self.double(operand) } else { self.float(operand).map(f64::from) }
    }

    fn whole_numbers(&self, operand: &Operand) -> Lanes<f64> {
        self.any_float(operand).map(match self.rounding() {
            Round::TowardNegative => f64::floor,
            Round::TowardPositive => f64::ceil,
            Round::TowardZero => f64::trunc,
            _ => f64::round_ties_even,
        })
    }

    pub fn integer_to_float(&mut self) {
        let [to, from] = self.operands();
        let values = match (self.has_wide_integer(), self.instruction.has_any([U32, U64])) {
            (true, true) => self.bits64(from).map(i128::from),
            (true, false) => self.bits64(from).map(|bits| (bits as i64).into()),
            (false, true) => self.bits(from).map(i128::from),
            (false, false) => self.bits(from).map(|bits| (bits as i32).into()),
        };
        let round = self.rounding();
        if self.has(F64) {
            self.set64(to, values.map(|value| Double::from_i128_r(value, round).value.to_bits() as u64));
        } else {
            self.set(to, values.map(|value| Single::from_i128_r(value, round).value.to_bits() as u32));
        }
    }

    /// It saturates, as `as` does. A NaN gives 0 from `f32` to 32 bits, and else only the top bit.
    pub fn float_to_integer(&mut self) {
        let [to, from] = self.operands();
        let (values, is_unsigned) = (self.whole_numbers(from), self.instruction.has_any([U32, U64]));
        if self.has_wide_integer() {
            let convert = |value: f64| if is_unsigned { value as u64 } else { value as i64 as u64 };
            self.set64(to, values.map(|value| if value.is_nan() { 1 << 63 } else { convert(value) }));
        } else {
            let convert = |value: f64| if is_unsigned { value as u32 } else { value as i32 as u32 };
            let of_nan = if self.has(F64) { 1 << 31 } else { 0 };
            self.set(to, values.map(|value| if value.is_nan() { of_nan } else { convert(value) }));
        }
    }

    pub fn float_to_float(&mut self) {
        assert!(self.rounding() == Round::NearestTiesToEven, "this rounding is not emulated");
        let [to, from] = self.operands();
        let values = self.any_float(from);
        if self.has(F64) {
            self.set_float(to, values.map(|value| value as f32));
        } else {
            self.set_double(to, values);
        }
    }

    pub fn round_float(&mut self) {
        let [to, from] = self.operands();
        let values = self.whole_numbers(from);
        if self.has(F64) {
            self.set_double(to, values);
        } else {
            self.set_float(to, values.map(|value| value as f32));
        }
    }
}

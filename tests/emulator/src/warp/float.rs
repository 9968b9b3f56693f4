//! Floating-point arithmetic and comparisons.

use super::operands::{SIGN, flush_to_zero};
use super::{Lanes, Mask, Step, contains, each_lane, mask_where};
use crate::code::Modifier::*;
use crate::code::Opcode::{DoubleAdd, DoubleMultiply, FloatAdd, FloatMultiply};
use rustc_apfloat::ieee::{Double, Single};
use rustc_apfloat::{Float, Round};

impl Step<'_, '_> {
    pub fn rounding(&self) -> Round {
        let directed = [
            (RoundDown, Round::TowardNegative),
            (RoundUp, Round::TowardPositive),
            (RoundToZero, Round::TowardZero),
        ];
        let found = directed.into_iter().find(|&(modifier, _)| self.has(modifier));
        found.map_or(Round::NearestTiesToEven, |(_, round)| round)
    }

    /// The instruction's operation in software, since Rust's own floats only round to nearest.
    fn rounded<F: Float>(&self, sources: [u64; 3]) -> u64 {
        let [a, b, c] = sources.map(|bits| F::from_bits(bits.into()));
        let result = match self.instruction.opcode {
            Some(FloatAdd | DoubleAdd) => a.add_r(b, self.rounding()),
            Some(FloatMultiply | DoubleMultiply) => a.mul_r(b, self.rounding()),
            _ => a.mul_add_r(b, c, self.rounding()),
        };
        result.value.to_bits() as u64
    }

    pub fn float_arithmetic(&mut self) {
        let operands = &self.instruction.operands;
        let [a, b, c] = [1, 2, operands.len() - 1].map(|position| self.float(&operands[position]));
        let results = match self.instruction.opcode {
            _ if self.rounding() != Round::NearestTiesToEven => each_lane(|lane| {
                let sources = [a[lane], b[lane], c[lane]].map(|value| value.to_bits().into());
                f32::from_bits(self.rounded::<Single>(sources) as u32)
            }),
            Some(FloatAdd) => each_lane(|lane| a[lane] + b[lane]),
            Some(FloatMultiply) => each_lane(|lane| a[lane] * b[lane]),
            _ => each_lane(|lane| a[lane].mul_add(b[lane], c[lane])),
        };
        self.set_float(&operands[0], results);
    }

    pub fn double_arithmetic(&mut self) {
        let operands = &self.instruction.operands;
        let [a, b, c] = [1, 2, operands.len() - 1].map(|position| self.double(&operands[position]));
        let results = match self.instruction.opcode {
            _ if self.rounding() != Round::NearestTiesToEven => each_lane(|lane| {
                f64::from_bits(self.rounded::<Double>([a[lane], b[lane], c[lane]].map(f64::to_bits)))
            }),
            Some(DoubleAdd) => each_lane(|lane| a[lane] + b[lane]),
            Some(DoubleMultiply) => each_lane(|lane| a[lane] * b[lane]),
            _ => each_lane(|lane| a[lane].mul_add(b[lane], c[lane])),
        };
        self.set_double(&operands[0], results);
    }

    /// The last operand holds for the minimum. -0 is less than +0, and a NaN loses unless it is `.NAN`.
    pub fn float_min_max(&mut self) {
        let [to, a, b, is_min] = self.operands();
        let (a, b, is_min, keeps_nan) = (self.float(a), self.float(b), self.predicate(is_min), self.has(Nan));
        let chosen = |lane: usize| match (a[lane], b[lane]) {
            (a, b) if a.is_nan() || b.is_nan() => {
                if a.is_nan() == keeps_nan {
                    a
                } else {
                    b
                }
            }
            (a, b) if a.total_cmp(&b).is_lt() == contains(is_min, lane) => a,
            (_, b) => b,
        };
        self.set_float(to, each_lane(chosen));
    }

    fn comparison<T: PartialOrd>(&self, a: Lanes<T>, b: Lanes<T>) -> Mask {
        let instruction = self.instruction;
        assert!(!instruction.has_any([Min, Max]), "this comparison is not emulated");
        let less = mask_where(|lane| a[lane] < b[lane]);
        let equal = mask_where(|lane| a[lane] == b[lane]);
        let greater = mask_where(|lane| a[lane] > b[lane]);
        let relations = [
            (less, [Less, LessOrEqual, NotEqual, LessOrNan, LessOrEqualOrNan, NotEqualOrNan, Number]),
            (
                equal,
                [
                    Equal,
                    LessOrEqual,
                    GreaterOrEqual,
                    EqualOrNan,
                    LessOrEqualOrNan,
                    GreaterOrEqualOrNan,
                    Number,
                ],
            ),
            (
                greater,
                [Greater, GreaterOrEqual, NotEqual, GreaterOrNan, GreaterOrEqualOrNan, NotEqualOrNan, Number],
            ),
            (
                !(less | equal | greater),
                [
                    LessOrNan,
                    EqualOrNan,
                    LessOrEqualOrNan,
                    GreaterOrNan,
                    NotEqualOrNan,
                    GreaterOrEqualOrNan,
                    Nan,
                ],
            ),
        ];
        let accepted = relations.into_iter().filter(|&(_, modifiers)| instruction.has_any(modifiers));
        accepted.fold(0, |outcome, (lanes, _)| outcome | lanes)
    }

    pub fn float_compare(&mut self) {
        let [_, _, a, b, _] = self.operands();
        self.set_comparison(self.comparison(self.float(a), self.float(b)));
    }

    /// With `.MIN` or `.MAX`, the first predicate says whether `a` is the one, and the second whether both are NaN.
    pub fn double_compare(&mut self) {
        let [is_first, are_nan, a, b, further] = self.operands();
        let (a, b) = (self.double(a), self.double(b));
        if !self.instruction.has_any([Min, Max]) {
            return self.set_comparison(self.comparison(a, b));
        }
        let (is_min, further) = (self.has(Min), self.predicate(further));
        let wins = |a: f64, b: f64| !a.is_nan() && (b.is_nan() || a.total_cmp(&b).is_lt() == is_min);
        self.set_predicate(is_first, self.joined(mask_where(|lane| wins(a[lane], b[lane])), further));
        self.set_predicate(
            are_nan,
            self.joined(mask_where(|lane| a[lane].is_nan() && b[lane].is_nan()), further),
        );
    }

    pub fn float_compare_to_register(&mut self) {
        let [to, a, b, further] = self.operands();
        let outcome = self.joined(self.comparison(self.float(a), self.float(b)), self.predicate(further));
        let truth = if self.has(AsFloat) { 1_f32.to_bits() } else { !0 };
        self.set(to, each_lane(|lane| if contains(outcome, lane) { truth } else { 0 }));
    }

    /// Whether `a / b` is too near the ends of the range for the quick sequence of instructions.
    pub fn check_division(&mut self) {
        let [is_risky, a, b] = self.operands();
        let [a, b] = [a, b].map(|operand| self.bits(operand).map(|bits| (bits >> 23 & 255) as i32 - 127));
        let is_safe =
            |a, b| (-102..128).contains(&a) && (-125..125).contains(&b) && (-124..127).contains(&(a - b));
        self.set_predicate(is_risky, mask_where(|lane| !is_safe(a[lane], b[lane])));
    }

    /// A GPU's last bits may differ from these. Compiled code only refines them, to an exact result.
    pub fn approximate(&mut self) {
        let [to, from] = self.operands();
        let function: fn(f64) -> f64 = match () {
            _ if self.instruction.has_any([Reciprocal, DoubleReciprocal]) => f64::recip,
            _ if self.instruction.has_any([ReciprocalRoot, DoubleReciprocalRoot]) => |x| x.sqrt().recip(),
            _ => panic!("this function is not emulated"),
        };
        let sources = self.float_bits(from);
        if self.instruction.has_any([DoubleReciprocal, DoubleReciprocalRoot]) {
            // Source and result are the upper halves of doubles.
            let flush = |upper: u32| if upper & 0x7ff0_0000 == 0 { upper & SIGN } else { upper };
            let result = |upper| function(f64::from_bits(u64::from(flush(upper)) << 32)).to_bits() >> 32;
            self.set(to, sources.map(|upper| flush(result(upper) as u32)));
        } else {
            let result = |bits| function(f32::from_bits(flush_to_zero(bits)).into()) as f32;
            self.set_float(to, sources.map(|bits| f32::from_bits(flush_to_zero(result(bits).to_bits()))));
        }
    }
}

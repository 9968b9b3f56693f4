//! Instructions through which the lanes of a warp see one another's values.

use super::{Step, contains, lanes_of};
use crate::code::Modifier::*;

impl Step<'_, '_> {
    /// The operands are `[ballot,] verdict, condition`. Without `.ALL` or `.ANY` the verdict is whether all agree.
    pub fn vote(&mut self) {
        let [ballot @ .., verdict, condition] = &self.instruction.operands[..] else {
            panic!("it has operands")
        };
        let votes = self.predicate(condition) & self.executing;
        if let [ballot] = ballot {
            self.set(ballot, [votes; _]);
        }
        let holds = match () {
            _ if self.has(All) => votes == self.executing,
            _ if self.has(Any) => votes != 0,
            _ => votes == self.executing || votes == 0,
        };
        self.set_predicate(verdict, if holds { !0 } else { 0 });
    }

    /// As PTX's `shfl`. `bounds` has the last lane of a segment, and above it the mask that selects the segment.
    pub fn shuffle(&mut self) {
        let [is_in_range, to, values, distances, bounds] = self.operands();
        let (values, distances, bounds) = (self.bits(values), self.bits(distances), self.bits(bounds));
        let (mut results, mut in_range) = (values, 0);
        for lane in lanes_of(self.executing) {
            let [own, distance, segment, last] =
                [lane as u32, distances[lane], bounds[lane] >> 8, bounds[lane]]
                    .map(|value| value as i32 & 31);
            let source = match () {
                _ if self.has(Up) => own - distance,
                _ if self.has(Down) => own + distance,
                _ if self.has(Butterfly) => own ^ distance,
                _ => own & segment | distance & !segment,
            };
            let limit = own & segment | last & !segment;
            if if self.has(Up) { source >= limit } else { source <= limit } {
                assert!(
                    contains(self.executing, source as usize),
                    "a shuffle from a lane that takes no part"
                );
                results[lane] = values[source as usize];
                in_range |= 1 << lane;
            }
        }
        self.set(to, results);
        self.set_predicate(is_in_range, in_range);
    }

    pub fn reduce(&mut self) {
        let [to, values] = self.operands();
        let values = self.bits(values);
        let values = lanes_of(self.executing).map(|lane| u64::from(values[lane]));
        let result = values.reduce(|a, b| self.combine(a, b)).expect("a lane executes it");
        self.set(to, [result as u32; _]);
    }

    /// What a reduction or an atomic makes of two values. With no modifier it is AND.
    pub fn combine(&self, a: u64, b: u64) -> u64 {
        assert!(!self.instruction.has_any([F32, F64]), "atomics on floats are not emulated");
        let is_less = match () {
            _ if self.has(S64) => (a as i64) < b as i64,
            _ if self.has(S32) => (a as i32) < b as i32,
            _ => a < b,
        };
        match () {
            _ if self.instruction.has_any([Min, Max]) => {
                if is_less == self.has(Min) {
                    a
                } else {
                    b
                }
            }
            _ if self.has(Sum) => a.wrapping_add(b),
            _ if self.has(Or) => a | b,
            _ if self.has(Xor) => a ^ b,
            _ if self.has(Exchange) => b,
            _ => a & b,
        }
    }
}

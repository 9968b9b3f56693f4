//! Moves between registers, predicates and special registers.

use super::{Lanes, Step, contains, each_lane, mask_where};
use crate::code::{Kind, Modifier, Operand};
use crate::settings::SETTINGS;

/// The predicates that `PR` stands for: all but `PT`.
const PACKED_PREDICATES: usize = 7;

impl Step<'_, '_> {
    pub fn copy(&mut self) {
        let operands = &self.instruction.operands;
        self.set(&operands[0], self.bits(&operands[1]));
    }

    /// The assembler uses `-0 * 0 + constant` as a move on an idle unit. Nothing else is emulated.
    pub fn half_multiply_add(&mut self) {
        let [to, zero, _, upper, _lower] = self.operands();
        assert!(Self::register(zero).is_zero(), "half-precision arithmetic is not emulated");
        // Either half of the constant has all of its bits.
        self.set(to, self.bits(upper));
    }

    pub fn copy_to_uniform(&mut self) {
        let [.., to, from] = &self.instruction.operands[..] else { panic!("it has two operands") };
        self.set(to, self.bits(from));
    }

    pub fn read_special(&mut self, as_pair: bool) {
        let [to, Operand { kind: Kind::Special(name), .. }] = self.operands() else {
            panic!("the source is not a special register")
        };
        let values: Lanes<u64> = match name.as_str() {
            "SRZ" | "SR_CgaCtaId" => [0; _],
            "SR_CLOCKLO" => [self.warp.cycles(); _],
            "SR_GLOBALTIMERLO" => [self.warp.cycles() * 1000 / u64::from(SETTINGS.megahertz); _],
            "SR_CTAID.X" => [self.block.index.into(); _],
            "SR_TID.X" => each_lane(|lane| u64::from(self.warp.first_thread) + lane as u64),
            "SR_LANEID" => each_lane(|lane| lane as u64),
            "SR_LTMASK" => each_lane(|lane| (1 << lane) - 1),
            _ => panic!("this special register is not emulated"),
        };
        if as_pair && !self.has(Modifier::Bits32) {
            self.set64(to, values);
        } else {
            self.set(to, values.map(|value| value as u32));
        }
    }

    pub fn select(&mut self, read: impl Fn(&Self, &Operand) -> Lanes<u32>) {
        let [to, a, b, condition] = self.operands();
        let (a, b, condition) = (read(self, a), read(self, b), self.predicate(condition));
        self.set(to, each_lane(|lane| if contains(condition, lane) { a[lane] } else { b[lane] }));
    }

    /// The bits of `chosen` come from the predicates, and the others from `rest`.
    pub fn predicates_to_register(&mut self) {
        let [to, _, rest, chosen] = self.operands();
        let first = if Self::register(to).is_uniform() { 8 } else { 0 };
        let predicates = &self.warp.predicates[first..][..PACKED_PREDICATES];
        let packed =
            |lane| (0..).zip(predicates).fold(0, |bits, (bit, mask)| bits | (mask >> lane & 1) << bit);
        let (rest, chosen) = (self.bits(rest), self.scalar(chosen));
        self.set(to, each_lane(|lane| rest[lane] & !chosen | packed(lane) & chosen));
    }

    pub fn register_to_predicates(&mut self) {
        let [_, from, chosen] = self.operands();
        let (register, byte) = match from.kind {
            Kind::Byte(register, byte) => (register, byte as usize),
            _ => (Self::register(from), 0),
        };
        let (values, chosen) = (self.warp.registers[register.0], self.scalar(chosen));
        for index in (0..PACKED_PREDICATES).filter(|index| chosen >> index & 1 != 0) {
            let new = mask_where(|lane| values[lane] >> (8 * byte + index) & 1 != 0);
            let old = &mut self.warp.predicates[index];
            *old = *old & !self.executing | new & self.executing;
        }
    }
}

//! Reads an instruction's sources, and writes its results.

use super::{Lanes, Mask, Step, contains, each_lane, first_lane};
use crate::code::{Kind, Modifier, Operand, Register};

pub const SIGN: u32 = 1 << 31;
pub const EXPONENT: u32 = 0x7f80_0000;

/// Makes a subnormal `f32` a zero of the same sign.
pub fn flush_to_zero(bits: u32) -> u32 {
    if bits & EXPONENT == 0 { bits & SIGN } else { bits }
}

impl<'b> Step<'_, 'b> {
    /// For a pattern that names each of them.
    pub fn operands<const N: usize>(&self) -> &'b [Operand; N] {
        self.instruction.operands[..].try_into().expect("this number of operands is not emulated")
    }

    pub fn has(&self, modifier: Modifier) -> bool {
        self.instruction.has(modifier)
    }

    pub fn constant(&self, bank: u8, address: usize, bytes: usize) -> &[u8] {
        let content = if bank == 0 { self.block.first_bank } else { &self.block.kernel.banks[&bank] };
        content.get(address..address + bytes).expect("an access past the end of a constant bank")
    }

    /// One word of a source, without its `-`, `~` or `||`.
    #[inline]
    fn word(&self, operand: &Operand, word: usize) -> Lanes<u32> {
        match operand.kind {
            Kind::Register(register) => self.warp.registers[register.word(word).0],
            Kind::Immediate(value) => [(value >> (32 * word)) as u32; _],
            Kind::Constant(bank, address) => {
                let index = self.warp.registers[address.uniform.0][0] as usize;
                let bytes = self.constant(bank, index + address.offset as usize + 4 * word, 4);
                [u32::from_le_bytes(bytes.try_into().expect("there are four")); _]
            }
            _ => panic!("{operand:?} is not emulated as a number"),
        }
    }

    #[inline]
    pub fn bits(&self, operand: &Operand) -> Lanes<u32> {
        self.word(operand, 0)
    }

    pub fn bits64(&self, operand: &Operand) -> Lanes<u64> {
        let (low, high) = (self.word(operand, 0), self.word(operand, 1));
        each_lane(|lane| u64::from(high[lane]) << 32 | u64::from(low[lane]))
    }

    /// For a source that must be the same in each lane.
    pub fn scalar(&self, operand: &Operand) -> u32 {
        self.bits(operand)[first_lane(self.executing)]
    }

    #[inline]
    pub fn integer(&self, operand: &Operand) -> Lanes<u32> {
        let bits = self.bits(operand);
        match operand {
            Operand { negated: true, .. } => bits.map(u32::wrapping_neg),
            Operand { inverted: true, .. } => bits.map(|value| !value),
            _ => bits,
        }
    }

    pub fn float_bits(&self, operand: &Operand) -> Lanes<u32> {
        let (kept, flipped) =
            (if operand.absolute { !SIGN } else { !0 }, if operand.negated { SIGN } else { 0 });
        let bits = self.bits(operand).map(|bits| bits & kept ^ flipped);
        if self.has(Modifier::FlushToZero) { bits.map(flush_to_zero) } else { bits }
    }

    pub fn float(&self, operand: &Operand) -> Lanes<f32> {
        self.float_bits(operand).map(f32::from_bits)
    }

    pub fn double(&self, operand: &Operand) -> Lanes<f64> {
        let bits = match operand.kind {
            Kind::Immediate(upper_half) => [(upper_half as u64) << 32; _],
            _ => self.bits64(operand),
        };
        let values = bits.map(f64::from_bits).map(|value| if operand.absolute { value.abs() } else { value });
        values.map(|value| if operand.negated { -value } else { value })
    }

    pub fn predicate(&self, operand: &Operand) -> Mask {
        let Kind::Predicate(predicate) = operand.kind else { panic!("{operand:?} is not a predicate") };
        self.warp.predicate(predicate)
    }

    pub fn register(operand: &Operand) -> Register {
        let Kind::Register(register) = operand.kind else { panic!("{operand:?} is not a register") };
        register
    }

    #[inline]
    pub fn set_register(&mut self, register: Register, values: Lanes<u32>) {
        let (old, executing) = (&mut self.warp.registers[register.0], self.executing);
        match register {
            _ if register.is_zero() => {}
            _ if register.is_uniform() => *old = [values[first_lane(executing)]; _],
            _ if executing == !0 => *old = values,
            _ => *old = each_lane(|lane| if contains(executing, lane) { values[lane] } else { old[lane] }),
        }
    }

    #[inline]
    pub fn set(&mut self, operand: &Operand, values: Lanes<u32>) {
        self.set_register(Self::register(operand), values);
    }

    pub fn set64(&mut self, operand: &Operand, values: Lanes<u64>) {
        let low = Self::register(operand);
        self.set_register(low, values.map(|value| value as u32));
        self.set_register(low.word(1), values.map(|value| (value >> 32) as u32));
    }

    /// Every NaN that an `f32` instruction makes is the same one.
    pub fn set_float(&mut self, operand: &Operand, values: Lanes<f32>) {
        let bits = values.map(|value| if value.is_nan() { !SIGN } else { value.to_bits() });
        self.set(operand, if self.has(Modifier::FlushToZero) { bits.map(flush_to_zero) } else { bits });
    }

    pub fn set_double(&mut self, operand: &Operand, values: Lanes<f64>) {
        self.set64(operand, values.map(f64::to_bits));
    }

    pub fn set_predicate(&mut self, operand: &Operand, mask: Mask) {
        let Kind::Predicate(predicate) = operand.kind else { panic!("{operand:?} is not a predicate") };
        let (old, executing) = (&mut self.warp.predicates[predicate.index], self.executing);
        match predicate {
            _ if predicate.is_constant() => {}
            _ if predicate.is_uniform() => *old = if contains(mask, first_lane(executing)) { !0 } else { 0 },
            _ => *old = *old & !executing | mask & executing,
        }
    }

    /// A comparison's outcome, joined with a further predicate by `.AND`, `.OR` or `.XOR`.
    pub fn joined(&self, outcome: Mask, further: Mask) -> Mask {
        match () {
            _ if self.has(Modifier::Or) => outcome | further,
            _ if self.has(Modifier::Xor) => outcome ^ further,
            _ => outcome & further,
        }
    }

    /// Ends a comparison, whose operands are `holds, fails, a, b, further`.
    pub fn set_comparison(&mut self, outcome: Mask) {
        let operands = &self.instruction.operands;
        let further = self.predicate(&operands[4]);
        self.set_predicate(&operands[0], self.joined(outcome, further));
        self.set_predicate(&operands[1], self.joined(!outcome, further));
    }

    pub fn unary(&mut self, operation: impl Fn(u32) -> u32) {
        let [to, from] = self.operands();
        self.set(to, self.integer(from).map(operation));
    }
}

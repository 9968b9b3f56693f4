//! Drops the checks of the accesses that cannot be out of bounds.
//!
//! Memory never shrinks. So an access is safe if its address is small enough for the initial memory,
//! or if on every path an earlier one through the same value reached as far. That one was made in some
//! tier, so this holds wherever a lane enters compiled code: which is what a driver's optimiser cannot
//! know. A pointer that is used ahead of a loop or a call is thus checked once, ahead of it.

use super::Options;
use super::facts::{Facts, Joins};
use super::ssa::{Function, Inst, Operand, Value};
use gpuwasm_cl::Op;
use std::collections::HashMap;

/// What is known of an `i32`.
#[derive(Clone, Copy, PartialEq)]
struct Fact {
    most: u32,
    /// So many bytes from this address on are in memory.
    room: u64,
}

const UNKNOWN: Fact = Fact { most: u32::MAX, room: 0 };

/// A result that may have wrapped could be anything.
fn at_most(most: u64) -> Fact {
    Fact { most: most.try_into().unwrap_or(u32::MAX), room: 0 }
}

#[derive(Default)]
struct Known(HashMap<Value, Fact>);

impl Facts for Known {
    type Fact = Fact;

    fn of(&self, operand: Operand) -> Option<Fact> {
        match operand {
            Operand::Value(value) => self.0.get(&value).copied(),
            Operand::Const(_, bits) => Some(at_most(bits)),
        }
    }

    fn learn(&mut self, value: Value, fact: Fact) {
        if fact != UNKNOWN {
            self.0.insert(value, fact);
        }
    }

    fn forget_all(&mut self) {
        self.0 = HashMap::new();
    }

    fn meet(a: Fact, b: Fact) -> Option<Fact> {
        Some(Fact { most: a.most.max(b.most), room: a.room.min(b.room) })
    }
}

impl Known {
    fn result(&self, inst: &Inst) -> Fact {
        let (op, a, b) = match (inst.access().map(|access| access.op).or(inst.op()), &inst.args[..]) {
            (Some(Op::I32Load8U), _) => return at_most(u8::MAX.into()),
            (Some(Op::I32Load16U), _) => return at_most(u16::MAX.into()),
            (Some(op), &[a, b]) => (op, self.of(a).unwrap_or(UNKNOWN), b),
            _ => return UNKNOWN,
        };
        let (most, most_of_b) = (u64::from(a.most), u64::from(self.of(b).unwrap_or(UNKNOWN).most));
        match (op, b.constant()) {
            (Op::I32Add, _) => Fact { room: a.room.saturating_sub(most_of_b), ..at_most(most + most_of_b) },
            (Op::I32And, _) => at_most(most.min(most_of_b)),
            (Op::I32Mul, _) => at_most(most * most_of_b),
            (Op::I32Shl, Some(count)) => at_most(most << (count % 32)),
            (Op::I32ShrU, Some(count)) => at_most(most >> (count % 32)),
            _ => UNKNOWN,
        }
    }
}

pub(super) fn run(function: &mut Function, options: Options) {
    let (mut known, mut joins) = (Known::default(), Joins::new());
    let mut body = std::mem::take(&mut function.body);
    for inst in &mut body {
        joins.follow(function, inst, &mut known);
        if let (Some(address), Some(access)) = (inst.args.first().copied(), inst.access_mut()) {
            let (fact, reach) = (known.of(address).unwrap_or(UNKNOWN), access.bytes().end);
            access.is_checked = reach > fact.room && u64::from(fact.most) + reach > options.initial_bytes();
            if let Operand::Value(value) = address {
                known.learn(value, Fact { room: fact.room.max(reach), ..fact });
            }
        }
        if let [result] = inst.results[..] {
            known.learn(result, known.result(inst));
        }
    }
    function.body = body;
}

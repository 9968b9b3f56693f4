//! Finds the accesses that cannot be out of bounds, and so need no check.
//!
//! Memory never shrinks. So an access is safe if its address is small enough for the initial memory,
//! or if on every path an earlier one through the same value reached as far. That one was made in some
//! tier, so this holds wherever a lane enters compiled code: which is what a driver's optimiser cannot
//! know. A pointer that is used ahead of a loop or a call is thus checked once, ahead of it.

use super::flow::Flow;
use super::paths::{Meet, Paths};
use crate::ir::{Function, Kind, Operand, Var};
use fixedbitset::FixedBitSet;
use gpuwasm_cl::{Op, Type};
use std::collections::BTreeMap;

/// Facts are copied at each branch.
const MAX_FACTS: usize = 64;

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

#[derive(Clone, Default)]
struct Facts(BTreeMap<Var, Fact>);

impl Facts {
    fn of(&self, operand: impl Into<Operand>) -> Fact {
        match operand.into() {
            Operand::Var(var) => self.0.get(&var).copied().unwrap_or(UNKNOWN),
            Operand::Const(_, bits) => at_most(bits),
        }
    }

    fn set(&mut self, var: Var, fact: Fact) {
        self.0.remove(&var);
        if fact != UNKNOWN && self.0.len() < MAX_FACTS {
            self.0.insert(var, fact);
        }
    }

    fn result(&self, kind: &Kind) -> Fact {
        let (op, a, b) = match *kind {
            Kind::Copy { to, from } if to.ty == Type::I32 => return self.of(from),
            Kind::Load { op: Op::I32Load8U, .. } => return at_most(u8::MAX.into()),
            Kind::Load { op: Op::I32Load16U, .. } => return at_most(u16::MAX.into()),
            Kind::Binary { op, a, b, .. } => (op, self.of(a), b),
            _ => return UNKNOWN,
        };
        let (most, most_of_b) = (u64::from(a.most), u64::from(self.of(b).most));
        match (op, b) {
            (Op::I32Add, _) => Fact { room: a.room.saturating_sub(most_of_b), ..at_most(most + most_of_b) },
            (Op::I32And, _) => at_most(most.min(most_of_b)),
            (Op::I32Mul, _) => at_most(most * most_of_b),
            (Op::I32Shl, Operand::Const(_, count)) => at_most(most << (count % 32)),
            (Op::I32ShrU, Operand::Const(_, count)) => at_most(most >> (count % 32)),
            _ => UNKNOWN,
        }
    }
}

impl Meet for Facts {
    fn meet(&mut self, other: &Self, _: usize) {
        self.0.retain(|&var, ours| {
            let theirs = other.of(var);
            *ours = Fact { most: ours.most.max(theirs.most), room: ours.room.min(theirs.room) };
            *ours != UNKNOWN
        });
    }
}

/// Their positions, in a function whose memory starts with `initial` bytes.
pub(super) fn accesses(function: &Function, flow: &Flow, initial: u64) -> FixedBitSet {
    let mut proven = FixedBitSet::with_capacity(function.body.len());
    let mut paths = Paths::new(function, Facts::default());
    for (position, inst) in function.body.iter().enumerate() {
        paths.arrive(position);
        let Some(facts) = &mut paths.current else { continue };
        match inst.kind {
            Kind::Loop(label) => {
                let kept = flow.invariant(function, position..function.labels[label.index()].end);
                facts.0.retain(|var, _| kept.contains(var));
            }
            Kind::Load { op, address, offset, .. } | Kind::Store { op, address, offset, .. } => {
                let (fact, reach) = (facts.of(address), u64::from(offset) + u64::from(op.access_bytes()));
                proven.set(position, reach <= fact.room || u64::from(fact.most) + reach <= initial);
                address
                    .var()
                    .into_iter()
                    .for_each(|var| facts.set(var, Fact { room: fact.room.max(reach), ..fact }));
            }
            _ => {}
        }
        let result = facts.result(&inst.kind);
        inst.kind.defs().iter().for_each(|&var| facts.set(var, result));
        paths.leave(position, function.body.len());
    }
    proven
}

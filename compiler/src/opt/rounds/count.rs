//! How many iterations a loop's test is sure to let it make.

use crate::opt::linear::Linear;
use crate::opt::ssa::{Operand, Sequence, Value};
use gpuwasm_cl::Op;

/// What must hold for the loop to go on, in terms of the values at its header.
#[derive(Clone)]
pub(super) struct Condition {
    pub op: Op,
    pub operands: [Linear; 2],
}

/// A condition whose operands come `step` nearer to one another in each iteration.
pub(super) struct Count {
    /// Between `lower` and `higher`, in that order.
    relation: Op,
    lower: Linear,
    higher: Linear,
    step: u32,
    /// If not, `higher` does.
    lower_moves: bool,
}

impl Count {
    /// `strides` is what each iteration adds to the two operands.
    pub fn new(Condition { op, operands: [a, b] }: &Condition, strides: [i32; 2]) -> Option<Self> {
        use Op::*;
        let closing = strides[0].wrapping_sub(strides[1]);
        let (relation, a_is_lower) = match *op {
            I32Ne => (I32Ne, closing > 0),
            I32LtS | I32LtU | I32LeS | I32LeU => (*op, true),
            I32GtS => (I32LtS, false),
            I32GtU => (I32LtU, false),
            I32GeS => (I32LeS, false),
            I32GeU => (I32LeU, false),
            _ => return None,
        };
        let (lower, higher) = if a_is_lower { (a.clone(), b.clone()) } else { (b.clone(), a.clone()) };
        // If both moved, one could wrap before they meet.
        let approaches = strides.contains(&0) && closing != 0 && (closing > 0) == a_is_lower;
        let lower_moves = (strides[0] != 0) == a_is_lower;
        approaches.then_some(Self { relation, lower, higher, step: closing.unsigned_abs(), lower_moves })
    }

    fn is_strict(&self) -> bool {
        !matches!(self.relation, Op::I32LeS | Op::I32LeU)
    }

    /// A number of iterations from 1 to `most`, in all but the last of which the condition holds.
    pub fn iterations(&self, code: &mut Sequence, most: u32) -> Operand {
        // The distance that the operands can close while the condition still holds.
        let slack = self.higher.clone().minus(&self.lower).minus(&Linear::constant(self.is_strict().into()));
        let [lower, higher, slack] = [&self.lower, &self.higher, &slack].map(|sum| sum.evaluate(code));
        let (more, most_more) =
            (code.op(Op::I32DivU, &[slack, Operand::i32(self.step)]), Operand::i32(most - 2));
        let is_few = code.op(Op::I32LtU, &[more, most_more]);
        let more = code.select(is_few, more, most_more);
        let (holds, all) =
            (code.op(self.relation, &[lower, higher]), code.op(Op::I32Add, &[more, Operand::i32(2)]));
        let own = code.select(holds, all, Operand::i32(1));
        code.least(own)
    }

    /// The iteration in which the condition fails, if what each value is `on_entry` to the loop decides that.
    pub fn last_iteration(&self, on_entry: impl Fn(Value) -> Linear) -> Option<u32> {
        let (lower, higher) = (self.lower.expand(&on_entry), self.higher.expand(&on_entry));
        if self.relation == Op::I32Ne {
            let distance = higher.minus(&lower).as_constant().filter(|distance| distance % self.step == 0)?;
            return (distance / self.step).checked_add(1);
        }
        let is_signed = matches!(self.relation, Op::I32LtS | Op::I32LeS);
        let number = |bits: u32| if is_signed { i64::from(bits as i32) } else { bits.into() };
        let (lower, higher) = (number(lower.as_constant()?), number(higher.as_constant()?));
        let step = i64::from(self.step);
        let passes =
            Some(higher - lower - i64::from(self.is_strict())).filter(|&slack| slack >= 0)? / step + 1;
        // The last step must not wrap, or the condition would hold again.
        let end = if self.lower_moves { lower + passes * step } else { higher - passes * step };
        u32::try_from(passes + 1).ok().filter(|_| number(end as u32) == end)
    }
}

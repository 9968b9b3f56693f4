//! How many iterations a loop's test is sure to let it make.

use crate::opt::linear::{Linear, Values};
use gpuwasm_cl::Op;

/// What must hold for the loop to go on, in terms of the variables at its header.
#[derive(Clone)]
pub(super) struct Condition {
    pub op: Op,
    pub operands: [Linear; 2],
}

/// A condition whose operands come `step` nearer to one another in each iteration.
pub(crate) struct Count {
    relation: Relation,
    lower: Linear,
    higher: Linear,
    step: u32,
    /// If not, `higher` does.
    lower_moves: bool,
}

#[derive(Clone, Copy)]
enum Relation {
    Unequal,
    Ordered { is_signed: bool, is_strict: bool },
}

impl Count {
    /// `strides` is what each iteration adds to the two operands.
    pub(super) fn new(Condition { op, operands: [a, b] }: &Condition, strides: [i32; 2]) -> Option<Self> {
        use Op::*;
        let closing = strides[0].wrapping_sub(strides[1]);
        let a_is_lower = match op {
            I32Ne => closing > 0,
            I32LtS | I32LtU | I32LeS | I32LeU => true,
            I32GtS | I32GtU | I32GeS | I32GeU => false,
            _ => return None,
        };
        let (is_signed, is_strict) = (
            matches!(op, I32LtS | I32LeS | I32GtS | I32GeS),
            matches!(op, I32LtS | I32LtU | I32GtS | I32GtU),
        );
        let relation =
            if *op == I32Ne { Relation::Unequal } else { Relation::Ordered { is_signed, is_strict } };
        let (lower, higher) = if a_is_lower { (a.clone(), b.clone()) } else { (b.clone(), a.clone()) };
        // If both moved, one could wrap before they meet.
        let approaches = strides.contains(&0) && closing != 0 && (closing > 0) == a_is_lower;
        let lower_moves = (strides[0] != 0) == a_is_lower;
        approaches.then_some(Self { relation, lower, higher, step: closing.unsigned_abs(), lower_moves })
    }

    /// The distance that the operands can close while the condition still holds.
    fn slack(&self, is_strict: bool) -> Linear {
        self.higher.clone().minus(&self.lower).minus(&Linear::constant(is_strict.into()))
    }

    /// In C: a number of iterations from 1 to `most`, in all but the last of which the condition holds.
    pub fn iterations(&self, most: u32) -> String {
        let Self { lower, higher, step, .. } = self;
        let (holds, slack) = match self.relation {
            Relation::Unequal => (format!("{lower} != {higher}"), self.slack(true)),
            Relation::Ordered { is_signed, is_strict } => {
                let (cast, operator) =
                    (if is_signed { "(s32)" } else { "" }, if is_strict { "<" } else { "<=" });
                (format!("{cast}{lower} {operator} {cast}{higher}"), self.slack(is_strict))
            }
        };
        format!("ITERATIONS({holds}, {slack} / {step}u, {most}u)")
    }

    /// The iteration in which the condition fails, if the values on the way into the loop decide that.
    pub(super) fn last_iteration(&self, entry: &Values) -> Option<u32> {
        let (lower, higher) = (entry.of_sum(&self.lower)?, entry.of_sum(&self.higher)?);
        let Relation::Ordered { is_signed, is_strict } = self.relation else {
            let distance = higher.minus(&lower).as_constant().filter(|distance| distance % self.step == 0)?;
            return (distance / self.step).checked_add(1);
        };
        let number = |bits: u32| if is_signed { i64::from(bits as i32) } else { bits.into() };
        let (lower, higher) = (number(lower.as_constant()?), number(higher.as_constant()?));
        let step = i64::from(self.step);
        let passes = Some(higher - lower - i64::from(is_strict)).filter(|&slack| slack >= 0)? / step + 1;
        // The last step must not wrap, or the condition would hold again.
        let end = if self.lower_moves { lower + passes * step } else { higher - passes * step };
        u32::try_from(passes + 1).ok().filter(|_| number(end as u32) == end)
    }
}

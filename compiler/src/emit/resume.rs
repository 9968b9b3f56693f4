//! How a compiled function gets from its top to a resume point.
//!
//! A jump into a loop would make control flow irreducible, which some drivers reject and all
//! optimise badly. So a lane follows a *resume path*: it jumps from the top to the header of the outermost loop
//! around its point, from there to the next header, and so on. Each jump restores the values that are live
//! where it lands, but for those that an earlier jump took from the same slot. To the optimiser those stay invariant.
//! In a large loop nothing does: the optimiser would work out every address that is made of invariants ahead of the loop,
//! and each lane that comes back would pay for all.
//!
//! A slot that is dead at the lane's point holds anything, so only the last jump is sure to restore what is right.

use crate::opt::ssa::{FrameState, Function, Inst, Kind, Label, Value};
use std::collections::HashMap;

/// In instructions.
const LARGE_LOOP: usize = 500;

pub(super) struct ResumeJump<'a> {
    /// The loop at whose header it lands. If there is none, it lands at the point that it `arrives` at.
    pub header: Option<Label>,
    /// The resume point at the landing itself.
    pub arrives: Option<&'a Inst>,
    /// The resume points that further jumps lead to.
    pub passes: Vec<u32>,
    pub restores: Vec<(u16, Value)>,
    /// Whether it starts at the header of a large loop.
    pub is_in_large_loop: bool,
}

pub(super) struct ResumePaths<'a> {
    /// The resume jumps from each loop's header, and from the function's top.
    jumps: HashMap<Option<Label>, Vec<ResumeJump<'a>>>,
    /// By the `pc` of a header, the `pc` after the outermost loop that starts there.
    loop_ends: HashMap<u32, u32>,
}

/// The function, or a loop in it, while its resume jumps are gathered.
#[derive(Default)]
struct Start<'a> {
    jumps: Vec<ResumeJump<'a>>,
    /// The slot that each value has been restored from on the way here.
    restored: HashMap<Value, u16>,
    is_large: bool,
}

impl<'a> Start<'a> {
    /// Also gives what has been restored after it.
    fn jump_to(
        &self,
        function: &Function,
        state: Option<&FrameState>,
    ) -> (ResumeJump<'a>, HashMap<Value, u16>) {
        let slots = state.iter().flat_map(|state| &state.slots);
        let values: Vec<_> = slots
            .flat_map(|&(slot, operand)| function.with_origins(operand).map(move |value| (slot, value)))
            .collect();
        let is_kept =
            |&(slot, value): &(u16, Value)| !self.is_large && self.restored.get(&value) == Some(&slot);
        let mut restored: HashMap<_, _> =
            values.iter().copied().filter(is_kept).map(|(slot, value)| (value, slot)).collect();
        let is_new = |&(slot, value): &(u16, Value)| {
            !restored.contains_key(&value) && restored.insert(value, slot).is_none()
        };
        let restores = values.into_iter().filter(is_new).collect();
        (
            ResumeJump {
                header: None,
                arrives: None,
                passes: Vec::new(),
                restores,
                is_in_large_loop: self.is_large,
            },
            restored,
        )
    }
}

impl<'a> ResumePaths<'a> {
    pub fn new(function: &'a Function) -> Self {
        let (mut jumps, mut loop_ends) = (HashMap::new(), HashMap::new());
        let (mut current, mut outer) = (Start::default(), Vec::<(Start, ResumeJump)>::new());
        for (position, inst) in function.body.iter().enumerate() {
            match inst.kind {
                Kind::Loop => {
                    let info = &function.labels[inst.label()];
                    loop_ends.entry(inst.pc).or_insert(info.end_pc);
                    let (jump, restored) = current.jump_to(function, info.state.as_ref());
                    let inner = Start {
                        jumps: Vec::new(),
                        restored,
                        is_large: function.loop_at(position).len() > LARGE_LOOP,
                    };
                    outer.push((
                        std::mem::replace(&mut current, inner),
                        ResumeJump { header: Some(inst.label()), ..jump },
                    ));
                }
                Kind::Resume { .. } if matches!(function.body[position - 1].kind, Kind::Loop) => {
                    outer.last_mut().expect("the loop was opened").1.arrives = Some(inst);
                }
                Kind::Resume { .. } => {
                    let (jump, _) = current.jump_to(function, inst.state.as_ref());
                    current.jumps.push(ResumeJump { arrives: Some(inst), ..jump });
                }
                Kind::Repeat => {
                    let (around, mut jump) = outer.pop().expect("the loop was opened");
                    let inner = std::mem::replace(&mut current, around).jumps;
                    jump.passes = points(&inner).collect();
                    jumps.insert(jump.header, inner);
                    if jump.arrives.is_some() || !jump.passes.is_empty() {
                        current.jumps.push(jump);
                    }
                }
                _ => {}
            }
        }
        jumps.insert(None, current.jumps);
        Self { jumps, loop_ends }
    }

    /// The resume jumps that start at a loop's header, or at the function's top.
    pub fn from(&self, header: Option<Label>) -> &[ResumeJump<'a>] {
        &self.jumps[&header]
    }

    /// How far on a lane at a resume point counts as. See `order.cl`.
    pub fn position_of(&self, pc: u32) -> u32 {
        self.loop_ends.get(&pc).map_or(2 * pc, |&end| (2 * end - 1).max(2 * pc))
    }

    /// Every resume point.
    pub fn pcs(&self) -> impl Iterator<Item = u32> {
        points(self.from(None))
    }
}

fn points(jumps: &[ResumeJump]) -> impl Iterator<Item = u32> {
    jumps.iter().flat_map(|jump| jump.arrives.iter().map(|point| point.pc).chain(jump.passes.iter().copied()))
}

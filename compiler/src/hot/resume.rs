//! How a compiled function gets from its top to a resume point.
//!
//! A jump into a loop would make control flow irreducible, which some drivers reject and all
//! optimise badly. So a lane follows a *resume path*: it jumps from the top to the header of the outermost loop
//! around its point, from there to the next header, and so on. Each jump restores the variables that are live
//! where it lands, but for those that an earlier jump restored and the loop never assigns. To the
//! optimiser those stay invariant. In a large loop nothing does: the optimiser would work out every
//! address that is made of invariants ahead of the loop, and each lane that comes back would pay for all.

use super::{Hot, calls};
use crate::ir::{Kind, Label, Var};
use std::collections::{BTreeSet, HashMap, HashSet};

/// In instructions of the IR.
const LARGE_LOOP: usize = 500;

#[derive(Clone, Copy)]
pub(super) enum Landing {
    Header(Label),
    /// Just after the call that returns to this `pc`.
    Return(u32),
}

pub(super) struct ResumeJump {
    pub landing: Landing,
    /// Where that is in the IR.
    pub position: usize,
    /// The resume point at the landing itself, unless an earlier landing has the same `pc`.
    pub arrives: Option<u32>,
    /// The resume points that further resume jumps lead to.
    pub passes: Vec<u32>,
    pub restores: Vec<Var>,
    /// Whether it starts at the header of a large loop.
    pub is_in_large_loop: bool,
}

pub(super) struct ResumePaths {
    /// The resume jumps from each loop's header, and from the function's top.
    jumps: HashMap<Option<Label>, Vec<ResumeJump>>,
    /// By the `pc` of a header, the `pc` after the outermost loop that starts there.
    loop_ends: HashMap<u32, u32>,
}

impl ResumePaths {
    /// Only a loop that `has_pause` has a resume point at its header.
    pub fn new(function: &Hot, calls: &calls::CallPlan, has_pause: impl Fn(Label) -> bool) -> Self {
        let (mut jumps, mut loop_ends) = (HashMap::new(), HashMap::new());
        let mut taken = HashSet::new();
        // For the function and each open loop: its own resume point, and its resume jumps so far.
        let mut open: Vec<(Option<u32>, Vec<ResumeJump>)> = vec![(None, Vec::new())];
        let jump = |landing, arrives, passes, position| ResumeJump {
            landing,
            position,
            arrives,
            passes,
            restores: function.flow.live_before(position).collect(),
            is_in_large_loop: false,
        };
        for (position, inst) in function.ir.body.iter().enumerate() {
            let pc = function.pcs[position];
            let next = match inst.kind {
                Kind::Loop(label) => {
                    loop_ends.entry(pc).or_insert(function.end_pc(label));
                    open.push(((has_pause(label) && taken.insert(pc)).then_some(pc), Vec::new()));
                    continue;
                }
                Kind::Call(_) if calls.sites[&position].resumes => {
                    taken.insert(pc + 1);
                    jump(Landing::Return(pc + 1), Some(pc + 1), Vec::new(), position + 1)
                }
                Kind::End(label) if function.ir.labels[label.index()].is_loop => {
                    let header = function.ir.labels[label.index()].position;
                    let (arrives, mut inner) = open.pop().expect("the loop was opened");
                    let kept: BTreeSet<_> = function.flow.invariant(&function.ir, header..position);
                    for jump in &mut inner {
                        jump.is_in_large_loop = position - header > LARGE_LOOP;
                        jump.restores.retain(|var| jump.is_in_large_loop || !kept.contains(var));
                    }
                    let passes = points(&inner).collect();
                    jumps.insert(Some(label), inner);
                    jump(Landing::Header(label), arrives, passes, header)
                }
                _ => continue,
            };
            if next.arrives.is_some() || !next.passes.is_empty() {
                open.last_mut().expect("the function stays open").1.push(next);
            }
        }
        jumps.insert(None, open.swap_remove(0).1);
        Self { jumps, loop_ends }
    }

    /// The resume jumps that start at a loop's header, or at the function's top.
    pub fn from(&self, header: Option<Label>) -> &[ResumeJump] {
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
    jumps.iter().flat_map(|jump| jump.arrives.iter().chain(&jump.passes).copied())
}

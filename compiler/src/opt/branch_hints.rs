//! Marks a branch as likely or not where just one of its ways leads straight to a cold call.

use super::Options;
use super::ssa::{Function, Kind};
use std::collections::HashMap;

/// How far past a branch a call still says how likely it is.
const MAX_STRAIGHT_RUN: usize = 64;

pub(super) fn run(function: &mut Function, _: Options) {
    // Going backwards: how far off the next cold call is, from here and from the end of each block.
    let (mut distance, mut from_ends) = (None, HashMap::new());
    let is_near = |distance: Option<usize>| distance.is_some_and(|distance| distance < MAX_STRAIGHT_RUN);
    for inst in function.body.iter_mut().rev() {
        let at_target = inst.edges.first().and_then(|edge| *from_ends.get(&edge.label)?);
        let falls_through = inst.falls_through();
        distance = match &mut inst.kind {
            Kind::Call(call) if call.site.is_cold => Some(0),
            Kind::Branch { is_likely, .. } => {
                *is_likely = (is_near(at_target) != is_near(distance)).then_some(is_near(distance));
                None
            }
            Kind::End(label) => {
                from_ends.insert(*label, distance);
                None
            }
            Kind::Jump => at_target,
            _ => distance.filter(|_| falls_through).map(|distance| distance + 1),
        };
    }
}

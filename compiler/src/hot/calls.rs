//! Decides how each call in hot code is made.
//!
//! Device code cannot recurse or take a function's address, so C calls must form a graph with no
//! cycle. Drivers also walk, or inline, every path through that graph, so its paths are limited,
//! and calls in the deepest loops get theirs first.

use super::Hot;
use crate::ir::{Call, Callee};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

/// The most paths of C calls that start in one function.
const MAX_PATHS: usize = 400;
/// A tiny callee is always inlined. A small one is where calls come often, as long as its caller
/// stays small too: drivers' build times grow faster than a function does. Sizes count
/// instructions of the IR, with what is inlined.
const TINY: usize = 20;
const SMALL: usize = 300;
const MAX_CALLER: usize = 900;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// A C call. The link is written only if the callee leaves, unless it makes tail calls, which move it.
    Direct { callee: u32, inline: bool, links_first: bool },
    /// A jump to the function's own top.
    Recursive,
    /// The function leaves, and the dispatcher finds the callee.
    Dispatched,
    /// A tail call to the function itself, which is a jump, or to another through the dispatcher.
    Tail { to_self: bool },
}

#[derive(Clone, Copy)]
pub(super) struct CallSite {
    pub route: Route,
    /// Whether the callee returns to a resume point. It need not if it seldom makes the caller
    /// leave, since the interpreter can then afford to carry on as far as the next loop header.
    pub resumes: bool,
}

pub(super) struct Plan {
    pub function: u32,
    /// By position in the IR.
    pub sites: BTreeMap<usize, CallSite>,
    /// Whether any caller inlines it.
    pub inlined: bool,
    size: usize,
    paths: usize,
    moves_link: bool,
    leaves_often: bool,
}

/// A plan for each function, callees before their callers.
pub(super) fn plan(hot: &BTreeMap<u32, Hot>) -> Vec<Plan> {
    let mut plans = Vec::new();
    let mut planned = HashMap::new();
    for function in callees_first(hot) {
        let (size, depths) = (hot[&function].ir.body.len(), &hot[&function].flow.loop_depth);
        let has_loops = depths.iter().any(|&depth| depth > 0);
        let mut plan = Plan {
            function,
            sites: BTreeMap::new(),
            inlined: false,
            size,
            paths: 1,
            moves_link: false,
            leaves_often: false,
        };
        for (position, call) in hottest_first(&hot[&function]) {
            let site = |route, resumes| CallSite { route, resumes };
            let site = match call.callee {
                callee if call.tail => {
                    let to_self = matches!(callee, Callee::Direct(callee) if callee == function);
                    plan.moves_link |= !to_self;
                    site(Route::Tail { to_self }, false)
                }
                Callee::Indirect { .. } => site(Route::Dispatched, true),
                Callee::Direct(callee) if callee == function => site(Route::Recursive, true),
                Callee::Direct(callee) => {
                    match planned.get(&callee).map(|&index| -> &mut Plan { &mut plans[index] }) {
                        Some(theirs) if plan.paths + theirs.paths <= MAX_PATHS => {
                            let often = depths[position] > 0 || !has_loops;
                            let affordable = theirs.size <= SMALL && plan.size + theirs.size <= MAX_CALLER;
                            let inline = theirs.size <= TINY || often && affordable;
                            plan.paths += theirs.paths;
                            plan.size += if inline { theirs.size } else { 0 };
                            theirs.inlined |= inline;
                            site(
                                Route::Direct { callee, inline, links_first: theirs.moves_link },
                                theirs.leaves_often,
                            )
                        }
                        _ => site(Route::Dispatched, hot.contains_key(&callee)),
                    }
                }
            };
            plan.leaves_often |= plan.moves_link || site.resumes && site.route != Route::Recursive;
            plan.sites.insert(position, site);
        }
        planned.insert(function, plans.len());
        plans.push(plan);
    }
    plans
}

fn hottest_first(function: &Hot) -> Vec<(usize, &Call)> {
    let mut calls: Vec<_> = function.ir.calls().collect();
    calls.sort_by_key(|&(position, _)| Reverse(function.flow.loop_depth[position]));
    calls
}

/// A depth-first post-order, in which only the call that closes a cycle points forward.
fn callees_first(hot: &BTreeMap<u32, Hot>) -> Vec<u32> {
    let mut order = Vec::new();
    let mut visited = HashSet::new();
    let mut stack: Vec<_> = hot.keys().rev().map(|&function| (function, false)).collect();
    while let Some((function, finished)) = stack.pop() {
        if finished {
            order.push(function);
        } else if hot.contains_key(&function) && visited.insert(function) {
            stack.push((function, true));
            for (_, call) in hottest_first(&hot[&function]).into_iter().rev() {
                if let Callee::Direct(callee) = call.callee {
                    stack.push((callee, false));
                }
            }
        }
    }
    order
}

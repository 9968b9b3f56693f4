//! Decides how each call in hot code is made.
//!
//! Device code cannot recurse or take a function's address, so C calls must form a graph with no
//! cycle. Drivers also walk, or inline, every path through that graph, so its paths are limited,
//! and calls in the deepest loops get theirs first.

use super::Hot;
use super::targets::Targets;
use crate::ir::{Call, Callee};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

/// The most paths of C calls that start in one function.
const MAX_PATHS: usize = 400;
/// The most callees that an indirect call tries before the dispatcher.
const MAX_GUESSES: usize = 8;
/// A guess that is wrong still takes its paths from the callers.
const MAX_GUESS_PATHS: usize = 24;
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

/// A callee that an indirect call reaches by a C call, at these indices of its table.
pub(super) struct Guess {
    pub indices: Vec<u32>,
    pub callee: u32,
    pub inline: bool,
}

pub(super) struct CallSite {
    pub route: Route,
    /// What is tried before the route.
    pub guesses: Vec<Guess>,
    /// Whether the callee returns to a resume point. It need not if it seldom makes the caller
    /// leave, since the interpreter can then afford to carry on as far as the next loop header.
    pub resumes: bool,
}

pub(super) struct CallPlan {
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

impl CallPlan {
    /// Takes on a C call, and says whether to inline it. `None` if it would add too many paths.
    fn adopt(&mut self, callee: &mut Self, is_frequent: bool) -> Option<bool> {
        self.paths = Some(self.paths + callee.paths).filter(|&paths| paths <= MAX_PATHS)?;
        let affordable = callee.size <= SMALL && self.size + callee.size <= MAX_CALLER;
        let inline = callee.size <= TINY || is_frequent && affordable;
        self.size += if inline { callee.size } else { 0 };
        callee.inlined |= inline;
        Some(inline)
    }
}

/// A plan for each function, callees before their callers.
pub(super) fn plan(hot: &BTreeMap<u32, Hot>, targets: &Targets) -> Vec<CallPlan> {
    let mut plans: Vec<CallPlan> = Vec::new();
    let mut planned = HashMap::<u32, usize>::new();
    for function in order(hot, targets) {
        let (size, depths) = (hot[&function].ir.body.len(), &hot[&function].flow.loop_depth);
        let has_loops = depths.iter().any(|&depth| depth > 0);
        let mut plan = CallPlan {
            function,
            sites: BTreeMap::new(),
            inlined: false,
            size,
            paths: 1,
            moves_link: false,
            leaves_often: false,
        };
        let calls = hottest_first(&hot[&function]);
        for &(position, call) in &calls {
            let site = |route, resumes| CallSite { route, resumes, guesses: Vec::new() };
            let site = match call.callee {
                callee if call.tail => {
                    let to_self = matches!(callee, Callee::Direct(callee) if callee == function);
                    plan.moves_link |= !to_self;
                    site(Route::Tail { to_self }, false)
                }
                Callee::Indirect { .. } => site(Route::Dispatched, true),
                Callee::Direct(callee) if callee == function => site(Route::Recursive, true),
                Callee::Direct(callee) => {
                    let direct = planned.get(&callee).and_then(|&index| {
                        let theirs = &mut plans[index];
                        let inline = plan.adopt(theirs, depths[position] > 0 || !has_loops)?;
                        let route = Route::Direct { callee, inline, links_first: theirs.moves_link };
                        Some(site(route, theirs.leaves_often))
                    });
                    direct.unwrap_or_else(|| site(Route::Dispatched, hot.contains_key(&callee)))
                }
            };
            plan.leaves_often |= plan.moves_link || site.resumes && site.route != Route::Recursive;
            plan.sites.insert(position, site);
        }
        // Guesses get the paths that certain calls have left.
        for (position, call) in calls.into_iter().filter(|(_, call)| !call.tail) {
            let Callee::Indirect { table, signature, .. } = call.callee else { continue };
            let known =
                targets.of(table, signature).filter_map(|(to, indices)| Some((*planned.get(&to)?, indices)));
            let mut known: Vec<_> = known.filter(|&(index, _)| !plans[index].moves_link).collect();
            known.sort_by_key(|&(index, _)| (plans[index].paths, plans[index].size));
            let is_frequent = known.len() == 1 && depths[position] > 0;
            let guesses = known.into_iter().take(MAX_GUESSES).filter_map(|(index, indices)| {
                let theirs = Some(&mut plans[index]).filter(|theirs| theirs.paths <= MAX_GUESS_PATHS)?;
                let inline = plan.adopt(theirs, is_frequent)?;
                Some(Guess { indices: indices.into(), callee: theirs.function, inline })
            });
            let guesses = guesses.collect();
            plan.sites.get_mut(&position).expect("every call has a site").guesses = guesses;
        }
        planned.insert(function, plans.len());
        plans.push(plan);
    }
    plans
}

/// What a table holds comes as early as it can, so that indirect calls find it planned: first what
/// leads to no indirect call itself.
fn order(hot: &BTreeMap<u32, Hot>, targets: &Targets) -> Vec<u32> {
    let mut roots = callees_first(hot, hot.keys().copied().collect());
    let mut open = HashSet::new();
    for &function in &roots {
        let is_open =
            |(_, call): (_, &Call)| !matches!(call.callee, Callee::Direct(to) if !open.contains(&to));
        if hot[&function].ir.calls().any(is_open) {
            open.insert(function);
        }
    }
    roots.sort_by_key(|&function| (!targets.contains(function), open.contains(&function), function));
    callees_first(hot, roots)
}

fn hottest_first(function: &Hot) -> Vec<(usize, &Call)> {
    let mut calls: Vec<_> = function.ir.calls().collect();
    calls.sort_by_key(|&(position, _)| Reverse(function.flow.loop_depth[position]));
    calls
}

/// A depth-first post-order, in which only the call that closes a cycle points forward.
fn callees_first(hot: &BTreeMap<u32, Hot>, roots: Vec<u32>) -> Vec<u32> {
    let mut order = Vec::new();
    let mut visited = HashSet::new();
    let mut stack: Vec<_> = roots.into_iter().rev().map(|function| (function, false)).collect();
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

//! Chooses which calls are C calls.
//!
//! Device code cannot recurse or take a function's address, so C calls must form a graph with no cycle.
//! Drivers also walk, or inline, every path through that graph, so its paths are limited. Calls are taken
//! by falling rate, so the call that is left to the dispatcher in each cycle is its rarest.

use super::rates::Rates;
use std::collections::{BTreeMap, HashSet};

/// The most paths of C calls that start in one function.
const MAX_PATHS: usize = 300;
/// A call that is rarer than this gets a C call only if that adds few paths.
const RARE: f64 = 100.0;
const MAX_PATHS_OF_RARE_CALLEE: usize = 4;
/// Bounds the time that one call takes to decide.
const MAX_PATHS_TO_CALLER: usize = 4096;

#[derive(Default)]
struct Node {
    /// One for each C call to it.
    callers: Vec<u32>,
    /// How many paths start in it, besides the empty one.
    paths: usize,
}

pub(super) struct Graph {
    nodes: BTreeMap<u32, Node>,
    /// The `pc` and the callee of each C call.
    calls: HashSet<(u32, u32)>,
}

impl Graph {
    pub fn new(rates: &Rates) -> Self {
        let nodes = rates.sites.keys().map(|&function| (function, Node::default())).collect();
        let (mut graph, mut candidates) = (Self { nodes, calls: HashSet::new() }, Vec::new());
        for (&caller, sites) in &rates.sites {
            for (&pc, site) in sites {
                candidates.extend(site.callees.iter().map(|&(callee, rate)| (rate, caller, pc, callee)));
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (rate, caller, pc, callee) in candidates {
            let is_worthwhile = rate >= RARE || graph.nodes[&callee].paths < MAX_PATHS_OF_RARE_CALLEE;
            if is_worthwhile && graph.try_add(caller, callee) {
                graph.calls.insert((pc, callee));
            }
        }
        graph
    }

    /// Fails if the call would close a cycle, or give any function too many paths.
    fn try_add(&mut self, caller: u32, callee: u32) -> bool {
        let (added, mut gains, mut open) = (1 + self.nodes[&callee].paths, BTreeMap::new(), vec![caller]);
        let mut visits = 0;
        // Each function gains the callee's paths once for each way in which it reaches the caller.
        while let Some(function) = open.pop() {
            let (node, gain) = (&self.nodes[&function], gains.entry(function).or_insert(0));
            (*gain, visits) = (*gain + added, visits + 1 + node.callers.len());
            if function == callee || node.paths + *gain > MAX_PATHS || visits > MAX_PATHS_TO_CALLER {
                return false;
            }
            open.extend(&node.callers);
        }
        for (function, gain) in gains {
            self.node(function).paths += gain;
        }
        self.node(callee).callers.push(caller);
        true
    }

    fn node(&mut self, function: u32) -> &mut Node {
        self.nodes.get_mut(&function).expect("each hot function has a node")
    }

    pub fn has_call(&self, pc: u32, callee: u32) -> bool {
        self.calls.contains(&(pc, callee))
    }

    pub fn is_called(&self, function: u32) -> bool {
        !self.nodes[&function].callers.is_empty()
    }

    /// Every function. A caller has more paths than any of its callees.
    pub fn callees_first(&self) -> Vec<u32> {
        let mut functions: Vec<_> = self.nodes.keys().copied().collect();
        functions.sort_by_key(|function| self.nodes[function].paths);
        functions
    }
}

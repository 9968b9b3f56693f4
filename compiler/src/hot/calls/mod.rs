//! Decides how each call in hot code is made, by how often it is made.
//!
//! `rates` says how often that is, and `graph` which calls are C calls. This file then chooses which of
//! those are inlined, and which calls get a resume point to return to.

mod graph;
mod rates;
mod targets;

pub use rates::{CallRates, RATE_FUEL};

use super::Hot;
use crate::Program;
use crate::ir::{Call, Callee};
use graph::Graph;
use rates::{FREQUENT, Rates, SiteRates};
use std::collections::{BTreeMap, HashMap};
use targets::Targets;

/// A tiny callee is inlined wherever it is called at all. A small one is where calls are frequent, as long as its
/// caller stays small too, or grows only by a part: drivers' build times grow faster than a function does. Sizes
/// count instructions of the IR, with what is inlined.
const TINY: usize = 20;
const SMALL: usize = 300;
const MAX_CALLER: usize = 900;
const LARGE_CALLER_GROWTH: f64 = 1.1;
/// Lanes that come back to a call through the dispatcher at this rate earn it a resume point. Without one, each
/// costs about as much time as a thousand units of compiled fuel.
const RETURNS_THAT_EARN_RESUME: f64 = 300.0;
/// A call is cold if its function, or another call in it, is made this many times as often.
const COLD_RATIO: f64 = 200.0;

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

impl Guess {
    /// Its labels in a `switch`.
    pub fn cases(&self) -> String {
        self.indices.iter().map(|index| format!("case {index}: ")).collect()
    }
}

pub(super) struct CallSite {
    pub route: Route,
    /// What is tried before the route.
    pub guesses: Vec<Guess>,
    /// Whether the callee returns to a resume point. It need not if it seldom makes the caller
    /// leave, since the interpreter can then afford to carry on as far as the next loop header.
    pub resumes: bool,
    /// Whether counts show that lanes seldom come to it.
    pub is_cold: bool,
}

pub(super) struct CallPlan {
    pub function: u32,
    /// By position in the IR.
    pub sites: BTreeMap<usize, CallSite>,
    /// Whether any caller inlines it.
    pub inlined: bool,
    size: usize,
    /// The share of the calls to it that make a side exit, and so come back through the dispatcher.
    exit_share: f64,
}

impl CallPlan {
    pub fn is_recursive(&self) -> bool {
        self.recursive_calls().next().is_some()
    }

    /// The positions of its calls to itself.
    pub fn recursive_calls(&self) -> impl Iterator<Item = usize> {
        self.sites.iter().filter(|(_, site)| site.route == Route::Recursive).map(|(&position, _)| position)
    }
}

/// A plan for each function, callees before their callers. With no `counted` calls it goes by the code alone.
pub(super) fn plan(program: &Program, hot: &BTreeMap<u32, Hot>, counted: &CallRates) -> Vec<CallPlan> {
    let targets = Targets::new(program, hot);
    let rates = Rates::new(hot, &targets, counted);
    let graph = Graph::new(&rates);
    let mut planner = Planner { hot, targets: &targets, rates: &rates, graph: &graph, plans: HashMap::new() };
    let order = graph.callees_first();
    order.iter().for_each(|&function| planner.plan_function(function));
    order.iter().filter_map(|function| planner.plans.remove(function)).collect()
}

struct Planner<'a> {
    hot: &'a BTreeMap<u32, Hot>,
    targets: &'a Targets,
    rates: &'a Rates,
    graph: &'a Graph,
    plans: HashMap<u32, CallPlan>,
}

impl Planner<'_> {
    fn plan_function(&mut self, function: u32) {
        let (hot, rates, no_rates) =
            (&self.hot[&function], &self.rates.sites[&function], SiteRates::default());
        let mut plan = CallPlan {
            function,
            sites: BTreeMap::new(),
            inlined: false,
            size: hot.ir.body.len(),
            exit_share: 0.0,
        };
        let mut calls: Vec<_> = hot
            .ir
            .calls()
            .map(|(position, call)| (position, call, rates.get(&position).unwrap_or(&no_rates)))
            .collect();
        calls.sort_by(|a, b| b.2.total.total_cmp(&a.2.total));
        let entries = self.rates.entries.get(&function).copied();
        let busiest =
            entries.map_or(0.0, |entries| calls.iter().fold(entries, |most, call| most.max(call.2.total)));
        let mut exits = 0.0;
        for (position, call, rates) in calls {
            let (route, guesses, returns) = self.route(&mut plan, position, call, rates);
            let resumes = route == Route::Recursive || returns >= RETURNS_THAT_EARN_RESUME;
            let is_cold = !call.tail && rates.total * COLD_RATIO < busiest;
            plan.sites.insert(position, CallSite { route, guesses, resumes, is_cold });
            exits += returns;
        }
        plan.exit_share = if hot.moves_link { 1.0 } else { (exits / entries.unwrap_or(1.0)).min(1.0) };
        self.plans.insert(function, plan);
    }

    /// Also gives the rate at which lanes come back to the call through the dispatcher.
    fn route(
        &mut self,
        plan: &mut CallPlan,
        position: usize,
        call: &Call,
        rates: &SiteRates,
    ) -> (Route, Vec<Guess>, f64) {
        let is_self = matches!(call.callee, Callee::Direct(callee) if callee == plan.function);
        let mut route = match (call.tail, is_self) {
            (true, to_self) => return (Route::Tail { to_self }, Vec::new(), 0.0),
            (false, true) => return (Route::Recursive, Vec::new(), 0.0),
            (false, false) => Route::Dispatched,
        };
        let (mut guesses, mut returns) = (Vec::new(), rates.total);
        for &(callee, rate) in &rates.callees {
            if !self.graph.has_call(plan.function, position, callee) {
                continue;
            }
            let inline = self.try_inline(plan, callee, rate);
            returns -= rate * (1.0 - self.plans[&callee].exit_share);
            match call.callee {
                Callee::Direct(_) => {
                    route = Route::Direct { callee, inline, links_first: self.hot[&callee].moves_link }
                }
                Callee::Indirect { table, signature, .. } => guesses.push(Guess {
                    indices: self.targets.indices(table, signature, callee).into(),
                    callee,
                    inline,
                }),
            }
        }
        (route, guesses, returns.max(0.0))
    }

    fn try_inline(&mut self, caller: &mut CallPlan, callee: u32, rate: f64) -> bool {
        let callee = self.plans.get_mut(&callee).expect("callees are planned first");
        let own_size = self.hot[&caller.function].ir.body.len();
        let max_size = MAX_CALLER.max((own_size as f64 * LARGE_CALLER_GROWTH) as usize);
        let is_affordable = callee.size <= SMALL && caller.size + callee.size <= max_size;
        let inline = callee.size <= TINY && rate > 0.0 || is_affordable && rate >= FREQUENT;
        caller.size += if inline { callee.size } else { 0 };
        callee.inlined |= inline;
        inline
    }
}

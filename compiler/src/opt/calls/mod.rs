//! Decides how each call in hot code is made, by how often it is made.
//!
//! `rates` says how often that is, and `graph` which calls are C calls. This file then chooses which of
//! those are inlined, with the help of `busy`, and which calls get a resume point to return to.
//!
//! In a part, the calls that would be left to the dispatcher go through links instead. See `links.cl`.

mod busy;
mod graph;
mod rates;
mod targets;

pub use rates::{CallRates, RATE_FUEL};

use super::ssa::{Call, Callee, Function, Kind};
use super::{MAX_HOT_FUNCTION_SIZE, Options};
use busy::{MAX_IN_KERNEL, OFTEN};
use graph::Graph;
use rates::{FREQUENT, Rates, SiteRates};
use std::collections::{BTreeMap, HashMap, HashSet};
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Route {
    /// A C call. The link is written only if the callee leaves, unless it makes tail calls, which move it.
    Direct { callee: u32, inline: bool, links_first: bool },
    /// A jump to the function's own top.
    Recursive,
    /// A C call through the callee's link if it has one, and else through the dispatcher.
    Linked,
    /// The function leaves, and the dispatcher finds the callee.
    #[default]
    Dispatched,
    /// A tail call to the function itself, which is a jump, or to another through the dispatcher.
    Tail { to_self: bool },
}

/// Where a function is inlined.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Inlining {
    #[default]
    Nowhere,
    /// In at least one of its callers.
    InCallers,
    /// Only the dispatcher enters it.
    InKernel,
}

/// A callee that an indirect call reaches by a C call, at these indices of its table.
#[derive(Clone, Debug)]
pub(crate) struct Guess {
    pub indices: Vec<u32>,
    pub callee: u32,
    pub inline: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CallSite {
    pub route: Route,
    /// What is tried before the route.
    pub guesses: Vec<Guess>,
    /// Whether counts show that lanes seldom come to it.
    pub is_cold: bool,
}

impl CallSite {
    fn c_callees(&self) -> impl Iterator<Item = u32> {
        let direct = if let Route::Direct { callee, .. } = self.route { Some(callee) } else { None };
        direct.into_iter().chain(self.guesses.iter().map(|guess| guess.callee))
    }
}

impl Function {
    /// Whether it makes tail calls to other functions, which take over its link.
    pub fn moves_link(&self) -> bool {
        self.calls().any(|(_, call)| call.is_tail && call.callee != Callee::Direct(self.index))
    }

    /// The `pc` after each of its calls to itself.
    pub fn recursive_returns(&self) -> impl Iterator<Item = u32> {
        self.calls().filter(|(_, call)| call.site.route == Route::Recursive).map(|(inst, _)| inst.pc + 1)
    }

    pub fn is_recursive(&self) -> bool {
        self.recursive_returns().next().is_some()
    }
}

struct Plan {
    /// By `pc`.
    sites: HashMap<u32, CallSite>,
    /// The `pc` after each call whose callee returns to a resume point. It need not if it seldom makes the caller
    /// leave, since the interpreter can then afford to carry on as far as the next loop header.
    resume_pcs: HashSet<u32>,
    inlining: Inlining,
    size: usize,
    moves_link: bool,
    /// The share of the calls to it that make a side exit, and so come back through the dispatcher.
    exit_share: f64,
}

impl Plan {
    fn apply(mut self, mut function: Function) -> Function {
        let mut is_at_header = false;
        function.body.retain_mut(|inst| {
            let was_at_header = std::mem::replace(&mut is_at_header, matches!(inst.kind, Kind::Loop));
            match &mut inst.kind {
                Kind::Call(call) => call.site = self.sites.remove(&inst.pc).expect("each call has a plan"),
                Kind::Resume { is_returned_to, .. } => {
                    *is_returned_to = self.resume_pcs.contains(&inst.pc);
                    return *is_returned_to || was_at_header;
                }
                _ => {}
            }
            true
        });
        Function { inlining: self.inlining, ..function }
    }
}

/// Gives the functions back with their calls planned, callees before their callers. With no `counted` calls it goes
/// by the code alone.
pub(super) fn plan(mut hot: BTreeMap<u32, Function>, counted: &CallRates, options: Options) -> Vec<Function> {
    let targets = Targets::new(options.program, &hot);
    let mut rates = Rates::new(&hot, &targets, counted);
    let mut busy = busy::with_frequent_callers(options.busiest, &rates);
    busy.retain(|function| hot[function].size <= MAX_IN_KERNEL);
    busy::drop_rare_calls(&busy, &mut rates);
    let graph = Graph::new(&rates);
    let mut planner = Planner {
        options,
        targets: &targets,
        rates: &rates,
        graph: &graph,
        busy: &busy,
        plans: HashMap::new(),
    };
    let order = graph.callees_first();
    order.iter().for_each(|index| planner.plan_function(&hot[index]));
    planner.inline_into_kernel();
    // A copy that nothing calls is left out.
    let mut called = HashSet::new();
    let is_used = |index: &&u32| {
        let is_used = !options.is_copy(**index) || called.contains(*index);
        called.extend(planner.plans[*index].sites.values().filter(|_| is_used).flat_map(CallSite::c_callees));
        is_used
    };
    let used: Vec<_> = order.iter().rev().filter(is_used).collect();
    used.into_iter()
        .rev()
        .filter_map(|index| Some(planner.plans.remove(index)?.apply(hot.remove(index)?)))
        .collect()
}

struct Planner<'a> {
    options: Options<'a>,
    targets: &'a Targets,
    rates: &'a Rates,
    graph: &'a Graph,
    busy: &'a [u32],
    plans: HashMap<u32, Plan>,
}

impl Planner<'_> {
    fn plan_function(&mut self, function: &Function) {
        let (rates, no_rates) = (&self.rates.sites[&function.index], SiteRates::default());
        let mut plan = Plan {
            sites: HashMap::new(),
            resume_pcs: HashSet::new(),
            inlining: Inlining::Nowhere,
            size: function.size,
            moves_link: function.moves_link(),
            exit_share: 0.0,
        };
        let mut calls: Vec<_> = function
            .calls()
            .map(|(inst, call)| (inst.pc, call, rates.get(&inst.pc).unwrap_or(&no_rates)))
            .collect();
        calls.sort_by(|a, b| b.2.total.total_cmp(&a.2.total));
        let entries = self.rates.entries.get(&function.index).copied();
        let busiest =
            entries.map_or(0.0, |entries| calls.iter().fold(entries, |most, call| most.max(call.2.total)));
        let mut exits = 0.0;
        for (pc, call, rates) in calls {
            let (route, guesses, returns) = self.route(function, &mut plan, pc, call, rates);
            if route == Route::Recursive || returns >= RETURNS_THAT_EARN_RESUME {
                plan.resume_pcs.insert(pc + 1);
            }
            let is_cold = !call.is_tail && rates.total * COLD_RATIO < busiest;
            plan.sites.insert(pc, CallSite { route, guesses, is_cold });
            exits += returns;
        }
        plan.exit_share = if plan.moves_link { 1.0 } else { (exits / entries.unwrap_or(1.0)).min(1.0) };
        self.plans.insert(function.index, plan);
    }

    fn inline_into_kernel(&mut self) {
        let mut room = MAX_IN_KERNEL;
        for function in self.busy.iter().filter(|&&function| !self.graph.is_called(function)) {
            if let Some(plan) = self.plans.get_mut(function).filter(|plan| plan.size <= room) {
                (room, plan.inlining) = (room - plan.size, Inlining::InKernel);
            }
        }
    }

    /// Also gives the rate at which lanes come back to the call through the dispatcher.
    fn route(
        &mut self,
        caller: &Function,
        plan: &mut Plan,
        pc: u32,
        call: &Call,
        rates: &SiteRates,
    ) -> (Route, Vec<Guess>, f64) {
        let may_be_compiled = |callee| {
            let program = self.options.program;
            !program.is_import(callee) && program.function_code(callee).len() <= MAX_HOT_FUNCTION_SIZE
        };
        let is_linked = self.options.has_links()
            && !matches!(call.callee, Callee::Direct(callee) if !may_be_compiled(callee));
        let mut route = match (call.is_tail, call.callee == Callee::Direct(caller.index)) {
            (true, to_self) => return (Route::Tail { to_self }, Vec::new(), 0.0),
            _ if is_linked => Route::Linked,
            (false, true) => return (Route::Recursive, Vec::new(), 0.0),
            (false, false) => Route::Dispatched,
        };
        let (mut guesses, mut returns) = (Vec::new(), if is_linked { 0.0 } else { rates.total });
        for &(callee, rate) in rates.callees.iter().filter(|&&(callee, _)| self.graph.has_call(pc, callee)) {
            let of_callee = self.plans.get_mut(&callee).expect("callees are planned first");
            let is_busy = self.busy.contains(&caller.index)
                && (rate >= FREQUENT || rate >= OFTEN && self.busy.contains(&callee));
            let inline = should_inline(caller.size, plan.size, of_callee.size, rate)
                || is_busy && plan.size + of_callee.size <= MAX_IN_KERNEL;
            if inline {
                (plan.size, of_callee.inlining) = (plan.size + of_callee.size, Inlining::InCallers);
            }
            returns += rate * (of_callee.exit_share - f64::from(!is_linked));
            if is_linked && !inline && self.options.is_copy(callee) {
                continue;
            }
            match call.callee {
                Callee::Direct(_) => {
                    route = Route::Direct { callee, inline, links_first: of_callee.moves_link }
                }
                Callee::Indirect { table, signature } => guesses.push(Guess {
                    indices: self.targets.indices(table, signature, callee).into(),
                    callee,
                    inline,
                }),
            }
        }
        (route, guesses, returns.max(0.0))
    }
}

/// Whether a part should have a copy of a callee with this much bytecode, so that it may be inlined.
pub fn is_worth_copying(callee_size: usize, rate: f64) -> bool {
    should_inline(0, 0, callee_size, rate)
}

/// The caller has grown from its `own_size` to `size` so far.
fn should_inline(own_size: usize, size: usize, callee_size: usize, rate: f64) -> bool {
    let max_size = MAX_CALLER.max((own_size as f64 * LARGE_CALLER_GROWTH) as usize);
    let is_affordable = callee_size <= SMALL && size + callee_size <= max_size;
    callee_size <= TINY && rate > 0.0 || is_affordable && rate >= FREQUENT
}

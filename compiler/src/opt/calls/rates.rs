//! How often each call is made: as it was counted, or else as its place in the code suggests.

use super::targets::Targets;
use crate::opt::ssa::{Call, Callee, Function, Inst, Kind};
use std::collections::{BTreeMap, HashMap};

/// By the `pc` after a call, and then by callee: how many such calls there are in [`RATE_FUEL`] of fuel.
pub type CallRates = BTreeMap<u32, BTreeMap<u32, u32>>;
/// See [`CallRates`].
pub const RATE_FUEL: f64 = 1e9;

/// A call that is made this often is worth inlining.
pub(super) const FREQUENT: f64 = 1e5;
/// Without counts, each loop around a call is taken to multiply its rate by this.
const TURNS_OF_A_LOOP: f64 = 8.0;
/// The most callees that an indirect call tries before the dispatcher.
const MAX_GUESSES: usize = 8;

#[derive(Default)]
pub(super) struct SiteRates {
    pub total: f64,
    /// The hot functions that a C call could reach from there, most frequent first.
    pub callees: Vec<(u32, f64)>,
}

pub(super) struct Rates {
    /// By function, and then by `pc`. Tail calls have none.
    pub sites: BTreeMap<u32, BTreeMap<u32, SiteRates>>,
    /// How often each function is called. It is empty if nothing was counted.
    pub entries: HashMap<u32, f64>,
}

impl Rates {
    pub fn new(hot: &BTreeMap<u32, Function>, targets: &Targets, counted: &CallRates) -> Self {
        let mut entries = HashMap::new();
        for (&callee, &rate) in counted.values().flatten() {
            *entries.entry(callee).or_default() += f64::from(rate);
        }
        let sites_of = |function: &Function| {
            let has_loops = function.body.iter().any(|inst| matches!(inst.kind, Kind::Loop));
            let site = |(inst, depth): (&Inst, usize)| {
                let call = inst.call().filter(|call| !call.is_tail)?;
                let mut site = match counted.is_empty() {
                    true => estimate(hot, targets, call, depth, has_loops),
                    false => look_up(targets, call, counted.get(&(inst.pc + 1))),
                };
                site.callees.retain(|(callee, _)| hot.contains_key(callee));
                site.callees.sort_by(|a, b| b.1.total_cmp(&a.1));
                site.callees.truncate(MAX_GUESSES);
                Some((inst.pc, site))
            };
            function.with_depths().filter_map(site).collect()
        };
        Self { sites: hot.iter().map(|(&index, function)| (index, sites_of(function))).collect(), entries }
    }
}

/// A callee's tail calls are counted at its own site too, so not all that was seen there can be called from it.
fn look_up(targets: &Targets, call: &Call, counted: Option<&BTreeMap<u32, u32>>) -> SiteRates {
    let seen = counted.into_iter().flatten().map(|(&callee, &rate)| (callee, f64::from(rate)));
    match call.callee {
        Callee::Direct(callee) => {
            let total = seen.filter(|&(seen, _)| seen == callee).map(|(_, rate)| rate).sum();
            SiteRates { total, callees: vec![(callee, total)] }
        }
        Callee::Indirect { table, signature } => SiteRates {
            total: seen.clone().map(|(_, rate)| rate).sum(),
            callees: seen
                .filter(|&(callee, _)| !targets.indices(table, signature, callee).is_empty())
                .collect(),
        },
    }
}

/// A function without loops is taken to be called from one. Code that is not hot is taken never to be called,
/// and small functions to be the likelier targets of an indirect call.
fn estimate(
    hot: &BTreeMap<u32, Function>,
    targets: &Targets,
    call: &Call,
    depth: usize,
    has_loops: bool,
) -> SiteRates {
    let total = FREQUENT * TURNS_OF_A_LOOP.powi(depth as i32 - i32::from(has_loops));
    match call.callee {
        Callee::Direct(callee) if hot.contains_key(&callee) => {
            SiteRates { total, callees: vec![(callee, total)] }
        }
        Callee::Direct(_) => SiteRates::default(),
        Callee::Indirect { table, signature } => {
            let candidates: Vec<_> = targets.smallest(table, signature).take(MAX_GUESSES).collect();
            let rate = if candidates.len() == 1 && depth > 0 { FREQUENT } else { 1.0 };
            SiteRates {
                total: 2.0 * total,
                callees: candidates.into_iter().map(|callee| (callee, rate)).collect(),
            }
        }
    }
}

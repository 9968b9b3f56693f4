//! Chooses the functions that are inlined into a GPU's kernel itself.
//!
//! In any other function, NVIDIA's compiler spends two more instructions on most accesses to memory. So the functions that
//! use most of the fuel are inlined into those that often call them, and so on up to one that only the dispatcher enters.

use super::rates::Rates;
use std::collections::BTreeSet;

/// A call that is rarer than this can go through the dispatcher for under half a percent of the time.
pub(super) const OFTEN: f64 = 4e3;
/// In instructions of the register IR, for all of those functions together.
pub(super) const MAX_IN_KERNEL: usize = 4000;

/// The `busiest` functions, and all that often call any of these.
pub(super) fn with_frequent_callers(busiest: &[u32], rates: &Rates) -> Vec<u32> {
    let mut busy: Vec<_> =
        busiest.iter().copied().filter(|function| rates.sites.contains_key(function)).collect();
    let (mut found, mut next): (BTreeSet<_>, _) = (busy.iter().copied().collect(), 0);
    while let Some(&callee) = busy.get(next) {
        let callers = rates.sites.iter().filter(|(_, sites)| {
            sites
                .values()
                .flat_map(|site| &site.callees)
                .any(|&(called, rate)| called == callee && rate >= OFTEN)
        });
        busy.extend(callers.map(|(&caller, _)| caller).filter(|&caller| found.insert(caller)));
        next += 1;
    }
    busy
}

/// Leaves all calls to a busy function to the dispatcher if none is frequent, so that it needs no second copy.
pub(super) fn drop_rare_calls(busy: &[u32], rates: &mut Rates) {
    let mut rare: BTreeSet<_> = busy.iter().copied().collect();
    for (&caller, sites) in &rates.sites {
        let callees = sites.values().flat_map(|site| &site.callees);
        callees
            .filter(|&&(callee, rate)| callee != caller && rate >= OFTEN)
            .for_each(|(callee, _)| _ = rare.remove(callee));
    }
    for site in rates.sites.values_mut().flat_map(|sites| sites.values_mut()) {
        site.callees.retain(|(callee, _)| !rare.contains(callee));
    }
}

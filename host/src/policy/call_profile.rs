//! How often each call is made, from the counts of a few lanes.
//!
//! A kernel does not count the C calls within its compiled code. So the counts start afresh with each kernel,
//! and a call's rate is the highest that any kernel has shown.

use super::{Activity, HotSet};
use gpuwasm_compiler::{CallRates, Program, RATE_FUEL};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Counts over less fuel than this are taken to be over this much, so that one call cannot seem frequent.
const MIN_FUEL: f64 = 1e6;
/// Past this much, the counts halve, so that they follow the program.
const MAX_FUEL: f64 = 2e10;
/// A call through the dispatcher takes about as long as this much compiled fuel.
const DISPATCH_FUEL: f64 = 400.0;
/// A call surprises a plan that took it to be this many times rarer.
const SURPRISE: f64 = 8.0;
/// The least share of the time that surprises must take for a new plan to be worth a build.
const MIN_LOST_SHARE: f64 = 0.05;
/// In [`RATE_FUEL`] of fuel.
const FREQUENT_RECURSION: f64 = 1e6;
const GROWTH_BETWEEN_REVIEWS: f64 = 1.1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CallProfile {
    /// Under earlier kernels.
    earlier: CallRates,
    /// Under this kernel: the counts by return `pc` and callee, the fuel of the lanes that counted, and all the time.
    counts: BTreeMap<u32, BTreeMap<u32, f64>>,
    fuel: f64,
    seconds: f64,
    /// The part of that time which was lost to calls that the plan took to be rare, if it is a notable share.
    pub lost_seconds: f64,
    /// What `seconds` was when that was last worked out.
    reviewed_at: f64,
}

impl CallProfile {
    pub fn record(&mut self, program: &Program, activity: &Activity) {
        self.seconds += activity.seconds;
        self.fuel += activity.counted_fuel as f64;
        for call in activity.calls.iter().filter(|call| call.return_pc != 0) {
            let callee = program.function_at(call.entry).unwrap_or_default();
            *self.counts.entry(call.return_pc).or_default().entry(callee).or_default() +=
                f64::from(call.count);
        }
        if self.fuel > MAX_FUEL {
            let counts = self.counts.values_mut().flat_map(BTreeMap::values_mut);
            counts
                .chain([&mut self.fuel, &mut self.seconds, &mut self.reviewed_at])
                .for_each(|amount| *amount /= 2.0);
        }
    }

    pub fn start_new_kernel(&mut self) {
        *self = Self { earlier: self.all_rates(), ..Self::default() };
    }

    /// The return `pc`, the callee and the rate of each call that this kernel has counted.
    fn current(&self) -> impl Iterator<Item = (u32, u32, f64)> {
        let scale = RATE_FUEL / self.fuel.max(MIN_FUEL);
        self.counts.iter().flat_map(move |(&site, callees)| {
            callees.iter().map(move |(&callee, count)| (site, callee, count * scale))
        })
    }

    /// Whether functions call themselves so often that lockstep, which interprets such calls, would lose.
    pub fn often_recurses(&self, program: &Program) -> bool {
        let to_self = self.current().filter(|&(site, callee, _)| program.function_at(site) == Some(callee));
        to_self.map(|(_, _, rate)| rate).sum::<f64>() > FREQUENT_RECURSION
    }

    pub fn all_rates(&self) -> CallRates {
        let mut rates = self.earlier.clone();
        for (site, callee, rate) in self.current() {
            let known = rates.entry(site).or_default().entry(callee).or_default();
            *known = (rate.ceil() as u32).max(*known);
        }
        rates
    }

    /// Now and then, compares the calls within the running kernel's `set` with what it had `planned` for.
    pub fn review_plan(&mut self, program: &Program, set: &HotSet, planned: &CallRates) {
        if self.seconds < self.reviewed_at * GROWTH_BETWEEN_REVIEWS {
            return;
        }
        let is_surprise = |&(site, callee, rate): &(u32, u32, f64)| {
            let expected =
                planned.get(&site).and_then(|callees| callees.get(&callee)).map_or(0.0, |&rate| rate.into());
            rate > SURPRISE * expected && set.contains(&callee) && is_in(program, set, site)
        };
        let lost_fuel =
            self.current().filter(is_surprise).map(|(_, _, rate)| rate * DISPATCH_FUEL).sum::<f64>();
        let share = lost_fuel / (lost_fuel + RATE_FUEL);
        self.lost_seconds = if share >= MIN_LOST_SHARE { share * self.seconds } else { 0.0 };
        self.reviewed_at = self.seconds;
    }
}

/// Those of the calls from and to a set.
pub(super) fn rates_for(program: &Program, set: &HotSet, all: &CallRates) -> CallRates {
    let mut rates = all.clone();
    rates.retain(|&site, callees| {
        callees.retain(|callee, _| set.contains(callee) || is_in(program, set, site));
        !callees.is_empty()
    });
    rates
}

fn is_in(program: &Program, set: &HotSet, return_pc: u32) -> bool {
    program.function_at(return_pc - 1).is_some_and(|caller| set.contains(&caller))
}

#[cfg(test)]
mod tests {
    use super::*;
    use gpuwasm_cl::abi::CallCount;

    #[test]
    fn a_rate_outlives_its_kernel_and_only_a_surprise_earns_a_new_plan() {
        let wasm = wat::parse_str("(module (func (call 1) (call 1)) (func))").unwrap();
        let (program, set) = (Program::new(wasm, &mut |_| unreachable!()).unwrap(), HotSet::from([0, 1]));
        let [first, second] = [2, 3].map(|distance| program.entry(0) + distance);
        let run = |profile: &mut CallProfile, return_pc, count| {
            let calls = vec![CallCount { return_pc, entry: program.entry(1), count }];
            profile.record(
                &program,
                &Activity { calls, counted_fuel: 1_000_000_000, seconds: 10.0, ..Activity::default() },
            );
        };
        let mut profile = CallProfile::default();
        run(&mut profile, first, 1_000_000);
        let planned = rates_for(&program, &set, &profile.all_rates());
        profile.review_plan(&program, &set, &planned);
        assert_eq!(profile.lost_seconds, 0.0);

        profile.start_new_kernel();
        run(&mut profile, second, 2_500_000);
        profile.review_plan(&program, &set, &planned);
        assert_eq!(profile.lost_seconds, 5.0);
        let rates = rates_for(&program, &set, &profile.all_rates());
        assert_eq!((rates[&first][&1], rates[&second][&1]), (1_000_000, 2_500_000));
    }
}

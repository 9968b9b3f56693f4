//! How a module's fuel is shared among its functions, in any tier, and so what to run in lockstep.

use super::Activity;
use super::built_kernel::{HotSet, size, with_callees};
use gpuwasm_compiler::{MAX_LOCKSTEP_SIZE, Program};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Samples that are enough to choose by, and after which older ones fade.
const ENOUGH_SAMPLES: f64 = 200.0;
const REMEMBERED_SAMPLES: f64 = 20_000.0;
/// The share of fuel that makes an instruction worth its time to build.
const SHARE_PER_INSTRUCTION: f64 = 4e-6;
/// What is left out is interpreted, which is some hundred times slower.
const LEAST_COVERED: f64 = 0.98;
/// The share of fuel that makes a function worth inlining into a GPU's kernel.
const BUSY_SHARE: f64 = 0.1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct FunctionProfile {
    fuel: BTreeMap<u32, f64>,
    samples: f64,
}

impl FunctionProfile {
    /// Compiled code is seen only where slices end in it.
    pub fn record(&mut self, program: &Program, activity: &Activity) {
        let compiled = (activity.fuel - activity.interpreted).max(0) as f64;
        if compiled > activity.interpreted as f64 && activity.stops.is_empty() {
            return;
        }
        let stops = activity
            .stops
            .iter()
            .filter(|_| compiled > 0.0)
            .map(|&pc| (pc, compiled / activity.stops.len() as f64));
        for (pc, fuel) in activity.samples.iter().copied().chain(stops) {
            *self.fuel.entry(program.function_at(pc).unwrap_or_default()).or_default() += fuel;
            self.samples += 1.0;
        }
        if self.samples > REMEMBERED_SAMPLES {
            self.fuel.values_mut().chain([&mut self.samples]).for_each(|amount| *amount /= 2.0);
        }
    }

    pub fn is_known(&self) -> bool {
        self.samples >= ENOUGH_SAMPLES
    }

    /// The functions that use much of the fuel, by falling share.
    pub fn busiest(&self) -> Vec<u32> {
        let least = BUSY_SHARE * self.fuel.values().sum::<f64>();
        let mut busy: Vec<_> =
            self.fuel.keys().copied().filter(|function| self.fuel[function] >= least).collect();
        busy.sort_by_key(|function| Reverse(self.fuel[function].to_bits()));
        busy
    }

    /// `None` if the fuel is spread over too much code.
    pub fn lockstep_set(&self, program: &Program) -> Option<HotSet> {
        let total: f64 = self.fuel.values().sum();
        let density = |function: u32| self.fuel[&function] / total / size(program, function) as f64;
        let mut ranked: Vec<_> = self.fuel.keys().copied().filter(|&f| program.suits_lockstep(f)).collect();
        ranked.sort_by_key(|&function| Reverse(density(function).to_bits()));
        let mut room = MAX_LOCKSTEP_SIZE;
        let mut fits = |function| room.checked_sub(size(program, function)).map(|left| room = left).is_some();
        ranked.retain(|&function| density(function) >= SHARE_PER_INSTRUCTION && fits(function));
        let covered: f64 = ranked.iter().map(|function| self.fuel[function]).sum();
        if !self.is_known() || covered < total * LEAST_COVERED {
            return None;
        }
        let is_unseen = |callee| program.suits_lockstep(callee) && program.is_straight(callee);
        Some(with_callees(program, ranked.iter().copied().collect(), ranked, |callee| {
            is_unseen(callee) && fits(callee)
        }))
    }
}

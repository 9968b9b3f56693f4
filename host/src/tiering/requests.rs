//! Asks for better kernels, as far as the module's budget pays for them.

use super::Kernels;
use crate::model::Tier;
use crate::policy::{Allowance, BuiltKernel, TierProfile};
use std::time::{Duration, Instant};

/// Planning a large module's kernel can take longer than a launch. One that is not built is then planned less often.
const SLOW_PLAN: Duration = Duration::from_micros(500);
const TIME_PER_TIME_PLANNING: u32 = 100;

impl Kernels {
    /// What the next build may take.
    pub(super) fn available_seconds(&self) -> f64 {
        if self.context.tier == Tier::Compile {
            f64::INFINITY
        } else {
            self.history.budget.lock().available()
        }
    }

    /// The likely seconds of a kernel's build.
    fn cost_of(&self, profile: &TierProfile, kernel: &BuiltKernel) -> f64 {
        kernel.build_seconds(&self.program, self.cost, profile.built.get(&self.target_name()))
    }

    /// Says whether the wanted kernel's build has been paid for, now or by an earlier run.
    pub(super) fn pay_for_wanted(&self, available_seconds: f64) -> bool {
        let mut profile = self.profile();
        let seconds = self.cost_of(&profile, &profile.wanted);
        if seconds == 0.0 || profile.paid.contains(&self.build_name()) {
            return true;
        }
        if seconds <= available_seconds {
            profile.paid.insert(self.build_name());
            drop(profile);
            // What the user has asked for is free.
            self.history.budget.lock().spend(if available_seconds.is_finite() { seconds } else { 0.0 });
            self.history.budget.save();
            self.save_profile();
        }
        seconds <= available_seconds
    }

    /// Asks for a better kernel, if one is worth building and has been earned. See [`Allowance::wait`].
    pub fn consider(&mut self, wait: f64) {
        // Another device or layout may have just asked for a kernel, which then comes first.
        let is_behind = self.followed.is_some() && !self.is_up_to_date();
        let began = Instant::now();
        if self.has_given_up || self.is_building() || is_behind || began < self.next_plan {
            return;
        }
        let wait = if self.is_lockstep_trial() { TierProfile::EARNS_LOCKSTEP_BUILD } else { wait };
        let (allowance, profile) =
            (Allowance { wait, seconds: self.available_seconds() - self.reserved_seconds }, self.profile());
        let may_replan = self.context.tier == Tier::Auto && self.compiled.kernel == profile.wanted;
        let next = (allowance.seconds >= self.cost.fixed).then(|| {
            profile.next_kernel(&self.program, (self.cost, allowance), may_replan, self.target.paged)
        });
        drop(profile);
        if let Some(kernel) = next.flatten() {
            self.request(BuiltKernel { marks: kernel.marks || self.always_marks(), ..kernel });
        }
        if !self.is_building() && began.elapsed() > SLOW_PLAN {
            self.next_plan = began + began.elapsed() * TIME_PER_TIME_PLANNING;
        }
    }

    fn always_marks(&self) -> bool {
        self.context.tier == Tier::Compile && !self.target.lockstep
    }

    /// It does nothing unless the kernel has been earned. If another process has just asked for one, that is taken instead.
    pub(super) fn request(&mut self, kernel: BuiltKernel) {
        let seconds = self.cost_of(&self.profile(), &kernel);
        if self.is_building() || self.has_given_up || seconds > self.available_seconds() {
            return;
        }
        let before = self.profile().wanted.clone();
        self.history.profile(self.target.lockstep).refresh();
        let mut profile = self.profile();
        if profile.wanted == before {
            profile.want(kernel);
        }
        drop(profile);
        self.follow_profile();
    }
}

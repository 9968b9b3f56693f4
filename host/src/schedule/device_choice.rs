//! Sends a run's jobs to a GPU that has floats in software, or to the CPU that stands by for it.

use super::Scheduler;
use crate::policy::{Activity, Preference};

/// Their places among the run's devices.
pub(super) const GPU: usize = 0;
pub(super) const CPU: usize = 1;

impl Scheduler {
    /// Whether this device takes jobs now.
    pub(super) fn is_chosen(&self, device: usize) -> bool {
        self.float_choice
            .as_ref()
            .is_none_or(|choice| (choice.preference == Preference::Gpu) == (device == GPU))
    }

    /// How many devices do.
    pub(super) fn chosen_devices(&self) -> u64 {
        if self.float_choice.is_some() { 1 } else { self.runners.len() as u64 }
    }

    /// Takes in a launch that has ended.
    pub(super) fn review_device_choice(&mut self, device: usize, activity: &Activity) {
        let Some(choice) = &mut self.float_choice else { return };
        let before = choice.preference;
        choice.record(self.shared.spec.program(), activity);
        let [gpu, cpu] = [GPU, CPU].map(|device| self.runners[device].kernels.context.info());
        if (before, choice.preference) == (Preference::Undecided, Preference::Cpu) {
            self.notices.push(format!(
                "jobs run on the CPU ({}), since {} ({}) would compute their floats in software",
                cpu.id, gpu.id, gpu.name
            ));
        }
        self.stats.name_only_used(device);
    }
}

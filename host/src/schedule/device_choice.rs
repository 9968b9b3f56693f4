//! Sends a run's jobs to a GPU that has floats in software, or to the CPU that stands by for it.

use super::Scheduler;
use crate::policy::{Activity, FloatChoice, Preference};

/// Their places among the run's devices.
const GPU: usize = 0;
const CPU: usize = 1;
const EMULATES: &str = "would compute their floats in software";

impl Scheduler {
    /// For a run whose devices are such a GPU and the CPU.
    pub(super) fn start_device_choice(&mut self) {
        let (spec, [gpu, cpu]) =
            (&self.shared.spec, [GPU, CPU].map(|device| &self.runners[device].sizing.device));
        let mut choice = FloatChoice::new(gpu, cpu, spec.program(), spec.warm || spec.module.has_barrier);
        // Its builds are the slow ones, which samples are for.
        if spec.is_sample {
            choice.keep_to(Preference::Gpu);
        }
        self.float_choice = Some(choice);
        self.announce_cpu(EMULATES);
    }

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

    /// Their memory may be what the chosen device has lacked.
    pub(super) fn drop_unchosen_groups(&mut self) {
        let Some(unchosen) = (0..self.runners.len()).find(|&device| !self.is_chosen(device)) else { return };
        if self.runners[unchosen].drop_idle_groups() {
            self.runners.iter_mut().for_each(|runner| runner.max_lanes = usize::MAX);
        }
    }

    /// If a `device` that has no room for a job is the GPU, this gives the rest of the run to the CPU, and says so.
    pub(super) fn fall_back_to_cpu(&mut self, device: usize) -> bool {
        let Some(choice) = self.float_choice.as_mut().filter(|_| device == GPU) else { return false };
        choice.keep_to(Preference::Cpu);
        self.announce_cpu("has no room for one of them");
        true
    }

    /// Takes in a launch that has ended.
    pub(super) fn review_device_choice(&mut self, device: usize, activity: &Activity) {
        let Some(choice) = &mut self.float_choice else { return };
        choice.record(self.shared.spec.program(), activity, self.queue.ended > 0);
        if self.shared.spec.is_sample {
            self.runners[CPU].kernels.usual().lock().record(activity, self.stats.job_stats);
        }
        self.announce_cpu(EMULATES);
        self.stats.name_only_used(device);
    }

    /// Tells the user, the first time that it is the choice.
    fn announce_cpu(&mut self, reason: &str) {
        let prefers_cpu =
            self.float_choice.as_ref().is_some_and(|choice| choice.preference == Preference::Cpu);
        if prefers_cpu && !std::mem::replace(&mut self.has_announced_cpu, true) {
            let [gpu, cpu] = [GPU, CPU].map(|device| self.runners[device].kernels.context.info());
            self.notices
                .push(format!("jobs run on the CPU ({}), since {} ({}) {reason}", cpu.id, gpu.id, gpu.name));
        }
    }
}

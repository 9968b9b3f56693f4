//! Takes from each plan the row that no longer holds, so that its job runs again.

use super::matching::Evidence;
use super::reader::LineReader;
use crate::cli::named_inputs::NamedInputs;
use crate::cli::plan::{Plan, Plans};
use crate::cli::seen::{Record, Recorder};
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

pub struct Checker {
    pub plans: Plans,
    pub rows: LineReader,
    pub recorder: Arc<Recorder>,
    pub inputs: Arc<NamedInputs>,
    /// Whether version 1 left out nothing that these jobs have, or the user says so.
    pub trusts_version_1: bool,
    /// How many jobs meet at a barrier, or 1. What one of them saw, its votes may have shown the others.
    pub block: u64,
}

impl Checker {
    pub fn into_plans(mut self) -> Plans {
        let mut checked = VecDeque::new();
        Box::new(std::iter::from_fn(move || {
            if checked.is_empty() {
                self.check_block(&mut checked);
            }
            checked.pop_front()
        }))
    }

    fn check_block(&mut self, checked: &mut VecDeque<Result<Plan>>) {
        let mut holds = true;
        while let Some(plan) = self.plans.next() {
            let plan = plan.and_then(|mut plan| {
                holds &= self.saw_the_same(&mut plan)?;
                Ok(plan)
            });
            let ends_block = plan.as_ref().map_or(true, |plan| (plan.index + 1).is_multiple_of(self.block));
            checked.push_back(plan);
            if ends_block {
                break;
            }
        }
        checked.iter_mut().flatten().filter(|_| !holds).for_each(|plan| plan.stored = None);
    }

    /// False if what the job saw has changed, so that its row is to go to the old rows. If only its outputs
    /// have, the plan is marked to run again, and its new row replaces the old.
    fn saw_the_same(&mut self, plan: &mut Plan) -> Result<bool> {
        let Some(mut stored) = plan.stored.filter(|stored| !stored.reruns) else { return Ok(true) };
        let record = match stored.evidence {
            Evidence::Version1 => {
                let is_gone = |name: &String| stored.ok && !Path::new(name).exists();
                return Ok(self.trusts_version_1 && !plan.stdout_file.as_ref().is_some_and(is_gone));
            }
            Evidence::KeyAlone => Record::default(),
            Evidence::Recorded => {
                self.rows.read(stored.offset)?;
                serde_json::from_slice(&self.rows.line)
                    .with_context(|| format!("cannot read line {} of the results", stored.line + 1))?
            }
        };
        if !self.recorder.is_as_seen(plan, &record.saw)? {
            return Ok(false);
        }
        stored.reruns = !self.recorder.is_as_written(&record);
        plan.stored = Some(stored);
        for file in record.wrote.iter().filter(|file| file.overwrote && !stored.reruns) {
            self.inputs.add_overwritten(file.path.as_ref());
        }
        Ok(true)
    }
}

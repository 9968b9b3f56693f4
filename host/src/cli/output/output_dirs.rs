//! `--output-dir`, whose folders a job finds without what its earlier attempts wrote.

use super::set_aside::SetAside;
use crate::cli::links::Writable;
use crate::cli::named_inputs::NamedInputs;
use crate::cli::plan::Plan;
use crate::cli::seen::{Leftover, Recorder};
use anyhow::{Context, Result};
use std::sync::Arc;

pub struct OutputDirs {
    pub inputs: Arc<NamedInputs>,
    pub writable: Writable,
    pub set_aside: SetAside,
}

impl OutputDirs {
    /// A file that has become an input stays.
    pub fn prepare(&mut self, plan: &Plan, recorder: &Recorder) -> Result<()> {
        let undone = recorder.undo_earlier_attempts(plan, |path, leftover| match leftover {
            _ if self.inputs.check_output(path).is_err() => Ok(false),
            Leftover::Whole => self.set_aside.take(path, &self.writable).map(|()| true),
            Leftover::Appended(length) => {
                self.set_aside.take_appended(path, length, &self.writable).map(|()| true)
            }
        });
        undone.with_context(|| format!("cannot move aside the earlier output of job {}", plan.index))
    }
}

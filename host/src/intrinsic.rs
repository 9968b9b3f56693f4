//! The functions of the guest's module `gpuwasm`: a job's place among the others, and barriers.

use crate::Batch;
use crate::batch::MAX_TOGETHER;
use anyhow::{Result, ensure};
use gpuwasm_cl::Type;
use gpuwasm_compiler::{Signature, ValueType};

pub(crate) const MODULE: &str = "gpuwasm";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intrinsic {
    Index,
    Count,
    Barrier(Option<Vote>),
}

/// What a barrier returns of its arguments: how many are not 0, whether all are not, or any is not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vote {
    Count,
    And,
    Or,
}

impl Intrinsic {
    pub fn named(module: &str, name: &str) -> Option<Self> {
        Some(match name {
            _ if module != MODULE => return None,
            "index" => Self::Index,
            "count" => Self::Count,
            "sync" => Self::Barrier(None),
            "sync_count" => Self::Barrier(Some(Vote::Count)),
            "sync_and" => Self::Barrier(Some(Vote::And)),
            "sync_or" => Self::Barrier(Some(Vote::Or)),
            _ => return None,
        })
    }

    pub fn signature(self) -> Signature {
        let (params, results) = match self {
            Self::Index | Self::Count => (0, 1),
            Self::Barrier(None) => (0, 0),
            Self::Barrier(Some(_)) => (1, 1),
        };
        let words = |count| vec![ValueType::Number(Type::I32); count];
        Signature { params: words(params), results: words(results) }
    }
}

impl Batch {
    /// Says that the jobs are those with the indices below `count`, as under `gpuwasm run`. It is
    /// what the guest's import `gpuwasm.count` returns, and a module with a barrier needs it.
    pub fn count(mut self, count: u64) -> Self {
        self.count = count;
        self
    }

    /// How many jobs of neighbouring indices meet at each barrier. The default is all. 0 counts as 1.
    ///
    /// A block's jobs must be given one after another, and are all in flight at once, whatever
    /// [`Batch::lanes`] says. One that is not given counts as having exited. One that fails ends the
    /// others as [`crate::Status::Cancelled`].
    pub fn block(mut self, jobs: u64) -> Self {
        self.block = jobs.max(1);
        self
    }

    /// `None` unless the module imports a barrier.
    pub(crate) fn block_size(&self) -> Option<u64> {
        self.module.has_barrier().then(|| self.block.min(self.count).max(1))
    }

    pub(crate) fn check_blocks(&self) -> Result<()> {
        ensure!(
            !self.module.has_barrier() || self.count > 0 && !self.warm,
            "it imports a barrier, so it runs only under `gpuwasm run`, or in a batch that has a `count`"
        );
        ensure!(
            self.block_size().is_none_or(|jobs| jobs <= MAX_TOGETHER),
            "its barrier's block exceeds the limit of {MAX_TOGETHER} jobs (--block)"
        );
        Ok(())
    }
}

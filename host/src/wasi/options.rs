//! What a batch lets its jobs see of the host.

use anyhow::Result;

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {}

impl Options {
    pub fn check(&self) -> Result<()> {
        Ok(())
    }
}

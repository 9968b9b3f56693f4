//! Buffers for devices whose memory is the host's.

use anyhow::{Context, Result};
use memmap2::MmapMut;

/// The system commits it only as it is touched. Huge pages make that ten times cheaper.
pub(super) fn map(bytes: usize) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes.max(1)).with_context(|| format!("cannot allocate {bytes} bytes"))?;
    #[cfg(target_os = "linux")]
    if let Err(error) = memory.advise(memmap2::Advice::HugePage) {
        tracing::trace!("no huge pages: {error}");
    }
    Ok(memory)
}

//! Buffers for devices whose memory is the host's.

use anyhow::{Context, Result};
use memmap2::MmapMut;

/// The system commits it only as it is touched. Huge pages make that ten times cheaper if it is
/// `dense`, and far dearer if it is not.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(super) fn map(bytes: usize, dense: bool) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes.max(1)).with_context(|| format!("cannot allocate {bytes} bytes"))?;
    #[cfg(target_os = "linux")]
    if let Err(error) =
        memory.advise(if dense { memmap2::Advice::HugePage } else { memmap2::Advice::NoHugePage })
    {
        tracing::trace!("no huge pages: {error}");
    }
    Ok(memory)
}

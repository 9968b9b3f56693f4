//! What a helper tells its parent, on its stdout.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Built(Vec<u8>),
    /// With the compiler's words.
    Failed(String),
    /// The device may serve one process at a time.
    DeviceUnavailable,
}

impl Reply {
    /// Its length comes last, since the helper's program may have printed something as it started.
    pub fn to_bytes(&self) -> postcard::Result<Vec<u8>> {
        let mut bytes = postcard::to_stdvec(self)?;
        bytes.extend((bytes.len() as u64).to_le_bytes());
        Ok(bytes)
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (rest, length) = bytes.split_last_chunk()?;
        let start = rest.len().checked_sub(u64::from_le_bytes(*length).try_into().ok()?)?;
        postcard::from_bytes(&rest[start..]).ok()
    }
}

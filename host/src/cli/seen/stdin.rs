//! The stdin of `run`, of which a job has seen only the start that it read. A check reads no further, since the
//! rest may never come.

use super::record::SeenStdin;
use crate::cli::lock;
use anyhow::{Context, Result};
use gpuwasm::SharedInput;
use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Mutex;

pub struct StdinHashes {
    input: SharedInput,
    /// By how many bytes were asked for. Most jobs read as many as the others.
    known: Mutex<HashMap<u64, String>>,
}

impl StdinHashes {
    pub fn new(input: SharedInput) -> Self {
        Self { input, known: Mutex::default() }
    }

    pub fn see(&self, bytes: u64, to_end: bool) -> Result<SeenStdin> {
        // If it has more, that one byte changes the hash.
        let wanted = bytes.saturating_add(to_end.into());
        let known = lock(&self.known).get(&wanted).cloned();
        let hash = known.map_or_else(|| self.hash(wanted), Ok).context("cannot read stdin")?;
        lock(&self.known).insert(wanted, hash.clone());
        Ok(SeenStdin { bytes, hash, to_end })
    }

    pub fn is_as_seen(&self, seen: &SeenStdin) -> Result<bool> {
        Ok(self.see(seen.bytes, seen.to_end)? == *seen)
    }

    fn hash(&self, bytes: u64) -> io::Result<String> {
        Ok(blake3::Hasher::new().update_reader(self.input.open().take(bytes))?.finalize().to_hex()[..32]
            .into())
    }
}

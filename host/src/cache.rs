//! The disk cache of built kernels and profiles.
//!
//! It holds native code, so its folder must be the user's own. An entry is a checksum and its
//! content, written by rename; one that fails its checksum is as good as absent, since a damaged
//! binary can crash a driver. Nothing in it is needed: any of it can be deleted at any time.

use anyhow::{Context, Result, ensure};
use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// Entries have a folder of their own, so that clearing the cache can never take a user's files.
const ENTRIES: &str = "entries";

/// Where the cache is: `GPUWASM_CACHE_DIR`, else `gpuwasm` in the user's cache folder.
pub fn cache_dir() -> Result<PathBuf> {
    let chosen = std::env::var_os("GPUWASM_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    chosen
        .or_else(|| Some(dirs::cache_dir()?.join("gpuwasm")))
        .context("there is no home folder; set GPUWASM_CACHE_DIR")
}

/// Deletes everything that is cached in [`cache_dir`].
pub fn clear_cache() -> Result<()> {
    let entries = cache_dir()?.join(ENTRIES);
    match fs::remove_dir_all(&entries) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot clear {}", entries.display())),
    }
}

/// The name of an entry that depends on all of `parts`, and on this release.
pub(crate) fn key(kind: &str, parts: &[&[u8]]) -> String {
    let mut hasher = blake3::Hasher::new_derive_key(concat!("gpuwasm cache ", env!("CARGO_PKG_VERSION")));
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    format!("{kind}-{}", &hasher.finalize().to_hex()[..32])
}

#[derive(Clone)]
pub(crate) struct Cache {
    entries: PathBuf,
}

impl Cache {
    pub fn open(dir: &Path) -> Result<Self> {
        let entries = std::path::absolute(dir)?.join(ENTRIES);
        let opened = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&entries)
            .and_then(|()| entries.metadata());
        let metadata = opened.with_context(|| format!("cannot create {}", entries.display()))?;
        ensure!(
            metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0,
            "other users can write to {}",
            entries.display()
        );
        Ok(Self { entries })
    }

    /// What [`Cache::open`] was given.
    pub fn dir(&self) -> &Path {
        self.entries.parent().unwrap_or(&self.entries)
    }

    /// Whether its entries are within `dir`, which has no symbolic link in its path, or the reverse.
    pub fn overlaps(&self, dir: &Path) -> bool {
        self.entries.canonicalize().is_ok_and(|entries| entries.starts_with(dir) || dir.starts_with(entries))
    }

    /// A file that goes with an entry.
    pub fn companion(&self, key: &str, extension: &str) -> PathBuf {
        self.entries.join(key).with_extension(extension)
    }

    pub fn read(&self, key: &str) -> Option<Vec<u8>> {
        let entry = fs::read(self.entries.join(key)).ok()?;
        let whole =
            entry.split_at_checked(blake3::OUT_LEN).filter(|(sum, content)| checksum(key, content) == **sum);
        if whole.is_none() {
            tracing::info!("cache entry {key} is damaged");
        }
        Some(whole?.1.to_vec())
    }

    pub fn remove(&self, key: &str) {
        _ = fs::remove_file(self.entries.join(key));
    }

    pub fn write(&self, key: &str, content: &[u8]) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.entries)?;
        file.write_all(checksum(key, content).as_bytes())?;
        file.write_all(content)?;
        file.persist(self.entries.join(key))?;
        Ok(())
    }
}

fn checksum(key: &str, content: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(key.as_bytes()).update(content).finalize()
}

//! Folders for a compiler to work in.
//!
//! A guest that could change a file there would get its own native code loaded. So they are never in `TMPDIR`, which
//! a mount may well hold, but in places that `locations.rs` keeps guests out of.

use super::create_private;
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tempfile::TempDir;

/// In the cache's folder.
pub(super) const FOLDER: &str = "gpuwasm-builds";
const PREFIX: &str = "build-";
/// No build takes so long. An older folder is that of one that was killed.
const MAX_AGE: Duration = Duration::from_secs(2 * 3600);

/// For what all of a user's builds share, whichever caches they use. Batch systems set `TMPDIR` anew for each process.
pub(crate) fn user_build_folder() -> PathBuf {
    format!("/tmp/{FOLDER}-{}", rustix::process::geteuid().as_raw()).into()
}

/// An empty folder, in the cache's if that can be written.
pub(crate) fn scratch_folder(cache_dir: Option<&Path>) -> Result<TempDir> {
    let in_cache = cache_dir.and_then(|dir| create_in(&dir.join(FOLDER)).ok());
    in_cache.map_or_else(|| create_in(&user_build_folder()), Ok)
}

fn create_in(parent: &Path) -> Result<TempDir> {
    let parent = create_private(parent)?;
    for entry in parent.read_dir()?.flatten() {
        let age =
            entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(MAX_AGE) && entry.file_name().to_string_lossy().starts_with(PREFIX) {
            _ = std::fs::remove_dir_all(entry.path());
        }
    }
    Ok(tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?)
}

//! PoCL's own cache, which is kept inside ours so that clearing one clears both.
//!
//! PoCL aborts if its files vanish while it runs. So each process holds a shared lock on the folder that
//! the link `current` names. Clearing removes the link, and a folder is deleted once nobody holds it.

use super::create_private;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub(super) const FOLDER: &str = "gpuwasm-drivers";
const CURRENT: &str = "current";

/// Whether a gpuwasm that started this process chose this folder, and not the user.
pub(crate) fn is_ours(folder: &Path) -> bool {
    folder.parent().is_some_and(|parent| parent.ends_with(FOLDER))
}

/// The folder for the driver, which stays for as long as this process does.
pub(crate) fn hold(cache_dir: &Path) -> Result<PathBuf> {
    let parent = create_private(&cache_dir.join(FOLDER))?;
    let _exclusive = lock_exclusively(&parent)?;
    let link = parent.join(CURRENT);
    if !link.is_dir() {
        _ = fs::remove_file(&link);
        let folder = tempfile::Builder::new().prefix("pocl-").tempdir_in(&parent)?.keep();
        symlink(folder.strip_prefix(&parent)?, &link)?;
    }
    let folder = parent.join(link.read_link()?);
    rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK).context("it is read-only")?;
    let held = File::open(&folder)?;
    held.lock_shared()?;
    std::mem::forget(held);
    delete_unused(&parent)?;
    Ok(folder)
}

pub(super) fn clear(cache_dir: &Path) -> std::io::Result<()> {
    let parent = cache_dir.join(FOLDER);
    let _exclusive = match lock_exclusively(&parent) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        held => held?,
    };
    super::remove_if_present(&parent.join(CURRENT))?;
    delete_unused(&parent)
}

fn lock_exclusively(folder: &Path) -> std::io::Result<File> {
    let file = File::open(folder)?;
    file.lock().map(|()| file)
}

fn delete_unused(parent: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() && File::open(entry.path())?.try_lock().is_ok() {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

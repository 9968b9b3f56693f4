//! Files that appear whole or not at all.

use crate::cli::hash::short_hash;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The same for each run, so that the next one removes what a killed one left.
fn temporary(path: &Path) -> PathBuf {
    let hash = u128::from_be_bytes(short_hash(path.file_name().unwrap_or_default().as_bytes()));
    path.with_file_name(format!(".gpuwasm-{hash:032x}.tmp"))
}

/// Makes a file beside `path`, and any folders that it needs, and renames it once it is filled.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let temporary = temporary(path);
    let mut file = File::create_new(&temporary).or_else(|error| {
        match (error.kind(), path.parent()) {
            (ErrorKind::AlreadyExists, _) => fs::remove_file(&temporary)?,
            (ErrorKind::NotFound, Some(folder)) => fs::create_dir_all(folder)?,
            _ => return Err(error),
        }
        File::create_new(&temporary)
    })?;
    fill(&mut file).and_then(|()| fs::rename(&temporary, path)).inspect_err(|_| remove_leftover(path))
}

pub fn remove_leftover(path: &Path) {
    _ = fs::remove_file(temporary(path));
}

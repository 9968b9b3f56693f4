//! The files that a command reads or writes as a whole. No output may take the place of one.

use crate::cli::args::Options;
use crate::cli::exit::Usage;
use crate::cli::is_standard_stream;
use crate::cli::results::old_rows_path;
use anyhow::{Context, Result};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A file, by whatever name: its device and inode, or else those of the nearest folder above it
/// and the path from there.
type Place = (u64, u64, PathBuf);

/// `None` for a pipe or a device, which holds nothing that could be lost.
fn place(path: &Path) -> Option<Place> {
    let path = Path::new(".").join(path);
    let (found, metadata) = path.ancestors().find_map(|step| Some((step, step.metadata().ok()?)))?;
    let rest = path.strip_prefix(found).ok()?.into();
    (metadata.is_file() || metadata.is_dir()).then(|| (metadata.dev(), metadata.ino(), rest))
}

/// The place of each, with what it is called in a message.
#[derive(Default)]
pub struct OwnFiles(Vec<(Place, &'static str)>);

impl OwnFiles {
    /// Fails if one would be written over another. A file's place changes when it is created.
    pub fn new(options: &Options, job_file: Option<&Path>) -> Result<Self, Usage> {
        let (mut own, output) = (Self::default(), &options.output);
        let job_file =
            job_file.map(|path| if is_standard_stream(path) { Path::new("/dev/stdin") } else { path });
        own.add(&options.module, "the module");
        match job_file {
            Some(path) => own.add(path, "the job file"),
            None => own.add("/dev/stdin".as_ref(), "stdin"),
        }
        let old_rows = output.results.iter().filter(|_| output.resumes()).map(|path| old_rows_path(path));
        for path in options.reports().filter(|path| !is_standard_stream(path)).cloned().chain(old_rows) {
            own.check(&path)
                .map_err(|error| Usage(format!("cannot write to {}: {error}", path.display())))?;
            let is_results = output.results.as_ref() == Some(&path);
            own.add(&path, if is_results { "the results file" } else { "another output of this command" });
        }
        Ok(own)
    }

    fn add(&mut self, path: &Path, name: &'static str) {
        self.0.extend(place(path).map(|place| (place, name)));
    }

    pub fn check(&self, path: &Path) -> io::Result<()> {
        let place = place(path);
        let taken = self.0.iter().find(|(own, _)| Some(own) == place.as_ref());
        taken.map_or(Ok(()), |(_, name)| Err(io::Error::other(format!("it is {name}"))))
    }
}

/// Whether `path` is to be written where it is, never replaced or emptied: a pipe, a device, or
/// a name for one of our descriptors, as `/dev/stdout` is even when that is a plain file.
pub fn is_stream(path: &Path) -> bool {
    let is_descriptor = |target: PathBuf| {
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        folder.into_iter().chain([target]).any(|path| path.starts_with("/proc"))
    };
    // On macOS the names in /dev/fd are no links.
    let is_named = || {
        path.read_link().is_ok_and(is_descriptor)
            || path.canonicalize().is_ok_and(|real| real.starts_with("/dev/fd"))
    };
    path.metadata().is_ok_and(|file| !file.is_dir() && (!file.is_file() || is_named()))
}

pub fn create_folder_of(path: &Path) -> Result<()> {
    let created = path.parent().map_or(Ok(()), fs::create_dir_all);
    created.with_context(|| format!("cannot create {}", path.display()))
}

//! Moves an earlier attempt's files out of a job's way. Nothing is deleted.

use crate::cli::links::Writable;
use crate::cli::terminal::say;
use rustix::fs::OFlags;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Within the outputs' own folder, so on their disk, and hidden, so that no `*` takes it for an output.
const FOLDER: &str = ".gpuwasm-old";

pub struct SetAside {
    /// The part of the template that is the same for all jobs.
    outputs: PathBuf,
    /// This run's numbered folder, made at its first use.
    folder: Option<PathBuf>,
}

impl SetAside {
    pub fn new(outputs: String) -> Self {
        Self { outputs: outputs.into(), folder: None }
    }

    /// A folder's content must have gone first. One that still holds something stays too.
    pub fn take(&mut self, path: &Path, writable: &Writable) -> io::Result<()> {
        let to = self.place_for(path, writable)?;
        if path.symlink_metadata()?.is_dir() {
            return fs::create_dir_all(to).map(|()| _ = fs::remove_dir(path));
        }
        fs::rename(path, to)
    }

    /// Copies a file, and cuts it back to the length that it had.
    pub fn take_appended(&mut self, path: &Path, length: u64, writable: &Writable) -> io::Result<()> {
        let to = self.place_for(path, writable)?;
        let mut file =
            File::options().read(true).write(true).custom_flags(OFlags::NOFOLLOW.bits() as i32).open(path)?;
        io::copy(&mut file, &mut File::create_new(to)?)?;
        file.set_len(length)
    }

    fn place_for(&mut self, path: &Path, writable: &Writable) -> io::Result<PathBuf> {
        let below = path.strip_prefix(&self.outputs).map_err(io::Error::other)?;
        let to = self.folder(writable)?.join(below);
        let folder = to.parent().unwrap_or(&to);
        writable.check(folder).and_then(|()| fs::create_dir_all(folder))?;
        Ok(to)
    }

    fn folder(&mut self, writable: &Writable) -> io::Result<&Path> {
        let folder = self.folder.take().map_or_else(|| self.create_folder(writable), Ok)?;
        Ok(self.folder.insert(folder))
    }

    fn create_folder(&self, writable: &Writable) -> io::Result<PathBuf> {
        let parent = self.outputs.join(FOLDER);
        writable.check(&parent).and_then(|()| fs::create_dir_all(&parent))?;
        let mut number = 1;
        loop {
            let folder = parent.join(number.to_string());
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                created => {
                    created?;
                    say(format!("moving the outputs of earlier attempts to {}", folder.display()));
                    return Ok(folder);
                }
            }
        }
    }
}

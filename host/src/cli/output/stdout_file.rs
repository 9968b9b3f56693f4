//! `--stdout-file`.

use super::console::values_line;
use super::set_aside::SetAside;
use crate::cli::hash::short_hash;
use crate::cli::links::Writable;
use crate::cli::named_inputs::NamedInputs;
use crate::cli::own_files::{OwnFiles, is_stream};
use crate::cli::replace::{remove_leftover, replace};
use crate::cli::results::Ending;
use crate::cli::seen::{Record, Recorder, WrittenFile};
use crate::cli::terminal::say;
use anyhow::{Context, Error, Result};
use gpuwasm::Outcome;
use rustix::fs::{XattrFlags, fsetxattr, getxattr};
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

/// An extended attribute, which tells a job's output from a file of the user's.
const MARK: &str = "user.gpuwasm.output";

pub struct StdoutFiles {
    /// Hashes of the names in resumed rows. Those files may be from a release or a disk that has no marks.
    pub of_earlier_rows: HashSet<[u8; 16]>,
    pub has_told_of_older_file: bool,
    pub own: Arc<OwnFiles>,
    pub inputs: Arc<NamedInputs>,
    pub recorder: Option<Arc<Recorder>>,
    pub writable: Writable,
    pub set_aside: SetAside,
    /// The last pipe or device. It stays open, or its reader would see an end after each job.
    pub stream: Option<(String, File)>,
}

impl StdoutFiles {
    /// Writes the stdout of a job that exited 0. A full disk is an error of the whole batch, and any
    /// other fault one of this job.
    pub fn write<'a>(
        &mut self,
        name: &'a str,
        outcome: &Outcome,
        ending: &mut Ending<'a>,
        record: &mut Record,
    ) -> Result<()> {
        if !outcome.ok() {
            return self.clear(name);
        }
        let fill = |file: &mut File| {
            file.write_all(&outcome.stdout)
                .and_then(|()| file.write_all(values_line(&outcome.values).as_bytes()))
        };
        let path = Path::new(name);
        let written = self.own.check(path).and_then(|()| match is_stream(path) {
            true => self.writable.check(path).and_then(|()| fill(self.stream(name)?)),
            false => {
                self.writable.check(path.parent().unwrap_or(path))?;
                let write = || {
                    change(self.recorder.as_deref(), path, || {
                        replace(path, |file| {
                            _ = fsetxattr(&*file, MARK, b"", XattrFlags::empty());
                            fill(file)
                        })
                    })
                };
                let overwrote = self.inputs.write_output(path, write)?;
                record
                    .wrote
                    .extend(self.recorder.is_some().then(|| WrittenFile::stdout_file(name, overwrote)));
                Ok(())
            }
        });
        match written
            .map_err(|error| (error.kind(), Error::new(error).context(format!("cannot write to {name}"))))
        {
            Ok(()) => ending.stdout_file = Some(name.into()),
            Err((ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge, error)) => {
                return Err(error);
            }
            Err((_, error)) => ending.fail(format!("{error:#}")),
        }
        Ok(())
    }

    /// For a job that has failed. An earlier job's file in the place of its output would pass for that.
    pub fn clear(&mut self, name: &str) -> Result<()> {
        let path = Path::new(name);
        remove_leftover(path);
        let is_ours_to_replace = || {
            let checked = self.own.check(path).and_then(|()| self.inputs.check_output(path));
            checked.and_then(|()| self.writable.check(path.parent().unwrap_or(path))).is_ok()
        };
        if !path.is_file() || is_stream(path) || !is_ours_to_replace() {
            return Ok(());
        }
        if self.of_earlier_rows.contains(&short_hash(name.as_bytes()))
            || getxattr(path, MARK, &mut [0u8; 1]).is_ok()
        {
            let moved = change(self.recorder.as_deref(), path, || self.set_aside.take(path, &self.writable));
            moved.with_context(|| {
                format!("cannot move aside {name}, which is not the output of its failed job")
            })?;
        } else if !std::mem::replace(&mut self.has_told_of_older_file, true) {
            say(format!("{name} is an older file, and not the output of its job, which failed"));
        }
        Ok(())
    }

    fn stream(&mut self, name: &str) -> io::Result<&mut File> {
        let open = || File::options().append(true).open(name).map(|file| (name.into(), file));
        let stream = self.stream.take().filter(|(last, _)| last == name).map_or_else(open, Ok)?;
        Ok(&mut self.stream.insert(stream).1)
    }
}

fn change(
    recorder: Option<&Recorder>,
    path: &Path,
    change: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    match recorder {
        Some(recorder) => recorder.as_own_write(path, change),
        None => change(),
    }
}

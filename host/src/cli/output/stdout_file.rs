//! `--stdout-file`.

use super::console::values_line;
use crate::cli::links::Writable;
use crate::cli::own_files::{OwnFiles, is_stream};
use crate::cli::replace::{remove_leftover, replace};
use crate::cli::results::Ending;
use anyhow::{Error, Result};
use gpuwasm::Outcome;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

#[derive(Default)]
pub struct StdoutFiles {
    pub own: OwnFiles,
    /// The last pipe or device. It stays open, or its reader would see an end after each job.
    stream: Option<(String, File)>,
}

impl StdoutFiles {
    /// Writes the stdout of a job that exited 0. A full disk is an error of the whole batch, and any
    /// other fault one of this job.
    pub fn write<'a>(
        &mut self,
        name: &'a str,
        outcome: &Outcome,
        ending: &mut Ending<'a>,
        writable: &Writable,
    ) -> Result<()> {
        let path = Path::new(name);
        if !outcome.ok() {
            remove_leftover(path);
            return Ok(());
        }
        let fill = |file: &mut File| {
            file.write_all(&outcome.stdout)
                .and_then(|()| file.write_all(values_line(&outcome.values).as_bytes()))
        };
        let written = self.own.check(path).and_then(|()| match is_stream(path) {
            true => writable.check(path).and_then(|()| fill(self.stream(name)?)),
            false => writable.check(path.parent().unwrap_or(path)).and_then(|()| replace(path, fill)),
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

    fn stream(&mut self, name: &str) -> io::Result<&mut File> {
        let open = || File::options().append(true).open(name).map(|file| (name.into(), file));
        let stream = self.stream.take().filter(|(last, _)| last == name).map_or_else(open, Ok)?;
        Ok(&mut self.stream.insert(stream).1)
    }
}

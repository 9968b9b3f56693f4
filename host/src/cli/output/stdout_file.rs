//! `--stdout-file`.

use super::console::values_line;
use crate::cli::links::Writable;
use crate::cli::replace::{remove_leftover, replace};
use crate::cli::results::Ending;
use anyhow::{Error, Result};
use gpuwasm::Outcome;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

/// Writes the stdout of a job that exited 0. A full disk is an error of the whole batch, and any
/// other fault one of this job.
pub fn write<'a>(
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
        file.write_all(&outcome.stdout).and_then(|()| file.write_all(values_line(&outcome.values).as_bytes()))
    };
    // To rename a file over /dev/null would take that from the whole system.
    let written = match path.parent().is_some_and(|folder| folder == "/dev" || folder == "/dev/fd") {
        true => File::options().append(true).open(path).and_then(|mut file| fill(&mut file)),
        false => writable.check(path.parent().unwrap_or(path)).and_then(|()| replace(path, fill)),
    };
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

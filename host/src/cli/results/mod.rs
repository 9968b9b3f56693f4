//! The results file: a line of JSON for each job, written as it ends.
//!
//! Rows are only ever added to its end, and it is only ever replaced whole, so that it can be
//! resumed after a kill at any moment.

mod checking;
mod earlier;
mod matching;
mod old_rows;
mod reader;
mod row;

pub use checking::Checker;
pub use earlier::Earlier;
pub use matching::{Entry, Evidence, Matcher, Stored};
pub use old_rows::old_rows_path;
pub use reader::LineReader;
pub use row::{Ending, Frame, Row};

use crate::cli::args::Output;
use crate::cli::exit::Usage;
use crate::cli::own_files::create_folder_of;
use anyhow::{Context, Result, ensure};
use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::Path;

pub struct ResultsFile {
    file: File,
    name: String,
    /// Whole rows that are still to be written.
    pub buffer: Vec<u8>,
}

impl ResultsFile {
    /// `None` for stdout.
    pub fn open(path: &Path, options: &Output) -> Result<Option<Self>> {
        let (name, is_stdout) = (path.display().to_string(), crate::cli::is_standard_stream(path));
        // A pipe or a device holds no results that could be lost.
        let is_stream = is_stdout || path.metadata().is_ok_and(|existing| !existing.is_file());
        ensure!(
            !(is_stream && options.resumes()),
            Usage(format!("cannot resume from {name}: it is not a file"))
        );
        if is_stdout {
            return Ok(None);
        }
        create_folder_of(path)?;
        let may_exist = is_stream || options.overwrite || options.resumes();
        let file = match File::options().append(true).create(true).create_new(!may_exist).open(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let advice = "give --resume to go on with it, or --overwrite to replace it";
                return Err(Usage(format!("{name} exists; {advice}")).into());
            }
            file => file.with_context(|| format!("cannot create {name}"))?,
        };
        // A file system that has no locks is no reason to stop.
        let is_in_use = !is_stream && matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(!is_in_use, Usage(format!("another gpuwasm is writing to {name}")));
        if options.overwrite && !is_stream {
            file.set_len(0).with_context(|| format!("cannot empty {name}"))?;
        }
        Ok(Some(Self { file, name, buffer: Vec::new() }))
    }

    /// Leaves no part of a row behind if it fails.
    pub fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let before = self.length();
        let written = self.file.write_all(&self.buffer);
        if written.is_err() {
            let part = self.buffer.get(..self.length().saturating_sub(before) as usize).unwrap_or_default();
            let whole = part.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
            if whole < part.len() {
                _ = self.file.set_len(before + whole as u64);
            }
        }
        self.buffer.clear();
        written.with_context(|| format!("cannot write to {}", self.name))
    }

    fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }
}

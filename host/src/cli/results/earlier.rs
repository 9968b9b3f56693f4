//! The rows that a resumed results file starts with, and what becomes of them.

use super::ResultsFile;
use super::matching::{Entry, Evidence, Stored};
use super::old_rows::{OldRows, old_rows_path};
use super::reader::LineReader;
use super::row::{Ending, FORMAT_VERSION};
use crate::cli::hash::short_hash;
use crate::cli::replace::{remove_leftover, replace};
use crate::cli::seen::Saw;
use anyhow::{Context, Result, bail};
use gpuwasm::Status;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// A row's *fate* is the index of the job that keeps it, or one of these.
const UNMATCHED: u64 = u64::MAX;
const SUPERSEDED: u64 = u64::MAX - 1;

/// What it takes to match a row.
#[derive(Deserialize)]
struct Head<'a> {
    v: u32,
    #[serde(borrow)]
    index: &'a RawValue,
    key: &'a str,
    ok: bool,
    status: &'a str,
    message: Option<String>,
    #[serde(borrow)]
    saw: Option<&'a RawValue>,
    wrote: Option<IgnoredAny>,
    stdout_file: Option<String>,
}

pub struct Earlier {
    /// With no link in it, since the file is replaced.
    path: PathBuf,
    pub old_path: PathBuf,
    reader: LineReader,
    /// The fate of each line.
    fates: Vec<u64>,
    /// Whether a kept row has a new index.
    has_moved: bool,
    /// A hash of the name of each file that a row has as its stdout.
    pub stdout_files: HashSet<[u8; 16]>,
}

impl Earlier {
    /// Reads the rows, and drops a torn last line. A file with any other fault is left as it is.
    pub fn load(path: &Path, results: &mut ResultsFile, retry_failed: bool) -> Result<(Self, Vec<Entry>)> {
        let (old_path, path) = (old_rows_path(path), path.canonicalize()?);
        let reader = LineReader::open(&path)?;
        let mut earlier = Self {
            path,
            old_path,
            reader,
            fates: Vec::new(),
            has_moved: false,
            stdout_files: HashSet::new(),
        };
        let mut entries = earlier.read_entries(results, retry_failed)?;
        // Of two rows for one job, the later is from a rerun.
        entries.sort_unstable_by_key(|entry| (entry.place, std::cmp::Reverse(entry.stored.line)));
        entries.dedup_by_key(|entry| entry.place);
        entries.iter().for_each(|entry| earlier.fates[entry.stored.line as usize] = UNMATCHED);
        remove_leftover(&earlier.path);
        Ok((earlier, entries))
    }

    fn read_entries(&mut self, results: &mut ResultsFile, retry_failed: bool) -> Result<Vec<Entry>> {
        let (mut entries, mut offset) = (Vec::new(), 0);
        while self.reader.read(offset)? {
            let (text, line) = (self.reader.line.trim_ascii(), u32::try_from(self.fates.len())?);
            match entry(text, offset, line, retry_failed) {
                Ok((entry, stdout_file)) => {
                    entries.push(entry);
                    self.stdout_files.extend(stdout_file.map(|name| short_hash(name.as_bytes())));
                }
                Err(_) if text.is_empty() => {}
                Err(_)
                    if self.reader.file.fill_buf()?.is_empty()
                        && is_torn(&self.reader.line, !entries.is_empty()) =>
                {
                    results.file.set_len(offset)?;
                    break;
                }
                Err(error) => return Err(error.context(format!("line {} is not a row of results", line + 1))),
            }
            results.buffer.extend((!self.reader.line.ends_with(b"\n")).then_some(b'\n'));
            self.fates.push(SUPERSEDED);
            offset = self.reader.position;
        }
        results.flush()?;
        self.reader.rewind()?;
        Ok(entries)
    }

    /// Gives a row to the job with this index, and says how that job ended, with its stdout and stderr.
    pub fn keep(&mut self, stored: Stored, index: u64) -> Result<(Ending<'static>, [Vec<u8>; 2])> {
        self.fates[stored.line as usize] = index;
        let read = |earlier: &mut Self| -> Result<_> {
            earlier.reader.read(stored.offset)?;
            earlier.has_moved = earlier.has_moved || index_of(&earlier.reader.line)?.0 != index;
            let ending: Ending = serde_json::from_slice(&earlier.reader.line)?;
            let output = ending.output().context("its output is not base64")?;
            Ok((ending, output))
        };
        read(self).with_context(|| format!("cannot read line {} of {}", stored.line + 1, self.path.display()))
    }

    /// Its job has a new row.
    pub fn supersede(&mut self, stored: Stored) {
        self.fates[stored.line as usize] = SUPERSEDED;
    }

    /// Renumbers the kept rows and removes the superseded ones, all at once. A row that no job
    /// matched is first moved to `old_path` if `is_stale` says so of its index; this gives how many were.
    pub fn settle(&mut self, is_stale: impl Fn(u64) -> bool) -> Result<u64> {
        if !self.has_moved && self.fates.iter().all(|&fate| fate < SUPERSEDED) {
            return Ok(0);
        }
        let (path, old_path, mut stale) = (self.path.clone(), self.old_path.clone(), 0);
        let rewrite = |file: &mut File| {
            let permissions = self.reader.file.get_ref().metadata()?.permissions();
            let mut old = OldRows::new(&old_path, permissions.mode());
            file.set_permissions(permissions)?;
            self.copy(BufWriter::new(&*file), &mut old, is_stale)?;
            stale = old.finish()?;
            file.sync_all()
        };
        replace(&path, rewrite).with_context(|| format!("cannot rewrite {}", path.display()))?;
        Ok(stale)
    }

    fn copy(
        &mut self,
        mut to: impl Write,
        old: &mut OldRows,
        is_stale: impl Fn(u64) -> bool,
    ) -> io::Result<()> {
        let mut offset = 0;
        for fate in std::mem::take(&mut self.fates) {
            self.reader.read(offset)?;
            offset = self.reader.position;
            if fate == SUPERSEDED {
                continue;
            }
            let (index, [before, after]) = index_of(&self.reader.line).map_err(io::Error::other)?;
            if fate == UNMATCHED && is_stale(index) {
                old.add(&self.reader.line)?;
                continue;
            }
            to.write_all(before)?;
            write!(to, "{}", if fate == UNMATCHED { index } else { fate })?;
            to.write_all(after)?;
        }
        io::copy(&mut self.reader.file, &mut to)?;
        to.flush()
    }
}

/// Such an error says nothing of the job itself, which may well succeed in another run.
fn depends_on_the_run(message: &str) -> bool {
    ["(--host-memory)", "cannot allocate", "seen which folders there are"]
        .iter()
        .any(|cause| message.contains(cause))
}

/// With the name of its stdout file.
fn entry(text: &[u8], offset: u64, line: u32, retry_failed: bool) -> Result<(Entry, Option<String>)> {
    let Head { v, index, key, ok, status, message, saw, wrote, stdout_file } = serde_json::from_slice(text)?;
    let evidence = match v {
        1 => Evidence::Version1,
        FORMAT_VERSION if saw.is_none() && wrote.is_none() => Evidence::KeyAlone,
        FORMAT_VERSION => Evidence::Recorded,
        _ => bail!("its format is version {v}, and this gpuwasm knows versions up to {FORMAT_VERSION}"),
    };
    let saw: Option<Saw> = saw.map(|saw| serde_json::from_str(saw.get())).transpose()?;
    let is_pinned = evidence == Evidence::Version1 || saw.is_some_and(|saw| saw.depends_on_index());
    // A key that this version did not make matches no job.
    let key = u128::from_str_radix(key, 16).unwrap_or_default().to_be_bytes();
    let may_succeed =
        status == Status::Error.to_string() && message.is_some_and(|text| depends_on_the_run(&text));
    let reruns = !ok && (retry_failed || may_succeed || status == Status::Cancelled.to_string());
    let stored = Stored { offset, line, ok, reruns, evidence };
    Ok((Entry { place: (key, index.get().parse()?), stored, is_pinned }, stdout_file))
}

/// Whether a last line is the start of a row, or what a crash left after some.
fn is_torn(line: &[u8], follows_rows: bool) -> bool {
    let is_cut_short = serde_json::from_slice::<Head>(line.trim_ascii()).is_err_and(|error| error.is_eof());
    line.starts_with(b"{") && is_cut_short || follows_rows && !line.ends_with(b"\n")
}

/// A row's index, and the bytes on either side of it.
fn index_of(line: &[u8]) -> Result<(u64, [&[u8]; 2])> {
    let index = serde_json::from_slice::<Head>(line)?.index.get();
    let start = index.as_ptr().addr() - line.as_ptr().addr();
    Ok((index.parse()?, [&line[..start], &line[start + index.len()..]]))
}

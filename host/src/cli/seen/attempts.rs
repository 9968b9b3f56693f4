//! Undoes what earlier attempts of a job did in its output folder, before it runs again.

use super::OutputFolder;
use super::journal::Journal;
use super::state::{Aspect, MISSING, resolve};
use super::written::Writer;
use crate::cli::hash::hash_of;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// What an earlier attempt has left at a path.
pub enum Leftover {
    /// It created the file or the folder.
    Whole,
    /// It added to an older file, which had this many bytes.
    Appended(u64),
}

/// `take` says whether it has moved the leftover away.
pub(super) fn undo(
    journal: &mut Journal,
    output: &OutputFolder,
    mut take: impl FnMut(&Path, Leftover) -> io::Result<bool>,
) -> io::Result<()> {
    let writers = [output.writer.clone(), Writer::Repeats { folder: output.name.clone() }];
    let mut paths: Vec<_> = writers.iter().flat_map(|writer| journal.take_earlier_writes(writer)).collect();
    // A folder comes after its content.
    paths.sort_by(|(a, _), (b, _)| b.cmp(a));
    for (real, original) in paths {
        let Some(name) = output.name_of(&real).filter(|name| resolve(name, false) == real) else { continue };
        let is_undone = match original[Aspect::Presence as usize].as_str() {
            MISSING => name.symlink_metadata().is_err() || take(&name, Leftover::Whole)?,
            _ => length_before_appending(&real, &original)
                .map_or(Ok(false), |length| take(&name, Leftover::Appended(length)))?,
        };
        if is_undone {
            journal.release(&real)?;
        }
    }
    Ok(())
}

/// `None` unless the file has grown, and still starts with all that it had.
fn length_before_appending(real: &Path, original: &[String; 3]) -> Option<u64> {
    let length = original[Aspect::Metadata as usize].split(' ').next()?.parse().ok()?;
    real.symlink_metadata().ok().filter(|file| file.is_file() && file.len() > length)?;
    let start = hash_of(File::open(real).ok()?.take(length))?;
    (format!("{start:032x}") == original[Aspect::Content as usize]).then_some(length)
}

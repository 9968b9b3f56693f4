//! The host's files as a row sees them: without the batch's own writes.

use super::journal::Journal;
use super::record::{SeenPath, WrittenFile};
use super::state::{Aspect, MISSING, describe, resolve, settled_stamp, stamp};
use super::written::Written;
use crate::cli::hash::short_hash;
use crate::cli::lock;
use std::collections::{BTreeMap, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// Many jobs may read one large file, or list one large folder.
const MAX_REMEMBERED_STATES: usize = 1 << 16;
/// The start of the names of gpuwasm's temporary files, journals and folders of old outputs.
const HIDDEN: &[u8] = b".gpuwasm-";

pub struct Files {
    /// Their real paths.
    mounts: Vec<PathBuf>,
    pub journal: Mutex<Journal>,
    /// By the real path, with the stamp that it had.
    remembered: Mutex<HashMap<(PathBuf, bool), (String, String)>>,
}

impl Files {
    pub fn new(mounts: Vec<PathBuf>, journal: Journal) -> Self {
        Self { mounts, journal: Mutex::new(journal), remembered: Mutex::default() }
    }

    pub fn is_mounted(&self, real: &Path) -> bool {
        self.mounts.iter().any(|mount| real.starts_with(mount))
    }

    /// `None` for a path that leads where no job can follow. `output` is the real path of its output folder.
    pub fn reachable(&self, path: &Path, follows_link: bool, output: Option<&Path>) -> Option<PathBuf> {
        let is_reachable =
            |real: &PathBuf| self.is_mounted(real) || output.is_some_and(|output| real.starts_with(output));
        (!self.mounts.is_empty() || output.is_some())
            .then(|| resolve(path, follows_link))
            .filter(is_reachable)
    }

    pub fn see(&self, path: &Path, aspect: Aspect, follows_link: bool, output: Option<&Path>) -> SeenPath {
        let mut seen = SeenPath {
            path: path.to_string_lossy().into(),
            aspect,
            follows_link,
            state: "out of reach".into(),
            stamp: None,
            write_id: None,
        };
        let Some(real) = self.reachable(path, follows_link, output) else { return seen };
        if aspect == Aspect::Listing {
            seen.state = self.remembering(&real, aspect, || self.listing(&real)).0;
            return seen;
        }
        let original = || {
            lock(&self.journal)
                .get(&real)
                .map(|written| (written.original[aspect as usize].clone(), written.write_id))
        };
        if original().is_none() {
            (seen.state, seen.stamp) = match aspect {
                Aspect::Content => self.remembering(&real, aspect, || describe(&real, aspect)),
                _ => (describe(&real, aspect), None),
            };
        }
        // Asked again, since a job may have begun to write it meanwhile.
        if let Some((state, write_id)) = original() {
            (seen.state, seen.stamp, seen.write_id) = (state, None, Some(write_id));
        }
        seen
    }

    pub fn is_as_seen(&self, seen: &SeenPath, output: Option<&Path>) -> bool {
        let path = Path::new(&seen.path);
        if seen.stamp.is_some() && seen.stamp == stamp(&resolve(path, seen.follows_link)) {
            return true;
        }
        let now = self.see(path, seen.aspect, seen.follows_link, output);
        now.state == seen.state && (seen.write_id.is_none() || now.write_id == seen.write_id)
    }

    fn remembering(
        &self,
        real: &Path,
        aspect: Aspect,
        state: impl FnOnce() -> String,
    ) -> (String, Option<String>) {
        let Some(stamp) = settled_stamp(real) else { return (state(), None) };
        let key = (real.to_owned(), aspect == Aspect::Listing);
        let known = lock(&self.remembered)
            .get(&key)
            .filter(|(then, _)| *then == stamp)
            .map(|(_, state)| state.clone());
        let state = known.unwrap_or_else(state);
        let mut remembered = lock(&self.remembered);
        if remembered.len() == MAX_REMEMBERED_STATES {
            remembered.clear();
        }
        remembered.insert(key, (stamp.clone(), state.clone()));
        (state, Some(stamp))
    }

    /// A hash of the names and kinds. The journal is read last, since it is told of a write first.
    fn listing(&self, folder: &Path) -> String {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let mut entries: BTreeMap<_, _> =
            entries.map(|entry| (entry.file_name(), describe(&entry.path(), Aspect::Presence))).collect();
        entries.extend(lock(&self.journal).originals_in(folder));
        entries.retain(|name, presence| presence != MISSING && !name.as_bytes().starts_with(HIDDEN));
        let parts =
            entries.iter().flat_map(|(name, presence)| [name.as_bytes(), b"\0", presence.as_bytes(), b"\0"]);
        format!("{:032x}", u128::from_le_bytes(short_hash(&parts.collect::<Vec<_>>().concat())))
    }

    /// The folders in a mount that the host will create so that there is this one.
    pub fn missing_folders<'a>(&'a self, real: &'a Path) -> impl Iterator<Item = &'a Path> {
        real.ancestors().take_while(|folder| self.is_mounted(folder) && !folder.exists())
    }

    /// What stands at one of a job's outputs, unless nothing does.
    pub fn describe_output(&self, path: String, real: &Path) -> Option<WrittenFile> {
        let known = |written: &Written| {
            (
                written.write_id,
                written.writer.is_several(),
                written.original[Aspect::Presence as usize] == "file",
            )
        };
        let (write_id, is_shared, overwrote) = lock(&self.journal).get(real).map(known)?;
        // A log that all repeats append to would be read again for each.
        let state = if is_shared { String::new() } else { describe(real, Aspect::Content) };
        Some(WrittenFile { path, state, stamp: Some(stamp(real)?), write_id: Some(write_id), overwrote })
    }

    /// What other jobs of the batch have since done to it does not count.
    pub fn is_as_written(&self, file: &WrittenFile) -> bool {
        let real = resolve(file.path.as_ref(), false);
        let is_shared =
            |written: &Written| written.writer.is_several() && Some(written.write_id) == file.write_id;
        file.stamp.is_some() && file.stamp == stamp(&real)
            || lock(&self.journal).get(&real).is_some_and(is_shared)
            || file.state == describe(&real, Aspect::Content)
    }
}

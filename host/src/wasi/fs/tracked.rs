//! Keeps track of the files of a shared start or a warm instance, so that they can be opened for its copies.
//!
//! `wasi-common` gives nothing back from its table, so each file and folder is noted here as it is opened.

use super::FileSystem;
use super::dir::Directory;
use super::file::OpenFile;
use super::given::normal;
use super::observed::Observed;
use crate::model::{FileUse, Job};
use crate::sync::lock;
use crate::wasi::guest::Step;
use gpuwasm_cl::hypercall::Wasi;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use wasi_common::file::{FdFlags, FileAccessMode};

#[derive(Clone)]
pub(super) enum Opened {
    File(OpenFile, FileAccessMode),
    Dir(Directory),
}

/// What a guest has open besides its mounts, by key.
#[derive(Clone, Default)]
pub(in crate::wasi) struct OpenFiles(pub(super) BTreeMap<u32, Opened>);

/// The guest's paths that a shared start has used, and the folders among them that it has listed.
#[derive(Default)]
pub(crate) struct UsedPaths {
    all: BTreeSet<String>,
    listed: BTreeSet<String>,
}

impl UsedPaths {
    /// The first of a job's own files that the start would have come upon, had it been there.
    pub fn among_files_of<'a>(&self, job: &'a Job) -> Option<&'a str> {
        let was_used = |path: String| {
            self.all.contains(&path) || self.listed.iter().any(|folder| path.starts_with(folder))
        };
        job.files.iter().map(|(guest, _)| guest.as_str()).find(|guest| normal(guest).is_some_and(was_used))
    }
}

/// One guest's notes.
#[derive(Default)]
pub(super) struct Tracker {
    /// From the end of its `open_file` until `FileSystem::open` knows its key.
    pub last_opened: Option<Opened>,
    /// `None` for a warm instance.
    pub used_paths: Option<UsedPaths>,
}

/// A folder or a file of such a guest.
#[derive(Clone)]
pub(super) struct Tracked {
    pub tracker: Arc<Mutex<Tracker>>,
    pub guest_path: String,
}

impl Tracked {
    pub fn at(&self, path: &str) -> Self {
        Self { tracker: self.tracker.clone(), guest_path: format!("{}/{path}", self.guest_path) }
    }

    pub fn note_use(&self, kind: FileUse) {
        if let (Some(used), Some(path)) = (&mut lock(&self.tracker).used_paths, normal(&self.guest_path)) {
            used.listed.extend((kind == FileUse::Listing).then(|| path.clone()));
            used.all.insert(path);
        }
    }
}

impl FileSystem {
    pub fn take_used_paths(&mut self) -> UsedPaths {
        self.tracker.as_ref().and_then(|tracker| lock(tracker).used_paths.take()).unwrap_or_default()
    }

    /// Each file has the offset and the flags that it has now.
    pub fn open_files(&mut self) -> Step<OpenFiles> {
        let mut open_files = self.open_files.clone();
        for (&key, opened) in &mut open_files.0 {
            if let Opened::File(file, _) = opened {
                let flags = self.ask(Wasi::fd_fdstat_get, &[key.into()])?[0] >> 16;
                *file = file.forked(self.offset(key)?, FdFlags::from_bits_truncate(flags as u16 as u32));
            }
        }
        Ok(open_files)
    }

    /// Closes all that the guest has opened, and gives it these instead.
    pub fn restore(&mut self, saved: &OpenFiles) {
        (self.wasi, self.open_files) = (None, OpenFiles::default());
        for (&key, opened) in &saved.0 {
            let mut opened = opened.clone();
            match &mut opened {
                Opened::File(file, access) => {
                    file.observed = file.observed.take().map(|observed| self.adopt(observed));
                    self.wasi().insert_file(key, Box::new(file.clone()), *access);
                }
                Opened::Dir(dir) => {
                    let tracked = dir.observed.as_ref().and_then(|observed| observed.tracked.as_ref());
                    dir.given =
                        self.given.as_ref().zip(tracked).and_then(|(root, dir)| root.at(&dir.guest_path));
                    dir.observed = dir.observed.take().map(|observed| self.adopt(observed));
                    self.wasi().insert_dir(key, Box::new(dir.clone()), Default::default());
                }
            }
            self.open_files.0.extend(self.tracker.is_some().then_some((key, opened)));
        }
    }

    /// Makes it this job's.
    fn adopt(&self, observed: Observed) -> Observed {
        let tracked = observed.tracked.and_then(|tracked| self.tracked(&tracked.guest_path));
        Observed { job: self.job, tracked, ..observed }
    }
}

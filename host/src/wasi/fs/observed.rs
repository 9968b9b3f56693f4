//! Tells [`crate::Batch::on_access`], and the job's tracker if it has one, of the paths that it uses.

use super::host_dir::Change;
use super::tracked::Tracked;
use crate::model::{Access, AccessCallback, FileAccess, FileUse};
use anyhow::anyhow;
use std::path::PathBuf;
use wasi_common::Error;

/// A folder or a file that one job has open.
#[derive(Clone)]
pub(super) struct Observed {
    pub callback: Option<AccessCallback>,
    pub tracked: Option<Tracked>,
    pub job: u64,
    /// On the host.
    pub path: PathBuf,
    pub is_output: bool,
}

impl Observed {
    pub fn at(&self, path: &str) -> Self {
        // A guest's absolute path reaches nothing, and must not stand for the host's.
        let steps = path.split('/').filter(|name| !["", "."].contains(name));
        Self {
            path: steps.fold(self.path.clone(), |path, name| path.join(name)),
            tracked: self.tracked.as_ref().map(|tracked| tracked.at(path)),
            ..self.clone()
        }
    }

    pub fn report(&self, kind: FileUse, follows_link: bool) -> Result<(), Error> {
        if let Some(tracked) = &self.tracked {
            tracked.note_use(kind);
        }
        let Some(callback) = &self.callback else { return Ok(()) };
        let access = FileAccess { kind, path: &self.path, follows_link, is_output: self.is_output };
        // As text, since an error of the system would become the guest's errno.
        callback(self.job, Access::File(access)).map_err(|error| Error::trap(anyhow!("{error:#}")))
    }

    /// Whether a change succeeds shows what is there, or for a plain creation only that its folder is.
    pub fn report_change(&self, path: &str, change: Change) -> Result<(), Error> {
        if let Some((folder, _)) = path.trim_end_matches('/').rsplit_once('/') {
            self.at(folder).report(FileUse::Presence, true)?;
        }
        if !matches!(change, Change::Write { creates: true, follows_link: true }) {
            self.at(path).report(FileUse::Presence, change.follows_link())?;
        }
        self.at(path).report(FileUse::Write, change.follows_link())
    }

    /// All that lies below this folder is about to be at `to`.
    pub fn report_moved_tree(&self, to: &Self) -> Result<(), Error> {
        let mut folders = vec![(self.clone(), to.clone())];
        while let Some((from, to)) = folders.pop() {
            for entry in from.path.read_dir().into_iter().flatten().flatten() {
                let [from, to] =
                    [&from, &to].map(|dir| Self { path: dir.path.join(entry.file_name()), ..dir.clone() });
                from.report(FileUse::Content, false)?;
                [&from, &to].iter().try_for_each(|end| end.report(FileUse::Write, false))?;
                folders.extend(entry.file_type()?.is_dir().then_some((from, to)));
            }
        }
        Ok(())
    }
}

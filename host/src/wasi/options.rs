//! What a batch gives to all of its jobs: a name, arguments, variables, mounts, a seed and clocks.

use super::fs::{HostPath, Mount, Scope};
use crate::cache::LazyLocations;
use crate::model::AccessCallback;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Default)]
pub(crate) struct Options {
    /// A guest's `argv[0]`.
    pub program_name: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub max_output: u64,
    /// What no guest may write to.
    pub caches: Arc<LazyLocations>,
    /// Whether jobs wait for one another, or never end. Such a job cannot wait for another's descriptors.
    pub jobs_live_together: bool,
    /// Whether what jobs have open must be known, for [`super::Context::save`].
    pub tracks_files: bool,
    /// Whether the guest is the adapter of a component. See [`super::fs::FileSystem::preopen_tag`].
    pub is_component: bool,
    pub(super) mounts: Vec<Arc<Mount>>,
    /// Where the files of [`crate::Job::file`] are shared.
    pub(super) job_files: Arc<Scope>,
    pub seed: Option<u64>,
    pub virtual_clock: bool,
    pub on_access: Option<AccessCallback>,
}

impl Options {
    /// Opens the folder `host`, which jobs will see at `guest`.
    pub fn mount(&mut self, host: PathBuf, guest: String, is_writable: bool) {
        let caches = is_writable.then(|| &**self.caches.get());
        self.mounts.push(Arc::new(Mount::new(host, guest, caches)));
    }

    /// Fails if a mount could not be opened.
    pub fn check(&self) -> Result<()> {
        self.mounts.iter().try_for_each(|mount| mount.check())
    }

    /// The host's folders that guests can write in, with no symbolic link in their paths.
    pub fn writable_mounts(&self) -> impl Iterator<Item = &Path> {
        self.mounts.iter().filter_map(|mount| mount.writable_path())
    }

    pub(super) fn locate(&self, path: PathBuf) -> HostPath {
        HostPath::new(path, &self.mounts)
    }

    /// Through a writable mount inside it, a guest could put any link in its output folder.
    pub(super) fn locate_output(&self, path: PathBuf) -> Result<HostPath> {
        let holds =
            |mount: &Path| path.canonicalize().is_ok_and(|real| mount != real && mount.starts_with(real));
        ensure!(!self.writable_mounts().any(holds), "the output folder {path:?} holds a writable mount");
        Ok(self.locate(path))
    }
}

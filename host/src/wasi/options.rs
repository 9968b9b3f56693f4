//! What a batch grants to all of its jobs: mounts, a seed and clocks.

use super::fs::{HostPath, Mount, Scope};
use crate::Batch;
use crate::access::Callback;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(super) mounts: Vec<Arc<Mount>>,
    /// Where the files of [`crate::Job::file`] are shared.
    pub(super) job_files: Arc<Scope>,
    pub(super) seed: Option<u64>,
    pub(super) virtual_clock: bool,
    pub on_access: Option<Callback>,
}

impl Options {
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

impl Batch {
    /// Lets every job read and write the folder `host`, which it sees at `guest`. No path or
    /// symbolic link leads out of it, and no cache of native code in it can be changed. It is opened now; [`Batch::check`] says if that failed.
    pub fn dir(self, host: impl Into<PathBuf>, guest: impl Into<String>) -> Self {
        let mount = Mount::new(host.into(), guest.into(), Some(self.engine().cache_locations()));
        self.mount(mount)
    }

    /// As [`Batch::dir`], but nothing in it can be changed.
    pub fn dir_ro(self, host: impl Into<PathBuf>, guest: impl Into<String>) -> Self {
        self.mount(Mount::new(host.into(), guest.into(), None))
    }

    fn mount(mut self, mount: Mount) -> Self {
        self.wasi.mounts.push(Arc::new(mount));
        self
    }

    /// Makes a job's random bytes a function of `seed` and of its [`crate::Job::id`] and
    /// [`crate::Job::repeat`], or of its index if it has no id. They are the same in every release.
    pub fn seed(mut self, seed: u64) -> Self {
        self.wasi.seed = Some(seed);
        self
    }

    /// Makes a job's clocks start at 0 and advance 1 ns for each unit of fuel. Its sleeps advance
    /// them too, and take no time.
    pub fn virtual_clock(mut self, on: bool) -> Self {
        self.wasi.virtual_clock = on;
        self
    }
}

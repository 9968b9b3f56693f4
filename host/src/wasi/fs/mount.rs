//! The paths on the host that a user names: mounts, and a job's own files and output folder.

use super::dir::Directory;
use super::host_dir::HostDir;
use super::shared::Identity;
use crate::cache::CacheLocations;
use anyhow::{Result, anyhow, ensure};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// Opened once for all jobs.
pub(in crate::wasi) struct Mount {
    pub(super) host: PathBuf,
    pub(super) guest: String,
    opened: io::Result<(Directory, Option<Writable>)>,
}

/// A folder in which guests can leave symbolic links.
struct Writable {
    dir: Arc<Dir>,
    path: PathBuf,
    identity: Identity,
}

impl Mount {
    /// It is writable if it is told the `caches` to keep guests from.
    pub fn new(host: PathBuf, guest: String, caches: Option<&CacheLocations>) -> Self {
        let opened = Dir::open_ambient_dir(&host, ambient_authority()).and_then(|dir| {
            let Some(caches) = caches else {
                let dir = wasi_common::sync::dir::Dir::from_cap_std(dir);
                return Ok((Directory::mounted(HostDir::plain(dir), false), None));
            };
            let (path, identity) = (host.canonicalize()?, identity(&host)?);
            let writable = Writable { dir: Arc::new(dir.try_clone()?), path, identity };
            Ok((Directory::mounted(HostDir::writable(dir, caches)?, true), Some(writable)))
        });
        Self { host, guest, opened }
    }

    pub fn check(&self) -> Result<()> {
        self.root().map(drop)
    }

    pub(super) fn root(&self) -> Result<&Directory> {
        ensure!(!self.guest.contains('\0'), "the guest's path {:?} holds a NUL", self.guest);
        let opened =
            self.opened.as_ref().map_err(|error| anyhow!("cannot mount {:?}: {error}", self.host))?;
        Ok(&opened.0)
    }

    fn writable(&self) -> Option<&Writable> {
        self.opened.as_ref().ok()?.1.as_ref()
    }

    pub fn writable_path(&self) -> Option<&Path> {
        Some(&self.writable()?.path)
    }
}

fn identity(path: &Path) -> io::Result<Identity> {
    path.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// A path that the host opens for a job. If it enters a writable mount it must stay there, or one
/// job could leave a symbolic link by which the next would read or write anywhere.
pub(in crate::wasi) struct HostPath {
    path: PathBuf,
    /// The mount, and the path from there.
    within: Option<(Arc<Dir>, PathBuf)>,
}

impl HostPath {
    pub fn new(path: PathBuf, mounts: &[Arc<Mount>]) -> Self {
        let writable: Vec<_> = mounts.iter().filter_map(|mount| mount.writable()).collect();
        let absolute = if writable.is_empty() { None } else { std::path::absolute(&path).ok() };
        let entry = |(ancestor, rest): (&Path, &Path)| {
            let identity = identity(ancestor).ok()?;
            let mount = writable.iter().find(|mount| mount.identity == identity)?;
            Some((mount.dir.clone(), Path::new(".").join(rest)))
        };
        // The outermost mount that the rest of the path does not leave by `..`.
        let within = absolute.and_then(|absolute| {
            let splits =
                absolute.ancestors().flat_map(|head| Some((head, absolute.strip_prefix(head).ok()?)));
            let inward =
                splits.take_while(|(_, rest)| !rest.components().any(|part| part == Component::ParentDir));
            inward.filter_map(entry).last()
        });
        Self { path, within }
    }

    /// Opens a file for reading. It never waits, as opening a pipe would.
    pub fn open(&self) -> io::Result<(File, Metadata)> {
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
        let file = match &self.within {
            Some((mount, path)) => mount.open_with(path, &options).map_err(explain),
            None => cap_std::fs::File::open_ambient_with(&self.path, &options, ambient_authority()),
        };
        let file = file?.into_std();
        let metadata = file.metadata()?;
        match metadata.file_type() {
            kind if kind.is_dir() => Err(rustix::io::Errno::ISDIR.into()),
            kind if kind.is_fifo() => Err(io::Error::other("it is a pipe, not a file")),
            _ => Ok((file, metadata)),
        }
    }

    pub(super) fn open_dir(&self) -> io::Result<Dir> {
        match &self.within {
            Some((mount, path)) => mount.open_dir(path).map_err(explain),
            None => Dir::open_ambient_dir(&self.path, ambient_authority()),
        }
    }

    pub(super) fn create_dir(&self) -> io::Result<()> {
        match &self.within {
            Some((mount, path)) => mount.create_dir_all(path).map_err(explain),
            None => std::fs::create_dir_all(&self.path),
        }
    }
}

/// `cap-std` reports an escape as a refusal that is not the system's.
fn explain(error: io::Error) -> io::Error {
    match (error.kind(), error.raw_os_error()) {
        (io::ErrorKind::PermissionDenied, None) => {
            io::Error::other("a symbolic link leads out of a writable mount")
        }
        _ => error,
    }
}

/// Quoted and escaped.
impl fmt::Display for HostPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.path)
    }
}

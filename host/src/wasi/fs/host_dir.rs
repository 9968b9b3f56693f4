//! An open folder of the host, which keeps guests from changing the caches of native code.
//!
//! Jobs run at once, so one could swap a link between a look at a path and another's use of it. Near a
//! cache, a change is therefore made through the open folder that holds the name, once its real path has
//! been checked. No guest can move that folder into a cache, or a cache into it.

use crate::cache::CacheLocations;
use cap_std::ambient_authority;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use wasi_common::snapshots::preview_1::types::Errno;
use wasi_common::sync::dir::Dir;
use wasi_common::{Error, ErrorExt};

const MAX_LINKS: usize = 40;

pub(super) struct HostDir {
    dir: Dir,
    /// Its real path, if it lies in a cache or on the way to one. No guest can then rename it.
    near_cache: Option<(PathBuf, Arc<CacheLocations>)>,
}

/// What is done to a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Write {
        creates: bool,
        follows_link: bool,
    },
    SetTimes {
        follows_link: bool,
    },
    MakeFolder,
    /// It gets a link, or what is renamed.
    Add,
    /// It is removed, or is the source of a rename or a hard link.
    Take,
}

impl Change {
    pub fn follows_link(self) -> bool {
        matches!(self, Self::Write { follows_link: true, .. } | Self::SetTimes { follows_link: true })
    }
}

impl Deref for HostDir {
    type Target = Dir;

    fn deref(&self) -> &Dir {
        &self.dir
    }
}

#[cfg(not(target_os = "macos"))]
fn real_path(dir: &cap_std::fs::Dir) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(dir)))
}

#[cfg(target_os = "macos")]
fn real_path(dir: &cap_std::fs::Dir) -> io::Result<PathBuf> {
    let bytes = rustix::fs::getpath(dir)?.into_bytes();
    Ok(<std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into())
}

impl HostDir {
    /// One that is read-only, or known to be far from every cache.
    pub fn plain(dir: Dir) -> Self {
        Self { dir, near_cache: None }
    }

    pub fn writable(dir: cap_std::fs::Dir, caches: &CacheLocations) -> io::Result<Self> {
        let real = real_path(&dir)?;
        let near_cache = caches.for_mount(&real).map(|caches| (real, Arc::new(caches)));
        Ok(Self { dir: Dir::from_cap_std(dir), near_cache })
    }

    /// The folder at `path`, which the guest has just `opened`.
    pub fn child(&self, opened: Dir, path: &str) -> io::Result<Self> {
        let Some((real, caches)) = &self.near_cache else { return Ok(Self::plain(opened)) };
        let dir = cap_std::fs::Dir::open_ambient_dir(real, ambient_authority())?.open_dir(path)?;
        let near_cache =
            Some(real_path(&dir)?).filter(|real| caches.concern(real)).map(|real| (real, caches.clone()));
        Ok(Self { dir: Dir::from_cap_std(dir), near_cache })
    }

    /// Near a cache, the folder and the name through which to make a change, with no link to be followed.
    pub fn checked(&self, path: &str, change: Change) -> Result<Option<(Self, String)>, Error> {
        let Some((real, caches)) = &self.near_cache else { return Ok(None) };
        let (base, mut path) =
            (cap_std::fs::Dir::open_ambient_dir(real, ambient_authority())?, path.to_owned());
        for _ in 0..MAX_LINKS {
            let bare = path.trim_end_matches('/');
            let (folder, name) = match bare.rsplit_once('/').unwrap_or((".", bare)) {
                _ if path.starts_with('/') => return Err(Error::perm()),
                (_, "" | "." | "..") => (bare, "."),
                parts => parts,
            };
            let (dir, slashes) = (base.open_dir(folder)?, &path[bare.len()..]);
            if let Some(target) = dir.read_link_contents(name).ok().filter(|_| change.follows_link()) {
                path = Path::new(folder).join(target).to_str().ok_or_else(Error::perm)?.to_owned() + slashes;
                continue;
            }
            let place = real_path(&dir)?.join(name);
            let is_harmless = matches!(change, Change::MakeFolder | Change::SetTimes { .. });
            if caches.contain(&place) || caches.lie_beyond(&place) && !is_harmless {
                return Err(Error::perm());
            }
            return Ok(Some((Self::plain(Dir::from_cap_std(dir)), format!("{name}{slashes}"))));
        }
        Err(Errno::Loop.into())
    }
}

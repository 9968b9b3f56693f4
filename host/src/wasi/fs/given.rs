//! The single files that a job is given, as a read-only tree that lies over its mounts.

use super::file::OpenFile;
use super::{HostPath, Scope};
use crate::wasi::Options;
use anyhow::{Context, Result, anyhow, ensure};
use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;
use wasi_common::Error;
use wasi_common::file::{FdFlags, FileType, Filestat};
use wasi_common::sync::file::File;

/// One folder of the tree.
#[derive(Clone)]
pub(super) struct Given {
    /// By the guest's path in the form that [`normal`] gives.
    files: Arc<BTreeMap<String, GivenFile>>,
    /// This folder's path in that form.
    path: String,
}

pub(super) struct GivenFile {
    host: HostPath,
    scope: Arc<Scope>,
}

pub(super) enum Entry<'a> {
    File(&'a GivenFile),
    Dir(Given),
}

/// A path with a `/` after every name and no `.` or `..`, so that what lies in a folder starts
/// with the folder's path. `None` if it leads above its start.
pub(super) fn normal(path: &str) -> Option<String> {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop()?,
            _ => names.push(name),
        }
    }
    Some(names.into_iter().flat_map(|name| [name, "/"]).collect())
}

impl Given {
    /// The root. Fails if a file cannot be read, whether or not the job would read it.
    pub fn new(options: &Options, named: &[(String, PathBuf)]) -> Result<Self> {
        let mut files = BTreeMap::new();
        for (guest, host) in named {
            let path = normal(guest).filter(|path| !path.is_empty() && !path.contains('\0'));
            let path = path.with_context(|| format!("{guest:?} cannot be the guest's path of a file"))?;
            let host = options.locate(host.clone());
            host.open().with_context(|| format!("cannot read {host}"))?;
            files.insert(path, GivenFile { host, scope: options.job_files.clone() });
        }
        for (path, next) in files.keys().zip(files.keys().skip(1)) {
            let name = path.trim_end_matches('/');
            ensure!(!next.starts_with(path), "the guest's path {name:?} is both a file and a folder");
        }
        Ok(Self { files: Arc::new(files), path: String::new() })
    }

    /// The folder at `path` from here, if it holds any file.
    pub fn at(&self, path: &str) -> Option<Self> {
        match self.find(path)? {
            Entry::Dir(dir) => Some(dir),
            Entry::File(_) => None,
        }
    }

    pub fn find(&self, path: &str) -> Option<Entry<'_>> {
        let path = self.path.clone() + &normal(path)?;
        let (first, file) = self.under(&path).next()?;
        Some(if *first == path {
            Entry::File(file)
        } else {
            Entry::Dir(Self { files: self.files.clone(), path })
        })
    }

    fn under(&self, path: &str) -> impl Iterator<Item = (&String, &GivenFile)> + use<'_> {
        // `0` is the character after `/`.
        let end = path.strip_suffix('/').map_or(Bound::Unbounded, |name| Bound::Excluded(format!("{name}0")));
        self.files.range((Bound::Included(path.to_string()), end))
    }

    /// The names in this folder.
    pub fn names(&self) -> Vec<String> {
        let names = self.under(&self.path).filter_map(|(path, _)| path[self.path.len()..].split('/').next());
        let mut names: Vec<_> = names.map(String::from).collect();
        names.dedup();
        names
    }

    /// An inode for this folder, since programs tell folders apart by those.
    pub fn inode(&self) -> u64 {
        blake3::hash(self.path.as_bytes()).as_bytes()[..8]
            .iter()
            .fold(0, |inode, &byte| inode << 8 | u64::from(byte))
    }
}

impl GivenFile {
    pub async fn open(&self, flags: FdFlags) -> Result<OpenFile, Error> {
        let (file, _) =
            self.host.open().map_err(|error| Error::trap(anyhow!("cannot read {}: {error}", self.host)))?;
        OpenFile::new(File::from_cap_std(cap_std::fs::File::from_std(file)), &self.scope, false, flags).await
    }
}

/// What is said of a folder that the host does not have.
pub(super) fn folder_stat(inode: u64) -> Filestat {
    let filetype = FileType::Directory;
    Filestat { device_id: 0, inode, filetype, nlink: 1, size: 0, atim: None, mtim: None, ctim: None }
}

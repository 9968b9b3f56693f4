//! A folder as a job sees it: the host's folder if there is one, under any files that the job was
//! given. Every change passes through [`Directory::changing`].

mod calls;

use super::given::{Entry, Given, normal};
use super::host_dir::{Change, HostDir};
use super::observed::Observed;
use super::shared::Handle;
use super::tracked::Opened;
use super::{HostPath, Scope};
use crate::cache::CacheLocations;
use crate::model::FileUse;
use crate::sync::lock;
use anyhow::anyhow;
use std::io::ErrorKind;
use std::sync::Arc;
use wasi_common::dir::{OpenResult, ReaddirEntity, WasiDir};
use wasi_common::file::{FdFlags, OFlags};
use wasi_common::snapshots::preview_1::types::Errno;
use wasi_common::sync::dir as host;
use wasi_common::{Error, ErrorExt};

#[derive(Clone)]
pub(super) struct Directory {
    host: Host,
    scope: Arc<Scope>,
    pub given: Option<Given>,
    pub observed: Option<Observed>,
}

/// Where a change is to be made.
struct Target {
    dir: Arc<Handle<HostDir>>,
    path: String,
    follows_link: bool,
}

#[derive(Clone)]
enum Host {
    Missing,
    Open(Arc<Handle<HostDir>>),
    /// It seems empty until the job creates something in it. It is opened anew for each call, so
    /// that it costs no descriptor for each job.
    Output(Arc<HostPath>, Arc<CacheLocations>),
}

impl Directory {
    pub fn mounted(dir: HostDir, writable: bool) -> Self {
        Self { host: Host::Open(Handle::new(dir)), ..Self::empty(&Scope::new(writable)) }
    }

    pub fn output(path: HostPath, caches: Arc<CacheLocations>) -> Self {
        Self { host: Host::Output(Arc::new(path), caches), ..Self::empty(&Scope::output()) }
    }

    pub fn empty(scope: &Arc<Scope>) -> Self {
        Self { host: Host::Missing, scope: scope.clone(), given: None, observed: None }
    }

    pub fn observed(self, observed: Option<Observed>) -> Self {
        Self { observed, ..self }
    }

    /// Gives `wasi-common` what has been opened here, and a copy to the job's tracker.
    fn hand_over(&self, opened: Opened) -> OpenResult {
        if let Some(tracked) = self.observed.as_ref().and_then(|observed| observed.tracked.as_ref()) {
            lock(&tracked.tracker).last_opened = Some(opened.clone());
        }
        match opened {
            Opened::File(file, _) => OpenResult::File(Box::new(file)),
            Opened::Dir(dir) => OpenResult::Dir(Box::new(dir)),
        }
    }

    fn observed_at(&self, path: &str) -> Option<Observed> {
        self.observed.as_ref().map(|observed| observed.at(path))
    }

    fn report(&self, path: &str, kind: FileUse, follows_link: bool) -> Result<(), Error> {
        self.observed_at(path).map_or(Ok(()), |observed| observed.report(kind, follows_link))
    }

    fn host(&self, create: bool) -> Result<Option<Arc<Handle<HostDir>>>, Error> {
        let (path, caches) = match &self.host {
            Host::Missing => return Ok(None),
            Host::Open(dir) => return Ok(Some(dir.clone())),
            Host::Output(path, caches) => (path, caches),
        };
        let opened = match path.open_dir() {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            Err(_) if create => path.create_dir().and_then(|()| path.open_dir()),
            Err(_) => return Ok(None),
            opened => opened,
        };
        // It is no fault of the guest's, so the job ends with the cause.
        let dir = opened.and_then(|dir| HostDir::writable(dir, caches));
        let dir =
            dir.map_err(|error| Error::trap(anyhow!("cannot use the output folder {path}: {error}")))?;
        Ok(Some(Handle::new(dir)))
    }

    /// The host's folder, in which to look for `path`.
    fn holding(&self, path: &str) -> Result<Arc<Handle<HostDir>>, Error> {
        self.host(false)?.ok_or_else(|| if leads_out(path) { Error::perm() } else { Error::not_found() })
    }

    /// Fails unless the change is allowed.
    fn changing(&self, path: &str, change: Change) -> Result<Target, Error> {
        let is_given = matches!(self.given(path), Some(Entry::File(_)));
        if !self.scope.writable || is_given || matches!(self.host, Host::Missing) {
            return Err(Error::perm());
        }
        if let Some(observed) = &self.observed {
            observed.report_change(path, change)?;
        }
        let creates = match change {
            Change::Write { creates, .. } => creates,
            Change::SetTimes { .. } => path == ".",
            Change::MakeFolder | Change::Add => true,
            Change::Take => false,
        };
        let dir = self.host(creates && !leads_out(path))?.map_or_else(|| self.holding(path), Ok)?;
        Ok(match dir.checked(path, change)? {
            Some((dir, name)) => Target { dir: Handle::new(dir), path: name, follows_link: false },
            None => Target { dir, path: path.into(), follows_link: change.follows_link() },
        })
    }

    /// The source of a rename or a hard link, whose content the job may then read by the new name.
    fn giving(&self, path: &str) -> Result<Target, Error> {
        self.report(path, FileUse::Content, false)?;
        self.changing(path, Change::Take)
    }

    /// Where to give the name `path` to something of `origin`'s. What comes to an output folder from
    /// another mount could be, or hold, a link that leads up.
    fn receiving(&self, path: &str, origin: &Self) -> Result<Target, Error> {
        if self.scope.is_output && !Arc::ptr_eq(&self.scope, &origin.scope) {
            return Err(Errno::Xdev.into());
        }
        self.changing(path, Change::Add)
    }

    fn given(&self, path: &str) -> Option<Entry<'_>> {
        self.given.as_ref().filter(|_| !path.is_empty() && !path.starts_with('/'))?.find(path)
    }

    /// The folder at `path` if it is this one, or holds given files.
    async fn known_folder(&self, path: &str) -> Result<Option<Self>, Error> {
        if !path.is_empty() && !path.starts_with('/') && path.split('/').all(|name| ["", "."].contains(&name))
        {
            return Ok(Some(self.clone()));
        }
        let Some(Entry::Dir(given)) = self.given(path) else { return Ok(None) };
        let mut below = Self::empty(&self.scope).observed(self.observed_at(path));
        self.report(path, FileUse::Presence, true)?;
        if let Some(dir) = self.host(false)?
            && let Ok(host::OpenResult::Dir(opened)) =
                dir.open_file_(true, path, OFlags::DIRECTORY, true, false, FdFlags::empty())
        {
            below = self.child(dir.child(opened, path)?, path).await?;
        }
        Ok(Some(Self { given: Some(given), ..below }))
    }

    async fn child(&self, dir: HostDir, path: &str) -> Result<Self, Error> {
        let stat = dir.get_filestat().await?;
        let host = Host::Open(self.scope.dirs.share(dir, &stat));
        Ok(Self { host, ..Self::empty(&self.scope).observed(self.observed_at(path)) })
    }

    /// What the host does not list: given files, and without a folder of its own `.` and `..`.
    async fn extra_entries(&self, dots: bool) -> Result<Vec<ReaddirEntity>, Error> {
        let dots = [".", ".."].into_iter().filter(|_| dots).map(String::from);
        let mut entries = Vec::new();
        for name in dots.chain(self.given.iter().flat_map(Given::names)) {
            let stat = self.get_path_filestat(if name == ".." { "." } else { &name }, true).await?;
            entries.push(ReaddirEntity { next: 0.into(), inode: stat.inode, name, filetype: stat.filetype });
        }
        Ok(entries)
    }
}

fn leads_out(path: &str) -> bool {
    path.starts_with('/') || normal(path).is_none()
}

//! A folder as a job sees it: the host's folder if there is one, under any files that the job was
//! given. Every change passes through [`Directory::changing`].

use super::file::{OpenFile, in_range};
use super::given::{Entry, Given, folder_stat, normal};
use super::host_dir::{Change, HostDir};
use super::observed::Observed;
use super::shared::Handle;
use super::{HostPath, Scope};
use crate::FileUse;
use crate::cache::CacheLocations;
use anyhow::anyhow;
use std::any::Any;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use wasi_common::dir::{OpenResult, ReaddirCursor, ReaddirEntity, WasiDir};
use wasi_common::file::{FdFlags, FileType, Filestat, OFlags, WasiFile};
use wasi_common::snapshots::preview_1::types::Errno;
use wasi_common::sync::dir::{self as host, Dir};
use wasi_common::{Error, ErrorExt, SystemTimeSpec};

type Entries = Box<dyn Iterator<Item = Result<ReaddirEntity, Error>> + Send>;

#[derive(Clone)]
pub(super) struct Directory {
    host: Host,
    scope: Arc<Scope>,
    pub given: Option<Given>,
    observed: Option<Observed>,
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

/// `cap-std` would take a plain name and a slash for that name alone, even if it is a link or a file.
async fn stat(dir: &Dir, path: &str, follow: bool) -> Result<Filestat, Error> {
    dir.get_path_filestat(path, follow || path.ends_with('/') || path.ends_with("/.")).await.map(in_range)
}

/// Opening a named pipe would hold up other jobs. wasmtime cannot read one either.
async fn is_pipe(dir: &Dir, path: &str, follow: bool) -> bool {
    stat(dir, path, follow).await.is_ok_and(|stat| stat.filetype == FileType::Unknown)
}

fn other(dir: &dyn WasiDir) -> Result<&Directory, Error> {
    dir.as_any().downcast_ref().ok_or_else(Error::badf)
}

#[wiggle::async_trait]
impl WasiDir for Directory {
    fn as_any(&self) -> &dyn Any {
        self
    }

    /// `write` is set whenever `oflags` create or truncate.
    async fn open_file(
        &self,
        follow: bool,
        path: &str,
        oflags: OFlags,
        read: bool,
        write: bool,
        flags: FdFlags,
    ) -> Result<OpenResult, Error> {
        if !(FdFlags::APPEND | FdFlags::NONBLOCK).contains(flags) {
            return Err(Error::not_supported());
        }
        if oflags.contains(OFlags::DIRECTORY) && oflags != OFlags::DIRECTORY {
            return Err(Error::invalid_argument());
        }
        let reads = read && !oflags.intersects(OFlags::TRUNCATE | OFlags::EXCLUSIVE);
        let target = if write || oflags.intersects(OFlags::CREATE | OFlags::TRUNCATE) {
            let creates = oflags.contains(OFlags::CREATE);
            if reads {
                self.report(path, FileUse::Content, follow)?;
            }
            let follows_link = follow && !oflags.contains(OFlags::CREATE | OFlags::EXCLUSIVE);
            self.changing(path, Change::Write { creates, follows_link })?
        } else if let Some(Entry::File(file)) = self.given(path) {
            if oflags.contains(OFlags::DIRECTORY) || path.ends_with('/') {
                return Err(Error::not_dir());
            }
            return Ok(OpenResult::File(Box::new(file.open(flags).await?)));
        } else if let Some(folder) = self.known_folder(path).await? {
            return Ok(OpenResult::Dir(Box::new(folder)));
        } else {
            self.report(path, FileUse::Content, follow)?;
            Target { dir: self.holding(path)?, path: path.into(), follows_link: follow }
        };
        let Target { dir, path: name, follows_link } = &target;
        if is_pipe(dir, name, *follows_link).await {
            return Err(if oflags.contains(OFlags::DIRECTORY) {
                Error::not_dir()
            } else {
                Error::not_supported()
            });
        }
        Ok(match dir.open_file_(*follows_link, name, oflags, read, write, FdFlags::empty())? {
            host::OpenResult::Dir(opened) => {
                OpenResult::Dir(Box::new(self.child(dir.child(opened, name)?, path).await?))
            }
            host::OpenResult::File(file) => {
                let mut file = OpenFile::new(file, &self.scope, write, flags).await?;
                (file.observed, file.shows_older_content) = (self.observed_at(path), reads);
                OpenResult::File(Box::new(file))
            }
        })
    }

    async fn readdir(&self, cursor: ReaddirCursor) -> Result<Entries, Error> {
        self.report("", FileUse::Listing, true)?;
        let listed = match (self.host(false)?, &self.given) {
            (Some(dir), None) => return dir.readdir(cursor).await,
            (Some(dir), Some(_)) => Some(dir.readdir(0.into()).await?),
            (None, _) => None,
        };
        let extra = self.extra_entries(listed.is_none()).await?;
        let hidden: Vec<_> = extra.iter().map(|entry| entry.name.clone()).collect();
        let listed = listed.into_iter().flatten();
        let shown =
            listed.filter(move |entry| !entry.as_ref().is_ok_and(|entry| hidden.contains(&entry.name)));
        let numbered = shown.chain(extra.into_iter().map(Ok)).zip(1..);
        let entries = numbered.map(|(entry, next)| Ok(ReaddirEntity { next: next.into(), ..entry? }));
        Ok(Box::new(entries.skip(u64::from(cursor) as usize)))
    }

    async fn get_filestat(&self) -> Result<Filestat, Error> {
        match self.host(false)? {
            Some(dir) => dir.get_filestat().await.map(in_range),
            None => Ok(folder_stat(self.given.as_ref().map_or(1, Given::inode))),
        }
    }

    async fn get_path_filestat(&self, path: &str, follow: bool) -> Result<Filestat, Error> {
        if let Some(Entry::File(file)) = self.given(path) {
            return file.open(FdFlags::empty()).await?.get_filestat().await;
        }
        match self.known_folder(path).await? {
            Some(folder) => folder.get_filestat().await,
            None => {
                self.report(path, FileUse::Metadata, follow || path.ends_with('/'))?;
                stat(&*self.holding(path)?, path, follow).await
            }
        }
    }

    async fn read_link(&self, path: &str) -> Result<PathBuf, Error> {
        if self.given(path).is_some() || self.known_folder(path).await?.is_some() {
            return Err(Error::invalid_argument());
        }
        self.report(path, FileUse::Presence, false)?;
        self.holding(path)?.read_link(path).await
    }

    async fn create_dir(&self, path: &str) -> Result<(), Error> {
        let Target { dir, path, .. } = self.changing(path, Change::MakeFolder)?;
        dir.create_dir(&path).await
    }

    /// The host's paths may pass through an output folder: another job's folder or input, or a file
    /// of ours. A link with no `..` cannot lead them out, wherever it is moved to.
    async fn symlink(&self, target: &str, path: &str) -> Result<(), Error> {
        if self.scope.is_output && (target.starts_with('/') || target.split('/').any(|name| name == "..")) {
            return Err(Error::perm());
        }
        let Target { dir, path, .. } = self.changing(path, Change::Add)?;
        dir.symlink(target, &path).await
    }

    async fn remove_dir(&self, path: &str) -> Result<(), Error> {
        let Target { dir, path: name, .. } = self.changing(path, Change::Take)?;
        // Whether it fails shows whether the folder is empty.
        self.report(path, FileUse::Listing, false)?;
        // `cap-std` refuses a slash at the end.
        dir.remove_dir(if name.starts_with('/') { &name } else { name.trim_end_matches('/') }).await
    }

    async fn unlink_file(&self, path: &str) -> Result<(), Error> {
        let Target { dir, path, .. } = self.changing(path, Change::Take)?;
        dir.unlink_file(&path).await
    }

    async fn rename(&self, path: &str, to_dir: &dyn WasiDir, to_path: &str) -> Result<(), Error> {
        let (from, to) = (self.giving(path)?, other(to_dir)?.receiving(to_path, self)?);
        let is_folder =
            stat(&from.dir, &from.path, false).await.map(|stat| stat.filetype == FileType::Directory);
        if let (Ok(true), Some(old), Some(new)) =
            (&is_folder, self.observed_at(path), other(to_dir)?.observed_at(to_path))
        {
            old.report_moved_tree(&new)?;
        }
        // `cap-std` ignores a slash at the end of the new name.
        if to_path.ends_with('/') && !is_folder? {
            return Err(Error::not_dir());
        }
        from.dir.rename_(&from.path, &to.dir, &to.path)
    }

    /// A link out of a read-only mount would be a way to write to its file.
    async fn hard_link(&self, path: &str, to_dir: &dyn WasiDir, to_path: &str) -> Result<(), Error> {
        let (from, to) = (self.giving(path)?, other(to_dir)?.receiving(to_path, self)?);
        from.dir.hard_link_(&from.path, &to.dir, &to.path)
    }

    async fn set_times(
        &self,
        path: &str,
        atime: Option<SystemTimeSpec>,
        mtime: Option<SystemTimeSpec>,
        follow: bool,
    ) -> Result<(), Error> {
        let Target { dir, path, follows_link } =
            self.changing(path, Change::SetTimes { follows_link: follow })?;
        // To follow links, `cap-std` opens the file.
        if follow && is_pipe(&dir, &path, follows_link).await {
            return Err(Error::not_supported());
        }
        dir.set_times(&path, atime, mtime, follows_link).await
    }
}

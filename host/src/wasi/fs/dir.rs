//! A folder as a job sees it: the host's folder if there is one, under any files that the job was
//! given. Every change passes through [`Directory::changing`].

use super::file::{OpenFile, in_range};
use super::given::{Entry, Given, folder_stat, normal};
use super::shared::Handle;
use super::{HostPath, Scope};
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
}

#[derive(Clone)]
enum Host {
    Missing,
    Open(Arc<Handle<Dir>>),
    /// It seems empty until the job creates something in it. It is opened anew for each call, so
    /// that it costs no descriptor for each job.
    Output(Arc<HostPath>),
}

impl Directory {
    pub fn mounted(dir: cap_std::fs::Dir, writable: bool) -> Self {
        Self {
            host: Host::Open(Handle::new(Dir::from_cap_std(dir))),
            scope: Scope::new(writable),
            given: None,
        }
    }

    pub fn output(path: HostPath) -> Self {
        Self { host: Host::Output(Arc::new(path)), scope: Scope::output(), given: None }
    }

    pub fn empty(scope: &Arc<Scope>) -> Self {
        Self { host: Host::Missing, scope: scope.clone(), given: None }
    }

    fn host(&self, create: bool) -> Result<Option<Arc<Handle<Dir>>>, Error> {
        let path = match &self.host {
            Host::Missing => return Ok(None),
            Host::Open(dir) => return Ok(Some(dir.clone())),
            Host::Output(path) => path,
        };
        let opened = match path.open_dir() {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            Err(_) if create => path.create_dir().and_then(|()| path.open_dir()),
            Err(_) => return Ok(None),
            opened => opened,
        };
        // It is no fault of the guest's, so the job ends with the cause.
        let dir =
            opened.map_err(|error| Error::trap(anyhow!("cannot use the output folder {path}: {error}")))?;
        Ok(Some(Handle::new(Dir::from_cap_std(dir))))
    }

    /// The host's folder, in which to look for `path`.
    fn holding(&self, path: &str) -> Result<Arc<Handle<Dir>>, Error> {
        self.host(false)?.ok_or_else(|| if leads_out(path) { Error::perm() } else { Error::not_found() })
    }

    /// The host's folder, in which to change `path` or, if it `creates`, perhaps to add it.
    fn changing(&self, path: &str, creates: bool) -> Result<Arc<Handle<Dir>>, Error> {
        let is_given = matches!(self.given(path), Some(Entry::File(_)));
        if !self.scope.writable || is_given || matches!(self.host, Host::Missing) {
            return Err(Error::perm());
        }
        self.host(creates && !leads_out(path))?.map_or_else(|| self.holding(path), Ok)
    }

    /// The host's folder, in which to give the name `path` to something of `origin`'s. What comes to
    /// an output folder from another mount could be, or hold, a link that leads up.
    fn receiving(&self, path: &str, origin: &Self) -> Result<Arc<Handle<Dir>>, Error> {
        if self.scope.is_output && !Arc::ptr_eq(&self.scope, &origin.scope) {
            return Err(Errno::Xdev.into());
        }
        self.changing(path, true)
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
        let open = |dir: Arc<Handle<Dir>>| {
            dir.open_file_(true, path, OFlags::DIRECTORY, true, false, FdFlags::empty())
        };
        let below = match self.host(false)?.map(open) {
            Some(Ok(host::OpenResult::Dir(dir))) => self.child(dir).await?,
            _ => Self::empty(&self.scope),
        };
        Ok(Some(Self { given: Some(given), ..below }))
    }

    async fn child(&self, dir: Dir) -> Result<Self, Error> {
        let stat = dir.get_filestat().await?;
        Ok(Self { host: Host::Open(self.scope.dirs.share(dir, &stat)), ..Self::empty(&self.scope) })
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
        let dir = if write || oflags.intersects(OFlags::CREATE | OFlags::TRUNCATE) {
            self.changing(path, oflags.contains(OFlags::CREATE))?
        } else if let Some(Entry::File(file)) = self.given(path) {
            if oflags.contains(OFlags::DIRECTORY) || path.ends_with('/') {
                return Err(Error::not_dir());
            }
            return Ok(OpenResult::File(Box::new(file.open(flags).await?)));
        } else if let Some(folder) = self.known_folder(path).await? {
            return Ok(OpenResult::Dir(Box::new(folder)));
        } else {
            self.holding(path)?
        };
        if is_pipe(&dir, path, follow).await {
            return Err(if oflags.contains(OFlags::DIRECTORY) {
                Error::not_dir()
            } else {
                Error::not_supported()
            });
        }
        Ok(match dir.open_file_(follow, path, oflags, read, write, FdFlags::empty())? {
            host::OpenResult::Dir(dir) => OpenResult::Dir(Box::new(self.child(dir).await?)),
            host::OpenResult::File(file) => {
                OpenResult::File(Box::new(OpenFile::new(file, &self.scope, write, flags).await?))
            }
        })
    }

    async fn readdir(&self, cursor: ReaddirCursor) -> Result<Entries, Error> {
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
            None => stat(&*self.holding(path)?, path, follow).await,
        }
    }

    async fn read_link(&self, path: &str) -> Result<PathBuf, Error> {
        if self.given(path).is_some() || self.known_folder(path).await?.is_some() {
            return Err(Error::invalid_argument());
        }
        self.holding(path)?.read_link(path).await
    }

    async fn create_dir(&self, path: &str) -> Result<(), Error> {
        self.changing(path, true)?.create_dir(path).await
    }

    /// The host's paths may pass through an output folder: another job's folder or input, or a file
    /// of ours. A link with no `..` cannot lead them out, wherever it is moved to.
    async fn symlink(&self, target: &str, path: &str) -> Result<(), Error> {
        if self.scope.is_output && (target.starts_with('/') || target.split('/').any(|name| name == "..")) {
            return Err(Error::perm());
        }
        self.changing(path, true)?.symlink(target, path).await
    }

    async fn remove_dir(&self, path: &str) -> Result<(), Error> {
        // `cap-std` refuses a slash at the end.
        let name = if path.starts_with('/') { path } else { path.trim_end_matches('/') };
        self.changing(path, false)?.remove_dir(name).await
    }

    async fn unlink_file(&self, path: &str) -> Result<(), Error> {
        self.changing(path, false)?.unlink_file(path).await
    }

    async fn rename(&self, path: &str, to_dir: &dyn WasiDir, to_path: &str) -> Result<(), Error> {
        let (from, to) = (self.changing(path, false)?, other(to_dir)?.receiving(to_path, self)?);
        // `cap-std` ignores a slash at the end of the new name.
        if to_path.ends_with('/') && stat(&from, path, false).await?.filetype != FileType::Directory {
            return Err(Error::not_dir());
        }
        from.rename_(path, &to, to_path)
    }

    /// A link out of a read-only mount would be a way to write to its file.
    async fn hard_link(&self, path: &str, to_dir: &dyn WasiDir, to_path: &str) -> Result<(), Error> {
        self.changing(path, false)?.hard_link_(path, &*other(to_dir)?.receiving(to_path, self)?, to_path)
    }

    async fn set_times(
        &self,
        path: &str,
        atime: Option<SystemTimeSpec>,
        mtime: Option<SystemTimeSpec>,
        follow: bool,
    ) -> Result<(), Error> {
        let dir = self.changing(path, path == ".")?;
        // To follow links, `cap-std` opens the file.
        if follow && is_pipe(&dir, path, follow).await {
            return Err(Error::not_supported());
        }
        dir.set_times(path, atime, mtime, follow).await
    }
}

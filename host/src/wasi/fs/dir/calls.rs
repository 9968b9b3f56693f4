//! WASI's calls on a folder.

use super::{Directory, Target};
use crate::model::FileUse;
use crate::wasi::fs::file::{OpenFile, in_range};
use crate::wasi::fs::given::{Entry, Given, folder_stat};
use crate::wasi::fs::host_dir::Change;
use crate::wasi::fs::tracked::Opened;
use std::any::Any;
use std::path::PathBuf;
use wasi_common::dir::{OpenResult, ReaddirCursor, ReaddirEntity, WasiDir};
use wasi_common::file::{FdFlags, FileAccessMode, FileType, Filestat, OFlags, WasiFile};
use wasi_common::sync::dir::{self as host, Dir};
use wasi_common::{Error, ErrorExt, SystemTimeSpec};

type Entries = Box<dyn Iterator<Item = Result<ReaddirEntity, Error>> + Send>;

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
            return Ok(self.hand_over(Opened::Dir(folder)));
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
        Ok(self.hand_over(
            match dir.open_file_(*follows_link, name, oflags, read, write, FdFlags::empty())? {
                host::OpenResult::Dir(opened) => {
                    Opened::Dir(self.child(dir.child(opened, name)?, path).await?)
                }
                host::OpenResult::File(file) => {
                    let mut file = OpenFile::new(file, &self.scope, write, flags).await?;
                    (file.observed, file.shows_older_content) = (self.observed_at(path), reads);
                    let mut access = FileAccessMode::empty();
                    access.set(FileAccessMode::READ, read);
                    access.set(FileAccessMode::WRITE, write);
                    Opened::File(file, access)
                }
            },
        ))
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

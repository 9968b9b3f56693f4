//! A file as one job has it open: its own offset and flags, over a descriptor that may be shared.

use super::observed::Observed;
use super::shared::{Handle, Scope};
use crate::model::FileUse;
use crate::sync::lock;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{pwritev, writev};
use std::any::Any;
use std::io::{self, IoSlice, IoSliceMut, SeekFrom};
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;
use wasi_common::file::{Advice, FdFlags, FileType, Filestat, WasiFile};
use wasi_common::sync::file::File;
use wasi_common::{Error, ErrorExt, SystemTimeSpec};

pub(super) struct OpenFile {
    file: Arc<Handle<File>>,
    filetype: FileType,
    offset: Mutex<u64>,
    flags: FdFlags,
    /// Whether it is open for writing, and so not shared.
    writes: bool,
    /// Whether the descriptor has `O_APPEND` just now. Copies of a guest share it, and their flags can differ.
    descriptor_appends: Arc<Mutex<bool>>,
    in_writable_mount: bool,
    pub observed: Option<Observed>,
    /// Whether the job can read what the file held before it was opened.
    pub shows_older_content: bool,
}

impl OpenFile {
    pub async fn new(file: File, scope: &Scope, writes: bool, flags: FdFlags) -> Result<Self, Error> {
        let stat = file.get_filestat().await?;
        let mut file = Self {
            file: if writes { Handle::new(file) } else { scope.files.share(file, &stat) },
            filetype: stat.filetype,
            offset: Mutex::new(0),
            flags: FdFlags::empty(),
            writes,
            descriptor_appends: Arc::default(),
            in_writable_mount: scope.writable,
            observed: None,
            shows_older_content: false,
        };
        file.set_fdflags(flags).await?;
        Ok(file)
    }

    /// For the copies of a guest, each of which goes on from this offset with these flags.
    pub fn forked(&self, offset: u64, flags: FdFlags) -> Self {
        Self { offset: Mutex::new(offset), flags, ..self.clone() }
    }

    /// The system lets an owner change a file's times through a descriptor that only reads.
    fn changing(&self) -> Result<&File, Error> {
        if !self.in_writable_mount {
            return Err(Error::perm());
        }
        self.report(FileUse::WriteMore).map(|()| &**self.file)
    }

    fn report(&self, kind: FileUse) -> Result<(), Error> {
        self.observed.as_ref().map_or(Ok(()), |observed| observed.report(kind, true))
    }

    /// The system appends, so that jobs that share a log do not write over one another.
    fn write_now(&self, file: &File, buffers: &[IoSlice], offset: u64) -> io::Result<usize> {
        let appends = self.writes && self.flags.contains(FdFlags::APPEND);
        let mut descriptor_appends = lock(&self.descriptor_appends);
        if *descriptor_appends != appends {
            fcntl_setfl(file, if appends { OFlags::APPEND } else { OFlags::empty() })?;
            *descriptor_appends = appends;
        }
        Ok(if appends { writev(file, buffers) } else { pwritev(file, buffers, offset) }?)
    }

    fn offset(&self) -> u64 {
        *lock(&self.offset)
    }

    async fn size(&self) -> Result<u64, Error> {
        Ok(self.file.get_filestat().await?.size)
    }
}

impl Clone for OpenFile {
    fn clone(&self) -> Self {
        let (file, observed) = (self.file.clone(), self.observed.clone());
        Self {
            file,
            observed,
            descriptor_appends: self.descriptor_appends.clone(),
            offset: Mutex::new(self.offset()),
            ..*self
        }
    }
}

/// Drops times before 1970, on which `wasi-common` would panic.
pub(super) fn in_range(stat: Filestat) -> Filestat {
    let [atim, mtim, ctim] =
        [stat.atim, stat.mtim, stat.ctim].map(|time| time.filter(|&time| time >= UNIX_EPOCH));
    Filestat { atim, mtim, ctim, ..stat }
}

#[wiggle::async_trait]
impl WasiFile for OpenFile {
    fn as_any(&self) -> &dyn Any {
        self
    }

    async fn get_filetype(&self) -> Result<FileType, Error> {
        Ok(self.filetype)
    }

    async fn get_filestat(&self) -> Result<Filestat, Error> {
        if self.shows_older_content {
            self.report(FileUse::Metadata)?;
        }
        self.file.get_filestat().await.map(in_range)
    }

    async fn get_fdflags(&self) -> Result<FdFlags, Error> {
        Ok(self.flags)
    }

    async fn set_fdflags(&mut self, flags: FdFlags) -> Result<(), Error> {
        if !(FdFlags::APPEND | FdFlags::NONBLOCK).contains(flags) {
            return Err(Error::invalid_argument());
        }
        self.flags = flags;
        Ok(())
    }

    async fn datasync(&self) -> Result<(), Error> {
        self.file.datasync().await
    }

    async fn sync(&self) -> Result<(), Error> {
        self.file.sync().await
    }

    async fn advise(&self, offset: u64, length: u64, advice: Advice) -> Result<(), Error> {
        self.file.advise(offset, length, advice).await
    }

    async fn set_filestat_size(&self, size: u64) -> Result<(), Error> {
        self.changing()?.set_filestat_size(size).await
    }

    async fn set_times(
        &self,
        atime: Option<SystemTimeSpec>,
        mtime: Option<SystemTimeSpec>,
    ) -> Result<(), Error> {
        let file = self.changing()?;
        if !self.writes {
            self.report(FileUse::Write)?;
        }
        file.set_times(atime, mtime).await
    }

    async fn read_vectored<'a>(&self, buffers: &mut [IoSliceMut<'a>]) -> Result<u64, Error> {
        let count = self.read_vectored_at(buffers, self.offset()).await?;
        *lock(&self.offset) += count;
        Ok(count)
    }

    async fn read_vectored_at<'a>(&self, buffers: &mut [IoSliceMut<'a>], offset: u64) -> Result<u64, Error> {
        self.file.read_vectored_at(buffers, offset).await
    }

    async fn write_vectored<'a>(&self, buffers: &[IoSlice<'a>]) -> Result<u64, Error> {
        let count = self.write_vectored_at(buffers, self.offset()).await?;
        let end =
            if self.flags.contains(FdFlags::APPEND) { self.size().await? } else { self.offset() + count };
        *lock(&self.offset) = end;
        Ok(count)
    }

    /// As in wasmtime and on Linux, a file that appends ignores the offset.
    async fn write_vectored_at<'a>(&self, buffers: &[IoSlice<'a>], offset: u64) -> Result<u64, Error> {
        Ok(self.write_now(self.changing()?, buffers, offset)? as u64)
    }

    async fn seek(&self, position: SeekFrom) -> Result<u64, Error> {
        let offset = match position {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(delta) => self.offset().checked_add_signed(delta),
            SeekFrom::End(delta) => self.size().await?.checked_add_signed(delta),
        };
        *lock(&self.offset) = offset.ok_or_else(Error::invalid_argument)?;
        Ok(self.offset())
    }
}

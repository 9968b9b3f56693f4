//! A job's descriptors, and the calls that take one. They are numbered as in wasmtime, where
//! `wasi-common` never uses a number again: its own numbers are *keys* that the guest does not see.

use super::Context;
use super::fs::FileSystem;
use super::guest::{Guest, Step};
use super::inherited::Inherited;
use super::stdio::Streams;
use gpuwasm_cl::hypercall::{Param, Wasi};
use wasi_common::snapshots::preview_1::types::{Errno, Filetype, Rights};

/// The most that a job can have open, besides stdio and its mounts.
const MAX_OPEN: u32 = 1024;
/// Also the first mount's key.
pub(super) const FIRST_PREOPEN: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Descriptor {
    Stdin,
    Stdout,
    Stderr,
    Preopen(u32),
    Dir(u32),
    File(u32),
}

const STDIO: [Descriptor; 3] = [Descriptor::Stdin, Descriptor::Stdout, Descriptor::Stderr];

impl Descriptor {
    pub fn key(self) -> Option<u32> {
        match self {
            Self::Preopen(key) | Self::Dir(key) | Self::File(key) => Some(key),
            Self::Stdin | Self::Stdout | Self::Stderr => None,
        }
    }
}

#[derive(Clone)]
pub(super) struct Descriptors {
    /// How many the job starts with.
    initial: u32,
    /// Empty until the job opens or closes one.
    table: Vec<Option<Descriptor>>,
}

impl Descriptors {
    pub fn new(preopens: u32) -> Self {
        Self { initial: FIRST_PREOPEN + preopens, table: Vec::new() }
    }

    /// If `saved` has opened or closed any, it must have begun with the same ones.
    pub fn restore(&mut self, saved: &Self) {
        self.table.clone_from(&saved.table);
    }

    fn at_start(fd: u32) -> Descriptor {
        STDIO.get(fd as usize).copied().unwrap_or(Descriptor::Preopen(fd))
    }

    pub fn get(&self, fd: u32) -> Result<Descriptor, Errno> {
        match self.table.get(fd as usize) {
            Some(entry) => entry.ok_or(Errno::Badf),
            None if fd < self.initial => Ok(Self::at_start(fd)),
            None => Err(Errno::Badf),
        }
    }

    pub fn stdio_in_place(&self) -> bool {
        self.table.iter().zip(STDIO).all(|(&entry, stream)| entry == Some(stream))
    }

    fn table(&mut self) -> &mut Vec<Option<Descriptor>> {
        if self.table.is_empty() {
            self.table.extend((0..self.initial).map(Self::at_start).map(Some));
        }
        &mut self.table
    }

    /// The highest that was closed, else a new one.
    fn vacancy(&mut self) -> Result<usize, Errno> {
        let limit = (self.initial + MAX_OPEN) as usize;
        let table = self.table();
        if !table.contains(&None) && table.len() < limit {
            table.push(None);
        }
        table.iter().rposition(Option::is_none).ok_or(Errno::Mfile)
    }
}

impl Context {
    pub(super) fn files(&mut self) -> Result<&mut FileSystem, Errno> {
        self.files.as_deref_mut().ok_or(Errno::Badf)
    }

    pub(super) fn descriptor_call(&mut self, guest: &mut Guest) -> Step {
        use Descriptor::*;
        let call = guest.request.call;
        let mut fds =
            call.placed_params().filter(|&(_, param)| param == Param::Fd).map(|(at, _)| guest.word(at));
        let (fd, other_fd) = (fds.next().unwrap_or_default(), fds.next());
        let descriptor = self.descriptors.get(fd)?;
        let other = other_fd.map_or(Ok(descriptor), |fd| self.descriptors.get(fd))?;
        match (call, descriptor) {
            (Wasi::fd_read, Stdin) => self.streams.read(guest),
            (Wasi::fd_write, Stdout | Stderr) => self.streams.write(descriptor == Stderr, guest),
            (Wasi::fd_close, _) => self.replace(fd, None),
            (Wasi::fd_renumber, _) if other == descriptor => Ok(()),
            (Wasi::fd_renumber, _) => {
                self.descriptors.table()[fd as usize] = None;
                self.replace(guest.word(1), Some(descriptor))
            }
            (Wasi::fd_prestat_get, Preopen(key)) => {
                let length = self.files()?.preopen_name(key).len() as u64;
                guest.write_result(&(length << 32 | u64::from(self.files()?.preopen_tag(key))).to_le_bytes())
            }
            (Wasi::fd_prestat_get, _) => Err(Errno::Badf.into()),
            (Wasi::fd_prestat_dir_name, Preopen(key)) => match self.files()?.preopen_name(key) {
                name if name.len() > guest.word(2) as usize => Err(Errno::Nametoolong.into()),
                name => guest.write(guest.word(1), name),
            },
            (Wasi::fd_prestat_dir_name, _) => Err(Errno::Notdir.into()),
            (Wasi::sock_accept | Wasi::sock_recv | Wasi::sock_send | Wasi::sock_shutdown, _) => {
                Err(Errno::Notsock.into())
            }
            (_, Stdin | Stdout | Stderr) => self.stream_call(descriptor, guest),
            (Wasi::fd_fdstat_set_rights, _) => Err(Errno::Notsup.into()),
            (Wasi::path_open, Preopen(key) | Dir(key)) => {
                let fd = self.descriptors.vacancy()?;
                self.descriptors.table[fd] = Some(self.files()?.open(guest, key)?);
                guest.write_size(8, fd)
            }
            (_, Preopen(key) | Dir(key) | File(key)) => {
                let keys = [key, other.key().ok_or(Errno::Badf)?];
                self.files()?.call(guest, descriptor, keys)
            }
        }
    }

    /// Closes what was there.
    fn replace(&mut self, fd: u32, new: Option<Descriptor>) -> Step {
        let old = std::mem::replace(&mut self.descriptors.table()[fd as usize], new);
        old.and_then(Descriptor::key).map_or(Ok(()), |key| self.files()?.close(key))
    }

    /// As in wasmtime, a stream cannot seek or take flags whatever is behind it, and has no type
    /// unless it is a terminal.
    fn stream_call(&self, stream: Descriptor, guest: &mut Guest) -> Step {
        let filetype = || {
            let fd = STDIO.iter().take_while(|&&other| other != stream).count();
            let terminal = matches!(self.streams, Streams::Inherited(_)) && Inherited::is_terminal(fd);
            if terminal { Filetype::CharacterDevice as u64 } else { Filetype::Unknown as u64 }
        };
        match (guest.request.call, stream == Descriptor::Stdin) {
            (Wasi::fd_fdstat_get, reads) => {
                let rights = if reads { Rights::FD_READ } else { Rights::FD_WRITE }.bits();
                guest.write_result([filetype(), rights, rights].map(u64::to_le_bytes).as_flattened())
            }
            (Wasi::fd_filestat_get, _) => {
                guest.write_result([0, 0, filetype(), 0, 0, 0, 0, 0].map(u64::to_le_bytes).as_flattened())
            }
            (Wasi::fd_seek | Wasi::fd_tell, _) | (Wasi::fd_pread, true) | (Wasi::fd_pwrite, false) => {
                Err(Errno::Spipe.into())
            }
            _ => Err(Errno::Badf.into()),
        }
    }
}

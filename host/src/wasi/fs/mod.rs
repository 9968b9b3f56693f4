//! The files and folders that a job can reach. `wasi-common` makes the calls, and `cap-std` keeps
//! every path inside its mount.

mod budget;
mod dir;
mod file;
mod given;
mod host_dir;
mod marshal;
mod mount;
mod observed;
mod shared;

pub(super) use mount::{HostPath, Mount};
pub(super) use shared::Scope;

use super::Options;
use super::descriptors::{Descriptor, FIRST_PREOPEN};
use super::guest::{Guest, Step, Stop};
use anyhow::Result;
use budget::Account;
use dir::Directory;
use given::Given;
use gpuwasm_cl::hypercall::Wasi;
use marshal::Scratch;
use observed::Observed;
use std::path::PathBuf;
use wasi_common::snapshots::preview_1::types::{Filetype, Oflags, Rights, Whence};
use wasi_common::{Table, WasiClocks, WasiCtx};

/// Where a job sees its [`crate::Job::output_dir`].
const OUTPUT: &str = "/out";
const DIRENT_BYTES: usize = 24;

pub(super) struct FileSystem {
    /// By key from [`FIRST_PREOPEN`], with the guest's name for each.
    preopens: Vec<(String, Directory)>,
    /// Made at the first call that needs it.
    wasi: Option<WasiCtx>,
    /// Dropped after `wasi`, whose descriptors are then free for the next job.
    account: Account,
}

impl FileSystem {
    /// `None` if the job can reach nothing.
    pub fn new(
        options: &Options,
        job: u64,
        files: Vec<(String, PathBuf)>,
        output: Option<PathBuf>,
    ) -> Result<Option<Box<Self>>> {
        if options.mounts.is_empty() && files.is_empty() && output.is_none() {
            return Ok(None);
        }
        let observed = |path: &PathBuf, is_output| {
            options.on_access.clone().map(|callback| Observed {
                callback,
                job,
                path: path.clone(),
                is_output,
            })
        };
        let mut preopens = Vec::new();
        for mount in &options.mounts {
            preopens
                .push((mount.guest.clone(), mount.root()?.clone().observed(observed(&mount.host, false))));
        }
        if let Some(path) = output {
            let (observed, caches) = (observed(&path, true), options.caches.get().clone());
            preopens.push((
                OUTPUT.into(),
                Directory::output(options.locate_output(path)?, caches).observed(observed),
            ));
        }
        if !files.is_empty() {
            let given = Given::new(options, files)?;
            if !given.lies_under(preopens.iter().map(|(name, _)| name.as_str())) {
                // Before `/out`, since Go and Zig take the first for the current folder.
                preopens.insert(options.mounts.len(), ("/".into(), Directory::empty(&options.job_files)));
            }
            preopens.iter_mut().for_each(|(name, directory)| directory.given = given.at(name));
        }
        Ok(Some(Box::new(Self { preopens, wasi: None, account: Account::new(!options.jobs_live_together) })))
    }

    pub fn preopens(&self) -> u32 {
        self.preopens.len() as u32
    }

    pub fn preopen_name(&self, key: u32) -> &str {
        &self.preopens[(key - FIRST_PREOPEN) as usize].0
    }

    fn wasi(&mut self) -> &mut WasiCtx {
        self.wasi.get_or_insert_with(|| {
            // Its random bytes, clocks, scheduler and stdio are never used.
            let random = Box::new(cap_rand::rngs::OsRng::default(cap_std::ambient_authority()));
            let wasi = WasiCtx::new(random, WasiClocks::new(), wasi_common::sync::sched_ctx(), Table::new());
            for (key, (name, directory)) in (FIRST_PREOPEN..).zip(&self.preopens) {
                wasi.insert_dir(key, Box::new(directory.clone()), name.into());
            }
            wasi
        })
    }

    /// Makes the guest's call, with `keys` for its descriptors, of which `descriptor` is the first.
    pub fn call(&mut self, guest: &mut Guest, descriptor: Descriptor, keys: [u32; 2]) -> Step {
        let mut scratch = Scratch::for_guest(guest, keys)?;
        scratch.call(self.wasi())?;
        match (guest.request.call, descriptor) {
            (Wasi::fd_fdstat_get, Descriptor::Dir(_) | Descriptor::File(_)) => {
                let rights = rights(descriptor, Rights::from_bits_truncate(scratch.result()[1]));
                scratch.result()[1..3].fill(rights.bits());
            }
            (Wasi::fd_readdir, _) => clear_padding(scratch.filled()),
            _ => {}
        }
        scratch.deliver(guest)
    }

    /// Makes the guest's `path_open`, but for writing its result.
    pub fn open(&mut self, guest: &mut Guest, key: u32) -> Step<Descriptor> {
        let mut scratch = Scratch::for_guest(guest, [key; 2])?;
        if !self.account.admit(guest.request.waker) {
            return Err(Stop::WAIT);
        }
        // wasmtime grants reading unless writing is asked for, and writing to create or truncate.
        let (flags, rights) = (Oflags::from_bits_truncate(scratch.args[4] as u16), &mut scratch.args[5]);
        if *rights & Rights::FD_WRITE.bits() == 0 {
            *rights |= Rights::FD_READ.bits();
        }
        if flags.intersects(Oflags::CREAT | Oflags::TRUNC) {
            *rights |= Rights::FD_WRITE.bits();
        }
        scratch.call(self.wasi())?;
        let key = scratch.result()[0] as u32;
        let is_dir = self.ask(Wasi::fd_fdstat_get, &[key.into()])?[0] as u8 == Filetype::Directory as u8;
        Ok(if is_dir { Descriptor::Dir(key) } else { Descriptor::File(key) })
    }

    pub fn close(&mut self, key: u32) -> Step {
        self.ask(Wasi::fd_close, &[key.into()]).map(drop)
    }

    pub fn is_at_end(&mut self, key: u32) -> Step<bool> {
        let offset = self.ask(Wasi::fd_seek, &[key.into(), 0, Whence::Cur as u64])?[0];
        Ok(offset >= self.ask(Wasi::fd_filestat_get, &[key.into()])?[4])
    }

    /// The result of a call of the host's own.
    fn ask(&mut self, call: Wasi, args: &[u64]) -> Step<[u64; 8]> {
        let mut scratch = Scratch::new(call, args.iter().copied());
        scratch.call(self.wasi())?;
        Ok(*scratch.result())
    }
}

/// wasmtime reports every right but those that cannot apply, where `wasi-common` gives `access`.
fn rights(descriptor: Descriptor, access: Rights) -> Rights {
    let missing = match descriptor {
        Descriptor::File(_) if !access.contains(Rights::FD_READ) => Rights::FD_READ | Rights::FD_READDIR,
        Descriptor::File(_) => Rights::FD_WRITE - access,
        _ => {
            Rights::FD_WRITE | Rights::FD_SEEK | Rights::FD_FILESTAT_SET_SIZE | Rights::PATH_FILESTAT_SET_SIZE
        }
    };
    Rights::all() - missing
}

/// `wasi-common` leaves bytes of the host's stack after each directory entry's type.
fn clear_padding(mut entries: &mut [u8]) {
    while let Some(&[a, b, c, d]) = entries.get(16..20) {
        entries.iter_mut().take(DIRENT_BYTES).skip(21).for_each(|byte| *byte = 0);
        let length = DIRENT_BYTES + u32::from_le_bytes([a, b, c, d]) as usize;
        entries = entries.get_mut(length..).unwrap_or_default();
    }
}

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
mod own_folders;
mod shared;
mod tracked;

pub(super) use mount::{HostPath, Mount};
pub(crate) use own_folders::OwnFolders;
pub(super) use shared::Scope;
pub(super) use tracked::OpenFiles;
pub(crate) use tracked::UsedPaths;

use super::Options;
use super::descriptors::{Descriptor, FIRST_PREOPEN};
use super::guest::{Guest, Step, Stop};
use crate::model::{Job, START_INDEX};
use crate::sync::lock;
use anyhow::Result;
use budget::Account;
use dir::Directory;
use given::Given;
use gpuwasm_cl::hypercall::Wasi;
use marshal::Scratch;
use observed::Observed;
use std::path::Path;
use std::sync::{Arc, Mutex};
use tracked::{Tracked, Tracker};
use wasi_common::snapshots::preview_1::types::{Filetype, Oflags, Rights, Whence};
use wasi_common::{Table, WasiClocks, WasiCtx};

/// Where a job sees its [`crate::Job::output_dir`].
const OUTPUT: &str = "/out";
const DIRENT_BYTES: usize = 24;

pub(super) struct FileSystem {
    job: u64,
    /// By key from [`FIRST_PREOPEN`], with the guest's name for each.
    preopens: Vec<(String, Directory)>,
    /// Whether the last of those is the job's output folder.
    has_output: bool,
    /// For a component, whether each of the first `preopens` is so.
    read_only: Vec<bool>,
    given: Option<Given>,
    /// `Some` if the guest may be saved. Only then are its `open_files` known.
    tracker: Option<Arc<Mutex<Tracker>>>,
    open_files: OpenFiles,
    /// Made at the first call that needs it.
    wasi: Option<WasiCtx>,
    /// Dropped after `wasi`, whose descriptors are then free for the next job.
    account: Account,
}

impl FileSystem {
    /// `None` if the job can reach nothing.
    pub fn new(options: &Options, index: u64, job: &Job) -> Result<Option<Box<Self>>> {
        let (folders, tracker) = (OwnFolders::of(options, job), options.tracks_files.then(Tracker::default));
        let Some(mut files) = Self::with_folders(options, index, folders, tracker)? else { return Ok(None) };
        if let Some(path) = &job.output_dir {
            let folder =
                Directory::output(options.locate_output(path.clone())?, options.caches.get().clone());
            let observed = files.observed(options, OUTPUT, Some(path));
            let observed = observed.map(|observed| Observed { is_output: true, ..observed });
            files.preopens.last_mut().expect("it has that folder").1 = folder.observed(observed);
        }
        if !job.files.is_empty() {
            let given = Given::new(options, &job.files)?;
            files.preopens.iter_mut().for_each(|(name, directory)| directory.given = given.at(name));
            files.given = Some(given);
        }
        Ok(Some(files))
    }

    pub fn for_start(options: &Options, folders: OwnFolders) -> Result<Option<Box<Self>>> {
        let tracker = Tracker { used_paths: Some(UsedPaths::default()), ..Tracker::default() };
        Self::with_folders(options, START_INDEX, folders, Some(tracker))
    }

    /// With the batch's mounts, and with nothing in a job's own folders yet.
    fn with_folders(
        options: &Options,
        job: u64,
        folders: OwnFolders,
        tracker: Option<Tracker>,
    ) -> Result<Option<Box<Self>>> {
        if options.mounts.is_empty() && folders == OwnFolders::default() {
            return Ok(None);
        }
        let read_only =
            options.mounts.iter().map(|mount| mount.writable_path().is_none()).chain([folders.has_root]);
        let mut files = Box::new(Self {
            job,
            preopens: Vec::new(),
            has_output: folders.has_output,
            read_only: if options.is_component { read_only.collect() } else { Vec::new() },
            given: None,
            account: Account::new(!options.jobs_live_together && tracker.is_none()),
            tracker: tracker.map(|tracker| Arc::new(Mutex::new(tracker))),
            open_files: OpenFiles::default(),
            wasi: None,
        });
        for mount in &options.mounts {
            let observed = files.observed(options, &mount.guest, Some(&mount.host));
            files.preopens.push((mount.guest.clone(), mount.root()?.clone().observed(observed)));
        }
        // The root comes before `/out`, since Go and Zig take the first for the current folder.
        for name in folders.has_root.then_some("/").into_iter().chain(folders.has_output.then_some(OUTPUT)) {
            let folder = Directory::empty(&options.job_files).observed(files.observed(options, name, None));
            files.preopens.push((name.into(), folder));
        }
        Ok(Some(files))
    }

    /// For a folder that the job starts with. `None` if nobody asks what it does there.
    fn observed(&self, options: &Options, guest_path: &str, host: Option<&Path>) -> Option<Observed> {
        let (callback, tracked) = (host.and(options.on_access.clone()), self.tracked(guest_path));
        let path = || host.map(Path::to_path_buf).unwrap_or_default();
        (callback.is_some() || tracked.is_some()).then(|| Observed {
            callback,
            tracked,
            job: self.job,
            path: path(),
            is_output: false,
        })
    }

    fn tracked(&self, guest_path: &str) -> Option<Tracked> {
        self.tracker.clone().map(|tracker| Tracked { tracker, guest_path: guest_path.into() })
    }

    pub fn is_output(&self, key: u32) -> bool {
        self.has_output && key + 1 == FIRST_PREOPEN + self.preopens()
    }

    pub fn preopens(&self) -> u32 {
        self.preopens.len() as u32
    }

    /// The first byte of a `prestat`, which preview 1 has as 0. WASI 0.2 tells which mounts are read-only, so for
    /// a component it is 1 for those.
    pub fn preopen_tag(&self, key: u32) -> u8 {
        (self.read_only.get((key - FIRST_PREOPEN) as usize) == Some(&true)).into()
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
        let result = scratch.call(self.wasi());
        let opened = self.tracker.as_ref().and_then(|tracker| lock(tracker).last_opened.take());
        let key = result.map(|()| scratch.result()[0] as u32)?;
        self.open_files.0.extend(opened.map(|opened| (key, opened)));
        let is_dir = self.ask(Wasi::fd_fdstat_get, &[key.into()])?[0] as u8 == Filetype::Directory as u8;
        Ok(if is_dir { Descriptor::Dir(key) } else { Descriptor::File(key) })
    }

    pub fn close(&mut self, key: u32) -> Step {
        self.open_files.0.remove(&key);
        self.ask(Wasi::fd_close, &[key.into()]).map(drop)
    }

    pub fn is_at_end(&mut self, key: u32) -> Step<bool> {
        Ok(self.offset(key)? >= self.ask(Wasi::fd_filestat_get, &[key.into()])?[4])
    }

    fn offset(&mut self, key: u32) -> Step<u64> {
        Ok(self.ask(Wasi::fd_seek, &[key.into(), 0, Whence::Cur as u64])?[0])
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

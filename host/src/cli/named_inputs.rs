//! The files that jobs read, which no output may replace. They are known by their inodes, so by any path or link.

use crate::cli::args::{Mount, Options};
use crate::cli::hash::short_hash;
use crate::cli::lock;
use crate::cli::plan::Plan;
use crate::cli::seen::resolve;
use crate::cli::source::Stdin;
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

/// With the time of its creation, since a deleted file's number is used again.
type Inode = (u64, u64, Option<SystemTime>);

/// `None` unless it is a plain file.
fn inode(path: &Path) -> Option<Inode> {
    path.metadata()
        .ok()
        .filter(|file| file.is_file())
        .map(|file| (file.dev(), file.ino(), file.created().ok()))
}

fn real_path_hash(path: &Path) -> [u8; 16] {
    short_hash(resolve(path, true).as_os_str().as_bytes())
}

pub struct NamedInputs {
    mounts: Vec<Mount>,
    files: Mutex<Files>,
}

#[derive(Default)]
struct Files {
    inputs: HashSet<Inode>,
    /// Outputs that stand where another file did.
    overwritten: HashSet<Inode>,
    /// By a hash of the real path, what guests write in output folders, and whether a file was there before.
    guests_outputs: HashMap<[u8; 16], bool>,
}

impl NamedInputs {
    pub fn new(options: &Options) -> Self {
        let mounts = options.guest.mounts().cloned().collect();
        Self { mounts, files: Mutex::default() }
    }

    /// Takes in a job's stdin, its own files, and the arguments that name a file in a mount.
    pub fn add_job(&self, plan: &mut Plan) {
        let input = &plan.input;
        let stdin = if let Stdin::File(path) = &input.stdin { Some(PathBuf::from(path)) } else { None };
        let mounted =
            self.mounts.iter().flat_map(|mount| input.args.iter().filter_map(|arg| on_host(mount, arg)));
        let paths = stdin.into_iter().chain(input.files.values().map(PathBuf::from)).chain(mounted);
        let refusals: Vec<_> = paths.filter_map(|path| self.add(&path).err()).collect();
        plan.refusal = plan.refusal.take().or(refusals.first().map(ToString::to_string));
    }

    /// Fails if the input is no longer there to be read.
    pub fn add(&self, path: &Path) -> io::Result<()> {
        let mut files = lock(&self.files);
        let Some(inode) = inode(path) else { return Ok(()) };
        let by_guest = (!files.guests_outputs.is_empty())
            .then(|| files.guests_outputs.get(&real_path_hash(path)))
            .flatten()
            .copied();
        if files.overwritten.contains(&inode) || by_guest == Some(true) {
            return Err(io::Error::other(format!("this batch has overwritten its input {path:?}")));
        }
        // What the batch has itself created is no input.
        files.inputs.extend(by_guest.is_none().then_some(inode));
        Ok(())
    }

    /// Calls `write` unless the path is an input. Says whether another file was there.
    pub fn write_output(&self, path: &Path, write: impl FnOnce() -> io::Result<()>) -> io::Result<bool> {
        let mut files = lock(&self.files);
        let old = inode(path);
        files.check(old)?;
        write()?;
        files.overwritten.extend(old.and_then(|_| inode(path)));
        Ok(old.is_some())
    }

    /// For what a guest is about to write in its output folder.
    pub fn add_guest_output(&self, path: &Path) -> io::Result<()> {
        let (mut files, old) = (lock(&self.files), inode(path));
        files.check(old)?;
        files.guests_outputs.entry(real_path_hash(path)).or_insert(old.is_some());
        Ok(())
    }

    pub fn check_output(&self, path: &Path) -> io::Result<()> {
        lock(&self.files).check(inode(path))
    }

    /// For the output of a job whose row is kept.
    pub fn add_overwritten(&self, path: &Path) {
        lock(&self.files).overwritten.extend(inode(path));
    }
}

impl Files {
    fn check(&self, output: Option<Inode>) -> io::Result<()> {
        match output.is_some_and(|inode| self.inputs.contains(&inode)) {
            true => Err(io::Error::other("it is an input of this batch")),
            false => Ok(()),
        }
    }
}

/// Guests start in the root folder, so they take `a`, `./a` and `/a` alike.
fn on_host(mount: &Mount, guest_path: &str) -> Option<PathBuf> {
    let from_root = |path: &str| Path::new("/").join(path);
    Some(Path::new(&mount.host).join(from_root(guest_path).strip_prefix(from_root(&mount.guest)).ok()?))
}

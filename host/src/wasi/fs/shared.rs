//! The host's descriptors. All the jobs that have one folder open, or one file for reading, share
//! one descriptor, and none of them uses its offset.

use super::budget::Held;
use super::host_dir::HostDir;
use crate::sync::lock;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use wasi_common::file::Filestat;
use wasi_common::sync::file::File;

/// An open file or folder.
pub(super) struct Handle<T> {
    opened: T,
    _held: Held,
}

impl<T> Handle<T> {
    pub fn new(opened: T) -> Arc<Self> {
        Arc::new(Self { opened, _held: Held::new() })
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.opened
    }
}

/// A device and an inode. No other file can take them while one is open.
pub(super) type Identity = (u64, u64);

/// What is open.
pub(super) struct Shelf<T>(Mutex<HashMap<Identity, Weak<Handle<T>>>>);

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Shelf<T> {
    /// The handle that is open for the same file as `opened`, which is then closed, or else a new one.
    pub fn share(&self, opened: T, stat: &Filestat) -> Arc<Handle<T>> {
        let mut shelf = lock(&self.0);
        if shelf.len() == shelf.capacity() {
            shelf.retain(|_, handle| handle.strong_count() > 0);
        }
        let entry = shelf.entry((stat.device_id, stat.inode)).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let handle = Handle::new(opened);
            *entry = Arc::downgrade(&handle);
            handle
        })
    }
}

/// What holds for all that is reached through one mount.
#[derive(Default)]
pub(in crate::wasi) struct Scope {
    pub(super) writable: bool,
    /// Whether it is a job's output folder, where links may only lead down.
    pub(super) is_output: bool,
    pub(super) files: Shelf<File>,
    pub(super) dirs: Shelf<HostDir>,
}

impl Scope {
    pub(super) fn new(writable: bool) -> Arc<Self> {
        Arc::new(Self { writable, ..Self::default() })
    }

    pub(super) fn output() -> Arc<Self> {
        Arc::new(Self { writable: true, is_output: true, ..Self::default() })
    }
}

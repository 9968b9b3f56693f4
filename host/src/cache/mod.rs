//! The disk cache of built kernels and profiles.
//!
//! It holds native code, so its folder must be the user's own. An entry is a checksum and its
//! content, written by rename; one that fails its checksum is as good as absent, since a damaged
//! binary can crash a driver. Nothing in it is needed: any of it can be deleted at any time.
//! Past a size, what was used longest ago is.

mod drivers;
mod locations;
mod scratch;

pub(crate) use drivers::{hold as hold_driver_cache, is_ours as is_our_driver_cache};
pub(crate) use locations::{CacheLocations, LazyLocations};
pub(crate) use scratch::{scratch_folder, user_build_folder};

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Entries have a folder of their own, so that clearing the cache can never take a user's files.
const ENTRIES: &str = "entries";
const MAX_BYTES: u64 = 1 << 30;
/// A file counts as this much at least, which bounds their number and so the time to list them.
const LEAST_FILE_BYTES: u64 = 64 << 10;

/// Where the cache is: `GPUWASM_CACHE_DIR`, else `gpuwasm` in the user's cache folder.
pub fn cache_dir() -> Result<PathBuf> {
    let chosen = std::env::var_os("GPUWASM_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    chosen
        .or_else(|| Some(dirs::cache_dir()?.join("gpuwasm")))
        .context("there is no home folder; set GPUWASM_CACHE_DIR")
}

/// Deletes everything that is cached in [`cache_dir`]. Other processes may be using it: their builds go on.
pub fn clear_cache() -> Result<()> {
    let dir = cache_dir()?;
    let cleared = clear_entries(&dir.join(ENTRIES)).and_then(|()| drivers::clear(&dir));
    cleared.with_context(|| format!("cannot clear {}", dir.display()))
}

/// The folder stays, since others may be about to write in it.
fn clear_entries(entries: &Path) -> io::Result<()> {
    match fs::read_dir(entries) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        listing => listing?.try_for_each(|entry| remove_if_present(&entry?.path())),
    }
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Makes a folder if there is none, and gives its absolute path. It must be this user's alone.
pub(crate) fn create_private(dir: &Path) -> Result<PathBuf> {
    let dir = std::path::absolute(dir)?;
    let created =
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).and_then(|()| dir.metadata());
    let metadata = created.with_context(|| format!("cannot create {}", dir.display()))?;
    ensure!(is_private(&metadata), "other users can write to {}", dir.display());
    Ok(dir)
}

/// The name of an entry that depends on all of `parts`, and on this release.
pub(crate) fn key(kind: &str, parts: &[&[u8]]) -> String {
    let mut hasher = blake3::Hasher::new_derive_key(concat!("gpuwasm cache ", env!("CARGO_PKG_VERSION")));
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    format!("{kind}-{}", &hasher.finalize().to_hex()[..32])
}

#[derive(Clone)]
pub(crate) struct Cache {
    entries: PathBuf,
}

impl Cache {
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self { entries: create_private(&dir.join(ENTRIES))? })
    }

    /// What [`Cache::open`] was given.
    pub fn dir(&self) -> &Path {
        self.entries.parent().unwrap_or(&self.entries)
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.join(key).is_file()
    }

    /// A file that goes with an entry.
    pub fn companion(&self, key: &str, extension: &str) -> PathBuf {
        self.entries.join(key).with_extension(extension)
    }

    pub fn read(&self, key: &str) -> Option<Vec<u8>> {
        // Opening a named pipe would wait.
        let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits() as i32;
        let mut file = File::options().read(true).custom_flags(flags).open(self.entries.join(key)).ok()?;
        let metadata = file.metadata().ok()?;
        let (mut sum, mut content) = ([0; blake3::OUT_LEN], Vec::new());
        let is_whole = metadata.is_file()
            && is_private(&metadata)
            && metadata.len() <= MAX_BYTES
            && file.read_exact(&mut sum).and_then(|()| file.read_to_end(&mut content)).is_ok()
            && checksum(key, &content) == sum;
        if !is_whole {
            tracing::info!("cache entry {key} is damaged");
            return None;
        }
        _ = file.set_modified(SystemTime::now());
        Some(content)
    }

    pub fn remove(&self, key: &str) {
        _ = fs::remove_file(self.entries.join(key));
    }

    pub fn write(&self, key: &str, content: &[u8]) -> Result<()> {
        let path = self.entries.join(key);
        // A listing of a full cache takes longer than a short run, and every run writes a profile.
        // So of the small entries, only those whose keys end in "00" ask for one.
        if (content.len() as u64 >= LEAST_FILE_BYTES || key.ends_with("00")) && !path.exists() {
            self.make_room(content.len() as u64);
        }
        let write = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.entries)?;
            file.write_all(checksum(key, content).as_bytes())?;
            file.write_all(content)?;
            match file.persist(&path) {
                // Otherwise the cache was cleared meanwhile.
                Err(failure) if failure.error.kind() != ErrorKind::NotFound => Err(failure.error.into()),
                _ => Ok(()),
            }
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Deletes the files that were used longest ago. Another process may be doing the same.
    fn make_room(&self, bytes: u64) {
        let described = fs::read_dir(&self.entries).into_iter().flatten().filter_map(|entry| {
            let (entry, metadata) =
                entry.and_then(|entry| entry.metadata().map(|found| (entry, found))).ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        });
        let mut files: Vec<_> = described.collect();
        files.sort_unstable();
        let (mut kept, mut is_full) = (bytes.max(LEAST_FILE_BYTES), false);
        for (_, bytes, path) in files.into_iter().rev() {
            match kept.saturating_add(bytes.max(LEAST_FILE_BYTES)) {
                more @ ..=MAX_BYTES => kept = more,
                _ => is_full |= fs::remove_file(path).is_ok(),
            }
        }
        // The driver's cache has no limit of its own.
        if is_full {
            _ = drivers::clear(self.dir());
        }
    }
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0
}

fn checksum(key: &str, content: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(key.as_bytes()).update(content).finalize()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    /// What is left of a cache that is just full, once it has taken a new entry.
    fn left_after(new: &str, bytes: usize) -> Vec<std::ffi::OsString> {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(dir.path()).unwrap();
        for (age, key) in [(50, "read"), (40, "oldest"), (30, "old"), (20, "recent")] {
            cache.write(key, b"content").unwrap();
            let file = File::options().write(true).open(cache.entries.join(key)).unwrap();
            if key != "read" {
                file.set_len(MAX_BYTES / 3 - LEAST_FILE_BYTES / 2).unwrap();
            }
            file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        assert_eq!(cache.read("read").unwrap(), b"content");
        cache.write(new, &vec![0; bytes]).unwrap();
        let mut left: Vec<_> =
            fs::read_dir(&cache.entries).unwrap().map(|file| file.unwrap().file_name()).collect();
        left.sort();
        left
    }

    #[test]
    fn what_was_used_longest_ago_makes_room() {
        assert_eq!(left_after("new", LEAST_FILE_BYTES as usize), ["new", "old", "read", "recent"]);
    }

    #[test]
    fn few_small_entries_pay_for_a_listing() {
        assert_eq!(left_after("new01", 10), ["new01", "old", "oldest", "read", "recent"]);
        assert_eq!(left_after("new00", 10), ["new00", "old", "read", "recent"]);
    }

    #[test]
    fn only_a_whole_entry_of_our_own_is_read() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(dir.path()).unwrap();
        let (path, other) = (cache.entries.join("key"), cache.entries.join("other"));
        cache.write("other", b"content").unwrap();
        let open = |path| File::options().write(true).open(path).unwrap();
        let damages: [&dyn Fn(); 6] = [
            &|| open(&path).set_len(0).unwrap(),
            &|| open(&path).set_len(35).unwrap(),
            &|| open(&path).set_len(1 << 40).unwrap(),
            &|| _ = fs::copy(&other, &path).unwrap(),
            &|| fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap(),
            &|| {
                cache.remove("key");
                assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
            },
        ];
        for damage in damages {
            cache.write("key", b"content").unwrap();
            assert_eq!(cache.read("key").unwrap(), b"content");
            damage();
            assert_eq!(cache.read("key"), None);
        }
    }
}

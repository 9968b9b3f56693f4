//! What is at a path, in words that stay the same for as long as it does. Rows store them.

use crate::cli::hash::{hash_file, short_hash};
use serde::{Deserialize, Serialize};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

pub const MISSING: &str = "missing";
/// A larger file counts as changed whenever its stamp has, since a job may have read little of it.
const MAX_HASHED_BYTES: u64 = 256 << 20;
const MAX_LINKS: usize = 40;

/// How much of a path a job has seen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Aspect {
    Presence,
    Metadata,
    Content,
    Listing,
}

/// The aspects of a path by itself, in the order of their numbers.
pub const OWN_ASPECTS: [Aspect; 3] = [Aspect::Presence, Aspect::Metadata, Aspect::Content];

/// A link at the path's end is not followed. Only plain files have more than a presence.
pub fn describe(path: &Path, aspect: Aspect) -> String {
    let file = match path.symlink_metadata() {
        Ok(file) => file,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return MISSING.into();
        }
        Err(_) => return "unreadable".into(),
    };
    match aspect {
        _ if file.is_dir() => "folder".into(),
        _ if file.is_symlink() => format!("link to {}", path.read_link().unwrap_or_default().display()),
        _ if !file.is_file() => "special".into(),
        Aspect::Presence | Aspect::Listing => "file".into(),
        Aspect::Metadata => format!("{} bytes at {}.{:09}", file.len(), file.mtime(), file.mtime_nsec()),
        Aspect::Content if file.len() > MAX_HASHED_BYTES => stamp_of(&file),
        Aspect::Content => hash_file(path).map_or("unreadable".into(), |hash| format!("{hash:032x}")),
    }
}

/// Changes whenever a file or a folder's listing does, and costs no reading.
pub fn stamp(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().as_ref().map(stamp_of)
}

/// The same, unless the last change is so recent that the next could get the same time.
pub fn settled_stamp(path: &Path) -> Option<String> {
    let file = path.symlink_metadata().ok()?;
    let changed = UNIX_EPOCH + Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
    let clock_tick = Duration::from_millis(if file.ctime_nsec() == 0 { 2000 } else { 50 });
    (changed.elapsed().ok()? > clock_tick).then(|| stamp_of(&file))
}

fn stamp_of(file: &Metadata) -> String {
    let numbers = [
        file.ino() as i64,
        file.len() as i64,
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    ];
    format!("{:016x}", u128::from_le_bytes(short_hash(numbers.map(i64::to_le_bytes).as_flattened())) as u64)
}

/// The absolute path with no link in it, or with one only at its end. It need not exist.
pub fn resolve(path: &Path, follows_link: bool) -> PathBuf {
    let mut path = Path::new(".").join(path);
    for _ in 0..MAX_LINKS {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { break };
        let real_start =
            |start: &Path| Some(start.canonicalize().ok()?.join(folder.strip_prefix(start).ok()?));
        let folder = folder.ancestors().find_map(real_start).unwrap_or(folder.into());
        match folder.join(name).read_link() {
            Ok(target) if follows_link => path = folder.join(target),
            _ => return folder.join(name),
        }
    }
    path.canonicalize().unwrap_or(path)
}

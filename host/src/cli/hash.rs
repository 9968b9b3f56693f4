//! Hashes of 16 bytes. The keys of stored rows are made of them, so they must not change.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// `None` unless it is a plain file that can be read. To read a pipe would take its bytes from the job.
pub fn hash_file(path: &Path) -> Option<u128> {
    hash_of(path.is_file().then(|| File::open(path))?.ok()?)
}

pub fn hash_of(bytes: impl Read) -> Option<u128> {
    let hash = blake3::Hasher::new().update_reader(bytes).ok()?.finalize();
    Some(u128::from_le_bytes(shorten(hash)))
}

pub fn short_hash(bytes: &[u8]) -> [u8; 16] {
    shorten(blake3::hash(bytes))
}

fn shorten(hash: blake3::Hash) -> [u8; 16] {
    std::array::from_fn(|position| hash.as_bytes()[position])
}

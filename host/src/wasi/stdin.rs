//! The stdin that a job is given. A read is short only at its end, so what a job sees does not
//! depend on timing. A failure ends the job: after an errno it would go on as if at the end.

use super::fs::HostPath;
use crate::model::{Access, Job, SharedInput, SharedReader};
use anyhow::{Context, Result, ensure};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::task::Waker;

/// Bytes that have been read are freed once they are more than this, and than those that have not.
const MAX_KEPT_BYTES: usize = 64 << 10;

pub(super) struct Stdin {
    bytes: Buffer,
    /// How many of `bytes` the job has read.
    taken: usize,
    /// What follows `bytes`, if anything may.
    rest: Option<Source>,
    /// How much of a shared input the job has read.
    shared_bytes: Option<u64>,
    /// Set whenever the host answers a read or a poll.
    pub was_read: bool,
}

enum Buffer {
    Own(Vec<u8>),
    /// Other jobs that are at the same place of a shared input hold it too.
    Shared(Arc<[u8]>),
}

impl Buffer {
    fn as_slice(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

enum Source {
    File(Box<InputFile>),
    Shared(SharedReader),
}

impl Stdin {
    pub fn bytes(bytes: Vec<u8>) -> Self {
        Self { bytes: Buffer::Own(bytes), taken: 0, rest: None, shared_bytes: None, was_read: false }
    }

    /// Fails at once if the file cannot be read, whether or not the job would read it.
    pub fn file(path: HostPath) -> Result<Self> {
        let file = InputFile { path, offset: 0, identity: None };
        let mut stdin = Self { rest: Some(Source::File(Box::new(file))), ..Self::bytes(Vec::new()) };
        stdin.fetch(1, None)?;
        Ok(stdin)
    }

    pub fn shared(input: SharedInput) -> Self {
        Self { rest: Some(Source::Shared(input.reader())), shared_bytes: Some(0), ..Self::bytes(Vec::new()) }
    }

    /// The next `wanted` bytes, or all that are left. If they have not come, `waker` is woken
    /// when they have.
    pub fn wait_for(&mut self, wanted: usize, waker: &Waker) -> Result<Option<&[u8]>> {
        self.was_read = true;
        self.fetch(wanted, Some(waker))?;
        let (bytes, ends) = self.at_hand(wanted);
        Ok((ends || bytes.len() == wanted).then_some(bytes))
    }

    /// Up to `most` bytes that have come, and whether they are the last.
    pub fn ahead(&mut self, most: usize) -> (&[u8], bool) {
        // A job that reads on meets the same failure, and one that does not must not see it.
        _ = self.fetch(most, None);
        self.at_hand(most)
    }

    pub fn skip(&mut self, count: usize) {
        let count = count.min(self.unread().len());
        self.taken += count;
        self.shared_bytes = self.shared_bytes.map(|bytes| bytes + count as u64);
        if let Buffer::Own(bytes) = &mut self.bytes
            && self.taken > MAX_KEPT_BYTES.max(bytes.len() / 2)
        {
            *bytes = bytes[std::mem::take(&mut self.taken)..].to_vec();
        }
    }

    /// A lane reads by itself, so one that has taken every byte counts as having seen the end.
    pub fn shared_read(&self) -> Option<Access<'static>> {
        let (bytes, to_end) = (self.shared_bytes?, self.at_hand(0).1);
        (bytes > 0 || to_end).then_some(Access::SharedStdin { bytes, to_end })
    }

    /// Its memory, or its share of memory that several jobs hold.
    pub fn held_bytes(&self) -> usize {
        match &self.bytes {
            Buffer::Own(bytes) => bytes.capacity(),
            Buffer::Shared(bytes) => bytes.len() / Arc::strong_count(bytes),
        }
    }

    fn unread(&self) -> &[u8] {
        &self.bytes.as_slice()[self.taken..]
    }

    fn at_hand(&self, most: usize) -> (&[u8], bool) {
        let bytes = self.unread();
        (&bytes[..most.min(bytes.len())], self.rest.is_none() && bytes.len() <= most)
    }

    fn fetch(&mut self, wanted: usize, waker: Option<&Waker>) -> Result<()> {
        let missing = wanted.saturating_sub(self.unread().len());
        let ended = match (self.rest.as_mut().filter(|_| missing > 0), &mut self.bytes) {
            (Some(Source::File(file)), Buffer::Own(bytes)) => {
                bytes.drain(..std::mem::take(&mut self.taken));
                let ended = file.read(missing.max(Job::FILE_CHUNK_BYTES), bytes);
                ended.with_context(|| format!("cannot read {}", file.path))?
            }
            (Some(Source::Shared(reader)), bytes) => {
                let position = self.shared_bytes.unwrap_or(0);
                let (window, ended) = reader.window(position, wanted, waker).context("cannot read stdin")?;
                (*bytes, self.taken) = (Buffer::Shared(window), 0);
                ended
            }
            _ => false,
        };
        self.rest.take_if(|_| ended);
        Ok(())
    }
}

/// Opened anew for each chunk, since there may be more jobs in flight than descriptors.
struct InputFile {
    path: HostPath,
    offset: u64,
    identity: Option<(u64, u64)>,
}

impl InputFile {
    /// Appends `count` bytes, or else all that are left and says so.
    fn read(&mut self, count: usize, bytes: &mut Vec<u8>) -> Result<bool> {
        let (mut file, metadata) = self.path.open()?;
        let identity = (metadata.dev(), metadata.ino());
        ensure!(*self.identity.get_or_insert(identity) == identity, "it was replaced while the job ran");
        file.seek(SeekFrom::Start(self.offset))?;
        let before = bytes.len();
        bytes.reserve(metadata.len().saturating_sub(self.offset).min(count as u64) as usize);
        let result = file.take(count as u64).read_to_end(bytes);
        self.offset += (bytes.len() - before) as u64;
        Ok(result? < count)
    }
}

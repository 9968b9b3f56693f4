//! One stream that many jobs each read from its start.

use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};
use tempfile::SpooledTempFile;

const MAX_BYTES_IN_MEMORY: usize = 16 << 20;

/// A stream for [`crate::Job::shared_stdin`]. It is read only as far as some job asks, and what
/// has been read is kept, on disk if it is large. Clones share it.
#[derive(Clone)]
pub struct SharedInput(Arc<Mutex<Spool>>);

struct Spool {
    /// `None` once it has ended.
    source: Option<Box<dyn Read + Send>>,
    kept: SpooledTempFile,
    /// Bytes may have been lost with it, so no job may read past them.
    failure: Option<String>,
}

impl SharedInput {
    /// Shares `source`.
    pub fn new(source: impl Read + Send + 'static) -> Self {
        let kept = SpooledTempFile::new(MAX_BYTES_IN_MEMORY);
        Self(Arc::new(Mutex::new(Spool { source: Some(Box::new(source)), kept, failure: None })))
    }

    pub(super) fn reader(self) -> impl Read + Send {
        Reader { input: self, position: 0 }
    }
}

impl fmt::Debug for SharedInput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SharedInput").finish_non_exhaustive()
    }
}

struct Reader {
    input: SharedInput,
    position: u64,
}

impl Read for Reader {
    /// Short only at the end of the stream, so what a job sees does not depend on timing.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let spool = &mut *self.input.0.lock().unwrap_or_else(PoisonError::into_inner);
        let missing =
            (self.position + buffer.len() as u64).saturating_sub(spool.kept.seek(SeekFrom::End(0))?);
        if let Some(source) = spool.source.as_mut().filter(|_| missing > 0 && spool.failure.is_none()) {
            match io::copy(&mut source.take(missing), &mut spool.kept) {
                Ok(copied) if copied < missing => spool.source = None,
                Ok(_) => {}
                Err(error) => spool.failure = Some(error.to_string()),
            }
        }
        if let Some(failure) = spool.failure.as_deref().filter(|_| missing > 0) {
            return Err(io::Error::other(failure));
        }
        spool.kept.seek(SeekFrom::Start(self.position))?;
        let count = io::copy(&mut (&mut spool.kept).take(buffer.len() as u64), &mut &mut *buffer)?;
        self.position += count;
        Ok(count as usize)
    }
}

//! One stream that many jobs each read from its start. One thread waits on it for all of them.

use crate::sync::{lock, ticket};
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::thread::Thread;
use tempfile::SpooledTempFile;

const MAX_BYTES_IN_MEMORY: usize = 16 << 20;
const CHUNK_BYTES: usize = 64 << 10;

type Source = Box<dyn Read + Send>;

/// A stream for [`crate::Job::shared_stdin`]. It is read only while some job waits for more of it,
/// and what has been read is kept, on disk if it is large. Clones share it.
#[derive(Clone)]
pub struct SharedInput(Arc<Mutex<Spool>>);

struct Spool {
    /// `None` while a thread reads it, and once it has ended.
    source: Option<Source>,
    kept: SpooledTempFile,
    length: u64,
    /// The last window that was read from `kept`, and its position. Most jobs ask for the same one.
    last_window: (u64, Arc<[u8]>),
    /// How it ended. A failure may have lost bytes, so no job may read past it.
    end: Option<Result<(), String>>,
    /// By the length that the job waits for, and its ticket.
    waiting: BTreeMap<(u64, u64), Waker>,
}

impl SharedInput {
    /// Shares `source`.
    pub fn new(source: impl Read + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Spool {
            source: Some(Box::new(source)),
            kept: SpooledTempFile::new(MAX_BYTES_IN_MEMORY),
            length: 0,
            last_window: Default::default(),
            end: None,
            waiting: BTreeMap::new(),
        })))
    }

    /// Reads it from its start, as a job would, and waits where a job would.
    pub fn open(&self) -> impl Read + use<> {
        WaitingReader { reader: self.clone().reader(), position: 0 }
    }

    pub(crate) fn reader(self) -> SharedReader {
        SharedReader { input: self, waits: None }
    }

    /// Reads until no job waits, and then puts `source` back.
    fn pump(&self, mut source: Source) {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let read = match catch_unwind(AssertUnwindSafe(|| source.read(&mut chunk))) {
                Ok(Err(error)) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(read) => read,
                Err(_) => Err(io::Error::other("its reader panicked")),
            };
            let mut spool = lock(&self.0);
            match read.and_then(|count| spool.keep(&chunk[..count]).map(|()| count)) {
                Ok(0) => spool.end = Some(Ok(())),
                Ok(_) => {}
                Err(error) => spool.end = Some(Err(error.to_string())),
            }
            let reached = if spool.end.is_some() { u64::MAX } else { spool.length };
            spool.waiting.extract_if(..=(reached, u64::MAX), |_, _| true).for_each(|(_, waker)| waker.wake());
            if spool.waiting.is_empty() {
                spool.source = spool.end.is_none().then_some(source);
                return;
            }
        }
    }
}

impl Spool {
    fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.kept.seek(SeekFrom::End(0))?;
        self.kept.write_all(bytes)?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// The bytes from `start` up to at least `end`, all of which have come.
    fn window(&mut self, start: u64, end: u64) -> io::Result<Arc<[u8]>> {
        let (last_start, last) = &self.last_window;
        if *last_start != start || (last.len() as u64) < end - start {
            let mut bytes = vec![0; (end - start) as usize];
            self.kept.seek(SeekFrom::Start(start))?;
            self.kept.read_exact(&mut bytes)?;
            self.last_window = (start, bytes.into());
        }
        Ok(self.last_window.1.clone())
    }
}

impl fmt::Debug for SharedInput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SharedInput").finish_non_exhaustive()
    }
}

pub(crate) struct SharedReader {
    input: SharedInput,
    /// Its key in [`Spool::waiting`].
    waits: Option<(u64, u64)>,
}

impl SharedReader {
    /// The bytes from `position` on, as far as they have come, and whether they are the last. They may be more
    /// than `count`. If they are fewer, the rest is asked for and `waker`, if there is one, is woken then.
    pub fn window(
        &mut self,
        position: u64,
        count: usize,
        waker: Option<&Waker>,
    ) -> io::Result<(Arc<[u8]>, bool)> {
        let spool = &mut *lock(&self.input.0);
        let goal = position + count as u64;
        let window = spool.window(position, goal.min(spool.length))?;
        let reached = position + window.len() as u64;
        match (&spool.end, waker) {
            (Some(Ok(())), _) => return Ok((window, reached == spool.length)),
            _ if reached >= goal => {}
            (Some(Err(failure)), _) => return Err(io::Error::other(failure.as_str())),
            (None, None) => {}
            (None, Some(waker)) => {
                let key = (goal, ticket());
                self.waits.replace(key).and_then(|old| spool.waiting.remove(&old));
                spool.waiting.insert(key, waker.clone());
                if let Some(source) = spool.source.take() {
                    let input = self.input.clone();
                    let thread = std::thread::Builder::new().name("shared stdin".into());
                    let started = thread.spawn(move || input.pump(source));
                    started.inspect_err(|error| spool.end = Some(Err(error.to_string())))?;
                }
            }
        }
        Ok((window, false))
    }
}

impl Drop for SharedReader {
    fn drop(&mut self) {
        if let Some(key) = self.waits {
            lock(&self.input.0).waiting.remove(&key);
        }
    }
}

struct WaitingReader {
    reader: SharedReader,
    position: u64,
}

impl Read for WaitingReader {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
        loop {
            let (bytes, ended) = self.reader.window(self.position, buffer.len(), Some(&waker))?;
            if ended || bytes.len() >= buffer.len() {
                return buffer.write(&bytes).inspect(|&count| self.position += count as u64);
            }
            std::thread::park();
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

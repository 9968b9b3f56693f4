//! Descriptors 0, 1 and 2: captured, or this process's own.

use super::SharedInput;
use crate::Outcome;
use std::any::Any;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, IsTerminal, Read, SeekFrom, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use wasi_common::file::{FileType, WasiFile};
use wasi_common::{Error, ErrorExt, WasiCtx};

#[derive(Clone, Debug)]
pub(crate) enum Stdio {
    Bytes(Vec<u8>),
    Shared(SharedInput),
    Inherit,
}

impl Default for Stdio {
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

impl Stdio {
    /// Gives `wasi` its three descriptors, and returns where the output goes if it is captured.
    pub(super) fn connect(self, wasi: &WasiCtx, max_output: u64) -> io::Result<Option<Capture>> {
        let stdin = match self {
            Self::Bytes(bytes) => End::Given(Box::new(io::Cursor::new(bytes))),
            Self::Shared(input) => End::Given(Box::new(input.reader())),
            Self::Inherit => {
                wasi.set_stdin(Stream::inherit(io::stdin())?);
                wasi.set_stdout(Stream::inherit(io::stdout())?);
                wasi.set_stderr(Stream::inherit(io::stderr())?);
                return Ok(None);
            }
        };
        let capture = Capture(Arc::new(Mutex::new(Log { room: max_output, ..Log::default() })));
        wasi.set_stdin(Stream::new(stdin));
        wasi.set_stdout(Stream::new(End::Stdout(capture.clone())));
        wasi.set_stderr(Stream::new(End::Stderr(capture.clone())));
        Ok(Some(capture))
    }
}

#[derive(Default)]
struct Log {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    interruptions: Vec<(usize, usize)>,
    room: u64,
    overflowed: bool,
}

impl Log {
    /// The part of `bytes` that is within the limit.
    fn admit<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let admitted = self.room.min(bytes.len() as u64);
        self.overflowed |= admitted < bytes.len() as u64;
        self.room -= admitted;
        &bytes[..admitted as usize]
    }

    fn write_stdout(&mut self, bytes: &[u8]) {
        let bytes = self.admit(bytes);
        self.stdout.extend_from_slice(bytes);
    }

    fn write_stderr(&mut self, bytes: &[u8]) {
        let bytes = self.admit(bytes);
        self.stderr.extend_from_slice(bytes);
        match self.interruptions.last_mut() {
            Some((after, length)) if *after == self.stdout.len() => *length += bytes.len(),
            _ => self.interruptions.push((self.stdout.len(), bytes.len())),
        }
    }
}

/// A job's stdout and stderr.
#[derive(Clone)]
pub(super) struct Capture(Arc<Mutex<Log>>);

impl Capture {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn overflowed(&self) -> bool {
        self.log().overflowed
    }

    pub fn take(&self, outcome: &mut Outcome) {
        let mut log = self.log();
        outcome.stdout = std::mem::take(&mut log.stdout);
        outcome.stderr = std::mem::take(&mut log.stderr);
        outcome.interruptions = std::mem::take(&mut log.interruptions);
    }
}

enum End {
    Given(Box<dyn Read + Send>),
    Stdout(Capture),
    Stderr(Capture),
    /// Unbuffered, so that a prompt appears before its read blocks.
    Inherited(File),
}

/// As in wasmtime, it cannot seek whatever is behind it, and has no type unless it is a terminal.
struct Stream(Mutex<End>);

impl Stream {
    fn new(end: End) -> Box<Self> {
        Box::new(Self(Mutex::new(end)))
    }

    fn inherit(stream: impl AsFd) -> io::Result<Box<Self>> {
        Ok(Self::new(End::Inherited(stream.as_fd().try_clone_to_owned()?.into())))
    }

    fn end(&self) -> MutexGuard<'_, End> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[wiggle::async_trait]
impl WasiFile for Stream {
    fn as_any(&self) -> &dyn Any {
        self
    }

    async fn get_filetype(&self) -> Result<FileType, Error> {
        Ok(if self.isatty() { FileType::CharacterDevice } else { FileType::Unknown })
    }

    fn isatty(&self) -> bool {
        matches!(&*self.end(), End::Inherited(file) if file.is_terminal())
    }

    async fn seek(&self, _position: SeekFrom) -> Result<u64, Error> {
        Err(Error::seek_pipe())
    }

    async fn read_vectored<'a>(&self, buffers: &mut [IoSliceMut<'a>]) -> Result<u64, Error> {
        let count = match &mut *self.end() {
            // An errno would let the job go on as if its input had ended.
            End::Given(reader) => reader
                .read_vectored(buffers)
                .map_err(|error| Error::trap(anyhow::Error::new(error).context("cannot read stdin")))?,
            End::Inherited(file) => file.read_vectored(buffers)?,
            End::Stdout(_) | End::Stderr(_) => return Err(Error::badf()),
        };
        Ok(count as u64)
    }

    async fn write_vectored<'a>(&self, buffers: &[IoSlice<'a>]) -> Result<u64, Error> {
        for buffer in buffers {
            match &mut *self.end() {
                End::Stdout(capture) => capture.log().write_stdout(buffer),
                End::Stderr(capture) => capture.log().write_stderr(buffer),
                End::Inherited(file) => file.write_all(buffer)?,
                End::Given(_) => return Err(Error::badf()),
            }
        }
        Ok(buffers.iter().map(|buffer| buffer.len() as u64).sum())
    }
}

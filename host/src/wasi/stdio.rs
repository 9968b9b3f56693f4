//! A job's three streams: captured, or this process's own.

use super::guest::{Guest, Step, Stop};
use super::inherited::Inherited;
use super::stdin::Stdin;
use super::{Options, Reply, SharedInput};
use crate::Outcome;
use anyhow::Result;
use std::path::PathBuf;
use std::task::Waker;

/// What a [`crate::Job`] asks for.
#[derive(Clone, Debug)]
pub(crate) enum Stdio {
    Bytes(Vec<u8>),
    File(PathBuf),
    Shared(SharedInput),
    Inherit,
}

impl Default for Stdio {
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

pub(super) enum Streams {
    Captured(Stdin, Log),
    Inherited(Inherited),
}

impl Streams {
    pub fn new(stdio: Stdio, options: &Options, max_output: u64) -> Result<Self> {
        let stdin = match stdio {
            Stdio::Bytes(bytes) => Stdin::bytes(bytes),
            Stdio::File(path) => Stdin::file(options.locate(path))?,
            Stdio::Shared(input) => Stdin::shared(input),
            Stdio::Inherit => return Ok(Self::Inherited(Inherited::new())),
        };
        Ok(Self::Captured(stdin, Log { room: max_output, ..Log::default() }))
    }

    /// Whether a byte or the end has come. If not, `waker` is woken when one has.
    pub fn stdin_is_ready(&mut self, waker: &Waker) -> Step<bool> {
        match self {
            Self::Captured(stdin, _) => Ok(stdin.wait_for(1, waker)?.is_some()),
            Self::Inherited(streams) => Ok(streams.stdin_is_ready(waker)?),
        }
    }

    pub fn read(&mut self, guest: &mut Guest) -> Step {
        let buffers = guest.read_buffers()?;
        let (wanted, waker) = (buffers.bytes as usize, guest.request.waker);
        let count = match self {
            Self::Captured(stdin, _) => {
                let bytes = stdin.wait_for(wanted, waker)?.ok_or(Stop::WAIT)?;
                guest.scatter(buffers, bytes)?;
                let count = bytes.len();
                stdin.skip(count);
                count
            }
            Self::Inherited(streams) => {
                let bytes = streams.read(wanted, waker)?;
                guest.scatter(buffers, &bytes)?;
                bytes.len()
            }
        };
        guest.write_size(3, count)
    }

    pub fn write(&mut self, to_stderr: bool, guest: &mut Guest) -> Step {
        let bytes = guest.gather()?;
        match self {
            Self::Captured(_, log) => {
                if log.append(to_stderr, bytes) {
                    return Err(Stop::Reply(Reply::OutputLimit));
                }
            }
            Self::Inherited(streams) => streams.write(to_stderr, bytes)?,
        }
        guest.write_size(3, bytes.len())
    }
}

/// A job's stdout and stderr.
#[derive(Default)]
pub(super) struct Log {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    interruptions: Vec<(usize, usize)>,
    pub room: u64,
}

impl Log {
    /// Keeps what is within the limit. True if that is not all.
    pub fn append(&mut self, to_stderr: bool, bytes: &[u8]) -> bool {
        let admitted = &bytes[..self.room.min(bytes.len() as u64) as usize];
        self.room -= admitted.len() as u64;
        if !to_stderr {
            self.stdout.extend_from_slice(admitted);
        } else if !admitted.is_empty() {
            self.stderr.extend_from_slice(admitted);
            match self.interruptions.last_mut() {
                Some((after, length)) if *after == self.stdout.len() => *length += admitted.len(),
                _ => self.interruptions.push((self.stdout.len(), admitted.len())),
            }
        }
        admitted.len() < bytes.len()
    }

    /// A warm instance's next call has all the room again.
    pub fn take(&mut self, outcome: &mut Outcome) {
        self.room += (self.stdout.len() + self.stderr.len()) as u64;
        outcome.stdout = std::mem::take(&mut self.stdout);
        outcome.stderr = std::mem::take(&mut self.stderr);
        outcome.interruptions = std::mem::take(&mut self.interruptions);
    }
}

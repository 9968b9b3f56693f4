//! This process's own stdio. Nothing is buffered: a prompt appears before its read waits, and what
//! the guest does not read is left for the next program.

use super::guest::{Step, Stop};
use crate::sync::{lock, ticket};
use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::BorrowedFd;
use rustix::io::{Errno, retry_on_intr};
use rustix::stdio::{stderr, stdin, stdout};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::task::Waker;
use wasi_common::snapshots::preview_1::types;

/// The jobs that wait for stdin, by ticket. `Some` while a thread watches it for them, which never
/// reads. It is locked from a look at stdin to the read, so that no other job takes the bytes.
static WAITING: Mutex<Option<BTreeMap<u64, Waker>>> = Mutex::new(None);

pub(super) struct Inherited {
    ticket: u64,
    /// Why a write failed, unless only its reader had gone.
    pub loss: Option<String>,
}

impl Inherited {
    pub fn new() -> Self {
        Self { ticket: ticket(), loss: None }
    }

    /// Whether a read would not block. If it would, `waker` is woken when that has changed.
    pub fn stdin_is_ready(&self, waker: &Waker) -> Result<bool> {
        self.watch(&mut lock(&WAITING), waker)
    }

    fn watch(&self, waiting: &mut Option<BTreeMap<u64, Waker>>, waker: &Waker) -> Result<bool> {
        if is_ready(stdin(), PollFlags::IN, Some(&Timespec::default())) {
            return Ok(true);
        }
        if waiting.is_none() {
            let thread = std::thread::Builder::new().name("stdin".into());
            let watch = || {
                is_ready(stdin(), PollFlags::IN, None);
                lock(&WAITING).take().into_iter().flatten().for_each(|(_, waker)| waker.wake());
            };
            thread.spawn(watch).context("cannot wait for stdin")?;
        }
        waiting.get_or_insert_default().insert(self.ticket, waker.clone());
        Ok(false)
    }

    pub fn read(&self, most: usize, waker: &Waker) -> Step<Vec<u8>> {
        let mut waiting = lock(&WAITING);
        if most > 0 && !self.watch(&mut waiting, waker)? {
            return Err(Stop::WAIT);
        }
        let mut bytes = vec![0; most];
        let count = retry_on_intr(|| rustix::io::read(stdin(), &mut bytes[..])).map_err(errno)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    pub fn write(&mut self, to_stderr: bool, mut bytes: &[u8]) -> Step {
        let stream = if to_stderr { stderr() } else { stdout() };
        while !bytes.is_empty() {
            match retry_on_intr(|| rustix::io::write(stream, bytes)) {
                Ok(count) => bytes = &bytes[count..],
                // Another program has made the stream non-blocking.
                Err(Errno::AGAIN) => _ = is_ready(stream, PollFlags::OUT, None),
                Err(Errno::PIPE) => return Err(errno(Errno::PIPE)),
                Err(error) => {
                    self.loss = Some(format!(
                        "cannot write to {}: {error}",
                        if to_stderr { "stderr" } else { "stdout" }
                    ));
                    return Err(errno(error));
                }
            }
        }
        Ok(())
    }

    pub fn is_terminal(fd: usize) -> bool {
        std::io::IsTerminal::is_terminal(&[stdin(), stdout(), stderr()][fd])
    }
}

impl Drop for Inherited {
    fn drop(&mut self) {
        lock(&WAITING).as_mut().and_then(|waiting| waiting.remove(&self.ticket));
    }
}

/// A failure counts as ready, so that the read or write reports it.
fn is_ready(stream: BorrowedFd, event: PollFlags, timeout: Option<&Timespec>) -> bool {
    retry_on_intr(|| poll(&mut [PollFd::new(&stream, event)], timeout)) != Ok(0)
}

fn errno(error: Errno) -> Stop {
    wasi_common::Error::from(std::io::Error::from(error)).downcast().unwrap_or(types::Errno::Io).into()
}

//! Our stdin, stdout and stderr. Another program may have left any of them non-blocking, as Node does.

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::BorrowedFd;
use rustix::io::{Errno, retry_on_intr};
use std::io::{self, Read, Write};

/// It has no buffer, and waits until it is ready.
pub struct Stream(BorrowedFd<'static>);

pub const STDIN: Stream = Stream(rustix::stdio::stdin());
pub const STDOUT: Stream = Stream(rustix::stdio::stdout());
pub const STDERR: Stream = Stream(rustix::stdio::stderr());

impl Stream {
    fn when_ready(
        &self,
        event: PollFlags,
        mut call: impl FnMut() -> Result<usize, Errno>,
    ) -> io::Result<usize> {
        loop {
            match retry_on_intr(&mut call) {
                Err(Errno::AGAIN) => retry_on_intr(|| poll(&mut [PollFd::new(&self.0, event)], None))?,
                result => return Ok(result?),
            };
        }
    }

    pub fn send(mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, || rustix::io::read(self.0, &mut *buffer))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::OUT, || rustix::io::write(self.0, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

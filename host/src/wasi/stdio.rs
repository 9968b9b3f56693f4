//! A job's three streams: captured, or this process's own.

use super::guest::{Guest, Step, Stop};
use super::inherited::Inherited;
use super::output::CapturedOutput;
use super::stdin::Stdin;
use super::{Options, Reply};
use crate::model::Stdio;
use anyhow::Result;
use std::task::Waker;

pub(super) enum Streams {
    Captured(Stdin, CapturedOutput),
    Inherited(Inherited),
}

impl Streams {
    pub fn new(stdio: Stdio, options: &Options) -> Result<Self> {
        let stdin = match stdio {
            Stdio::Bytes(bytes) => Stdin::bytes(bytes),
            Stdio::File(path) => Stdin::file(options.locate(path))?,
            Stdio::Shared(input) => Stdin::shared(input),
            Stdio::Inherit => return Ok(Self::Inherited(Inherited::new())),
        };
        Ok(Self::Captured(stdin, CapturedOutput::new(options.max_output)))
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
            Self::Captured(_, output) => {
                if output.append(guest.request.host_memory, to_stderr, bytes)? {
                    return Err(Stop::Reply(Reply::OutputLimit));
                }
            }
            Self::Inherited(streams) => streams.write(to_stderr, bytes)?,
        }
        guest.write_size(3, bytes.len())
    }
}

//! WASI preview 1, as wasmtime gives it. No other module knows of `wasi-common`.
//!
//! A call that touches a mount goes to `wasi-common` (`fs/`). The others are answered from a job's
//! plain fields, since nearly every job makes them, and some of them must wait without a thread.

mod clock;
mod descriptors;
mod fork;
mod fs;
mod guest;
mod inherited;
mod options;
mod output;
mod poll;
mod random;
mod stdin;
mod stdio;
mod strings;

pub(crate) use fork::{SavedContext, Subject};
pub(crate) use fs::{OwnFolders, UsedPaths};
pub(crate) use guest::most_reply_bytes;
pub(crate) use options::Options;
pub(crate) use output::SpilledOutput;

use crate::memory::HostMemory;
use crate::model::{Access, Job, Outcome, Stdio};
use anyhow::Result;
use clock::Clock;
use descriptors::Descriptors;
use fs::FileSystem;
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::hypercall::Wasi;
use guest::{Guest, Step, Stop};
use random::Random;
use std::task::Waker;
use std::time::Instant;
use stdio::Streams;
use strings::Strings;
use wasi_common::snapshots::preview_1::types::Errno;

/// A lane's call.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub call: Wasi,
    /// The arguments, then the memory that the call reads.
    pub bytes: &'a [u8],
    pub memory_bytes: u64,
    /// The most that the lane has gathered from iovecs.
    pub max_gather: u32,
    /// What the job has used so far.
    pub fuel: u64,
    /// Ends a wait that [`Reply::Parked`] began.
    pub waker: &'a Waker,
    /// What captured output is charged to.
    pub host_memory: &'a HostMemory,
}

/// What a call comes to.
pub(crate) enum Reply {
    /// It returns, once these bytes have been written at these addresses.
    Errno(i32, Vec<(u32, Vec<u8>)>),
    Exit(i32),
    /// With the bad pointer.
    Trap(TrapCode, u64),
    OutputLimit,
    /// The same request is to be made again at `until`, or if it `listens` when its waker is woken.
    /// The wait counts as the job's time if it `sleeps`.
    Parked {
        until: Option<Instant>,
        sleeps: bool,
        listens: bool,
    },
}

const MAX_COPIED_STDIN_BYTES: usize = 4096;

/// One job's arguments, environment, clocks and descriptors.
pub(crate) struct Context {
    args: Strings,
    env: Strings,
    clock: Clock,
    random: Random,
    streams: Streams,
    descriptors: Descriptors,
    /// `None` where nothing is mounted.
    files: Option<Box<FileSystem>>,
}

impl Context {
    /// It copies what it needs of the job, but for a large stdin, which it takes.
    pub fn new(options: &Options, index: u64, job: &mut Job) -> Result<Self> {
        let files = FileSystem::new(options, index, job)?;
        Self::with_files(options, index, job, files)
    }

    fn with_files(
        options: &Options,
        index: u64,
        job: &mut Job,
        files: Option<Box<FileSystem>>,
    ) -> Result<Self> {
        let stdio = match &job.stdio {
            Stdio::Bytes(bytes) if bytes.len() > MAX_COPIED_STDIN_BYTES => std::mem::take(&mut job.stdio),
            stdio => stdio.clone(),
        };
        Ok(Self {
            args: Strings::args(&options.program_name, &options.args, &job.args)?,
            env: Strings::env(&options.env, &job.env)?,
            clock: Clock::new(options.virtual_clock),
            random: Random::new(options.seed, job.id.clone(), job.repeat, index),
            streams: Streams::new(stdio, options)?,
            descriptors: Descriptors::new(files.as_ref().map_or(0, |files| files.preopens())),
            files,
        })
    }

    /// Services a lane's request.
    pub fn call(&mut self, request: Request) -> Result<Reply> {
        let mut guest = Guest::new(request);
        match guest.check_values().and_then(|()| self.dispatch(&mut guest)) {
            Ok(()) => Ok(Reply::Errno(0, guest.into_writes())),
            Err(Stop::Errno(errno)) => Ok(Reply::Errno(errno, Vec::new())),
            Err(Stop::Reply(reply)) => Ok(reply),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    fn dispatch(&mut self, guest: &mut Guest) -> Step {
        match guest.request.call {
            Wasi::args_get => self.args.get(guest),
            Wasi::args_sizes_get => self.args.sizes_get(guest),
            Wasi::environ_get => self.env.get(guest),
            Wasi::environ_sizes_get => self.env.sizes_get(guest),
            Wasi::clock_res_get => self.clock.res_get(guest),
            Wasi::clock_time_get => self.clock.time_get(guest),
            Wasi::poll_oneoff => self.poll_oneoff(guest),
            Wasi::random_get => self.random.get(guest),
            Wasi::proc_exit => Err(Stop::Reply(Reply::Exit(guest.word(0) as i32))),
            Wasi::proc_raise => Err(Errno::Notsup.into()),
            // The hypercall itself has let other jobs run.
            Wasi::sched_yield => Ok(()),
            _ => self.descriptor_call(guest),
        }
    }

    pub fn shared_stdin_read(&self) -> Option<Access<'static>> {
        if let Streams::Captured(stdin, _) = &self.streams { stdin.shared_read() } else { None }
    }

    /// Moves what was captured into `outcome`, unless some of it is on disk. Then it gives that instead.
    pub fn take_output(&mut self, outcome: &mut Outcome) -> Option<Box<SpilledOutput>> {
        match &mut self.streams {
            Streams::Captured(_, output) => return output.take(outcome),
            Streams::Inherited(streams) => outcome.message = outcome.message.take().or(streams.loss.take()),
        }
        None
    }

    /// The bytes of stdout and stderr that it has captured, in memory or on disk.
    pub fn output_bytes(&self) -> u64 {
        if let Streams::Captured(_, output) = &self.streams { output.len() } else { 0 }
    }

    /// The memory that it holds besides those.
    pub fn input_bytes(&self) -> u64 {
        let streams = match &self.streams {
            Streams::Captured(stdin, _) => stdin.held_bytes(),
            Streams::Inherited(_) => 0,
        };
        (self.args.parts().1.len() + self.env.parts().1.len() + streams) as u64
    }

    /// Starts the monotonic clock, if this is the job's first lane.
    pub fn start_clock(&mut self, now: Instant) {
        self.clock.start(now);
    }

    /// Forgets a poll that a warm instance's last call did not live to finish.
    pub fn stop_polling(&mut self) {
        if let Clock::Real { polling_since, .. } = &mut self.clock {
            *polling_since = None;
        }
    }
}

/// What a device needs in order to answer the commonest calls itself.
impl Context {
    /// How many arguments there are, and their bytes with a NUL after each.
    pub fn args(&self) -> (u32, &[u8]) {
        self.args.parts()
    }

    /// The same for the environment.
    pub fn env(&self) -> (u32, &[u8]) {
        self.env.parts()
    }

    /// Whether stdio is captured, and descriptors 0 to 2 are as the job found them.
    pub fn stdio_is_plain(&self) -> bool {
        matches!(self.streams, Streams::Captured(..)) && self.descriptors.stdio_in_place()
    }

    pub fn has_preopens(&self) -> bool {
        self.files.is_some()
    }

    /// Up to `most` of the next bytes of stdin that can be had without waiting, and whether the
    /// input ends after them.
    pub fn stdin_ahead(&mut self, most: usize) -> (&[u8], bool) {
        match &mut self.streams {
            Streams::Captured(stdin, _) => stdin.ahead(most),
            Streams::Inherited(_) => (&[], false),
        }
    }

    /// Takes as read this many of the bytes that [`Self::stdin_ahead`] gave.
    pub fn skip_stdin(&mut self, count: usize) {
        if let Streams::Captured(stdin, _) = &mut self.streams {
            stdin.skip(count);
        }
    }

    /// Whether the host has read or polled stdin since this was last called, which outdates a lane's copy.
    pub fn take_stdin_was_read(&mut self) -> bool {
        if let Streams::Captured(stdin, _) = &mut self.streams {
            std::mem::take(&mut stdin.was_read)
        } else {
            false
        }
    }

    /// Appends to the captured stdout or stderr, as far as the limit allows.
    pub fn capture(&mut self, memory: &HostMemory, to_stderr: bool, bytes: &[u8]) -> Result<()> {
        match &mut self.streams {
            Streams::Captured(_, output) => output.append(memory, to_stderr, bytes).map(drop),
            Streams::Inherited(_) => Ok(()),
        }
    }

    /// The bytes that can still be captured.
    pub fn output_room(&self) -> u64 {
        match &self.streams {
            Streams::Captured(_, output) => output.room,
            Streams::Inherited(_) => 0,
        }
    }
}

#[cfg(test)]
mod tests;

//! What it takes to start a job, or reset an instance, from the middle of another's run.

use super::clock::SavedClock;
use super::descriptors::{Descriptor, Descriptors};
use super::fs::{FileSystem, OpenFiles, OwnFolders, UsedPaths};
use super::guest::Stop;
use super::poll::awaited_reads;
use super::random::Random;
use super::stdio::Streams;
use super::{Context, Options};
use crate::memory::HostMemory;
use crate::model::{Job, Outcome, START_INDEX};
use anyhow::{Result, anyhow, ensure};
use gpuwasm_cl::hypercall::{Param, Wasi};

/// What a call's answer depends on, or what it changes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subject {
    /// Only what every job of a batch has alike.
    Nothing,
    Args,
    Env,
    /// It reads or polls stdin.
    Stdin,
    /// Any other use of the three streams.
    Stdio,
    /// Which descriptors there are.
    Descriptors,
    /// A file or folder of the host.
    Mount,
    /// The job's `/out`.
    OutputFolder,
    Clock,
    Random,
    Exit,
}

/// All of a [`Context`] that its guest can have changed, but for its output.
pub(crate) struct SavedContext {
    clock: SavedClock,
    /// `None` for a shared start, whose random bytes no job goes on with.
    random: Option<Random>,
    descriptors: Descriptors,
    open_files: OpenFiles,
}

impl Context {
    /// For a shared start. It sees the folders that jobs like these have of their own, and nothing in them.
    /// It prints into a buffer, which for the sake of a job with live output has no limit.
    pub fn for_start(options: &Options, folders: OwnFolders, is_live: bool) -> Result<Self> {
        let max_output = if is_live { u64::MAX } else { options.max_output };
        let options = &Options { max_output, ..options.clone() };
        let files = FileSystem::for_start(options, folders)?;
        let context = Self::with_files(options, START_INDEX, &mut Job::new(), files)?;
        Ok(Self { random: Random::for_start(options.seed), ..context })
    }

    /// Whether a call reads or polls stdin. `request` is as in [`super::Request`].
    pub fn reads_stdin(&self, call: Wasi, request: &[u8]) -> bool {
        let is_stdin = |fd| self.descriptors.get(fd) == Ok(Descriptor::Stdin);
        match call {
            Wasi::fd_read => is_stdin(word(request, 0)),
            Wasi::poll_oneoff => awaited_reads(&request[8 * call.param_types().count()..]).any(is_stdin),
            _ => false,
        }
    }

    pub fn subject(&self, call: Wasi, request: &[u8]) -> Subject {
        match call {
            _ if self.reads_stdin(call, request) => Subject::Stdin,
            Wasi::args_get | Wasi::args_sizes_get => Subject::Args,
            Wasi::environ_get | Wasi::environ_sizes_get => Subject::Env,
            Wasi::clock_res_get | Wasi::proc_raise | Wasi::sched_yield => Subject::Nothing,
            Wasi::random_get => Subject::Random,
            Wasi::proc_exit => Subject::Exit,
            Wasi::clock_time_get | Wasi::poll_oneoff => Subject::Clock,
            Wasi::fd_prestat_get | Wasi::fd_prestat_dir_name => Subject::Descriptors,
            _ => {
                let fds = call.placed_params().filter(|&(_, param)| param == Param::Fd);
                let descriptors: Vec<_> =
                    fds.map(|(at, _)| self.descriptors.get(word(request, at))).collect();
                self.subject_of_descriptors(call, &descriptors)
            }
        }
    }

    fn subject_of_descriptors<E>(&self, call: Wasi, descriptors: &[Result<Descriptor, E>]) -> Subject {
        let mut keys = descriptors.iter().flatten().filter_map(|descriptor| descriptor.key()).peekable();
        let changes_table = matches!(call, Wasi::fd_close | Wasi::fd_renumber);
        if keys.peek().is_none() {
            let is_plain = !changes_table && descriptors.iter().all(Result::is_ok);
            return if is_plain { Subject::Stdio } else { Subject::Descriptors };
        }
        let uses_output = keys.any(|key| self.files.as_ref().is_some_and(|files| files.is_output(key)));
        match uses_output && !changes_table && call != Wasi::fd_fdstat_get {
            true => Subject::OutputFolder,
            false => Subject::Mount,
        }
    }

    pub fn has_drawn_random_bytes(&self) -> bool {
        self.random.has_drawn()
    }

    /// For a shared start.
    pub fn take_used_paths(&mut self) -> UsedPaths {
        self.files.as_mut().map(|files| files.take_used_paths()).unwrap_or_default()
    }

    /// For a shared start or a warm instance.
    pub fn save(&mut self) -> Result<SavedContext> {
        let open_files = self.files.as_mut().map(|files| files.open_files()).transpose();
        Ok(SavedContext {
            clock: self.clock.save(),
            random: self.random.save(),
            descriptors: self.descriptors.clone(),
            open_files: open_files
                .map_err(|stop| failure(stop, "an open file cannot be kept"))?
                .unwrap_or_default(),
        })
    }

    pub fn restore(&mut self, saved: &SavedContext) {
        self.clock.restore(saved.clock);
        if let Some(random) = &saved.random {
            self.random = random.clone();
        }
        self.descriptors.restore(&saved.descriptors);
        if let Some(files) = &mut self.files {
            files.restore(&saved.open_files);
        }
    }

    /// Writes what a shared start has printed, as if the job had.
    pub fn repeat_output(&mut self, memory: &HostMemory, printed: &Outcome) -> Result<()> {
        for (to_stderr, bytes) in printed.output_in_order() {
            match &mut self.streams {
                Streams::Captured(_, output) => ensure!(
                    !output.append(memory, to_stderr, bytes)?,
                    "the shared start has printed more than --max-output"
                ),
                // It keeps the cause of a failure for the outcome.
                Streams::Inherited(streams) => _ = streams.write(to_stderr, bytes),
            }
        }
        Ok(())
    }
}

fn word(request: &[u8], argument: usize) -> u32 {
    u64::from_le_bytes(request.as_chunks().0[argument]) as u32
}

fn failure(stop: Stop, what: &'static str) -> anyhow::Error {
    if let Stop::Failed(error) = stop { error.context(what) } else { anyhow!(what) }
}

//! The guests' output on its way to our stdout and stderr.

use crate::cli::exit::stdout_error;
use crate::cli::streams;
use anyhow::{Context, Result};
use gpuwasm::Outcome;
use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

const STDOUT: usize = 0;
const STDERR: usize = 1;

pub struct Console {
    buffers: [Vec<u8>; 2],
    /// Which buffer stderr's bytes go to. Where both streams lead to one place, one buffer keeps
    /// their order.
    stderr_buffer: usize,
    /// Whether each buffer goes to a terminal.
    is_shown: [bool; 2],
    /// Whether the terminal's last line is unfinished.
    pub is_mid_line: bool,
    /// What starts each line of the job that is being printed, if anything.
    tag: Vec<u8>,
    /// Whether each buffer ends within a tagged line.
    is_tagged: [bool; 2],
}

impl Console {
    pub fn new() -> Self {
        let is_one_place =
            identity(io::stdout()).is_some_and(|stdout| Some(stdout) == identity(io::stderr()));
        Self {
            buffers: Default::default(),
            stderr_buffer: if is_one_place { STDOUT } else { STDERR },
            is_shown: [io::stdout().is_terminal(), io::stderr().is_terminal()],
            is_mid_line: false,
            tag: Vec::new(),
            is_tagged: [false; 2],
        }
    }

    pub fn stdout(&mut self) -> &mut Vec<u8> {
        &mut self.buffers[STDOUT]
    }

    pub fn buffered(&self) -> usize {
        self.buffers[STDOUT].len() + self.buffers[STDERR].len()
    }

    /// Whether a flush would write to a terminal.
    pub fn would_show(&self) -> bool {
        self.buffers.iter().zip(self.is_shown).any(|(buffer, is_shown)| is_shown && !buffer.is_empty())
    }

    /// Tags the next job's lines. An id cannot break the line or the column.
    pub fn set_tag(&mut self, index: u64, id: Option<&str>) {
        self.tag.clear();
        _ = match id {
            Some(id) => write!(self.tag, "{}\t", crate::cli::terminal::spell_out(id, &[])),
            None => write!(self.tag, "{index}\t"),
        };
    }

    /// Prints a job's streams, in the order in which it wrote them, and then its values.
    pub fn print(&mut self, outcome: &Outcome) {
        if outcome.stderr.is_empty() {
            self.write(STDOUT, &outcome.stdout);
        } else {
            let (stderr, console) = (self.stderr_buffer, RefCell::new(&mut *self));
            _ = outcome.write_to(Stream(&console, STDOUT), Stream(&console, stderr));
        }
        self.write(STDOUT, values_line(&outcome.values).as_bytes());
        self.end_job();
    }

    /// Prints a job whose streams' order is not known.
    pub fn print_streams(&mut self, stdout: &[u8], stderr: &[u8]) {
        self.write(STDOUT, stdout);
        self.write(self.stderr_buffer, stderr);
        self.end_job();
    }

    fn write(&mut self, buffer: usize, bytes: &[u8]) {
        if self.tag.is_empty() {
            return self.buffers[buffer].extend_from_slice(bytes);
        }
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::replace(&mut self.is_tagged[buffer], !line.ends_with(b"\n")) {
                self.buffers[buffer].extend_from_slice(&self.tag);
            }
            self.buffers[buffer].extend_from_slice(line);
        }
    }

    /// The next job's tag must start a line.
    fn end_job(&mut self) {
        for (buffer, is_tagged) in self.buffers.iter_mut().zip(&mut self.is_tagged) {
            buffer.extend(std::mem::take(is_tagged).then_some(b'\n'));
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let written = streams::STDOUT.send(&self.buffers[STDOUT]).map_err(stdout_error);
        let written = written.and(match streams::STDERR.send(&self.buffers[STDERR]) {
            // Its reader has chosen to see no more.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write to stderr"),
        });
        for (buffer, is_shown) in self.buffers.iter_mut().zip(self.is_shown) {
            if let Some(&last) = buffer.last().filter(|_| is_shown) {
                self.is_mid_line = last != b'\n';
            }
            buffer.clear();
        }
        written
    }
}

/// What `--invoke` prints for a job.
pub fn values_line(values: &[impl ToString]) -> String {
    match values {
        [] => String::new(),
        _ => values.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ") + "\n",
    }
}

fn identity(stream: impl AsFd) -> Option<(u64, u64)> {
    let metadata = std::fs::File::from(stream.as_fd().try_clone_to_owned().ok()?).metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}

struct Stream<'a, 'b>(&'a RefCell<&'b mut Console>, usize);

impl Write for Stream<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(self.1, bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

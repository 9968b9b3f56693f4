//! Builds a kernel in a child process, which stores it in the cache and also sends it back.
//!
//! | Beside the cache's entry | |
//! |---|---|
//! | `KEY.cl` | The source. It is locked while a helper has it as its stdin, so a key has one helper at a time. |
//! | `KEY.log` | The helper's stderr |
//! | `KEY.failed` | Says that the compiler refused. A helper that a signal ends leaves none. |
//!
//! A helper outlives its run only if it has a cache to write to and one of the user's few slots. A build
//! that nobody waits for does not start without a slot.

mod reply;
mod serve;
mod slots;

pub use serve::serve_build;

use crate::cache::Cache;
use crate::model::DeviceChoice;
use anyhow::{Error, Result, anyhow};
use reply::Reply;
use rustix::io::{FdFlags, fcntl_setfd};
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const SOURCE: &str = "cl";
const LOG: &str = "log";
const FAILED: &str = "failed";
/// The last of a helper's words says whether it is to outlive its parent.
const DETACHED: &str = "detached";

/// A new driver may mend it.
const FAILURE_IS_REMEMBERED: Duration = Duration::from_secs(24 * 3600);
/// How much of a failed build's log its error quotes.
const QUOTED_BYTES: usize = 600;

pub(super) struct Request {
    /// The helper's program, and its own arguments.
    pub program: (PathBuf, Vec<OsString>),
    pub cache: Option<Cache>,
    pub device: DeviceChoice,
    pub key: String,
    pub source: String,
    /// Whether to try a build that has failed lately.
    pub insists: bool,
}

/// Where a request stands.
pub(super) enum Progress {
    /// For a slot, or for another process's helper.
    Waiting,
    Running {
        child: Child,
        /// Whether it goes on if this process ends.
        is_detached: bool,
    },
    Ended(Result<Vec<u8>>),
    /// No helper can do it.
    LeftToUs,
}

impl Request {
    /// Never waits.
    pub fn try_to_start(&self, is_awaited: bool) -> Progress {
        if let Some(result) = self.earlier_result() {
            return Progress::Ended(result);
        }
        let slot = match slots::take_free_slot() {
            Ok(None) if !is_awaited => return Progress::Waiting,
            Ok(slot) => slot,
            Err(error) => {
                tracing::info!("the build cannot outlive this process: {error:#}");
                None
            }
        };
        let files = match self.cache.as_ref().map(|cache| self.lock_files(cache)) {
            Some(Err(TryLockError::WouldBlock)) => return Progress::Waiting,
            // A cache that is read-only or full is as none.
            files => files.and_then(Result::ok),
        };
        // Another's helper may have ended since we looked.
        if let Some(result) = self.earlier_result() {
            // Locking has made both files again. The error of a failed build names its log.
            for extension in result.is_ok().then_some(LOG).into_iter().chain([SOURCE]) {
                self.cache
                    .iter()
                    .for_each(|cache| _ = fs::remove_file(cache.companion(&self.key, extension)));
            }
            return Progress::Ended(result);
        }
        let is_detached = files.is_some() && slot.is_some();
        match self.spawn(files, slot) {
            Ok(child) => Progress::Running { child, is_detached },
            Err(error) => {
                tracing::info!("building without a helper: {error}");
                Progress::LeftToUs
            }
        }
    }

    fn earlier_result(&self) -> Option<Result<Vec<u8>>> {
        let cache = self.cache.as_ref()?;
        cache.read(&self.key).map(Ok).or_else(|| {
            let ago = cache.companion(&self.key, FAILED).metadata().ok()?.modified().ok()?.elapsed().ok()?;
            (ago < FAILURE_IS_REMEMBERED && !self.insists).then(|| Err(self.failure("", None)))
        })
    }

    /// The source and the log.
    fn lock_files(&self, cache: &Cache) -> Result<[File; 2], TryLockError> {
        let open = |extension| {
            File::options().read(true).append(true).create(true).open(cache.companion(&self.key, extension))
        };
        let mut source = open(SOURCE).map_err(TryLockError::Error)?;
        source.try_lock()?;
        let filled = source.set_len(0).and_then(|()| source.write_all(self.source.as_bytes()));
        let log = filled.and_then(|()| source.rewind()).and_then(|()| open(LOG));
        Ok([source, log.map_err(TryLockError::Error)?])
    }

    fn spawn(&self, files: Option<[File; 2]>, slot: Option<File>) -> io::Result<Child> {
        let mut command = Command::new(&self.program.0);
        let dir = self.cache.as_ref().filter(|_| files.is_some()).map_or(Path::new(""), Cache::dir);
        command.args(&self.program.1).arg(self.device.to_string()).arg(dir).arg(&self.key);
        command.arg(if files.is_some() && slot.is_some() { DETACHED } else { "attached" });
        match files {
            Some([source, log]) => command.stdin(source).stderr(log.set_len(0).map(|()| log)?),
            None => command.stdin(Stdio::piped()).stderr(Stdio::null()),
        };
        // In a group of its own, it outlives a Ctrl-C as it does the end of a short run.
        command.stdout(Stdio::piped()).process_group(0);
        // It may keep no pipe or lock of our caller's open.
        let keep_only_the_slot = move || {
            close_fds::set_fds_cloexec(3, &[]);
            Ok(slot.as_ref().map_or(Ok(()), |slot| fcntl_setfd(slot, FdFlags::empty()))?)
        };
        // SAFETY: both calls are async-signal-safe.
        unsafe { command.pre_exec(keep_only_the_slot) }.spawn()
    }

    pub fn wait_for(&self, mut child: Child) -> Progress {
        if let Some(mut stdin) = child.stdin.take() {
            // A helper that does not read it gives no reply either.
            _ = stdin.write_all(self.source.as_bytes());
        }
        let mut output = Vec::new();
        _ = child.stdout.take().map(|mut stdout| stdout.read_to_end(&mut output));
        // There is no status in a process that ignores SIGCHLD.
        let status = child.wait().map_or(String::new(), |status| format!(" ({status})"));
        match Reply::from_bytes(&output) {
            Some(Reply::Built(binary)) => Progress::Ended(Ok(binary)),
            Some(Reply::DeviceUnavailable) => Progress::LeftToUs,
            Some(Reply::Failed(words)) => Progress::Ended(Err(self.failure("", Some(words)))),
            None => Progress::Ended(Err(self.failure(&status, None))),
        }
    }

    /// Quotes `words`, or else the log.
    fn failure(&self, status: &str, words: Option<String>) -> Error {
        let log = self.cache.as_ref().map(|cache| cache.companion(&self.key, LOG)).filter(|log| log.exists());
        let words =
            words.map(String::into_bytes).or_else(|| fs::read(log.as_ref()?).ok()).unwrap_or_default();
        let words = String::from_utf8_lossy(&words[..words.len().min(QUOTED_BYTES)]);
        let quoted: String = words.lines().flat_map(|line| ["\n  ", line]).collect();
        let see = log.map_or(String::new(), |log| format!("; see {}", log.display()));
        anyhow!("building the kernel failed{status}{see}{quoted}")
    }
}

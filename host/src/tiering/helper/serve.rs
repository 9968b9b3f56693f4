//! The helper's own end.

use super::reply::Reply;
use super::{DETACHED, FAILED, LOG, SOURCE};
use crate::cache::Cache;
use crate::device::{self, build_limits};
use crate::model::DeviceChoice;
use anyhow::{Result, anyhow, bail};
use crossbeam_channel::RecvTimeoutError;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, getpgrp, getpid, kill_current_process_group};
use rustix::time::{ClockId, clock_gettime};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Far longer, since a helper shares its cores with the batch that it builds for.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
const CHECK_PERIOD: Duration = Duration::from_millis(100);

/// The work of a program that was named to [`crate::EngineBuilder::build_helper`]. `words` are
/// those that follow its own arguments. The process should exit as soon as this returns.
pub fn serve_build(words: &[OsString]) -> Result<()> {
    let [device, dir, key, lifetime] = words else {
        bail!("expected a device, a cache, a key and a lifetime")
    };
    build_limits::limit_memory()?;
    // Whatever a driver prints goes to the log.
    let mut parent = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(io::stderr())?;
    let dir = Some(Path::new(dir)).filter(|dir| !dir.as_os_str().is_empty());
    device::place_driver_cache(dir);

    let (choice, source) = (device.to_string_lossy().parse()?, io::read_to_string(io::stdin())?);
    let reply = build(choice, source, dir.map(Into::into), || lifetime != DETACHED && has_gone(&parent))
        .unwrap_or_else(|error| Reply::Failed(format!("{error:#}")));
    if let Some(cache) = dir.and_then(|dir| Cache::open(dir).ok()) {
        store(&cache, &key.to_string_lossy(), &reply);
    }
    // The run that asked may have ended.
    _ = parent.write_all(&reply.to_bytes()?);
    match reply {
        Reply::Failed(words) => Err(anyhow!(words)),
        _ => Ok(()),
    }
}

fn build(
    choice: DeviceChoice,
    source: String,
    dir: Option<PathBuf>,
    is_unwanted: impl Fn() -> bool,
) -> Result<Reply> {
    let ((sender, receiver), started) = (crossbeam_channel::bounded(1), Instant::now());
    device::spawn_builder(move || {
        sender.send(match device::open_unprobed(choice, 1) {
            Ok(device) => device.build(&source, dir.as_deref()).map(Reply::Built),
            Err(_) => Ok(Reply::DeviceUnavailable),
        })
    })?;
    while started.elapsed() < TIME_LIMIT
        && clock_gettime(ClockId::ProcessCPUTime).tv_sec < build_limits::PROCESSOR_SECONDS as i64
    {
        match receiver.recv_timeout(CHECK_PERIOD) {
            Ok(reply) => return reply,
            Err(RecvTimeoutError::Disconnected) => bail!("the build panicked"),
            Err(RecvTimeoutError::Timeout) if is_unwanted() => {
                stop_children();
                // A build that was waiting for them now removes its files.
                _ = receiver.recv_timeout(CHECK_PERIOD);
                // SAFETY: this only ends the process, without the exit handlers that would crash the compiler.
                unsafe { libc::_exit(0) }
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    bail!("the driver's compiler did not finish")
}

/// Ends the compilers that this process has started, if it leads their group.
fn stop_children() {
    if getpgrp() == getpid() {
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
        _ = kill_current_process_group(Signal::TERM);
    }
}

/// A pipe that has lost its reader reports an error on Linux, and a hang-up on macOS, which needs an event to be asked for.
fn has_gone(parent: &File) -> bool {
    let mut pipe = [PollFd::new(parent, PollFlags::OUT)];
    poll(&mut pipe, Some(&Timespec::default())).is_ok()
        && pipe[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

/// A cache that cannot be written is the parent's to report.
fn store(cache: &Cache, key: &str, reply: &Reply) {
    match reply {
        Reply::Failed(_) => {
            _ = File::create(cache.companion(key, FAILED));
            return;
        }
        Reply::Built(binary) => _ = cache.write(key, binary),
        Reply::DeviceUnavailable => {}
    }
    for extension in [FAILED, LOG, SOURCE] {
        _ = fs::remove_file(cache.companion(key, extension));
    }
}

//! Builds a kernel in a child process: both ends.
//!
//! Beside a cache entry, `KEY.cl` holds the source and is locked for as long as a helper has it
//! as its stdin, so there is one helper for a key however many runs want it. `KEY.log` is the
//! helper's stderr. A helper that succeeds writes the entry and deletes both. A log without a
//! lock therefore means that a build failed, even one that crashed after its run had ended. Neither
//! a log nor an entry means that the compiler is not to blame: the cache is full or was cleared, or
//! the helper could not open the device, which may serve one process at a time.

use crate::cache::Cache;
use crate::device::{self, DeviceChoice};
use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const CPU_SECONDS_LIMIT: u64 = 600;
/// Far longer, since a helper shares its cores with the batch that it builds for.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
const MEMORY_LIMIT: u64 = 8 << 30;
/// The cause may have been a passing one, such as a shutdown.
const FAILURE_IS_REMEMBERED: Duration = Duration::from_secs(24 * 3600);

/// How much of a failed build's log its error quotes.
const QUOTED_BYTES: u64 = 600;

/// Some process's build of one key.
pub(super) struct Helper {
    cache: Cache,
    key: String,
    /// Ours, or else the lock that another's holds, or neither if the build is over.
    child: Option<Child>,
    lock: Option<File>,
}

pub(super) fn start(
    (program, args): &(PathBuf, Vec<OsString>),
    cache: &Cache,
    device: DeviceChoice,
    key: &str,
    source: &str,
    insist: bool,
) -> Result<Helper> {
    let mut helper = Helper { cache: cache.clone(), key: key.into(), child: None, lock: None };
    if cache.read(key).is_some() {
        return Ok(helper);
    }
    let mut file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(cache.companion(key, "cl"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(Helper { lock: Some(file), ..helper }),
        result => result?,
    }
    // Another's helper may have ended since we looked.
    if cache.read(key).is_some() {
        _ = fs::remove_file(cache.companion(key, "cl"));
        return Ok(helper);
    }
    let log = cache.companion(key, "log");
    let failed = log.metadata().and_then(|log| log.modified()).ok().and_then(|time| time.elapsed().ok());
    if failed.is_some_and(|ago| ago < FAILURE_IS_REMEMBERED) && !insist {
        return Ok(helper);
    }
    file.set_len(0)?;
    file.write_all(source.as_bytes())?;
    file.rewind()?;
    let mut command = Command::new(program);
    command.args(args).arg(device.to_string()).arg(cache.dir()).arg(key);
    // In a group of its own, it outlives a Ctrl-C as it does the end of a short run.
    command.stdin(file).stdout(Stdio::null()).stderr(File::create(&log)?).process_group(0);
    // Nor may it keep a pipe or a lock of our caller's open.
    let close_others = || {
        close_fds::set_fds_cloexec(3, &[]);
        Ok(())
    };
    // SAFETY: that function is async-signal-safe.
    unsafe { command.pre_exec(close_others) };
    helper.child = Some(command.spawn().inspect_err(|_| _ = fs::remove_file(&log))?);
    Ok(helper)
}

impl Helper {
    /// `None` if there is no kernel, though the compiler did not fail.
    pub fn wait(self) -> Result<Option<Vec<u8>>> {
        // There is no status in a process that ignores SIGCHLD, though the wait is as long.
        let status = self.child.and_then(|mut child| child.wait().ok());
        self.lock.map(|lock| lock.lock_shared()).transpose()?;
        if let Some(binary) = self.cache.read(&self.key) {
            return Ok(Some(binary));
        }
        let (log, mut words) = (self.cache.companion(&self.key, "log"), Vec::new());
        if File::open(&log).and_then(|log| log.take(QUOTED_BYTES).read_to_end(&mut words)).is_err() {
            return Ok(None);
        }
        let status = status.map_or(String::new(), |status| format!(" ({status})"));
        let words: String = String::from_utf8_lossy(&words).lines().flat_map(|line| ["\n  ", line]).collect();
        bail!("building the kernel failed{status}; see {}{words}", log.display())
    }
}

/// The work of a program that was named to [`crate::EngineBuilder::build_helper`]. `words` are
/// those that follow its own arguments. The process should exit as soon as this returns.
pub fn serve_build(words: &[OsString]) -> Result<()> {
    let [device, dir, key] = words else { bail!("expected a device, a cache folder and a key") };
    let (cache, key) = (Cache::open(Path::new(dir))?, key.to_string_lossy());
    for (resource, most) in
        [(Resource::Data, MEMORY_LIMIT), (Resource::Cpu, CPU_SECONDS_LIMIT), (Resource::Core, 0)]
    {
        let limit = getrlimit(resource);
        let current = Some(limit.current.map_or(most, |current| current.min(most)));
        setrlimit(resource, Rlimit { current, ..limit })?;
    }

    let (choice, source) = (device.to_string_lossy().parse()?, io::read_to_string(io::stdin())?);
    let (sender, receiver) = crossbeam_channel::bounded(1);
    device::spawn_builder(move || {
        sender.send(device::open(choice, 1, false).map(|opened| opened.device.build(&source)))
    })?;
    let written = match receiver.recv_timeout(TIME_LIMIT).context("the driver's compiler did not finish")? {
        Ok(binary) => cache.write(&key, &binary?),
        Err(unopened) => Err(unopened),
    };
    for extension in ["log", "cl"] {
        _ = fs::remove_file(cache.companion(&key, extension));
    }
    written
}

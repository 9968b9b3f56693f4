//! The processor time of a CPU driver's launches, which OpenCL does not tell.
//!
//! The driver's threads are in this process. So a launch is charged the process's time from when it was submitted, or
//! the launch before it ended, less that of the threads that are building kernels.

use crate::device::processor_seconds;
use crate::sync::lock;
use rustix::time::ClockId;
use std::sync::Mutex;

/// The threads that are building, each with its clock and the seconds at which that stood as it began. Then the
/// seconds of all the builds that have ended.
static BUILDS: Mutex<(Vec<(libc::clockid_t, f64)>, f64)> = Mutex::new((Vec::new(), 0.0));

fn thread_seconds(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for a write. It stays 0 if the clock is not.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// One that other threads can read.
#[cfg(not(target_os = "macos"))]
fn clock_of_this_thread() -> Option<libc::clockid_t> {
    let mut clock = 0;
    // SAFETY: the thread is our own, and `clock` is valid for a write.
    (unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock) } == 0).then_some(clock)
}

/// macOS has none, so there a build on a thread makes the launches beside it look slower.
#[cfg(target_os = "macos")]
fn clock_of_this_thread() -> Option<libc::clockid_t> {
    None
}

/// Does a build, and leaves its time out of every launch's.
pub(super) fn leave_out<T>(build: impl FnOnce() -> T) -> T {
    let Some(clock) = clock_of_this_thread() else { return build() };
    let started = thread_seconds(clock);
    lock(&BUILDS).0.push((clock, started));
    let built = build();
    let (running, ended) = &mut *lock(&BUILDS);
    running.retain(|build| build.0 != clock);
    *ended += thread_seconds(clock) - started;
    built
}

/// The process's seconds, apart from builds.
pub(super) fn now() -> f64 {
    let (running, ended) = &*lock(&BUILDS);
    let building: f64 = running.iter().map(|&(clock, started)| thread_seconds(clock) - started).sum();
    processor_seconds(ClockId::ProcessCPUTime) - building - ended
}

/// For all queues of one device.
#[derive(Default)]
pub(super) struct LaunchClock {
    last_end: Mutex<f64>,
}

impl LaunchClock {
    /// The seconds of a launch that has just ended. `submitted` is what [`now`] gave as it began.
    pub fn end_launch(&self, submitted: f64) -> f64 {
        let (mut last_end, now) = (lock(&self.last_end), now());
        (now - submitted.max(std::mem::replace(&mut last_end, now))).max(0.0)
    }
}

//! Finds out what a driver really does. One that lacks its compiler still lists its devices, and its flags for floats
//! can be wrong either way.

mod floats;
mod nesting;

use super::{BufferCopy, Device, DeviceChoice, DeviceInfo, Handle, Launch, nvrtc, opencl, spawn_builder};
use crate::cache::{self, Cache};
use anyhow::{Error, Result, anyhow, bail};
use gpuwasm_cl::{SoftFloats, Target};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

const KERNELS: &str = "
#define BUFFERS GLOBAL u32 *words
KERNEL(data_init) { words[WORK_ITEM] = 0; }
KERNEL(wasm_entry) { words[WORK_ITEM] = 1; }
";
/// How much of a compiler's log goes into the reason.
const QUOTED_CHARACTERS: usize = 240;
const BUILD_TIME_LIMIT: Duration = Duration::from_secs(120);
/// The launch takes milliseconds, but some drivers make its machine code only then.
const LAUNCH_TIME_LIMIT: Duration = Duration::from_secs(20);
/// A probe that was as slow to fail is not tried again within this many seconds.
const SECONDS_UNTIL_RETRY: u64 = 3600;
/// The widths that a warp can have.
const WARP_LANES: [u32; 2] = [8, 64];

/// What the probe of an OpenCL device finds.
#[derive(Clone, Copy)]
pub(super) struct Findings {
    pub soft_floats: SoftFloats,
    /// The lanes that it runs together, if it is a GPU.
    pub warp_lanes: u32,
    pub misruns_nesting: bool,
}

/// Builds and loads a tiny kernel. The answer is not cached: containers that share a cache may differ in just this.
pub(super) fn can_build(device: &Arc<dyn Device>) -> Result<()> {
    build(device, gpuwasm_cl::prelude(device.info().target(Target::warps(1))) + KERNELS).map(drop)
}

/// Those of an earlier probe, unless the driver or its settings have changed.
pub(super) fn cached(info: &DeviceInfo, cache: &Cache) -> Option<Findings> {
    let [f32, f64, fma, warp_lanes, misruns_nesting] = cache.read(&key("probe", info))?[..] else {
        return None;
    };
    Some(Findings {
        soft_floats: SoftFloats { f32: f32 != 0, f64: f64 != 0, fma: fma != 0 },
        warp_lanes: warp_lanes.into(),
        misruns_nesting: misruns_nesting != 0,
    })
}

/// Fails at once if a recent probe has failed slowly, so that not every run waits for a driver that hangs.
pub(super) fn check_slow_failure(info: &DeviceInfo, cache: &Cache) -> Result<()> {
    let failure =
        cache.read(&key("slow-probe", info)).and_then(|content| serde_json::from_slice(&content).ok());
    match failure {
        Some::<(u64, String)>((time, reason)) if unix_seconds().abs_diff(time) < SECONDS_UNTIL_RETRY => {
            bail!("{reason} (`gpuwasm devices` tries it again)")
        }
        _ => Ok(()),
    }
}

fn unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn key(kind: &str, info: &DeviceInfo) -> String {
    let parts = [&info.compiler, &opencl::settings(info), &floats::source(SoftFloats::NONE)];
    cache::key(kind, &parts.map(String::as_bytes))
}

/// Without a cache that can be written, the next run only probes again.
pub(super) fn run(device: &Arc<dyn Device>, cache: Option<&Cache>) -> Result<Findings> {
    let (started, result) = (Instant::now(), examine(device));
    let (kind, content) = match &result {
        &Ok(Findings { soft_floats: SoftFloats { f32, f64, fma }, warp_lanes, misruns_nesting }) => {
            ("probe", vec![f32.into(), f64.into(), fma.into(), warp_lanes as u8, misruns_nesting.into()])
        }
        Err(error) if started.elapsed() >= LAUNCH_TIME_LIMIT => {
            ("slow-probe", serde_json::to_vec(&(unix_seconds(), format!("{error:#}")))?)
        }
        Err(_) => return result,
    };
    cache.inspect(|cache| _ = cache.write(&key(kind, device.info()), &content));
    result
}

/// Tries the device's own floats, and then again with all that was wrong in software.
fn examine(device: &Arc<dyn Device>) -> Result<Findings> {
    let (cases, mut soft_floats) = (Arc::new(floats::cases()), SoftFloats::NONE);
    loop {
        let kernel = build(device, floats::source(soft_floats))?;
        let width = device.preferred_width(&kernel).unwrap_or(Target::WIDTH);
        let (launcher, given) = (device.clone(), cases.clone());
        let results = within(LAUNCH_TIME_LIMIT, "a small kernel", move || launch(&*launcher, kernel, &given))
            .map_err(|error| one_line(&error, "update its driver, or use another device"))?;
        let verdict = floats::judge(&cases, &results);
        let tried = std::mem::replace(&mut soft_floats, verdict.soft_floats);
        soft_floats = soft_floats.union(tried);
        match verdict.wrong {
            Some(code) if soft_floats == tried => {
                bail!("it gets {code} wrong, even in software; update its driver, or use another device")
            }
            Some(_) => {}
            None => {
                let warp_lanes = 1 << width.clamp(WARP_LANES[0], WARP_LANES[1]).ilog2();
                let last_results = results.chunks(floats::results_per_case()).flat_map(<[_]>::last);
                let misruns_nesting = !nesting::is_right(last_results.copied());
                return Ok(Findings { soft_floats, warp_lanes, misruns_nesting });
            }
        }
    }
}

/// The error is one line, which ends in what would mend it.
fn build(device: &Arc<dyn Device>, source: String) -> Result<Handle> {
    let (info, builder) = (device.info(), device.clone());
    let is_cuda = matches!(info.id, DeviceChoice::Cuda(_));
    let built = within(BUILD_TIME_LIMIT, "building a small kernel", move || {
        builder.build(&source, None).map(|binary| builder.load(&binary))
    });
    let (error, remedy) = match built {
        Ok(Ok(kernel)) => return Ok(kernel),
        Ok(Err(error)) if is_cuda => (error, "see whether nvidia-smi works, and shows the GPU as free"),
        Err(error) if is_cuda => (error, nvrtc::HOW_TO_INSTALL),
        Err(error) if info.driver.contains("NVIDIA") => (error, "install the driver's libnvidia-nvvm"),
        Err(error) | Ok(Err(error)) => (error, "update or reinstall its OpenCL driver"),
    };
    Err(one_line(&error, remedy))
}

fn one_line(error: &Error, remedy: &str) -> Error {
    let words = format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" ");
    anyhow!("{words:.QUOTED_CHARACTERS$}; {remedy}")
}

/// Nothing can stop a driver, so work that is late is left to its thread, with all that it holds.
fn within<T: Send + 'static>(
    limit: Duration,
    what: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    let thread = spawn_builder(move || _ = sender.send(work()))?;
    match receiver.recv_timeout(limit) {
        Err(error) if error.is_timeout() => {
            bail!("its driver has not finished {what} in {} seconds", limit.as_secs())
        }
        result => {
            _ = thread.join();
            result.map_err(|_| anyhow!("{what} panicked"))?
        }
    }
}

fn launch(device: &dyn Device, kernel: Handle, cases: &[floats::Case]) -> Result<Vec<u64>> {
    let bytes = 8 * cases.len() * floats::results_per_case();
    let (operands, results) =
        (device.upload(bytemuck::cast_slice(cases))?, device.allocate(bytes as u64, true)?);
    let mut queue = device.queue()?;
    queue.staging(bytes)?;
    queue.run(Launch {
        kernel,
        buffers: std::array::from_fn(|number| if number == 1 { &results } else { &operands }.clone()),
        uploads: Vec::new(),
        download: BufferCopy { buffer: results, offset: 0, staged: 0..bytes },
        work_items: cases.len(),
        work_group: 1,
        initialises: false,
    })?;
    queue.collect()?;
    Ok(bytemuck::cast_slice(&queue.staging(bytes)?[..bytes]).to_vec())
}

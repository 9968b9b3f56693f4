//! Finds out whether a driver can build a kernel. One that lacks its compiler still lists its devices.

use super::{Device, DeviceChoice, nvrtc, spawn_builder};
use anyhow::{Result, anyhow};
use gpuwasm_cl::Target;
use std::sync::Arc;

const KERNELS: &str = "
#define BUFFERS GLOBAL u32 *words
KERNEL(data_init) { words[WORK_ITEM] = 0; }
KERNEL(wasm_entry) { words[WORK_ITEM] = 1; }
";
/// How much of a compiler's log goes into the reason.
const QUOTED_CHARACTERS: usize = 240;

/// Builds and loads a tiny kernel. The error is one line, which ends in what would mend it.
/// The answer is not cached: containers that share a cache may differ in just this.
pub(super) fn can_build(device: &Arc<dyn Device>) -> Result<()> {
    let (info, builder) = (device.info(), device.clone());
    let is_cuda = matches!(info.id, DeviceChoice::Cuda(_));
    let source = gpuwasm_cl::prelude(Target::warps(Target::WIDTH)) + KERNELS;
    let built = spawn_builder(move || builder.build(&source, None))?
        .join()
        .unwrap_or(Err(anyhow!("the build panicked")));
    let (error, remedy) = match built.map(|binary| device.load(&binary)) {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) if is_cuda => (error, "see whether nvidia-smi works, and shows the GPU as free"),
        Err(error) if is_cuda => (error, nvrtc::HOW_TO_INSTALL),
        Err(error) if info.driver.contains("NVIDIA") => (error, "install the driver's libnvidia-nvvm"),
        Err(error) | Ok(Err(error)) => (error, "update or reinstall its OpenCL driver"),
    };
    let words = format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" ");
    Err(anyhow!("{words:.QUOTED_CHARACTERS$}; {remedy}"))
}

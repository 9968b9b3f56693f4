//! NVIDIA's run-time compiler, which needs no GPU.

use anyhow::{Result, anyhow, ensure};
use cudarc::nvrtc::{result, sys};
use std::ffi::{CStr, CString};

pub(super) const MISSING: &str = "NVRTC is missing; install the CUDA toolkit or `pip install nvidia-cuda-nvrtc-cu12`, \
    and put the folder of libnvrtc.so.12 or .13 in LD_LIBRARY_PATH";

/// `None` if it is not installed. Any other call would then panic.
pub(super) fn version() -> Option<String> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: this loads NVIDIA's library, and has it write two integers.
    unsafe { sys::is_culib_present().then(|| sys::nvrtcVersion(&mut major, &mut minor))?.result().ok()? };
    Some(format!("NVRTC {major}.{minor}"))
}

/// Machine code for one architecture, such as 90, and the assembler's account of its registers.
/// PTX would tie the cache to a driver that is as new as the compiler.
pub(crate) fn compile(source: &str, architecture: i32) -> Result<(Vec<u8>, String)> {
    ensure!(version().is_some(), MISSING);
    let source = CString::new(source)?;
    let program = result::create_program(&source, None)?;
    let architecture = format!("--gpu-architecture=sm_{architecture}");
    let options = [&architecture, "--std=c++17", "--fmad=false", "--disable-warnings", "--ptxas-options=-v"];
    // SAFETY: the program is live until it is destroyed below, and the buffer has the size that it asks for.
    unsafe {
        let compiled = result::compile_program(program, &options);
        let log = result::get_program_log(program).unwrap_or_default();
        let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log))
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let cubin = compiled.and_then(|()| {
            let mut bytes = 0;
            sys::nvrtcGetCUBINSize(program, &mut bytes).result()?;
            let mut cubin = vec![0_u8; bytes];
            sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map(|()| cubin)
        });
        result::destroy_program(program)?;
        Ok((cubin.map_err(|error| anyhow!("NVRTC could not build the kernel: {error}\n{log}"))?, log))
    }
}

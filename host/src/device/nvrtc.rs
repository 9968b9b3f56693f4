//! NVIDIA's run-time compiler, which needs no GPU.

use anyhow::{Context, Result, anyhow, ensure};
use cudarc::nvrtc::{result, sys};
use std::ffi::{CStr, CString};

const HOW_TO_INSTALL: &str = "install the CUDA toolkit or `pip install nvidia-cuda-nvrtc-cu12`, \
    and put the folder of libnvrtc.so.12 or .13 in LD_LIBRARY_PATH";

/// Major and minor, or `None` if it is not installed. Any other call would then panic.
pub(super) fn version() -> Option<(i32, i32)> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: this loads NVIDIA's library, and has it write two integers.
    unsafe { sys::is_culib_present().then(|| sys::nvrtcVersion(&mut major, &mut minor))?.result().ok()? };
    Some((major, minor))
}

/// Whether it can build for an architecture, such as 90, and a driver of this major version.
pub(crate) fn check(architecture: i32, driver: i32) -> Result<()> {
    let (major, minor) = version().with_context(|| format!("NVRTC is missing; {HOW_TO_INSTALL}"))?;
    ensure!(major >= 12, "NVRTC {major}.{minor} is too old; {HOW_TO_INSTALL}");
    ensure!(major <= driver, "NVRTC {major} is newer than the driver's CUDA {driver}; update the driver");
    let mut count = 0;
    // SAFETY: the first call writes one integer, and the second as many as that says.
    let known = unsafe {
        sys::nvrtcGetNumSupportedArchs(&mut count).result()?;
        let mut known = vec![0; count as usize];
        sys::nvrtcGetSupportedArchs(known.as_mut_ptr()).result().map(|()| known)?
    };
    ensure!(
        known.contains(&architecture),
        "NVRTC {major}.{minor} cannot build for sm_{architecture}; use one that can"
    );
    Ok(())
}

/// Machine code for one architecture, such as 90, and the assembler's account of its registers.
/// PTX would tie the cache to a driver that is as new as the compiler.
pub(crate) fn compile(source: &str, architecture: i32) -> Result<(Vec<u8>, String)> {
    check(architecture, i32::MAX)?;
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

//! Loads the OpenCL drivers, NVIDIA's too where nothing registers it.
//!
//! The loader finds drivers through the `.icd` files of one folder. Containers often have NVIDIA's
//! library and no such file, so for the one call that reads the folder, it is shown a fuller copy.

use crate::cache::{cache_dir, hold_driver_cache, is_our_driver_cache};
use crate::sync::lock;
use opencl3::error_codes::{CL_PLATFORM_NOT_FOUND_KHR, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::{Platform, get_platforms};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::{env, fs, io};
use tempfile::TempDir;

const VENDORS: &str = "OCL_ICD_VENDORS";
const NVIDIA_LIBRARY: &str = "libnvidia-opencl.so.1";
const NVIDIA_FOLDERS: [&str; 5] = [
    "/usr/local/nvidia/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
];

static CACHE_DIR: Mutex<Option<PathBuf>> = Mutex::new(None);

pub(super) struct Loaded {
    pub platforms: Vec<Platform>,
    pub advice: Vec<String>,
}

pub(super) static LOADED: LazyLock<Loaded> = LazyLock::new(|| {
    // PoCL would compile each kernel again at its first launch, outside our cache and limits.
    const SPECIALISE: &str = "POCL_WORK_GROUP_SPECIALIZATION";
    if env::var_os(SPECIALISE).is_none() {
        set_variable(SPECIALISE, Some("0".as_ref()));
    }
    // With its optimiser, Mesa's llvmpipe takes minutes over a kernel.
    const TUNING: &str = "GALLIVM_PERF";
    let enabled = env::var("RUSTICL_ENABLE").unwrap_or_default();
    if env::var_os(TUNING).is_none() && ["llvmpipe", "lp", "swrast"].iter().any(|name| enabled.contains(name))
    {
        set_variable(TUNING, Some("nopt".as_ref()));
    }
    move_pocl_cache();
    let mut advice = Vec::new();
    let chosen = env::var_os(VENDORS);
    let folder = register_nvidia(chosen.as_deref(), &mut advice);
    folder.iter().for_each(|folder| set_variable(VENDORS, Some(folder.path().as_os_str())));
    let platforms = get_platforms().unwrap_or_else(|error| {
        tracing::debug!("no OpenCL platform: {error}");
        if error.0 == DLOPEN_RUNTIME_LOAD_FAILED && cfg!(target_os = "macos") {
            advice.push("This version of macOS has no OpenCL.framework.".into());
        } else if error.0 == DLOPEN_RUNTIME_LOAD_FAILED {
            advice.push(
                "There is no OpenCL loader. Install libOpenCL.so.1 (Debian: ocl-icd-libopencl1).".into(),
            );
        } else if error.0 != CL_PLATFORM_NOT_FOUND_KHR {
            advice.push(format!("The OpenCL loader cannot list its drivers: {error}."));
        }
        Vec::new()
    });
    folder.iter().for_each(|_| set_variable(VENDORS, chosen.as_deref()));
    Loaded { platforms, advice }
});

/// Names the cache of the engine that is about to open a device, if it is not the default. Drivers are loaded
/// once, so only what is said before that counts.
pub(crate) fn place_driver_cache(cache_dir: Option<&Path>) {
    *lock(&CACHE_DIR) = cache_dir.map(Into::into);
}

/// Into ours, unless the user has placed it. PoCL needs some folder, so without ours it keeps its default.
fn move_pocl_cache() {
    const PLACE: &str = "POCL_CACHE_DIR";
    if env::var_os(PLACE).is_none_or(|place| place.is_empty() || is_our_driver_cache(place.as_ref())) {
        let folder =
            lock(&CACHE_DIR).clone().map_or_else(cache_dir, Ok).and_then(|dir| hold_driver_cache(&dir));
        let folder = folder.inspect_err(|error| tracing::info!("PoCL keeps its own cache: {error:#}")).ok();
        set_variable(PLACE, folder.as_deref().map(Path::as_os_str));
    }
}

/// A folder of `.icd` files with one for NVIDIA's driver too, if it is installed and has none.
/// `chosen` is what the user has set [`VENDORS`] to.
fn register_nvidia(chosen: Option<&OsStr>, advice: &mut Vec<String>) -> Option<TempDir> {
    let registered = icd_files(chosen.map_or("/etc/OpenCL/vendors".as_ref(), Path::new));
    // Someone who names drivers of their own wants no others.
    let wants_all = chosen.is_none_or(|dir| Path::new(dir).is_dir() && registered.is_empty());
    let library = unregistered_nvidia(&registered).filter(|_| wants_all)?;
    advice.push(format!(
        "{} has no .icd file, so gpuwasm loads it itself. For other programs, write that path to \
         /etc/OpenCL/vendors/nvidia.icd.",
        library.display()
    ));
    let folder = fuller_folder(&registered, &library);
    folder.inspect_err(|error| tracing::warn!("cannot register {NVIDIA_LIBRARY}: {error}")).ok()
}

fn set_variable(name: &str, value: Option<&OsStr>) {
    // SAFETY: Rust's own readers of the environment take a lock, and drivers read it as they are
    // loaded, which is on this thread. They can be told these things in no other way.
    unsafe {
        match value {
            Some(value) => env::set_var(name, value),
            None => env::remove_var(name),
        }
    }
}

fn icd_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "icd")).collect()
}

fn unregistered_nvidia(registered: &[PathBuf]) -> Option<PathBuf> {
    if registered
        .iter()
        .any(|path| fs::read_to_string(path).is_ok_and(|text| text.contains("libnvidia-opencl")))
    {
        return None;
    }
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = env::split_paths(&search_path)
        .filter(|folder| folder.is_absolute())
        .chain(NVIDIA_FOLDERS.map(Into::into));
    folders.map(|folder| folder.join(NVIDIA_LIBRARY)).find(|library| library.exists())
}

fn fuller_folder(registered: &[PathBuf], library: &Path) -> io::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for path in registered {
        fs::copy(path, folder.path().join(path.file_name().unwrap_or_default()))?;
    }
    fs::write(folder.path().join("nvidia.icd"), library.canonicalize()?.as_os_str().as_bytes())?;
    Ok(folder)
}

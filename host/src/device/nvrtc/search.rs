//! The places where people have NVRTC. A relative folder is never one of them, since guests may write there.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

const NAMES: [&str; 3] = ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"];
/// Each names a virtual environment, a conda environment or a CUDA toolkit.
const PREFIX_VARIABLES: [&str; 4] = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"];
/// Where toolkits are installed, and where containers keep their Python.
const USUAL_PREFIXES: [&str; 4] = ["/usr/local/cuda", "/opt/cuda", "/opt/conda", "/opt/venv"];

static PYTHON_PATH: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Takes `sys.path` of the Python that has loaded this library.
#[cfg(feature = "embedded-cli")]
pub fn set_python_path(folders: Vec<PathBuf>) {
    _ = PYTHON_PATH.set(folders);
}

/// What to try to load, in order: bare names, for the system's loader, and then files that exist.
/// Each place is looked at only if the earlier ones have nothing suitable.
pub(super) fn candidates() -> impl Iterator<Item = PathBuf> {
    let of_our_python = PYTHON_PATH.get().into_iter().flatten().flat_map(|packages| pip_folders(packages));
    let prefixes = PREFIX_VARIABLES.into_iter().filter_map(env::var_os).map(PathBuf::from);
    // Tests of the other places must not find what the machine has.
    let uses_system = !cfg!(feature = "unstable") || env::var_os("GPUWASM_TEST_NO_SYSTEM_NVRTC").is_none();
    let versioned_toolkits = std::iter::once_with(|| entries(Path::new("/usr/local"), "cuda-")).flatten();
    let usual = USUAL_PREFIXES.into_iter().map(PathBuf::from).chain(versioned_toolkits);
    let prefixes = prefixes.chain(usual.filter(move |_| uses_system));
    let of_default_python = std::iter::once_with(default_python_path).flatten();
    let folders = of_our_python
        .chain(prefixes.flat_map(|prefix| folders_under(&prefix)))
        .chain(of_default_python.flat_map(|packages| pip_folders(&packages)));
    let files =
        folders.filter(|folder| folder.is_absolute()).flat_map(|folder| NAMES.map(|name| folder.join(name)));
    NAMES
        .into_iter()
        .filter(move |_| uses_system)
        .map(PathBuf::from)
        .chain(files.filter(|file| file.exists()))
}

/// Where pip puts version 13, and version 12.
fn pip_folders(packages: &Path) -> [PathBuf; 2] {
    ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"].map(|folder| packages.join(folder))
}

fn folders_under(prefix: &Path) -> Vec<PathBuf> {
    let pythons = entries(&prefix.join("lib"), "python3");
    let of_pip = pythons.iter().flat_map(|python| pip_folders(&python.join("site-packages")));
    ["lib64", "lib"].map(|folder| prefix.join(folder)).into_iter().chain(of_pip).collect()
}

/// The entries of a folder whose names have this start, last name first.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = all.filter(|entry| entry.file_name().as_bytes().starts_with(start.as_bytes()));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

/// `sys.path` of the `python3` on `PATH`, which has the packages of a plain `pip install`.
fn default_python_path() -> Vec<PathBuf> {
    let mut python = Command::new("python3");
    python.args(["-c", "import sys; print(*sys.path, sep='\\n')"]).current_dir("/").stdin(Stdio::null());
    let listing = python.output().map(|output| output.stdout).unwrap_or_default();
    listing.split(|&byte| byte == b'\n').map(|line| OsStr::from_bytes(line).into()).collect()
}

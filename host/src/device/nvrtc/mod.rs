//! NVIDIA's run-time compiler, which needs no GPU.

mod search;

#[cfg(feature = "embedded-cli")]
pub use search::set_python_path;

use crate::sync::lock;
use anyhow::{Context, Result, anyhow, ensure};
use libloading::Library;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

/// Version 12 serves the drivers of both CUDA 12 and CUDA 13.
pub(super) const HOW_TO_INSTALL: &str =
    "run `pip install nvidia-cuda-nvrtc-cu12`, or install the CUDA toolkit";

/// The first version with `--jump-table-density`. Without that, the interpreter's `switch` is a tree of comparisons.
const WITH_JUMP_TABLES: (c_int, c_int) = (12, 4);

/// What NVRTC links with. pip's copy would look for them in the working folder, where a guest may have
/// written, unless they are loaded already.
const DEPENDENCIES: [&str; 4] = ["libpthread.so.0", "librt.so.1", "libdl.so.2", "libm.so.6"];

type Program = *mut c_void;
/// An `nvrtcResult`.
type Status = c_int;

/// The names of the values of [`Status`] from 1 on, as far as they concern us.
const ERRORS: [&str; 7] = [
    "OUT_OF_MEMORY",
    "PROGRAM_CREATION_FAILURE",
    "INVALID_INPUT",
    "INVALID_PROGRAM",
    "INVALID_OPTION",
    "COMPILATION",
    "BUILTIN_OPERATION_FAILURE",
];

fn checked(status: Status) -> Result<()> {
    match (status, usize::try_from(status - 1).ok().and_then(|index| ERRORS.get(index))) {
        (0, _) => Ok(()),
        (_, Some(name)) => Err(anyhow!("NVRTC_ERROR_{name}")),
        (_, None) => Err(anyhow!("NVRTC's error {status}")),
    }
}

/// Calls one of NVRTC's functions. Each argument is followed by its type in `nvrtc.h`.
macro_rules! call {
    ($library:expr, $name:literal, $($argument:expr => $ty:ty),*) => {
        $library
            .get::<unsafe extern "C" fn($($ty),*) -> Status>($name)
            .map_err(anyhow::Error::from)
            .and_then(|function| checked(function($($argument),*)))
    };
}

fn load_for_good(path: &Path) -> Result<&'static Library> {
    // SAFETY: the library is NVIDIA's or the system's, by its name.
    Ok(Box::leak(Box::new(unsafe { Library::new(path) }?)))
}

/// Where an NVRTC was loaded from. A bare name may have found the copy that PyTorch or CuPy had loaded.
fn file_of(library: &Library) -> Result<PathBuf> {
    // SAFETY: the function is not called. `dladdr` fills in `found`, whose name lives as long as the library.
    unsafe {
        let (function, mut found) = (library.get::<*const c_void>("nvrtcVersion")?, std::mem::zeroed());
        ensure!(libc::dladdr(*function, &mut found) != 0, "the loader does not know its file");
        Ok(OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

/// A copy of NVRTC that can build for one architecture.
#[derive(Clone, Copy)]
pub(crate) struct Nvrtc {
    /// It is never unloaded.
    library: &'static Library,
    version: (c_int, c_int),
    architecture: i32,
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "NVRTC {}.{}", self.version.0, self.version.1)
    }
}

impl Nvrtc {
    /// The first that is installed and suits an architecture, such as 90, and a driver of this major version.
    /// The error says what would mend that.
    pub fn find(architecture: i32, driver: i32) -> Result<Self> {
        static FOUND: Mutex<BTreeMap<(i32, i32), Result<Nvrtc, String>>> = Mutex::new(BTreeMap::new());
        let search = || {
            let mut first_refusal = None;
            for path in search::candidates() {
                match Self::open(&path, architecture).map(|nvrtc| nvrtc.suits(driver).map(|()| nvrtc)) {
                    Ok(Ok(nvrtc)) => return Ok(nvrtc),
                    Ok(Err(refusal)) => _ = first_refusal.get_or_insert(format!("{refusal:#}")),
                    Err(error) if path.is_absolute() => {
                        first_refusal
                            .get_or_insert(format!("NVRTC cannot be loaded ({error:#}); {HOW_TO_INSTALL}"));
                    }
                    Err(error) => tracing::debug!("no NVRTC at {}: {error:#}", path.display()),
                }
            }
            Err(first_refusal.unwrap_or(format!("NVRTC is missing; {HOW_TO_INSTALL}")))
        };
        lock(&FOUND).entry((architecture, driver)).or_insert_with(search).clone().map_err(anyhow::Error::msg)
    }

    fn open(path: &Path, architecture: i32) -> Result<Self> {
        DEPENDENCIES.iter().try_for_each(|name| load_for_good(name.as_ref()).map(drop))?;
        let (library, mut version) = (load_for_good(path)?, (0, 0));
        // SAFETY: the call writes two integers.
        unsafe {
            call!(library, "nvrtcVersion", &mut version.0 => *mut c_int, &mut version.1 => *mut c_int)
        }?;
        // NVRTC opens this by its bare name, which finds it outside the system's folders only if it is loaded already.
        let builtins =
            file_of(library)?.with_file_name(format!("libnvrtc-builtins.so.{}.{}", version.0, version.1));
        if builtins.exists() {
            load_for_good(&builtins)?;
        }
        Ok(Self { library, version, architecture })
    }

    fn suits(&self, driver: i32) -> Result<()> {
        let (major, architecture) = (self.version.0, self.architecture);
        ensure!(major >= 12, "{self} is too old; {HOW_TO_INSTALL}");
        ensure!(
            major <= driver,
            "{self} is newer than the driver's CUDA {driver}; update the driver, or {HOW_TO_INSTALL}"
        );
        let mut count = 0;
        // SAFETY: the first call writes one integer, and the second as many as that says.
        let known = unsafe {
            call!(self.library, "nvrtcGetNumSupportedArchs", &mut count => *mut c_int)?;
            let mut known = vec![0; count as usize];
            call!(self.library, "nvrtcGetSupportedArchs", known.as_mut_ptr() => *mut c_int).map(|()| known)?
        };
        let package =
            if driver > 12 && known.iter().all(|&known| known < architecture) { "" } else { "-cu12" };
        ensure!(
            known.contains(&architecture),
            "{self} cannot build for sm_{architecture}; run `pip install --upgrade nvidia-cuda-nvrtc{package}`"
        );
        Ok(())
    }

    /// Machine code, and the assembler's account of its registers.
    /// PTX would tie the cache to a driver that is as new as the compiler.
    pub fn compile(&self, source: &str) -> Result<(Vec<u8>, String)> {
        let (library, source) = (self.library, CString::new(source)?);
        let architecture = CString::new(format!("--gpu-architecture=sm_{}", self.architecture))?;
        let mut options = vec![
            &architecture,
            c"--std=c++17",
            c"--fmad=false",
            c"--disable-warnings",
            c"--ptxas-options=-v",
        ];
        options.extend((self.version >= WITH_JUMP_TABLES).then_some(c"--jump-table-density=0"));
        let options: Vec<_> = options.into_iter().map(CStr::as_ptr).collect();
        let mut program: Program = null_mut();
        // SAFETY: the strings outlive the program, which is live until it is destroyed below.
        unsafe {
            call!(library, "nvrtcCreateProgram", &mut program => *mut Program, source.as_ptr() => *const c_char,
                null() => *const c_char, 0 => c_int, null() => *const *const c_char, null() => *const *const c_char)
            .context("NVRTC cannot take the kernel")?;
            let compiled = call!(library, "nvrtcCompileProgram", program => Program, options.len() as c_int => c_int,
                options.as_ptr() => *const *const c_char);
            let log = self.output(program, "nvrtcGetProgramLog").unwrap_or_default();
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
            let cubin = compiled.and_then(|()| self.output(program, "nvrtcGetCUBIN"));
            call!(library, "nvrtcDestroyProgram", &mut program => *mut Program)
                .context("NVRTC cannot free the kernel")?;
            Ok((cubin.map_err(|error| anyhow!("NVRTC could not build the kernel: {error}\n{log}"))?, log))
        }
    }

    /// Calls a function that fills a buffer, after the one that gives its size.
    ///
    /// # Safety
    /// The program must be live.
    unsafe fn output(&self, program: Program, function: &str) -> Result<Vec<u8>> {
        let mut bytes = 0;
        // SAFETY: the functions have these types, and the buffer has the size that the first asks for.
        unsafe {
            let size = self
                .library
                .get::<unsafe extern "C" fn(Program, *mut usize) -> Status>(format!("{function}Size"))?;
            let fill = self.library.get::<unsafe extern "C" fn(Program, *mut u8) -> Status>(function)?;
            checked(size(program, &mut bytes))?;
            let mut content = vec![0; bytes];
            checked(fill(program, content.as_mut_ptr())).map(|()| content)
        }
    }
}

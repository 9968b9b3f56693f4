//! A kernel on the host: an interpreter that `build.rs` has built, and the parts that are linked to it.

use crate::device::{Handle, KERNEL_ARGUMENTS};
use anyhow::{Context, Result};
use gpuwasm_cl::Target;
use gpuwasm_cl::abi::{Link, NOT_CALLABLE};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use std::io::Write;
use std::path::PathBuf;

type Buffer = *mut u8;
type Entry = unsafe extern "C" fn(
    Buffer,
    Buffer,
    Buffer,
    Buffer,
    Buffer,
    Buffer,
    Buffer,
    Buffer,
    Buffer,
    Buffer,
    *const Link,
    u32,
);

macro_rules! entries {
    ($($name:ident),*) => {{
        unsafe extern "C" {
            $(fn $name(mailbox: Buffer, inputs: Buffer, module: Buffer, code: Buffer, heaps: Buffer, stacks: Buffer,
                       tables: Buffer, maps: Buffer, pool: Buffer, states: Buffer, links: *const Link, work_item: u32);)*
        }
        [$($name as Entry),*]
    }};
}

pub(super) struct Kernel {
    /// `data_init` and `wasm_entry`.
    entries: [Entry; 2],
    /// By reference. It is empty if there is no part.
    links: Vec<Link>,
    /// The links point into them.
    _parts: Vec<Handle>,
}

impl Kernel {
    pub fn new(target: Target, parts: &[Handle], functions: u32) -> Self {
        let entries = match (target.lockstep, target.interleave) {
            _ if target.paged => entries!(gpuwasm_paged_data_init, gpuwasm_paged_wasm_entry),
            (true, 8) => entries!(gpuwasm_lockstep8_data_init, gpuwasm_lockstep8_wasm_entry),
            (true, _) => entries!(gpuwasm_lockstep16_data_init, gpuwasm_lockstep16_wasm_entry),
            (false, 1) => entries!(gpuwasm_contiguous_data_init, gpuwasm_contiguous_wasm_entry),
            (false, _) => entries!(gpuwasm_interleaved_data_init, gpuwasm_interleaved_wasm_entry),
        };
        let references = if parts.is_empty() { 0 } else { functions as usize + 1 };
        let mut links = vec![Link { signature: NOT_CALLABLE, ..Link::default() }; references];
        for &link in parts.iter().flat_map(|part| &part.get::<LoadedPart>().links) {
            links[link.reference as usize] = link;
        }
        Self { entries, links, _parts: parts.to_vec() }
    }

    /// Runs one work-item of a launch.
    ///
    /// # Safety
    /// The buffers must be those of a launch for this kernel, and no other thread may run the same work-item.
    pub unsafe fn run(&self, buffers: [Buffer; KERNEL_ARGUMENTS], item: u32, initialises: bool) {
        let [mailbox, inputs, module, code, heaps, stacks, tables, maps, pool, states] = buffers;
        let links = self.links.as_ptr();
        for entry in &self.entries[usize::from(!initialises)..] {
            // SAFETY: each work-item has lanes of its own, and takes room in the mailbox atomically.
            // The kernel checks a guest's every access.
            unsafe {
                entry(mailbox, inputs, module, code, heaps, stacks, tables, maps, pool, states, links, item)
            }
        }
    }
}

/// A shared library of hot functions.
pub(super) struct LoadedPart {
    links: Vec<Link>,
    _library: Library,
    /// The loader knows a library by its path, so that must not be used again before it is unloaded.
    _file: LibraryFile,
}

#[cfg(target_os = "linux")]
type LibraryFile = std::fs::File;
#[cfg(not(target_os = "linux"))]
type LibraryFile = tempfile::NamedTempFile;

/// It is in memory, since a folder for temporary files often forbids running what is in it.
#[cfg(target_os = "linux")]
fn library_file() -> Result<(PathBuf, LibraryFile)> {
    let file = rustix::fs::memfd_create("gpuwasm-part", rustix::fs::MemfdFlags::CLOEXEC)?;
    Ok((format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)).into(), file.into()))
}

/// macOS loads only files that have a name. This one is where no guest can change it.
#[cfg(not(target_os = "linux"))]
fn library_file() -> Result<(PathBuf, LibraryFile)> {
    let file = LibraryFile::new_in(crate::cache::create_private(&crate::cache::user_build_folder())?)?;
    Ok((file.path().into(), file))
}

impl LoadedPart {
    pub fn new(binary: &[u8]) -> Result<Self> {
        let load = || -> Result<Self> {
            let (path, mut file) = library_file()?;
            file.write_all(binary)?;
            // SAFETY: the library was built from our own source, which has no initialiser. That source ends
            // its list of links with one whose reference is 0.
            unsafe {
                let library = Library::open(Some(path), RTLD_NOW | RTLD_LOCAL)?;
                let first = *library.get::<*const Link>(b"gpuwasm_links")?;
                let links =
                    (0..).map(|number| *first.add(number)).take_while(|link| link.reference != 0).collect();
                Ok(Self { links, _library: library, _file: file })
            }
        };
        load().context("cannot load what the C compiler has built")
    }
}

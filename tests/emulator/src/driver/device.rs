//! The one device, which has an H100's properties, and its context.

use super::{CONTEXT_DEPTH, Handle, NOT_SUPPORTED, OUT_OF_MEMORY, SUCCESS, Status, gpu, report_at_exit};
use crate::settings::SETTINGS;
use std::ffi::{CStr, c_char};
use std::sync::Once;

const NAME: &CStr = c"SASS emulator";
const CONTEXT: Handle = 0xc0de;

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> Status {
    static ONCE: Once = Once::new();
    // SAFETY: the C library calls the function at exit or when this library is unloaded, whichever is first.
    ONCE.call_once(|| assert_eq!(unsafe { libc::atexit(report_at_exit) }, 0));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(status: Status, text: &mut *const c_char) -> Status {
    *text = if status == OUT_OF_MEMORY { c"out of memory" } else { c"refused by the emulator" }.as_ptr();
    SUCCESS
}

/// NVRTC asks for the driver's cache of built code through this.
#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable(table: &mut usize, _id: usize) -> Status {
    *table = 0;
    NOT_SUPPORTED
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut u32) -> Status {
    *version = SETTINGS.driver_version;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut u32) -> Status {
    *count = 1;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut u32, number: u32) -> Status {
    assert!(number == 0, "there is no such device");
    *device = number;
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: u32, _device: u32) -> Status {
    assert!(NAME.count_bytes() < room as usize);
    // SAFETY: the caller has that much room.
    unsafe { name.copy_from(NAME.as_ptr(), NAME.count_bytes() + 1) };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: &mut u64, _device: u32) -> Status {
    *bytes = SETTINGS.memory_bytes();
    SUCCESS
}

/// The numbers are those of `CUdevice_attribute`.
#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: &mut u32, attribute: u32, _device: u32) -> Status {
    *value = match attribute {
        1 => 1024,                      // Threads in a block
        10 => 32,                       // Threads in a warp
        16 => SETTINGS.multiprocessors, // Multiprocessors
        17 => 0,                        // Whether a watchdog limits a kernel's time
        18 => 0,                        // Whether it shares the host's memory
        39 => 2048,                     // Threads in a multiprocessor
        75 => 9,                        // The architecture's major version
        76 => 0,                        // Its minor version
        82 => 65536,                    // Registers in a multiprocessor
        106 => 32,                      // Blocks in a multiprocessor
        _ => panic!("device attribute {attribute} is not emulated"),
    };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut Handle, _device: u32) -> Status {
    gpu().context_references += 1;
    *context = CONTEXT;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(_device: u32) -> Status {
    let references = &mut gpu().context_references;
    *references = references.checked_sub(1).expect("the context is released once too often");
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Status {
    assert!(context == CONTEXT && gpu().context_references > 0, "there is no such context");
    CONTEXT_DEPTH.set(CONTEXT_DEPTH.get() + 1);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: &mut Handle) -> Status {
    CONTEXT_DEPTH.set(CONTEXT_DEPTH.get().checked_sub(1).expect("no context is current"));
    *context = CONTEXT;
    SUCCESS
}

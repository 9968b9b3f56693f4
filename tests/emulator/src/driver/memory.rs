//! Allocations, and copies to, from and within the device.

use super::{Handle, OUT_OF_MEMORY, SUCCESS, Status, in_context};
use crate::settings::SETTINGS;

/// `CU_MEMORYTYPE_DEVICE`.
const ON_DEVICE: u32 = 2;

fn give(address: Option<u64>, result: &mut u64) -> Status {
    *result = address.unwrap_or(0);
    if address.is_some() { SUCCESS } else { OUT_OF_MEMORY }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: &mut u64, bytes: usize) -> Status {
    let memory = &mut in_context().memory;
    let fits = bytes as u64 <= SETTINGS.memory_bytes() - memory.allocated_bytes;
    give(if fits { memory.allocate(bytes) } else { None }, address)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    in_context().memory.free(address);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: &mut u64, total: &mut u64) -> Status {
    *total = SETTINGS.memory_bytes();
    *free = *total - in_context().memory.allocated_bytes;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: &mut u64, bytes: usize, _flags: u32) -> Status {
    give(in_context().pinned_memory.allocate(bytes), address)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> Status {
    in_context().pinned_memory.free(address);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(to: u64, value: u8, bytes: usize) -> Status {
    in_context().memory.fill(to, bytes, value);
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: u64, from: *const u8, bytes: usize) -> Status {
    let mut gpu = in_context();
    // SAFETY: the caller has that many bytes there.
    gpu.memory.write(to, unsafe { std::slice::from_raw_parts(from, bytes) });
    gpu.bytes_up += bytes as u64;
    SUCCESS
}

/// The host's side must be pinned. A driver would take other memory too, but the copy would not overlap with kernels.
#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle) -> Status {
    let gpu = &mut *in_context();
    gpu.check_stream(stream);
    gpu.memory.write(to, gpu.pinned_memory.bytes(from, bytes));
    gpu.bytes_up += bytes as u64;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle) -> Status {
    let gpu = &mut *in_context();
    gpu.check_stream(stream);
    gpu.pinned_memory.write(to, gpu.memory.bytes(from, bytes));
    gpu.bytes_down += bytes as u64;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoD_v2(to: u64, from: u64, bytes: usize) -> Status {
    in_context().memory.copy(to, from, bytes);
    SUCCESS
}

/// The source or the destination of a `CUDA_MEMCPY2D`.
#[repr(C)]
struct Side {
    x: u64,
    y: u64,
    memory_type: u32,
    host: usize,
    device: u64,
    array: usize,
    pitch: u64,
}

#[repr(C)]
struct Rectangle {
    from: Side,
    to: Side,
    width: usize,
    height: u64,
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpy2DUnaligned_v2(copy: &Rectangle) -> Status {
    let row_start = |side: &Side, row: u64| {
        assert!(side.memory_type == ON_DEVICE, "only copies within the device are emulated");
        side.device + (side.y + row) * side.pitch + side.x
    };
    let memory = &mut in_context().memory;
    for row in 0..copy.height {
        memory.copy(row_start(&copy.to, row), row_start(&copy.from, row), copy.width);
    }
    SUCCESS
}

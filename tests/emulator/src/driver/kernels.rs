//! Loads modules and launches their kernels.

use super::{Gpu, Handle, INVALID_VALUE, NOT_FOUND, SUCCESS, Status, in_context};
use crate::code::{Kernel, Module, cubin_length};
use crate::launch::{self, Grid, resident_blocks};
use crate::report::{self, Counts};
use crate::settings::SETTINGS;
use crate::warp::LANES;
use serde_json::json;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

pub struct LoadedModule {
    /// With the counts of each instruction.
    kernels: BTreeMap<Handle, (Kernel, Vec<Counts>)>,
    globals: Vec<u64>,
}

impl LoadedModule {
    pub fn write_profile(&self) {
        self.kernels.values().for_each(|(kernel, counts)| report::profile(kernel, counts));
    }
}

fn find_kernel(modules: &mut BTreeMap<Handle, LoadedModule>, kernel: Handle) -> &mut (Kernel, Vec<Counts>) {
    modules.values_mut().find_map(|module| module.kernels.get_mut(&kernel)).expect("there is no such kernel")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(handle: &mut Handle, image: *const u8) -> Status {
    // SAFETY: the image is a whole cubin, which starts with an ELF header.
    let cubin =
        unsafe { std::slice::from_raw_parts(image, cubin_length(&*image.cast()).expect("it is a cubin")) };
    let mut gpu = in_context();
    let Module { kernels, globals } =
        Module::load(cubin, &mut gpu.memory).expect("the cubin cannot be loaded");
    let with_handle = |kernel: Kernel| {
        let counts = vec![Counts::default(); kernel.code.len()];
        (gpu.new_handle(), (kernel, counts))
    };
    let kernels = kernels.into_iter().map(with_handle).collect();
    *handle = gpu.new_handle();
    gpu.modules.insert(*handle, LoadedModule { kernels, globals });
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    let mut gpu = in_context();
    let module = gpu.modules.remove(&module).expect("there is no such module");
    module.write_profile();
    module.globals.into_iter().for_each(|address| gpu.memory.free(address));
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: &mut Handle,
    module: Handle,
    name: *const c_char,
) -> Status {
    // SAFETY: the name is a C string.
    let (name, gpu) = (unsafe { CStr::from_ptr(name) }.to_bytes(), in_context());
    let found = gpu.modules[&module].kernels.iter().find(|(_, (kernel, _))| kernel.name.as_bytes() == name);
    *function = found.map_or(0, |(&handle, _)| handle);
    if found.is_some() { SUCCESS } else { NOT_FOUND }
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: &mut u32,
    kernel: Handle,
    threads: u32,
    dynamic_shared_bytes: usize,
) -> Status {
    *blocks =
        resident_blocks(&find_kernel(&mut in_context().modules, kernel).0, threads, dynamic_shared_bytes);
    SUCCESS
}

/// Only grids of one dimension and blocks of whole warps are emulated.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    kernel: Handle,
    blocks: u32,
    blocks_y: u32,
    blocks_z: u32,
    threads: u32,
    threads_y: u32,
    threads_z: u32,
    dynamic_shared_bytes: u32,
    stream: Handle,
    arguments: *const *const u8,
    _extra: usize,
) -> Status {
    let mut gpu = in_context();
    gpu.check_stream(stream);
    let Gpu { modules, memory, milliseconds, .. } = &mut *gpu;
    let (kernel, counts) = find_kernel(modules, kernel);
    assert!([blocks_y, blocks_z, threads_y, threads_z] == [1; 4] && threads.is_multiple_of(LANES as u32));
    let grid = Grid { blocks, threads, dynamic_shared_bytes: dynamic_shared_bytes as usize };
    let is_in_bounds = blocks > 0 && (1..=kernel.max_threads.unwrap_or(1024)).contains(&threads);
    if !is_in_bounds || resident_blocks(kernel, threads, grid.dynamic_shared_bytes) == 0 {
        return INVALID_VALUE;
    }
    // SAFETY: the caller has a pointer for each parameter, to a value of its size.
    let argument =
        |(&position, &(_, bytes))| unsafe { std::slice::from_raw_parts(*arguments.add(position), bytes) };
    let arguments: Vec<_> = kernel.parameters.iter().map(argument).collect();

    let before = SETTINGS.log.as_ref().map_or([0; 2], |_| report::totals(counts));
    let cycles = launch::run(kernel, &grid, &arguments, memory, counts);
    *milliseconds += cycles as f64 / (1e3 * f64::from(SETTINGS.megahertz));
    report::log(|| {
        let after = report::totals(counts);
        json!({
            "kernel": kernel.name,
            "registers": kernel.registers,
            "threads": blocks * threads,
            "instructions": after[0] - before[0],
            "active_lanes": after[1] - before[1],
            "cycles": cycles,
        })
    });
    SUCCESS
}

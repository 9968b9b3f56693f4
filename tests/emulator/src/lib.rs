//! Stands in for NVIDIA's driver, `libcuda.so`, and executes NVRTC's real `sm_90` machine code
//! (SASS) on the CPU, a warp at a time. `docs/emulator.md` says how to use and extend it.
//!
//! | Module | Its job |
//! |---|---|
//! | `driver` | The driver's C functions, which check how the host calls them |
//! | `code` | Reads a cubin into kernels of decoded instructions |
//! | `launch` | Runs a grid of blocks |
//! | `warp` | Executes one warp's instructions |
//! | `memory` | The buffers that have been allocated |
//! | `report` | Writes what was counted |
//!
//! Whatever would be a fault on a GPU, and whatever is not emulated, is a panic. That aborts the
//! process, since a panic cannot leave a C function.

mod code;
mod driver;
mod launch;
mod memory;
mod report;
mod settings;
mod warp;

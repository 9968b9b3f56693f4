//! Runs a grid. Blocks run one after another, and a block's warps take turns from barrier to barrier.

use crate::code::{Kernel, RESERVED_SHARED_BYTES};
use crate::memory::Memory;
use crate::report::Counts;
use crate::settings::SETTINGS;
use crate::warp::{Block, LANES, LOCAL_WINDOW, Warp};
use std::collections::VecDeque;

/// What the driver gives a thread beyond what its kernel is known to need.
const SPARE_STACK_BYTES: usize = 1024;

// Where the driver puts these in constant bank 0.
const SHAPE_AT: usize = 0;
const LOCAL_WINDOW_AT: usize = 0x20;
const STACK_POINTER_AT: usize = 0x28;

pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
    /// Shared memory besides what the kernel declares.
    pub dynamic_shared_bytes: usize,
}

/// The blocks that one multiprocessor of an H100 holds at once.
pub fn resident_blocks(kernel: &Kernel, threads: u32, dynamic_shared_bytes: usize) -> u32 {
    // Each quarter of it has 16,384 registers, which a thread takes 8 at a time.
    let warps = (4 * (16384 / (LANES as u32 * kernel.registers.max(1).next_multiple_of(8)))).min(64);
    let by_memory = (228 << 10) / (kernel.shared_bytes.max(RESERVED_SHARED_BYTES) + dynamic_shared_bytes);
    (warps / threads.div_ceil(LANES as u32)).min(by_memory as u32).min(32)
}

/// Adds to the `counts` of each instruction. Gives the cycles that the launch takes on the virtual
/// clock: for each wave of blocks, as many as the slowest warp would take alone.
pub fn run(
    kernel: &Kernel,
    grid: &Grid,
    arguments: &[&[u8]],
    memory: &mut Memory,
    counts: &mut [Counts],
) -> u64 {
    let stack_bytes = kernel.stack_bytes.next_multiple_of(16) + SPARE_STACK_BYTES;
    let bank = first_bank(kernel, grid, arguments, stack_bytes);
    let shared_bytes = kernel.shared_bytes.max(RESERVED_SHARED_BYTES) + grid.dynamic_shared_bytes;
    let mut slowest = 0;
    for index in 0..grid.blocks {
        let shared = vec![0xcd; shared_bytes];
        let mut block = Block { kernel, first_bank: &bank, index, shared, memory, counts };
        let first_threads = (0..grid.threads).step_by(LANES);
        let mut warps: VecDeque<_> = first_threads.map(|first| Warp::new(first, stack_bytes)).collect();
        while let Some(mut warp) = warps.pop_front() {
            warp.run(&mut block);
            slowest = slowest.max(warp.cycles());
            if !warp.has_exited() {
                warps.push_back(warp);
            }
        }
    }
    let wave = SETTINGS.multiprocessors * resident_blocks(kernel, grid.threads, grid.dynamic_shared_bytes);
    u64::from(grid.blocks.div_ceil(wave)) * slowest
}

fn first_bank(kernel: &Kernel, grid: &Grid, arguments: &[&[u8]], stack_bytes: usize) -> Vec<u8> {
    let mut bank = kernel.banks[&0].clone();
    let mut put = |at: usize, bytes: &[u8]| bank[at..][..bytes.len()].copy_from_slice(bytes);
    put(SHAPE_AT, [grid.threads, 1, 1, grid.blocks, 1, 1].map(u32::to_le_bytes).as_flattened());
    put(LOCAL_WINDOW_AT, &LOCAL_WINDOW.start.to_le_bytes());
    put(STACK_POINTER_AT, &(stack_bytes as u32).to_le_bytes());
    for (&(offset, _), argument) in kernel.parameters.values().zip(arguments) {
        put(kernel.parameter_base + offset, argument);
    }
    bank
}

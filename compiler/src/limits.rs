//! The limits on a module, besides those of `wasmparser`. `docs/limits.md` lists both.

use anyhow::{Result, ensure};

/// Offsets into a module are kept in 32 bits.
pub const MAX_MODULE_BYTES: u64 = 1 << 30;
/// An indirect call names its table in 8 bits.
pub(crate) const MAX_TABLES: usize = 256;
/// Of a module's tables together.
pub(crate) const MAX_TABLE_ELEMENTS: u32 = 10_000_000;
/// With the parameters. It is `wasmparser`'s too, whose message leaves out the number.
pub(crate) const MAX_LOCALS: u64 = 50_000;
pub(crate) const MAX_NESTING: u32 = 200_000;
/// Instructions name a frame's slots in 16 bits.
const MAX_FRAME_SLOTS: usize = 60_000;
/// Branches and calls that each carry many values could expand a function a thousandfold. Its
/// size counts the instructions and the values of calls.
pub(crate) const MAX_SIZE_PER_BYTE: usize = 16;

/// Refuses a module of this length, if it is too long.
pub fn check_module_bytes(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_MODULE_BYTES, "the module is larger than the limit of 1 GiB");
    Ok(())
}

pub(crate) fn check_frame(function: u32, slots: usize) -> Result<()> {
    ensure!(
        slots <= MAX_FRAME_SLOTS,
        "function {function} exceeds the limit of {MAX_FRAME_SLOTS} locals and operands"
    );
    Ok(())
}

pub(crate) fn function_size(bytes: usize) -> usize {
    (4096 + MAX_SIZE_PER_BYTE * bytes).min(1 << 24)
}

/// Of all functions together, with their locals, of which six bytes can declare 50,000.
pub(crate) fn module_size(bytes: usize) -> usize {
    (1 << 22) + MAX_SIZE_PER_BYTE * bytes
}

/// Of the initial images, in which a segment of two bytes can take two blocks.
pub(crate) fn data_bytes(bytes: usize) -> usize {
    ((128 << 20) + MAX_SIZE_PER_BYTE * bytes).min(1 << 30)
}

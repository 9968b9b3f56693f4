//! The buffers that have been allocated. A buffer's address on the device is its address in this process.
//!
//! Pages that hold only zeroes are never written, so a large buffer costs only what is used of it.

use memmap2::{MmapMut, MmapOptions, UncheckedAdvice};
use std::ops::Range;

const PAGE_BYTES: usize = 4096;
/// This much of a new buffer holds a marker, to catch a host that counts on zeroes.
const MARKED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Memory {
    buffers: Vec<MmapMut>,
    /// The buffer of the last access, which is nearly always that of the next.
    last_used: usize,
    pub allocated_bytes: u64,
    pub most_allocated_bytes: u64,
}

impl Memory {
    /// Gives the address, or `None` if the host has no room.
    pub fn allocate(&mut self, bytes: usize) -> Option<u64> {
        assert!(bytes > 0, "an allocation of 0 bytes");
        let mut buffer = MmapOptions::new().len(bytes).no_reserve_swap().map_anon().ok()?;
        buffer[..bytes.min(MARKED_BYTES)].fill(0xab);
        let address = buffer.as_ptr() as u64;
        self.buffers.push(buffer);
        self.allocated_bytes += bytes as u64;
        self.most_allocated_bytes = self.most_allocated_bytes.max(self.allocated_bytes);
        Some(address)
    }

    pub fn free(&mut self, address: u64) {
        let index = self.buffers.iter().position(|buffer| buffer.as_ptr() as u64 == address);
        let buffer = self.buffers.swap_remove(index.expect("no buffer starts at the address to free"));
        self.allocated_bytes -= buffer.len() as u64;
    }

    pub fn buffer_count(&self) -> usize {
        self.buffers.len()
    }

    /// The range must lie within one buffer.
    #[inline]
    pub fn bytes(&mut self, address: u64, length: usize) -> &mut [u8] {
        let (buffer, range) = self.find(address, length);
        &mut buffer[range]
    }

    pub fn write(&mut self, address: u64, content: &[u8]) {
        let pages = self.bytes(address, content.len()).chunks_mut(PAGE_BYTES);
        for (old, new) in pages.zip(content.chunks(PAGE_BYTES)).filter(|(old, new)| old != new) {
            old.copy_from_slice(new);
        }
    }

    pub fn copy(&mut self, to: u64, from: u64, length: usize) {
        // Neither range may run on into a neighbouring buffer.
        self.find(to, length);
        self.find(from, length);
        for start in (0..length).step_by(PAGE_BYTES) {
            let page = self.bytes(from + start as u64, PAGE_BYTES.min(length - start)).to_vec();
            self.write(to + start as u64, &page);
        }
    }

    pub fn fill(&mut self, address: u64, length: usize, value: u8) {
        let (buffer, range) = self.find(address, length);
        if value == 0 && range.len() == buffer.len() {
            // SAFETY: nothing else borrows the buffer, and its pages read as zeroes afterwards.
            unsafe { buffer.unchecked_advise(UncheckedAdvice::DontNeed) }.expect("the pages are ours");
        } else {
            buffer[range].fill(value);
        }
    }

    #[inline]
    fn find(&mut self, address: u64, length: usize) -> (&mut MmapMut, Range<usize>) {
        let start = |buffer: &MmapMut| address.wrapping_sub(buffer.as_ptr() as u64) as usize;
        let holds = |buffer: &MmapMut| start(buffer).saturating_add(length) <= buffer.len();
        if !self.buffers.get(self.last_used).is_some_and(holds) {
            let found = self.buffers.iter().position(holds);
            self.last_used = found.unwrap_or_else(|| panic!("no buffer has {length} bytes at {address:#x}"));
        }
        let buffer = &mut self.buffers[self.last_used];
        let start = start(buffer);
        (buffer, start..start + length)
    }
}

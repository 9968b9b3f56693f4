//! Bytes that are kept in memory while the run's budget allows, and else on disk.

use super::{Charge, HostMemory, Spilled, UNCOUNTED_BYTES};
use anyhow::{Context, Result};
use std::io::Write;

const READ_FAILED: &str = "cannot read back from a temporary file";

#[derive(Default)]
pub(crate) struct SpillBuffer {
    /// Its first bytes, if any have gone to disk.
    on_disk: Option<Box<Spilled>>,
    /// The rest.
    in_memory: Vec<u8>,
    charge: Charge,
}

impl SpillBuffer {
    fn disk_bytes(&self) -> u64 {
        self.on_disk.as_ref().map_or(0, |spilled| spilled.len())
    }

    pub fn len(&self) -> u64 {
        self.disk_bytes() + self.in_memory.len() as u64
    }

    pub fn is_spilled(&self) -> bool {
        self.on_disk.is_some()
    }

    pub fn append(&mut self, memory: &HostMemory, bytes: &[u8]) -> Result<()> {
        if self.make_room(memory, bytes.len()) {
            self.in_memory.extend_from_slice(bytes);
            return Ok(());
        }
        let spilled = self.on_disk.get_or_insert_with(|| Box::new(memory.new_spilled()));
        let earlier = std::mem::take(&mut self.in_memory);
        self.charge = Charge::default();
        let written = spilled.write_all(&earlier).and_then(|()| spilled.write_all(bytes));
        written.context("cannot allocate more memory, and a temporary file cannot be written")
    }

    /// Says whether this many more bytes can stay in memory.
    fn make_room(&mut self, memory: &HostMemory, added: usize) -> bool {
        let (length, capacity) = (self.in_memory.len(), self.in_memory.capacity());
        if length + added <= capacity {
            return true;
        }
        let wanted = (length + added).max(2 * capacity);
        let is_allowed =
            wanted as u64 <= UNCOUNTED_BYTES || self.charge.try_raise(&memory.buffers, wanted as u64);
        is_allowed && self.in_memory.try_reserve_exact(wanted - length).is_ok()
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let from_disk = self.disk_bytes().saturating_sub(offset).min(buffer.len() as u64);
        let (first, rest) = buffer.split_at_mut(from_disk as usize);
        if let Some(spilled) = &self.on_disk {
            spilled.read_at(offset, first).context(READ_FAILED)?;
        }
        let start = offset.saturating_sub(self.disk_bytes()) as usize;
        rest.copy_from_slice(&self.in_memory[start..][..rest.len()]);
        Ok(())
    }

    /// All of it in memory, where it no longer counts. This cannot fail unless it [`SpillBuffer::is_spilled`].
    pub fn into_vec(self) -> Result<Vec<u8>> {
        if !self.is_spilled() {
            return Ok(self.in_memory);
        }
        let mut bytes = super::try_zeroed(self.len())?;
        self.read_at(0, &mut bytes).map(|()| bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_content_is_the_same_wherever_it_lies() {
        let content: Vec<_> = (0..300_000_u32).map(|at| (at % 251) as u8).collect();
        for (budget, spills) in [(0, true), (1 << 20, true), (1 << 30, false)] {
            let (memory, mut buffer) = (HostMemory::for_test(budget), SpillBuffer::default());
            for part in content.chunks(777) {
                buffer.append(&memory, part).unwrap();
                assert!(memory.buffers.used() <= memory.shares.buffers);
            }
            for (start, length) in [(0, 300_000), (299_000, 1000), (1, 5), (200_000, 99_999)] {
                let mut read = vec![0; length];
                buffer.read_at(start as u64, &mut read).unwrap();
                assert!(read == content[start..][..length]);
            }
            assert_eq!(buffer.is_spilled(), spills);
            assert!(buffer.into_vec().unwrap() == content && memory.buffers.used() == 0);
        }
    }
}

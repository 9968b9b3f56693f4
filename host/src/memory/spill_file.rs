//! A run's one temporary file. It is handed out in blocks, and a block that is freed is used again.

use crate::sync::lock;
use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

const BLOCK_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct SpillFile(Mutex<Blocks>);

#[derive(Default)]
struct Blocks {
    /// It is made at first use, and closed when no block is in use.
    file: Option<Arc<File>>,
    count: u64,
    free: BTreeSet<u64>,
}

impl SpillFile {
    fn take_block(&self) -> io::Result<(Arc<File>, u64)> {
        let blocks = &mut *lock(&self.0);
        let file = match &blocks.file {
            Some(file) => file.clone(),
            None => blocks.file.insert(Arc::new(tempfile::tempfile()?)).clone(),
        };
        let block = blocks.free.pop_first().unwrap_or(blocks.count);
        blocks.count = blocks.count.max(block + 1);
        Ok((file, block))
    }

    fn free(&self, freed: impl IntoIterator<Item = u64>) {
        let blocks = &mut *lock(&self.0);
        blocks.free.extend(freed);
        if blocks.free.len() as u64 == blocks.count {
            *blocks = Blocks::default();
        }
    }
}

/// A sequence of bytes in the file. Dropping it frees its blocks.
pub(crate) struct Spilled {
    owner: Arc<SpillFile>,
    /// `Some` while it has a block.
    file: Option<Arc<File>>,
    blocks: VecDeque<u64>,
    /// How many blocks at its start have been freed.
    freed_blocks: u64,
    length: u64,
}

impl Spilled {
    pub(super) fn new(owner: Arc<SpillFile>) -> Self {
        Self { owner, file: None, blocks: VecDeque::new(), freed_blocks: 0, length: 0 }
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    /// The file, the place in it of this byte, and how many bytes follow there in the same block.
    fn locate(&self, offset: u64) -> io::Result<(&File, u64, usize)> {
        let number = (offset / BLOCK_BYTES).checked_sub(self.freed_blocks);
        let found = self.file.as_deref().zip(number.and_then(|number| self.blocks.get(number as usize)));
        let (file, block) = found.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((file, block * BLOCK_BYTES + offset % BLOCK_BYTES, (BLOCK_BYTES - offset % BLOCK_BYTES) as usize))
    }

    pub fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let (file, start, room) = self.locate(offset)?;
            let (part, rest) = buffer.split_at_mut(room.min(buffer.len()));
            file.read_exact_at(part, start)?;
            (offset, buffer) = (offset + part.len() as u64, rest);
        }
        Ok(())
    }

    pub fn read_vec(&self, offset: u64, length: u64) -> anyhow::Result<Vec<u8>> {
        let mut bytes = super::try_zeroed(length)?;
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Frees the blocks that lie wholly before `offset`. Later bytes keep their offsets.
    pub fn free_before(&mut self, offset: u64) {
        let count = (offset / BLOCK_BYTES).saturating_sub(self.freed_blocks);
        if count > 0 {
            self.freed_blocks += count;
            self.owner.free(self.blocks.drain(..count as usize));
        }
    }
}

/// Appends.
impl io::Write for Spilled {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.length == (self.freed_blocks + self.blocks.len() as u64) * BLOCK_BYTES {
            let (file, block) = self.owner.take_block()?;
            self.file = Some(file);
            self.blocks.push_back(block);
        }
        let (file, start, room) = self.locate(self.length)?;
        let written = file.write_at(&bytes[..room.min(bytes.len())], start)?;
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        self.owner.free(self.blocks.drain(..));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn sequences_keep_apart_and_freed_blocks_are_used_again() {
        let file = Arc::<SpillFile>::default();
        let content = |seed: u64| (0..150_000).map(|at: u64| (at * seed % 251) as u8).collect::<Vec<_>>();
        let mut kept = VecDeque::new();
        for seed in (1..100).step_by(2) {
            let mut pair = [seed, seed + 1].map(|seed| (content(seed), Spilled::new(file.clone())));
            for part in [0..70_000, 70_000..150_000] {
                pair.iter_mut().for_each(|(bytes, spilled)| spilled.write_all(&bytes[part.clone()]).unwrap());
            }
            kept.extend(pair);
            while kept.len() > 4 {
                let ((bytes, mut spilled), mut end) = (kept.pop_front().unwrap(), vec![0; 80_000]);
                spilled.free_before(70_000);
                spilled.read_at(70_000, &mut end).unwrap();
                assert!(end == bytes[70_000..]);
            }
        }
        assert_eq!(lock(&file.0).count, 6 * 3);
        drop(kept);
        assert!(lock(&file.0).file.is_none());
    }
}

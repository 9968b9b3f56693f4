//! A buffer whose every item is 8-byte aligned, and which holds bytes that many lanes share only once.

use anyhow::Result;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use std::ops::Range;

/// Looking for an earlier copy of fewer bytes is not worth the time.
const MIN_SHARED_BYTES: usize = 64;

#[derive(Default)]
pub(in crate::launch) struct Words {
    words: Vec<u64>,
    /// The long items that were added or found last, latest first. Neighbouring lanes' items come in the
    /// same order, so a few are enough.
    recent: [Range<usize>; 4],
}

impl Words {
    pub fn bytes(&self) -> &[u8] {
        cast_slice(&self.words)
    }

    /// Adds zeroes, and gives their offset.
    fn grow(&mut self, bytes: usize) -> (usize, &mut [u8]) {
        let start = self.words.len();
        self.words.resize(start + bytes.div_ceil(8), 0);
        (8 * start, &mut cast_slice_mut(&mut self.words[start..])[..bytes])
    }

    /// Gives the offset of the items.
    pub fn append(&mut self, items: &[impl Pod]) -> u32 {
        let (start, room) = self.grow(size_of_val(items));
        room.copy_from_slice(cast_slice(items));
        start as u32
    }

    /// Gives the offset of these bytes, or of an equal item that is there already.
    pub fn share(&mut self, bytes: &[u8]) -> u32 {
        if bytes.len() < MIN_SHARED_BYTES {
            return self.append(bytes);
        }
        let found = self.recent.iter().position(|item| self.bytes()[item.clone()] == *bytes);
        let start =
            found.map(|place| self.recent[place].start).unwrap_or_else(|| self.append(bytes) as usize);
        self.remember(found, start..start + bytes.len())
    }

    /// The same for bytes that `fill` writes.
    pub fn share_filled(&mut self, bytes: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<u32> {
        let (start, room) = self.grow(bytes);
        fill(room)?;
        if bytes < MIN_SHARED_BYTES {
            return Ok(start as u32);
        }
        let added = start..start + bytes;
        let found =
            self.recent.iter().position(|item| self.bytes()[item.clone()] == self.bytes()[added.clone()]);
        if found.is_some() {
            self.words.truncate(start / 8);
        }
        Ok(self.remember(found, found.map_or(added, |place| self.recent[place].clone())))
    }

    /// Moves an item to the front of `recent`, from the place at which it was `found` there.
    fn remember(&mut self, found: Option<usize>, item: Range<usize>) -> u32 {
        let last = found.unwrap_or(self.recent.len() - 1);
        self.recent[..=last].rotate_right(1);
        self.recent[0] = item;
        self.recent[0].start as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_lanes_share_are_held_once_among_their_own() {
        let (mut words, shared) = (Words::default(), [7; 1001]);
        for lane in 0..100_u8 {
            let own = [lane; 100];
            let fill = |room: &mut [u8]| {
                room.copy_from_slice(&shared);
                Ok(())
            };
            let offsets = [words.share(&own), words.share(&shared), words.share_filled(1001, fill).unwrap()];
            for (offset, bytes) in offsets.into_iter().zip([&own[..], &shared, &shared]) {
                assert!(offset % 8 == 0 && words.bytes()[offset as usize..].starts_with(bytes));
            }
        }
        assert_eq!(words.bytes().len(), 100 * 104 + 1008);
    }
}

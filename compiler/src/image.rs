//! An image: the content that a lane's heap, stack and tables have when a job begins.
//!
//! It lies at the end of a module's read-only data, so device code finds it as it finds a table. The module's
//! initial data is one image. Another is made from it and from the blocks that a guest has changed.

use anyhow::{Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use gpuwasm_cl::abi::{self, BLOCK_BYTES, MAX_INTERLEAVED_PAGES, SPACE_HEAP};
use std::collections::BTreeMap;
use std::ops::Range;

const BLOCK_WORDS: usize = BLOCK_BYTES as usize / 4;
const HEADER_WORDS: usize = size_of::<abi::Module>() / 4;

/// The content of some blocks, by their space and their number in it.
pub type Blocks = BTreeMap<(u32, u32), Vec<u8>>;

/// A module's read-only data, with one image.
pub struct Image {
    words: Vec<u32>,
    bytes: [u64; 3],
    heap_content: Vec<Range<u64>>,
}

impl Image {
    /// `words` start with an `abi::Module`, and end with the lists and blocks of the three spaces.
    pub(crate) fn new(words: Vec<u32>, bytes: [u64; 3]) -> Self {
        let mut image = Self { words, bytes, heap_content: Vec::new() };
        let (zeroes, mut end, mut content) = (image.header().zeroes, 0, Vec::new());
        for run in image.block_offsets(SPACE_HEAP).chunk_by(|&a, &b| (a == zeroes) == (b == zeroes)) {
            let start = end;
            end += run.len() as u64 * u64::from(BLOCK_BYTES);
            content.extend((run[0] != zeroes).then_some(start..end));
        }
        image.heap_content = content;
        image
    }

    /// What a device is given.
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    /// By space, the bytes that it covers.
    pub fn bytes(&self) -> [u64; 3] {
        self.bytes
    }

    /// The runs of the heap that are not zeroes.
    pub fn heap_content(&self) -> &[Range<u64>] {
        &self.heap_content
    }

    fn header(&self) -> &abi::Module {
        &cast_slice(&self.words[..HEADER_WORDS])[0]
    }

    fn block_offsets(&self, space: u32) -> &[u32] {
        let header = self.header();
        &self.words[header.images[space as usize] as usize..][..header.image_blocks[space as usize] as usize]
    }

    /// Past the end of its space, a block is zeroes.
    pub fn block(&self, space: u32, number: u32) -> &[u8] {
        let offset = self.block_offsets(space).get(number as usize).unwrap_or(&self.header().zeroes);
        cast_slice(&self.words[*offset as usize..][..BLOCK_WORDS])
    }

    /// The space and the number of each block that differs in `other`.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (u32, u32)> + 'a {
        let count = |space| self.block_offsets(space).len().max(other.block_offsets(space).len()) as u32;
        let blocks = (0..3).flat_map(move |space| (0..count(space)).map(move |number| (space, number)));
        blocks.filter(|&(space, number)| self.block(space, number) != other.block(space, number))
    }

    /// The same data with spaces of these sizes, in which `changes` take the place of its own blocks.
    pub fn changed(&self, bytes: [u64; 3], changes: &Blocks) -> Result<Self> {
        let mut header = *self.header();
        let mut words = self.words[..header.images[0] as usize].to_vec();
        header.image_blocks = bytes.map(|bytes| bytes.div_ceil(BLOCK_BYTES.into()) as u32);
        header.images = header.image_blocks.map(|blocks| {
            words.resize(words.len() + blocks as usize, header.zeroes);
            words.len() as u32 - blocks
        });
        words[..HEADER_WORDS].copy_from_slice(cast_slice(&[header]));
        words.resize(words.len().next_multiple_of(BLOCK_WORDS), 0);
        let zeroes = self.block(SPACE_HEAP, u32::MAX);
        for space in 0..3 {
            for number in 0..header.image_blocks[space as usize] {
                let block = changes.get(&(space, number)).map_or(self.block(space, number), Vec::as_slice);
                if block != zeroes {
                    let offset = words.len();
                    // An entry of a paged heap's map must be able to name it.
                    ensure!(
                        (offset - header.zeroes as usize) / BLOCK_WORDS < MAX_INTERLEAVED_PAGES as usize,
                        "its memory, stack and tables hold more than the limit of 4 GiB"
                    );
                    words[(header.images[space as usize] + number) as usize] = offset as u32;
                    words.resize(offset + BLOCK_WORDS, 0);
                    cast_slice_mut(&mut words[offset..]).copy_from_slice(block);
                }
            }
        }
        Ok(Self::new(words, bytes))
    }
}

//! A group's shape: how many lanes it has, how much room each gets, and in which layout.

use gpuwasm_cl::Target;
use gpuwasm_cl::abi::{BLOCK_BYTES, LaneState};

/// A group has a buffer for each of the four spaces, then the pool, then the lanes' states.
pub(crate) const BUFFERS: usize = 6;
pub(crate) const POOL_BUFFER: usize = 4;
/// Capacities and pitches are multiples of this, which keeps rows aligned.
pub(super) const ALIGNMENT: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shape {
    pub target: Target,
    /// A multiple of `target.interleave`. That many lanes make a *row*.
    pub lanes: usize,
    /// Bytes for each lane, by space.
    pub capacity: [u64; 3],
    /// Pages in the pool, if the layout is paged. A page holds one block for each lane of a row.
    pub pool_pages: u32,
    /// How many of those each row is expected to take, or 0 if that is not known closely.
    pub expected_pool_pages: u32,
    /// Whether it has few lanes for the sake of large jobs. It then takes no new ones.
    pub is_narrowed: bool,
    /// Whether it is for jobs that end almost at once, and so touch little of their memory.
    pub is_for_short_jobs: bool,
    /// Whether it runs in lockstep because that may be faster. It takes no job that has left a lane.
    pub is_lockstep_trial: bool,
}

impl Shape {
    pub(super) fn one_row(target: Target, capacity: [u64; 3], pool_pages: u32) -> Self {
        Self {
            target,
            lanes: target.interleave as usize,
            capacity: capacity.map(|bytes| bytes.next_multiple_of(ALIGNMENT)),
            pool_pages: if target.paged { pool_pages } else { 0 },
            expected_pool_pages: 0,
            is_narrowed: false,
            is_for_short_jobs: false,
            is_lockstep_trial: false,
        }
    }

    pub fn rows(&self) -> usize {
        self.lanes / self.target.interleave as usize
    }

    /// The same lanes in another number of rows, each with its share of the pool.
    pub(super) fn with_rows(&self, rows: usize) -> Self {
        let lanes = rows * self.target.interleave as usize;
        Self { lanes, pool_pages: rows as u32 * self.pool_pages_per_row(), ..*self }
    }

    pub fn pool_pages_per_row(&self) -> u32 {
        self.pool_pages / self.rows() as u32
    }

    /// Whether its lanes have this capacity, by space.
    pub fn holds(&self, needs: [u64; 3]) -> bool {
        needs.iter().zip(self.capacity).all(|(&need, capacity)| need <= capacity)
    }

    /// Whether it takes a job that has had no lane yet.
    pub fn admits_new(&self, needs: [u64; 3]) -> bool {
        self.holds(needs) && !self.is_narrowed
    }

    /// Whether it takes a job that has left another lane. A job `needs_flat` if a pool has run out for it.
    pub fn admits_evicted(&self, needs: [u64; 3], needs_flat: bool) -> bool {
        let lacks_pages = self.target.paged && (self.is_narrowed || needs_flat);
        self.holds(needs) && !self.is_lockstep_trial && !lacks_pages
    }

    /// The bytes that a lane takes of each space's buffer. In the paged layout the heaps' buffer holds
    /// each row's list of pages.
    pub fn pitches(&self) -> [u64; 4] {
        let [heap, stack, tables] = self.capacity;
        let blocks = heap.div_ceil(BLOCK_BYTES.into());
        let map = (if self.target.paged { 4 * blocks } else { blocks }).next_multiple_of(ALIGNMENT);
        [if self.target.paged { map / u64::from(self.target.interleave) } else { heap }, stack, tables, map]
    }

    pub(super) fn pool_page_bytes(&self) -> u64 {
        u64::from(self.target.interleave * BLOCK_BYTES)
    }

    /// The size of each buffer. A warp that the group fills only in part has a state for every lane too.
    pub fn buffer_bytes(&self) -> [u64; BUFFERS] {
        let [heaps, stacks, tables, maps] = self.pitches().map(|pitch| pitch * self.lanes as u64);
        let states = self.lanes.next_multiple_of(self.target.warp as usize) * size_of::<LaneState>();
        [heaps, stacks, tables, maps, u64::from(self.pool_pages) * self.pool_page_bytes(), states as u64]
    }

    pub fn bytes(&self) -> u64 {
        self.buffer_bytes().iter().sum()
    }
}

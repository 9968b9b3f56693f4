//! The host reaches a lane's memory only by queueing transfers, which travel with the lane's next commands.

use crate::memory::SpillBuffer;
use anyhow::Result;
use gpuwasm_cl::abi::{self, SPACE_HEAP, SPACE_STACK, SPACE_TABLES};
use gpuwasm_compiler::Image;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;

/// Most writes are a call's few slots, which then need no allocation.
pub(super) type Bytes = SmallVec<[u8; 24]>;

/// A transfer of any length. A launch may take only a part of it.
pub(crate) struct PendingTransfer {
    /// A `TRANSFER_*` and a `SPACE_*`.
    pub kind: u32,
    pub space: u32,
    pub address: u64,
    pub bytes: u64,
    /// How many of its bytes the lane has dealt with.
    pub done: u64,
    data: Data,
}

enum Data {
    /// It is empty unless the transfer is a write.
    Own(Bytes),
    /// A part of a snapshot, from this offset.
    Snapshot(Arc<SpillBuffer>, u64),
}

impl PendingTransfer {
    /// Fills `buffer` with the bytes of a write from `start` on.
    pub fn read_data(&self, start: u64, buffer: &mut [u8]) -> Result<()> {
        match &self.data {
            Data::Own(bytes) => buffer.copy_from_slice(&bytes[start as usize..][..buffer.len()]),
            Data::Snapshot(content, offset) => content.read_at(offset + start, buffer)?,
        }
        Ok(())
    }
}

/// What a lane's last job has left in its heap.
#[derive(Clone, Copy, Default)]
pub(crate) struct DirtyExtent {
    /// Beyond this many pages the heap is all zeroes.
    pub pages: u32,
    /// Whether all that the job wrote is marked in the heap's map.
    pub is_marked: bool,
}

#[derive(Default)]
pub(crate) struct Transfers(VecDeque<PendingTransfer>);

fn pending(kind: u32, space: u32, address: u64, bytes: u64, data: Data) -> Option<PendingTransfer> {
    (bytes > 0).then_some(PendingTransfer { kind, space, address, bytes, data, done: 0 })
}

fn without_data(kind: u32, space: u32, address: u64, bytes: u64) -> Option<PendingTransfer> {
    pending(kind, space, address, bytes, Data::Own(Bytes::new()))
}

impl Transfers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &PendingTransfer> {
        self.0.iter()
    }

    pub(super) fn write(&mut self, space: u32, address: u64, data: Bytes) {
        self.0.extend(pending(abi::TRANSFER_WRITE, space, address, data.len() as u64, Data::Own(data)));
    }

    /// Writes `bytes` of a snapshot, from `offset` on.
    pub(super) fn write_from(
        &mut self,
        space: u32,
        address: u64,
        bytes: u64,
        snapshot: &Arc<SpillBuffer>,
        offset: u64,
    ) {
        self.0.extend(pending(
            abi::TRANSFER_WRITE,
            space,
            address,
            bytes,
            Data::Snapshot(snapshot.clone(), offset),
        ));
    }

    pub fn read(&mut self, space: u32, address: u64, bytes: u64) {
        self.0.extend(without_data(abi::TRANSFER_READ, space, address, bytes));
    }

    pub(super) fn survey(&mut self, heap_bytes: u64) {
        self.0.extend(without_data(abi::TRANSFER_SURVEY, SPACE_HEAP, 0, heap_bytes));
    }

    pub(super) fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Puts the transfers that give a lane the content of `image` ahead of all others.
    pub fn set_up(&mut self, image: &Image, dirty: DirtyExtent) {
        let mut put_first = |kind, space, address, bytes| {
            if let Some(transfer) = without_data(kind, space, address, bytes) {
                self.0.push_front(transfer);
            }
        };
        for space in [SPACE_TABLES, SPACE_STACK] {
            put_first(abi::TRANSFER_RESTORE, space, 0, image.bytes()[space as usize]);
        }
        if dirty.pages == 0 {
            for range in image.heap_content() {
                put_first(abi::TRANSFER_INIT, SPACE_HEAP, range.start, range.end - range.start);
            }
        } else {
            let kind = if dirty.is_marked { abi::TRANSFER_RESET } else { abi::TRANSFER_RESTORE };
            put_first(kind, SPACE_HEAP, 0, u64::from(dirty.pages) * u64::from(abi::PAGE_BYTES));
        }
    }

    /// Whether the transfers of [`Transfers::set_up`] are all done.
    pub fn is_set_up(&self) -> bool {
        self.0.front().is_none_or(|transfer| transfer.kind > abi::TRANSFER_RESTORE)
    }

    /// Notes that the lane has dealt with the first `count` transfers.
    pub fn pop_done(&mut self, count: u32) {
        self.0.drain(..count as usize);
    }

    /// Notes that it has dealt with the next `bytes` of the first transfer, which are not its last.
    pub fn advance(&mut self, bytes: u64) {
        if let Some(transfer) = self.0.front_mut() {
            transfer.done += bytes;
        }
    }

    /// The bytes that they write, wherever those are kept.
    pub(super) fn written_bytes(&self) -> u64 {
        self.iter().filter(|transfer| transfer.kind == abi::TRANSFER_WRITE).map(|write| write.bytes).sum()
    }

    /// The part of those that is in no snapshot, and so in memory that nothing else counts.
    pub(super) fn own_bytes(&self) -> u64 {
        self.iter()
            .map(|transfer| if let Data::Own(bytes) = &transfer.data { bytes.len() as u64 } else { 0 })
            .sum()
    }
}

//! The host reaches a lane's memory only by queueing orders, which travel in the next mailboxes.

use gpuwasm_cl::abi::{self, SPACE_HEAP, SPACE_STACK, SPACE_TABLES};
use gpuwasm_compiler::Program;
use std::collections::VecDeque;

/// A transfer of any length.
pub(super) struct Order {
    pub kind: u32,
    pub space: u32,
    pub address: u64,
    pub bytes: u64,
    /// For a write.
    pub data: Vec<u8>,
    /// How many of its bytes the lane has dealt with.
    pub done: u64,
}

/// What a lane's last job has left in its heap.
#[derive(Clone, Copy, Default)]
pub(super) struct Residue {
    /// Beyond this the heap is all zeroes.
    pub bytes: u64,
    /// Whether all that the job wrote is marked in the heap's map.
    pub marked: bool,
}

#[derive(Default)]
pub(super) struct Orders(pub VecDeque<Order>);

fn order(kind: u32, space: u32, address: u64, bytes: u64, data: Vec<u8>) -> Option<Order> {
    (bytes > 0).then_some(Order { kind, space, address, bytes, data, done: 0 })
}

impl Orders {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn write(&mut self, space: u32, address: u64, data: Vec<u8>) {
        self.0.extend(order(abi::TRANSFER_WRITE, space, address, data.len() as u64, data));
    }

    pub fn read(&mut self, space: u32, address: u64, bytes: u64) {
        self.0.extend(order(abi::TRANSFER_READ, space, address, bytes, Vec::new()));
    }

    pub fn survey(&mut self, heap_bytes: u64) {
        self.0.extend(order(abi::TRANSFER_SURVEY, SPACE_HEAP, 0, heap_bytes, Vec::new()));
    }

    /// Puts the orders that make a lane a new instance ahead of all others.
    pub fn set_up(&mut self, program: &Program, residue: Residue) {
        let mut first = |kind, space, address, bytes| {
            order(kind, space, address, bytes, Vec::new())
                .into_iter()
                .for_each(|order| self.0.push_front(order))
        };
        for space in [SPACE_TABLES, SPACE_STACK] {
            first(abi::TRANSFER_RESTORE, space, 0, program.initial_bytes()[space as usize]);
        }
        match residue {
            Residue { bytes: 0, .. } => {
                for range in program.initial_content() {
                    first(abi::TRANSFER_INIT, SPACE_HEAP, range.start, range.end - range.start);
                }
            }
            Residue { bytes, marked: true } => first(abi::TRANSFER_RESET, SPACE_HEAP, 0, bytes),
            Residue { bytes, marked: false } => first(abi::TRANSFER_RESTORE, SPACE_HEAP, 0, bytes),
        }
    }

    pub fn is_set_up(&self) -> bool {
        self.0.front().is_none_or(|order| order.kind > abi::TRANSFER_RESTORE)
    }

    /// Notes that the lane has dealt with the next `bytes` of the first order.
    pub fn advance(&mut self, bytes: u64) {
        self.0.pop_front_if(|order| {
            order.done += bytes;
            order.done == order.bytes
        });
    }

    /// The host memory that they hold.
    pub fn held_bytes(&self) -> u64 {
        self.0.iter().map(|order| order.data.len() as u64).sum()
    }
}

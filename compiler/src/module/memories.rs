//! Lays a module's memories out end to end in a lane's one heap.
//!
//! The device checks addresses against the heap's end, and so checks the last memory for free. Code checks the others
//! itself (`lower/address.rs`). When a memory grows, those after it move up.

use super::{Body, Mode, Module};
use crate::{Limits, ValueType};
use gpuwasm_cl::Type;
use gpuwasm_cl::abi::PAGE_BYTES;
use wasmparser::{BlockType, Operator, ValType};

/// In code of our own, the index of a memory that is the whole heap.
pub(crate) const HEAP: u32 = u32::MAX;
/// As [`HEAP`], for growth by pages that the host does not see.
pub(crate) const HIDDEN_HEAP: u32 = HEAP - 1;
/// With no more than these, the address `u32::MAX` is always out of bounds, and can stand for any that is.
const MAX_PAGES: u32 = u32::MAX / PAGE_BYTES;

/// A number of bytes.
#[derive(Clone, Copy)]
pub(crate) enum Quantity {
    Fixed(u32),
    /// It is in the global with this index.
    Changing(u32),
}

impl Quantity {
    pub fn get(self) -> Operator<'static> {
        match self {
            Self::Fixed(bytes) => Operator::I32Const { value: bytes as i32 },
            Self::Changing(global_index) => Operator::GlobalGet { global_index },
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Memory {
    pub limits: Limits,
    /// `None` if it is the whole heap.
    pub placement: Option<Placement>,
}

#[derive(Clone, Copy)]
pub(crate) struct Placement {
    /// Where it starts in the heap.
    pub base: Quantity,
    pub size: Quantity,
    pub is_last: bool,
    /// The function that does its `memory.grow`, in 32 bits.
    pub grow: u32,
}

impl Module {
    pub(super) fn add_memory(&mut self, limits: Limits) -> u32 {
        self.memories.push(Memory { limits, placement: None });
        self.memories.len() as u32 - 1
    }

    /// Whether any address differs from the heap's.
    pub fn translates_addresses(&self) -> bool {
        self.memories.len() > 1 || self.memories.first().is_some_and(|memory| memory.limits.is_64)
    }

    /// In the order in which they lie in the heap.
    fn memory_order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.memories.len()).collect();
        order.sort_by_key(|&index| index != self.host_memory as usize);
        order
    }

    pub(super) fn place_memories(&mut self) {
        self.heap = self.memories.first().map(|memory| memory.limits);
        if !self.translates_addresses() {
            return;
        }
        let all = || self.memories.iter().map(|memory| memory.limits);
        let initial = all().map(|limits| u64::from(limits.initial)).sum::<u64>();
        let maximum = all().map(|limits| u64::from(most_pages(limits))).sum::<u64>().min(MAX_PAGES.into());
        self.heap = Some(Limits::new(initial, Some(maximum), false));
        if self.memories.len() == 1 {
            return;
        }
        let (order, mut base, mut moves) = (self.memory_order(), 0_u32, false);
        let mut initial_bases = vec![0; order.len()];
        for (position, &index) in order.iter().enumerate() {
            let limits = self.memories[index].limits;
            let (size, grows) =
                (limits.initial.saturating_mul(PAGE_BYTES), most_pages(limits) > limits.initial);
            self.memories[index].placement = Some(Placement {
                base: self.quantity(base, moves),
                size: self.quantity(size, grows),
                is_last: position + 1 == order.len(),
                grow: (self.bodies.len() + position) as u32,
            });
            (initial_bases[index], base, moves) = (base, base.saturating_add(size), moves || grows);
        }
        let ty = self.add_type(&[ValType::I32], &[ValType::I32]);
        for position in 0..order.len() {
            self.add_function("memory.grow", ty, Body::Generated(self.growth(&order[position..])));
        }
        for (mode, bytes) in &mut self.data {
            if let Mode::Active { target, offset } = mode {
                let size = u64::from(self.memories[*target as usize].limits.initial) * u64::from(PAGE_BYTES);
                let fits = u64::from(*offset) + bytes.len() as u64 <= size;
                *offset =
                    if fits { offset.saturating_add(initial_bases[*target as usize]) } else { u32::MAX };
            }
        }
    }

    fn quantity(&mut self, bytes: u32, changes: bool) -> Quantity {
        match changes {
            true => Quantity::Changing(self.add_global(ValueType::Number(Type::I32), true, bytes.into())),
            false => Quantity::Fixed(bytes),
        }
    }

    /// The code that grows the first of these memories, which the others follow in the heap.
    fn growth(&self, memories: &[usize]) -> Vec<Operator<'static>> {
        use Operator::*;
        let placement = |index: usize| self.memories[index].placement.expect("each has its place");
        let (Placement { base, size, .. }, later) = (placement(memories[0]), &memories[1..]);
        let (added, number) = (LocalGet { local_index: 0 }, |value: u32| I32Const { value: value as i32 });
        let page_bits = number(PAGE_BYTES.ilog2());
        let pages = [size.get(), page_bits.clone(), I32ShrU];
        let refuse_if = [If { blockty: BlockType::Empty }, number(u32::MAX), Return, End];
        let most = number(most_pages(self.memories[memories[0]].limits));
        let mut code = [&[added.clone(), most][..], &pages, &[I32Sub, I32GtU], &refuse_if].concat();
        code.extend([added.clone(), MemoryGrow { mem: self.heap_index_for_growth(memories[0]) }]);
        code.extend([&[number(u32::MAX), I32Eq][..], &refuse_if, &pages].concat());
        // The old size stays on the stack as the result. From here on the parameter counts bytes.
        code.extend([added.clone(), page_bits.clone(), I32Shl, LocalSet { local_index: 0 }]);
        if !later.is_empty() {
            let end = [base.get(), size.get(), I32Add];
            let new_end = [&end[..], &[added.clone(), I32Add]].concat();
            let moved = [&[MemorySize { mem: HEAP }, page_bits, I32Shl][..], &new_end, &[I32Sub]].concat();
            code.extend(
                [&new_end[..], &end, &moved, &[MemoryCopy { dst_mem: HEAP, src_mem: HEAP }]].concat(),
            );
            // What lay beyond the old heap is zero already.
            let both = [&moved[..], std::slice::from_ref(&added)].concat();
            let lesser = [&both[..], &both, &[I32LtU, Select]].concat();
            code.extend([&end[..], &[number(0)], &lesser, &[MemoryFill { mem: HEAP }]].concat());
        }
        for quantity in [size].into_iter().chain(later.iter().map(|&index| placement(index).base)) {
            if let Quantity::Changing(global_index) = quantity {
                code.extend([quantity.get(), added.clone(), I32Add, GlobalSet { global_index }]);
            }
        }
        code
    }

    fn heap_index_for_growth(&self, memory: usize) -> u32 {
        if self.is_component || memory == self.host_memory as usize { HEAP } else { HIDDEN_HEAP }
    }

    /// How many of the heap's initial pages the host does not see. `None` if that is never any.
    pub fn hidden_pages(&self) -> Option<u32> {
        let heap = self.heap.filter(|_| self.memories.len() > 1 && !self.is_component)?;
        Some(heap.initial - self.memories[self.host_memory as usize].limits.initial)
    }
}

fn most_pages(limits: Limits) -> u32 {
    limits.maximum.unwrap_or(MAX_PAGES).min(MAX_PAGES)
}

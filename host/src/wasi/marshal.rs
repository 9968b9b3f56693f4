//! Stands a small scratch memory in for a guest's, which is on the device.
//!
//! Each region that a call uses gets a place in the scratch memory, and its pointer is rewritten.
//! A pointer that is bad in the guest's memory becomes one that is bad here, so `wasi-common`
//! meets it at the same step as wasmtime would, and an errno that comes first still does.

use gpuwasm_cl::TrapCode;
use gpuwasm_cl::abi::MAX_IOVECS;
use gpuwasm_cl::hypercall::{Param, Record, Wasi};
use std::ops::Range;
use wasi_common::WasiCtx;

/// Beyond any scratch memory.
const BAD_POINTER: u32 = 0xffff_ff00;
/// A guest may offer a read all of its memory.
const MAX_READ_BYTES: u32 = 16 << 20;

/// How a part of the scratch memory goes back to the guest.
enum Output {
    Plain {
        from: Range<u32>,
        to: u32,
    },
    /// Pointers into the scratch memory, which move by `shift`.
    Pointers {
        from: Range<u32>,
        to: u32,
        shift: u32,
    },
    /// As many bytes as the call's last result says, over several buffers.
    Scattered {
        from: u32,
        to: Vec<(u32, u32)>,
    },
}

pub(super) struct Scratch {
    pub args: Vec<u64>,
    /// The first bad pointer.
    pub fault: Option<(TrapCode, u64)>,
    /// Words, since `wasi-common` checks alignment on host addresses.
    memory: Vec<u64>,
    guest_bytes: u64,
    outputs: Vec<Output>,
}

impl Scratch {
    pub fn new(call: Wasi, request: &[u8], guest_bytes: u64, max_gather: u32, wasi: &WasiCtx) -> Self {
        let (args, input) = request.split_at(8 * call.param_types().count());
        let args = args.as_chunks().0.iter().map(|&slot| u64::from_le_bytes(slot)).collect();
        let mut scratch = Self { args, fault: None, memory: Vec::new(), guest_bytes, outputs: Vec::new() };
        let mut position = 0;
        for &param in call.params() {
            let [first, second] =
                [position, position + 1].map(|i| scratch.args.get(i).map_or(0, |&arg| arg as u32));
            let rewritten: &[u32] = match param {
                Param::I32 | Param::I64 | Param::Below(_) | Param::Rights | Param::Fd => &[],
                Param::Path | Param::Subscriptions => &[],
                Param::Out(record) => &[scratch.record(first, record)],
                Param::OutBytes => &[scratch.bytes(first, second)],
                Param::Iovecs => &scratch.iovecs(first, second, input, None),
                Param::Ciovecs => &scratch.iovecs(first, second, input, Some(max_gather)),
                Param::Strings => {
                    let strings = if call == Wasi::args_get { &wasi.args } else { &wasi.env };
                    &scratch.strings(first, strings.number_elements(), second, strings.cumulative_size())
                }
            };
            for (arg, &value) in scratch.args[position..].iter_mut().zip(rewritten) {
                *arg = value.into();
            }
            position += param.types().len();
        }
        scratch
    }

    pub fn parts(&mut self) -> (&[u64], &mut [u8]) {
        (&self.args, bytemuck::cast_slice_mut(&mut self.memory))
    }

    /// What a call that succeeded wrote, and where in the guest's memory it belongs.
    pub fn results(&self) -> Vec<(u32, Vec<u8>)> {
        let memory: &[u8] = bytemuck::cast_slice(&self.memory);
        let part = |range: &Range<u32>| &memory[range.start as usize..range.end as usize];
        let mut writes = Vec::new();
        for output in &self.outputs {
            match output {
                Output::Plain { from, to } => writes.push((*to, part(from).to_vec())),
                Output::Pointers { from, to, shift } => {
                    let pointers =
                        words(part(from)).flat_map(|pointer| pointer.wrapping_add(*shift).to_le_bytes());
                    writes.push((*to, pointers.collect()));
                }
                Output::Scattered { from, to } => {
                    let count = self.args[self.args.len() - 1] as u32;
                    let mut rest = part(&(*from..from + words(part(&(count..count + 4))).sum::<u32>()));
                    for &(address, length) in to {
                        let (head, tail) = rest.split_at(rest.len().min(length as usize));
                        writes.push((address, head.to_vec()));
                        rest = tail;
                    }
                }
            }
        }
        writes
    }

    fn allocate(&mut self, bytes: u32) -> u32 {
        let start = self.memory.len();
        self.memory.resize(start + bytes.div_ceil(8) as usize, 0);
        8 * start as u32
    }

    fn in_bounds(&self, address: u32, bytes: u32) -> bool {
        u64::from(address) + u64::from(bytes) <= self.guest_bytes
    }

    /// Whether a region of the guest's memory can be used. If not, that is the fault.
    fn check(&mut self, address: u32, bytes: u32, align: u32) -> bool {
        let code = match (self.in_bounds(address, bytes), address % align) {
            (true, 0) => return true,
            (true, _) => TrapCode::UnalignedPointer,
            (false, _) => TrapCode::MemoryBounds,
        };
        self.fault.get_or_insert((code, address.into()));
        false
    }

    fn record(&mut self, address: u32, record: Record) -> u32 {
        let bytes = record.fields.last().map_or(0, |&(_, end)| end);
        if !self.check(address, bytes, record.align) {
            return BAD_POINTER;
        }
        let at = self.allocate(bytes);
        let field =
            |&(start, end): &(u32, u32)| Output::Plain { from: at + start..at + end, to: address + start };
        self.outputs.extend(record.fields.iter().map(field));
        at
    }

    fn bytes(&mut self, address: u32, bytes: u32) -> u32 {
        if bytes > 0 && !self.check(address, bytes, 1) {
            return BAD_POINTER;
        }
        let at = self.allocate(bytes);
        self.outputs.push(Output::Plain { from: at..at + bytes, to: address });
        at
    }

    fn strings(&mut self, pointers: u32, count: u32, text: u32, bytes: u32) -> [u32; 2] {
        if count == 0 || !self.check(pointers, 4 * count, 4) {
            return [BAD_POINTER; 2];
        }
        let (pointers_at, text_at) = (self.allocate(4 * count), self.bytes(text, bytes));
        let from = pointers_at..pointers_at + 4 * count;
        self.outputs.push(Output::Pointers { from, to: pointers, shift: text.wrapping_sub(text_at) });
        [pointers_at, text_at]
    }

    /// Joins the guest's buffers into one, so that a call is never short. As in wasmtime, only a
    /// fault before the first byte counts; a later one ends the list. `gather` is set for a write.
    fn iovecs(&mut self, array: u32, count: u32, input: &[u8], gather: Option<u32>) -> [u32; 2] {
        let count = count.min(MAX_IOVECS);
        if count == 0 || !self.check(array, 8, 4) {
            return [BAD_POINTER, count];
        }
        let posted = u64::from(count).min((self.guest_bytes - u64::from(array)) / 8) as u32;
        let (entries, gathered) = input.split_at(8 * posted as usize);
        let mut room = gather.unwrap_or(MAX_READ_BYTES);
        let mut buffers = Vec::new();
        let mut obstacle = (posted < count).then_some((array.saturating_add(8 * posted), u32::MAX));
        for entry in entries.as_chunks::<8>().0 {
            let entry = u64::from_le_bytes(*entry);
            let (address, length) = (entry as u32, (entry >> 32) as u32);
            if length > 0 && !self.in_bounds(address, length) {
                obstacle = Some((address, length));
                break;
            }
            buffers.extend(Some((address, length.min(room))).filter(|&(_, length)| length > 0));
            room -= length.min(room);
        }
        if let Some((address, length)) = obstacle.filter(|_| buffers.is_empty()) {
            self.check(address, length, 1);
            return [BAD_POINTER, 1];
        }
        let total = buffers.iter().map(|&(_, length)| length).sum();
        let (iovec, data) = (self.allocate(8), self.allocate(total));
        self.memory[iovec as usize / 8] = u64::from(data) | u64::from(total) << 32;
        match gather {
            Some(_) => self.parts().1[data as usize..][..total as usize].copy_from_slice(gathered),
            None => self.outputs.push(Output::Scattered { from: data, to: buffers }),
        }
        [iovec, 1]
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}

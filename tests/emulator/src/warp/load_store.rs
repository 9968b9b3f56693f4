//! Loads, stores and atomics. An access that is misaligned or outside every buffer is a fault.

use super::{LOCAL_WINDOW, Lanes, Step, each_lane, lanes_of};
use crate::code::Modifier::*;
use crate::code::{Address, Kind, Operand, Register};
use crate::settings::SETTINGS;
use std::collections::BTreeSet;

const SECTOR_BYTES: u64 = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Global,
    /// A block's.
    Shared,
    /// A thread's stack.
    Local,
    /// Global or local, as the address says. Shared memory is not emulated here.
    Generic,
}

/// One word of a loaded value, which may be narrower than that.
#[inline]
fn word_of(bytes: &[u8], word: usize, is_signed: bool) -> u32 {
    match (bytes, is_signed) {
        (&[byte], false) => byte.into(),
        (&[byte], true) => byte as i8 as u32,
        (&[low, high], false) => u16::from_le_bytes([low, high]).into(),
        (&[low, high], true) => i16::from_le_bytes([low, high]) as u32,
        _ => u32::from_le_bytes(bytes.as_chunks().0[word]),
    }
}

/// A store that changes nothing is left out, so that pages of zeroes take no room on the host.
#[inline]
fn overwrite(old: &mut [u8], new: &[u8]) {
    if old != new {
        old.copy_from_slice(new);
    }
}

impl Step<'_, '_> {
    fn access_bytes(&self) -> usize {
        match self.instruction {
            instruction if instruction.has(Bits128) => 16,
            instruction if instruction.has_any([Bits64, U64, S64]) => 8,
            instruction if instruction.has_any([U16, S16]) => 2,
            instruction if instruction.has_any([U8, S8]) => 1,
            _ => 4,
        }
    }

    fn addresses(&mut self, operand: &Operand, space: Space) -> Lanes<u64> {
        let Kind::Memory(Address { base, uniform, offset }) = operand.kind else {
            panic!("{operand:?} is no address")
        };
        let registers = &self.warp.registers;
        let (low, added) = (registers[base.0], registers[uniform.0][0]);
        let low = low.map(|low| (u64::from(low) + u64::from(added)).wrapping_add_signed(offset));
        if matches!(space, Space::Local | Space::Shared) {
            return low.map(|address| address & 0xff_ffff);
        }
        let high = registers[if base.is_zero() { uniform } else { base }.word(1).0];
        let addresses = each_lane(|lane| low[lane].wrapping_add(u64::from(high[lane]) << 32));
        if SETTINGS.profile.is_some() {
            let global =
                lanes_of(self.executing).map(|lane| addresses[lane]).filter(|at| !LOCAL_WINDOW.contains(at));
            let sectors: BTreeSet<_> = global.map(|address| address / SECTOR_BYTES).collect();
            self.block.counts[self.pc].sectors += sectors.len() as u64;
        }
        addresses
    }

    #[inline(always)]
    fn locate(&mut self, space: Space, lane: usize, address: u64, bytes: usize) -> &mut [u8] {
        assert!(address & (bytes as u64 - 1) == 0, "a misaligned access of {bytes} bytes at {address:#x}");
        let (area, start) = match space {
            Space::Shared => (&mut self.block.shared, address),
            Space::Local => (&mut self.warp.stacks[lane], address),
            Space::Generic if LOCAL_WINDOW.contains(&address) => {
                (&mut self.warp.stacks[lane], address - LOCAL_WINDOW.start)
            }
            Space::Global | Space::Generic => return self.block.memory.bytes(address, bytes),
        };
        area.get_mut(start as usize..start as usize + bytes)
            .expect("an access outside local or shared memory")
    }

    /// Fills as many registers, from `first` on, as a load of `BYTES` does.
    #[inline(always)]
    fn set_loaded<const BYTES: usize>(&mut self, first: Register, values: &Lanes<[u8; BYTES]>) {
        let is_signed = self.instruction.has_any([S8, S16]);
        for word in 0..BYTES.div_ceil(4) {
            self.set_register(first.word(word), each_lane(|lane| word_of(&values[lane], word, is_signed)));
        }
    }

    pub fn load(&mut self, space: Space) {
        match self.access_bytes() {
            1 => self.load_sized::<1>(space),
            2 => self.load_sized::<2>(space),
            4 => self.load_sized::<4>(space),
            8 => self.load_sized::<8>(space),
            _ => self.load_sized::<16>(space),
        }
    }

    fn load_sized<const BYTES: usize>(&mut self, space: Space) {
        let [to, from] = self.operands();
        let (addresses, mut values) = (self.addresses(from, space), [[0; BYTES]; _]);
        for lane in lanes_of(self.executing) {
            values[lane].copy_from_slice(self.locate(space, lane, addresses[lane], BYTES));
        }
        self.set_loaded(Self::register(to), &values);
    }

    pub fn store(&mut self, space: Space) {
        match self.access_bytes() {
            1 => self.store_sized::<1>(space),
            2 => self.store_sized::<2>(space),
            4 => self.store_sized::<4>(space),
            8 => self.store_sized::<8>(space),
            _ => self.store_sized::<16>(space),
        }
    }

    fn store_sized<const BYTES: usize>(&mut self, space: Space) {
        let [to, from] = self.operands();
        let (addresses, first) = (self.addresses(to, space), Self::register(from));
        for lane in lanes_of(self.executing) {
            let mut value = [0; BYTES];
            for (word, part) in value.chunks_mut(4).enumerate() {
                part.copy_from_slice(
                    &self.warp.registers[first.word(word).0][lane].to_le_bytes()[..BYTES.min(4)],
                );
            }
            overwrite(self.locate(space, lane, addresses[lane], BYTES), &value);
        }
    }

    pub fn load_constant(&mut self) {
        let [to, Operand { kind: Kind::Constant(bank, address), .. }] = self.operands() else {
            panic!("the source is not in a constant bank")
        };
        let (bytes, is_signed) = (self.access_bytes(), self.instruction.has_any([S8, S16]));
        let [indices, added] =
            [address.base, address.uniform].map(|register| self.warp.registers[register.0]);
        for word in 0..bytes.div_ceil(4) {
            let mut values = [0; _];
            for lane in lanes_of(self.executing) {
                let at = indices[lane].wrapping_add(added[lane]).wrapping_add(address.offset as u32);
                values[lane] = word_of(self.constant(*bank, at as usize, bytes), word, is_signed);
            }
            self.set_register(Self::register(to).word(word), values);
        }
    }

    /// The operands are `[results,] [address], value`, and for a swap `[address], expected, value`.
    pub fn atomic(&mut self, space: Space) {
        let operands = &self.instruction.operands;
        let at = operands
            .iter()
            .position(|operand| matches!(operand.kind, Kind::Memory(_)))
            .expect("it has an address");
        let (addresses, bytes) = (self.addresses(&operands[at], space), self.access_bytes());
        let read =
            |operand| if bytes == 8 { self.bits64(operand) } else { self.bits(operand).map(u64::from) };
        let (expected, values) = (read(&operands[at + 1]), read(self.instruction.last_operand()));
        let mut olds = [0; _];
        for lane in lanes_of(self.executing) {
            let mut old = [0; 8];
            old[..bytes].copy_from_slice(self.locate(space, lane, addresses[lane], bytes));
            olds[lane] = u64::from_le_bytes(old);
            let new = match self.has(CompareAndSwap) {
                true => {
                    if olds[lane] == expected[lane] {
                        values[lane]
                    } else {
                        olds[lane]
                    }
                }
                false => self.combine(olds[lane], values[lane]),
            };
            overwrite(self.locate(space, lane, addresses[lane], bytes), &new.to_le_bytes()[..bytes]);
        }
        match operands[..at].last() {
            Some(to) if bytes == 8 => self.set64(to, olds),
            Some(to) => self.set(to, olds.map(|old| old as u32)),
            None => {}
        }
    }
}

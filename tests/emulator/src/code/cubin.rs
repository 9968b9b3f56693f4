//! Reads from a cubin, which is an ELF file, what a launch needs besides instructions.

use super::{Kernel, listing};
use crate::memory::Memory;
use anyhow::{Context, Result};
use object::elf::FileHeader64;
use object::read::elf::{ElfFile64, ElfSection64, FileHeader};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolIndex,
};
use std::collections::HashMap;

type File<'a> = ElfFile64<'a, LittleEndian>;
type Section<'a> = ElfSection64<'a, 'a, LittleEndian>;

// The codes of the attributes in `.nv.info` sections.
const MAX_THREADS: u8 = 0x05;
const PARAMETER_BANK: u8 = 0x0a;
const STACK_SIZE: u8 = 0x12;
const PARAMETER: u8 = 0x17;
const REGISTER_COUNT: u8 = 0x2f;
/// An attribute of this format is followed by words. Others have only their four bytes of header.
const WITH_WORDS: u8 = 4;

pub struct Module {
    pub kernels: Vec<Kernel>,
    /// The buffers that hold its global variables.
    pub globals: Vec<u64>,
}

/// A cubin comes with no length, but its tables of sections and segments are the last things in it.
pub fn cubin_length(header: &[u8; 64]) -> Result<usize> {
    let (header, order) = (FileHeader64::<LittleEndian>::parse(&header[..])?, LittleEndian);
    let end = |start: u64, count: u16, size: u16| start as usize + usize::from(count) * usize::from(size);
    let sections = end(header.e_shoff(order), header.e_shnum(order), header.e_shentsize(order));
    Ok(sections.max(end(header.e_phoff(order), header.e_phnum(order), header.e_phentsize(order))))
}

impl Module {
    pub fn load(cubin: &[u8], memory: &mut Memory) -> Result<Self> {
        let (file, mut kernels) = (File::parse(cubin)?, listing::kernels(cubin)?);
        let mut globals = HashMap::new();
        for section in file.sections() {
            if section.name()?.starts_with(".nv.global") && section.size() > 0 {
                let address = memory.allocate(section.size() as usize).context("no room for globals")?;
                memory.fill(address, section.size() as usize, 0);
                memory.write(address, section.data()?);
                globals.insert(section.index(), address);
            }
        }
        for kernel in &mut kernels {
            for section in file.sections() {
                read_section(&file, &section, &globals, kernel)?;
            }
        }
        Ok(Self { kernels, globals: globals.into_values().collect() })
    }
}

/// A section such as `.nv.constant0.NAME` belongs to that kernel, and one such as `.nv.constant4` to all.
fn read_section(
    file: &File,
    section: &Section,
    globals: &HashMap<SectionIndex, u64>,
    kernel: &mut Kernel,
) -> Result<()> {
    let Some(name) = section.name()?.strip_prefix(".nv.") else { return Ok(()) };
    let (kind, owner) = name.split_once('.').unwrap_or((name, &kernel.name));
    if owner != kernel.name {
        return Ok(());
    }
    if let Some(bank) = kind.strip_prefix("constant") {
        kernel.banks.insert(bank.parse()?, relocated(file, section, globals)?);
    } else if kind == "shared" {
        kernel.shared_bytes = section.size() as usize;
    } else if kind == "info" {
        read_attributes(file, section.data()?, kernel)?;
    }
    Ok(())
}

/// A constant bank, with the addresses of global variables filled in.
fn relocated(file: &File, section: &Section, globals: &HashMap<SectionIndex, u64>) -> Result<Vec<u8>> {
    let mut bank = section.data()?.to_vec();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let symbol = file.symbol_by_index(index)?;
        let start = symbol.section_index().and_then(|index| globals.get(&index));
        let address =
            start.with_context(|| format!("{symbol:?} is not a global variable"))? + symbol.address();
        bank[offset as usize..][..8]
            .copy_from_slice(&address.wrapping_add_signed(relocation.addend()).to_le_bytes());
    }
    Ok(bank)
}

fn read_attributes(file: &File, mut data: &[u8], kernel: &mut Kernel) -> Result<()> {
    let name = kernel.name.clone();
    let is_ours = |symbol: u32| {
        file.symbol_by_index(SymbolIndex(symbol as usize)).is_ok_and(|symbol| symbol.name() == Ok(&name))
    };
    while let [format, code, low, high, ref rest @ ..] = *data {
        let length = if format == WITH_WORDS { u16::from_le_bytes([low, high]).into() } else { 0 };
        let (body, rest) = rest.split_at_checked(length).context("an attribute is cut short")?;
        let words: Vec<_> = body.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        match (code, &words[..]) {
            (MAX_THREADS, &[threads, ..]) => kernel.max_threads = Some(threads),
            (PARAMETER_BANK, &[_, range]) => kernel.parameter_base = (range & 0xffff) as usize,
            (PARAMETER, &[_, place, size]) => {
                kernel
                    .parameters
                    .insert((place & 0xffff) as usize, ((place >> 16) as usize, (size >> 18) as usize));
            }
            (REGISTER_COUNT, &[symbol, count]) if is_ours(symbol) => kernel.registers = count,
            (STACK_SIZE, &[symbol, bytes]) if is_ours(symbol) && bytes != u32::MAX => {
                kernel.stack_bytes = bytes as usize;
            }
            _ => {}
        }
        data = rest;
    }
    Ok(())
}

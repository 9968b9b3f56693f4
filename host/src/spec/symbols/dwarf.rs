//! Files, lines and inlined functions, from a module's DWARF.
//!
//! The DWARF is the guest's. Its parts can refer to one another so that a small section takes hours
//! to read, or nest so that reading it overflows the stack. So every read is metered, and once an
//! allowance is spent the sections look as if they had ended.

use super::shorten;
use gimli::{EndianArcSlice, LittleEndian, Reader, ReaderOffsetId};
use gpuwasm_compiler::Program;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Bytes that may be read: for each byte of the sections, and besides that for each look-up.
const READS_PER_BYTE: usize = 8;
const READS_PER_LOOK_UP: usize = 64 << 10;
const MAX_STACK_BYTES: usize = 256 << 10;
/// The most functions that are shown as inlined at one place.
const MAX_INLINED: usize = 32;
/// An attribute can take no bytes in an entry, which no meter sees. So abbreviations must be short.
const MAX_ABBREVIATION_BYTES: usize = 256;

/// A place in the source.
#[derive(Default)]
pub(super) struct Line {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub(super) struct Dwarf {
    context: addr2line::Context<Metered>,
    meter: Arc<Meter>,
}

impl Dwarf {
    pub fn new(program: &Program) -> Option<Self> {
        program.debug_section(".debug_info")?;
        // Two zeroes end an abbreviation.
        let has_end = |bytes: &[u8]| bytes.windows(2).any(|pair| pair == [0, 0]);
        if !program.debug_section(".debug_abbrev")?.chunks_exact(MAX_ABBREVIATION_BYTES).all(has_end) {
            return None;
        }
        let meter = Arc::new(Meter::default());
        let load = |id: gimli::SectionId| {
            let bytes = program.debug_section(id.name()).unwrap_or_default();
            meter.allow(READS_PER_BYTE * bytes.len());
            gimli::Result::Ok(Metered(EndianArcSlice::new(bytes.into(), LittleEndian), meter.clone()))
        };
        let mut sections = gimli::Dwarf::load(load).ok()?;
        meter.allow(READS_PER_LOOK_UP);
        sections.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Some(Self { context: addr2line::Context::from_dwarf(sections).ok()?, meter })
    }

    /// What was inlined at an address, innermost first, and then the function that holds it.
    pub fn lines(&self, address: u64) -> Vec<Line> {
        self.meter.allow(READS_PER_LOOK_UP);
        let Ok(mut frames) = self.context.find_frames(address).skip_all_loads() else { return Vec::new() };
        let mut lines = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            lines.truncate(MAX_INLINED);
            lines.push(Line {
                function: name.map(Cow::into_owned),
                file: frame.location.as_ref().and_then(|location| location.file).map(shorten),
                line: frame.location.and_then(|location| location.line),
            });
        }
        lines
    }
}

#[derive(Debug, Default)]
struct Meter {
    bytes: AtomicUsize,
    /// Where the stack stood when bytes were last allowed.
    stack: AtomicUsize,
}

fn stack_address() -> usize {
    let marker = 0_u8;
    (&raw const marker).addr()
}

impl Meter {
    fn allow(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.stack.store(stack_address(), Relaxed);
    }

    fn spend(&self, bytes: usize) -> gimli::Result<()> {
        let is_shallow = self.stack.load(Relaxed).abs_diff(stack_address()) < MAX_STACK_BYTES;
        let left = self.bytes.load(Relaxed).checked_sub(bytes).filter(|_| is_shallow);
        self.bytes.store(left.unwrap_or(0), Relaxed);
        left.map(drop).ok_or(gimli::Error::UnexpectedEof(ReaderOffsetId(0)))
    }
}

#[derive(Clone, Debug)]
struct Metered(EndianArcSlice<LittleEndian>, Arc<Meter>);

impl Reader for Metered {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        Reader::len(&self.0)
    }

    fn empty(&mut self) {
        self.0.empty();
    }

    fn truncate(&mut self, length: usize) -> gimli::Result<()> {
        self.0.truncate(length)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.0.offset_from(&base.0)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        self.0.offset_id()
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        self.0.lookup_offset_id(id)
    }

    fn find(&self, byte: u8) -> gimli::Result<usize> {
        self.1.spend(1)?;
        let found = self.0.find(byte);
        // Many entries share each string, and searching is far cheaper than parsing.
        self.1.spend(*found.as_ref().unwrap_or(&self.len()) / 16).and(found)
    }

    fn skip(&mut self, length: usize) -> gimli::Result<()> {
        self.1.spend(1).and_then(|()| self.0.skip(length))
    }

    fn split(&mut self, length: usize) -> gimli::Result<Self> {
        Ok(Self(self.0.split(length)?, self.1.clone()))
    }

    fn to_slice(&self) -> gimli::Result<Cow<'_, [u8]>> {
        self.1.spend(self.len()).and_then(|()| self.0.to_slice())
    }

    fn to_string(&self) -> gimli::Result<Cow<'_, str>> {
        self.1.spend(self.len()).and_then(|()| Reader::to_string(&self.0))
    }

    fn to_string_lossy(&self) -> gimli::Result<Cow<'_, str>> {
        self.1.spend(self.len()).and_then(|()| self.0.to_string_lossy())
    }

    fn read_slice(&mut self, buffer: &mut [u8]) -> gimli::Result<()> {
        self.1.spend(buffer.len()).and_then(|()| self.0.read_slice(buffer))
    }
}

//! Lays out a module's read-only data: the records that `abi::Module` points to, and the initial
//! image of each space, with the active segments already applied.

use crate::Image;
use crate::limits::{self, MAX_TABLE_ELEMENTS};
use crate::module::{Mode, Module, Table};
use anyhow::{Result, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::abi::{self, BLOCK_BYTES, PAGE_BYTES, SHARED_TABLE, SLOT_BYTES};
use std::ops::Range;
use std::sync::Arc;

/// The most words in the boxes of a job's exceptions, times the number of tables that it writes.
const MAX_BOX_WORDS: u32 = 1 << 26;
const BLOCK: usize = BLOCK_BYTES as usize;

pub(crate) struct Data {
    pub image: Arc<Image>,
    /// Set if an active segment is out of bounds, so that no instance can be made.
    pub trap: Option<TrapCode>,
    /// By table, the words that hold its references. None do if any instruction changes it.
    pub fixed_tables: Vec<Range<usize>>,
}

/// `written` says for each table whether any instruction changes it.
pub(crate) fn lay_out(module: &Module, wasm: &[u8], entries: &[u32], written: &[bool]) -> Result<Data> {
    let globals = module.globals.iter().filter(|global| module.has_slots(global));
    let mut builder = Builder {
        words: vec![0; size_of::<abi::Module>() / 4],
        statics: globals.flat_map(|global| global.ty.split(global.initial)).collect(),
        most_bytes: limits::data_bytes(wasm.len()),
        zeroes: 0,
        trap: None,
    };
    builder.statics.extend((0..module.thrown_slots).map(|_| 0));
    let functions: Vec<_> = (entries.iter().zip(&module.function_types))
        .map(|(&entry, &ty)| abi::Function { entry, signature: module.canonical[ty as usize] })
        .collect();
    let has_boxes = module.thrown_slots > 0;
    let columns = written.iter().filter(|&&written| written).count() + usize::from(has_boxes);
    let (mut tables, private) = builder.tables(module, written, columns)?;
    let fixed = |table: &abi::Table| match table.column {
        SHARED_TABLE => table.at as usize..(table.at + table.maximum) as usize,
        _ => 0..0,
    };
    let fixed_tables = tables.iter().map(fixed).collect();
    if has_boxes {
        let (column, maximum) = (columns as u32 - 1, MAX_BOX_WORDS / columns as u32);
        tables.push(abi::Table { column, at: builder.static_slot(0), maximum });
        builder.statics.extend([0; abi::COLLECTOR_SLOTS as usize]);
    }
    let data: Vec<_> =
        module.data.iter().map(|(mode, range)| builder.segment(*mode, &wasm[range.clone()])).collect();
    let elements: Vec<_> =
        module.elements.iter().map(|(mode, items)| builder.segment(*mode, items)).collect();

    // A frame never starts at slot 0, since that `sp` means that there is none.
    builder.statics.push(0);
    let statics = std::mem::take(&mut builder.statics);
    let heap_bytes = u64::from(module.heap.map_or(0, |heap| heap.initial)) * u64::from(PAGE_BYTES);
    ensure!(
        heap_bytes < 1 << 32 || !module.translates_addresses(),
        "its memory starts at {} MiB, and the limit is just under 4 GiB",
        heap_bytes >> 20
    );
    let stack_bytes = statics.len() as u64 * u64::from(SLOT_BYTES);
    let table_bytes = private.len() as u64 * 4;
    let active = module.data.iter().filter_map(|(mode, range)| match mode {
        Mode::Active { offset, .. } => Some((*offset, &wasm[range.clone()])),
        _ => None,
    });
    let initial_bytes = [heap_bytes, stack_bytes, table_bytes];
    builder.zeroes = builder.reserve_block();
    let header = abi::Module {
        zeroes: builder.zeroes,
        image_blocks: initial_bytes.map(|bytes| bytes.div_ceil(BLOCK as u64) as u32),
        first_frame: statics.len() as u32,
        thrown: module.global_slots,
        thrown_slots: module.thrown_slots,
        boxes: module.tables.len() as u32,
        functions: builder.append(&functions),
        tables: builder.append(&tables),
        data_segments: builder.append(&data),
        element_segments: builder.append(&elements),
        columns: columns as u32,
        // These come last, since `Image::changed` replaces all that follows the first.
        images: [
            builder.image(heap_bytes, active)?,
            builder.image(stack_bytes, [(0, cast_slice(&statics))])?,
            builder.image(table_bytes, [(0, cast_slice(&private))])?,
        ],
    };
    builder.words[..size_of::<abi::Module>() / 4].copy_from_slice(cast_slice(&[header]));
    Ok(Data { fixed_tables, image: Image::new(builder.words, initial_bytes).into(), trap: builder.trap })
}

/// The data while it is laid out.
struct Builder {
    words: Vec<u32>,
    most_bytes: usize,
    /// The initial value of each static slot.
    statics: Vec<u64>,
    /// The offset of the one block of zeroes that all images share.
    zeroes: u32,
    trap: Option<TrapCode>,
}

impl Builder {
    /// Appends zeroes, and gives their offset.
    fn reserve(&mut self, bytes: usize) -> u32 {
        let at = self.words.len();
        self.words.resize(at + bytes.div_ceil(4), 0);
        at as u32
    }

    /// The same for a block of an image. A paged heap's map names it by how many blocks lie between it and the zeroes.
    fn reserve_block(&mut self) -> u32 {
        self.words.resize(self.words.len().next_multiple_of(BLOCK / 4), 0);
        self.reserve(BLOCK)
    }

    fn bytes_at(&mut self, at: u32) -> &mut [u8] {
        cast_slice_mut(&mut self.words[at as usize..])
    }

    fn append<T: Pod>(&mut self, items: &[T]) -> u32 {
        let bytes: &[u8] = cast_slice(items);
        let at = self.reserve(bytes.len());
        self.bytes_at(at)[..bytes.len()].copy_from_slice(bytes);
        at
    }

    fn static_slot(&mut self, initial: u32) -> u32 {
        self.statics.push(initial.into());
        self.statics.len() as u32 - 1
    }

    fn segment<T: Pod>(&mut self, mode: Mode, content: &[T]) -> abi::Segment {
        if mode != Mode::Passive {
            return abi::Segment::default();
        }
        let length = content.len() as u32;
        abi::Segment { at: self.append(content), length, dropped: self.static_slot(0) }
    }

    /// The tables' records, and the initial content of the space that holds the written ones.
    fn tables(
        &mut self,
        module: &Module,
        written: &[bool],
        columns: usize,
    ) -> Result<(Vec<abi::Table>, Vec<u32>)> {
        let most = MAX_TABLE_ELEMENTS / module.tables.len().max(1) as u32;
        ensure!(
            module.tables.iter().all(|table| table.limits.initial <= most),
            "a table starts above the limit of {most} elements"
        );
        let mut contents: Vec<_> =
            module.tables.iter().map(|table| vec![table.filler; table.limits.initial as usize]).collect();
        for (mode, items) in &module.elements {
            if let Mode::Active { target, offset } = *mode {
                let rest = contents[target as usize].get_mut(offset as usize..);
                match rest.and_then(|rest| rest.get_mut(..items.len())) {
                    Some(range) => range.copy_from_slice(items),
                    None => self.trap = Some(TrapCode::TableBounds),
                }
            }
        }
        let (mut records, mut private, mut column) = (Vec::new(), Vec::new(), 0);
        for ((Table { limits, .. }, content), &written) in module.tables.iter().zip(&contents).zip(written) {
            if !written {
                let at = self.append(content);
                records.push(abi::Table { column: SHARED_TABLE, at, maximum: limits.initial });
                continue;
            }
            private.resize(private.len().max(content.len() * columns), 0);
            for (index, &reference) in content.iter().enumerate() {
                private[index * columns + column] = reference;
            }
            records.push(abi::Table {
                column: column as u32,
                at: self.static_slot(limits.initial),
                maximum: limits.maximum.unwrap_or(most).min(most),
            });
            column += 1;
        }
        Ok((records, private))
    }

    /// Appends the image of a space that is zero but for `pieces`. Untouched blocks take no room.
    fn image<'a>(&mut self, bytes: u64, pieces: impl IntoIterator<Item = (u32, &'a [u8])>) -> Result<u32> {
        let blocks = self.reserve(bytes.div_ceil(BLOCK as u64) as usize * 4);
        self.words[blocks as usize..].fill(self.zeroes);
        for (offset, mut content) in pieces {
            if u64::from(offset) + content.len() as u64 > bytes {
                self.trap.get_or_insert(TrapCode::MemoryBounds);
                break;
            }
            let mut address = offset as usize;
            while !content.is_empty() {
                let (entry, within) = (blocks as usize + address / BLOCK, address % BLOCK);
                if self.words[entry] == self.zeroes {
                    self.words[entry] = self.reserve_block();
                    ensure!(
                        4 * self.words.len() <= self.most_bytes,
                        "the module's data exceeds the limit of {} MiB for a module of its size",
                        self.most_bytes >> 20
                    );
                }
                let (head, rest) = content.split_at(content.len().min(BLOCK - within));
                self.bytes_at(self.words[entry])[within..][..head.len()].copy_from_slice(head);
                (address, content) = (address + head.len(), rest);
            }
        }
        Ok(blocks)
    }
}

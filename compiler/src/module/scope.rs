//! The indices of one instance of a core module, of which a component has several.

use std::collections::HashMap;
use std::ops::Range;
use wasmparser::{BlockType, Catch, MemArg, MemArgTarget, Operator};

/// What each of an instance's indices stands for in the whole [`super::Module`].
#[derive(Default)]
pub(crate) struct Scope {
    pub functions: Vec<u32>,
    pub globals: Vec<u32>,
    pub tables: Vec<u32>,
    pub memories: Vec<u32>,
    pub tags: Vec<u32>,
    /// Types and segments are never imported, so theirs are consecutive.
    pub first_type: u32,
    pub first_data: u32,
    pub first_element: u32,
    /// Where the contents of the name section and of DWARF's sections lie, by their names.
    pub debug_sections: HashMap<String, Range<usize>>,
    /// Where the content of the code section lies.
    pub code: Range<u64>,
}

impl Scope {
    /// Replaces the indices in an operator, but for those of labels and locals.
    pub fn translate(&self, operator: &mut Operator) {
        use Operator as O;
        let map = |indices: &[u32], index: &mut u32| *index = indices[*index as usize];
        let map_block = |ty: &mut BlockType| {
            if let BlockType::FuncType(index) = ty {
                *index += self.first_type;
            }
        };
        if let Some((MemArg { target: MemArgTarget::Memory(memory), .. }, _)) = memarg_of(operator) {
            return map(&self.memories, memory);
        }
        match operator {
            O::Call { function_index } | O::ReturnCall { function_index } | O::RefFunc { function_index } => {
                map(&self.functions, function_index)
            }
            O::CallIndirect { type_index, table_index }
            | O::ReturnCallIndirect { type_index, table_index } => {
                *type_index += self.first_type;
                map(&self.tables, table_index);
            }
            O::CallRef { type_index } | O::ReturnCallRef { type_index } => *type_index += self.first_type,
            O::GlobalGet { global_index } | O::GlobalSet { global_index } => map(&self.globals, global_index),
            O::Block { blockty } | O::Loop { blockty } | O::If { blockty } => map_block(blockty),
            O::TryTable { try_table } => {
                map_block(&mut try_table.ty);
                for catch in &mut try_table.catches {
                    if let Catch::One { tag, .. } | Catch::OneRef { tag, .. } = catch {
                        map(&self.tags, tag);
                    }
                }
            }
            O::Throw { tag_index } => map(&self.tags, tag_index),
            O::MemorySize { mem } | O::MemoryGrow { mem } | O::MemoryFill { mem } => map(&self.memories, mem),
            O::MemoryCopy { dst_mem, src_mem } => {
                map(&self.memories, dst_mem);
                map(&self.memories, src_mem);
            }
            O::MemoryInit { data_index, mem } => {
                *data_index += self.first_data;
                map(&self.memories, mem);
            }
            O::DataDrop { data_index } => *data_index += self.first_data,
            O::TableGet { table }
            | O::TableSet { table }
            | O::TableSize { table }
            | O::TableGrow { table }
            | O::TableFill { table } => map(&self.tables, table),
            O::TableCopy { dst_table, src_table } => {
                map(&self.tables, dst_table);
                map(&self.tables, src_table);
            }
            O::TableInit { elem_index, table } => {
                *elem_index += self.first_element;
                map(&self.tables, table);
            }
            O::ElemDrop { elem_index } => *elem_index += self.first_element,
            _ => {}
        }
    }
}

macro_rules! define_scalar_memarg_of {
    (
        numeric { $($numeric:tt)* }
        memory { $($access:ident: $direction:ident($bytes:literal) $value:ident,)* }
    ) => {
        fn scalar_memarg_of<'a>(operator: &'a mut Operator) -> Option<(&'a mut MemArg, bool)> {
            use gpuwasm_cl::Class::{self, *};
            match operator {
                $(Operator::$access { memarg } => Some((memarg, matches!($direction($bytes), Class::Store(_)))),)*
                _ => None,
            }
        }
    };
}
gpuwasm_cl::with_operators!(define_scalar_memarg_of);

/// That of a load or a store, and whether a value lies on the stack above the address.
pub(crate) fn memarg_of<'a>(operator: &'a mut Operator) -> Option<(&'a mut MemArg, bool)> {
    use Operator as O;
    match operator {
        O::V128Load { memarg }
        | O::V128Load32Zero { memarg }
        | O::V128Load64Zero { memarg }
        | O::V128Load8x8S { memarg }
        | O::V128Load8x8U { memarg }
        | O::V128Load16x4S { memarg }
        | O::V128Load16x4U { memarg }
        | O::V128Load32x2S { memarg }
        | O::V128Load32x2U { memarg }
        | O::V128Load8Splat { memarg }
        | O::V128Load16Splat { memarg }
        | O::V128Load32Splat { memarg }
        | O::V128Load64Splat { memarg } => Some((memarg, false)),
        O::V128Store { memarg }
        | O::V128Load8Lane { memarg, .. }
        | O::V128Load16Lane { memarg, .. }
        | O::V128Load32Lane { memarg, .. }
        | O::V128Load64Lane { memarg, .. }
        | O::V128Store8Lane { memarg, .. }
        | O::V128Store16Lane { memarg, .. }
        | O::V128Store32Lane { memarg, .. }
        | O::V128Store64Lane { memarg, .. } => Some((memarg, true)),
        scalar => scalar_memarg_of(scalar),
    }
}

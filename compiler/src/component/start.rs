//! The start function of a fused component, which does what its instances do as they are made, in their order.

use crate::module::{Body, Mode, Module, function_body};
use wasmparser::Operator::{self, *};

#[derive(Default)]
pub(super) struct Start {
    code: Vec<Operator<'static>>,
    /// Whether it calls anything that could see or change a memory or a table.
    has_effects: bool,
}

/// How much a module holds before an instance is added.
pub(super) struct Before {
    elements: usize,
    data: usize,
    tables: usize,
    memories: usize,
}

impl Before {
    pub fn of(module: &Module) -> Self {
        let Module { elements, data, tables, memories, .. } = module;
        Self { elements: elements.len(), data: data.len(), tables: tables.len(), memories: memories.len() }
    }
}

impl Start {
    /// Active segments are applied when a module is loaded. That is too early for one that goes into another instance's
    /// table or memory after a start function could have used it, so such a segment is applied here.
    pub fn add_instance(&mut self, module: &mut Module, bytes: &[u8], before: &Before, start: Option<u32>) {
        for index in (before.elements..module.elements.len()).filter(|_| self.has_effects) {
            let (mode, items) = &mut module.elements[index];
            if let Mode::Active { target: table, offset } = *mode
                && (table as usize) < before.tables
            {
                let (elem_index, is_64) = (index as u32, module.tables[table as usize].limits.is_64);
                self.code.extend(operands(offset, is_64, items.len()));
                self.code.extend([TableInit { elem_index, table }, ElemDrop { elem_index }]);
                *mode = Mode::Passive;
            }
        }
        for index in (before.data..module.data.len()).filter(|_| self.has_effects) {
            let (mode, content) = &mut module.data[index];
            if let Mode::Active { target: mem, offset } = *mode
                && (mem as usize) < before.memories
            {
                let (data_index, is_64) = (index as u32, module.memories[mem as usize].limits.is_64);
                self.code.extend(operands(offset, is_64, content.len()));
                self.code.extend([MemoryInit { data_index, mem }, DataDrop { data_index }]);
                *mode = Mode::Passive;
            }
        }
        if let Some(function_index) = start {
            self.code.push(Call { function_index });
            self.has_effects |= !only_sets_globals(&module.bodies[function_index as usize], bytes);
        }
    }

    pub fn finish(self, module: &mut Module) {
        if !self.code.is_empty() {
            let ty = module.add_type(&[], &[]);
            module.start = Some(module.add_function("instantiate", ty, Body::Generated(self.code)));
        }
    }
}

fn operands(offset: u32, is_64: bool, length: usize) -> [Operator<'static>; 3] {
    let offset = if is_64 { I64Const { value: offset.into() } } else { I32Const { value: offset as i32 } };
    [offset, I32Const { value: 0 }, I32Const { value: length as i32 }]
}

/// The start function of a shared library is such a one.
fn only_sets_globals(body: &Body, bytes: &[u8]) -> bool {
    let Body::Code(range, _) = body else { return false };
    let is_harmless = |operator| {
        matches!(operator, Ok(GlobalGet { .. } | GlobalSet { .. } | I32Const { .. } | I32Add | End))
    };
    function_body(bytes, range.clone())
        .get_operators_reader()
        .is_ok_and(|code| code.into_iter().all(is_harmless))
}

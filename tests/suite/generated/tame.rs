//! Masks the addresses, indices and lengths of random code, so that most are in bounds, and loads
//! and stores meet in a *window* of memory that starts with random content. Many of its loops
//! and recursions would never end, so they get a budget.

use super::merge::{REF_NULL, type_code};
use wasm_encoder::{BlockType, InstructionSink};
use wasmparser::{Operator as Op, TableType, ValType};

/// An access's offset is cut to less than this, and then moved into the window.
pub const OFFSETS: u32 = 48;
/// Calls and rounds of loops, in one call from outside.
pub const BUDGET: i32 = 20;

pub fn content(seed: u64) -> [u8; 296] {
    let mut bytes = [0; _];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[derive(Clone, Copy)]
enum Operand {
    Masked(i32),
    Kept(ValType),
}

/// For one function.
pub struct Tamer<'a> {
    pub window: u32,
    /// The global that holds it.
    pub budget: u32,
    pub results: &'a [ValType],
    pub tables: &'a [TableType],
    pub first_free: u32,
    pub added_locals: Vec<ValType>,
}

impl Tamer<'_> {
    /// Writes the start of the function or of a loop, which returns zeroes once the budget is spent.
    pub fn spend(&self, out: &mut Vec<u8>) {
        let mut code = InstructionSink::new(out);
        code.global_get(self.budget).i32_const(1).i32_sub().global_set(self.budget);
        code.global_get(self.budget).i32_const(0).i32_lt_s().if_(BlockType::Empty);
        for &ty in self.results {
            let mut code = InstructionSink::new(out);
            match ty {
                ValType::I32 => _ = code.i32_const(0),
                ValType::I64 => _ = code.i64_const(0),
                ValType::F32 => _ = code.f32_const(0.0.into()),
                ValType::F64 => _ = code.f64_const(0.0.into()),
                ValType::V128 => _ = code.v128_const(0),
                ValType::Ref(_) => out.extend([REF_NULL, type_code(ty)]),
            }
        }
        InstructionSink::new(out).return_().end();
    }

    /// Writes what must come before an instruction. Gives the window if it is a load or a store.
    pub fn mask_operands(&mut self, op: &Op, opcode: (u8, Option<u32>), out: &mut Vec<u8>) -> Option<u32> {
        use Operand::*;
        let element = |table: &u32| Kept(self.tables[*table as usize].element_type.into());
        let access = match opcode {
            (0x28..=0x35, _) | (0xfd, Some(0..=10 | 92 | 93)) => Some(None),
            (0x36 | 0x3a | 0x3b, _) => Some(Some(ValType::I32)),
            (0x37 | 0x3c..=0x3e, _) => Some(Some(ValType::I64)),
            (0x38, _) => Some(Some(ValType::F32)),
            (0x39, _) => Some(Some(ValType::F64)),
            (0xfd, Some(11 | 84..=91)) => Some(Some(ValType::V128)),
            _ => None,
        };
        let operands = match (op, access) {
            (_, Some(value)) => [Masked(255)].into_iter().chain(value.map(Kept)).collect(),
            (Op::MemoryCopy { .. } | Op::MemoryFill { .. }, _) => {
                vec![Masked(255), Masked(255), Masked(0x207f)]
            }
            (Op::MemoryInit { .. } | Op::TableInit { .. } | Op::TableCopy { .. }, _) => vec![Masked(1); 3],
            (Op::MemoryGrow { .. } | Op::TableGrow { .. } | Op::TableGet { .. }, _) => vec![Masked(1)],
            (Op::CallIndirect { .. } | Op::ReturnCallIndirect { .. }, _) => vec![Masked(3)],
            (Op::TableSet { table }, _) => vec![Masked(3), element(table)],
            (Op::TableFill { table }, _) => vec![Masked(1), element(table), Masked(3)],
            _ => return None,
        };
        let (mut code, first) = (InstructionSink::new(out), self.first_free + self.added_locals.len() as u32);
        for (depth, &operand) in operands.iter().rev().enumerate() {
            let ty = match operand {
                Kept(ty) => ty,
                Masked(mask) => {
                    code.i32_const(mask).i32_and();
                    ValType::I32
                }
            };
            if depth + 1 < operands.len() {
                code.local_set(first + depth as u32);
                self.added_locals.push(ty);
            }
        }
        (0..operands.len() as u32 - 1).rev().for_each(|depth| _ = code.local_get(first + depth));
        access.map(|_| self.window)
    }
}

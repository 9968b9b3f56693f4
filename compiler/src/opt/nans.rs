//! Finds the floats whose bits may be seen. Only a NaN in one of those must be made canonical.

use super::Options;
use super::ssa::{Function, Inst, Kind};
use gpuwasm_cl::{Class, Op};

pub(super) fn run(function: &mut Function, _: Options) {
    let shown =
        function.body.iter().filter(|inst| shows_bits(inst)).flat_map(|inst| inst.args.iter().copied());
    let seen = function.with_sources(&function.body, shown, passes_bits_on);
    for inst in &mut function.body {
        if let Kind::Operator { is_seen, .. } = &mut inst.kind {
            *is_seen &= seen.contains(&inst.results[0]);
        }
    }
}

/// Whether its operands' bits are seen only if its result's are.
fn passes_bits_on(inst: &Inst) -> bool {
    matches!(inst.kind, Kind::Select)
        || matches!(inst.op(), Some(Op::F32Abs | Op::F64Abs | Op::F32Neg | Op::F64Neg))
}

fn shows_bits(inst: &Inst) -> bool {
    !passes_bits_on(inst) && inst.op().is_none_or(|op| op.class() == Class::Bitwise)
}

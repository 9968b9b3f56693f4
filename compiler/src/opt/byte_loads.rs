//! Loads neighbouring bytes of a window or view as one word.
//!
//! Where words are interleaved, each byte whose place in its word is unknown needs an address of its own.

use super::ssa::{Access, Function, Inst, Kind, Operand, Sequence, Ty, Value};
use super::{Lanes, Options};
use gpuwasm_cl::Op;
use std::collections::BTreeMap;

/// A word at an unknown place costs about as much as two such bytes.
const MIN_BYTES: usize = 3;

/// By window: the offset and the position of each load.
type Loads = BTreeMap<Value, Vec<(u64, usize)>>;

pub(super) fn run(function: &mut Function, options: Options) {
    if options.lanes != Lanes::InWarps {
        return;
    }
    let (mut loads, mut additions) = (Loads::new(), Vec::new());
    for position in 0..function.body.len() {
        let inst = &function.body[position];
        if let Kind::Load(Access { op: Op::I32Load8U | Op::I32Load8S, residue: None, offset, .. }) = inst.kind
            && let Operand::Value(base) = inst.args[0]
        {
            loads.entry(base).or_default().push((offset, position));
        } else if inst.is_store() || inst.ends_straight_code() || !inst.falls_through() {
            std::mem::take(&mut loads)
                .into_iter()
                .for_each(|(base, loads)| merge(function, base, loads, &mut additions));
        }
    }
    function.insert(additions);
}

fn merge(
    function: &mut Function,
    base: Value,
    mut loads: Vec<(u64, usize)>,
    additions: &mut Vec<(usize, Inst)>,
) {
    loads.sort_unstable();
    // A word lies between bytes that are loaded anyway, so it is in bounds, and in their page.
    let [(first, _), .., (last, _)] = loads[..] else { return };
    if function.ty(base) == Ty::I32 || last - first < 3 {
        return;
    }
    let mut rest = &loads[..];
    while let [(lowest, _), ..] = *rest {
        let offset = lowest.min(last - 3);
        let near = &rest[..rest.partition_point(|&(at, _)| at < offset + 4)];
        if near.len() < MIN_BYTES {
            rest = &rest[1..];
            continue;
        }
        let first = near.iter().map(|&(_, position)| position).min().expect("there are several");
        let pc = function.body[first].pc;
        let mut code = Sequence::new(function, pc);
        let access = Access {
            op: Op::I32Load,
            offset,
            is_checked: false,
            marks: false,
            is_hinted: false,
            is_rare: false,
            residue: None,
        };
        code.push(Kind::Load(access), &[base.into()]);
        let word = code.result(Ty::I32).into();
        for &(at, position) in near {
            let shifted = code.op(Op::I32ShrU, &[word, Operand::i32(8 * (at - offset) as u32)]);
            let load = &mut code.function.body[position];
            let (op, args) = match load.access().map(|access| access.op) {
                Some(Op::I32Load8S) => (Op::I32Extend8S, vec![shifted]),
                _ => (Op::I32And, vec![shifted, Operand::i32(0xff)]),
            };
            *load =
                Inst::new(Kind::Operator { op, is_seen: false }, load.pc, args).with_result(load.results[0]);
        }
        additions.extend(code.insts.into_iter().map(|inst| (first, inst)));
        rest = &rest[near.len()..];
    }
}

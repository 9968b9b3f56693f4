//! Looks a page up once for many accesses in straight code, as `rounds` does for a loop.
//!
//! The code is kept twice. The *general* copy looks up each access. It runs where bytes lie across two pages, or in one
//! that the lane has yet to claim.
//!
//! ```text
//! block done { block general { look-ups; code through views; jump done } code as it was; jump done }
//! ```

use super::cursors::{self, Cursor, Foreseen};
use super::linear::Sums;
use super::ssa::{Edge, FrameState, Function, Inst, Kind, Operand, Sequence, Ty, Value};
use super::{Lanes, Options, Stores};
use std::collections::{HashMap, HashSet};

/// The words that earn a cursor its look-up.
const MIN_WORDS: usize = 4;
/// In instructions.
const MAX_LENGTH: usize = 256;

pub(super) fn run(function: &mut Function, options: Options) {
    if options.lanes != Lanes::InWarps || options.stores != Stores::Paged {
        return;
    }
    let (old, last_uses) = (function.body.clone(), last_uses(function));
    let (mut body, mut sums, mut position) = (Vec::new(), Sums::default(), 0);
    while let Some(inst) = old.get(position) {
        let rest = &old[position..];
        let straight = &rest[..rest.iter().take(MAX_LENGTH).take_while(|inst| can_be_copied(inst)).count()];
        let cursors =
            if is_candidate(function, inst) { choose(function, straight, &mut sums) } else { Vec::new() };
        let members = cursors.iter().flat_map(|cursor| &cursor.cluster.members);
        let Some(last) = members.map(|member| member.position).max() else {
            // A lane that comes back has only what is live there, so no sum may reach back past it.
            if inst.ends_straight_code() {
                sums = Sums::default()
            } else {
                sums.apply(inst)
            }
            body.push(inst.clone());
            position += 1;
            continue;
        };
        position += last + 1;
        let is_used_later = |value: &Value| last_uses.get(value).is_some_and(|&last| last >= position);
        body.extend(in_two_versions(function, &straight[..=last], &cursors, is_used_later));
        // What the code has worked out is no longer at hand, unless it is used later.
        sums = Sums::default();
    }
    function.body = body;
}

fn can_be_copied(inst: &Inst) -> bool {
    inst.edges.is_empty() && inst.falls_through() && !inst.ends_straight_code() && inst.opened().is_none()
}

fn is_candidate(function: &Function, inst: &Inst) -> bool {
    inst.access().is_some_and(|access| !access.is_rare && (access.is_aligned() || !inst.is_store()))
        && function.ty(inst.args[0]) == Ty::I32
}

/// The cursors of `code` that pay, if the access at its start is in one.
fn choose(function: &Function, code: &[Inst], sums: &mut Sums) -> Vec<Cursor> {
    code.iter().for_each(|inst| sums.apply(inst));
    let defined: HashSet<_> = code.iter().flat_map(|inst| &inst.results).collect();
    let paying = |code: &[Inst]| {
        let accesses = code.iter().enumerate().filter(|(_, inst)| is_candidate(function, inst));
        let foreseen = |(position, inst): (usize, &Inst)| Foreseen {
            position,
            address: sums.of(inst.args[0]),
            stride: 0,
            is_conditional: false,
        };
        let mut cursors = cursors::gather(code, accesses.map(foreseen), true);
        cursors.retain(|cursor| words(cursor) >= MIN_WORDS);
        cursors
    };
    // A cursor whose address is worked out on the way starts the next piece of code.
    let first_of = |cursor: &Cursor| cursor.cluster.members[0].position;
    let late = paying(code)
        .into_iter()
        .filter(|cursor| cursor.start().terms.keys().any(|value| defined.contains(value)));
    let cursors = paying(&code[..late.map(|cursor| first_of(&cursor)).min().unwrap_or(code.len())]);
    if cursors.iter().any(|cursor| first_of(cursor) == 0) { cursors } else { Vec::new() }
}

fn words(cursor: &Cursor) -> usize {
    cursor.cluster.members.iter().map(|member| if member.access.op.access_bytes() < 8 { 1 } else { 2 }).sum()
}

/// The values that `original` defines for later use become the parameters of the block around both.
fn in_two_versions(
    function: &mut Function,
    original: &[Inst],
    cursors: &[Cursor],
    is_used_later: impl Fn(&Value) -> bool,
) -> Vec<Inst> {
    let results = |code: &[Inst]| code.iter().flat_map(|inst| inst.results.clone()).collect::<Vec<_>>();
    let (defined, [mut fast, general]) = (results(original), [(); 2].map(|()| function.copy_of(original)));
    let mut code = Sequence::new(function, original[0].pc);
    let done = code.open_block(defined.iter().copied().filter(&is_used_later).collect());
    let finish = |code: &mut Sequence, version: Vec<Inst>| {
        let passed = defined
            .iter()
            .zip(results(&version))
            .filter(|(old, _)| is_used_later(old))
            .map(|(_, new)| new.into())
            .collect();
        code.insts.extend(version);
        code.push_edge(Kind::Jump, &[], Edge::new(done, passed, 0));
    };
    let otherwise = code.open_block(Vec::new());
    let starts: Vec<_> = cursors.iter().map(|cursor| cursor.start().evaluate(&mut code)).collect();
    let fits = cursors::fit_in_pages(&mut code, cursors, &starts, Operand::i32(1));
    let views = cursors::look_up_pages(&mut code, cursors, &starts, fits, otherwise);
    cursors.iter().zip(views).for_each(|(cursor, view)| cursor.redirect(code.function, &mut fast, view));
    finish(&mut code, fast);
    code.push(Kind::End(otherwise), &[]);
    finish(&mut code, general);
    code.push(Kind::End(done), &[]);
    code.insts
}

/// The position of each value's last use. A use in a label's state counts where the label is.
fn last_uses(function: &Function) -> HashMap<Value, usize> {
    let uses = function.body.iter().enumerate().flat_map(|(position, inst)| {
        let at_label = function.label_state(inst).into_iter().flat_map(FrameState::operands);
        inst.uses().chain(at_label).filter_map(move |operand| Some((operand.value()?, position)))
    });
    uses.collect()
}

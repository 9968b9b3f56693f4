//! Finds the innermost loops whose iterations can be counted ahead, and runs them in *rounds* of many iterations.
//!
//! A round starts with one guard, for all that its iterations will reach through addresses that advance by constants.
//! It also marks what they will write. The iterations then need no checks, no marks and no pauses. So a GPU's compiler
//! can unroll them and start their loads together, which matters more than the instructions that are spared.

mod count;
mod iteration;

use super::bounds::MAX_SPECULATIVE_BYTES;
use super::linear::{Linear, Values};
use super::{Hot, Stores};
use crate::ir::{Kind, Label};
use count::Count;
use gpuwasm_cl::abi::BLOCK_BYTES;
use iteration::Iteration;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// The most iterations in a round, and the most instructions.
const MAX_ITERATIONS: u32 = 256;
const MAX_ROUND: usize = 8192;
/// Marks are made ahead only if that leaves a round this many iterations, or all that it would have had.
const MIN_MARKED_ITERATIONS: u32 = 16;
const MAX_BODY: usize = MAX_ROUND / 4;
/// Each takes two registers.
const MAX_CURSORS: usize = 12;
/// How far ahead of a loop its first values are looked for.
const MAX_LEAD_IN: usize = 64;

/// The bytes that some accesses of an iteration lie in, which move by `stride` in each iteration.
pub(crate) struct Cursor {
    /// In terms of the variables at the header.
    pub start: Linear,
    pub bytes: u64,
    pub stride: i32,
    /// `start` modulo 4, if the guard tests that.
    pub residue: Option<u8>,
    /// The part that is marked when the round starts.
    pub marked: Option<Range<u64>>,
}

pub(crate) enum Rounds {
    /// One, of at most this many iterations. The loop has no pause and no resume point.
    One(u32),
    /// Each has at most `max_iterations`. In all but the last, the loop's test lets it go on.
    Many { count: Count, max_iterations: u32 },
}

pub(crate) struct CountedLoop {
    pub rounds: Rounds,
    pub cursors: Vec<Cursor>,
}

#[derive(Default)]
pub(crate) struct CountedLoops {
    pub loops: HashMap<Label, CountedLoop>,
    /// For an access's position: its loop, its cursor, and its distance from that.
    pub covered: HashMap<usize, (Label, usize, u64)>,
    /// The positions of the tests of the loops that have many rounds.
    pub tests: HashSet<usize>,
}

/// Accesses whose addresses differ by constants, while they are gathered. Distances are from the first one's address.
struct Gathered {
    anchor: Linear,
    stride: i32,
    reach: Range<i64>,
    written: Option<Range<i64>>,
    /// Where a word starts, by the guest's hint.
    word: Option<i64>,
    accesses: Vec<(usize, i64)>,
}

impl CountedLoops {
    pub fn new(function: &Hot) -> Self {
        let mut found = Self::default();
        for (position, inst) in function.ir.body.iter().enumerate() {
            if let Kind::Loop(label) = inst.kind
                && let Some(size) = small_size(function, label)
                && let Some(iteration) = Iteration::new(&function.ir, label)
                && let Some((test, count)) = iteration.counting_test()
            {
                let max_iterations = MAX_ITERATIONS.min((MAX_ROUND / size) as u32);
                let last = count
                    .last_iteration(&values_on_entry(function, position))
                    .filter(|&last| last <= max_iterations);
                found.tests.extend(last.is_none().then_some(test));
                found.add(
                    function,
                    (label, &iteration),
                    last.map_or(Rounds::Many { count, max_iterations }, Rounds::One),
                );
            }
        }
        found
    }

    /// Whether a lane can pause at a loop's header, and come back there.
    pub fn has_pause(&self, label: Label) -> bool {
        !matches!(self.loops.get(&label), Some(CountedLoop { rounds: Rounds::One(_), .. }))
    }

    fn add(&mut self, function: &Hot, (label, iteration): (Label, &Iteration), mut rounds: Rounds) {
        let mut cursors = Vec::new();
        for Gathered { anchor, stride, reach, written, word, accesses } in gather(function, iteration) {
            let distance = |at: i64| (at - reach.start) as u64;
            let mut marked = None;
            if let (Some(written), Stores::Marked) = (written, function.stores)
                && rounds.fit_in_block(written.end - written.start, stride)
            {
                marked = Some(distance(written.start)..distance(written.end));
            }
            let residue =
                word.filter(|_| stride % 4 == 0).map(|word| (reach.start - word).rem_euclid(4) as u8);
            let places =
                accesses.iter().map(|&(position, at)| (position, (label, cursors.len(), distance(at))));
            self.covered.extend(places);
            let start = anchor.plus_multiple(&Linear::constant(reach.start as u32), 1);
            cursors.push(Cursor { start, bytes: distance(reach.end), stride, residue, marked });
        }
        self.loops.insert(label, CountedLoop { rounds, cursors });
    }
}

impl Rounds {
    /// Shortens them until what a cursor writes in one is no longer than a block, so that two marks cover it.
    /// Says whether that can be done.
    fn fit_in_block(&mut self, bytes: i64, stride: i32) -> bool {
        let Ok(room) = u32::try_from(i64::from(BLOCK_BYTES) - bytes) else { return false };
        let fitting = room.checked_div(stride.unsigned_abs()).map_or(u32::MAX, |steps| steps + 1);
        match self {
            Self::One(iterations) => *iterations <= fitting,
            Self::Many { max_iterations, .. } if fitting < MIN_MARKED_ITERATIONS.min(*max_iterations) => {
                false
            }
            Self::Many { max_iterations, .. } => {
                *max_iterations = fitting.min(*max_iterations);
                true
            }
        }
    }
}

/// A loop's instructions, of the IR or of bytecode, unless they are too many.
fn small_size(function: &Hot, label: Label) -> Option<usize> {
    let info = function.ir.labels[label.index()];
    let bytecode = (function.pcs[info.end] - function.pcs[info.position]) as usize;
    Some(bytecode.max(info.end - info.position)).filter(|&size| size <= MAX_BODY)
}

/// What the straight code ahead of a loop leaves in the variables. No lane enters compiled code within that.
fn values_on_entry(function: &Hot, header: usize) -> Values {
    let ahead = &function.ir.body[header.saturating_sub(MAX_LEAD_IN)..header];
    let may_be_entered = |kind: &Kind| matches!(kind, Kind::Loop(_) | Kind::End(_) | Kind::Call(_));
    let mut values = Values::default();
    let straight = ahead.rsplit(|inst| may_be_entered(&inst.kind)).next().unwrap_or_default();
    straight.iter().for_each(|inst| values.apply(&inst.kind));
    values
}

fn gather(function: &Hot, iteration: &Iteration) -> Vec<Gathered> {
    let mut all: Vec<Gathered> = Vec::new();
    for access in iteration.accesses.iter().filter(|access| !access.address.terms.is_empty()) {
        let inst = &function.ir.body[access.position];
        let (op, offset, is_store) = match inst.kind {
            Kind::Load { op, offset, .. } => (op, offset, false),
            // A paged store has a guard of its own.
            Kind::Store { op, offset, .. } if function.stores != Stores::Paged => (op, offset, true),
            _ => continue,
        };
        let Some(stride) = iteration.stride(&access.address) else { continue };
        let is_related = |gathered: &Gathered| gathered.anchor.terms == access.address.terms;
        if !access.is_conditional && all.len() < MAX_CURSORS && !all.iter().any(is_related) {
            let anchor = access.address.clone();
            all.push(Gathered {
                anchor,
                stride,
                reach: 0..0,
                written: None,
                word: None,
                accesses: Vec::new(),
            });
        }
        let Some(gathered) = all.iter_mut().find(|gathered| is_related(gathered)) else { continue };
        // The address is covered even without its offset, so that it is known not to wrap.
        let address = i64::from(access.address.constant.wrapping_sub(gathered.anchor.constant) as i32);
        let bytes = address + i64::from(offset)..address + i64::from(offset) + i64::from(op.access_bytes());
        let reach = union(&gathered.reach, &(address..bytes.end));
        let growth = (reach.end - reach.start) - (gathered.reach.end - gathered.reach.start);
        if access.is_conditional && growth > MAX_SPECULATIVE_BYTES {
            continue;
        }
        gathered.reach = reach;
        gathered.accesses.push((access.position, bytes.start));
        gathered.word =
            gathered.word.or((inst.is_word_aligned && !access.is_conditional).then_some(bytes.start));
        if is_store {
            gathered.written = Some(union(gathered.written.as_ref().unwrap_or(&bytes), &bytes));
        }
    }
    all
}

fn union(a: &Range<i64>, b: &Range<i64>) -> Range<i64> {
    a.start.min(b.start)..a.end.max(b.end)
}

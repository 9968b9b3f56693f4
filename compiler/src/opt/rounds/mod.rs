//! Finds the innermost loops whose iterations can be counted ahead, and runs them in *rounds* of many iterations.
//!
//! A round starts with one guard, for all that its iterations will reach through addresses that advance by constants.
//! It also marks what they will write. The iterations then need no checks, no marks and no pauses. So a GPU's compiler
//! can unroll them and start their loads together, which matters more than the instructions that are spared.
//!
//! In a paged heap a round looks its pages up instead, and ends where any of its addresses would leave its page.

mod count;
mod iteration;
mod rewrite;

use super::cursors::{self, Cursor, Foreseen};
use super::linear::Sums;
use super::ssa::{Function, Inst, Kind, Miss, exits_of};
use super::{Lanes, MAX_FUEL_WITHOUT_PAUSE, Options, Stores};
use count::Count;
use gpuwasm_cl::abi::BLOCK_BYTES;
use iteration::{Iteration, LoopTest};

/// The most iterations in a round, and the most instructions.
const MAX_ITERATIONS: u32 = 256;
const MAX_ROUND: usize = 8192;
/// Marks are made ahead only if that leaves a round this many iterations, or all that it would have had.
const MIN_MARKED_ITERATIONS: u32 = 16;
/// So much fuel counts as an instruction, for code that has far more of the one than of the other.
const FUEL_PER_INSTRUCTION: usize = 4;
const MAX_BODY: usize = MAX_ROUND / 4;

enum Rounds {
    /// One, of at most this many iterations. The loop has no pause and no resume point.
    One(u32),
    /// Each has at most `max_iterations`. In all but the last, the loop's test lets it go on.
    Many { test: LoopTest, count: Count, max_iterations: u32 },
}

struct CountedLoop {
    iteration: Iteration,
    rounds: Rounds,
    cursors: Vec<Cursor>,
    /// Whether cursors may become views, which lockstep has no use for.
    has_views: bool,
    is_paged: bool,
    miss: Miss,
}

pub(super) fn run(function: &mut Function, options: Options) {
    let Some(miss) = options.address_guess(function) else {
        return;
    };
    let (mut sums, mut body, mut position) = (Sums::default(), Vec::new(), 0);
    let mut spare_fuel = MAX_FUEL_WITHOUT_PAUSE;
    while let Some(inst) = function.body.get(position) {
        sums.apply(inst);
        if matches!(inst.kind, Kind::Loop)
            && let Some(counted) =
                CountedLoop::new(function, function.loop_at(position), &sums, options, miss, &mut spare_fuel)
        {
            let code = function.loop_at(position).to_vec();
            position += code.len();
            body.extend(counted.rewrite(function, code));
        } else {
            body.push(inst.clone());
            position += 1;
        }
    }
    function.body = body;
}

impl CountedLoop {
    /// `ahead` has the sums of the code before the loop. A loop with one round takes its fuel off `spare_fuel`.
    fn new(
        function: &Function,
        code: &[Inst],
        ahead: &Sums,
        options: Options,
        miss: Miss,
        spare_fuel: &mut u64,
    ) -> Option<Self> {
        let (entry, header) = (&code[0].edges[0], &function.labels[code[0].label()]);
        let charges = code.iter().flat_map(|inst| &inst.edges).map(|edge| edge.charge.max(0) as usize);
        let fuel =
            charges.sum::<usize>() - exits_of(code).map(|edge| edge.charge.max(0) as usize).sum::<usize>();
        let size = code.len().max((header.end_pc - code[0].pc) as usize).max(fuel / FUEL_PER_INSTRUCTION);
        if size > MAX_BODY {
            return None;
        }
        let iteration = Iteration::new(function, code)?;
        let (test, count) = iteration.counting_test()?;
        let max_iterations = MAX_ITERATIONS.min((MAX_ROUND / size) as u32);
        let on_entry = |value| match header.params.iter().position(|&param| param == value) {
            Some(number) => ahead.of(entry.args[number]),
            None => ahead.of(value),
        };
        let must_resume = matches!(code[1].kind, Kind::Resume { is_returned_to: true, .. });
        let mut rounds = match count.last_iteration(on_entry) {
            Some(last)
                if last <= max_iterations && !must_resume && fuel as u64 * u64::from(last) <= *spare_fuel =>
            {
                *spare_fuel -= fuel as u64 * u64::from(last);
                Rounds::One(last)
            }
            _ => Rounds::Many { test, count, max_iterations },
        };
        let is_paged = options.stores == Stores::Paged;
        let mut cursors = find_cursors(function, code, &iteration, is_paged);
        for cursor in &mut cursors {
            let written = cursor.cluster.span(|member| member.access.marks);
            cursor.marked =
                written.filter(|written| rounds.fit_in_block(written.end - written.start, cursor.stride));
        }
        Some(Self {
            iteration,
            rounds,
            has_views: options.lanes == Lanes::InWarps,
            is_paged: is_paged && !cursors.is_empty(),
            cursors,
            miss,
        })
    }
}

fn find_cursors(function: &Function, code: &[Inst], iteration: &Iteration, for_views: bool) -> Vec<Cursor> {
    let foreseen = |(position, inst): (usize, &Inst)| {
        let address = iteration.sums.of(inst.args[0]);
        let stride = iteration.stride(&address)?;
        let is_uniform = address.terms.keys().all(|&value| !function.is_varying(value));
        let is_conditional = iteration.is_conditional[position];
        (is_uniform && (for_views || !address.terms.is_empty())).then_some(Foreseen {
            position,
            address,
            stride,
            is_conditional,
        })
    };
    let accesses = code
        .iter()
        .enumerate()
        .filter(|(_, inst)| inst.access().is_some() && !function.is_varying(inst.args[0]));
    let mut cursors = cursors::gather(code, accesses.filter_map(foreseen), for_views);
    for Cursor { cluster, residue, .. } in cursors.iter_mut().filter(|cursor| cursor.stride % 4 == 0) {
        *residue =
            cluster.members.iter().filter(|member| !iteration.is_conditional[member.position]).find_map(
                |member| {
                    let own = member.access.residue.or(member.access.is_hinted.then_some(0))?;
                    Some((u64::from(own).wrapping_sub(cluster.offset_of(member.bytes.start)) % 4) as u8)
                },
            );
    }
    if for_views {
        cursors::keep_what_views_reach(&mut cursors);
    }
    cursors
}

impl Rounds {
    /// Shortens them until what a cursor writes in one is no longer than a block, so that two marks cover it.
    /// Says whether that can be done.
    fn fit_in_block(&mut self, bytes: u64, stride: i32) -> bool {
        let Some(room) = u64::from(BLOCK_BYTES).checked_sub(bytes) else { return false };
        let fitting = (room as u32).checked_div(stride.unsigned_abs()).map_or(u32::MAX, |steps| steps + 1);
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

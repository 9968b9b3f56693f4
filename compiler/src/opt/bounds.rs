//! Decides which bounds checks a compiled function makes.
//!
//! Accesses whose addresses differ by constants form a *cluster*, as long as no label or call lies
//! between them. One check, ahead of the first, covers from the lowest of their addresses to the
//! end of the highest. If that range is in memory, no address in it wraps, so each access is the
//! range's start plus a constant. If not, the lane leaves for the interpreter, which finds the
//! access that traps, if any does: the check is only ever a reason to be careful.

use super::{Hot, Stores};
use crate::ir::{Kind, Operand, Var};
use gpuwasm_cl::{Class, Op};
use std::collections::{BTreeMap, HashMap};

/// An access behind a branch may not happen. It joins a cluster only if that grows by no more
/// than this, so that the check fails in vain only at the very ends of memory.
pub(super) const MAX_SPECULATIVE_BYTES: i64 = 256;
/// A failed check saves the live variables. This many are worth one check that is spared.
pub(super) const SAVES_PER_CHECK: usize = 12;

/// One check for several accesses.
pub(crate) struct Cluster {
    /// The first access's address is the sum of these, as they are where the check stands.
    pub anchor: (Operand, Option<Operand>),
    /// How far below that address the range starts.
    below: u32,
    pub bytes: u64,
}

pub(crate) fn sum((base, addend): (Operand, Option<Operand>)) -> String {
    addend.map_or(base.to_string(), |addend| format!("{base} + {addend}"))
}

impl Cluster {
    /// The start of its range, in C.
    pub fn start(&self) -> String {
        sum(self.anchor) + &if self.below > 0 { format!(" - {}u", self.below) } else { String::new() }
    }
}

/// A paged store's check that its block is the lane's own, which is its bounds check too.
pub(crate) struct StoreGuard {
    pub anchor: (Operand, Option<Operand>),
    pub offset: u32,
    pub bytes: u8,
}

#[derive(Default)]
pub(crate) struct BoundsChecks {
    /// By the position ahead of which the check stands.
    pub stores: HashMap<usize, StoreGuard>,
    /// By the position ahead of which the check stands.
    pub clusters: BTreeMap<usize, Cluster>,
    /// For an access's position: its cluster's, and its distance from the start of the range.
    pub covered: HashMap<usize, (usize, u64)>,
}

/// A value that is known only as a constant away from another, which has this number.
#[derive(Clone, Copy)]
struct Relative {
    root: usize,
    delta: i32,
}

struct Access {
    position: usize,
    /// From the cluster's first address to its first byte.
    start: i64,
}

struct Open {
    first_delta: i32,
    /// How many branches the function had before the first access.
    branches: usize,
    accesses: Vec<Access>,
    low: i64,
    high: i64,
}

impl BoundsChecks {
    /// `may_join` says which accesses are considered, by position.
    pub fn new(function: &Hot, may_join: impl Fn(usize) -> bool) -> Self {
        let mut plan = Self::default();
        let mut values: HashMap<Var, Relative> = HashMap::new();
        let mut open: HashMap<usize, Open> = HashMap::new();
        let (mut roots, mut branches) = (0.., 0);
        for (position, inst) in function.ir.body.iter().enumerate() {
            if let Kind::Store { op, offset, .. } = inst.kind
                && let (Stores::Paged, Class::Store(bytes)) = (function.stores, op.class())
                && let Some((start, base, addend)) = function.access_start(position)
            {
                plan.stores.insert(start, StoreGuard { anchor: (base, addend), offset, bytes });
                continue;
            }
            let mut value_of = |var, plus: i32| {
                let fresh = || Relative { root: roots.next().unwrap_or_default(), delta: 0 };
                let Relative { root, delta } = *values.entry(var).or_insert_with(fresh);
                Relative { root, delta: delta.wrapping_add(plus) }
            };
            let mut result = None;
            match inst.kind {
                Kind::Copy { from: Operand::Var(from), .. } => result = Some(value_of(from, 0)),
                Kind::Binary { op: Op::I32Add, a, b: Operand::Const(_, bits), .. } => {
                    result = Some(value_of(a, bits as i32))
                }
                Kind::Binary { op: Op::I32Sub, a, b: Operand::Const(_, bits), .. } => {
                    result = Some(value_of(a, (bits as i32).wrapping_neg()));
                }
                Kind::Load { op, address: Operand::Var(address), offset, .. }
                | Kind::Store { op, address: Operand::Var(address), offset, .. }
                    if may_join(position) =>
                {
                    let Relative { root, delta } = value_of(address, 0);
                    let new = || Open { first_delta: delta, branches, accesses: Vec::new(), low: 0, high: 0 };
                    open.entry(root).or_insert_with(new).offer(position, delta, offset, op, branches);
                }
                Kind::BrIf { .. } => branches += 1,
                Kind::Loop(_) | Kind::End(_) | Kind::Call(_) | Kind::Bulk(_) => {
                    std::mem::take(&mut open).into_values().for_each(|cluster| plan.close(function, cluster));
                    values = HashMap::new();
                }
                _ => {}
            }
            for &var in inst.kind.defs() {
                values.remove(&var);
                values.extend(result.map(|result| (var, result)));
            }
        }
        open.into_values().for_each(|cluster| plan.close(function, cluster));
        plan
    }

    fn close(&mut self, function: &Hot, Open { accesses, low, high, .. }: Open) {
        let Some((position, base, addend)) = function.access_start(accesses[0].position) else { return };
        if accesses.len() == 1
            || function.flow.live_before(position).count() > SAVES_PER_CHECK * (accesses.len() - 1)
        {
            return;
        }
        self.clusters.insert(
            position,
            Cluster { anchor: (base, addend), below: -low as u32, bytes: (high - low) as u64 },
        );
        self.covered
            .extend(accesses.iter().map(|access| (access.position, (position, (access.start - low) as u64))));
    }
}

impl Open {
    fn offer(&mut self, position: usize, delta: i32, offset: u32, op: Op, branches: usize) {
        let bytes = op.access_bytes();
        let delta = i64::from(delta.wrapping_sub(self.first_delta));
        let start = delta + i64::from(offset);
        let (low, high) = (self.low.min(delta), self.high.max(start + i64::from(bytes)));
        if branches == self.branches || (high - low) - (self.high - self.low) <= MAX_SPECULATIVE_BYTES {
            (self.low, self.high) = (low, high);
            self.accesses.push(Access { position, start });
        }
    }
}

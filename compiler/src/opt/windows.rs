//! Gives neighbouring accesses one bounds check, and one or two marks.
//!
//! Accesses in straight code whose addresses differ by constants form a *cluster*. One guard, ahead of the first, covers
//! a *window* from the lowest of their addresses to the end of the highest. If that is in memory, no address in it wraps,
//! so each access is the window's start plus a constant. If not, the lane leaves for the interpreter, which finds the
//! access that traps, if any does.

use super::linear::{Sums, Terms};
use super::ssa::{Access, Function, Inst, Kind, Operand, Test, Ty};
use super::{MAX_SPECULATIVE_BYTES, Options, SAVES_PER_CHECK, Stores};
use gpuwasm_cl::abi::{BLOCK_BYTES, SPILL_BYTES};
use std::collections::BTreeMap;
use std::ops::Range;

/// Distances are from the first access's address.
pub(super) struct Cluster {
    /// That address, less the terms that all of them share.
    pub constant: u32,
    /// It covers each address without its offset too, so that none wraps.
    pub reach: Range<i64>,
    pub members: Vec<Member>,
}

pub(super) struct Member {
    pub position: usize,
    pub access: Access,
    pub is_store: bool,
    pub bytes: Range<i64>,
}

impl Cluster {
    pub fn new(constant: u32) -> Self {
        Self { constant, reach: 0..0, members: Vec::new() }
    }

    /// An access whose address has this `constant`, as it would lie in the cluster.
    pub fn member(&self, position: usize, inst: &Inst, constant: u32) -> Member {
        let (access, address) =
            (inst.access().expect("it is an access"), constant.wrapping_sub(self.constant) as i32);
        let [start, end] =
            [access.bytes().start, access.bytes().end].map(|at| i64::from(address) + at as i64);
        Member { position, access, is_store: inst.is_store(), bytes: start..end }
    }

    /// Says whether it has joined. One that may not happen does only if that adds little.
    pub fn offer(&mut self, member: Member, is_conditional: bool) -> bool {
        let address = member.bytes.start - member.access.offset as i64;
        let reach = self.reach.start.min(address)..self.reach.end.max(member.bytes.end);
        let joins =
            !is_conditional || (reach.end - reach.start) - self.bytes() as i64 <= MAX_SPECULATIVE_BYTES;
        if joins {
            self.reach = reach;
            self.members.push(member);
        }
        joins
    }

    pub fn bytes(&self) -> u64 {
        self.offset_of(self.reach.end)
    }

    /// In the window.
    pub fn offset_of(&self, distance: i64) -> u64 {
        (distance - self.reach.start) as u64
    }

    /// The part of the window that some of its members lie in.
    pub fn span(&self, is_counted: impl Fn(&Member) -> bool) -> Option<Range<u64>> {
        let counted = self.members.iter().filter(|member| is_counted(member));
        let (start, end) = counted
            .map(|member| (member.bytes.start, member.bytes.end))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        Some(self.offset_of(start)..self.offset_of(end))
    }

    /// What to mark ahead of all its stores, and how many marks that spares.
    fn shared_marks(&self) -> Option<(Range<u64>, usize)> {
        let span = self
            .span(|member| member.access.marks)
            .filter(|span| span.end - span.start <= BLOCK_BYTES.into())?;
        let needed = if span.end - span.start <= SPILL_BYTES.into() { 1 } else { 2 };
        let stores = self.members.iter().filter(|member| member.access.marks).count();
        (stores > needed).then(|| (span, stores - needed))
    }
}

pub(super) fn run(function: &mut Function, options: Options) {
    let mut additions = Vec::new();
    for cluster in clusters(function) {
        let (first, shared_marks) = (cluster.members[0].position, cluster.shared_marks());
        // A paged store's guard checks its bounds at little more cost.
        let is_spared = |member: &&Member| {
            member.access.is_checked && !(member.is_store && options.stores == Stores::Paged)
        };
        let spared = cluster.members.iter().filter(is_spared).count()
            + shared_marks.as_ref().map_or(0, |marks| marks.1);
        let Inst { args, state: Some(state), pc, .. } = &function.body[first] else { continue };
        if spared < 2 || state.slots.len() > SAVES_PER_CHECK * (spared - 1) {
            continue;
        }
        let (test, once) =
            (Test::InBounds { below: -cluster.reach.start as u32, stride: 0 }, Operand::i32(1));
        let (guard, pc) = (Inst::guard(test, None, vec![args[0], once], state), *pc);
        let window = function.new_value(Ty::Window(cluster.bytes()), false);
        additions.push((first, guard.with_result(window)));
        if let Some((bytes, _)) = shared_marks.clone() {
            additions
                .push((first, Inst::new(Kind::Mark { bytes, stride: 0 }, pc, vec![window.into(), once])));
        }
        for member in &cluster.members {
            let access =
                function.body[member.position].move_to_window(window, cluster.offset_of(member.bytes.start));
            access.marks &= shared_marks.is_none();
        }
    }
    function.insert(additions);
}

fn clusters(function: &Function) -> Vec<Cluster> {
    // By their terms, with the number of branches ahead of their first accesses.
    let mut open = BTreeMap::<Terms, (Cluster, usize)>::new();
    let (mut closed, mut sums, mut branches) = (Vec::new(), Sums::default(), 0);
    for (position, inst) in function.body.iter().enumerate() {
        sums.apply(inst);
        branches += inst.edges.len();
        if inst.ends_straight_code() {
            closed.extend(std::mem::take(&mut open).into_values().map(|(cluster, _)| cluster));
        }
        if inst.access().is_some_and(|access| access.is_checked || access.marks)
            && function.ty(inst.args[0]) == Ty::I32
            && !function.is_varying(inst.args[0])
            && let address = sums.of(inst.args[0])
            && !address.terms.is_empty()
        {
            let (cluster, ahead) =
                open.entry(address.terms).or_insert((Cluster::new(address.constant), branches));
            cluster.offer(cluster.member(position, inst, address.constant), branches > *ahead);
        }
    }
    closed.into_iter().chain(open.into_values().map(|(cluster, _)| cluster)).collect()
}

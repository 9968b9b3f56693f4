//! Gathers the accesses of a counted loop whose addresses advance by constants.

use super::iteration::Iteration;
use crate::opt::linear::{Linear, Terms};
use crate::opt::ssa::{Access, Function, Inst};
use crate::opt::windows::{Cluster, Member};
use std::ops::Range;

/// Each takes two registers, and a view three or four.
const MAX_CURSORS: usize = 12;
/// The more bytes a view has, the more iterations find it across two pages.
const MAX_VIEW_BYTES: u64 = 256;

/// Accesses whose addresses differ by constants, and move by `stride` in each iteration.
pub(super) struct Cursor {
    pub terms: Terms,
    pub cluster: Cluster,
    pub stride: i32,
    /// That of its start, if all iterations share one that is known or hinted.
    pub residue: Option<u8>,
    /// The part that is marked when the round starts.
    pub marked: Option<Range<u64>>,
}

impl Cursor {
    /// In terms of the values at the header.
    pub fn start(&self) -> Linear {
        Linear {
            terms: self.terms.clone(),
            constant: self.cluster.constant.wrapping_add(self.cluster.reach.start as u32),
        }
    }

    pub fn accessed(&self) -> Range<u64> {
        self.cluster.span(|_| true).expect("a cursor has an access")
    }

    pub fn is_written(&self) -> bool {
        self.cluster.members.iter().any(|member| member.is_store)
    }

    /// That of an access's first byte.
    pub fn residue_of(&self, member: &Member) -> Option<u8> {
        let offset = self.cluster.offset_of(member.bytes.start);
        self.residue.map(|residue| ((u64::from(residue) + offset) % 4) as u8).or(member.access.residue)
    }

    fn is_near(&self, member: &Member) -> bool {
        let mut others = self.cluster.members.iter().map(|other| &other.bytes);
        others.all(|other| {
            (member.bytes.end - other.start).max(other.end - member.bytes.start) <= MAX_VIEW_BYTES as i64
        })
    }
}

/// A view reaches only what is near, and stores only bytes and aligned values.
pub(super) fn gather(
    function: &Function,
    code: &[Inst],
    iteration: &Iteration,
    for_views: bool,
) -> Vec<Cursor> {
    let mut cursors: Vec<Cursor> = Vec::new();
    for (position, inst) in code.iter().enumerate() {
        if inst.access().is_none() {
            continue;
        }
        let (address, is_conditional) = (iteration.sums.of(inst.args[0]), iteration.is_conditional[position]);
        let Some(stride) = iteration.stride(&address) else { continue };
        if function.is_varying(inst.args[0]) || address.terms.is_empty() && !for_views {
            continue;
        }
        let member = |cursor: &Cursor| cursor.cluster.member(position, inst, address.constant);
        let is_related = |cursor: &Cursor| {
            cursor.terms == address.terms && (!for_views || cursor.is_near(&member(cursor)))
        };
        let number = cursors.iter().position(is_related).unwrap_or(cursors.len());
        if number == cursors.len() && !is_conditional && number < MAX_CURSORS {
            let (terms, cluster) = (address.terms.clone(), Cluster::new(address.constant));
            cursors.push(Cursor { terms, cluster, stride, residue: None, marked: None });
        }
        let Some(cursor) = cursors.get_mut(number) else { continue };
        cursor.cluster.offer(member(cursor), is_conditional);
    }
    for cursor in &mut cursors {
        let shown = |member: &Member| {
            let residue = member.access.residue.or(member.access.is_hinted.then_some(0))?;
            let offset = cursor.cluster.offset_of(member.bytes.start);
            (!iteration.is_conditional[member.position])
                .then_some((u64::from(residue).wrapping_sub(offset) % 4) as u8)
        };
        cursor.residue = cursor.cluster.members.iter().find_map(shown).filter(|_| cursor.stride % 4 == 0);
        if for_views {
            let members = std::mem::take(&mut cursor.cluster.members).into_iter();
            let kept = members
                .filter(|member| !member.is_store || is_aligned(member.access, cursor.residue_of(member)));
            cursor.cluster.members = kept.collect();
        }
    }
    cursors.retain(|cursor| !cursor.cluster.members.is_empty());
    cursors
}

fn is_aligned(access: Access, residue: Option<u8>) -> bool {
    let unit = access.op.access_bytes().min(4);
    unit == 1 || residue.is_some_and(|residue| residue % unit == 0)
}

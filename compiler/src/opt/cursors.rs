//! Accesses whose addresses can be worked out ahead of some code, and the pages that they lie in.

use super::linear::{Linear, Terms};
use super::ssa::{Access, Edge, Function, Inst, Kind, Label, Operand, Sequence, Ty, Value};
use super::windows::{Cluster, Member};
use gpuwasm_cl::Op;
use std::ops::Range;

/// Each takes two registers, and a view three or four.
const MAX_CURSORS: usize = 12;
/// The more bytes a view has, the more often it lies across two pages.
const MAX_VIEW_BYTES: i64 = 256;

/// An access, and what is known of its address ahead of the code.
pub(super) struct Foreseen {
    pub position: usize,
    pub address: Linear,
    /// What each iteration adds to that.
    pub stride: i32,
    pub is_conditional: bool,
}

/// Accesses whose addresses differ by constants, and move by `stride` in each iteration.
pub(super) struct Cursor {
    terms: Terms,
    pub cluster: Cluster,
    pub stride: i32,
    /// That of its start, if it is tested ahead.
    pub residue: Option<u8>,
    /// The part that is marked ahead.
    pub marked: Option<Range<u64>>,
}

/// Those that are `for_views` reach only what is near.
pub(super) fn gather(
    code: &[Inst],
    accesses: impl Iterator<Item = Foreseen>,
    for_views: bool,
) -> Vec<Cursor> {
    let mut cursors: Vec<Cursor> = Vec::new();
    for Foreseen { position, address, stride, is_conditional } in accesses {
        let member = |cursor: &Cursor| cursor.cluster.member(position, &code[position], address.constant);
        let is_related = |cursor: &Cursor| {
            cursor.terms == address.terms && (!for_views || cursor.is_near(&member(cursor)))
        };
        let number = cursors.iter().position(is_related).unwrap_or(cursors.len());
        if number == cursors.len() && !is_conditional && number < MAX_CURSORS {
            let (terms, cluster) = (address.terms.clone(), Cluster::new(address.constant));
            cursors.push(Cursor { terms, cluster, stride, residue: None, marked: None });
        }
        if let Some(cursor) = cursors.get_mut(number) {
            cursor.cluster.offer(member(cursor), is_conditional);
        }
    }
    cursors
}

pub(super) fn keep_what_views_reach(cursors: &mut Vec<Cursor>) {
    cursors.retain_mut(|cursor| {
        let mut members = std::mem::take(&mut cursor.cluster.members);
        members.retain(|member| cursor.view_can_reach(member));
        cursor.cluster.members = members;
        !cursor.cluster.members.is_empty()
    });
}

impl Cursor {
    pub fn start(&self) -> Linear {
        Linear {
            terms: self.terms.clone(),
            constant: self.cluster.constant.wrapping_add(self.cluster.reach.start as u32),
        }
    }

    /// That of an access's first byte.
    fn residue_of(&self, member: &Member) -> Option<u8> {
        let offset = self.cluster.offset_of(member.bytes.start);
        self.residue.map(|residue| ((u64::from(residue) + offset) % 4) as u8).or(member.access.residue)
    }

    /// A view stores only bytes and aligned values, and marks nothing.
    fn view_can_reach(&self, member: &Member) -> bool {
        let is_aligned = Access { residue: self.residue_of(member), ..member.access }.is_aligned();
        !member.is_store || is_aligned && (!member.access.marks || self.marked.is_some())
    }

    /// Whether one pointer that advances by whole words can reach all of it.
    pub fn can_be_pointer(&self) -> bool {
        self.residue.is_some() && self.cluster.members.iter().all(|member| self.view_can_reach(member))
    }

    /// Its bytes must be known to be in bounds, and in one page.
    pub fn view(&self, code: &mut Sequence, start: Operand) -> Value {
        let (bytes, is_written) = self.accessed();
        code.push(Kind::View { first: bytes.start, stride: self.stride, is_written }, &[start]);
        code.result(Ty::View(self.cluster.bytes()))
    }

    fn is_near(&self, member: &Member) -> bool {
        let mut others = self.cluster.members.iter().map(|other| &other.bytes);
        others.all(|other| {
            (member.bytes.end - other.start).max(other.end - member.bytes.start) <= MAX_VIEW_BYTES
        })
    }

    /// Has its accesses in `code` go through a window or view.
    pub fn redirect(&self, function: &Function, code: &mut [Inst], window: Value) {
        // Only a view that moves by whole words knows the word that it is at.
        let has_use_for_residue = self.stride % 4 == 0 || !matches!(function.ty(window), Ty::View(_));
        for member in &self.cluster.members {
            let access =
                code[member.position].move_to_window(window, self.cluster.offset_of(member.bytes.start));
            access.marks &= self.marked.is_none();
            access.residue = self.residue_of(member).filter(|_| has_use_for_residue);
        }
    }

    /// The bytes that it accesses, and whether it writes any.
    fn accessed(&self) -> (Range<u64>, bool) {
        let bytes = self.cluster.span(|_| true).expect("a cursor has an access");
        (bytes, self.cluster.members.iter().any(|member| member.is_store))
    }
}

/// For how many of the `iterations` all of the cursors stay in the pages that their `starts` are in. It may be 0.
pub(super) fn fit_in_pages(
    code: &mut Sequence,
    cursors: &[Cursor],
    starts: &[Operand],
    mut iterations: Operand,
) -> Operand {
    for (cursor, &start) in cursors.iter().zip(starts) {
        let (bytes, is_written) = cursor.accessed();
        code.push(Kind::Fit { bytes, stride: cursor.stride, is_written }, &[start, iterations]);
        iterations = code.result(Ty::I32).into();
        if let Some(residue) = cursor.residue {
            let found = code.op(Op::I32And, &[start, Operand::i32(3)]);
            let is_right = code.op(Op::I32Eq, &[found, Operand::i32(residue.into())]);
            iterations = code.select(is_right, iterations, Operand::i32(0));
        }
    }
    iterations
}

/// Goes to the end of `general` unless all `fits`. Else gives a view for each cursor.
pub(super) fn look_up_pages(
    code: &mut Sequence,
    cursors: &[Cursor],
    starts: &[Operand],
    fits: Operand,
    general: Label,
) -> Vec<Value> {
    code.push_edge(
        Kind::Branch { when: false, is_likely: Some(false) },
        &[fits],
        Edge::new(general, Vec::new(), 0),
    );
    cursors.iter().zip(starts).map(|(cursor, &start)| cursor.view(code, start)).collect()
}

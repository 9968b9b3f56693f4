//! Writes loads, stores and bulk instructions, with their checks.

use super::Writer;
use crate::ir::{Bulk, Operand, Var};
use crate::opt::Stores;
use crate::opt::bounds::{Cluster, StoreGuard, sum};
use gpuwasm_cl::{Control, Op};
use std::fmt::Result;

/// An address that is in bounds.
struct Address {
    base: String,
    offset: u64,
    /// That of `base`, if it is known.
    residue: Option<u8>,
    /// Whether `base` is a loop's cursor.
    is_cursor: bool,
    /// Whether its block has been marked as written.
    is_marked: bool,
}

impl Address {
    /// The first two arguments of an access.
    fn place(&self, op: Op) -> String {
        let Self { base, offset, .. } = self;
        match self.residue {
            None if op.access_bytes() == 1 => format!("BYTE_PLACE({base}, {offset}u)"),
            None => format!("PLACE({base}, {offset}u)"),
            Some(residue) => {
                let form = if self.is_cursor { "CURSOR_PLACE" } else { "WORD_PLACE" };
                format!("{form}({base}, {residue}, {offset}u)")
            }
        }
    }
}

impl Writer<'_> {
    /// The guards that stand ahead of this instruction, and that leave it to the interpreter if they fail.
    pub(super) fn checks_ahead(&mut self) -> Result {
        let (bounds, position, mut failures) = (&self.guards.bounds, self.position, Vec::new());
        let guess = self.guards.alignment.guesses.get(&position);
        let wrong_guess =
            guess.map(|&(anchor, residue)| format!("WRONG_RESIDUE({}, {residue})", sum(anchor)));
        failures.extend(wrong_guess.clone());
        if let Some(cluster @ &Cluster { bytes, .. }) = bounds.clusters.get(&position) {
            line!(self, "range_{position} = {};", cluster.start())?;
            failures.push(format!("BEYOND_HEAP(range_{position}, {bytes}ul)"));
        } else if let Some(&StoreGuard { anchor, offset, bytes }) = bounds.stores.get(&position) {
            failures.push(format!("UNLIKELY(!CAN_STORE(AT({}, {offset}u), {bytes}))", sum(anchor)));
        }
        let why = match (&failures[..], wrong_guess) {
            ([], _) => return Ok(()),
            ([_, _], Some(wrong_guess)) => {
                format!("USE_PLAIN_COPY({}, {wrong_guess}) ", self.plain_copy_offset)
            }
            (_, wrong_guess) => self.use_plain_copy(wrong_guess.is_some()),
        };
        line!(self, "if ({}) {{ {why}{} }}", failures.join(" || "), self.side_exit_here())
    }

    /// Has the interpreter take the lane's next steps. The host hears of a wrong guess.
    pub(super) fn use_plain_copy(&self, is_wrong_guess: bool) -> String {
        format!("USE_PLAIN_COPY({}, {}) ", self.plain_copy_offset, u8::from(is_wrong_guess))
    }

    pub(super) fn load(&mut self, op: Op, to: Var, address: Operand, offset: u32) -> Result {
        self.check_access(op, address, offset)?;
        line!(self, "{to} = {op:?}({});", self.address(address, offset).place(op))
    }

    pub(super) fn store(&mut self, op: Op, address: Operand, offset: u32, value: Operand) -> Result {
        if self.function.stores != Stores::Paged {
            self.check_access(op, address, offset)?;
        }
        let at = self.address(address, offset);
        match self.function.stores == Stores::Marked && !at.is_marked {
            true => line!(
                self,
                "{op:?}({}, {value}); MARK(heap, AT({}, {}u)) = 1;",
                at.place(op),
                at.base,
                at.offset
            ),
            false => line!(self, "{op:?}({}, {value});", at.place(op)),
        }
    }

    /// Unless it is known to be in bounds.
    fn check_access(&mut self, op: Op, address: Operand, offset: u32) -> Result {
        let (guards, position) = (self.guards, &self.position);
        let is_covered =
            guards.loops.covered.contains_key(position) || guards.bounds.covered.contains_key(position);
        if is_covered || self.function.proven[*position] {
            return Ok(());
        }
        line!(self, "CHECK_ACCESS({}, {address}, {offset}u, {})", self.pc(), op.access_bytes())
    }

    fn address(&self, address: Operand, offset: u32) -> Address {
        if let Some(&(label, number, offset)) = self.guards.loops.covered.get(&self.position) {
            let cursor = &self.guards.loops.loops[&label].cursors[number];
            let (residue, is_marked) = (cursor.residue, cursor.marked.is_some());
            return Address { base: format!("cursor_{number}"), offset, residue, is_cursor: true, is_marked };
        }
        let (base, distance) = match self.guards.bounds.covered.get(&self.position) {
            Some(&(cluster, distance)) => (format!("range_{cluster}"), distance),
            None => (address.to_string(), u64::from(offset)),
        };
        let of_base =
            |&residue: &u8| ((u64::from(residue) + u64::from(offset)).wrapping_sub(distance) % 4) as u8;
        let residue = self.guards.alignment.residues.get(&self.position).map(of_base);
        Address { base, offset: distance, residue, is_cursor: false, is_marked: false }
    }

    pub(super) fn bulk(&mut self, bulk: &Bulk) -> Result {
        let (condition, action) = match (bulk.op, &bulk.args[..]) {
            (Control::MemoryFill, [to, value, bytes]) => {
                (format!("SHORT_RANGE({to}, {bytes})"), format!("FILL_SHORT({to}, {value}, {bytes})"))
            }
            (Control::MemoryCopy, [to, from, bytes]) => (
                format!("SHORT_RANGE(MAX({to}, {from}), {bytes})"),
                format!("MOVE_SHORT({to}, {from}, {bytes})"),
            ),
            _ => return line!(self, "{}", self.side_exit_here()),
        };
        let (to, bytes) = (bulk.args[0], bulk.args[2]);
        line!(
            self,
            "if (UNLIKELY(!{condition} || !may_write_short(heap, {to}, {bytes}))) {}",
            self.side_exit_here()
        )?;
        self.line(&action)
    }
}

//! Writes loads, stores and bulk instructions, with their checks.

use super::Writer;
use crate::hot::lockstep::{ALIGNMENT, LOADS, was_wrong};
use crate::ir::{Bulk, Kind, Operand, Var};
use crate::opt::bounds::Cluster;
use gpuwasm_cl::{Control, Op};
use std::fmt::{self, Result};

impl Writer<'_> {
    /// Checks the cluster that starts here, if its address is uniform. Its first word is guessed to be aligned.
    pub(super) fn check_cluster(&mut self) -> Result {
        let (range, function) = (self.position(), self.plan.function);
        let Some(cluster @ &Cluster { anchor: (base, addend), bytes, .. }) = self.bounds.clusters.get(&range)
        else {
            return Ok(());
        };
        if !addend.into_iter().chain([base]).all(|operand| self.is_uniform(operand)) {
            return Ok(());
        }
        let is_wide = |position: usize| match function.ir.body[position].kind {
            Kind::Load { op, .. } | Kind::Store { op, .. } => op.access_bytes() >= 4,
            _ => false,
        };
        let words =
            self.bounds.covered.iter().filter(|&(&position, &(of, _))| of == range && is_wide(position));
        let aligned = words.min().map(|(_, &(_, distance))| distance);
        let aligned = aligned.filter(|_| !was_wrong(self.misses, function.entry, ALIGNMENT));
        let straddles = aligned.map_or("0".into(), |distance| format!("(range_{range} + {distance}) % 4"));
        let note = format!("note_miss(warp, {straddles}, {}, {ALIGNMENT});", function.entry);
        line!(self, "range_{range} = {};", cluster.start())?;
        let failure = format!("OUT_OF_BOUNDS(range_{range}, {bytes}ul, heap_bytes) || UNLIKELY({straddles})");
        self.checked.insert(range, aligned);
        line!(self, "if ({failure}) {{ {note} {} }}", self.side_exit_here())
    }

    pub(super) fn load(&mut self, op: Op, to: Var, address: Operand, offset: u32) -> Result {
        let (way, at) = self.check_access(op, address, offset)?;
        line!(self, "{to}_v = {op:?}_{way}(heap, mask, {at});")?;
        self.guard_read(to, LOADS)
    }

    pub(super) fn store(&mut self, op: Op, address: Operand, offset: u32, value: Operand) -> Result {
        let (way, at) = self.check_access(op, address, offset)?;
        line!(self, "{op:?}_{way}(heap, mask, {at}, {});", self.vector(value))
    }

    /// Checks an access unless it is known to be in bounds, and gives the way to make it and its address.
    fn check_access(
        &mut self,
        op: Op,
        address: Operand,
        offset: u32,
    ) -> std::result::Result<(&'static str, String), fmt::Error> {
        let (bytes, pc, way_out) = (op.access_bytes(), self.pc(), self.way_out());
        if let Some(&(range, distance)) = self.bounds.covered.get(&self.position())
            && let Some(&aligned) = self.checked.get(&range)
        {
            let Some(aligned) = aligned else { return Ok(("same", format!("range_{range} + {distance}"))) };
            // Saying that it is aligned lets the compiler work out each row, and each shift.
            let at = format!("((range_{range} + {aligned}) & ~3ul) + {}", distance as i64 - aligned as i64);
            return Ok(("same", at));
        }
        let is_proven = self.plan.function.proven[self.position()];
        if !self.is_uniform(address) {
            if !is_proven {
                line!(self, "CHECK_ACCESSES({pc}, {address}_v, {offset}u, {bytes}, {way_out})")?;
            }
            return Ok(("each", format!("{address}_v + {offset}u")));
        }
        let at = format!("AT({address}, {offset}u)");
        if !is_proven {
            line!(self, "CHECK_ACCESS({pc}, {at}, {bytes}, {way_out})")?;
        }
        Ok(("same", at))
    }

    pub(super) fn bulk(&mut self, bulk: &Bulk) -> Result {
        if !matches!(bulk.op, Control::MemoryFill | Control::MemoryCopy) {
            return self.line(&self.side_exit_here());
        }
        let args: Vec<_> = bulk.args.iter().map(|&arg| self.vector(arg)).collect();
        let copies = u8::from(bulk.op == Control::MemoryCopy);
        line!(self, "exit.fuel = bulk_lanes(warp, mask, {copies}, {});", args.join(", "))?;
        line!(self, "if (UNLIKELY(exit.fuel < 0)) {{ {} }}", self.side_exit_here())?;
        self.line("fuel -= exit.fuel;")
    }
}

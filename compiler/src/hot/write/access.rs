//! Writes loads, stores and bulk instructions, with their checks.

use super::Writer;
use crate::hot::Stores;
use crate::hot::bounds::{Cluster, Guard, sum};
use crate::ir::{Bulk, Operand, Var};
use gpuwasm_cl::{Control, Op};
use std::fmt::Result;

impl Writer<'_> {
    /// Those checks that stand ahead of this instruction, and that leave it to the interpreter if they fail.
    pub(super) fn checks_ahead(&mut self) -> Result {
        let failure = if let Some(cluster @ &Cluster { bytes, .. }) = self.bounds.clusters.get(&self.position)
        {
            let range = self.position;
            line!(self, "range_{range} = {};", cluster.start())?;
            format!("OUT_OF_BOUNDS(range_{range}, {bytes}ul, heap_bytes)")
        } else if let Some(&Guard { anchor, offset, bytes }) = self.bounds.guards.get(&self.position) {
            format!("UNLIKELY(!CAN_STORE(AT({}, {offset}u), {bytes}))", sum(anchor))
        } else {
            return Ok(());
        };
        line!(
            self,
            "if ({failure}) {{ vm->plain_copy_offset = {}; {} }}",
            self.plain_copy_offset,
            self.side_exit_here()
        )
    }

    pub(super) fn load(&mut self, op: Op, to: Var, address: Operand, offset: u32) -> Result {
        let at = self.check_access(op, address, offset)?;
        line!(self, "{to} = {op:?}(PLACE({at}));")
    }

    pub(super) fn store(&mut self, op: Op, address: Operand, offset: u32, value: Operand) -> Result {
        let at = match self.function.stores {
            Stores::Paged => format!("{address}, {offset}u"),
            _ => self.check_access(op, address, offset)?,
        };
        match self.function.stores {
            Stores::Marked => line!(self, "{op:?}(PLACE({at}), {value}); MARK(heap, AT({at})) = 1;"),
            _ => line!(self, "{op:?}(PLACE({at}), {value});"),
        }
    }

    /// Checks an access unless it is known to be in bounds, and gives its base and offset.
    fn check_access(
        &mut self,
        op: Op,
        address: Operand,
        offset: u32,
    ) -> std::result::Result<String, std::fmt::Error> {
        let bytes = op.access_bytes();
        if let Some((cluster, distance)) = self.bounds.covered.get(&self.position) {
            return Ok(format!("range_{cluster}, {distance}u"));
        }
        let at = format!("{address}, {offset}u");
        if !self.function.proven[self.position] {
            line!(self, "CHECK_ACCESS({}, AT({at}), {bytes})", self.pc())?;
        }
        Ok(at)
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

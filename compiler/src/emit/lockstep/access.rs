//! Writes loads, stores and bulk instructions, with their checks.

use super::Lockstep;
use crate::opt::ssa::{Access, Inst};
use gpuwasm_cl::Control;

impl Lockstep<'_> {
    pub(super) fn access(&mut self, inst: &Inst, access: Access) {
        let (base, Access { op, offset, .. }) = (inst.args[0], access);
        let (way, at) = if self.function.is_varying(base) {
            if access.is_checked {
                line!(self.c, "CHECK_ACCESSES({}, {base}, {offset}u, {})", inst.pc, op.access_bytes());
            }
            ("each", format!("{base} + {offset}u"))
        } else {
            self.c.check_access(inst, access);
            match access.residue_of_base() {
                Some(residue) => ("same", format!("ALIGNED_AT({base}, {residue}, {offset}u)")),
                None => ("same", format!("AT({base}, {offset}u)")),
            }
        };
        match inst.args[..] {
            [_, value] => line!(self.c, "{op:?}_{way}(heap, mask, {at}, {});", self.c.vector(value)),
            _ => line!(self.c, "{} = {op:?}_{way}(heap, mask, {at});", inst.results[0]),
        }
    }

    pub(super) fn bulk(&mut self, inst: &Inst, op: Control) {
        if !matches!(op, Control::MemoryFill | Control::MemoryCopy) {
            return line!(self.c, "{}", self.leave_to_interpreter(inst));
        }
        let args: Vec<_> = inst.args.iter().map(|&arg| self.c.vector(arg)).collect();
        line!(
            self.c,
            "exit.fuel = bulk_lanes(warp, mask, {}, {});",
            u8::from(op == Control::MemoryCopy),
            args.join(", ")
        );
        line!(self.c, "if (UNLIKELY(exit.fuel < 0)) {{ {} }}", self.leave_to_interpreter(inst));
        self.c.line("fuel -= exit.fuel;")
    }

    pub(super) fn leave_to_interpreter(&self, inst: &Inst) -> String {
        self.c.use_plain_copy() + &self.c.side_exit(inst.state.as_ref().expect("it has a state"))
    }
}

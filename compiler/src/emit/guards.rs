//! Writes guards, for both writers. Neighbours that leave to one place share a branch.

use super::c::Writer;
use crate::opt::ssa::{Access, Inst, Kind, Miss, Operand, Test, Ty};
use std::collections::BTreeMap;

impl Writer<'_> {
    /// Writes the guard at `position` with those that follow it, unless an earlier one has.
    pub(super) fn guards(&mut self, position: usize) {
        let (ahead, rest) = self.function.body.split_at(position);
        let is_with_first = |inst: &Inst| inst.test().is_some() && inst.pc == rest[0].pc;
        if ahead.last().is_some_and(is_with_first) {
            return;
        }
        let guards = &rest[..rest.iter().take_while(|inst| is_with_first(inst)).count()];
        let (mut failure, mut guesses) = (String::new(), BTreeMap::<Miss, Vec<String>>::new());
        for inst in guards {
            let Kind::Guard(guard) = &inst.kind else { continue };
            let fails = self.failure(inst, guard.test);
            // The map of pages may be read only for an address that is in bounds.
            let or = if matches!(guard.test, Test::Writable(_)) { " || " } else { " | " };
            failure = if failure.is_empty() { fails.clone() } else { failure + or + &fails };
            if let Some(miss) = guard.miss {
                guesses.entry(miss).or_default().push(fails);
            }
        }
        let note = |(miss, failures): (Miss, Vec<String>)| {
            note_miss(&if failures.len() == guards.len() { "1".into() } else { failures.join(" | ") }, miss)
        };
        let notes: String = guesses.into_iter().map(note).collect();
        let exit = self.side_exit(guards[0].state.as_ref().expect("a guard has a state"));
        line!(self, "if ({failure}) {{ {}{notes}{exit} }}", self.use_plain_copy());
    }

    /// Sets the guard's result, and gives the condition on which it fails.
    fn failure(&mut self, inst: &Inst, test: Test) -> String {
        let tested = inst.args[0];
        match test {
            Test::Residue(residue) => format!("WRONG_RESIDUE({tested}, {residue})"),
            Test::Uniform => {
                line!(self, "{} = {tested}[FIRST_LANE(mask)];", inst.results[0]);
                format!("DIFFERS({tested})")
            }
            Test::InBounds { below, stride } => {
                let window = inst.results[0];
                let Ty::Window(bytes) = self.function.ty(window) else {
                    unreachable!("the guard gives a window")
                };
                line!(
                    self,
                    "{window} = {tested}{};",
                    if below > 0 { format!(" - {below}u") } else { String::new() }
                );
                match stride {
                    0 => format!("BEYOND_HEAP({window}, {bytes}ul)"),
                    _ => format!("ROUND_BEYOND_HEAP({window}, {bytes}ul, {stride}l, {})", inst.args[1]),
                }
            }
            Test::Writable(access) => {
                let (bytes, place) = (access.op.access_bytes(), self.place(tested, access));
                let beyond = format!("BEYOND_HEAP({tested}, {}ul) || ", access.bytes().end);
                format!(
                    "{}UNLIKELY(!may_store({place}, {bytes}))",
                    if access.is_checked { &beyond } else { "" }
                )
            }
        }
    }

    /// The first two arguments of a lane's access. See `layout.cl`.
    pub fn place(&self, base: Operand, access: Access) -> String {
        let offset = access.offset;
        match (self.function.ty(base), access.residue_of_base()) {
            (Ty::View(_), None) => format!("VIEW_PLACE({base}, {offset}u)"),
            (Ty::View(_), Some(residue)) => format!("VIEW_WORD_PLACE({base}, {residue}, {offset}u)"),
            (_, None) if access.op.access_bytes() == 1 => format!("BYTE_PLACE({base}, {offset}u)"),
            (_, None) => format!("PLACE({base}, {offset}u)"),
            (_, Some(residue)) => format!("WORD_PLACE({base}, {residue}, {offset}u)"),
        }
    }

    /// Traps, unless an access through a scalar is in bounds.
    pub fn check_access(&mut self, inst: &Inst, access: Access) {
        if access.is_checked {
            let (offset, bytes) = (access.offset, access.op.access_bytes());
            line!(self, "CHECK_ACCESS({}, {}, {offset}u, {bytes})", inst.pc, inst.args[0]);
        }
    }

    /// For a lane that comes back at a resume point.
    pub(super) fn residue_tests(&self, point: &Inst) -> String {
        let Kind::Resume { residues, .. } = &point.kind else { return String::new() };
        let tests: Vec<_> = residues
            .iter()
            .map(|(slot, residue)| format!("WRONG_RESIDUE(IN_FRAME(i32, {slot}), {residue})"))
            .collect();
        if tests.is_empty() {
            return String::new();
        }
        let note = note_miss("1", Miss { pc: self.function.entry, slot: Miss::ADDRESSES });
        format!("if ({}) {{ {}{note}SIDE_EXIT_AT({}) }} ", tests.join(" | "), self.use_plain_copy(), point.pc)
    }
}

fn note_miss(is_wrong: &str, Miss { pc, slot }: Miss) -> String {
    format!("NOTE_MISS({is_wrong}, {pc}, {slot}) ")
}

//! Writes one function for a warp of lanes at once.
//!
//! The lanes that are running are a mask. Whatever is rare, a wrong guess included, is left to the interpreter.

mod access;
mod call;
mod control;
mod suitability;

pub use suitability::MAX_LOCKSTEP_SIZE;

use super::c::{self, PLAIN_LEAVE, Writer, more};
use crate::opt::ssa::{Function, Inst, Kind, Label};
use crate::opt::uniformity::Waiting;
use std::collections::{BTreeSet, HashSet};

const PARAMETERS: &[(&str, &str)] = &[
    ("Warp *restrict", "warp"),
    ("Mask", "mask"),
    ("s64", "fuel"),
    ("u32", "sp"),
    ("u32", "resume"),
    ("u32", "fence"),
];

struct Lockstep<'a> {
    c: Writer<'a>,
    function: &'a Function,
    /// All that are compiled with it.
    functions: &'a [Function],
    /// The blocks at whose ends lanes ever wait, and those at which they may be waiting now.
    joins: BTreeSet<Label>,
    waiting: Waiting,
    /// For each of those blocks: the next one out at which lanes may be waiting when it ends.
    onward: Vec<(Label, Option<Label>)>,
}

pub(super) fn write<'a>(c: Writer<'a>, functions: &'a [Function]) {
    let function = c.function;
    let masked = function.body.iter().flat_map(|inst| &inst.edges).filter(|edge| edge.is_masked);
    let joins = masked.map(|edge| edge.label).collect();
    let mut writer =
        Lockstep { c, function, functions, joins, waiting: Waiting::default(), onward: Vec::new() };
    writer.c.open_function(PARAMETERS);
    writer.declare_joins();
    writer.c.resume_jumps(None, arrival);
    writer.c.check_entry((!function.cannot_pause()).then_some("fuel < 0 || !fence"));
    (0..function.body.len()).for_each(|position| writer.instruction(position));
    writer.save_waiting_lanes();
    writer.c.close_function(PARAMETERS);
}

/// The function by which the dispatcher enters any of them, by its number.
pub(super) fn call_compiled(functions: &[(u32, &Function)]) -> String {
    let case = |&(number, function): &(u32, &Function)| {
        let (index, link, has_result) = (function.index, function.link_slot, u8::from(function.has_result()));
        let from_frame =
            |(slot, &param)| format!("{}_from_v(frame[{slot}])", c::scalar_type(function, param));
        let args = more(function.params.iter().enumerate().map(from_frame));
        let call = format!("function_{index}(warp, mask, fuel, sp, resume, fence{args})");
        format!("  case {number}: finish_call(warp, sp, {link}, {has_result}, {call}); break;\n")
    };
    format!(
        "\nINLINE void call_compiled(Warp *warp, Mask mask, s64 fuel, u32 sp, u32 function, u32 resume, u32 fence) {{
  GLOBAL const SlotRow *frame = SLOT_ROWS(warp) + sp;
  switch (function) {{
{}  }}
}}
",
        functions.iter().map(case).collect::<String>()
    )
}

/// Only the lanes that agree on what is uniform at a resume point go on. So whatever the dispatcher puts together is safe.
fn arrival(c: &Writer, point: &Inst) -> String {
    let (slots, mut tested) = (point.state.iter().flat_map(|state| &state.slots), HashSet::new());
    let uniform = slots.filter(|(_, operand)| {
        operand.value().is_some_and(|value| !c.function.is_varying(value) && tested.insert(value))
    });
    let tests: String = uniform
        .map(|&(slot, operand)| format!("AGREE({}, {slot}, {}) ", c.scalar_type(operand), point.pc))
        .collect();
    format!("{tests}ARRIVE({}) ", c.resume.position_of(point.pc))
}

impl Lockstep<'_> {
    fn instruction(&mut self, position: usize) {
        let inst = &self.function.body[position];
        self.waiting.pass(self.function, position);
        match inst.kind {
            Kind::Load(access) | Kind::Store(access) => self.access(inst, access),
            Kind::GlobalSet(global) => {
                let from = inst.args[0];
                line!(
                    self.c,
                    "SET_STATIC({global}, {}_bits_v({}))",
                    self.c.scalar_type(from),
                    self.c.vector(from)
                )
            }
            Kind::Least => line!(self.c, "{} = least(mask, {});", inst.results[0], inst.args[0]),
            Kind::Bulk(op) => self.bulk(inst, op),
            Kind::Call(ref call) => self.call(inst, call),
            Kind::Block(label) => self.open(label),
            Kind::End(label) => self.close(label),
            Kind::Loop => self.header(&inst.edges[0]),
            Kind::Repeat => self.repeat(&inst.edges[0]),
            Kind::Jump => line!(self.c, "{}", self.jump(&inst.edges[0])),
            Kind::Branch { when, .. } => self.branch(inst.args[0], when, &inst.edges[0]),
            Kind::Switch(ref indices) => self.switch(inst, indices),
            Kind::Return => self.finish(&inst.args),
            _ => self.c.common_instruction(position),
        }
        self.define_leave();
    }

    /// Running lanes that leave go on to save those that wait, from the innermost block out.
    fn define_leave(&mut self) {
        self.c.define_leave(
            &self.waiting.innermost().map_or(PLAIN_LEAVE.into(), |join| format!("goto {join}_exit")),
        );
    }
}

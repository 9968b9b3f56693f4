//! Prints the calls and returns that `trace.cl` logs, and the hypercalls among them.

use super::task::{SLOT, Task};
use crate::model::{START_INDEX, Value};
use crate::spec::RunSpec;
use gpuwasm_cl::abi::{MAX_TRACED_SLOTS, TRACED_THROW};
use gpuwasm_compiler::ValueType;
use std::fmt::Write;

/// Deeper calls are indented no further.
const MAX_INDENT: usize = 40;

/// What is kept of one job between its launches.
#[derive(Clone, Default)]
pub(crate) struct CallLog {
    /// What the lane has logged and has not been printed.
    pub entries: Vec<u8>,
    /// The `sp` of each open call.
    open: Vec<u32>,
}

impl CallLog {
    /// Closes the call at `sp`, which a tail call also does, and starts a line at its depth.
    fn start_line(&mut self, text: &mut String, index: u64, sp: u32) {
        self.open.truncate(self.open.partition_point(|&outer| outer < sp));
        _ = if index == START_INDEX { write!(text, "start: ") } else { write!(text, "job {index}: ") };
        _ = write!(text, "{:1$}", "", 2 * self.open.len().min(MAX_INDENT));
    }

    fn call(
        &mut self,
        text: &mut String,
        spec: &RunSpec,
        (index, function, sp): (u64, u32, u32),
        slots: &[u8],
    ) {
        self.start_line(text, index, sp);
        self.open.push(sp);
        let (program, name) = (spec.program(), spec.symbols().name(function));
        let verb = if program.is_import(function) { "hypercall" } else { "call" };
        _ = writeln!(
            text,
            "{verb} {}({})",
            printable(&name),
            list(&program.signature(function).params, slots)
        );
    }
}

impl Task {
    pub(super) fn print_calls(&mut self, spec: &RunSpec) {
        let Some(log) = &mut self.call_log else { return };
        let (program, entries, mut text) = (spec.program(), std::mem::take(&mut log.entries), String::new());
        let mut rest = &entries[..];
        while let Some(head) = rest.split_off(..SLOT as usize) {
            let [pc, sp]: [u32; 2] = bytemuck::pod_read_unaligned(head);
            let Some(function) = program.function_at(pc & !TRACED_THROW) else { break };
            let signature = program.signature(function);
            let slots = u64::from(MAX_TRACED_SLOTS.min(signature.link_slot().into()));
            let slots = rest.split_off(..(slots * SLOT) as usize).unwrap_or_default();
            if pc == program.entry(function) {
                log.call(&mut text, spec, (self.index, function, sp), slots);
                continue;
            }
            log.start_line(&mut text, self.index, sp);
            let name = printable(&spec.symbols().name(function));
            _ = match &signature.results[..] {
                _ if pc & TRACED_THROW != 0 => writeln!(text, "{name} throws"),
                [] => writeln!(text, "{name} returns"),
                results => writeln!(text, "{name} returns {}", list(results, slots)),
            };
        }
        spec.inspection.log_calls(&text);
    }

    pub(super) fn print_hypercall(&mut self, spec: &RunSpec, function: u32, request: &[u8]) {
        let (Some(log), mut text) = (&mut self.call_log, String::new()) else { return };
        log.call(&mut text, spec, (self.index, function, self.lane.sp), request);
        spec.inspection.log_calls(&text);
    }
}

fn list(types: &[ValueType], slots: &[u8]) -> String {
    let mut values: Vec<_> = Value::from_slots(types, slots).iter().map(Value::to_string).collect();
    values.extend((values.len() < types.len()).then(|| "...".into()));
    values.join(", ")
}

/// A name must not act on a terminal, or pass for another line.
fn printable(name: &str) -> String {
    name.escape_debug().to_string()
}

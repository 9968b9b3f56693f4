//! Writes one function for lockstep: its frame, its operators and its calls.

mod access;
mod call;
mod control;
mod resume;

use super::steps::{Step, Steps};
use super::uniform::{Analysis, State, Uniformity};
use super::{GLOBALS, Misses};
use crate::hot::calls;
use crate::ir::{Kind, Operand, Var};
use crate::opt::{Hot, bounds};
use gpuwasm_cl::abi::PAGE_BYTES;
use gpuwasm_cl::{Class, Op, Type};
use std::collections::{BTreeMap, HashMap};
use std::fmt::{Result, Write};

/// All that has been decided about a function.
#[derive(Clone, Copy)]
pub(super) struct Analyses<'a> {
    pub hot: &'a BTreeMap<u32, Hot>,
    pub function: &'a Hot,
    pub calls: &'a calls::CallPlan,
    pub resume: &'a crate::hot::resume::ResumePaths,
    pub steps: &'a Steps,
    pub uniform: &'a Analysis,
}

struct Writer<'a> {
    out: &'a mut String,
    plan: Analyses<'a>,
    misses: &'a Misses,
    bounds: bounds::BoundsChecks,
    /// The clusters that have been checked, and for each the distance from which its words are whole, if that was too.
    checked: HashMap<usize, Option<u64>>,
    /// Why lanes leave that must not come straight back.
    plain_copy_offset: String,
    /// The step that is being written.
    step: usize,
    /// The resume points that have a resume jump. Those in dead code have none.
    arrivals: Vec<u32>,
}

/// Gives the resume points at which it can be entered.
pub(super) fn function(
    out: &mut String,
    plan: Analyses,
    misses: &Misses,
    plain_copy_offset: u32,
) -> std::result::Result<Vec<u32>, std::fmt::Error> {
    // An access that needs no check still gains from its cluster's guess at alignment.
    let (bounds, plain_copy_offset) =
        (bounds::BoundsChecks::new(plan.function, |_| true), format!("TO_PLAIN_COPY | {plain_copy_offset}"));
    let mut writer = Writer {
        out,
        plan,
        misses,
        bounds,
        checked: HashMap::new(),
        plain_copy_offset,
        step: 0,
        arrivals: Vec::new(),
    };
    writer.prologue()?;
    for (number, (step, _)) in plan.steps.list.iter().enumerate() {
        writer.step = number;
        match *step {
            Step::Close(join) => writer.close(join)?,
            _ if plan.uniform.before[number].is_none() => {}
            Step::Plain => writer.instruction()?,
            _ => writer.control(step)?,
        }
    }
    writer.line("return exit_with(value, fuel, mask);")?;
    writer.chain()?;
    let arrivals = writer.arrivals;
    writeln!(out, "  EPILOGUE\n}}")?;
    if plan.calls.inlined {
        let (index, params) = (plan.function.ir.index, plan.function.ir.params());
        let args: String = params.iter().map(|param| format!(", {param}_v")).collect();
        writeln!(out, "NOINLINE Exit function_{index}{} {{", parameter_list(params))?;
        writeln!(out, "  return inline_{index}(warp, mask, fuel, sp, resume, fence{args});\n}}")?;
    }
    Ok(arrivals)
}

fn parameter_list(params: &[Var]) -> String {
    let own: String = params.iter().map(|param| format!(", {}_v {param}_v", param.ty.name())).collect();
    format!("(Warp *restrict warp, Mask mask, s64 fuel, u32 sp, u32 resume, u32 fence{own})")
}

/// A variable's type and slot, as most macros take it.
fn parts(var: Var) -> String {
    format!("{}, {}", var.ty.name(), var.slot)
}

impl<'a> Writer<'a> {
    fn line(&mut self, text: &str) -> Result {
        let indent = 2 + 2 * self.plan.steps.headers(self.step).count();
        if text.is_empty() { Ok(()) } else { writeln!(self.out, "{:indent$}{}", "", text.trim_end()) }
    }

    fn position(&self) -> usize {
        self.plan.steps.list[self.step].1.position
    }

    fn pc(&self) -> u32 {
        self.plan.function.pcs[self.position()]
    }

    /// Before a step that can be reached.
    fn state(&self, step: usize) -> &'a State {
        self.plan.uniform.before[step].as_ref().expect("only steps that can be reached are written")
    }

    fn is_uniform_in(&self, state: &State, var: Var) -> bool {
        state[self.plan.function.flow.index(var)] == Uniformity::Uniform
    }

    fn is_uniform(&self, operand: Operand) -> bool {
        operand.var().is_none_or(|var| self.is_uniform_in(self.state(self.step), var))
    }

    /// An operand for all lanes.
    fn vector(&self, operand: impl Into<Operand>) -> String {
        match operand.into() {
            operand if self.is_uniform(operand) => format!("SPLAT({}, {operand})", operand.ty().name()),
            operand => format!("{operand}_v"),
        }
    }

    fn saves(&self, state: &State, vars: impl Iterator<Item = Var>, lanes: &str) -> String {
        let save = |var| match self.is_uniform_in(state, var) {
            true => format!("SAVE_UNIFORM({}, {lanes}) ", parts(var)),
            false => format!("SAVE({}, {lanes}, {var}_v) ", parts(var)),
        };
        vars.map(save).collect()
    }

    /// Leaves ahead of the instruction at `position`.
    fn side_exit(&self, state: &State, position: usize, why: &str) -> String {
        let saves = self.saves(state, self.plan.function.flow.live_before(position), "mask");
        format!("{saves}SIDE_EXIT_AT({}, {why}, {})", self.plan.function.pcs[position], self.way_out())
    }

    fn side_exit_here(&self) -> String {
        self.side_exit(self.state(self.step), self.position(), &self.plain_copy_offset)
    }

    fn prologue(&mut self) -> Result {
        let (Hot { ir, flow, entry, .. }, uniform) = (self.plan.function, self.plan.uniform);
        let head = if self.plan.calls.inlined { "INLINE Exit inline" } else { "NOINLINE Exit function" };
        writeln!(self.out, "\n{head}_{}{} {{\n  PROLOGUE", ir.index, parameter_list(ir.params()))?;
        for var in &flow.vars {
            let (ty, is_param) = (var.ty.name(), ir.params().contains(var));
            let vector = if is_param { String::new() } else { format!(" {ty}_v {var}_v = 0;") };
            writeln!(self.out, "  {ty} {var} = 0;{vector}")?;
        }
        for position in self.bounds.clusters.keys() {
            writeln!(self.out, "  u64 range_{position};")?;
        }
        self.declare_joins()?;
        self.resume_jumps(None)?;

        let guesses = self.guesses(&uniform.entry, self.state(0), 0);
        let (differs, notes, assumptions) = control::guard(&guesses, *entry);
        let stuck = format!("sp + {} > warp->stack_slots{differs}", ir.frame_slots);
        let pause = if super::is_straight(&self.plan.function.ir) { "" } else { " || fuel < 0 || !fence" };
        let saves = self.saves(&uniform.entry, ir.params().iter().copied(), "mask");
        let why = format!("{stuck} ? {} : 0", self.plain_copy_offset);
        line!(
            self,
            "if (UNLIKELY({stuck}{pause})) {{ {notes}{saves}SIDE_EXIT_AT({entry}, {why}, side_exit) }}"
        )?;
        self.line(&assumptions)
    }

    fn instruction(&mut self) -> Result {
        self.check_cluster()?;
        let inst = &self.plan.function.ir.body[self.position()];
        let is_scalar = inst.kind.uses().all(|var| self.is_uniform(var.into()));
        match inst.kind {
            Kind::Copy { to, from } if is_scalar => line!(self, "{to} = {from};"),
            Kind::Copy { to, from } => line!(self, "{to}_v = {from}_v;"),
            Kind::Unary { op, to, a } => self.operator(op, to, &[a.into()]),
            Kind::Binary { op, to, a, b } => self.operator(op, to, &[a.into(), b]),
            Kind::Select { to, a, b, condition } if is_scalar => {
                line!(self, "{to} = {condition} ? {a} : {b};")
            }
            Kind::Select { to, a, b, condition } => {
                let [a, b, condition] = [a, b, condition].map(|var| self.vector(var));
                line!(self, "{to}_v = PICK({}, {condition} != 0, {a}, {b});", to.ty.name())
            }
            Kind::Load { op, to, address, offset } => self.load(op, to, address, offset),
            Kind::Store { op, address, offset, value } => self.store(op, address, offset, value),
            Kind::GlobalGet { to, global } => {
                line!(self, "{to}_v = {}_from_v(STATIC({global}));", to.ty.name())?;
                self.guard_read(to, GLOBALS)
            }
            Kind::GlobalSet { global, from } => {
                line!(self, "SET_STATIC({global}, {}_bits_v({}))", from.ty.name(), self.vector(from))
            }
            Kind::MemorySize { to } => line!(self, "{to} = (i32)(heap_bytes / {PAGE_BYTES});"),
            Kind::Bulk(ref bulk) => self.bulk(bulk),
            Kind::Call(ref call) => self.call(call, inst.pending),
            Kind::Unreachable => {
                line!(self, "SIDE_EXIT_AT({}, TRAP_Unreachable, {})", self.pc(), self.way_out())
            }
            _ => unreachable!("jumps are steps of their own, and SIMD is not compiled for lockstep"),
        }
    }

    fn operator(&mut self, op: Op, to: Var, operands: &[Operand]) -> Result {
        let (form, check) = if operands.iter().all(|&operand| self.is_uniform(operand)) {
            ("", "CHECK")
        } else {
            ("_v", "CHECK_LANES")
        };
        let text =
            |&operand: &Operand| if form.is_empty() { operand.to_string() } else { self.vector(operand) };
        let mut texts: Vec<_> = operands.iter().map(text).collect();
        if op.class() == Class::Checked {
            line!(
                self,
                "{check}({}, {op:?}_trap{form}({}), {})",
                self.pc(),
                texts.join(", "),
                self.way_out()
            )?;
            // Lanes that are not running divide too.
            if let ([_, Operand::Var(divisor)], "_v") = (operands, form) {
                texts[1] = format!("BLEND({}, mask, {}, 1)", divisor.ty.name(), texts[1]);
            }
        }
        let value = format!("{op:?}{form}({})", texts.join(", "));
        match op.class() == Class::Arithmetic && self.plan.function.flow.is_seen(self.position(), to) {
            true => line!(self, "{to}{form} = canonical_{}{form}({value});", to.ty.name()),
            false => line!(self, "{to}{form} = {value};"),
        }
    }

    /// Tests the guess, if there is one, that all lanes have read one value.
    fn guard_read(&mut self, to: Var, kind: u16) -> Result {
        let mut after = self.state(self.step + 1).clone();
        if to.ty != Type::I32 || !self.is_uniform_in(&after, to) {
            return Ok(());
        }
        after[self.plan.function.flow.index(to)] = Uniformity::Varying;
        let (scope, slot) = (self.plan.steps.scope_pc(self.plan.function, self.step), to.slot);
        let exit = self.side_exit(&after, self.position() + 1, "0");
        line!(self, "if (UNLIKELY(DIFFERS({slot}))) {{ note_miss(warp, 1, {scope}, {kind}); {exit} }}")?;
        line!(self, "ASSUME_UNIFORM({slot})")
    }
}

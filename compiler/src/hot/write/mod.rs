//! Writes one hot function as C: a line for each instruction, and `goto` for control flow.

mod access;
mod call;
mod exits;
mod loops;

use super::calls;
use super::resume::{self, Landing};
use crate::Program;
use crate::ir::{Inst, Kind, Label, Var, Vector};
use crate::opt::{Guards, Hot};
use gpuwasm_cl::abi::PAGE_BYTES;
use gpuwasm_cl::{Class, Op, Type};
use std::fmt::{Result, Write};

/// How far past a branch a call still says how likely it is.
const MAX_STRAIGHT_RUN: usize = 64;

struct Writer<'a> {
    out: &'a mut String,
    program: &'a Program,
    function: &'a Hot,
    calls: &'a calls::CallPlan,
    resume: &'a resume::ResumePaths,
    /// Of the instruction that is being written.
    position: usize,
    guards: &'a Guards,
    /// Whether each loop has one exit, and the loops around the position that have.
    has_loop_exits: bool,
    exits: Vec<Label>,
    /// From the function's bytecode to the copy of it that has no `Compiled` instructions.
    plain_copy_offset: u32,
}

pub(super) fn function(
    out: &mut String,
    program: &Program,
    (function, guards): (&Hot, &Guards),
    calls: &calls::CallPlan,
    resume: &resume::ResumePaths,
    (plain_copy_offset, has_loop_exits): (u32, bool),
) -> Result {
    let mut writer = Writer {
        out,
        program,
        function,
        calls,
        resume,
        position: 0,
        guards,
        has_loop_exits,
        exits: Vec::new(),
        plain_copy_offset,
    };
    if calls.is_recursive() {
        writer.define_return_test()?;
    }
    writer.prologue()?;
    for (position, inst) in function.ir.body.iter().enumerate() {
        writer.position = position;
        writer.checks_ahead()?;
        writer.instruction(inst)?;
    }
    writeln!(out, "  EPILOGUE\n}}")?;
    if calls.inlined {
        let (index, params) = (function.ir.index, function.ir.params());
        writeln!(out, "NOINLINE Exit function_{index}{} {{", parameter_list(params))?;
        writeln!(out, "  return inline_{index}(vm, fuel, sp, resume{});\n}}", more_arguments(params))?;
    }
    Ok(())
}

fn parameter_list(params: &[Var]) -> String {
    let own: String = params.iter().map(|param| format!(", {} {param}", param.ty.name())).collect();
    format!("(Vm *restrict vm, s64 fuel, u32 sp, u32 resume{own})")
}

fn more_arguments(vars: &[Var]) -> String {
    vars.iter().map(|var| format!(", {var}")).collect()
}

/// `SAVE` or `RESTORE` for each variable.
fn each(action: &str, vars: impl IntoIterator<Item = Var>) -> String {
    vars.into_iter().map(|var| format!("{action}({}, {}) ", var.ty.name(), var.slot)).collect()
}

pub(super) fn charge(fuel: impl Into<i64>) -> String {
    match fuel.into() {
        0 => String::new(),
        fuel => format!("fuel -= {fuel}; "),
    }
}

impl Writer<'_> {
    fn line(&mut self, text: &str) -> Result {
        let depth = self.function.flow.loop_depth.get(self.position).map_or(0, |&depth| usize::from(depth));
        writeln!(self.out, "{:indent$}{}", "", text.trim_end(), indent = 2 + 2 * depth)
    }

    fn pc(&self) -> u32 {
        self.function.pcs[self.position]
    }

    fn prologue(&mut self) -> Result {
        let Hot { ir, flow, entry, .. } = self.function;
        let head = if self.calls.inlined { "INLINE Exit inline" } else { "NOINLINE Exit function" };
        writeln!(self.out, "\n{head}_{}{} {{\n  PROLOGUE", ir.index, parameter_list(ir.params()))?;
        for ty in [Type::I32, Type::I64, Type::F32, Type::F64, Type::Upper] {
            let vars = flow.vars.iter().filter(|var| var.ty == ty && !ir.params().contains(var));
            let names: Vec<_> = vars.map(ToString::to_string).collect();
            if !names.is_empty() {
                writeln!(self.out, "  {} {};", ty.name(), names.join(", "))?;
            }
        }
        for position in self.guards.bounds.clusters.keys() {
            writeln!(self.out, "  u64 range_{position};")?;
        }
        self.declare_cursors()?;
        if self.calls.is_recursive() {
            writeln!(self.out, "  RECURSIVE_PROLOGUE")?;
        }
        writeln!(self.out, "top:")?;
        self.position = usize::MAX;
        self.resume_jumps(None)?;
        // Without calls, only a loop can keep the function from returning soon, and most loops pause by themselves.
        let mut loops = self.guards.loops.loops.keys();
        let is_brief = self.calls.sites.is_empty() && loops.all(|&label| self.guards.loops.has_pause(label));
        let pause = if is_brief { "" } else { " || UNLIKELY(fuel < 0)" };
        let saves = each("SAVE", ir.params().iter().copied());
        line!(
            self,
            "if (!frame_fits(vm, sp, {}){pause}) {{ {saves}SIDE_EXIT_AT({entry}) }}",
            ir.frame_slots
        )?;
        for local in flow.live_before(0).filter(|var| var.slot > ir.signature.link_slot()) {
            line!(self, "{local} = 0;")?;
        }
        Ok(())
    }

    fn resume_jumps(&mut self, header: Option<Label>) -> Result {
        let jumps = self.resume.from(header);
        if jumps.is_empty() {
            return Ok(());
        }
        self.line("if (resume) switch (resume) {")?;
        for jump in jumps {
            let arrive = |pc| format!("case {pc}: {}resume = 0; ", self.test_of_guesses(pc));
            let arrives = jump.arrives.map(arrive).unwrap_or_default();
            let passes: String = jump.passes.iter().map(|pc| format!("case {pc}: ")).collect();
            let frame = if jump.is_in_large_loop { "RESTORE_FRAME " } else { "" };
            let restores = format!("{frame}{}", each("RESTORE", jump.restores.iter().copied()));
            match jump.landing {
                Landing::Header(label) => line!(self, "  {arrives}{passes}{restores}goto {label}_start;")?,
                Landing::Return(pc) => line!(self, "  {arrives}{restores}goto R{pc};")?,
            }
        }
        self.line("  default: __builtin_unreachable();")?;
        self.line("}")
    }

    /// For a lane that comes back at `pc`, whose frame is still as it was saved.
    fn test_of_guesses(&self, pc: u32) -> String {
        let assumed = self.guards.alignment.assumed.get(&pc).into_iter().flatten();
        let tests: Vec<_> = assumed
            .map(|(var, residue)| format!("WRONG_RESIDUE(IN_FRAME(i32, {}), {residue})", var.slot))
            .collect();
        match tests.is_empty() {
            true => String::new(),
            false => {
                format!("if ({}) {{ {}SIDE_EXIT_AT({pc}) }} ", tests.join(" | "), self.use_plain_copy(true))
            }
        }
    }

    fn instruction(&mut self, inst: &Inst) -> Result {
        match inst.kind {
            Kind::Copy { to, from } => line!(self, "{to} = {from};"),
            Kind::Unary { op, to, a } => self.operator(op, to, &a.to_string()),
            Kind::Binary { op, to, a, b } => self.operator(op, to, &format!("{a}, {b}")),
            Kind::Select { to, a, b, condition } => line!(self, "{to} = {condition} ? {a} : {b};"),
            Kind::Load { op, to, address, offset } => self.load(op, to, address, offset),
            Kind::Store { op, address, offset, value } => self.store(op, address, offset, value),
            Kind::Vector(ref vector) => self.vector(vector),
            Kind::GlobalGet { to, global } => line!(self, "{to} = {}_from(STATIC({global}));", to.ty.name()),
            Kind::GlobalSet { global, from } => {
                line!(self, "STATIC({global}) = {}_bits({from});", from.ty.name())
            }
            Kind::MemorySize { to } => line!(self, "{to} = (i32)(heap_bytes / {PAGE_BYTES});"),
            Kind::Bulk(ref bulk) => self.bulk(bulk),
            Kind::Call(ref call) => self.call(call, inst.pending),
            Kind::Block(_) => Ok(()),
            Kind::Loop(label) => self.loop_header(label),
            Kind::End(label) if self.function.ir.labels[label.index()].is_loop => self.close_exit(label),
            Kind::End(label) => line!(self, "{label}:;"),
            Kind::Br(label) => line!(self, "{}", self.jump(inst, label)),
            Kind::BrIf { condition, when, label } => self.branch(inst, (condition, when), label),
            Kind::BrTable { index, ref labels } => self.switch(inst, index, labels),
            Kind::Return(ref results) => self.finish(results, inst.pending),
            Kind::Unreachable => line!(self, "TRAP_AT({}, TRAP_Unreachable)", self.pc()),
        }
    }

    fn operator(&mut self, op: Op, to: Var, operands: &str) -> Result {
        if op.class() == Class::Checked {
            line!(self, "CHECK({}, {op:?}_trap({operands}))", self.pc())?;
        }
        if op.class() == Class::Arithmetic && self.function.flow.is_seen(self.position, to) {
            return line!(self, "{to} = canonical_{}({op:?}({operands}));", to.ty.name());
        }
        line!(self, "{to} = {op:?}({operands});")
    }

    fn vector(&mut self, vector: &Vector) -> Result {
        let operand = |vars: &[Var]| match vars {
            [lower, upper] => format!("v128_of({lower}, {upper})"),
            _ => vars[0].to_string(),
        };
        let value =
            format!("{:?}({})", vector.op, vector.operands().map(operand).collect::<Vec<_>>().join(", "));
        match vector.results[..] {
            [lower, upper] => line!(self, "SPLIT({lower}, {upper}, {value})"),
            _ => line!(self, "{} = {value};", vector.results[0]),
        }
    }

    fn side_exit_here(&self) -> String {
        format!(
            "{{ {}SIDE_EXIT_AT({}) }}",
            each("SAVE", self.function.flow.live_before(self.position)),
            self.pc()
        )
    }

    fn branch(&mut self, inst: &Inst, (condition, when): (Var, bool), label: Label) -> Result {
        let [taken, not_taken] = if when { ["", "!"] } else { ["!", ""] };
        let target = self.function.ir.labels[label.index()].position;
        let test = match [target, self.position].map(|start| self.leads_to_cold_call(start)) {
            [true, false] => format!("UNLIKELY({taken}{condition})"),
            [false, true] => format!("!UNLIKELY({not_taken}{condition})"),
            _ => format!("{taken}{condition}"),
        };
        match self.is_loop_test() {
            true => self.loop_test(inst, &test, label),
            false => line!(self, "if ({test}) {{ {} }}", self.jump(inst, label)),
        }
    }

    /// Whether a lane that passes `start` is sure to make a cold call soon.
    fn leads_to_cold_call(&self, start: usize) -> bool {
        let following = self.function.ir.body.iter().enumerate().skip(start + 1).take(MAX_STRAIGHT_RUN);
        let mut straight =
            following.take_while(|(_, inst)| inst.kind.targets().is_empty() && inst.kind.falls_through());
        straight.any(|(position, _)| self.calls.sites.get(&position).is_some_and(|site| site.is_cold))
    }

    fn jump(&self, inst: &Inst, label: Label) -> String {
        format!(
            "{}{}{}",
            charge(self.function.ir.charge(inst, label)),
            self.next_iteration(label),
            self.goto(label)
        )
    }

    fn switch(&mut self, inst: &Inst, index: Var, labels: &[Label]) -> Result {
        let (&default, listed) = labels.split_last().expect("there is a default");
        let mut cases: Vec<_> = (0..).zip(listed).filter(|&(_, &label)| label != default).collect();
        cases.sort_by_key(|&(_, label): &(u32, _)| label.0);
        line!(self, "switch ({index}) {{")?;
        for group in cases.chunk_by(|a, b| a.1 == b.1) {
            let values: String = group.iter().map(|(value, _)| format!("case {value}: ")).collect();
            line!(self, "  {values}{}", self.jump(inst, *group[0].1))?;
        }
        line!(self, "  default: {}", self.jump(inst, default))?;
        self.line("}")
    }
}

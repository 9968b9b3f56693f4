//! Writes one hot function as C: a line for each instruction, and `goto` for control flow.

use super::Hot;
use super::bounds;
use super::calls::{self, Route};
use super::resume::{self, Landing};
use crate::Program;
use crate::ir::{Bulk, Call, Callee, Inst, Kind, Label, Operand, Var};
use gpuwasm_cl::abi::{PAGE_BYTES, SPACE_HEAP};
use gpuwasm_cl::{Class, Control, Op, Type};
use std::fmt::{Result, Write};

struct Writer<'a> {
    out: &'a mut String,
    program: &'a Program,
    function: &'a Hot,
    calls: &'a calls::Plan,
    resume: &'a resume::Plan,
    /// Of the instruction that is being written.
    position: usize,
    bounds: bounds::Plan,
    /// From the function's bytecode to the copy of it that has no `Compiled` instructions.
    detour: u32,
}

macro_rules! line {
    ($writer:expr, $($format:tt)*) => {{
        let text = format!($($format)*);
        $writer.line(&text)
    }};
}

pub(super) fn write(
    out: &mut String,
    program: &Program,
    function: &Hot,
    calls: &calls::Plan,
    resume: &resume::Plan,
    detour: u32,
) -> Result {
    let bounds = bounds::Plan::new(function);
    let mut writer = Writer { out, program, function, calls, resume, position: 0, bounds, detour };
    writer.prologue()?;
    for (position, inst) in function.ir.body.iter().enumerate() {
        writer.position = position;
        writer.check_cluster()?;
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

fn charge(fuel: impl Into<i64>) -> String {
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
        for ty in [Type::I32, Type::I64, Type::F32, Type::F64] {
            let vars = flow.vars.iter().filter(|var| var.ty == ty && !ir.params().contains(var));
            let names: Vec<_> = vars.map(ToString::to_string).collect();
            if !names.is_empty() {
                writeln!(self.out, "  {} {};", ty.name(), names.join(", "))?;
            }
        }
        for position in self.bounds.clusters.keys() {
            writeln!(self.out, "  u64 range_{position};")?;
        }
        writeln!(self.out, "top:")?;
        self.position = usize::MAX;
        self.hops(None)?;
        // Without calls, only a loop can keep the function from returning soon.
        let pause = if self.calls.sites.is_empty() { "" } else { " || UNLIKELY(fuel < 0)" };
        let saves = each("SAVE", ir.params().iter().copied());
        line!(self, "if (!frame_fits(vm, sp, {}){pause}) {{ {saves}LEAVE_AT({entry}) }}", ir.frame_slots)?;
        for local in flow.live_before(0).filter(|var| var.slot > ir.signature.link_slot()) {
            line!(self, "{local} = 0;")?;
        }
        Ok(())
    }

    fn hops(&mut self, header: Option<Label>) -> Result {
        let hops = self.resume.from(header);
        if hops.is_empty() {
            return Ok(());
        }
        self.line("if (resume) switch (resume) {")?;
        for hop in hops {
            let arrives: String = hop.arrives.iter().map(|pc| format!("case {pc}: resume = 0; ")).collect();
            let passes: String = hop.passes.iter().map(|pc| format!("case {pc}: ")).collect();
            let restores = each("RESTORE", hop.restores.iter().copied());
            match hop.landing {
                Landing::Header(label) => line!(self, "  {arrives}{passes}{restores}goto {label}_start;")?,
                Landing::Return(pc) => line!(self, "  {arrives}{restores}goto R{pc};")?,
            }
        }
        self.line("  default: __builtin_unreachable();")?;
        self.line("}")
    }

    fn instruction(&mut self, inst: &Inst) -> Result {
        match inst.kind {
            Kind::Copy { to, from } => line!(self, "{to} = {from};"),
            Kind::Unary { op, to, a } => self.operator(op, to, &a.to_string()),
            Kind::Binary { op, to, a, b } => self.operator(op, to, &format!("{a}, {b}")),
            Kind::Select { to, a, b, condition } => line!(self, "{to} = {condition} ? {a} : {b};"),
            Kind::Load { op, to, address, offset } => {
                let at = self.check_access(op, address, offset)?;
                line!(self, "{to} = {op:?}(heap, {at});")
            }
            Kind::Store { op, address, offset, value } => {
                let at = self.check_access(op, address, offset)?;
                line!(self, "{op:?}(heap, {at}, {value});")
            }
            Kind::GlobalGet { to, global } => line!(self, "{to} = {}_from(STATIC({global}));", to.ty.name()),
            Kind::GlobalSet { global, from } => {
                line!(self, "STATIC({global}) = {}_bits({from});", from.ty.name())
            }
            Kind::MemorySize { to } => line!(self, "{to} = (i32)(heap_bytes / {PAGE_BYTES});"),
            Kind::Bulk(ref bulk) => self.bulk(bulk),
            Kind::Call(ref call) => self.call(call, inst.pending),
            Kind::Block(_) => Ok(()),
            Kind::Loop(label) => self.loop_header(label),
            Kind::End(label) if self.function.ir.labels[label.index()].is_loop => Ok(()),
            Kind::End(label) => line!(self, "{label}:;"),
            Kind::Br(label) => line!(self, "{}", self.jump(inst, label)),
            Kind::BrIf { condition, when, label } => {
                line!(
                    self,
                    "if ({}{condition}) {{ {} }}",
                    if when { "" } else { "!" },
                    self.jump(inst, label)
                )
            }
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

    fn check_cluster(&mut self) -> Result {
        let Some(&bounds::Cluster { anchor: (base, addend), below, bytes }) =
            self.bounds.clusters.get(&self.position)
        else {
            return Ok(());
        };
        let (range, addend) = (self.position, addend.map_or(String::new(), |addend| format!(" + {addend}")));
        let below = if below > 0 { format!(" - {below}u") } else { String::new() };
        line!(self, "range_{range} = {base}{addend}{below};")?;
        let (detour, leave) = (self.detour, self.leave_here());
        line!(
            self,
            "if (OUT_OF_BOUNDS(range_{range}, {bytes}ul, heap_bytes)) {{ vm->detour = {detour}; {leave} }}"
        )
    }

    /// Checks an access unless it is known to be in bounds, and gives its address.
    fn check_access(
        &mut self,
        op: Op,
        address: Operand,
        offset: u32,
    ) -> std::result::Result<String, std::fmt::Error> {
        let (Class::Load(bytes) | Class::Store(bytes)) = op.class() else {
            unreachable!("{op:?} is no access")
        };
        if let Some((cluster, distance)) = self.bounds.covered.get(&self.position) {
            return Ok(format!("range_{cluster} + {distance}"));
        }
        let initial = self.program.initial_bytes()[SPACE_HEAP as usize];
        let known = matches!(address, Operand::Const(_, base) if base + u64::from(offset) + u64::from(bytes) <= initial);
        let at = format!("AT({address}, {offset}u)");
        if !known {
            line!(self, "CHECK_ACCESS({}, {at}, {bytes})", self.pc())?;
        }
        Ok(at)
    }

    fn leave_here(&self) -> String {
        format!(
            "{{ {}LEAVE_AT({}) }}",
            each("SAVE", self.function.flow.live_before(self.position)),
            self.pc()
        )
    }

    fn bulk(&mut self, bulk: &Bulk) -> Result {
        let (condition, action) = match (bulk.op, &bulk.args[..]) {
            (Control::MemoryFill, [to, value, bytes]) => {
                (format!("SHORT_RANGE({to}, {bytes})"), format!("FILL_SHORT({to}, {value}, {bytes})"))
            }
            (Control::MemoryCopy, [to, from, bytes]) => (
                format!("SHORT_RANGE(MAX({to}, {from}), {bytes})"),
                format!("MOVE_SHORT({to}, {from}, {bytes})"),
            ),
            _ => return line!(self, "{}", self.leave_here()),
        };
        line!(self, "if (UNLIKELY(!{condition})) {}", self.leave_here())?;
        self.line(&action)
    }

    /// Jumps back to the loop may pause. The way in does not, so a resumed lane makes progress.
    fn loop_header(&mut self, label: Label) -> Result {
        line!(self, "goto {label}_start;")?;
        line!(self, "{label}: if (PAUSE_AT({})) {}", self.pc(), self.leave_here())?;
        line!(self, "{label}_start:;")?;
        self.hops(Some(label))
    }

    fn jump(&self, inst: &Inst, label: Label) -> String {
        format!("{}goto {label};", charge(self.function.ir.charge(inst, label)))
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

    fn call(&mut self, call: &Call, pending: u32) -> Result {
        let Call { base, link, args, results, .. } = call;
        let (site, back, charge) = (self.calls.sites[&self.position], self.pc() + 1, charge(pending));
        let saves =
            each("SAVE", self.function.flow.live_before(self.position + 1).filter(|var| var.slot < *base));
        let push = format!("{saves}PUSH_FRAME({base}, {link}, {back}) {charge}");
        match site.route {
            Route::Direct { callee, inline } => {
                let (form, args) = (if inline { "inline" } else { "function" }, more_arguments(args));
                line!(self, "exit = {form}_{callee}(vm, fuel - {pending}, sp + {base}, 0{args});")?;
                line!(self, "if (HAS_LEFT(exit)) {{ {saves}UNWIND({link}, {back}) }}")?;
                self.line("fuel = exit.fuel;")?;
                if let Some((first, others)) = results.split_first() {
                    let others = each("RESTORE", others.iter().copied());
                    line!(self, "{first} = {}_from(exit.value); {others}", first.ty.name())?;
                }
            }
            Route::Recursive => {
                let params = self.function.ir.params().iter().zip(args);
                let params: String = params.map(|(param, arg)| format!("{param} = {arg}; ")).collect();
                line!(self, "{push}{params}resume = 0; goto top;")?;
            }
            Route::Dispatched => {
                match call.callee {
                    Callee::Direct(callee) => line!(self, "pc = {};", self.program.entry(callee))?,
                    Callee::Indirect { table, signature, index } => {
                        line!(self, "pc = indirect_target(vm, {table}, {signature}, {index});")?;
                        line!(self, "if (UNLIKELY(!pc)) LEAVE_AT({})", self.pc())?;
                    }
                }
                line!(self, "{}{push}goto leave;", each("SAVE", args.iter().copied()))?;
            }
        }
        if site.resumes { line!(self, "R{back}:;") } else { Ok(()) }
    }

    fn finish(&mut self, results: &[Var], pending: u32) -> Result {
        let value = results.first().map_or("0".into(), |first| format!("{}_bits({first})", first.ty.name()));
        let mut text = each("SAVE", results.iter().skip(1).copied()) + &charge(pending);
        if self.calls.sites.values().any(|site| site.route == Route::Recursive) {
            let link = self.function.ir.signature.link_slot();
            write!(text, "RETURN_TO_SELF({link}, {}, {value}) ", u8::from(!results.is_empty()))?;
        }
        line!(self, "{text}return exit_with({value}, fuel);")
    }
}

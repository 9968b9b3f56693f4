//! The C that both writers share: values, operators, side exits and resume paths.
//!
//! Each value is a variable. In lockstep a varying one is a vector, whose type and operators have names that end in `_v`.

use super::resume::ResumePaths;
use crate::opt::calls::Inlining;
use crate::opt::ssa::{Edge, FrameState, Function, Inst, Kind, Label, Operand, Ty, Value};
use gpuwasm_cl::abi::PAGE_BYTES;
use gpuwasm_cl::{Class, Op, V128, VectorOp};
use std::collections::{BTreeMap, HashSet};

pub(super) struct Writer<'a> {
    out: &'a mut String,
    pub function: &'a Function,
    pub resume: &'a ResumePaths<'a>,
    /// From the function's bytecode to the copy of it that has no `Compiled` instructions.
    pub plain_copy_offset: u32,
    /// The loops around the line that is being written.
    pub depth: usize,
    /// What the macro `LEAVE` now stands for.
    leave: String,
}

/// Straight to the label of that name in the epilogue.
pub(super) const PLAIN_LEAVE: &str = "goto to";

pub(super) fn charge(fuel: impl Into<i64>) -> String {
    match fuel.into() {
        0 => String::new(),
        fuel => format!("fuel -= {fuel}; "),
    }
}

/// The labels of a `switch`.
pub(super) fn cases(values: &[u32]) -> String {
    values.iter().map(|value| format!("case {value}: ")).collect()
}

/// To go on with a list of arguments.
pub(super) fn more(items: impl Iterator<Item = String>) -> String {
    items.map(|item| format!(", {item}")).collect()
}

pub(super) fn callee_name(callee: u32, inline: bool) -> String {
    format!("{}_{callee}", if inline { "inline" } else { "function" })
}

/// Its type in C, as a scalar.
pub(super) fn scalar_type(function: &Function, operand: impl Into<Operand>) -> &'static str {
    match function.ty(operand) {
        Ty::Number(ty) => ty.name(),
        Ty::Window(_) => "u64",
        Ty::View(_) => "View",
    }
}

impl<'a> Writer<'a> {
    pub fn new(
        out: &'a mut String,
        function: &'a Function,
        resume: &'a ResumePaths,
        plain_copy_offset: u32,
    ) -> Self {
        Self { out, function, resume, plain_copy_offset, depth: 0, leave: PLAIN_LEAVE.into() }
    }

    pub fn line(&mut self, text: &str) {
        if !text.is_empty() {
            self.unindented(&format!("{:indent$}{}", "", text.trim_end(), indent = 2 + 2 * self.depth));
        }
    }

    pub fn unindented(&mut self, text: &str) {
        self.out.push_str(text);
        self.out.push('\n');
    }

    /// Says where the side exits that follow go first.
    pub fn define_leave(&mut self, definition: &str) {
        if self.leave != definition {
            self.leave = definition.into();
            self.unindented(&format!("#undef LEAVE\n#define LEAVE(to) {definition}"));
        }
    }

    pub fn scalar_type(&self, operand: impl Into<Operand>) -> &'static str {
        scalar_type(self.function, operand)
    }

    fn suffix(&self, operand: impl Into<Operand>) -> &'static str {
        if self.function.is_varying(operand) { "_v" } else { "" }
    }

    pub fn type_of(&self, operand: impl Into<Operand> + Copy) -> String {
        format!("{}{}", self.scalar_type(operand), self.suffix(operand))
    }

    /// An operand for all lanes.
    pub fn vector(&self, operand: Operand) -> String {
        match self.function.is_varying(operand) {
            true => operand.to_string(),
            false => format!("SPLAT({}, {operand})", self.scalar_type(operand)),
        }
    }

    /// An operand as a vector if `other` is one.
    fn like(&self, operand: Operand, other: Value) -> String {
        if self.function.is_varying(other) { self.vector(operand) } else { operand.to_string() }
    }

    /// `common` has the parameters that all functions start with, each as its type and its name.
    pub fn open_function(&mut self, common: &[(&str, &str)]) {
        let function = self.function;
        let form = match function.inlining {
            Inlining::Nowhere => "NOINLINE",
            Inlining::InCallers => "INLINE",
            Inlining::InKernel => "IN_KERNEL",
        };
        let name = callee_name(function.index, function.inlining == Inlining::InCallers);
        let head = format!("{name}({})", self.parameters(common));
        self.unindented(&format!("\n{form} Exit {head} {{\n  PROLOGUE"));
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        for &value in function.body.iter().flat_map(|inst| function.defs(inst)) {
            by_type.entry(self.type_of(value)).or_default().push(value.to_string());
        }
        by_type.iter().for_each(|(ty, names)| line!(self, "{ty} {};", names.join(", ")));
    }

    /// A function that is inlined has a copy that is not, for other callers and the dispatcher.
    pub fn close_function(&mut self, common: &[(&str, &str)]) {
        self.define_leave(PLAIN_LEAVE);
        self.unindented("  EPILOGUE\n}");
        let Function { index, inlining: Inlining::InCallers, params, .. } = self.function else { return };
        let args: Vec<_> = common
            .iter()
            .map(|(_, name)| name.to_string())
            .chain(params.iter().map(Value::to_string))
            .collect();
        let (parameters, args) = (self.parameters(common), args.join(", "));
        self.unindented(&format!(
            "NOINLINE Exit function_{index}({parameters}) {{\n  return inline_{index}({args});\n}}"
        ));
    }

    fn parameters(&self, common: &[(&str, &str)]) -> String {
        let own = self.function.params.iter().map(|&param| format!("{} {param}", self.type_of(param)));
        common.iter().map(|(ty, name)| format!("{ty} {name}")).chain(own).collect::<Vec<_>>().join(", ")
    }

    /// Gives each parameter its argument, all at once.
    pub fn moves(&self, params: &[Value], args: &[Operand]) -> String {
        let moved: Vec<_> = params
            .iter()
            .copied()
            .zip(args.iter().copied())
            .filter(|&(param, arg)| arg != param.into())
            .collect();
        let (mut copies, mut moves) = (String::new(), String::new());
        let overwritten: HashSet<Operand> = moved.iter().map(|&(param, _)| param.into()).collect();
        for (param, arg) in moved {
            let mut text = self.like(arg, param);
            if overwritten.contains(&arg) {
                copies += &format!("{} next_{param} = {text}; ", self.type_of(param));
                text = format!("next_{param}");
            }
            moves += &format!("{param} = {text}; ");
        }
        if copies.is_empty() { moves } else { format!("{{ {copies}{moves}}} ") }
    }

    /// All that taking an edge does before it goes there.
    pub fn pass_on(&self, edge: &Edge) -> String {
        charge(edge.charge) + &self.moves(&self.function.labels[edge.label].params, &edge.args)
    }

    pub fn saves(&self, slots: impl IntoIterator<Item = (u16, Operand)>) -> String {
        slots
            .into_iter()
            .map(|(slot, operand)| format!("SAVE({}, {slot}, {operand}) ", self.type_of(operand)))
            .collect()
    }

    pub fn restores(&self, slots: impl IntoIterator<Item = (u16, Value)>) -> String {
        slots
            .into_iter()
            .map(|(slot, value)| format!("RESTORE({}, {slot}, {value}) ", self.type_of(value)))
            .collect()
    }

    /// What a caller keeps in its frame, which lies below the callee's `base`.
    pub fn saves_below(&self, call: &Inst, base: u16) -> String {
        let slots = call.state.iter().flat_map(|state| &state.slots).copied();
        self.saves(slots.filter(|&(slot, _)| slot < base))
    }

    pub fn side_exit(&self, state: &FrameState) -> String {
        format!("LEAVING {}SIDE_EXIT_AT({})", self.saves(state.slots.iter().copied()), state.pc)
    }

    /// Has the interpreter take the lane's next steps, even where it could come back at once.
    pub fn use_plain_copy(&self) -> String {
        format!("USE_PLAIN_COPY({}) ", self.plain_copy_offset)
    }

    /// Leaves at the function's top if its frame does not fit, or on the condition `pause`.
    pub fn check_entry(&mut self, pause: Option<&str>) {
        let overflows = format!("FRAME_OVERFLOWS({})", self.function.frame_slots);
        let (plain_copy, exit) = (self.use_plain_copy(), self.side_exit(&self.function.entry_state()));
        match pause {
            Some(pause) => {
                line!(self, "if (UNLIKELY({overflows} || {pause})) {{ if ({overflows}) {plain_copy}{exit} }}")
            }
            None => line!(self, "if (UNLIKELY({overflows})) {{ {plain_copy}{exit} }}"),
        }
    }

    /// `arrival` gives what a lane does when it comes to its resume point, while its frame is still as it was saved.
    pub fn resume_jumps(&mut self, header: Option<Label>, arrival: impl Fn(&Self, &Inst) -> String) {
        let jumps = self.resume.from(header);
        if jumps.is_empty() {
            return;
        }
        self.line("if (IS_RESUMED) switch (resume) {");
        for jump in jumps {
            let arrives = jump.arrives.map(|point| {
                format!(
                    "case {}: {}{}resume = 0; ",
                    point.pc,
                    arrival(self, point),
                    self.residue_tests(point)
                )
            });
            let frame = if jump.is_in_large_loop { "RESTORE_FRAME " } else { "" };
            let landing = match (jump.header, jump.arrives) {
                (Some(label), _) => label.to_string(),
                (None, point) => format!("R{}", point.expect("a jump lands somewhere").pc),
            };
            let (passes, restores) = (cases(&jump.passes), self.restores(jump.restores.iter().copied()));
            line!(self, "  {}{passes}{frame}{restores}goto {landing};", arrives.unwrap_or_default());
        }
        self.line("  default: __builtin_unreachable();");
        self.line("}");
    }

    /// Writes the instruction at `position`, if it is of a kind that is the same for both writers.
    pub fn common_instruction(&mut self, position: usize) {
        let inst = &self.function.body[position];
        match (&inst.kind, &inst.results[..], &inst.args[..]) {
            (&Kind::Operator { op, is_seen }, &[to], _) => self.operator(inst, op, to, is_seen),
            (Kind::Select, &[to], &[a, b, condition]) if self.function.is_varying(to) => {
                let [a, b, condition] = [a, b, condition].map(|operand| self.vector(operand));
                line!(self, "{to} = PICK({}, {condition} != 0, {a}, {b});", self.scalar_type(to))
            }
            (Kind::Select, [to], [a, b, condition]) => line!(self, "{to} = {condition} ? {a} : {b};"),
            (&Kind::Vector(op), ..) => self.vector_operator(inst, op),
            (Kind::GlobalGet(global), &[to], _) => {
                line!(self, "{to} = {}_from{}(STATIC({global}));", self.scalar_type(to), self.suffix(to))
            }
            (Kind::MemorySize, [to], _) => line!(self, "{to} = (i32)(heap_bytes / {PAGE_BYTES});"),
            (Kind::Guard(_), ..) => self.guards(position),
            (Kind::Advance(stride), &[to], &[from]) => match self.function.ty(to) {
                Ty::View(_) => line!(self, "{to} = advanced({from}, {stride});"),
                _ => line!(self, "{to} = {from} + {stride}l;"),
            },
            (Kind::Resume { .. }, ..) if matches!(self.function.body[position - 1].kind, Kind::Loop) => {}
            (Kind::Resume { .. }, ..) => line!(self, "R{}:;", inst.pc),
            (Kind::Trap(code), ..) => line!(self, "TRAP_AT({}, TRAP_{code:?})", inst.pc),
            _ => unreachable!("{:?} is for one writer", inst.kind),
        }
    }

    fn operator(&mut self, inst: &Inst, op: Op, to: Value, is_seen: bool) {
        let (form, mut operands) =
            (self.suffix(to), inst.args.iter().map(|&arg| self.like(arg, to)).collect::<Vec<_>>());
        if op.class() == Class::Checked {
            let check = if form.is_empty() { "CHECK" } else { "CHECK_LANES" };
            line!(self, "{check}({}, {op:?}_trap{form}({}))", inst.pc, operands.join(", "));
            // Lanes that are not running divide too, which no constant but 0 and -1 makes unsafe.
            if let ([_, divisor], "_v") = (&inst.args[..], form)
                && divisor.constant().is_none_or(|bits| matches!(bits as i32, 0 | -1))
            {
                operands[1] = format!("BLEND({}, mask, {}, 1)", self.scalar_type(*divisor), operands[1]);
            }
        }
        let value = format!("{op:?}{form}({})", operands.join(", "));
        match is_seen {
            true => line!(self, "{to} = canonical_{}({value});", self.type_of(to)),
            false => line!(self, "{to} = {value};"),
        }
    }

    fn vector_operator(&mut self, inst: &Inst, op: VectorOp) {
        let (to, form) = (inst.results[0], self.suffix(inst.results[0]));
        let mut args = inst.args.iter().map(|&arg| self.like(arg, to));
        let mut operand = |&slots: &&[_]| {
            let halves: Vec<_> = args.by_ref().take(slots.len()).collect();
            if slots == V128 { format!("v128_of{form}({})", halves.join(", ")) } else { halves.concat() }
        };
        let value = format!(
            "{op:?}{form}({})",
            op.signature().0.iter().map(&mut operand).collect::<Vec<_>>().join(", ")
        );
        match inst.results[..] {
            [lower, upper] => line!(self, "SPLIT(v128{form}, {lower}, {upper}, {value})"),
            _ => line!(self, "{to} = {value};"),
        }
    }
}

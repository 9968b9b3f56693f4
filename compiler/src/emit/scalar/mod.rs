//! Writes one function for one lane: a line for each instruction, and `goto` for control flow.

mod call;
mod exits;

use super::c::{self, Writer, cases, more};
use crate::Program;
use crate::opt::ssa::{Access, Edge, Function, Inst, Kind, Ty};
use gpuwasm_cl::Control;

const PARAMETERS: &[(&str, &str)] =
    &[("Vm *restrict", "vm"), ("s64", "fuel"), ("u32", "sp"), ("u32", "resume")];

/// A case of a `switch` is rare if it is taken no more than this part as often as the average one.
const RARE_CASE: f32 = 0.05;

struct Scalar<'a> {
    c: Writer<'a>,
    function: &'a Function,
    program: &'a Program,
    /// The loops around the instruction that is being written which have one exit.
    exits: Vec<exits::LoopExit>,
}

pub(super) fn write<'a>(c: Writer<'a>, program: &'a Program) {
    let function = c.function;
    let mut writer = Scalar { c, function, program, exits: Vec::new() };
    writer.prologue();
    (0..function.body.len()).for_each(|position| writer.instruction(position));
    writer.c.close_function(PARAMETERS);
}

/// The function by which the dispatcher enters any of them, by its number.
pub(super) fn call_compiled(functions: &[(u32, &Function)]) -> String {
    let case = |&(number, function): &(u32, &Function)| {
        let (index, link, has_result) = (function.index, function.link_slot, u8::from(function.has_result()));
        let resume = if function.is_recursive() { "WITH_LINK(resume)" } else { "resume" };
        let from_frame = |(slot, &param)| format!("IN_FRAME({}, {slot})", c::scalar_type(function, param));
        let call = format!(
            "function_{index}(vm, fuel, sp, {resume}{})",
            more(function.params.iter().enumerate().map(from_frame))
        );
        format!("  case {number}: return finish_call(vm, frame, {link}, {has_result}, {call});\n")
    };
    format!(
        "\nINLINE s64 call_compiled(Vm *vm, s64 fuel, u32 sp, u32 function, u32 resume) {{
  const Slots frame = &SLOT(vm->stack, sp);
  switch (function) {{
{}  default: __builtin_unreachable();
  }}
}}
",
        functions.iter().map(case).collect::<String>()
    )
}

impl Scalar<'_> {
    fn prologue(&mut self) {
        let function = self.function;
        if function.is_recursive() {
            self.define_return_test();
        }
        self.c.open_function(PARAMETERS);
        if function.is_recursive() {
            self.c.line("RECURSIVE_PROLOGUE");
        }
        self.c.unindented("top:");
        self.c.resume_jumps(None, |_, _| String::new());
        // Only calls and loops can keep the function from returning soon, and a loop within no other may pause by itself.
        let may_last = |(inst, depth): (&Inst, usize)| match inst.kind {
            Kind::Loop => depth == 0 && function.labels[inst.label()].state.is_none(),
            _ => inst.call().is_some(),
        };
        self.c.check_entry(function.with_depths().any(may_last).then_some("PAUSE_AT_TOP"));
    }

    fn instruction(&mut self, position: usize) {
        let inst = &self.function.body[position];
        match (&inst.kind, &inst.results[..], &inst.args[..]) {
            (&(Kind::Load(access) | Kind::Store(access)), ..) => self.access(inst, access),
            (Kind::GlobalSet(global), _, &[from]) => {
                line!(self.c, "STATIC({global}) = {}_bits({from});", self.c.scalar_type(from))
            }
            (&Kind::Bulk(op), ..) => self.bulk(inst, op),
            (Kind::Call(call), ..) => self.call(inst, call),
            (Kind::Mark { bytes, stride }, _, [window, iterations]) => {
                let length = bytes.end - bytes.start;
                line!(self.c, "MARK_RANGE({window} + {}ul, {length}ul, {stride}l, {iterations})", bytes.start)
            }
            (Kind::Fit { bytes, stride, is_written }, [to], [start, iterations]) => {
                let range = format!("{start}, {}ul, {}, {stride}", bytes.start, bytes.end - bytes.start);
                line!(self.c, "{to} = FITTING({range}, {}, {iterations});", u8::from(*is_written))
            }
            (Kind::View { first, stride, is_written }, [to], [start]) => {
                line!(
                    self.c,
                    "{to} = view_of(heap, {start}, {first}ul, {stride}, {});",
                    u8::from(*is_written)
                )
            }
            (Kind::Block(_), ..) => {}
            (Kind::End(label), ..) => line!(self.c, "{label}:;"),
            (Kind::Loop, ..) => self.header(position, &inst.edges[0]),
            (Kind::Repeat, ..) => self.repeat(&inst.edges[0]),
            (Kind::Jump, ..) => line!(self.c, "{}", self.jump(&inst.edges[0])),
            (&Kind::Branch { when, is_likely }, _, [condition]) => {
                let [taken, not_taken] = if when { ["", "!"] } else { ["!", ""] };
                let test = match (inst.edges[0].odds, is_likely) {
                    (Some(odds), _) => format!("WITH_ODDS({taken}{condition}, {odds:.4})"),
                    (_, Some(false)) => format!("UNLIKELY({taken}{condition})"),
                    (_, Some(true)) => format!("!UNLIKELY({not_taken}{condition})"),
                    (_, None) => format!("{taken}{condition}"),
                };
                line!(self.c, "if ({test}) {{ {} }}", self.jump(&inst.edges[0]))
            }
            (Kind::Switch(indices), _, [index]) => {
                line!(self.c, "switch ({index}) {{");
                let labels = indices.iter().map(|indices| cases(indices)).chain(["default: ".into()]);
                for (labels, edge) in labels.zip(&inst.edges) {
                    let is_rare = edge.odds.is_some_and(|odds| odds * inst.edges.len() as f32 <= RARE_CASE);
                    line!(self.c, "  {}{labels}{}", if is_rare { "RARE " } else { "" }, self.jump(edge));
                }
                self.c.line("}")
            }
            (Kind::Return, ..) => self.finish(&inst.args),
            _ => self.c.common_instruction(position),
        }
    }

    fn access(&mut self, inst: &Inst, access: Access) {
        self.c.check_access(inst, access);
        let (base, place) = (inst.args[0], self.c.place(inst.args[0], access));
        let name = format!(
            "{:?}{}",
            access.op,
            if let Ty::View(_) = self.function.ty(base) { "_viewed" } else { "" }
        );
        match inst.args[..] {
            [_, value] if access.marks => {
                line!(self.c, "{name}({place}, {value}); MARK(heap, AT({base}, {}u)) = 1;", access.offset)
            }
            [_, value] => line!(self.c, "{name}({place}, {value});"),
            _ => line!(self.c, "{} = {name}({place});", inst.results[0]),
        }
    }

    fn bulk(&mut self, inst: &Inst, op: Control) {
        let exit = self.c.side_exit(inst.state.as_ref().expect("a bulk instruction has a state"));
        let (highest, action) = match (op, &inst.args[..]) {
            (Control::MemoryFill, [to, value, bytes]) => {
                (to.to_string(), format!("FILL_SHORT({to}, {value}, {bytes})"))
            }
            (Control::MemoryCopy, [to, from, bytes]) => {
                (format!("MAX({to}, {from})"), format!("MOVE_SHORT({to}, {from}, {bytes})"))
            }
            _ => return self.c.line(&exit),
        };
        let (to, bytes) = (inst.args[0], inst.args[2]);
        line!(
            self.c,
            "if (UNLIKELY(!SHORT_RANGE({highest}, {bytes}) || !may_write_short(heap, {to}, {bytes}))) {{ {exit} }}"
        );
        self.c.line(&action)
    }

    fn jump(&self, edge: &Edge) -> String {
        self.c.pass_on(edge) + &self.goto(edge.label)
    }

    fn header(&mut self, position: usize, entry: &Edge) {
        let label = entry.label;
        line!(self.c, "{}", self.c.pass_on(entry));
        self.open_exit(position);
        line!(self.c, "{label}:;");
        self.c.depth += 1;
        self.c.resume_jumps(Some(label), |_, _| String::new());
    }

    /// A lane may pause on its way back to the header. On the way in it does not, so one that is resumed makes progress.
    fn repeat(&mut self, back: &Edge) {
        let info = &self.function.labels[back.label];
        line!(self.c, "{}", self.c.pass_on(back));
        if let Some(state) = &info.state {
            line!(self.c, "if (PAUSE_BEFORE({})) {{ {} }}", 2 * info.end_pc, self.c.side_exit(state));
        }
        line!(self.c, "goto {};", back.label);
        self.c.depth -= 1;
        self.close_exit(back.label);
    }
}

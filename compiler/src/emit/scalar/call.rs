//! Writes calls and returns.

use super::Scalar;
use crate::emit::c::{callee_name, cases, charge, more};
use crate::opt::calls::{Inlining, Route};
use crate::opt::ssa::{Call, Callee, Inst, Operand};

impl Scalar<'_> {
    pub(super) fn call(&mut self, inst: &Inst, call: &Call) {
        let (args, index) = call.split(&inst.args);
        let set_link = format!("SET_LINK({}, {}) ", call.link, inst.pc + 1);
        let c_call = |name: String| {
            let args = more(args.iter().map(Operand::to_string));
            format!("exit = {name}(vm, fuel - {}, sp + {}, 0{args});", call.pending, call.base)
        };
        match (call.site.route, index) {
            (Route::Direct { callee, inline, links_first }, _) => {
                let (early, late) = if links_first { (&*set_link, "") } else { ("", &*set_link) };
                line!(self.c, "{early}{}", c_call(callee_name(callee, inline)));
                self.after_c_call(inst, call, late);
            }
            (route, Some(index)) if !call.site.guesses.is_empty() => {
                line!(self.c, "switch ({index}) {{");
                for guess in &call.site.guesses {
                    line!(
                        self.c,
                        "  {}{} break;",
                        cases(&guess.indices),
                        c_call(callee_name(guess.callee, guess.inline))
                    );
                }
                let other = match route {
                    Route::Linked => self.linked_call(inst, call, c_call),
                    _ => self.leaving_call(inst, call),
                };
                line!(self.c, "  default: {other}");
                self.c.line("}");
                self.after_c_call(inst, call, &set_link);
            }
            (Route::Linked, _) => {
                line!(self.c, "{}", self.linked_call(inst, call, c_call));
                self.after_c_call(inst, call, &set_link);
            }
            _ => line!(self.c, "{}", self.leaving_call(inst, call)),
        }
    }

    /// Sets `exit`, whether or not the callee has been compiled.
    fn linked_call(&self, inst: &Inst, call: &Call, c_call: impl Fn(String) -> String) -> String {
        let ((args, index), function) = (call.split(&inst.args), self.function);
        if call.callee == Callee::Direct(function.index)
            && function.inlining == Inlining::Nowhere
            && !function.moves_link()
        {
            return c_call(callee_name(function.index, false));
        }
        let has_link = match (call.callee, index) {
            (Callee::Indirect { table, signature }, Some(index)) => {
                format!("FIND_LINK({table}, {signature}, {index})")
            }
            (Callee::Direct(callee), _) => format!("HAS_LINK({callee})"),
            _ => unreachable!("an indirect call has an index"),
        };
        let types = more(args.iter().map(|&arg| self.c.scalar_type(arg).into()));
        format!(
            "if ({has_link}) {} else {{ LEAVING {}{}DISPATCH(pc, {}, {}) }}",
            c_call(format!("LINKED_FUNCTION((Vm *, s64, u32, u32{types}))")),
            self.find_callee(inst, call),
            self.c.saves((call.base..).zip(args.iter().copied())),
            call.base,
            call.pending
        )
    }

    /// Sets `pc` to the callee's entry, or traps.
    fn find_callee(&self, inst: &Inst, call: &Call) -> String {
        match (call.callee, call.split(&inst.args).1) {
            (Callee::Direct(callee), _) => format!("pc = {}; ", self.program.entry(callee)),
            (Callee::Indirect { table, signature }, index) => {
                let index = index.expect("an indirect call has an index");
                format!("FIND_CALLEE({}, {table}, {signature}, {index}) ", inst.pc)
            }
        }
    }

    fn after_c_call(&mut self, inst: &Inst, call: &Call, before_unwinding: &str) {
        let saves = self.c.saves_below(inst, call.base);
        line!(self.c, "if (HAS_LEFT(exit)) {{ LEAVING {saves}{before_unwinding}pc = 0; LEAVE(unwind); }}");
        self.c.line("fuel = exit.fuel;");
        let Some((&first, others)) = inst.results.split_first() else { return };
        let others = self.c.restores((call.base + 1..).zip(others.iter().copied()));
        line!(self.c, "{first} = {}_from(exit.value); {others}", self.c.scalar_type(first));
    }

    /// A call that is no C call, and so never comes back to what follows it.
    fn leaving_call(&self, inst: &Inst, call: &Call) -> String {
        let (Call { base, link, .. }, args, charge) = (call, call.split(&inst.args).0, charge(call.pending));
        let push = format!(
            "{}PUSH_FRAME({base}, {link}, {}) {charge}",
            self.c.saves_below(inst, *base),
            inst.pc + 1
        );
        let restart = || self.c.moves(&self.function.params, args) + "resume = pc = 0; LEAVE(top);";
        let find_callee = self.find_callee(inst, call);
        let arguments_at = |first: u16| self.c.saves((first..).zip(args.iter().copied()));
        match call.site.route {
            Route::Recursive => push + &restart(),
            Route::Tail { to_self: true } => charge + &restart(),
            Route::Tail { to_self: false } => {
                let (ours, theirs) = (self.function.link_slot, link - base);
                format!(
                    "{find_callee}FRAME({theirs}) = FRAME({ours}); {}{charge}LEAVE(side_exit);",
                    arguments_at(0)
                )
            }
            _ => format!("{find_callee}{}{push}LEAVE(side_exit);", arguments_at(*base)),
        }
    }

    /// Defines the test of whether a `pc` follows one of the function's calls to itself.
    pub(super) fn define_return_test(&mut self) {
        let test = self
            .function
            .recursive_returns()
            .map(|pc| format!("pc == {pc}"))
            .collect::<Vec<_>>()
            .join(" || ");
        self.c.unindented(&format!(
            "\nINLINE int returns_to_{}(u32 pc) {{ return {test}; }}",
            self.function.index
        ));
    }

    pub(super) fn finish(&mut self, results: &[Operand]) {
        let function = self.function;
        let value = results
            .first()
            .map_or("0".into(), |&first| format!("{}_bits({first})", self.c.scalar_type(first)));
        line!(self.c, "{}", self.c.saves((0..).zip(results.iter().copied()).skip(1)));
        if function.is_recursive() {
            let (link, has_result) = (function.link_slot, u8::from(function.has_result()));
            line!(
                self.c,
                "RETURN_TO_SELF({link}, {has_result}, {value}, returns_to_{}(resume))",
                function.index
            );
        }
        line!(self.c, "return exit_with({value}, fuel);");
    }
}

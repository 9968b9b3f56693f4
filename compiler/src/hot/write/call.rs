//! Writes calls and returns.

use super::{Writer, charge, each, more_arguments};
use crate::hot::calls::Route;
use crate::ir::{Call, Callee, Var};
use std::fmt::{Result, Write};

impl Writer<'_> {
    pub(super) fn call(&mut self, call: &Call, pending: u32) -> Result {
        let Call { base, link, args, .. } = call;
        let (site, back, charge) = (&self.calls.sites[&self.position], self.pc() + 1, charge(pending));
        let saves =
            each("SAVE", self.function.flow.live_before(self.position + 1).filter(|var| var.slot < *base));
        let push = format!("{saves}PUSH_FRAME({base}, {link}, {back}) {charge}");
        let set_link = format!("SET_LINK({link}, {back}) ");
        let c_call = |callee: u32, inline: bool| {
            let (form, args) = (if inline { "inline" } else { "function" }, more_arguments(args));
            format!("exit = {form}_{callee}(vm, fuel - {pending}, sp + {base}, 0{args});")
        };
        if let (Callee::Indirect { index, .. }, false) = (call.callee, site.guesses.is_empty()) {
            line!(self, "switch ({index}) {{")?;
            for guess in &site.guesses {
                let cases = guess.cases();
                line!(self, "  {cases}{} break;", c_call(guess.callee, guess.inline))?;
            }
            line!(self, "  default: goto D{back};")?;
            self.line("}")?;
            self.after_c_call(call, &format!("{saves}{set_link}"))?;
            line!(self, "goto R{back}; D{back}:;")?;
        }
        match site.route {
            Route::Direct { callee, inline, links_first } => {
                let (early, late) = if links_first { (&*set_link, "") } else { ("", &*set_link) };
                line!(self, "{early}{}", c_call(callee, inline))?;
                self.after_c_call(call, &format!("{saves}{late}"))?;
            }
            Route::Recursive => line!(self, "{push}{}", self.restart(args))?,
            Route::Dispatched => {
                self.find_callee(call.callee)?;
                line!(self, "{}{push}LEAVE(side_exit);", each("SAVE", args.iter().copied()))?;
            }
            Route::Tail { to_self: true } => line!(self, "{charge}{}", self.restart(args))?,
            Route::Tail { to_self: false } => {
                self.find_callee(call.callee)?;
                let moved =
                    |(slot, arg): (u16, &Var)| format!("FRAME({slot}) = {}_bits({arg}); ", arg.ty.name());
                let moves: String = (0..).zip(args).map(moved).collect();
                let (ours, theirs) = (self.function.ir.signature.link_slot(), link - base);
                line!(self, "FRAME({theirs}) = FRAME({ours}); {moves}{charge}LEAVE(side_exit);")?;
            }
        }
        if site.resumes || !site.guesses.is_empty() { line!(self, "R{back}:;") } else { Ok(()) }
    }

    fn after_c_call(&mut self, call: &Call, before_unwinding: &str) -> Result {
        line!(self, "if (HAS_LEFT(exit)) {{ {before_unwinding}pc = 0; LEAVE(unwind); }}")?;
        self.line("fuel = exit.fuel;")?;
        let Some((first, others)) = call.results.split_first() else { return Ok(()) };
        let others = each("RESTORE", others.iter().copied());
        line!(self, "{first} = {}_from(exit.value); {others}", first.ty.name())
    }

    /// Jumps to the function's top with these arguments.
    fn restart(&self, args: &[Var]) -> String {
        let params = self.function.ir.params().iter().zip(args);
        params.map(|(param, arg)| format!("{param} = {arg}; ")).collect::<String>()
            + "resume = pc = 0; LEAVE(top);"
    }

    fn find_callee(&mut self, callee: Callee) -> Result {
        match callee {
            Callee::Direct(callee) => line!(self, "pc = {};", self.program.entry(callee)),
            Callee::Indirect { table, signature, index } => {
                line!(self, "pc = indirect_target(vm, {table}, {signature}, {index});")?;
                line!(self, "if (UNLIKELY(!pc)) SIDE_EXIT_AT({})", self.pc())
            }
        }
    }

    /// Defines the test of whether a `pc` follows one of the function's calls to itself, which all its returns share.
    pub(super) fn define_return_test(&mut self) -> Result {
        let follows = |position: usize| format!("pc == {}", self.function.pcs[position] + 1);
        let test = self.calls.recursive_calls().map(follows).collect::<Vec<_>>().join(" || ");
        writeln!(self.out, "\nINLINE int returns_to_{}(u32 pc) {{ return {test}; }}", self.function.ir.index)
    }

    pub(super) fn finish(&mut self, results: &[Var], pending: u32) -> Result {
        let value = results.first().map_or("0".into(), |first| format!("{}_bits({first})", first.ty.name()));
        let mut text = each("SAVE", results.iter().skip(1).copied()) + &charge(pending);
        if self.calls.is_recursive() {
            let (link, is_ours) = (
                self.function.ir.signature.link_slot(),
                format!("returns_to_{}(resume)", self.function.ir.index),
            );
            write!(text, "RETURN_TO_SELF({link}, {}, {value}, {is_ours}) ", u8::from(!results.is_empty()))?;
        }
        match self.exits.is_empty() {
            true => line!(self, "{text}return exit_with({value}, fuel);"),
            false => line!(self, "{text}exit.value = {value}; pc = 0; LEAVE(returning);"),
        }
    }
}

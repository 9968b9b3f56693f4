//! Writes calls and returns. A call that is no C call is left to the interpreter.

use super::Lockstep;
use crate::emit::c::{callee_name, cases, more};
use crate::opt::calls::Route;
use crate::opt::ssa::{Call, Inst, Operand};

impl Lockstep<'_> {
    pub(super) fn call(&mut self, inst: &Inst, call: &Call) {
        match (call.site.route, call.split(&inst.args).1) {
            (Route::Direct { callee, inline, .. }, _) => {
                line!(self.c, "{}", self.c_call(inst, call, callee, inline))
            }
            // The running lanes must agree on the callee.
            (_, Some(index)) if !call.site.guesses.is_empty() => {
                let index = self.c.vector(index);
                line!(self.c, "if (!differing(mask, {index})) switch (({index})[FIRST_LANE(mask)]) {{");
                for guess in &call.site.guesses {
                    let c_call = self.c_call(inst, call, guess.callee, guess.inline);
                    line!(self.c, "  {}{c_call} goto G{};", cases(&guess.indices), inst.pc);
                }
                self.c.line("}");
                line!(self.c, "{} G{}:;", self.leave_to_interpreter(inst), inst.pc);
            }
            _ => return line!(self.c, "{}", self.leave_to_interpreter(inst)),
        }
        self.after_c_call(inst, call);
    }

    fn c_call(&self, inst: &Inst, call: &Call, callee: u32, inline: bool) -> String {
        let args = more(call.split(&inst.args).0.iter().map(|&arg| self.c.vector(arg)));
        let fence =
            match self.functions.iter().any(|function| function.index == callee && function.cannot_pause()) {
                true => "NO_FENCE".into(),
                false => format!("fence < {} ? 0 : NO_FENCE", 2 * (inst.pc + 1)),
            };
        let name = callee_name(callee, inline);
        format!("exit = {name}(warp, mask, fuel - {}, sp + {}, 0, {fence}{args});", call.pending, call.base)
    }

    fn after_c_call(&mut self, inst: &Inst, call: &Call) {
        self.c.line("if (UNLIKELY(exit.mask != mask)) {");
        line!(self.c, "  SET_LINK({}, {})", call.link, inst.pc + 1);
        line!(
            self.c,
            "  if (!exit.mask) {{ {}mask = 0; LEAVE(side_exit); }}",
            self.c.saves_below(inst, call.base)
        );
        self.c.line("}");
        self.c.line("mask = exit.mask; fuel = exit.fuel;");
        let Some((&first, others)) = inst.results.split_first() else { return };
        let others = self.c.restores((call.base + 1..).zip(others.iter().copied()));
        line!(self.c, "{first} = {}_from_v(exit.value); {others}", self.c.scalar_type(first));
    }

    pub(super) fn finish(&mut self, results: &[Operand]) {
        let bits =
            |&first: &Operand| format!("{}_bits_v({})", self.c.scalar_type(first), self.c.vector(first));
        let (value, others) =
            (results.first().map_or("0".into(), bits), (0..).zip(results.iter().copied()).skip(1));
        line!(self.c, "{}return exit_with({value}, fuel, mask);", self.c.saves(others));
    }
}

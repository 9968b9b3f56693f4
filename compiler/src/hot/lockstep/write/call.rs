//! Writes calls. One that is no C call is left to the interpreter.

use super::{Writer, parts};
use crate::hot::calls::Route;
use crate::hot::lockstep::is_straight;
use crate::ir::{Call, Callee};
use std::fmt::Result;

impl Writer<'_> {
    pub(super) fn call(&mut self, call: &Call, pending: u32) -> Result {
        let (site, back) = (&self.plan.calls.sites[&self.position()], self.pc() + 1);
        match (site.route, call.callee) {
            (Route::Direct { callee, inline, .. }, _) => {
                line!(self, "{}", self.c_call(call, pending, callee, inline))?;
                self.after_c_call(call)?;
            }
            // The running lanes must agree on the callee.
            (_, Callee::Indirect { index, .. }) if !site.guesses.is_empty() => {
                let index = self.vector(index);
                line!(self, "if (!differing(mask, {index})) switch (({index})[FIRST_LANE(mask)]) {{")?;
                for guess in &site.guesses {
                    let cases = guess.cases();
                    line!(
                        self,
                        "  {cases}{} goto G{back};",
                        self.c_call(call, pending, guess.callee, guess.inline)
                    )?;
                }
                self.line("}")?;
                line!(self, "{} G{back}:;", self.side_exit_here())?;
                self.after_c_call(call)?;
            }
            _ => line!(self, "{}", self.side_exit_here())?,
        }
        if site.resumes { line!(self, "R{back}:;") } else { Ok(()) }
    }

    fn c_call(&self, call: &Call, pending: u32, callee: u32, inline: bool) -> String {
        let args: String = call.args.iter().map(|&arg| format!(", {}", self.vector(arg))).collect();
        let fence = match is_straight(&self.plan.hot[&callee].ir) {
            true => "NO_FENCE".into(),
            false => format!("fence < {} ? 0 : NO_FENCE", 2 * (self.pc() + 1)),
        };
        let form = if inline { "inline" } else { "function" };
        format!("exit = {form}_{callee}(warp, mask, fuel - {pending}, sp + {}, 0, {fence}{args});", call.base)
    }

    fn after_c_call(&mut self, Call { base, link, results, .. }: &Call) -> Result {
        let live = self.plan.function.flow.live_before(self.position() + 1).filter(|var| var.slot < *base);
        let saves = self.saves(self.state(self.step), live, "mask");
        line!(self, "if (UNLIKELY(exit.mask != mask)) {{")?;
        line!(self, "  SET_LINK({link}, {})", self.pc() + 1)?;
        line!(self, "  if (!exit.mask) {{ {saves}mask = 0; goto {}; }}", self.way_out())?;
        line!(self, "}}")?;
        line!(self, "mask = exit.mask; fuel = exit.fuel;")?;
        let Some((first, others)) = results.split_first() else { return Ok(()) };
        let others: String = others.iter().map(|&var| format!("RESTORE({}) ", parts(var))).collect();
        line!(self, "{first}_v = {}_from_v(exit.value); {others}", first.ty.name())
    }
}

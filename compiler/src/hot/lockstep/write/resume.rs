//! Writes the resume jumps by which lanes get back into a function.
//!
//! A variable that is uniform where a resume jump lands is tested there, and only the lanes that agree go
//! on. So whatever the dispatcher puts together is safe to run.

use super::{Writer, parts};
use crate::hot::resume::{Landing, ResumeJump};
use crate::ir::{Label, Var};
use std::fmt::Result;

impl Writer<'_> {
    pub(super) fn resume_jumps(&mut self, header: Option<Label>) -> Result {
        let jumps = self.plan.resume.from(header);
        if jumps.is_empty() {
            return Ok(());
        }
        self.line("if (resume) switch (resume) {")?;
        jumps.iter().try_for_each(|jump| self.resume_jump(jump))?;
        self.line("  default: __builtin_unreachable();")?;
        self.line("}")
    }

    fn resume_jump(&mut self, jump: &ResumeJump) -> Result {
        let (function, steps) = (self.plan.function, self.plan.steps);
        let (step, label) = match jump.landing {
            Landing::Header(label) => (steps.loops[&label].0 + 1, format!("{label}_start")),
            Landing::Return(pc) => {
                (steps.list.partition_point(|(_, place)| place.position < jump.position), format!("R{pc}"))
            }
        };
        if self.plan.uniform.before[step].is_none() {
            return Ok(());
        }
        if let Some(pc) = jump.arrives {
            self.arrivals.push(pc);
            let restores = self.restores(jump, step, function.flow.live_before(jump.position));
            line!(self, "  case {pc}: {restores}ARRIVE({}) goto {label};", self.plan.resume.position_of(pc))?;
        }
        // The frame may hold anything for a variable that the loop assigns.
        if let (Landing::Header(header), false) = (jump.landing, jump.passes.is_empty()) {
            let invariant = function.flow.invariant(&function.ir, jump.position..steps.loops[&header].1);
            let cases: String = jump.passes.iter().map(|pc| format!("case {pc}: ")).collect();
            line!(self, "  {cases}{}goto {label};", self.restores(jump, step, invariant.into_iter()))?;
        }
        Ok(())
    }

    /// A variable that an earlier resume jump restored stays as it is if it has the same form at both.
    fn restores(&self, jump: &ResumeJump, step: usize, vars: impl Iterator<Item = Var>) -> String {
        let (pc, start) = (self.plan.function.pcs[jump.position], self.state(self.step + 1));
        let restore = |var| match self.is_uniform_in(self.state(step), var) {
            is_uniform if is_uniform == self.is_uniform_in(start, var) && !jump.restores.contains(&var) => {
                String::new()
            }
            true => format!("RESTORE_UNIFORM({}, {pc}) ", parts(var)),
            false => format!("RESTORE({}) ", parts(var)),
        };
        vars.map(restore).collect()
    }
}

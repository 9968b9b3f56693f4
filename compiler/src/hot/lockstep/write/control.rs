//! Writes branches, joins and loops.
//!
//! A join `J` has these labels: `J`, where running lanes arrive; `J_idle`, where control goes when
//! none is left; and `J_exit`, which saves the lanes that wait there.

use super::{Writer, parts};
use crate::hot::lockstep::steps::{RETURN, Step};
use crate::hot::lockstep::uniform::State;
use crate::hot::write::charge;
use crate::ir::{Kind, Label, Var};
use std::collections::BTreeMap;
use std::fmt::{Result, Write};

/// For guesses that are made at `pc`: what to add to a condition to test them, how to report
/// those that are wrong, and how to act on them.
pub(super) fn guard(guesses: &[Var], pc: u32) -> (String, String, String) {
    let each = |text: &dyn Fn(u16) -> String| guesses.iter().map(|var| text(var.slot)).collect();
    (
        each(&|slot| format!(" || DIFFERS({slot})")),
        each(&|slot| format!("note_miss(warp, DIFFERS({slot}), {pc}, {slot}); ")),
        each(&|slot| format!("ASSUME_UNIFORM({slot}) ")),
    )
}

fn shadow(join: usize, var: Var) -> String {
    format!("J{join}_{var}")
}

impl Writer<'_> {
    /// The variables that are live at `position`, and uniform in `to` but not in `from`.
    pub(super) fn guesses(&self, from: &State, to: &State, position: usize) -> Vec<Var> {
        let live = self.plan.function.flow.live_before(position);
        live.filter(|&var| self.is_uniform_in(to, var) && !self.is_uniform_in(from, var)).collect()
    }

    /// Gives variables the forms that they have on the far side of a jump.
    fn spreads(&self, to: &State, position: usize) -> String {
        let vars = self.guesses(to, self.state(self.step), position).into_iter();
        vars.map(|var| format!("SPREAD({}) ", parts(var))).collect()
    }

    /// The same for the running lanes that go to a join.
    fn spreads_for(&self, join: usize) -> String {
        let join = self.plan.steps.joins[join];
        join.position.map_or_else(String::new, |position| self.spreads(self.state(join.close + 1), position))
    }

    fn holder(&self) -> Option<usize> {
        self.plan.uniform.holder(self.plan.steps.around(self.step), self.step)
    }

    /// The label at which leaving starts.
    pub(super) fn way_out(&self) -> String {
        self.holder().map_or("side_exit".into(), |join| format!("J{join}_exit"))
    }

    /// Goes on with the lanes that wait next, from a place where `pending` fuel is pending.
    fn go_idle(&self, pending: u32) -> String {
        self.holder().map_or("__builtin_unreachable();".into(), |join| {
            format!("{}goto J{join}_idle;", charge(self.cost(pending, join)))
        })
    }

    fn cost(&self, pending: u32, join: usize) -> i32 {
        pending.wrapping_sub(self.plan.steps.joins[join].pending) as i32
    }

    fn pending(&self) -> u32 {
        self.plan.function.ir.body[self.position()].pending
    }

    fn waited_joins(&self) -> Vec<usize> {
        (0..self.plan.steps.joins.len()).filter(|&join| self.plan.uniform.has_waiters(join)).collect()
    }

    pub(super) fn declare_joins(&mut self) -> Result {
        for join in self.waited_joins() {
            let declare = |&var: &Var| format!(" {}_v {} = 0;", var.ty.name(), shadow(join, var));
            let shadows: String = self.plan.uniform.shadowed[join].iter().map(declare).collect();
            line!(self, "Mask J{join}_waiting = 0;{shadows}")?;
        }
        Ok(())
    }

    pub(super) fn control(&mut self, step: &Step) -> Result {
        match *step {
            // Clearing them ends their lives, which would else span any loop around the block.
            Step::Open(join) if self.plan.uniform.has_waiters(join) => {
                let shadows = self.plan.uniform.shadowed[join]
                    .iter()
                    .map(|&var| format!(" {} = 0;", shadow(join, var)));
                line!(self, "J{join}_waiting = 0;{}", shadows.collect::<String>())
            }
            Step::Header(label) => self.header(label),
            Step::Repeat(label, header) => {
                let position = self.plan.steps.list[header].1.position;
                line!(self, "{}goto {label};", self.spreads(self.state(header + 1), position))
            }
            Step::Branch { condition, to } => self.branch(condition, to),
            Step::Switch { index, ref to } => self.switch(index, to),
            Step::Enter(join) => self.line(&charge(self.cost(self.pending(), join))),
            _ => Ok(()),
        }
    }

    fn header(&mut self, label: Label) -> Result {
        let (inside, position, pc) = (self.state(self.step + 1), self.position(), self.pc());
        let guesses = self.guesses(self.state(self.step), inside, position);
        let (differs, notes, assumptions) = guard(&guesses, pc);
        if !guesses.is_empty() {
            line!(self, "if (UNLIKELY(0{differs})) {{ {notes}{} }}", self.side_exit_here())?;
        }
        let end = self.plan.function.end_pc(label);
        let is_fenced = format!("fence < {}", 2 * end);
        line!(
            self,
            "{assumptions}{}if (UNLIKELY({is_fenced})) goto {label}_pause;",
            self.spreads(inside, position)
        )?;
        line!(self, "goto {label}_start;")?;
        line!(
            self,
            "{label}: if (UNLIKELY(fuel < 0 || {is_fenced})) {{ {label}_pause: {} }}",
            self.side_exit(inside, position, "0")
        )?;
        line!(self, "{label}_start:;")?;
        self.resume_jumps(Some(label))
    }

    /// Sends the lanes in `taken` to wait.
    fn wait(&self, join: usize) -> String {
        let (shadowed, mut text) = (&self.plan.uniform.shadowed[join], String::new());
        for &var in shadowed {
            _ = write!(text, "KEEP({}, {}, {}) ", var.ty.name(), shadow(join, var), self.vector(var));
        }
        let info = self.plan.steps.joins[join];
        let spread = info
            .position
            .map(|position| self.guesses(self.state(info.close + 1), self.state(self.step), position));
        for var in spread.into_iter().flatten().filter(|var| !shadowed.contains(var)) {
            _ = write!(text, "SPREAD({}) ", parts(var));
        }
        text + &format!("WAIT(J{join}, {})", self.cost(self.pending(), join))
    }

    fn jump(&self, join: usize) -> String {
        format!("{}{}goto J{join};", self.spreads_for(join), charge(self.cost(self.pending(), join)))
    }

    fn branch(&mut self, condition: Option<(Var, bool)>, to: usize) -> Result {
        if let (Kind::Return(results), RETURN) = (&self.plan.function.ir.body[self.position()].kind, to)
            && let Some((&first, others)) = results.split_first()
        {
            let mut value = format!("{}_bits_v({})", first.ty.name(), self.vector(first));
            if self.plan.uniform.waits_from[RETURN] <= self.step {
                value = format!("BLEND(i64, mask, {value}, value)");
            }
            line!(
                self,
                "value = {value}; {}",
                self.saves(self.state(self.step), others.iter().copied(), "mask")
            )?;
        }
        let test = match condition {
            Some((var, when)) if !self.is_uniform(var.into()) => {
                line!(
                    self,
                    "if ((taken = mask & mask_of({var}_v {} 0))) {{",
                    if when { "!=" } else { "==" }
                )?;
                line!(self, "  {}", self.wait(to))?;
                line!(self, "  if (!mask) {{ {} }}", self.go_idle(self.pending()))?;
                return self.line("}");
            }
            Some((var, when)) => format!("if ({}{var}) ", if when { "" } else { "!" }),
            None => String::new(),
        };
        match self.plan.uniform.masked[self.step] {
            true => {
                line!(self, "{test}{{ taken = mask; {} {} }}", self.wait(to), self.go_idle(self.pending()))
            }
            false => line!(self, "{test}{{ {} }}", self.jump(to)),
        }
    }

    fn switch(&mut self, index: Var, joins: &[usize]) -> Result {
        let (&default, listed) = joins.split_last().expect("there is a default");
        let mut cases = BTreeMap::<_, String>::new();
        for (value, &join) in listed.iter().enumerate().filter(|&(_, &join)| join != default) {
            write!(cases.entry(join).or_default(), "case {value}: ")?;
        }
        cases.insert(default, "default: ".into());
        let masked = self.plan.uniform.masked[self.step];
        if masked {
            let indices = self.vector(index);
            line!(
                self,
                "do switch (taken = mask ^ differing(mask, {indices}), ({indices})[FIRST_LANE(mask)]) {{"
            )?;
        } else {
            line!(self, "switch ({index}) {{")?;
        }
        for (join, values) in cases {
            line!(self, "  {values}{}", if masked { self.wait(join) + " break;" } else { self.jump(join) })?;
        }
        if masked { line!(self, "}} while (mask); {}", self.go_idle(self.pending())) } else { self.line("}") }
    }

    pub(super) fn close(&mut self, join: usize) -> Result {
        if self.plan.uniform.before[self.step].is_some() {
            self.line(&self.spreads_for(join))?;
        }
        line!(self, "J{join}:;")?;
        if !self.plan.uniform.has_waiters(join) {
            return Ok(());
        }
        let (mut blends, mut copies) = (String::new(), String::new());
        for &var in &self.plan.uniform.shadowed[join] {
            write!(blends, "TAKE_BACK(J{join}, {}, {}, {var}_v) ", var.ty.name(), shadow(join, var))?;
            write!(copies, "{var}_v = {}; ", shadow(join, var))?;
        }
        line!(self, "if (J{join}_waiting) {{ {blends}REJOIN(J{join}) }}")?;
        line!(self, "if (0) {{")?;
        let onward = self.go_idle(self.plan.steps.joins[join].pending);
        line!(self, "  J{join}_idle: if (!J{join}_waiting) {{ {onward} }}")?;
        line!(self, "  {copies}mask = 0; REJOIN(J{join})")?;
        self.line("}")
    }

    /// Parks the lanes that wait at each join, on the way out of the function.
    pub(super) fn chain(&mut self) -> Result {
        for join in self.waited_joins() {
            let (info, lanes) = (self.plan.steps.joins[join], format!("J{join}_waiting"));
            let (shadowed, ir) = (&self.plan.uniform.shadowed[join], &self.plan.function.ir);
            let (saves, pc) = match info.position {
                Some(position) => {
                    let others =
                        self.plan.function.flow.live_before(position).filter(|var| !shadowed.contains(var));
                    let kept = shadowed
                        .iter()
                        .map(|&var| format!("SAVE({}, {lanes}, {}) ", parts(var), shadow(join, var)));
                    let saves =
                        kept.collect::<String>() + &self.saves(self.state(info.close + 1), others, &lanes);
                    (saves, self.plan.function.pcs[position].to_string())
                }
                None => {
                    let result =
                        ir.signature.results.first().map(|_| format!("SAVE(i64, 0, {lanes}, value) "));
                    (result.unwrap_or_default(), format!("RETURNING | {}", ir.signature.link_slot()))
                }
            };
            self.step = info.close;
            let onward = self.way_out();
            writeln!(
                self.out,
                "  J{join}_exit: if ({lanes}) {{ {saves}park(warp, {lanes}, sp, {pc}); }} goto {onward};"
            )?;
        }
        Ok(())
    }
}

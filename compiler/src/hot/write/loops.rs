//! Writes the headers of loops, and the rounds of counted ones.

use super::{Writer, charge};
use crate::ir::{Inst, Label};
use crate::opt::counted_loops::{CountedLoop, Cursor, Rounds};
use std::fmt::{Result, Write};

impl Writer<'_> {
    /// Counted loops do not nest, so they all share these.
    pub(super) fn declare_cursors(&mut self) -> Result {
        let Some(most) = self.guards.loops.loops.values().map(|counted| counted.cursors.len()).max() else {
            return Ok(());
        };
        let cursors: String = (0..most).map(|number| format!(" u64 cursor_{number};")).collect();
        writeln!(self.out, "  u32 iterations;{cursors}")
    }

    /// Jumps back to the loop may pause. The way in does not, so a resumed lane makes progress.
    pub(super) fn loop_header(&mut self, label: Label) -> Result {
        self.open_exit(label)?;
        if self.guards.loops.has_pause(label) {
            let end = 2 * self.function.end_pc(label);
            line!(self, "goto {label}_start;")?;
            line!(self, "{label}: if (PAUSE_BEFORE({end})) {}", self.side_exit_here())?;
            line!(self, "{label}_start:;")?;
            self.resume_jumps(Some(label))?;
        }
        self.guards.loops.loops.get(&label).map_or(Ok(()), |counted| self.start_round(label, counted))
    }

    fn start_round(&mut self, label: Label, CountedLoop { rounds, cursors }: &CountedLoop) -> Result {
        match rounds {
            Rounds::One(iterations) => line!(self, "iterations = {iterations};")?,
            Rounds::Many { count, max_iterations, .. } => {
                line!(self, "iterations = {};", count.iterations(*max_iterations))?
            }
        }
        let (mut failures, mut marks) = (Vec::new(), String::new());
        for (number, Cursor { start, bytes, stride, residue, marked }) in cursors.iter().enumerate() {
            line!(self, "cursor_{number} = (u32){start};")?;
            failures.push(format!("ROUND_BEYOND_HEAP(cursor_{number}, {stride}l, {bytes}ul)"));
            failures.extend(residue.map(|residue| format!("WRONG_RESIDUE(cursor_{number}, {residue})")));
            if let Some(marked) = marked {
                let bytes = marked.end - marked.start;
                write!(marks, "MARK_ROUND(cursor_{number} + {}ul, {stride}l, {bytes}ul) ", marked.start)?;
            }
        }
        if !failures.is_empty() {
            line!(
                self,
                "if ({}) {{ {}{} }}",
                failures.join(" | "),
                self.use_plain_copy(true),
                self.side_exit_here()
            )?;
        }
        match rounds {
            Rounds::One(_) => line!(self, "{marks}{label}:;"),
            Rounds::Many { .. } => line!(self, "{marks}{label}_iteration:;"),
        }
    }

    /// What a jump to `label` does first, if it ends an iteration of a counted loop.
    pub(super) fn next_iteration(&self, label: Label) -> String {
        match self.guards.loops.loops.get(&label) {
            Some(counted @ CountedLoop { rounds: Rounds::One(_), .. }) => advance(counted),
            Some(counted) => format!("if (--iterations) {{ {}goto {label}_iteration; }} ", advance(counted)),
            None => String::new(),
        }
    }

    /// Whether this instruction is a branch whose way is known in all but the last iteration of a round.
    pub(super) fn is_loop_test(&self) -> bool {
        self.guards.loops.tests.contains(&self.position)
    }

    pub(super) fn loop_test(&mut self, inst: &Inst, condition: &str, target: Label) -> Result {
        let charge = charge(self.function.ir.charge(inst, target));
        match self.guards.loops.loops.get(&target) {
            Some(counted) => {
                line!(self, "if (--iterations) {{ {charge}{}goto {target}_iteration; }}", advance(counted))?;
                line!(self, "if ({condition}) {{ {charge}goto {target}; }}")
            }
            None => line!(self, "if (iterations == 1 && {condition}) {{ {charge}{} }}", self.goto(target)),
        }
    }
}

fn advance(counted: &CountedLoop) -> String {
    let moving = counted.cursors.iter().enumerate().filter(|(_, cursor)| cursor.stride != 0);
    moving.map(|(number, cursor)| format!("cursor_{number} += {}l; ", cursor.stride)).collect()
}

//! Gives each loop of a warp's code one exit, through which all the ways out of it pass.
//!
//! A GPU's compiler has lanes wait for one another only at a place that all of them must come to. For a loop with
//! several exits that is often the function's end, since a side exit leads there. The lanes that left the loop in each
//! iteration would then run all the rest by themselves.

use super::Writer;
use crate::hot::calls::Route;
use crate::ir::{Kind, Label};
use std::collections::BTreeSet;
use std::fmt::{Result, Write};

impl Writer<'_> {
    /// Whether a jump to `target` leaves the loop `around`.
    fn leaves(&self, around: Label, target: Label) -> bool {
        let labels = &self.function.ir.labels;
        !(labels[around.index()].position..labels[around.index()].end)
            .contains(&labels[target.index()].position)
    }

    pub(super) fn goto(&self, target: Label) -> String {
        match self.exits.last() {
            Some(&around) if self.leaves(around, target) => format!("JUMP_OUT({}, {around})", target.0),
            _ => format!("goto {target};"),
        }
    }

    /// Side exits do not count. With one other way out of a counted loop, the compiler tells that from them.
    fn count_exits(&self, label: Label) -> usize {
        let (body, info) = (&self.function.ir.body, self.function.ir.labels[label.index()]);
        let exits = |kind: &Kind| match kind {
            Kind::Return(_) => 1,
            _ => kind.targets().iter().filter(|&&target| self.leaves(label, target)).count(),
        };
        let falls_out = body[info.end - 1].kind.falls_through();
        body[info.position..info.end].iter().map(|inst| exits(&inst.kind)).sum::<usize>()
            + usize::from(falls_out)
    }

    pub(super) fn open_exit(&mut self, label: Label) -> Result {
        if !self.has_loop_exits || self.guards.loops.loops.contains_key(&label) && self.count_exits(label) < 2
        {
            return Ok(());
        }
        self.exits.push(label);
        self.define_leave()
    }

    pub(super) fn close_exit(&mut self, label: Label) -> Result {
        if self.exits.pop_if(|&mut open| open == label).is_none() {
            return Ok(());
        }
        let info = self.function.ir.labels[label.index()];
        let kinds = self.function.ir.body[info.position..info.end].iter().map(|inst| &inst.kind);
        let ends_here = |&&target: &&Label| {
            self.leaves(label, target) && self.exits.last().is_none_or(|&outer| !self.leaves(outer, target))
        };
        let targets: BTreeSet<_> =
            kinds.flat_map(Kind::targets).filter(ends_here).map(|target| target.0).collect();
        let mut ways = String::new();
        targets
            .iter()
            .try_for_each(|target| write!(ways, "if (pc == JUMPING({target})) goto L{target}; "))?;
        let restarts = |route| matches!(route, Route::Recursive | Route::Tail { to_self: true });
        if self.exits.is_empty() && self.calls.sites.values().any(|site| restarts(site.route)) {
            ways += "if (pc == WAY_top << PC_BITS) goto top; ";
        }
        let onward = self.exits.last().map_or("leave".into(), |outer| format!("{outer}_exit"));
        line!(self, "LOOP_EXIT({label}) {{ {ways}goto {onward}; }}")?;
        self.define_leave()
    }

    fn define_leave(&mut self) -> Result {
        let definition =
            self.exits.last().map_or("goto to".into(), |around| format!("LEAVE_LOOP(to, {around})"));
        writeln!(self.out, "#undef LEAVE\n#define LEAVE(to) {definition}")
    }
}

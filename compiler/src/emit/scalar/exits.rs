//! Gives a loop one exit, through which all the ways out of it pass.
//!
//! A GPU's compiler has lanes wait for one another only at a place that all of them must come to. For a loop with
//! several exits that is often the function's end, since a side exit leads there. The lanes that left the loop in each
//! iteration would then run all the rest by themselves.

use super::Scalar;
use crate::emit::c::PLAIN_LEAVE;
use crate::opt::calls::Route;
use crate::opt::ssa::{Label, exits_of};
use std::collections::BTreeSet;

pub(super) struct LoopExit {
    header: Label,
    /// The blocks outside the loop that it jumps to.
    targets: BTreeSet<Label>,
}

impl Scalar<'_> {
    pub(super) fn goto(&self, target: Label) -> String {
        match self.exits.last() {
            Some(exit) if exit.targets.contains(&target) => {
                format!("JUMP_OUT({}, {})", usize::from(target), exit.header)
            }
            _ => format!("goto {target};"),
        }
    }

    /// Ahead of the loop at `position`.
    pub(super) fn open_exit(&mut self, position: usize) {
        let (function, header) = (self.function, self.function.body[position].label());
        if !function.labels[header].has_one_exit {
            return;
        }
        let targets: BTreeSet<_> = exits_of(function.loop_at(position)).map(|edge| edge.label).collect();
        // To the optimiser, what these held in an earlier iteration of an outer loop would else live as far as the exit.
        let params = targets.iter().flat_map(|&target| &function.labels[target].params);
        line!(self.c, "{}", params.map(|param| format!("{param} = 0; ")).collect::<String>());
        self.exits.push(LoopExit { header, targets });
        self.define_leave();
    }

    pub(super) fn close_exit(&mut self, header: Label) {
        let Some(LoopExit { targets, .. }) = self.exits.pop_if(|exit| exit.header == header) else { return };
        let outer = self.exits.last();
        let ends_here =
            targets.iter().rev().filter(|target| outer.is_none_or(|outer| !outer.targets.contains(target)));
        let mut ways: String = ends_here
            .map(|target| format!("if (pc == JUMPING({})) goto {target}; ", usize::from(*target)))
            .collect();
        let restarts = |route| matches!(route, Route::Recursive | Route::Tail { to_self: true });
        if outer.is_none() && self.function.calls().any(|(_, call)| restarts(call.site.route)) {
            ways += "if (pc == WAY_top << PC_BITS) goto top; ";
        }
        let onward = outer.map_or("leave".into(), |outer| format!("{}_exit", outer.header));
        line!(self.c, "LOOP_EXIT({header}) {ways}goto {onward};");
        self.define_leave();
    }

    fn define_leave(&mut self) {
        self.c.define_leave(
            &self.exits.last().map_or(PLAIN_LEAVE.into(), |exit| format!("LEAVE_LOOP(to, {})", exit.header)),
        );
    }
}

//! A function in a form where every branch goes forward, to the end of a block: a *join*.
//!
//! A loop becomes two blocks, and the function's body is one too:
//!
//! ```text
//! block exit { header: block next { body; br exit } repeat }
//! ```

use crate::ir::{Kind, Label, Var};
use crate::opt::Hot;
use std::collections::HashMap;

/// The join that a return goes to.
pub(super) const RETURN: usize = 0;

pub(super) enum Step {
    /// An instruction of the IR that does not jump.
    Plain,
    Open(usize),
    Close(usize),
    Header(Label),
    /// Goes back to the header that is this step.
    Repeat(Label, usize),
    /// A return sets its results first.
    Branch {
        condition: Option<(Var, bool)>,
        to: usize,
    },
    /// The last join is the default.
    Switch {
        index: Var,
        to: Vec<usize>,
    },
    /// Pays for falling into this join, as a branch to it would.
    Enter(usize),
}

#[derive(Clone, Copy)]
pub(super) struct Join {
    /// The instruction of the IR at which its lanes go on. `None` for [`RETURN`].
    pub position: Option<usize>,
    /// The fuel that is pending there.
    pub pending: u32,
    /// The steps that open and close it, and the join around it.
    pub open: usize,
    pub close: usize,
    pub parent: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    /// In the IR.
    pub position: usize,
    /// The innermost join that is open after the step.
    pub join: Option<usize>,
    /// The step that is the header of the innermost loop around it. A header's is that of the next loop out.
    pub header: Option<usize>,
}

#[derive(Default)]
pub(super) struct Steps {
    pub list: Vec<(Step, Place)>,
    pub joins: Vec<Join>,
    /// By a loop's label: its header's step, and the position of its end in the IR.
    pub loops: HashMap<Label, (usize, usize)>,
    join: Option<usize>,
    header: Option<usize>,
}

impl Steps {
    pub fn new(function: &Hot) -> Self {
        let (mut steps, ir) = (Self::default(), &function.ir);
        let mut targets = HashMap::new();
        let mut headers = Vec::new();
        steps.open(0, None, 0);
        for (position, inst) in ir.body.iter().enumerate() {
            let is_last_of = |label| matches!(ir.body.get(position + 1), Some(next) if matches!(next.kind, Kind::End(end) if end == label));
            match inst.kind {
                Kind::Block(label) => {
                    let info = ir.labels[label.index()];
                    targets.insert(label, steps.open(position, Some(info.position), info.pending));
                }
                Kind::Loop(label) => {
                    steps.open(position, None, 0);
                    headers.push(steps.list.len());
                    steps.push(Step::Header(label), position);
                    steps.header = headers.last().copied();
                    targets.insert(
                        label,
                        steps.open(position, Some(position), ir.labels[label.index()].pending),
                    );
                }
                Kind::End(label) if ir.labels[label.index()].is_loop => {
                    let (next, header) = (targets[&label], headers.pop().expect("the loop was opened"));
                    let exit = steps.joins[next].parent.expect("a loop has an exit");
                    (steps.joins[exit].position, steps.joins[exit].pending) = (Some(position), inst.pending);
                    if !matches!(steps.list.last(), Some((Step::Enter(_), _))) {
                        steps.push(Step::Branch { condition: None, to: exit }, position);
                    }
                    steps.close(position);
                    steps.push(Step::Repeat(label, header), position);
                    steps.header = headers.last().copied();
                    steps.close(position);
                    steps.loops.insert(label, (header, position));
                }
                Kind::End(_) => steps.close(position),
                // The lanes that stay in a loop are the many, so it is the others that wait.
                // That jump would skip any fuel that is due between here and the loop's end.
                Kind::BrIf { condition, when, label }
                    if ir.labels[label.index()].is_loop
                        && is_last_of(label)
                        && ir.body[position + 1].pending == inst.pending =>
                {
                    let exit = steps.joins[targets[&label]].parent.expect("a loop has an exit");
                    steps.push(Step::Branch { condition: Some((condition, !when)), to: exit }, position);
                    steps.push(Step::Enter(targets[&label]), position);
                }
                Kind::BrIf { condition, when, label } => steps
                    .push(Step::Branch { condition: Some((condition, when)), to: targets[&label] }, position),
                Kind::Br(label) => {
                    steps.push(Step::Branch { condition: None, to: targets[&label] }, position)
                }
                Kind::BrTable { index, ref labels } => steps.push(
                    Step::Switch { index, to: labels.iter().map(|label| targets[label]).collect() },
                    position,
                ),
                Kind::Return(_) => steps.push(Step::Branch { condition: None, to: RETURN }, position),
                _ => steps.push(Step::Plain, position),
            }
        }
        steps.close(ir.body.len());
        steps
    }

    fn push(&mut self, step: Step, position: usize) {
        self.list.push((step, Place { position, join: self.join, header: self.header }));
    }

    fn open(&mut self, at: usize, position: Option<usize>, pending: u32) -> usize {
        let join = self.joins.len();
        self.joins.push(Join { position, pending, open: self.list.len(), close: 0, parent: self.join });
        self.join = Some(join);
        self.push(Step::Open(join), at);
        join
    }

    fn close(&mut self, at: usize) {
        let join = self.join.expect("blocks are balanced");
        (self.joins[join].close, self.join) = (self.list.len(), self.joins[join].parent);
        self.push(Step::Close(join), at);
    }

    /// The joins that are open after a step, innermost first.
    pub fn around(&self, step: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.list[step].1.join, |&join| self.joins[join].parent)
    }

    /// The headers of the loops around a step, innermost first.
    pub fn headers(&self, step: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.list[step].1.header, |&header| self.list[header].1.header)
    }

    /// The `pc` at which the innermost loop around a step starts, or else the function.
    pub fn scope_pc(&self, function: &Hot, step: usize) -> u32 {
        self.list[step].1.header.map_or(function.entry, |header| function.pcs[self.list[header].1.position])
    }
}

//! Builds labels and the edges to them.
//!
//! An edge to a block first passes all that is live at its end. The end keeps as parameters only what differs.
//! A loop gets a block around it for lanes that fall out, and one within it for those that jump back:
//!
//! ```text
//! block exit { loop header { block next { body; jump exit } repeat } }
//! ```

use super::{Builder, number};
use crate::opt::Lanes;
use crate::opt::ssa::{Edge, FrameState, Inst, Kind, Label, LabelInfo, Operand};
use crate::{ir, slots};
use std::collections::{BTreeMap, HashMap, HashSet};
use typed_index_collections::TiVec;

pub(super) struct OpenLoop {
    pub header: Label,
    exit: Label,
    /// The variables that are its parameters, by index.
    assigned: Vec<usize>,
}

#[derive(Default)]
struct Target {
    /// The position in the register IR at which its lanes go on.
    position: usize,
    /// The edges to it so far, each as the position of an instruction and a number among that one's.
    edges: Vec<(usize, usize)>,
}

pub(super) struct Labels {
    /// Where a jump to each label of the register IR goes.
    blocks: HashMap<ir::Label, Label>,
    targets: TiVec<Label, Target>,
    /// The loops that a lane can go round. The others are mere code.
    repeated: HashSet<ir::Label>,
}

impl Labels {
    pub fn new(function: &ir::Function) -> Self {
        let (mut jumped_to, mut is_reachable) = (HashSet::<ir::Label>::new(), true);
        for inst in &function.body {
            if let ir::Kind::End(label) = inst.kind {
                is_reachable |= !function.labels[label.index()].is_loop && jumped_to.contains(&label);
            } else if is_reachable {
                jumped_to.extend(inst.kind.targets());
                is_reachable = inst.kind.falls_through();
            }
        }
        jumped_to.retain(|label| function.labels[label.index()].is_loop);
        Self { blocks: HashMap::new(), targets: TiVec::new(), repeated: jumped_to }
    }
}

impl Builder<'_> {
    fn new_label(&mut self, position: usize, pending: u32) -> Label {
        self.labels.targets.push(Target { position, edges: Vec::new() });
        self.function.labels.push_and_get_key(LabelInfo { pending, ..LabelInfo::default() })
    }

    fn open_block(&mut self, position: usize, pending: u32) -> Label {
        let label = self.new_label(position, pending);
        self.push(Inst::new(Kind::Block(label), self.pc(), Vec::new()));
        label
    }

    pub(super) fn open_function(&mut self) {
        self.function.exit = self.open_block(self.ir.body.len(), 0);
    }

    pub(super) fn close_function(&mut self) {
        let (exit, pc) = (self.function.exit, self.function.entry);
        if !self.labels.targets[exit].edges.is_empty() {
            let params: Vec<_> = slots(&self.ir.signature.results).map(|ty| self.new_value(ty)).collect();
            let results: Vec<_> = params.iter().map(|&param| Operand::from(param)).collect();
            self.function.labels[exit].state =
                Some(FrameState { pc, slots: (0..).zip(results.clone()).collect() });
            self.function.labels[exit].params = params;
            self.push(Inst::new(Kind::End(exit), pc, Vec::new()));
            self.push(Inst::new(Kind::Return, pc, results));
        }
        let targets = &self.labels.targets;
        self.function
            .body
            .retain(|inst| !matches!(inst.kind, Kind::Block(label) if targets[label].edges.is_empty()));
    }

    pub(super) fn block(&mut self, label: ir::Label) {
        let info = self.ir.labels[label.index()];
        let block = self.open_block(info.position, info.pending);
        self.labels.blocks.insert(label, block);
    }

    pub(super) fn start_loop(&mut self, label: ir::Label) {
        if !self.labels.repeated.contains(&label) {
            return;
        }
        let (info, pc) = (self.ir.labels[label.index()], self.pc());
        let inside = &self.ir.body[info.position + 1..info.end];
        let mut assigned: Vec<_> =
            inside.iter().flat_map(|inst| inst.kind.defs()).map(|&var| self.liveness.index(var)).collect();
        assigned.retain(|&index| self.liveness.before[info.position][index]);
        assigned.sort_unstable();
        assigned.dedup();

        let exit = self.open_block(info.end, self.ir.body[info.end].pending);
        let header = self.new_label(info.position, info.pending);
        let entry = Edge::new(header, assigned.iter().map(|&index| self.holds[index]).collect(), 0);
        self.push(Inst::new(Kind::Loop, pc, Vec::new()).with_edge(entry));
        self.loops.push(OpenLoop { header, exit, assigned: assigned.clone() });
        self.function.labels[header].params =
            assigned.iter().map(|&index| self.define(self.liveness.vars[index])).collect();
        self.function.labels[header].state = Some(self.state_at(info.position));
        self.function.labels[header].end_pc = self.pcs[info.end];
        self.function.labels[header].has_one_exit = self.lanes == Lanes::InWarps;

        let mut at_this_pc =
            inside.iter().zip(&self.pcs[info.position + 1..]).take_while(|&(_, &at)| at == pc);
        if !at_this_pc.any(
            |(inst, _)| matches!(inst.kind, ir::Kind::Loop(inner) if self.labels.repeated.contains(&inner)),
        ) {
            self.return_pc = None;
            self.push_resume_point(pc);
        }
        let next = self.open_block(info.position, info.pending);
        self.labels.blocks.insert(label, next);
    }

    pub(super) fn end(&mut self, label: ir::Label) {
        let Some(&block) = self.labels.blocks.get(&label) else { return };
        if !self.ir.labels[label.index()].is_loop {
            if self.is_reachable {
                self.push_jump(Kind::Jump, Vec::new(), &[(block, 0)]);
            }
            self.close_block(block, false);
            return;
        }
        if self.is_reachable {
            let exit = self.loops.last().expect("the loop was opened").exit;
            self.push_jump(Kind::Jump, Vec::new(), &[(exit, 0)]);
        }
        let charge = self.close_block(block, true);
        let OpenLoop { header, exit, assigned } = self.loops.pop().expect("the loop was opened");
        let back = Edge::new(header, assigned.iter().map(|&index| self.holds[index]).collect(), charge);
        self.push(Inst::new(Kind::Repeat, self.pc(), Vec::new()).with_edge(back));
        self.close_block(exit, false);
    }

    /// A block whose only edge is the jump just ahead of its end is left out, if that is free or the caller `takes_charge`.
    /// Gives the fuel that is then still to be charged.
    fn close_block(&mut self, label: Label, takes_charge: bool) -> i32 {
        let Target { position, ref edges } = self.labels.targets[label];
        let (edges, last) = (edges.clone(), self.function.body.len() - 1);
        self.is_reachable = !edges.is_empty();
        if edges.is_empty() {
            return 0;
        }
        let inst = &self.function.body[last];
        if edges == [(last, 0)]
            && matches!(inst.kind, Kind::Jump)
            && (takes_charge || inst.edges[0].charge == 0)
        {
            let charge = inst.edges[0].charge;
            self.function.body.pop();
            self.labels.targets[label].edges.clear();
            return charge;
        }
        let passed: Vec<_> = edges
            .iter()
            .map(|&(at, number)| std::mem::take(&mut self.function.body[at].edges[number].args))
            .collect();
        for (place, index) in self.liveness.before[position].clone().ones().enumerate() {
            let first = passed[0][place];
            self.holds[index] = first;
            if passed.iter().any(|args| args[place] != first) || self.is_from_closed_loop(first) {
                let param = self.define(self.liveness.vars[index]);
                self.function.labels[label].params.push(param);
                for (&(at, number), args) in edges.iter().zip(&passed) {
                    self.function.body[at].edges[number].args.push(args[place]);
                }
            }
        }
        self.function.labels[label].state = Some(self.state_at(position));
        self.push(Inst::new(Kind::End(label), self.pc(), Vec::new()));
        0
    }

    fn is_from_closed_loop(&self, operand: Operand) -> bool {
        let header = operand.value().and_then(|value| self.defined_in[value]);
        header.is_some_and(|header| self.loops.iter().all(|open| open.header != header))
    }

    /// Each edge is given as its label and its charge.
    fn push_jump(&mut self, kind: Kind, args: Vec<Operand>, edges: &[(Label, i32)]) {
        let mut inst = Inst::new(kind, self.pc(), args);
        for &(label, charge) in edges {
            let target = &mut self.labels.targets[label];
            target.edges.push((self.function.body.len(), inst.edges.len()));
            let args: Vec<_> =
                self.liveness.before[target.position].ones().map(|index| self.holds[index]).collect();
            self.slots += args.len();
            inst.edges.push(Edge::new(label, args, charge));
        }
        self.push(inst);
    }

    pub(super) fn jump(&mut self, inst: &ir::Inst) {
        let edge = |label| (self.labels.blocks[&label], self.ir.charge(inst, label));
        let branch = |when| Kind::Branch { when, is_likely: None };
        match inst.kind {
            ir::Kind::Br(label) => self.push_jump(Kind::Jump, Vec::new(), &[edge(label)]),
            // Most lanes stay in a loop, so in lockstep it should be the others that wait.
            ir::Kind::BrIf { condition, when, label }
                if let Some(&OpenLoop { exit, .. }) = self.loops.last()
                    && self.ir.labels[label.index()].is_loop
                    && self.ir.labels[label.index()].end == self.position + 1 =>
            {
                let back = edge(label);
                self.push_jump(branch(!when), vec![self.read(condition)], &[(exit, 0)]);
                self.set_odds_of_branch(true);
                self.push_jump(Kind::Jump, Vec::new(), &[back]);
            }
            ir::Kind::BrIf { condition, when, label } => {
                self.push_jump(branch(when), vec![self.read(condition)], &[edge(label)]);
                self.set_odds_of_branch(false);
            }
            ir::Kind::BrTable { index, ref labels } => {
                let (&default, listed) = labels.split_last().expect("there is a default");
                let mut cases = BTreeMap::<_, Vec<u32>>::new();
                for (value, &label) in (0..).zip(listed).filter(|&(_, &label)| label != default) {
                    cases.entry(label).or_default().push(value);
                }
                let edges: Vec<_> = cases.keys().copied().chain([default]).map(edge).collect();
                self.push_jump(
                    Kind::Switch(cases.values().cloned().collect()),
                    vec![self.read(index)],
                    &edges,
                );
                self.set_odds_of_switch(cases.values(), labels.len() as u32);
            }
            ir::Kind::Return(ref results) => {
                // With an exception in flight there are no results.
                let zeroes = slots(&self.ir.signature.results).map(|ty| Operand::Const(number(ty), 0));
                let args = if results.is_empty() { zeroes.collect() } else { self.read_all(results) };
                self.slots += args.len();
                self.push_jump(Kind::Jump, Vec::new(), &[(self.function.exit, inst.pending as i32)]);
                self.function.body.last_mut().expect("it was just pushed").edges[0].args = args;
            }
            _ => unreachable!("the others are no jumps"),
        }
    }
}

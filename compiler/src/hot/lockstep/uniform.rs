//! Finds where each variable is *uniform*, which is to say equal in all running lanes, and which
//! branches can part them.
//!
//! Constants are uniform, and so is what is made of uniform values. Lanes that wait are not
//! running, so a loop's counter stays uniform however many have left. It ceases to be where they
//! rejoin. Pointers and sizes come from parameters, globals and memory, and are uniform only in
//! practice. Those are *guessed* to be, at the function's top, at a loop's header, or where they
//! are read, and the code tests each guess.
//!
//! Variables only become less uniform and joins only gain waiting lanes, so the passes come to an end.

use super::demand::Demand;
use super::steps::{Step, Steps};
use super::{GLOBALS, LOADS, Misses, was_wrong};
use crate::ir::{Kind, Operand, Var};
use crate::opt::Hot;
use gpuwasm_cl::{Op, Type};
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Uniformity {
    Uniform,
    /// It may differ, but could be a pointer or a size that does not.
    Plausible,
    Varying,
}

/// By variable.
pub(super) type State = Vec<Uniformity>;

pub(super) struct Analysis {
    /// Before each step, unless it cannot be reached. Nothing is said of variables that are dead.
    pub before: Vec<Option<State>>,
    /// At the function's top, before any guess.
    pub entry: State,
    /// By step: whether a branch makes lanes wait, rather than jumping with all of them.
    pub masked: Vec<bool>,
    /// By join: the step from which lanes may be waiting at it.
    pub waits_from: Vec<usize>,
    /// By join: the variables that running lanes may change meanwhile, so that those of waiting lanes are kept apart.
    pub shadowed: Vec<BTreeSet<Var>>,
    /// By step: the variables that it has been found to guess at, in any pass.
    guessed: Vec<BTreeSet<Var>>,
}

struct Pass<'a> {
    function: &'a Hot,
    steps: &'a Steps,
    misses: &'a Misses,
    /// By a loop's header, and for the whole function.
    demands: HashMap<Option<usize>, Demand>,
    found: Analysis,
    /// What has reached each step by a jump.
    arrivals: Vec<Option<State>>,
    changed: bool,
}

impl Analysis {
    pub fn new(function: &Hot, steps: &Steps, misses: &Misses) -> Self {
        let (count, joins) = (steps.list.len(), steps.joins.len());
        let of_loop = |&(header, end): &(usize, usize)| (Some(header), steps.list[header].1.position..end);
        let ranges = steps.loops.values().map(of_loop).chain([(None, 0..function.ir.body.len())]);
        let uniformity = |var: &Var| {
            if function.ir.params().contains(var) { unknown(var.ty) } else { Uniformity::Uniform }
        };
        let found = Self {
            before: vec![None; count],
            entry: function.flow.vars.iter().map(uniformity).collect(),
            masked: vec![false; count],
            waits_from: vec![usize::MAX; joins],
            shadowed: vec![BTreeSet::new(); joins],
            guessed: vec![BTreeSet::new(); count],
        };
        let demands = ranges.map(|(header, range)| (header, Demand::new(function, range))).collect();
        let mut pass =
            Pass { function, steps, misses, demands, found, arrivals: vec![None; count], changed: true };
        while std::mem::take(&mut pass.changed) {
            pass.run();
        }
        pass.found
    }

    /// The innermost of `joins` at which lanes may be waiting after `step`.
    pub fn holder(&self, mut joins: impl Iterator<Item = usize>, step: usize) -> Option<usize> {
        joins.find(|&join| self.waits_from[join] <= step)
    }

    pub fn has_waiters(&self, join: usize) -> bool {
        self.waits_from[join] != usize::MAX
    }
}

fn unknown(ty: Type) -> Uniformity {
    if ty == Type::I32 { Uniformity::Plausible } else { Uniformity::Varying }
}

/// Raises `state` to cover `other`, and says whether that changed it.
fn merge(state: &mut Option<State>, other: &State) -> bool {
    let Some(state) = state else { return state.replace(other.clone()).is_none() };
    let raise = |(uniformity, &other): (&mut Uniformity, &Uniformity)| {
        std::mem::replace(uniformity, other.max(*uniformity)) < other
    };
    state.iter_mut().zip(other).map(raise).filter(|&raised| raised).count() > 0
}

impl Pass<'_> {
    fn index(&self, var: Var) -> usize {
        self.function.flow.index(var)
    }

    fn run(&mut self) {
        let mut state = self.found.entry.clone();
        self.guess_at(None, &mut state);
        let mut state = Some(state);
        for (number, (step, place)) in self.steps.list.iter().enumerate() {
            self.found.before[number].clone_from(&state);
            if let Step::Close(join) = *step {
                state = self.close(number, join, state);
            }
            let Some(now) = &mut state else { continue };
            let falls_through = match *step {
                Step::Plain => {
                    self.instruction(number, now);
                    self.function.ir.body[place.position].kind.falls_through()
                }
                Step::Header(_) => {
                    self.header(number, now);
                    true
                }
                Step::Repeat(_, header) => {
                    self.changed |= merge(&mut self.arrivals[header], now);
                    false
                }
                Step::Branch { condition, to } => {
                    self.branch(number, condition.map(|(var, _)| var), &[to], now);
                    condition.is_some()
                }
                Step::Switch { index, ref to } => {
                    self.branch(number, Some(index), to, now);
                    false
                }
                Step::Open(_) | Step::Close(_) | Step::Enter(_) => true,
            };
            state = state.filter(|_| falls_through);
        }
    }

    /// Guesses at the variables that are live at a header, or at the function's top.
    fn guess_at(&self, header: Option<usize>, state: &mut State) {
        let position = header.map_or(0, |header| self.steps.list[header].1.position);
        let pc = header.map_or(self.function.entry, |_| self.function.pcs[position]);
        for var in self.function.flow.live_before(position) {
            let uniformity = &mut state[self.index(var)];
            if *uniformity != Uniformity::Uniform && was_wrong(self.misses, pc, var.slot) {
                *uniformity = Uniformity::Varying;
            } else if *uniformity == Uniformity::Plausible
                && self.demands[&header].wants(self.function, position, var)
            {
                *uniformity = Uniformity::Uniform;
            }
        }
    }

    /// A guess stands only if the way round the loop keeps it true.
    fn header(&mut self, number: usize, state: &mut State) {
        let entering = state.clone();
        self.guess_at(Some(number), state);
        merge(&mut self.arrivals[number], state);
        state.clone_from(self.arrivals[number].as_ref().expect("it was just merged"));
        for var in self.function.flow.live_before(self.steps.list[number].1.position) {
            if state[self.index(var)] == Uniformity::Uniform
                && entering[self.index(var)] != Uniformity::Uniform
            {
                self.found.guessed[number].insert(var);
            }
        }
    }

    fn branch(&mut self, number: usize, condition: Option<Var>, targets: &[usize], state: &State) {
        let parts = condition.is_some_and(|var| state[self.index(var)] != Uniformity::Uniform);
        // Joins are numbered as they open, so the least is the outermost.
        let outermost = targets.iter().copied().min().expect("a branch has a target");
        let passed = self.steps.around(number).take_while(|&join| join != outermost);
        self.found.masked[number] |= parts || self.found.holder(passed, number).is_some();
        for join in targets.iter().copied().collect::<BTreeSet<_>>() {
            merge(&mut self.arrivals[self.steps.joins[join].close], state);
            // Lanes that left in an earlier iteration wait during all of this one.
            let loops = self.steps.headers(number).take_while(|&header| header > self.steps.joins[join].open);
            let from = loops.last().unwrap_or(number);
            if self.found.masked[number] && from < self.found.waits_from[join] {
                (self.found.waits_from[join], self.changed) = (from, true);
            }
        }
    }

    fn close(&mut self, number: usize, join: usize, mut state: Option<State>) -> Option<State> {
        self.arrivals[number].iter().for_each(|arrived| _ = merge(&mut state, arrived));
        let (Some(position), true) = (self.steps.joins[join].position, self.found.has_waiters(join)) else {
            return state;
        };
        let mut assigned = BTreeSet::<Var>::new();
        for step in self.found.waits_from[join]..number {
            assigned.extend(&self.found.guessed[step]);
            match self.steps.list[step] {
                (Step::Plain, place) => assigned.extend(self.function.ir.body[place.position].kind.defs()),
                // Lanes that waited there bring their own values back.
                (Step::Close(inner), _) => assigned.extend(&self.found.shadowed[inner]),
                _ => {}
            }
        }
        let mut state = state?;
        for var in self.function.flow.live_before(position).filter(|var| assigned.contains(var)) {
            state[self.index(var)] = state[self.index(var)].max(unknown(var.ty));
            self.found.shadowed[join].insert(var);
        }
        Some(state)
    }

    fn instruction(&mut self, number: usize, state: &mut State) {
        let position = self.steps.list[number].1.position;
        let kind = &self.function.ir.body[position].kind;
        let operands = kind.uses().map(|var| state[self.index(var)]).max().unwrap_or(Uniformity::Uniform);
        for &to in kind.defs() {
            state[self.index(to)] = match *kind {
                Kind::Load { op: Op::I32Load, address, .. } if operands != Uniformity::Varying => {
                    let is_field = operands == Uniformity::Uniform && self.stays_put(number, address);
                    self.guess_read(number, to, LOADS, is_field)
                }
                Kind::Load { .. } => Uniformity::Varying,
                Kind::GlobalGet { .. } if to.ty == Type::I32 => self.guess_read(number, to, GLOBALS, true),
                Kind::GlobalGet { .. } | Kind::Call(_) | Kind::Bulk(_) => unknown(to.ty),
                _ if operands == Uniformity::Uniform => operands,
                Kind::Binary {
                    op: Op::I32Xor | Op::I32Rotl | Op::I32Rotr | Op::I32RemU | Op::I32RemS,
                    ..
                } => Uniformity::Varying,
                _ => operands.max(unknown(to.ty)),
            };
        }
    }

    fn guess_read(&self, number: usize, to: Var, kind: u16, is_likely: bool) -> Uniformity {
        let place = self.steps.list[number].1;
        if was_wrong(self.misses, self.steps.scope_pc(self.function, number), kind) {
            return Uniformity::Varying;
        }
        let is_wanted = self.demands[&place.header].wants(self.function, place.position + 1, to);
        if is_likely && is_wanted { Uniformity::Uniform } else { Uniformity::Plausible }
    }

    /// Whether an address is the same in each iteration, as a field's is and an element's is not.
    fn stays_put(&self, number: usize, address: Operand) -> bool {
        let place = self.steps.list[number].1;
        let (Some(header), Some(mut var)) = (place.header, address.var()) else { return true };
        let Step::Header(label) = self.steps.list[header].0 else {
            unreachable!("a loop starts with its header")
        };
        let body = &self.function.ir.body;
        match body[place.position - 1].kind {
            Kind::Copy { to, from: Operand::Const(..) } if to == var => return true,
            Kind::Binary { op: Op::I32Add, to, a, b: Operand::Const(..) } if to == var => var = a,
            _ => {}
        }
        let range = self.steps.list[header].1.position..self.steps.loops[&label].1;
        body[range].iter().all(|inst| !inst.kind.defs().contains(&var))
    }
}

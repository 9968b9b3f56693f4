//! Finds the *residues* of addresses: their values modulo 4.
//!
//! A GPU cannot access memory across a word, so an access whose residue is unknown takes several instructions
//! more. Arithmetic shows some residues. Others are *guessed* from the guest's alignment hints, where enough later
//! accesses gain by it. A hint is no promise, so a guard tests each guess. The interpreter tests none, so what
//! depends on a guess is tested again wherever a lane comes back to compiled code.

use super::Hot;
use super::bounds::{BoundsChecks, SAVES_PER_CHECK};
use super::paths::{Meet, Paths};
use crate::ir::{Kind, Label, Operand, Var};
use gpuwasm_cl::{Op, Type};
use std::collections::{BTreeMap, HashMap, HashSet};

/// How many accesses one counts as for each loop around it.
const WEIGHT_OF_A_LOOP: usize = 4;
/// The most variables times instructions of bytecode. Facts are copied at each branch.
const MAX_FACTS: usize = 1 << 23;
/// The most variables that the guards of a function's guesses may save together.
const MAX_SAVES: usize = 20_000;

#[derive(Default)]
pub(crate) struct Alignment {
    /// For an access's position: the residue of its address, without its offset.
    pub residues: HashMap<usize, u8>,
    /// By the position ahead of which it is tested: two values, and the residue of their sum.
    pub guesses: HashMap<usize, ((Operand, Option<Operand>), u8)>,
    /// By the `pc` of a loop's header, or that after a call: the residues that depend on guesses there.
    pub assumed: HashMap<u32, Vec<(Var, u8)>>,
}

/// A value of unknown residue: that which a variable had before the instruction at a position.
type Root = (usize, Var);

/// A residue is `plus`, added to that of the `root` if there is one.
#[derive(Clone, Copy, PartialEq)]
struct Fact {
    root: Option<Root>,
    plus: u8,
    is_guessed: bool,
}

impl Fact {
    fn known(value: u64) -> Self {
        Self { root: None, plus: (value % 4) as u8, is_guessed: false }
    }

    fn unknown(root: Root) -> Self {
        Self { root: Some(root), plus: 0, is_guessed: false }
    }
}

/// It has each live `i32`.
#[derive(Clone)]
struct Facts(BTreeMap<Var, Fact>);

impl Facts {
    fn of(&self, operand: impl Into<Operand>) -> Option<Fact> {
        match operand.into() {
            Operand::Var(var) => self.0.get(&var).copied(),
            Operand::Const(_, bits) => Some(Fact::known(bits)),
        }
    }

    fn result(&self, kind: &Kind) -> Option<Fact> {
        let (op, a, b, constant) = match *kind {
            Kind::Copy { from, .. } => return self.of(from),
            Kind::Binary { op, a, b: Operand::Const(_, bits), .. } => {
                (op, self.of(a)?, Fact::known(bits), Some(bits))
            }
            Kind::Binary { op, a, b, .. } => (op, self.of(a)?, self.of(b)?, None),
            _ => return None,
        };
        let sum = |plus: u8| Fact {
            root: a.root.or(b.root),
            plus: plus % 4,
            is_guessed: a.is_guessed || b.is_guessed,
        };
        match (op, constant, [a.root, b.root]) {
            (Op::I32Add, _, [None, _] | [_, None]) => Some(sum(a.plus + b.plus)),
            (Op::I32Sub, _, [_, None]) => Some(sum(a.plus + 4 - b.plus)),
            (Op::I32Or, _, [None, None]) => Some(sum(a.plus | b.plus)),
            (Op::I32Shl, Some(count), _) if count % 32 >= 2 => Some(Fact::known(0)),
            (Op::I32Mul | Op::I32And, Some(_), _) if b.plus == 0 => Some(Fact::known(0)),
            _ => None,
        }
    }

    /// Keeps the facts that `keep` allows, and makes each other variable its own root.
    fn forget_unless(&mut self, position: usize, keep: impl Fn(Var, &Fact) -> bool) {
        for (&var, fact) in self.0.iter_mut().filter(|(var, fact)| !keep(**var, fact)) {
            *fact = Fact::unknown((position, var));
        }
    }

    fn guess(&mut self, root: Root, residue: u8) {
        for fact in self.0.values_mut().filter(|fact| fact.root == Some(root)) {
            *fact = Fact { root: None, plus: (fact.plus + residue) % 4, is_guessed: true };
        }
    }
}

impl Meet for Facts {
    fn meet(&mut self, other: &Self, end: usize) {
        let position = end + 1;
        let agrees = |ours: &Fact, theirs: Fact| (ours.root, ours.plus) == (theirs.root, theirs.plus);
        self.forget_unless(position, |var, ours| other.of(var).is_some_and(|theirs| agrees(ours, theirs)));
        for (&var, fact) in &mut self.0 {
            fact.is_guessed |=
                fact.root != Some((position, var)) && other.of(var).is_some_and(|fact| fact.is_guessed);
        }
    }
}

impl Alignment {
    /// `is_open` says which accesses are considered, by position.
    pub fn new(function: &Hot, is_open: impl Fn(usize) -> bool, bounds: &BoundsChecks) -> Self {
        if function.flow.vars.len() * function.size > MAX_FACTS {
            return Self::default();
        }
        let weight = |position: usize| WEIGHT_OF_A_LOOP.pow(function.flow.loop_depth[position].min(8).into());
        // By root, the accesses that are still to come.
        let mut demand = HashMap::<Root, usize>::new();
        Self::walk(function, &is_open, |root, position, _| {
            *demand.entry(root).or_default() += weight(position);
            false
        });
        let mut saves = 0;
        Self::walk(function, &is_open, |root, position, start| {
            let later = demand.entry(root).or_default();
            *later = later.saturating_sub(weight(position));
            if bounds.clusters.contains_key(&start) || bounds.stores.contains_key(&start) {
                return true;
            }
            let live = function.flow.live_before(start).count();
            let pays = live <= SAVES_PER_CHECK * (*later / weight(position)) && saves + live <= MAX_SAVES;
            saves += if pays { live } else { 0 };
            pays
        })
    }

    /// `should_guess` is asked about each word whose residue is unknown, with its position and that of its guard.
    fn walk(
        function: &Hot,
        is_open: impl Fn(usize) -> bool,
        mut should_guess: impl FnMut(Root, usize, usize) -> bool,
    ) -> Self {
        let (mut found, ir) = (Self::default(), &function.ir);
        let at_top = function.flow.live_before(0).filter(|var| var.ty == Type::I32);
        let mut paths = Paths::new(ir, Facts(at_top.map(|var| (var, Fact::unknown((0, var)))).collect()));
        let mut resume_pc = None;
        for (position, inst) in ir.body.iter().enumerate() {
            paths.arrive(position);
            let Some(facts) = &mut paths.current else { continue };
            // Labels have no bytecode, so a lane that jumps to any of those at a resume point comes in there too.
            if let Some(pc) =
                resume_pc.take_if(|_| !matches!(inst.kind, Kind::Block(_) | Kind::Loop(_) | Kind::End(_)))
            {
                found.add_resume_point(function, facts, pc, position);
            }
            if let Kind::Load { address, offset, .. } | Kind::Store { address, offset, .. } = inst.kind
                && is_open(position)
            {
                if let Some(Fact { root: Some(root), plus, .. }) =
                    facts.of(address).filter(|_| inst.is_word_aligned)
                    && let Some((start, base, addend)) = function.access_start(position)
                    && should_guess(root, position, start)
                {
                    let residue = (offset.wrapping_neg() % 4) as u8;
                    found.guesses.insert(start, ((base, addend), residue));
                    facts.guess(root, (residue + 4 - plus) % 4);
                }
                let known = facts.of(address).filter(|fact| fact.root.is_none());
                found.residues.extend(known.map(|fact| (position, fact.plus)));
            }
            let result = facts.result(&inst.kind);
            for &var in inst.kind.defs().iter().filter(|var| var.ty == Type::I32) {
                facts.0.insert(var, result.unwrap_or(Fact::unknown((position + 1, var))));
            }
            match inst.kind {
                Kind::Loop(label) => {
                    let changed = changed_residues(function, label);
                    facts.forget_unless(position + 1, |var, _| !changed.contains(&var));
                    resume_pc = Some(function.pcs[position]);
                }
                Kind::Call(ref call) if !call.tail => resume_pc = Some(function.pcs[position] + 1),
                _ => {}
            }
            paths.leave(position, ir.body.len());
        }
        found
    }

    /// Only a known residue can be tested, so other facts that depend on guesses end here.
    fn add_resume_point(&mut self, function: &Hot, facts: &mut Facts, pc: u32, position: usize) {
        facts.forget_unless(position, |_, fact| fact.root.is_none() || !fact.is_guessed);
        let guessed = |var| facts.of(var).filter(|fact| fact.is_guessed).map(|fact| (var, fact.plus));
        self.assumed.insert(pc, function.flow.live_before(position).filter_map(guessed).collect());
    }
}

/// The variables that a loop assigns, other than by adding whole words to them.
fn changed_residues(function: &Hot, label: Label) -> HashSet<Var> {
    let info = function.ir.labels[label.index()];
    let adds_words = |kind: &&Kind| match **kind {
        Kind::Binary { op: Op::I32Add | Op::I32Sub, to, a, b: Operand::Const(_, bits) } => {
            to == a && bits % 4 == 0
        }
        _ => false,
    };
    let kinds = function.ir.body[info.position..info.end].iter().map(|inst| &inst.kind);
    kinds.filter(|kind| !adds_words(kind)).flat_map(Kind::defs).copied().collect()
}

//! Which values are worth guessing to be uniform: those that an address is a plain sum or multiple of. What goes
//! through a mask or a right shift is more likely an index into a table.

use crate::opt::MAX_SAVES_OF_GUESSES;
use crate::opt::ssa::{Function, Inst, Kind, Label, Miss, Operand, Ty, Value};
use gpuwasm_cl::Op;
use std::collections::{BTreeMap, HashMap, HashSet};

#[derive(Clone, Copy)]
pub(super) struct UniformGuess {
    pub miss: Miss,
    pub is_wanted: bool,
}

#[derive(Default)]
pub(super) struct Guesses {
    /// For parameters, and for what loads and globals give.
    pub at_definitions: HashMap<Value, UniformGuess>,
    /// For what is live at each loop's header.
    pub at_headers: BTreeMap<Label, Vec<(Value, UniformGuess)>>,
}

/// The function, or a loop in it.
struct Scope {
    pc: u32,
    /// The values that lead to an address within it.
    wanted: HashSet<Value>,
    /// The values that change from one iteration to the next.
    changing: HashSet<Value>,
}

impl Scope {
    fn new(function: &Function, pc: u32, code: &[Inst]) -> Self {
        let addresses = code.iter().filter(|inst| inst.access().is_some()).map(|inst| inst.args[0]);
        Self { pc, wanted: function.with_sources(code, addresses, keeps_addresses), changing: HashSet::new() }
    }

    fn of_loop(function: &Function, code: &[Inst]) -> Self {
        let mut scope = Self::new(function, code[0].pc, code);
        for inst in code {
            let is_field = inst.op() == Some(Op::I32Add)
                && inst.args[1].constant().is_some()
                && !scope.changes(inst.args[0]);
            scope.changing.extend(function.defs(inst).iter().filter(|_| !is_field));
        }
        scope
    }

    fn changes(&self, operand: Operand) -> bool {
        operand.value().is_some_and(|value| self.changing.contains(&value))
    }

    fn guess(&self, value: Value, slot: u16) -> (Value, UniformGuess) {
        (value, UniformGuess { miss: Miss { pc: self.pc, slot }, is_wanted: self.wanted.contains(&value) })
    }
}

impl Guesses {
    pub fn new(function: &Function) -> Self {
        let (mut guesses, mut scopes) =
            (Self::default(), vec![Scope::new(function, function.entry, &function.body)]);
        let of_slots = |scope: &Scope, slots: &[(u16, Operand)]| {
            let words = slots.iter().filter(|&&(_, operand)| function.ty(operand) == Ty::I32);
            let mut seen = HashSet::new();
            let values = words.filter_map(|&(slot, operand)| {
                Some((operand.value().filter(|&value| seen.insert(value))?, slot))
            });
            values.map(|(value, slot)| scope.guess(value, slot)).collect::<Vec<_>>()
        };
        guesses.at_definitions.extend(of_slots(&scopes[0], &function.entry_state().slots));
        for (position, inst) in function.body.iter().enumerate() {
            let scope = scopes.last().expect("the function stays open");
            match inst.kind {
                Kind::Loop => {
                    let scope = Scope::of_loop(function, function.loop_at(position));
                    let state = function.labels[inst.label()].state.as_ref().expect("a loop has a state");
                    guesses.at_headers.insert(inst.label(), of_slots(&scope, &state.slots));
                    scopes.push(scope);
                }
                Kind::Repeat => _ = scopes.pop(),
                // A field's address is the same in each iteration, and an element's is not.
                Kind::Load(access) if access.op == Op::I32Load => {
                    let (value, mut guess) = scope.guess(inst.results[0], Miss::LOADS);
                    guess.is_wanted &= !scope.changes(inst.args[0]) && inst.state.is_some();
                    guesses.at_definitions.insert(value, guess);
                }
                Kind::GlobalGet(_) if function.ty(inst.results[0]) == Ty::I32 && inst.state.is_some() => {
                    guesses.at_definitions.extend([scope.guess(inst.results[0], Miss::GLOBALS)]);
                }
                _ => {}
            }
        }
        guesses.keep_affordable(function);
        guesses
    }

    /// Each guard saves all that is live, so those that come after the budget is spent are not wanted.
    fn keep_affordable(&mut self, function: &Function) {
        let mut room = MAX_SAVES_OF_GUESSES;
        let mut pay = |guess: &mut UniformGuess, saves: usize| {
            guess.is_wanted &= saves <= room;
            room -= if guess.is_wanted { saves } else { 0 };
        };
        let at_top = function.params.iter().map(|param| (param, function.params.len()));
        let at_reads = function
            .body
            .iter()
            .filter_map(|inst| Some((inst.results.first()?, inst.state.as_ref()?.slots.len())));
        for (value, saves) in at_top.chain(at_reads) {
            if let Some(guess) = self.at_definitions.get_mut(value) {
                pay(guess, saves);
            }
        }
        for (&label, guesses) in &mut self.at_headers {
            let saves = function.labels[label].state.as_ref().map_or(0, |state| state.slots.len());
            guesses.iter_mut().for_each(|(_, guess)| pay(guess, saves));
        }
    }
}

fn keeps_addresses(inst: &Inst) -> bool {
    match (inst.op(), inst.args.get(1).and_then(|arg| arg.constant())) {
        (Some(Op::I32Add | Op::I32Sub | Op::I32Mul | Op::I32Shl), _) => true,
        // These round an address, or add to one that is round.
        (Some(Op::I32And), Some(bits)) => (bits as i32) < 0,
        (Some(Op::I32Or), Some(_)) => true,
        _ => false,
    }
}

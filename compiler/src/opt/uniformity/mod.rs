//! For lockstep: finds the values that are *uniform*, which is to say equal in all running lanes, and so stay scalars.
//!
//! Where a branch parts the lanes, those that take it *wait* at the end of its block while the others go on.
//!
//! Constants are uniform, and so is what is made of uniform values. Lanes that wait are not running, so a loop's counter
//! stays uniform however many have left. It ceases to be where they rejoin. Pointers and sizes come from parameters,
//! globals and memory, and are uniform only in practice. Those are *guessed* to be, at the function's top, at a loop's
//! header, or where they are read, and a guard tests each guess.

mod analysis;
mod guesses;
mod waiting;

pub(crate) use waiting::Waiting;

use super::ssa::{FrameState, Function, Inst, Kind, Miss, Operand, Test, Ty, Value, ValueInfo, substitute};
use super::{Lanes, Options};
use analysis::{Analysis, Uniformity};
use guesses::Guesses;
use std::collections::HashMap;

pub(super) fn run(function: &mut Function, options: Options) {
    if options.lanes != Lanes::InLockstep {
        return;
    }
    let guesses = Guesses::new(function);
    let analysis = Analysis::new(function, &guesses, options);
    for (value, info) in function.values.iter_mut_enumerated() {
        info.is_varying = analysis.of(value) != Uniformity::Uniform;
    }
    let mut guards = guard_headers(function, &analysis);
    guards.splice(..0, guard_definitions(function, &guesses));
    function.insert(guards);
}

fn guard(vector: Operand, scalar: Value, miss: Miss, state: &FrameState) -> Inst {
    Inst::guard(Test::Uniform, Some(miss), vec![vector], state).with_result(scalar)
}

/// What was defined there becomes a vector, from which the guard makes the value. A lane that fails reads it again.
fn guard_definitions(function: &mut Function, guesses: &Guesses) -> Vec<(usize, Inst)> {
    let mut split = |value: &mut Value| {
        let guess = guesses.at_definitions.get(value).filter(|_| !function.values[*value].is_varying)?;
        let vector =
            function.values.push_and_get_key(ValueInfo { ty: Ty::I32, is_varying: true, origin: None });
        Some((vector, std::mem::replace(value, vector), guess.miss))
    };
    let mut guards = Vec::new();
    let of_params: Vec<_> = function.params.iter_mut().filter_map(&mut split).collect();
    for (position, inst) in function.body.iter_mut().enumerate() {
        if let (Some(state), [result]) = (&inst.state, &mut inst.results[..])
            && let Some((vector, scalar, miss)) = split(result)
        {
            guards.push((position + 1, guard(vector.into(), scalar, miss, state)));
        }
    }
    let at_top = function.entry_state();
    guards.extend(
        of_params.into_iter().map(|(vector, scalar, miss)| (0, guard(vector.into(), scalar, miss, &at_top))),
    );
    guards
}

/// A value from outside a loop is a scalar only within it.
fn guard_headers(function: &mut Function, analysis: &Analysis) -> Vec<(usize, Inst)> {
    let (mut guards, mut scalars, mut added) = (Vec::new(), HashMap::new(), Vec::<Vec<Value>>::new());
    let mut body = std::mem::take(&mut function.body);
    for (position, inst) in body.iter_mut().enumerate() {
        substitute(inst.uses_mut(), &scalars);
        let label = match inst.kind {
            Kind::End(label) => label,
            Kind::Loop => inst.label(),
            Kind::Repeat => {
                for value in added.pop().expect("the loop was entered") {
                    scalars.remove(&value);
                }
                continue;
            }
            _ => continue,
        };
        if matches!(inst.kind, Kind::Loop) {
            let mut state = function.state_on(&inst.edges[0]).expect("a loop has a state");
            substitute(state.operands_mut(), &scalars);
            let mut guessed = Vec::new();
            for &(value, guess) in
                analysis.guesses.at_headers[&label].iter().filter(|(_, guess)| guess.is_wanted)
            {
                let number = function.labels[label].params.iter().position(|&param| param == value);
                let vector = number.map_or(value.into(), |number| inst.edges[0].args[number]);
                let holds = analysis.after(guess, analysis.of(value)) == Uniformity::Uniform;
                let is_needed = if number.is_some() {
                    !function.is_varying(value)
                } else {
                    holds && !scalars.contains_key(&value)
                };
                if is_needed && function.is_varying(vector) {
                    let scalar = function.new_value(Ty::I32, false);
                    guards.push((position, guard(vector, scalar, guess.miss, &state)));
                    match number {
                        Some(number) => inst.edges[0].args[number] = scalar.into(),
                        None => {
                            function.values[scalar].origin = Some(value);
                            scalars.insert(value, scalar.into());
                            guessed.push(value);
                        }
                    }
                }
            }
            added.push(guessed);
        }
        substitute(function.labels[label].state.iter_mut().flat_map(FrameState::operands_mut), &scalars);
    }
    function.body = body;
    guards
}

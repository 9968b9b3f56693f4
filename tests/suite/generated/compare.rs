//! Calls each export of a module on several engines, and compares all that can be seen after each.
//!
//! The simulator's contiguous layout is in the middle. It must agree with wasmi on values, traps,
//! globals, tables and all of memory, and our other engines must agree with it on those, on fuel
//! and on backtraces.

use super::merge::{Part, merge};
use super::record::Record;
use super::reference::{self, Reference, trap_class};
use crate::support::*;
use gpuwasm::{Batch, Instances, Module, Outcome, Status, Tier, Value, unstable};
use gpuwasm_cl::Type;
use gpuwasm_compiler::{Export, Program, ValueType};

/// A trap before this much fuel has tried little.
const AT_ONCE: u64 = 10;
const STACK_BYTES: u32 = 8 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Returned(Vec<u128>),
    Trapped(&'static str),
    /// Out of fuel or stack, of which engines have different measures.
    CutShort,
}

impl Ending {
    fn of(outcome: &Outcome) -> Self {
        match (outcome.status, &outcome.trap) {
            (Status::Exit, _) => Self::Returned(outcome.values.iter().copied().map(unstable::bits).collect()),
            (Status::OutOfFuel, _) => Self::CutShort,
            (_, Some(trap)) if trap.kind == "call stack exhausted" => Self::CutShort,
            (_, Some(trap)) => Self::Trapped(trap_class(trap.kind)),
            _ => panic!("{outcome:?}"),
        }
    }
}

/// One lane, after a call.
pub struct Seen {
    pub ending: Ending,
    /// What its part's state function gives, and its memory.
    pub state: Option<(Ending, Vec<u8>)>,
}

impl Seen {
    fn assert_is(&self, expected: &Self, place: impl Fn() -> String) {
        assert_eq!(self.ending, expected.ending, "{}", place());
        let (Some(actual), Some(expected)) = (&self.state, &expected.state) else { return };
        assert_eq!(actual.0, expected.0, "globals and tables: {}", place());
        let first = || actual.1.iter().zip(&expected.1).position(|(a, b)| a != b);
        assert!(actual.1 == expected.1, "memory differs at {:?}, or in size: {}", first(), place());
    }
}

/// Calls are counted for each lane.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub modules: u64,
    pub beside_wasmi: u64,
    pub trapped_at_instantiation: u64,
    pub calls: u64,
    pub returned: u64,
    pub trapped_at_once: u64,
    pub trapped_later: u64,
    pub cut_short: u64,
    /// Of the calls that were not cut short.
    pub fuel: u64,
}

struct Ours {
    name: String,
    batch: Batch,
    instances: Option<Instances>,
}

impl Ours {
    fn step(&mut self, [name, state]: &[String; 2], args: &[[Vec<Value>; 2]]) -> Vec<(Seen, Outcome)> {
        let instances =
            self.instances.get_or_insert_with(|| self.batch.clone().instantiate(args.len()).unwrap());
        let outcomes = instances.call(name, |lane| &args[lane][0]).unwrap();
        let states = instances.call(state, |lane| &args[lane][1]).unwrap();
        let look = |(lane, (outcome, state)): (usize, (Outcome, Outcome))| {
            // Where a lane stands when it is found to be out of fuel is not defined.
            let state = (outcome.status != Status::OutOfFuel).then(|| {
                let mut memory = vec![0; instances.memory_size(lane).unwrap() as usize];
                instances.read(lane, 0, &mut memory).unwrap();
                (Ending::of(&state), memory)
            });
            (Seen { ending: Ending::of(&outcome), state }, outcome)
        };
        outcomes.into_iter().zip(states).enumerate().map(look).collect()
    }
}

fn argument(ty: ValueType, random: &mut fastrand::Rng) -> Value {
    let bits = random.u64(..) >> random.u32(..64);
    let number = random.f64() * 2000.0 - 1000.0;
    match (ty, random.u32(..3) == 0) {
        (ValueType::Number(Type::I32), _) => Value::I32(bits as i32),
        (ValueType::Number(Type::I64 | Type::Upper), _) => Value::I64(bits as i64),
        (ValueType::Number(Type::F32), true) => Value::F32(f32::from_bits(!bits as u32)),
        (ValueType::Number(Type::F64), true) => Value::F64(f64::from_bits(!bits)),
        (ValueType::Number(Type::F32), false) => Value::F32(number as f32),
        (ValueType::Number(Type::F64), false) => Value::F64(number),
        (ValueType::V128, _) => Value::V128(random.u128(..)),
        (ValueType::ExnRef, _) => Value::ExnRef(None),
        (ValueType::FuncRef, _) => Value::FuncRef(None),
        (ValueType::ExternRef, _) => Value::ExternRef(Some(random.u32(..100))),
    }
}

pub fn signature<'a>(program: &'a Program, name: &str) -> &'a gpuwasm_compiler::Signature {
    let Some(Export::Function(function)) = program.export(name) else { panic!("{name} is missing") };
    program.signature(function)
}

/// A failed build would leave the comparison to the interpreter, which passes it too.
fn compile(config: Config, module: &Module) {
    let program = unstable::program(module);
    let due = (0..program.function_count())
        .filter(|&f| config.2 != gpuwasm::Layout::Lockstep || program.suits_lockstep(f));
    assert_eq!(module.compile().unwrap(), due.count(), "not all is compiled");
}

/// Runs the parts as one module, with this much fuel for each call.
pub fn compare(config: Config, parts: &[Part], fuel: u64, tally: &mut Tally) {
    let (merged, seed, count) = (merge(parts), parts[0].seed, parts.len() as u64);
    let simulated = Module::from_bytes(&SIM.engine_without_helper(), &merged.wasm).unwrap();
    let (module, program) = (simulated.on(config.engine_without_helper()), unstable::program(&simulated));
    let wasmi = parts.iter().all(|part| !part.has_exceptions).then(|| reference::compile(&merged));
    tally.modules += count;
    tally.beside_wasmi += if wasmi.is_some() { count } else { 0 };
    if let Some(trap) = program.instantiation_trap() {
        let expected = Ending::Trapped(trap_class(trap.message()));
        assert!(wasmi.is_none_or(|wasmi| Reference::new(&wasmi).err() == Some(expected)), "seed {seed}");
        tally.trapped_at_instantiation += count;
        return;
    }

    let ours = |name, module: &Module, tune: fn(Batch) -> Batch| {
        let batch = tune(module.batch().fuel(fuel).max_stack(STACK_BYTES.into()));
        Ours { name, batch, instances: None }
    };
    let mut middle = ours(String::new(), &simulated, |batch| batch);
    let mut others = vec![
        ours(format!("{config:?}"), &module, |batch| batch),
        ours(format!("{config:?}, stopping often"), &module, |batch| {
            unstable::alternate_tiers(unstable::slice(batch, 300))
        }),
    ];
    if config.1 == Tier::Compile {
        compile(config, &module);
    } else {
        others.remove((seed / 8 % 2) as usize);
    }
    // In lockstep, one vector is full and the next is not.
    let lanes = if config.2 == gpuwasm::Layout::Lockstep { 19 } else { 2 };
    let (mut references, mut record) = (Vec::new(), Record::new(parts, &merged));
    let mut random = fastrand::Rng::with_seed(seed);
    for call @ [name, state] in &merged.calls {
        let mut args = |name| {
            signature(program, name).params.iter().map(|&ty| argument(ty, &mut random)).collect::<Vec<_>>()
        };
        let args: Vec<_> = (0..lanes).map(|_| [args(name), args(state)]).collect();
        let place =
            |lane: usize, engine: &str| format!("{name} in lane {lane} of {engine}, given {:?}", args[lane]);
        let expected = middle.step(call, &args);
        let is_cut_short = expected.iter().any(|(seen, _)| seen.ending == Ending::CutShort);
        // In small slices, an endless call would take most of the time.
        for other in others.iter_mut().filter(|other| !(is_cut_short && other.name.ends_with("often"))) {
            for (lane, (actual, expected)) in other.step(call, &args).iter().zip(&expected).enumerate() {
                assert_eq!(essence(&actual.1), essence(&expected.1), "{}", place(lane, &other.name));
                actual.0.assert_is(&expected.0, || place(lane, &other.name));
            }
        }
        if let Some(wasmi) = &wasmi {
            references.resize_with(lanes, || Reference::new(wasmi).unwrap());
        }
        for (lane, (reference, (seen, outcome))) in references.iter_mut().zip(&expected).enumerate() {
            // What used up our fuel cannot end on a small part of as much of wasmi's.
            let fuel = match (outcome.status, &seen.ending) {
                (Status::OutOfFuel, _) => fuel / 100,
                (_, Ending::CutShort) => {
                    let frames = outcome.trap.as_ref().unwrap().frames.len() as u32;
                    let slots = program.first_frame() + (frames + 2) * program.largest_frame();
                    assert!(
                        outcome.frames_omitted || 8 * slots > STACK_BYTES,
                        "a shallow stack: {outcome:?}"
                    );
                    continue;
                }
                _ => fuel * 100,
            };
            let calls = [(&name[..], &args[lane][0][..]), (&state[..], &args[lane][1][..])];
            seen.assert_is(&reference.step(program, calls, fuel), || {
                place(lane, "the simulator, beside wasmi")
            });
        }
        record
            .iter_mut()
            .for_each(|record| record.add(program, call, &args[0], &expected[0].0, is_cut_short));
        for (seen, outcome) in &expected {
            tally.calls += 1;
            tally.fuel += if seen.ending == Ending::CutShort { 0 } else { outcome.fuel };
            *match seen.ending {
                Ending::Returned(_) => &mut tally.returned,
                Ending::Trapped(_) if outcome.fuel < AT_ONCE => &mut tally.trapped_at_once,
                Ending::Trapped(_) => &mut tally.trapped_later,
                Ending::CutShort => &mut tally.cut_short,
            } += 1;
        }
        if is_cut_short {
            references.clear();
            others.iter_mut().chain([&mut middle]).for_each(|ours| ours.instances = None);
        }
    }
    record.into_iter().for_each(Record::save);
}

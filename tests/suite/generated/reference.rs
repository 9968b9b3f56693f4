//! wasmi, the engine that ours is held to. It lacks exceptions, for which see `record.rs`.

use super::compare::{Ending, Seen};
use super::merge::Merged;
use gpuwasm::{Value, unstable};
use gpuwasm_compiler::{Export, Program};
use wasmi::{CompilationMode, ExternRef, F32, F64, Instance, Nullable, Store, TrapCode, Val};

pub fn compile(merged: &Merged) -> wasmi::Module {
    let mut config = wasmi::Config::default();
    config.consume_fuel(true).compilation_mode(CompilationMode::Eager);
    wasmi::Module::new(&wasmi::Engine::new(&config), &merged.wasm).unwrap()
}

pub struct Reference {
    store: Store<()>,
    instance: Instance,
}

/// wasmi has one trap for a bad index into a table, whatever the instruction.
pub fn trap_class(kind: &'static str) -> &'static str {
    if kind == "undefined element" { "out of bounds table access" } else { kind }
}

fn trap(error: wasmi::Error) -> Ending {
    Ending::Trapped(match error.as_trap_code() {
        Some(TrapCode::OutOfFuel | TrapCode::StackOverflow) => return Ending::CutShort,
        Some(TrapCode::UnreachableCodeReached) => "unreachable",
        Some(TrapCode::TableOutOfBounds) => "out of bounds table access",
        Some(TrapCode::IndirectCallToNull) => "uninitialized element",
        Some(code) => code.trap_message(),
        None => match error.kind() {
            wasmi::errors::ErrorKind::Instantiation(_) => "out of bounds table access",
            _ => panic!("wasmi: {error}"),
        },
    })
}

impl Reference {
    pub fn new(module: &wasmi::Module) -> Result<Self, Ending> {
        let mut store = Store::new(module.engine(), ());
        store.set_fuel(u64::MAX).unwrap();
        let instance = Instance::new(&mut store, module, &[]).map_err(trap)?;
        Ok(Self { store, instance })
    }

    /// Calls an export, and then looks at the instance.
    pub fn step(&mut self, program: &Program, calls: [(&str, &[Value]); 2], fuel: u64) -> Seen {
        let ending = self.call(program, calls[0], fuel);
        if ending == Ending::CutShort {
            return Seen { ending, state: None };
        }
        let state = self.call(program, calls[1], u64::MAX);
        let memory = self.instance.get_memory(&self.store, "memory").unwrap();
        Seen { ending, state: Some((state, memory.data(&self.store).into())) }
    }

    fn call(&mut self, program: &Program, (name, args): (&str, &[Value]), fuel: u64) -> Ending {
        let function = self.instance.get_func(&self.store, name).unwrap();
        let args: Vec<_> = args.iter().map(|&value| self.given(value)).collect();
        let mut results = vec![Val::I32(0); function.ty(&self.store).results().len()];
        self.store.set_fuel(fuel).unwrap();
        match function.call(&mut self.store, &args, &mut results) {
            Ok(()) => Ending::Returned(results.iter().map(|value| self.bits(program, value)).collect()),
            Err(error) => trap(error),
        }
    }

    fn given(&mut self, value: Value) -> Val {
        match value {
            Value::I32(value) => Val::I32(value),
            Value::I64(value) => Val::I64(value),
            Value::F32(value) => Val::F32(F32::from_bits(value.to_bits())),
            Value::F64(value) => Val::F64(F64::from_bits(value.to_bits())),
            Value::V128(bits) => Val::V128(bits.into()),
            Value::ExternRef(Some(number)) => Val::ExternRef(ExternRef::new(&mut self.store, number).into()),
            Value::FuncRef(None) => Val::FuncRef(Nullable::Null),
            _ => panic!("{value:?} cannot be given"),
        }
    }

    fn bits(&self, program: &Program, value: &Val) -> u128 {
        unstable::bits(match value {
            Val::I32(value) => Value::I32(*value),
            Val::I64(value) => Value::I64(*value),
            Val::F32(value) => Value::I32(value.to_bits() as i32),
            Val::F64(value) => Value::I64(value.to_bits() as i64),
            Val::V128(value) => Value::V128(value.as_u128()),
            Val::ExternRef(value) => {
                Value::ExternRef(value.val().map(|value| *value.data(&self.store).downcast_ref().unwrap()))
            }
            Val::FuncRef(value) => Value::FuncRef(value.val().map(|value| self.index(program, value))),
        })
    }

    /// Every function is exported. Only its debug form tells it from the others.
    fn index(&self, program: &Program, function: &wasmi::Func) -> u32 {
        let wanted = format!("{:?}", Some(function));
        let mut exports = self.instance.exports(&self.store);
        let export = exports.find(|export| format!("{:?}", export.clone().into_func()) == wanted).unwrap();
        let Some(Export::Function(index)) = program.export(export.name()) else { unreachable!() };
        index
    }
}

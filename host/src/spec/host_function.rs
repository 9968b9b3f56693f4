//! Functions of the host that a guest imports.

use crate::model::Value;
use anyhow::{Result, bail, ensure};
use gpuwasm_cl::Type;
use gpuwasm_compiler::{Signature, ValueType};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub(crate) type HostFunction = Arc<dyn Fn(&mut Caller, &[Value]) -> Result<Vec<Value>> + Send + Sync>;

/// An address in a guest's memory: a `u32`, or an `i32` with the same bits, as guests pass them.
pub trait Address: sealed::Address {}

/// A closure that [`crate::Batch::import`] takes. Its numbers are `i32`, `u32`, `i64`, `u64`, `f32` or `f64`.
pub trait IntoHostFunction<Types>: sealed::IntoHostFunction<Types> {}

pub(crate) mod sealed {
    use super::{HostFunction, Signature, Value, ValueType};

    pub trait Address: Copy {
        fn get(self) -> u64;
    }

    pub struct Parts(pub(crate) (Signature, HostFunction));

    pub trait IntoHostFunction<Types> {
        fn into_parts(self) -> Parts;
    }

    pub trait Number: Sized {
        const TYPE: ValueType;
        fn from_value(value: Value) -> Option<Self>;
        fn into_value(self) -> Value;
    }

    pub trait Results {
        const TYPES: &[ValueType];
        fn into_values(self) -> Vec<Value>;
    }
}

use sealed::{Number, Parts, Results};

impl Address for u32 {}
impl Address for i32 {}

impl sealed::Address for u32 {
    fn get(self) -> u64 {
        self.into()
    }
}

impl sealed::Address for i32 {
    fn get(self) -> u64 {
        self.cast_unsigned().into()
    }
}

/// The range of `bytes` at `address`, if it lies within a memory of `size`.
pub(crate) fn checked_range(address: impl Address, bytes: usize, size: u64) -> Result<Range<u64>> {
    let (start, end) = (address.get(), address.get() + bytes as u64);
    ensure!(end <= size, "{bytes} bytes at address {start} are out of bounds of a memory of {size} bytes");
    Ok(start..end)
}

/// A guest's memory, as it was when a host function was called.
pub(crate) trait Memory {
    fn read(&mut self, start: u64, buffer: &mut [u8]) -> Result<()>;
}

/// The job that has called a host function.
pub struct Caller<'a> {
    index: u64,
    memory_size: u64,
    memory: &'a mut dyn Memory,
    writes: Vec<(u64, Vec<u8>)>,
}

impl<'a> Caller<'a> {
    pub(crate) fn new(index: u64, memory_size: u64, memory: &'a mut dyn Memory) -> Self {
        Self { index, memory_size, memory, writes: Vec::new() }
    }

    /// The index of the job or the instance, or [`crate::START_INDEX`].
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The bytes in its memory.
    pub fn memory_size(&self) -> u64 {
        self.memory_size
    }

    /// Fills `buffer` from its memory. Reads are cheap where the last call's were at the same
    /// distance from the same arguments. Any other takes a round trip to the device.
    pub fn read(&mut self, address: impl Address, buffer: &mut [u8]) -> Result<()> {
        let Range { start, end } = checked_range(address, buffer.len(), self.memory_size)?;
        if start < end {
            self.memory.read(start, buffer)?;
        }
        for (at, bytes) in &self.writes {
            let (first, last) = (start.max(*at), end.min(at + bytes.len() as u64));
            if first < last {
                let overlap = &bytes[(first - at) as usize..(last - at) as usize];
                buffer[(first - start) as usize..][..overlap.len()].copy_from_slice(overlap);
            }
        }
        Ok(())
    }

    /// Writes to its memory.
    pub fn write(&mut self, address: impl Address, bytes: &[u8]) -> Result<()> {
        self.writes.push((checked_range(address, bytes.len(), self.memory_size)?.start, bytes.to_vec()));
        Ok(())
    }

    pub(crate) fn into_writes(self) -> Vec<(u64, Vec<u8>)> {
        self.writes
    }
}

impl fmt::Debug for Caller<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Caller").field("index", &self.index).finish_non_exhaustive()
    }
}

macro_rules! numbers {
    ($($rust:ty: $wasm:ident),*) => {$(
        impl Number for $rust {
            const TYPE: ValueType = ValueType::Number(Type::$wasm);

            fn from_value(value: Value) -> Option<Self> {
                if let Value::$wasm(number) = value { Some(number as _) } else { None }
            }

            fn into_value(self) -> Value {
                Value::$wasm(self as _)
            }
        }
    )*};
}
numbers!(i32: I32, u32: I32, i64: I64, u64: I64, f32: F32, f64: F64);

impl Results for () {
    const TYPES: &[ValueType] = &[];

    fn into_values(self) -> Vec<Value> {
        Vec::new()
    }
}

impl<T: Number> Results for T {
    const TYPES: &[ValueType] = &[T::TYPE];

    fn into_values(self) -> Vec<Value> {
        vec![self.into_value()]
    }
}

impl<T: Number, U: Number> Results for (T, U) {
    const TYPES: &[ValueType] = &[T::TYPE, U::TYPE];

    fn into_values(self) -> Vec<Value> {
        vec![self.0.into_value(), self.1.into_value()]
    }
}

/// Implements the traits for closures with these parameters, and with each shorter list of them.
macro_rules! closures {
    (@one $($arg:ident: $ty:ident),*) => {
        impl<Closure, R: Results, $($ty: Number),*> IntoHostFunction<(R, $($ty,)*)> for Closure
        where
            Closure: Fn(&mut Caller, $($ty),*) -> Result<R> + Send + Sync + 'static,
        {
        }

        impl<Closure, R: Results, $($ty: Number),*> sealed::IntoHostFunction<(R, $($ty,)*)> for Closure
        where
            Closure: Fn(&mut Caller, $($ty),*) -> Result<R> + Send + Sync + 'static,
        {
            fn into_parts(self) -> Parts {
                let function = move |caller: &mut Caller, args: &[Value]| {
                    if let [$($arg),*] = *args $(&& let Some($arg) = $ty::from_value($arg))* {
                        return Ok(self(caller, $($arg),*)?.into_values());
                    }
                    bail!("a host function was given {args:?}")
                };
                Parts((Signature { params: vec![$($ty::TYPE),*], results: R::TYPES.into() }, Arc::new(function)))
            }
        }
    };
    () => { closures!(@one); };
    ($first:ident: $first_ty:ident $(, $arg:ident: $ty:ident)*) => {
        closures!(@one $first: $first_ty $(, $arg: $ty)*);
        closures!($($arg: $ty),*);
    };
}
closures!(a: A, b: B, c: C, d: D, e: E, f: F, g: G, h: H);

//! Python functions as a guest's imports. They run on the library's threads, each call with the GIL.

use crate::rows;
use anyhow::{Context, Result, anyhow};
use gpuwasm::{Batch, START_INDEX, Value, ValueKind};
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMapping, PyTuple};
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

thread_local! {
    pub static IS_IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

/// The library's caller, for as long as its call lasts.
struct Borrowed(NonNull<gpuwasm::Caller<'static>>);

// SAFETY: `Caller::with` lets only the thread that made it use it.
unsafe impl Send for Borrowed {}

#[pyclass(frozen, module = "gpuwasm")]
pub struct Caller {
    #[pyo3(get)]
    index: Option<u64>,
    #[pyo3(get)]
    memory_size: u64,
    thread: std::thread::ThreadId,
    borrowed: Mutex<Option<Borrowed>>,
}

impl Caller {
    fn with<T>(&self, work: impl FnOnce(&mut gpuwasm::Caller) -> Result<T>) -> PyResult<T> {
        let outlived =
            || PyRuntimeError::new_err("a caller can be used only during its call, and on its thread");
        if self.thread != std::thread::current().id() {
            return Err(outlived());
        }
        let mut borrowed = self.borrowed.lock().unwrap_or_else(PoisonError::into_inner);
        let Borrowed(caller) = borrowed.as_mut().ok_or_else(outlived)?;
        // SAFETY: `call` takes the pointer away before it returns, and meanwhile does not use its reference.
        work(unsafe { caller.as_mut() }).map_err(|error| PyValueError::new_err(crate::message(&error)))
    }
}

#[pymethods]
impl Caller {
    fn read<'py>(&self, py: Python<'py>, address: i64, size: u32) -> PyResult<Bound<'py, PyBytes>> {
        let address = word(address)?;
        if u64::from(size) > self.memory_size {
            return Err(PyValueError::new_err(format!(
                "{size} bytes are more than the memory's {}",
                self.memory_size
            )));
        }
        PyBytes::new_with(py, size as usize, |buffer| self.with(|caller| caller.read(address, buffer)))
    }

    fn write(&self, address: i64, data: &Bound<PyAny>) -> PyResult<()> {
        let view = pyo3::types::PyMemoryView::from(data)?;
        let (address, bytes) = (word(address)?, view.call_method0("tobytes")?.cast_into::<PyBytes>()?);
        self.with(|caller| caller.write(address, bytes.as_bytes()))
    }
}

/// Signed or unsigned.
fn word(number: i64) -> PyResult<i32> {
    match (i64::from(i32::MIN)..=u32::MAX.into()).contains(&number) {
        true => Ok(number as i32),
        false => Err(PyValueError::new_err(format!("{number} does not fit in 32 bits"))),
    }
}

/// `imports` gives a function by its module and name. Those that the module does not import are ignored.
pub fn supply(mut batch: Batch, module: &gpuwasm::Module, imports: &Bound<PyAny>) -> PyResult<Batch> {
    let items: Vec<(Bound<PyAny>, Bound<PyAny>)> = imports.cast::<PyMapping>()?.items()?.extract()?;
    for (key, function) in items {
        let (from, name): (String, String) = key
            .extract()
            .map_err(|_| PyTypeError::new_err(format!("the key {key:?} is no (module, name)")))?;
        if !function.is_callable() {
            return Err(PyTypeError::new_err(format!("{function:?} is not callable")));
        }
        let results = module.import_type(&from, &name).map(|ty| ty.results).unwrap_or_default();
        let (function, title) = (function.unbind(), format!("the host function {from:?} {name:?}"));
        batch = batch.import_untyped(&from, &name, move |caller, args| {
            let called = Python::try_attach(|py| {
                call(function.bind(py), caller, args, &results).map_err(|error| anyhow!("{error}"))
            });
            called.context("Python is exiting").flatten().with_context(|| title.clone())
        });
    }
    Ok(batch)
}

fn call(
    function: &Bound<PyAny>,
    caller: &mut gpuwasm::Caller,
    args: &[Value],
    results: &[ValueKind],
) -> PyResult<Vec<Value>> {
    let py = function.py();
    let numbers = args.iter().map(|&arg| rows::value(py, arg)).collect::<PyResult<Vec<_>>>()?;
    let handle = Caller {
        index: Some(caller.index()).filter(|&index| index != START_INDEX),
        memory_size: caller.memory_size(),
        thread: std::thread::current().id(),
        borrowed: Mutex::new(Some(Borrowed(NonNull::from(caller).cast()))),
    };
    let handle = Bound::new(py, handle)?;
    let all: Vec<_> = [handle.clone().into_any().unbind()].into_iter().chain(numbers).collect();
    IS_IN_HOST_FUNCTION.set(true);
    let returned = PyTuple::new(py, all).and_then(|all| function.call1(all));
    IS_IN_HOST_FUNCTION.set(false);
    handle.get().borrowed.lock().unwrap_or_else(PoisonError::into_inner).take();

    let returned = returned?;
    let items = match results.len() {
        0 => Vec::new(),
        1 => vec![returned.clone()],
        _ => returned.extract().unwrap_or_default(),
    };
    let values: Vec<_> = results.iter().zip(&items).map_while(|(&kind, item)| value(kind, item)).collect();
    match values.len() == results.len() && items.len() == results.len() {
        true => Ok(values),
        false => Err(PyTypeError::new_err(format!(
            "it returned {returned:?}, where the guest expects {}",
            crate::names(results).join(", ")
        ))),
    }
}

fn value(kind: ValueKind, item: &Bound<PyAny>) -> Option<Value> {
    Some(match kind {
        ValueKind::I32 => Value::I32(word(item.extract().ok()?).ok()?),
        ValueKind::I64 => Value::I64(item.extract().or_else(|_| item.extract().map(u64::cast_signed)).ok()?),
        ValueKind::F32 => Value::F32(item.extract().ok()?),
        ValueKind::F64 => Value::F64(item.extract().ok()?),
        ValueKind::V128 => Value::V128(item.extract().ok()?),
        ValueKind::FuncRef => Value::FuncRef(item.extract().ok()?),
        ValueKind::ExternRef => Value::ExternRef(item.extract().ok()?),
        _ => Value::ExnRef(item.extract().ok()?),
    })
}

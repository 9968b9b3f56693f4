//! Instances, a whole array at a time. Each array crosses as bytes, with 8 for each number.

use crate::worker::Worker;
use crate::{Error, ModuleError, message, rows};
use gpuwasm::{Outcome, Value, ValueKind};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyList, PyTuple};

/// The results, whether each call succeeded, the fuel of each, and a row for each that failed or printed.
type Called<'py> =
    (Bound<'py, PyByteArray>, Bound<'py, PyByteArray>, Bound<'py, PyByteArray>, Vec<Bound<'py, PyTuple>>);

#[pyclass(frozen)]
pub struct Instances(pub Worker);

fn numbers(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&number| u64::from_ne_bytes(number)).collect()
}

fn failure(error: anyhow::Error) -> PyErr {
    Error::new_err(message(&error))
}

fn wrong_argument(error: anyhow::Error) -> PyErr {
    PyValueError::new_err(message(&error))
}

/// Only numbers come here.
fn from_bits(kind: ValueKind, bits: u64) -> Value {
    match kind {
        ValueKind::I32 => Value::I32(bits as i32),
        ValueKind::F32 => Value::F32(f32::from_bits(bits as u32)),
        ValueKind::F64 => Value::F64(f64::from_bits(bits)),
        _ => Value::I64(bits as i64),
    }
}

fn to_bits(value: Value) -> u64 {
    match value {
        Value::I32(number) => number.cast_unsigned().into(),
        Value::I64(number) => number.cast_unsigned(),
        Value::F32(number) => number.to_bits().into(),
        Value::F64(number) => number.to_bits(),
        _ => 0,
    }
}

/// Each range's instance, address and length, once all are known to lie in memory.
fn checked_ranges(instances: &gpuwasm::Instances, ranges: &[u64]) -> PyResult<Vec<(usize, u32, usize)>> {
    let check = |&[index, address, bytes]: &[u64; 3]| {
        let (address, size) =
            (address as u32, instances.memory_size(index as usize).map_err(wrong_argument)?);
        match u64::from(address).saturating_add(bytes) <= size {
            true => Ok((index as usize, address, bytes as usize)),
            false => Err(PyValueError::new_err(format!(
                "instance {index}: {bytes} bytes at address {address} are out of bounds of a memory of {size} bytes"
            ))),
        }
    };
    ranges.as_chunks().0.iter().map(check).collect()
}

#[pymethods]
impl Instances {
    fn call<'py>(
        &self,
        py: Python<'py>,
        module: &crate::Module,
        export: String,
        indices: &[u8],
        args: &[u8],
    ) -> PyResult<Called<'py>> {
        let ty = module.0.export_type(&export).map_err(|error| ModuleError::new_err(message(&error)))?;
        let (indices, args) = (numbers(indices), numbers(args));
        let (values, ok, fuel, told) = self.0.ask(py, move |instances| {
            let args: Vec<_> = args
                .iter()
                .zip(ty.params.iter().cycle())
                .map(|(&bits, &kind)| from_bits(kind, bits))
                .collect();
            let mut rest = &args[..];
            let next_args = |_| rest.split_off(..ty.params.len()).unwrap_or_default();
            let outcomes = instances
                .call_on(indices.iter().map(|&index| index as usize), &export, next_args)
                .map_err(failure)?;
            let result = |outcome: &Outcome, place| outcome.values.get(place).copied().map_or(0, to_bits);
            let results =
                |outcome| (0..ty.results.len()).map(move |place| result(outcome, place).to_ne_bytes());
            let values: Vec<_> = outcomes.iter().flat_map(results).collect();
            // One that called `proc_exit(0)` has no results.
            let is_ok = |outcome: &Outcome| outcome.ok() && outcome.values.len() == ty.results.len();
            let ok: Vec<_> = outcomes.iter().map(|outcome| u8::from(is_ok(outcome))).collect();
            let fuel: Vec<_> = outcomes.iter().map(|outcome| outcome.fuel.to_ne_bytes()).collect();
            let has_news = |outcome: &Outcome| {
                !is_ok(outcome) || !outcome.stdout.is_empty() || !outcome.stderr.is_empty()
            };
            Ok((values, ok, fuel, outcomes.into_iter().filter(has_news).collect::<Vec<_>>()))
        })?;
        let told = told.into_iter().map(|outcome| rows::outcome(py, outcome)).collect::<PyResult<_>>()?;
        let [values, ok, fuel] =
            [values.as_flattened(), &ok, fuel.as_flattened()].map(|bytes| PyByteArray::new(py, bytes));
        Ok((values, ok, fuel, told))
    }

    fn write(&self, py: Python, ranges: &[u8], data: &[u8]) -> PyResult<()> {
        let (ranges, data) = (numbers(ranges), data.to_vec());
        self.0.ask(py, move |instances| {
            let mut rest = &data[..];
            checked_ranges(instances, &ranges)?.into_iter().try_for_each(|(index, address, bytes)| {
                // The same bytes for all instances come once.
                let own =
                    if bytes == data.len() { &data } else { rest.split_off(..bytes).unwrap_or_default() };
                instances.write(index, address, own).map_err(wrong_argument)
            })
        })
    }

    fn read<'py>(&self, py: Python<'py>, ranges: &[u8], joined: bool) -> PyResult<Bound<'py, PyAny>> {
        let ranges = numbers(ranges);
        let contents = self.0.ask(py, move |instances| {
            let contents = instances.read_each(checked_ranges(instances, &ranges)?).map_err(failure)?;
            Ok(if joined { vec![contents.concat()] } else { contents })
        })?;
        match joined {
            true => Ok(PyByteArray::new(py, &contents[0]).into_any()),
            false => Ok(PyList::new(py, contents.iter().map(|bytes| PyBytes::new(py, bytes)))?.into_any()),
        }
    }

    fn reset(&self, py: Python, indices: &[u8]) -> PyResult<()> {
        let indices = numbers(indices).into_iter().map(|index| index as usize);
        self.0.ask(py, |instances| instances.reset_on(indices).map_err(wrong_argument))
    }

    fn snapshot(&self, py: Python) -> PyResult<()> {
        self.0.ask(py, |instances| instances.snapshot().map_err(failure))
    }

    fn globals<'py>(&self, py: Python<'py>, name: String) -> PyResult<Bound<'py, PyByteArray>> {
        let values = self.0.ask(py, move |instances| {
            let indices = 0..instances.len();
            let value = |index| instances.global(index, &name).map(|value| to_bits(value).to_ne_bytes());
            indices.map(value).collect::<Result<Vec<_>, _>>().map_err(failure)
        })?;
        Ok(PyByteArray::new(py, values.as_flattened()))
    }

    fn memory_sizes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyByteArray>> {
        let sizes = self.0.ask(py, |instances| {
            let size = |index| instances.memory_size(index).map(u64::to_ne_bytes);
            (0..instances.len()).map(size).collect::<Result<Vec<_>, _>>().map_err(failure)
        })?;
        Ok(PyByteArray::new(py, sizes.as_flattened()))
    }

    fn settle(&self, py: Python) -> PyResult<()> {
        self.0.ask(py, |instances| instances.settle().map_err(failure))
    }

    fn take_stats(&self, py: Python) -> PyResult<String> {
        self.0.ask(py, |instances| {
            serde_json::to_string(&instances.take_stats()).map_err(|error| failure(error.into()))
        })
    }

    fn close(&self, py: Python) {
        self.0.close(py);
    }
}

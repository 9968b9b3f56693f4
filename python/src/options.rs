//! The keyword arguments of `map` and `instantiate`, as methods of a batch.

use crate::host_function;
use gpuwasm::{Batch, ForkPoint, Module};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use std::path::PathBuf;
use std::time::Duration;

pub fn batch(module: &Module, options: &Bound<PyDict>) -> PyResult<Batch> {
    let py = options.py();
    options.iter().try_fold(module.batch(), |batch, (name, value)| {
        let name: String = name.extract()?;
        let batch = match &*name {
            "imports" if !value.is_none() => host_function::supply(batch, module, &value),
            "imports" => Ok(batch),
            _ => set(batch, &name, &value),
        };
        batch.map_err(|error| {
            let message = format!("{name}={value:?}: {}", error.value(py));
            match error.is_instance_of::<PyTypeError>(py) {
                true => PyTypeError::new_err(message),
                false => PyValueError::new_err(message),
            }
        })
    })
}

fn set(batch: Batch, name: &str, value: &Bound<PyAny>) -> PyResult<Batch> {
    type Setter = fn(Batch, &Bound<PyAny>) -> PyResult<Batch>;
    let setter: Setter = match name {
        "invoke" => |batch, value| Ok(batch.invoke(value.extract::<String>()?)),
        "init" => |batch, value| Ok(batch.init(value.extract::<String>()?)),
        "fork_at" => |batch, value| match &*value.extract::<String>()? {
            "stdin" => Ok(batch.fork_at(ForkPoint::Stdin)),
            _ => Err(PyValueError::new_err("expected 'stdin'")),
        },
        "share_start" => |batch, value| Ok(batch.share_start(value.extract()?)),
        "args" => |batch, value| Ok(batch.args(value.extract::<Vec<String>>()?)),
        "env" => |batch, value| each(batch, value, |batch, name, value: String| batch.env(name, value)),
        "dir" => |batch, value| each(batch, value, |batch, guest, host: PathBuf| batch.dir(host, guest)),
        "dir_ro" => {
            |batch, value| each(batch, value, |batch, guest, host: PathBuf| batch.dir_ro(host, guest))
        }
        "seed" => |batch, value| Ok(batch.seed(value.extract()?)),
        "virtual_clock" => |batch, value| Ok(batch.virtual_clock(value.extract()?)),
        "trap_unknown_imports" => |batch, value| Ok(batch.trap_unknown_imports(value.extract()?)),
        "max_memory" => |batch, value| Ok(batch.max_memory(value.extract()?)),
        "max_stack" => |batch, value| Ok(batch.max_stack(value.extract()?)),
        "host_memory" => |batch, value| Ok(batch.host_memory(value.extract()?)),
        "max_output" => |batch, value| Ok(batch.max_output(value.extract()?)),
        "timeout" => |batch, value| Ok(batch.timeout(seconds(value.extract()?)?)),
        "fuel" => |batch, value| Ok(batch.fuel(value.extract()?)),
        "lanes" => |batch, value| Ok(batch.lanes(value.extract()?)),
        "unordered" => |batch, value| Ok(batch.unordered(value.extract()?)),
        "halt" => |batch, value| Ok(batch.halt(value.extract()?)),
        _ => return Err(PyTypeError::new_err("there is no such option")),
    };
    if value.is_none() { Ok(batch) } else { setter(batch, value) }
}

fn each<T>(batch: Batch, mapping: &Bound<PyAny>, add: fn(Batch, String, T) -> Batch) -> PyResult<Batch>
where
    T: for<'a, 'py> FromPyObject<'a, 'py, Error = PyErr>,
{
    let items: Vec<(String, T)> = mapping.cast::<PyMapping>()?.items()?.extract()?;
    Ok(items.into_iter().fold(batch, |batch, (key, value)| add(batch, key, value)))
}

fn seconds(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// Jobs that are copies of one start have the same environment, so it cannot hold their index.
pub fn asks_for_fork(options: &Bound<PyDict>) -> PyResult<bool> {
    let is_given = |name| Ok::<_, PyErr>(options.get_item(name)?.is_some_and(|value| !value.is_none()));
    Ok(is_given("fork_at")? || is_given("init")?)
}

//! Jobs and outcomes as tuples, which is the cheapest way across.

use gpuwasm::{Frame, Job, Outcome, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use std::path::PathBuf;

/// The id, repeat, environment, stdin's file, files and output folder, which few jobs have.
type Extras =
    (Option<String>, u64, Vec<(String, String)>, Option<PathBuf>, Vec<(String, PathBuf)>, Option<PathBuf>);

fn job((index, tells_index): (u64, bool), args: Vec<String>, stdin: &[u8], extras: Option<Extras>) -> Job {
    let mut job = Job::new().index(index).args(args).stdin(stdin);
    if let Some((id, repeat, env, stdin_file, files, output_dir)) = extras {
        job = id.into_iter().fold(job.repeat(repeat), Job::id);
        job = env.into_iter().fold(job, |job, (name, value)| job.env(name, value));
        job = stdin_file.into_iter().fold(job, Job::stdin_file);
        job = files.into_iter().fold(job, |job, (guest, host)| job.file(guest, host));
        job = output_dir.into_iter().fold(job, Job::output_dir);
    }
    if tells_index { job.env("GPUWASM_INDEX", index.to_string()) } else { job }
}

/// A job whose text is not Unicode fails alone, like any other that the host cannot run.
pub fn parse(index: u64, tells_index: bool, row: &Bound<PyAny>) -> Job {
    let parsed = row.extract().map(|(args, stdin, extras): (_, Bound<PyBytes>, _)| {
        job((index, tells_index), args, stdin.as_bytes(), extras)
    });
    parsed.unwrap_or_else(|error: PyErr| Job::refused(error.to_string()).index(index))
}

pub fn outcome<'py>(py: Python<'py>, outcome: Outcome) -> PyResult<Bound<'py, PyTuple>> {
    let Outcome {
        index,
        status,
        exit_code,
        stdout,
        stderr,
        message,
        fuel,
        seconds,
        memory_limit_hit,
        frames_omitted,
        ..
    } = outcome;
    let frame = |frame: Frame| (frame.function, frame.offset, frame.file, frame.line, frame.inlined);
    let trap = outcome
        .trap
        .map(|trap| (trap.kind, trap.address, trap.frames.into_iter().map(frame).collect::<Vec<_>>()));
    let values = outcome.values.into_iter().map(|one| value(py, one)).collect::<PyResult<Vec<_>>>()?;
    let (stdout, stderr, values) =
        (PyBytes::new(py, &stdout), PyBytes::new(py, &stderr), PyTuple::new(py, values)?);
    (
        index,
        trap,
        status.to_string(),
        exit_code,
        stdout,
        stderr,
        values,
        message,
        fuel,
        seconds,
        memory_limit_hit,
        frames_omitted,
    )
        .into_pyobject(py)
}

pub fn value(py: Python, value: Value) -> PyResult<Py<PyAny>> {
    match value {
        Value::I32(number) => number.into_py_any(py),
        Value::I64(number) => number.into_py_any(py),
        Value::F32(number) => number.into_py_any(py),
        Value::F64(number) => number.into_py_any(py),
        Value::V128(bits) => bits.into_py_any(py),
        Value::FuncRef(index) | Value::ExternRef(index) | Value::ExnRef(index) => index.into_py_any(py),
        other => other.to_string().into_py_any(py),
    }
}

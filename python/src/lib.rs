//! `gpuwasm._native`: what the Python package needs of the library. `_native.pyi` describes it.

mod host_function;
mod instances;
mod options;
mod rows;
mod run;
mod worker;

use gpuwasm::cli::Invocation;
use gpuwasm::{DeviceInfo, DeviceKind, ReusableBatch, Tier, ValueKind};
use instances::Instances;
use pyo3::exceptions::{PyException, PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use run::Run;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use worker::Worker;

/// How often the interpreter gets to see its signals.
const TICK: Duration = Duration::from_millis(50);
/// Long enough for a launch to end. A thread that waits for a compiler is left to it.
const FAREWELL: Duration = Duration::from_millis(500);

pyo3::create_exception!(gpuwasm, Error, PyException, "The host or the device failed, so no job can go on.");
pyo3::create_exception!(gpuwasm, DeviceError, Error, "The device cannot be opened.");
pyo3::create_exception!(
    gpuwasm,
    ModuleError,
    Error,
    "The module is invalid, or cannot run with these options."
);

/// A program that runs the command, and what it needs ahead of the command's arguments.
type Program = (PathBuf, Vec<OsString>);
/// The fields of `gpuwasm.Device`.
type Device = (String, String, String, &'static str, u32, u64, Option<String>, Vec<&'static str>);

/// With all its causes.
fn message(error: &anyhow::Error) -> String {
    format!("{error:#}")
}

fn names(kinds: &[ValueKind]) -> Vec<String> {
    kinds.iter().map(ValueKind::to_string).collect()
}

fn device(info: &DeviceInfo) -> Device {
    let DeviceInfo { id, name, driver, kind, compute_units, memory, unusable, .. } = info.clone();
    let kind = match kind {
        DeviceKind::Gpu => "gpu",
        DeviceKind::Cpu => "cpu",
        _ => "simulator",
    };
    (id.to_string(), name, driver, kind, compute_units, memory, unusable, info.emulated_floats())
}

#[pyclass(frozen)]
struct Engine(gpuwasm::Engine);

#[pymethods]
impl Engine {
    #[new]
    fn new(
        py: Python,
        device: Option<&str>,
        tier: &str,
        threads: usize,
        cache_dir: Option<PathBuf>,
        program: Program,
    ) -> PyResult<Self> {
        let tier = match tier {
            "auto" => Tier::Auto,
            "interpret" => Tier::Interpret,
            "compile" => Tier::Compile,
            _ => {
                return Err(PyValueError::new_err(format!(
                    "tier is {tier:?}: expected auto, interpret or compile"
                )));
            }
        };
        let args = program.1.into_iter().chain(["build-kernel".into()]);
        let mut builder =
            gpuwasm::Engine::builder().tier(tier).threads(threads).build_helper(program.0, args);
        if let Some(device) = device {
            let refuse = |error| PyValueError::new_err(format!("device is {device:?}: {error:#}"));
            builder = builder.device(device.parse().map_err(refuse)?);
        }
        builder = cache_dir.into_iter().fold(builder, gpuwasm::EngineBuilder::cache_dir);
        gpuwasm::cli::start_logging();
        py.detach(|| builder.build()).map(Self).map_err(|error| DeviceError::new_err(message(&error)))
    }

    fn device(&self) -> Device {
        device(self.0.device())
    }

    fn fallback_notice(&self) -> Option<&str> {
        self.0.fallback_notice()
    }

    fn load_file(&self, py: Python, path: PathBuf) -> PyResult<Module> {
        py.detach(|| gpuwasm::Module::from_file(&self.0, &path)).map(Module).map_err(|error| {
            match error.downcast_ref().and_then(std::io::Error::raw_os_error) {
                // Python picks the subclass, such as FileNotFoundError.
                Some(errno) => PyOSError::new_err((errno, message(&error))),
                None => ModuleError::new_err(message(&error)),
            }
        })
    }

    fn load_bytes(&self, py: Python, bytes: &[u8]) -> PyResult<Module> {
        let module = py.detach(|| gpuwasm::Module::from_bytes(&self.0, bytes));
        module.map(Module).map_err(|error| ModuleError::new_err(message(&error)))
    }
}

#[pyclass(frozen)]
struct Module(gpuwasm::Module);

#[pymethods]
impl Module {
    fn batch(&self, options: &Bound<PyDict>) -> PyResult<Batch> {
        let batch = options::batch(&self.0, options)?;
        batch.check().map_err(|error| ModuleError::new_err(message(&error)))?;
        let (notice, tells_index) = (batch.idle_notice(), !options::asks_for_fork(options)?);
        Ok(Batch { batch: batch.reusable(), tells_index, notice })
    }

    fn instantiate(&self, count: usize, options: &Bound<PyDict>) -> PyResult<(Instances, Vec<String>)> {
        let (worker, notices) = Worker::start(options.py(), options::batch(&self.0, options)?, count)?;
        Ok((Instances(worker), notices))
    }

    fn export_type(&self, name: &str) -> PyResult<(Vec<String>, Vec<String>)> {
        let ty = self.0.export_type(name).map_err(|error| ModuleError::new_err(message(&error)))?;
        Ok((names(&ty.params), names(&ty.results)))
    }

    fn global_type(&self, name: &str) -> PyResult<String> {
        self.0
            .global_type(name)
            .map(|kind| kind.to_string())
            .map_err(|error| ModuleError::new_err(message(&error)))
    }
}

#[pyclass(frozen)]
struct Batch {
    batch: ReusableBatch,
    tells_index: bool,
    #[pyo3(get)]
    notice: Option<String>,
}

#[pymethods]
impl Batch {
    fn run(&self, expected: Option<usize>) -> PyResult<Run> {
        Run::start(self.batch.clone(), self.tells_index, expected)
    }
}

#[pyfunction]
fn devices(py: Python) -> Vec<Device> {
    py.detach(gpuwasm::devices).iter().map(device).collect()
}

#[pyfunction]
fn command(py: Python, words: Vec<OsString>, program: Program) -> u8 {
    let code = py.detach(|| gpuwasm::cli::main(Invocation { words, program: Some(program) }));
    // An `ExitCode` can be compared, but not read.
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == code).unwrap_or(u8::MAX)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    let py = module.py();
    let entries: Vec<Bound<PyAny>> = py.import("sys")?.getattr("path")?.extract()?;
    // `sys.path` may hold other objects too, which imports ignore.
    gpuwasm::set_python_path(entries.iter().filter_map(|entry| entry.extract().ok()).collect());
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", py.get_type::<Error>())?;
    module.add("DeviceError", py.get_type::<DeviceError>())?;
    module.add("ModuleError", py.get_type::<ModuleError>())?;
    module.add_class::<Engine>()?;
    module.add_class::<Module>()?;
    module.add_class::<Batch>()?;
    module.add_class::<Run>()?;
    module.add_class::<Instances>()?;
    module.add_class::<host_function::Caller>()?;
    module.add_function(wrap_pyfunction!(devices, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}

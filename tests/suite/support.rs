//! What the tests share: the configurations, the guests, and the binary.

use gpuwasm::{Batch, DeviceChoice, Engine, EngineBuilder, Job, Layout, Module, Outcome, Stats, Tier};
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Config(pub DeviceChoice, pub Tier, pub Layout);

const OPENCL: DeviceChoice = DeviceChoice::OpenCl(None);
pub const SIM: Config = Config(DeviceChoice::Sim, Tier::Interpret, Layout::Contiguous);
pub const SIM_INTERLEAVED: Config = Config(DeviceChoice::Sim, Tier::Interpret, Layout::Interleaved);
pub const INTERPRETED: Config = Config(OPENCL, Tier::Interpret, Layout::Contiguous);
pub const INTERPRETED_WARPS: Config = Config(OPENCL, Tier::Interpret, Layout::Interleaved);
pub const COMPILED: Config = Config(OPENCL, Tier::Compile, Layout::Contiguous);
pub const COMPILED_WARPS: Config = Config(OPENCL, Tier::Compile, Layout::Interleaved);
pub const SIM_PAGED: Config = Config(DeviceChoice::Sim, Tier::Interpret, Layout::Paged);
pub const INTERPRETED_PAGED_WARPS: Config = Config(OPENCL, Tier::Interpret, Layout::Paged);
pub const COMPILED_PAGED_WARPS: Config = Config(OPENCL, Tier::Compile, Layout::Paged);
pub const LOCKSTEP: Config = Config(OPENCL, Tier::Compile, Layout::Lockstep);
pub const CPU: Config = Config(DeviceChoice::Cpu, Tier::Compile, Layout::Contiguous);
pub const CPU_INTERLEAVED: Config = Config(DeviceChoice::Cpu, Tier::Compile, Layout::Interleaved);
pub const CPU_PAGED: Config = Config(DeviceChoice::Cpu, Tier::Compile, Layout::Paged);
pub const CPU_LOCKSTEP: Config = Config(DeviceChoice::Cpu, Tier::Compile, Layout::Lockstep);
pub const INTERPRETERS: [Config; 6] =
    [SIM, SIM_INTERLEAVED, SIM_PAGED, INTERPRETED, INTERPRETED_WARPS, INTERPRETED_PAGED_WARPS];
pub const ALL: [Config; 13] = [
    SIM,
    SIM_INTERLEAVED,
    SIM_PAGED,
    INTERPRETED,
    INTERPRETED_WARPS,
    INTERPRETED_PAGED_WARPS,
    COMPILED,
    COMPILED_WARPS,
    COMPILED_PAGED_WARPS,
    LOCKSTEP,
    CPU,
    CPU_PAGED,
    CPU_LOCKSTEP,
];
/// Those that a GPU runs.
pub const WARPS: [Config; 4] =
    [INTERPRETED_WARPS, INTERPRETED_PAGED_WARPS, COMPILED_WARPS, COMPILED_PAGED_WARPS];
pub const FLAT: [Config; 8] =
    [SIM, SIM_INTERLEAVED, INTERPRETED, INTERPRETED_WARPS, COMPILED, COMPILED_WARPS, CPU, CPU_INTERLEAVED];

/// Makes a module of tests that call the function of its name, each with one configuration.
macro_rules! test_in {
    ($check:ident: $($(#[$slow:meta])? $config:ident),* $(,)?) => {
        #[allow(non_snake_case)]
        mod $check {$(
            #[test]
            $(#[$slow])?
            fn $config() {
                super::$check(crate::support::$config)
            }
        )*}
    };
}
pub(crate) use test_in;

impl Config {
    /// `GPUWASM_TEST_DEVICE` names a device in place of the best OpenCL one.
    fn device(self) -> DeviceChoice {
        std::env::var("GPUWASM_TEST_DEVICE")
            .ok()
            .filter(|_| self.0 == OPENCL)
            .map_or(self.0, |name| name.parse().unwrap())
    }

    /// Fails where there is no OpenCL driver. Its helper processes build large kernels in parallel.
    pub fn engine(self) -> Engine {
        self.shared_engine(true)
    }

    /// For many tiny kernels, on each of which a helper would spend a second to load the compiler.
    pub fn engine_without_helper(self) -> Engine {
        self.shared_engine(false)
    }

    /// Its batches share no start unless a test asks, so that every lane runs all of a guest.
    pub fn builder(self) -> EngineBuilder {
        let builder =
            Engine::builder().device(self.device()).tier(self.1).layout(self.2).cache_dir(cache_dir());
        gpuwasm::unstable::unshared(builder)
    }

    fn shared_engine(self, helper: bool) -> Engine {
        static ENGINES: LazyLock<Mutex<HashMap<String, Engine>>> = LazyLock::new(Mutex::default);
        let builder = self.builder();
        // The simulator covers a CPU's pages, so OpenCL takes a GPU's way with them, in the host too.
        let builder = if self.2 == Layout::Paged { gpuwasm::unstable::as_gpu(builder) } else { builder };
        let builder = if helper { builder.build_helper(&*BINARY, ["build-kernel"]) } else { builder };
        let mut engines = ENGINES.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        engines.entry(format!("{self:?} {helper}")).or_insert_with(|| builder.build().unwrap()).clone()
    }

    /// In a compiled tier it builds the kernel at once. A build that failed during a run would leave the
    /// test to the interpreter, which passes it too.
    pub fn module(self, source: impl AsRef<[u8]>) -> Module {
        let module = self.unbuilt_module(source);
        if self.1 == Tier::Compile {
            assert!(module.compile().unwrap() > 0, "no function was compiled in {self:?}");
        }
        module
    }

    /// For a module that is too large to be compiled before it has run. Its test must see that it was.
    pub fn unbuilt_module(self, source: impl AsRef<[u8]>) -> Module {
        Module::from_bytes(&self.engine(), source).unwrap()
    }

    pub fn assert_tier(self, stats: &Stats) {
        let compiled = stats.compiled_share > 0.0;
        assert_eq!(compiled, self.1 == Tier::Compile, "the wrong tier ran in {self:?}: {stats:?}");
    }

    /// The same choices, for the command line.
    pub fn flags(self) -> Vec<String> {
        let flags = format!("--device {} --tier {:?} --layout {:?}", self.device(), self.1, self.2);
        flags.to_lowercase().split(' ').map(Into::into).collect()
    }
}

/// Set where the tests run from the GPU bundle, with no repository and no cargo.
static BUNDLE: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os("GPUWASM_TEST_BUNDLE").map(Into::into));

pub fn root() -> &'static Path {
    BUNDLE.as_deref().unwrap_or(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap())
}

pub fn cache_dir() -> PathBuf {
    root().join("target/tmp/cache")
}

/// A file of the repository.
pub fn read(path: &str) -> Vec<u8> {
    std::fs::read(root().join(path))
        .unwrap_or_else(|error| panic!("{path}: {error}; `make samples` builds the samples"))
}

pub fn sample(name: &str) -> Vec<u8> {
    read(&format!("target/samples/{name}.wasm"))
}

pub fn guest(name: &str) -> Vec<u8> {
    read(&format!("tests/guests/{name}.wat"))
}

pub fn indexed(count: usize) -> impl Iterator<Item = Job> {
    (0..count).map(|index| Job::new().env("GPUWASM_INDEX", index.to_string()))
}

/// A job for each value, which is its one argument.
pub fn with_each<T: ToString>(values: impl IntoIterator<Item = T>) -> Vec<Job> {
    values.into_iter().map(|value| Job::new().args([value.to_string()])).collect()
}

pub fn run_with_stats(batch: Batch, jobs: impl IntoIterator<Item = Job>) -> (Vec<Outcome>, Stats) {
    let mut stream = batch.run(jobs);
    let outcomes: Vec<_> = stream.by_ref().map(Result::unwrap).collect();
    assert!(
        outcomes.iter().map(|outcome| outcome.index).eq(0..outcomes.len() as u64),
        "outcomes come in order"
    );
    (outcomes, stream.stats())
}

pub fn run(batch: Batch, jobs: impl IntoIterator<Item = Job>) -> Vec<Outcome> {
    run_with_stats(batch, jobs).0
}

pub fn run_one(batch: Batch, job: Job) -> Outcome {
    run(batch, [job]).pop().unwrap()
}

/// All of an outcome that must not depend on where the job ran.
pub fn essence(outcome: &Outcome) -> String {
    let mut outcome = outcome.clone();
    outcome.seconds = 0.0;
    format!("{outcome:?}")
}

/// Each instance's first page, and the last bytes of its memory, as a digest.
pub fn memories(instances: &mut gpuwasm::Instances) -> Vec<u64> {
    let mut hashers = vec![std::hash::DefaultHasher::new(); instances.len()];
    for is_first in [true, false] {
        for (index, hasher) in hashers.iter_mut().enumerate() {
            let size = instances.memory_size(index).unwrap();
            let mut bytes = vec![0; size.min(if is_first { 65536 } else { 64 }) as usize];
            let start = if is_first { 0 } else { size - bytes.len() as u64 };
            instances.read(index, start as u32, &mut bytes).unwrap();
            (size, bytes).hash(hasher);
        }
    }
    hashers.iter().map(Hasher::finish).collect()
}

/// How many times its usual number of inputs a fuzzer takes.
pub fn rounds() -> u64 {
    std::env::var("GPUWASM_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

pub fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

/// Cargo tells a test only of its own package's binaries, so this builds the workspace's, and the emulator.
/// `GPUWASM_TEST_BUILT` says that that has been done.
pub static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(bundle) = &*BUNDLE {
        return bundle.join("target/release/gpuwasm");
    }
    if std::env::var_os("GPUWASM_TEST_BUILT").is_none() {
        let mut cargo = Command::new(env!("CARGO"));
        // With `--tests` it reuses what it has built.
        cargo.args(["build", "--quiet", "--workspace", "--lib", "--bins", "--tests"]).current_dir(root());
        // Build scripts would take the variables that Cargo set for this test as a change.
        std::env::vars()
            .filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
            .for_each(|(name, _)| _ = cargo.env_remove(name));
        assert!(cargo.status().unwrap().success());
    }
    // The suite is in the folder `deps` beside it.
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("gpuwasm")
});

/// The binary, with these words, in the repository's root and with the tests' cache and OpenCL device.
pub fn gpuwasm(words: &str) -> Command {
    let mut command = Command::new(&*BINARY);
    command.args(words.split_whitespace()).current_dir(root()).env("GPUWASM_CACHE_DIR", cache_dir());
    command
        .env("GPUWASM_DEVICE", COMPILED.device().to_string())
        .env_remove("GPUWASM_LOG")
        .env_remove("GPUWASM_CC");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A command that another starts, such as `prlimit`.
pub fn under(starter: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(starter[0]);
    outer.args(&starter[1..]).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    outer.current_dir(command.get_current_dir().unwrap_or(root()));
    outer.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    outer
}

#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    /// Without the line that says so, since whether a run leaves a build behind depends on earlier ones.
    pub stderr: String,
    pub leaves_build: bool,
}

const LEAVES_BUILD: &str =
    "gpuwasm: hot code is still being compiled, in the background; a later run will start with it\n";

impl PartialEq for Finished {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Finished {
    pub fn parts(&self) -> (i32, &str, &str) {
        (self.code, &self.stdout, &self.stderr)
    }
}

pub trait Finish {
    fn finish_with(&mut self, stdin: &[u8]) -> Finished;

    fn finish(&mut self) -> Finished {
        self.finish_with(b"")
    }
}

impl Finish for Command {
    fn finish_with(&mut self, stdin: &[u8]) -> Finished {
        let mut child = self.spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            // The guest need not read it all.
            scope.spawn(move || _ = pipe.write_all(stdin));
            child.wait_with_output().unwrap()
        });
        let (stdout, stderr) =
            (text(&output.stdout).into(), text(&output.stderr).replacen(LEAVES_BUILD, "", 1));
        Finished {
            code: output.status.code().unwrap_or_else(|| panic!("{}: {stderr}", output.status)),
            stdout,
            leaves_build: stderr.len() < output.stderr.len(),
            stderr,
        }
    }
}

pub fn json_lines(lines: &str) -> Vec<serde_json::Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

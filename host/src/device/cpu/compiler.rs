//! Finds the host's C compiler, and runs it.

use crate::device::build_limits;
use anyhow::{Context, Result, anyhow, bail, ensure};
use gpuwasm_cl::Vectors;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Resource;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// No fused multiply-add may change a result, and no frame may jump the guard page of a thread's stack.
const FLAGS: &str = "-O2 -w -shared -fPIC -fvisibility=hidden -ffp-contract=off -fno-math-errno -fno-strict-aliasing \
                     -fno-stack-protector -fstack-clash-protection -fno-asynchronous-unwind-tables";
const CLANG_FLAGS: &str = "-std=gnu2x";
/// The guest's own compiler has unrolled what pays, and a loop that can leave at each access cannot be vectorised.
const SCALAR_FLAGS: &str = "-fno-unroll-loops -fno-tree-vectorize -fno-tree-slp-vectorize";
/// The first that has all that lockstep's source uses. Apple's numbers are a little higher than LLVM's.
const OLDEST_CLANG_FOR_LOCKSTEP: u32 = 12;

const VERSION_TIME_LIMIT: Duration = Duration::from_secs(10);
const BUILD_TIME_LIMIT: Duration = Duration::from_secs(3600);
/// How much of what a compiler prints is kept.
const MAX_OUTPUT_BYTES: usize = 4096;

/// Or why there is none, and what would mend that.
pub(super) static COMPILER: LazyLock<Result<Compiler, String>> =
    LazyLock::new(|| match std::env::var_os("GPUWASM_CC").filter(|name| !name.is_empty()) {
        Some(name) => {
            Compiler::new(name).map_err(|error| format!("GPUWASM_CC names no C compiler: {error:#}"))
        }
        None => (Compiler::new("clang".into()).or_else(|_| Compiler::new("cc".into())))
            .map_err(|_| "there is no C compiler; install clang, or name one in GPUWASM_CC".into()),
    });

pub(super) struct Compiler {
    program: PathBuf,
    /// The first line that it prints of itself.
    pub version: String,
    /// Its major version, if it is clang.
    clang: Option<u32>,
}

impl Compiler {
    fn new(program: OsString) -> Result<Self> {
        let program = PathBuf::from(program);
        let words = run(Command::new(&program).arg("--version"), VERSION_TIME_LIMIT)
            .map_err(|error| anyhow!("{}", format!("{error:#}").lines().next().unwrap_or_default()))?;
        let version: String =
            words.lines().next().unwrap_or_default().chars().filter(|c| !c.is_control()).collect();
        let number = version.split_once("clang version ").and_then(|(_, number)| number.split('.').next());
        Ok(Self { program, clang: number.and_then(|number| number.parse().ok()), version })
    }

    fn has_recent_clang(&self) -> bool {
        self.clang.is_some_and(|major| major >= OLDEST_CLANG_FOR_LOCKSTEP)
    }

    /// AVX-512 is of no use outside lockstep, and one of clang's passes for it can take more than all the others.
    fn flags(&self, vectors: Vectors) -> Vec<String> {
        let own = if self.has_recent_clang() { CLANG_FLAGS } else { "" };
        let scalar = if vectors == Vectors::Absent { SCALAR_FLAGS } else { "" };
        let fixed = [FLAGS, own, scalar].into_iter().flat_map(str::split_whitespace).map(String::from);
        let wanted = extensions()
            .into_iter()
            .filter(|name| vectors == Vectors::Lockstep || !name.starts_with("avx512"));
        fixed.chain(wanted.map(|name| format!("-m{name}"))).collect()
    }

    /// Machines that agree on this can run one another's parts.
    pub fn identity(&self) -> String {
        format!(
            "{} for {}: {}",
            self.version,
            std::env::consts::ARCH,
            self.flags(Vectors::Lockstep).join(" ")
        )
    }

    pub fn vector_lanes(&self) -> Option<u32> {
        self.has_recent_clang().then(|| if extensions().contains(&"avx512dq") { 16 } else { 8 })
    }

    /// Gives a shared library. All files go in `folder`.
    pub fn build(&self, source: &str, folder: &Path) -> Result<Vec<u8>> {
        let [input, output] = ["part.c", "part.so"].map(|name| folder.join(name));
        std::fs::write(&input, source).with_context(|| format!("cannot write {}", input.display()))?;
        let mut command = Command::new(&self.program);
        command.args(self.flags(Vectors::of(source))).arg(&input).arg("-o").arg(&output).arg("-lm");
        run(command.env("TMPDIR", folder), BUILD_TIME_LIMIT)?;
        std::fs::read(&output).with_context(|| format!("{} wrote no library", self.program.display()))
    }
}

/// Those of this processor that hot code gains by. Naming them, and not `-march=native`, tells the cache what a
/// part needs.
fn extensions() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! detected {
            ($($name:tt),*) => { [$(std::arch::is_x86_feature_detected!($name).then_some($name)),*] };
        }
        let all = detected!(
            "sse4.2", "popcnt", "lzcnt", "bmi2", "avx2", "fma", "avx512f", "avx512vl", "avx512bw",
            "avx512dq", "avx512cd"
        );
        // Compilers have another name for this one.
        all.into_iter()
            .flatten()
            .chain(std::arch::is_x86_feature_detected!("bmi1").then_some("bmi"))
            .collect()
    }
    #[cfg(not(target_arch = "x86_64"))]
    Vec::new()
}

/// Gives the start of what a command prints, or fails with that.
fn run(command: &mut Command, time_limit: Duration) -> Result<String> {
    let name = PathBuf::from(command.get_program()).display().to_string();
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    // SAFETY: both calls are async-signal-safe.
    let spawned = unsafe { command.pre_exec(limit_child) }.spawn();
    // The pipe ends only once our own copies of its other end are closed.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = spawned.with_context(|| format!("cannot run {name}"))?;
    let output = read_until(reader, Instant::now() + time_limit).inspect_err(|_| _ = child.kill());
    // There is no status in a process that ignores SIGCHLD.
    let failure = child.wait().ok().filter(|status| !status.success());
    let output = output.map_err(|error| anyhow!("{name} {error}"))?;
    if let Some(status) = failure {
        bail!("{}", format!("{name} failed ({status})\n{output}").trim_end());
    }
    Ok(output)
}

/// It may keep no pipe or lock of our caller's open.
fn limit_child() -> io::Result<()> {
    close_fds::set_fds_cloexec(3, &[]);
    build_limits::lower(Resource::Cpu, build_limits::PROCESSOR_SECONDS)?;
    build_limits::limit_memory()
}

fn read_until(mut pipe: io::PipeReader, deadline: Instant) -> Result<String> {
    let (mut output, mut buffer) = (Vec::new(), [0; MAX_OUTPUT_BYTES]);
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        ensure!(!left.is_zero(), "did not finish");
        if poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&left.try_into()?)) != Ok(1) {
            continue;
        }
        match pipe.read(&mut buffer)? {
            0 => return Ok(String::from_utf8_lossy(&output).into()),
            bytes => output.extend(buffer[..bytes].iter().take(MAX_OUTPUT_BYTES - output.len())),
        }
    }
}

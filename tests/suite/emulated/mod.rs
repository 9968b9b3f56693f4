//! The product as real `sm_90` machine code, which NVRTC builds and `tests/emulator` executes.

mod nvrtc;
mod programs;
mod suites;
mod warps;

use crate::support::*;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use tempfile::NamedTempFile;

/// The folder that has the emulator as `libcuda.so.1`, and NVRTC 12.
pub fn emulator_dir() -> &'static Path {
    static DIR: LazyLock<PathBuf> = LazyLock::new(|| {
        LazyLock::force(&BINARY);
        let dir = root().join("target/emulator");
        assert!(dir.join("libcuda.so.1").exists(), "`make emulator` installs the emulator");
        dir
    });
    &DIR
}

/// The binary with these words, on the emulator.
fn on_emulator(words: &str) -> Command {
    let mut command = gpuwasm(words);
    command.env("LD_LIBRARY_PATH", emulator_dir()).env("GPUWASM_DEVICE", "cuda");
    command
}

/// What the emulator says of each launch, and at each exit.
pub struct EmulatorLog(NamedTempFile);

impl EmulatorLog {
    pub fn new() -> Self {
        Self(NamedTempFile::new().unwrap())
    }

    pub fn record<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("SASS_LOG", self.0.path())
    }

    /// Fails if no line has the key.
    fn values(&self, key: &str) -> Vec<u64> {
        let lines = json_lines(&std::fs::read_to_string(self.0.path()).unwrap());
        let values: Vec<_> = lines.iter().filter_map(|line| line.get(key).and_then(Value::as_u64)).collect();
        assert!(!values.is_empty(), "the emulator has logged no {key}");
        values
    }

    fn instructions(&self) -> u64 {
        self.values("instructions").iter().sum()
    }

    fn active_share(&self) -> f64 {
        self.values("active_lanes").iter().sum::<u64>() as f64 / (32 * self.instructions()) as f64
    }

    fn most_registers(&self) -> u64 {
        self.values("registers").into_iter().max().unwrap()
    }

    pub fn held_objects(&self) -> u64 {
        self.values("held_objects").iter().sum()
    }
}

//! A driver or a cache that fails. The batch gives right results, or those that it had and one error.

mod cache;
mod choice;
mod drivers;

use crate::emulated::{EmulatorLog, emulator_dir};
use crate::support::*;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// Gives `3 * n`, after growing by `n` pages, which makes groups widen.
const GUEST: &str = r#"(module (memory 1)
  (func (export "f") (param $n i32) (result i32)
    (i32.store (i32.const 8) (local.get $n))
    (drop (memory.grow (local.get $n)))
    (i32.store (i32.shl (local.get $n) (i32.const 16)) (i32.mul (local.get $n) (i32.const 2)))
    (i32.add (i32.load (i32.const 8)) (i32.load (i32.shl (local.get $n) (i32.const 16))))))"#;
const JOBS: usize = 12;

/// A working folder that holds the guest, and a driver whose calls can be made to fail.
struct Rig {
    dir: TempDir,
    driver: Driver,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Driver {
    OpenCl,
    /// With pinned transfers, and buffers that the driver allocates.
    OpenClAsGpu,
    /// The emulator. It builds each kernel only once for all tests, so those of the cache use it too.
    Cuda,
}

impl Rig {
    fn new(driver: Driver) -> Self {
        let rig = Self { dir: tempfile::tempdir().unwrap(), driver };
        std::fs::write(rig.path().join("guest.wat"), GUEST).unwrap();
        let source = if driver == Driver::Cuda { "cuda.c" } else { "opencl.c" };
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-Wl,-z,nodelete", "-o", "driver.so"]).current_dir(rig.path());
        assert!(compiler.arg(root().join("tests/suite/faults").join(source)).status().unwrap().success());
        if driver == Driver::Cuda {
            std::fs::create_dir_all(built_kernels()).unwrap();
            for name in ["libcuda.so", "libnvrtc.so.13"] {
                std::os::unix::fs::symlink("driver.so", rig.path().join(name)).unwrap();
            }
        }
        rig
    }

    fn path(&self) -> &Path {
        self.dir.path()
    }

    fn batch(&self, options: &str) -> Command {
        // With the last run's profile, lanes would be large enough from the start.
        let cached = std::fs::read_dir(self.path().join("cache")).into_iter().flatten().flatten();
        for entry in cached.flat_map(|folder| std::fs::read_dir(folder.path())).flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with("profile-") {
                _ = std::fs::remove_file(entry.path());
            }
        }
        let inputs: String = (1..=JOBS).map(|n| format!(" {n}")).collect();
        let mut command =
            gpuwasm(&format!("batch guest.wat --invoke f --lanes 4 --tier interpret {options} :::{inputs}"));
        command.current_dir(self.path()).env("OPENCL_DYLIB_PATH", self.path().join("driver.so"));
        // A driver that fails spoils the cache for others.
        command.env("GPUWASM_CACHE_DIR", self.path().join("cache"));
        match self.driver {
            Driver::OpenCl => command.env("GPUWASM_DEVICE", "opencl"),
            Driver::OpenClAsGpu => command.env("GPUWASM_DEVICE", "opencl").env("GPUWASM_TEST_AS_GPU", "1"),
            Driver::Cuda => {
                let libraries = std::env::join_paths([self.path(), emulator_dir()]).unwrap();
                command.env("GPUWASM_DEVICE", "cuda").env("LD_LIBRARY_PATH", libraries);
                command.env("BUILT_KERNELS", built_kernels())
            }
        };
        command
    }

    /// The driver's calls in a batch that nothing disturbs.
    fn calls(&self, options: &str) -> Vec<String> {
        let log = self.path().join("calls");
        _ = std::fs::remove_file(&log);
        let (mut batch, counts) = (self.batch(options), EmulatorLog::new());
        let finished = counts.record(&mut batch).env("FAULT_LOG", &log).finish();
        assert_eq!(finished.parts(), (0, &*right_output(), ""));
        if self.driver == Driver::Cuda {
            assert_eq!(counts.held_objects(), 0, "the host has not given everything back");
        }
        std::fs::read_to_string(log).unwrap().lines().map(Into::into).collect()
    }
}

fn built_kernels() -> PathBuf {
    cache_dir().join("nvrtc")
}

fn right_output() -> String {
    (1..=JOBS).map(|n| format!("{}\n", 3 * n)).collect()
}

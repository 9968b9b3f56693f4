//! NVRTC is found where people have it, with no `LD_LIBRARY_PATH`.

use super::*;
use std::os::unix::fs::symlink;
use tempfile::TempDir;

const HELLO: &str = "run wasm-samples/hello.wat";

/// A machine with NVIDIA's driver, on which nothing leads to NVRTC.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        symlink(emulator_dir().join("libcuda.so.1"), dir.path().join("libcuda.so.1")).unwrap();
        Self(dir)
    }

    fn command(&self, words: &str) -> Command {
        let mut command = gpuwasm(words);
        command.env_remove("GPUWASM_DEVICE");
        for variable in ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"] {
            command.env_remove(variable);
        }
        // Not even a Python is on the path.
        command.env("LD_LIBRARY_PATH", self.0.path()).env("PATH", self.0.path());
        command.env("GPUWASM_TEST_NO_SYSTEM_NVRTC", "1");
        command
    }
}

#[test]
fn in_pips_folders_a_conda_environment_or_a_toolkit() {
    let (machine, venv) = (Machine::new(), emulator_dir().join("venv"));
    let libraries = emulator_dir().join("libnvrtc.so.12").canonicalize().unwrap().with_file_name("");
    let [conda, toolkit] = ["lib", "lib64"].map(|folder| {
        let prefix = machine.0.path().join(format!("with-{folder}"));
        std::fs::create_dir(&prefix).and_then(|()| symlink(&libraries, prefix.join(folder))).unwrap();
        prefix
    });
    for (variable, value) in [
        ("VIRTUAL_ENV", &venv),
        ("PATH", &venv.join("bin")),
        ("CONDA_PREFIX", &conda),
        ("CUDA_HOME", &toolkit),
        ("CUDA_PATH", &toolkit),
    ] {
        // A device is the default only once it has built a kernel.
        let listing = machine.command("devices").env(variable, value).finish().stdout;
        let is_default = listing.starts_with("cuda:0    SASS emulator (default)");
        assert!(is_default && listing.contains("NVRTC 12.9"), "{variable}: {listing}");
    }
}

#[test]
fn without_it_one_line_says_why_jobs_run_on_the_cpu_and_what_mends_that() {
    let machine = Machine::new();
    for words in [HELLO, "batch wasm-samples/hello.wat ::: a"] {
        let finished = machine.command(words).env("PATH", "/usr/bin").finish();
        assert_eq!(
            finished.parts(),
            (
                0,
                "Hello from job 0\n",
                "gpuwasm: jobs run on the CPU (cpu), since cuda:0 (SASS emulator) is unusable: NVRTC is \
                 missing; run `pip install nvidia-cuda-nvrtc-cu12`, or install the CUDA toolkit\n"
            )
        );
    }
    let chosen = machine.command(&format!("{HELLO} --device opencl")).env("PATH", "/usr/bin").finish();
    assert_eq!(chosen.parts(), (0, "Hello from job 0\n", ""), "who asks for the CPU is not told of it");
    let refused = machine.command(&format!("{HELLO} --device cuda")).finish();
    assert!(refused.code == 125 && refused.stderr.contains("pip install"), "{refused:?}");
}

#[test]
fn no_library_is_looked_for_in_the_working_folder() {
    let machine = Machine::new();
    let mut devices = machine.command("devices");
    let finished = devices.env("VIRTUAL_ENV", emulator_dir().join("venv")).env("LD_DEBUG", "libs").finish();
    assert!(finished.stdout.starts_with("cuda:0    SASS emulator (default)"), "{}", finished.stdout);
    let tried: Vec<_> =
        finished.stderr.split("trying file=").skip(1).flat_map(|rest| rest.lines().next()).collect();
    assert!(!tried.is_empty() && tried.iter().all(|path| path.starts_with('/')), "{tried:?}");
}

#[test]
fn a_copy_that_cannot_be_loaded_is_not_called_missing() {
    let machine = Machine::new();
    std::fs::create_dir(machine.0.path().join("lib")).unwrap();
    std::fs::write(machine.0.path().join("lib/libnvrtc.so.12"), "cut short").unwrap();
    let listing = machine.command("devices").env("CUDA_HOME", machine.0.path()).finish().stdout;
    assert!(
        listing.contains("NVRTC cannot be loaded") && listing.contains("lib/libnvrtc.so.12"),
        "{listing}"
    );
}

#[test]
#[ignore = "needs NVRTC 13"]
fn version_13_serves_only_a_driver_that_is_as_new() {
    let (machine, packages) = (Machine::new(), root().join("target/nvrtc-13"));
    assert!(packages.exists(), "`make test-emulated` installs it");
    let run = |driver, words: &str| {
        let mut command = machine.command(words);
        command.env("PATH", "/usr/bin").env("PYTHONPATH", &packages).env("SASS_DRIVER", driver).finish()
    };
    let tested = run("13000", "devices --test --device cuda");
    assert!(tested.code == 0 && tested.stdout.contains("CUDA 13.0, NVRTC 13.0"), "{tested:?}");
    // As in a Python that has imported PyTorch.
    let mut loaded = machine.command("devices");
    loaded.env("LD_PRELOAD", packages.join("nvidia/cu13/lib/libnvrtc.so.13")).env("SASS_DRIVER", "13000");
    let listing = loaded.env_remove("GPUWASM_TEST_NO_SYSTEM_NVRTC").finish().stdout;
    assert!(listing.starts_with("cuda:0    SASS emulator (default)"), "{listing}");
    let notice = run("12090", HELLO).stderr;
    assert!(notice.contains("NVRTC 13.0 is newer than the driver's CUDA 12; update the driver"), "{notice}");
}

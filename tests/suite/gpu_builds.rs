//! What can be known of GPUs without one: their compilers accept the kernels, and a checker of
//! OpenCL's rules finds nothing in them. `make test-gpu-builds` installs the tools.

use crate::samples::SAMPLES;
use crate::support::*;
use gpuwasm::unstable;
use gpuwasm_cl::{Code, SoftFloats, Target, kernel_source};
use gpuwasm_compiler::{Misses, Stores};
use std::process::Command;

fn samples() -> impl Iterator<Item = String> {
    let names =
        std::fs::read_dir(root().join("wasm-samples")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter_map(|name| Some(name.to_str()?.strip_suffix(".c")?.into()))
}

const TARGET: Target = Target::warps(Target::WIDTH);

/// A sample's own functions, which the linker puts ahead of the C library's. With the library's
/// `printf` and `malloc` too, clang takes minutes over each.
fn own_functions(name: &str, target: Target) -> String {
    let module = SIM.module(sample(name));
    let program = unstable::program(&module);
    let is_library =
        |function| program.name(function).is_some_and(|name| name == "malloc" || name.starts_with("__wasi_"));
    let hot = program.compile(
        (0..program.function_count()).take_while(|&function| !is_library(function)),
        &Default::default(),
        Stores::Marked,
    );
    assert!((2..20).contains(&hot.functions), "{name}");
    kernel_source(target, Code::Compiled(&hot.compiled))
}

/// The greatest number that stands before `label` in the assembler's log.
fn most(log: &str, label: &str) -> u32 {
    let numbers = log
        .match_indices(label)
        .map(|(at, _)| log[..at].split_whitespace().next_back().unwrap().parse().unwrap());
    numbers.max().unwrap_or_else(|| panic!("{label:?} is not in {log}"))
}

/// Prints the figures that `docs/gpu.md` records. Every block that a multiprocessor can hold must fit its registers.
/// What a cap takes away shows as spills.
fn build_as_cuda(name: &str, source: &str, architectures: &[i32], most_spills: u32) {
    for &architecture in architectures {
        let most_registers = if architecture == 75 { 128 } else { 64 };
        let log = unstable::cuda_build_log(source, architecture).unwrap();
        for kernel in ["data_init", "wasm_entry"] {
            assert!(log.contains(&format!("'{kernel}' for 'sm_{architecture}'")), "{log}");
        }
        let (registers, spills) = (most(&log, " registers"), most(&log, " bytes spill stores"));
        println!("{name} for sm_{architecture}: {registers} registers, {spills} bytes of spills");
        assert!(registers <= most_registers && spills <= most_spills, "{name}: {log}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn the_interpreter_builds_as_cuda() {
    build_as_cuda(
        "the interpreter",
        &kernel_source(TARGET, Code::Interpreter { vectors: false }),
        &[75, 90],
        64,
    );
    build_as_cuda("with SIMD", &kernel_source(TARGET, Code::Interpreter { vectors: true }), &[75, 90], 256);
}

#[test]
#[ignore = "needs NVRTC"]
fn the_samples_build_as_cuda_for_an_older_card() {
    samples().for_each(|name| build_as_cuda(&name, &own_functions(&name, TARGET), &[75], 1024));
}

/// With the C library's hot functions, which take the most registers. `emulated/` checks the paged kernels too.
#[test]
#[ignore = "needs NVRTC"]
fn what_auto_compiles_builds_as_cuda() {
    let more = [("sort", "300"), ("tree", "300")];
    for (name, size) in SAMPLES.iter().map(|row| (row.0, row.1)).chain(more) {
        let module = SIM.module(sample(name));
        let set = unstable::train(&module, indexed(64).map(|job| job.args([size]))).unwrap().hot_set();
        let hot = unstable::program(&module).compile(set, &Default::default(), Stores::Marked);
        assert!(hot.functions > 0, "{name}");
        let name = format!("{name}, {} functions,", hot.functions);
        build_as_cuda(&name, &kernel_source(TARGET, Code::Compiled(&hot.compiled)), &[90], 16384);
    }
}

#[test]
#[ignore = "slow"]
fn the_samples_build_for_amdgcn() {
    let dir = tempfile::tempdir().unwrap();
    let as_on_a_card = ("nbody".into(), Target::warps(64), "CL2.0 -DSUBGROUPS");
    for (name, target, standard) in samples().map(|name| (name, TARGET, "CL1.2")).chain([as_on_a_card]) {
        std::fs::write(dir.path().join("kernel.cl"), own_functions(&name, target)).unwrap();
        let flags = format!(
            "-target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -cl-std={standard} -O1 -w -S -o - kernel.cl"
        );
        let output = Command::new("clang").args(flags.split(' ')).current_dir(&dir).output().unwrap();
        assert!(output.status.success(), "{name}: {}", text(&output.stderr));
        assert!(text(&output.stdout).contains(".amdhsa_kernel wasm_entry"));
    }
}

/// PoCL lets both pass. C leaves the first undefined, and NVIDIA's OpenCL refuses the second.
#[test]
fn no_macro_is_defined_twice_or_variadic() {
    let (dir, module) = (tempfile::tempdir().unwrap(), SIM.module(sample("hello")));
    let program = unstable::program(&module);
    let (scalar, mut lockstep) = (
        program.compile([], &Default::default(), Stores::Marked),
        program.compile_lockstep([], &Default::default(), &Misses::default()),
    );
    lockstep.compiled.vector_ops = gpuwasm_cl::VectorOp::ALL.into();
    for (target, hot) in [
        (Target::scalar(1), &scalar),
        (TARGET, &scalar),
        (TARGET.paged(), &scalar),
        (Target::lockstep(8), &lockstep),
        (
            Target { soft_floats: SoftFloats { f32: true, f64: true, fma: true }, ..Target::lockstep(8) },
            &lockstep,
        ),
    ] {
        for code in [Code::Interpreter { vectors: true }, Code::Compiled(&hot.compiled)] {
            std::fs::write(dir.path().join("kernel.cl"), kernel_source(target, code)).unwrap();
            let flags = "-cl-std=CL1.2 -E -Werror=macro-redefined -pedantic-errors kernel.cl";
            let output = Command::new("clang").args(flags.split(' ')).current_dir(&dir).output().unwrap();
            assert!(output.status.success(), "{target:?}: {}", text(&output.stderr));
        }
    }
}

/// A new lane's state is zeroes that Oclgrind takes for uninitialised, and the kernel adds to those and copies them.
/// No branch and no address may depend on such a value.
const STORED_UNINITIALISED: &str = "Uninitialized value written to global memory";

/// It changes no exit code whatever it finds, and says what that is on stderr.
#[test]
#[ignore = "needs Oclgrind"]
fn oclgrind_finds_nothing() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("oclgrind.icd"), "/usr/lib/oclgrind/liboclgrind-rt-icd.so").unwrap();
    // Oclgrind takes even what a kernel has just written for uninitialised if the buffer replaced a
    // smaller one. With a large table from the start, and an even parameter, nothing is replaced.
    // It thinks the same of the zeroes that a CPU's buffers start with, so the guest fills all that
    // it copies. A paged heap's map is such zeroes, and is checked for the other faults alone. So is
    // a run with a shared start, whose buffers replace those of the start's one lane.
    let mixed = dir.path().join("mixed.wat");
    let source = text(&guest("mixed")).replace("(table $steps 3 ", "(table $steps 3000 ");
    let source =
        source.replace("101) (local.get $seed) (i32.const 9000)", "99) (local.get $seed) (i32.const 11000)");
    std::fs::write(&mixed, source).unwrap();
    // Its check for uninitialised values crashes on a second thread, such as the probe's. So this caches the probe.
    let mut probe = gpuwasm("devices");
    assert_eq!(
        probe.env("OCL_ICD_VENDORS", dir.path()).env("GPUWASM_CACHE_DIR", dir.path()).finish().code,
        0
    );
    for config in [INTERPRETED, INTERPRETED_WARPS, COMPILED, COMPILED_WARPS, INTERPRETED_PAGED_WARPS] {
        for (words, shares_start) in [
            (&*format!("{} --invoke mix 4", mixed.display()), false),
            ("wasm-samples/hello.wat --lanes 3 --no-shared-start", false),
            ("wasm-samples/hello.wat --lanes 3", true),
        ] {
            let uninitialised =
                (config != INTERPRETED_PAGED_WARPS && !shares_start).then_some("OCLGRIND_UNINITIALIZED");
            let checks = ["OCLGRIND_DATA_RACES", "OCLGRIND_CHECK_API"].into_iter().chain(uninitialised);
            let mut command = gpuwasm(&format!("run {words} --stats-json /dev/stdout"));
            command
                .args(config.flags())
                .envs(checks.map(|name| (name, "1")))
                .env("OCLGRIND_MAX_ERRORS", "1000000")
                .env("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable -DNEVER_INLINE");
            let finished =
                command.env("OCL_ICD_VENDORS", dir.path()).env("GPUWASM_CACHE_DIR", dir.path()).finish();
            let is_fault =
                |report: &&str| !report.trim().is_empty() && !report.starts_with(STORED_UNINITIALISED);
            let faults: Vec<_> =
                finished.stderr.split("\n\n").map(str::trim_start).filter(is_fault).collect();
            assert_eq!((finished.code, faults), (0, Vec::new()), "{words} in {config:?}");
            let expected = gpuwasm(&format!("run {words} --device sim")).finish().stdout;
            assert!(finished.stdout.strip_prefix(&expected).unwrap().contains("Oclgrind"), "{finished:?}");
        }
    }
}

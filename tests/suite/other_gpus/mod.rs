//! What other GPUs than NVIDIA's need: floats in software, warps of their own width, and a probe of the driver.

mod soft_floats;
mod warps;

use crate::support::*;
use std::process::Command;

/// PoCL then flushes the subnormals of both types, and its flags still say that it keeps them.
const FLUSHES: (&str, &str) = ("POCL_EXTRA_BUILD_FLAGS", "-cl-denorms-are-zero");

/// The command with PoCL as a GPU that lacks f64, and `auto` as its device.
fn on_gpu_without_f64(words: &str) -> Command {
    let mut command = gpuwasm(words);
    command.env_remove("GPUWASM_DEVICE").envs([("GPUWASM_TEST_AS_GPU", "1"), ("GPUWASM_SOFT_FLOATS", "F64")]);
    command
}

#[test]
fn the_probe_finds_what_flags_do_not_say() {
    let emulated = |command: &mut Command| {
        let devices: Vec<serde_json::Value> = serde_json::from_str(&command.finish().stdout).unwrap();
        devices.into_iter().find(|device| device["id"] == "opencl:0").unwrap()["emulated_floats"].to_string()
    };
    assert_eq!(emulated(&mut gpuwasm("devices --json")), "[]");
    assert_eq!(emulated(gpuwasm("devices --json").envs([FLUSHES])), r#"["f32","f64"]"#);
    for words in ["devices", "check wasm-samples/hello.wat"] {
        assert!(gpuwasm(words).envs([FLUSHES]).finish().stdout.contains("emulates f32 and f64 in software"));
    }
    let dir = tempfile::tempdir().unwrap();
    let halves = |ty| format!("({ty}.mul (local.get ${ty}) ({ty}.const 0.5))");
    let (path, body) = (dir.path().join("half.wat"), halves("f32") + &halves("f64"));
    std::fs::write(
        &path,
        format!(r#"(func (export "half") (param $f32 f32) (param $f64 f64) (result f32 f64) {body})"#),
    )
    .unwrap();
    let words = format!(
        "run {} --device opencl --tier compile --no-shared-start --invoke half 2e-40 2e-320",
        path.display()
    );
    assert_eq!(gpuwasm(&words).envs([FLUSHES]).finish().parts(), (0, "1e-40 1e-320\n", ""));
}

#[test]
fn auto_leaves_hot_floats_to_the_cpu_and_integers_to_the_gpu() {
    for (guest, is_on_gpu) in [("nbody.wasm 40 --lanes 70", false), ("queens.wasm 7 --lanes 2000", true)] {
        let words = format!("run target/samples/{guest} --tier interpret");
        let stats = tempfile::NamedTempFile::new().unwrap();
        let finished =
            on_gpu_without_f64(&format!("{words} --stats-json {}", stats.path().display())).finish();
        assert_eq!(finished.stdout, gpuwasm(&format!("{words} --device sim")).finish().stdout);
        let stats = json_lines(&std::fs::read_to_string(stats).unwrap()).remove(0);
        assert_eq!(stats["device"].as_str().unwrap().starts_with("opencl:0"), is_on_gpu, "{stats}");
        assert_eq!(
            finished.stderr.contains("would compute their floats in software"),
            !is_on_gpu,
            "{finished:?}"
        );
    }
}

/// The first jobs run on the CPU, which leaves its groups behind. The last job is too large for the GPU.
#[test]
fn no_job_is_lost_between_the_cpu_and_the_gpu() {
    let dir = tempfile::tempdir().unwrap();
    let source = r#"(memory 1) (func (param f64) (result f64) (f64.sqrt (local.get 0)))
        (func (export "f") (param $pages i32) (result i32) (local $left i32)
          (local.set $left (i32.const 100000)) (loop $next (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
          (if (i32.lt_u (local.get $pages) (i32.const 1000)) (then (return (i32.const 1))))
          (drop (memory.grow (local.get $pages))) (memory.fill (i32.const 0) (i32.const 1) (i32.shl (local.get $pages) (i32.const 16)))
          (i32.const 1))"#;
    let padding =
        format!("(func (param i32) {})", "(local.set 0 (i32.mul (local.get 0) (local.get 0)))".repeat(30));
    std::fs::write(
        dir.path().join("grow.wat"),
        source.replacen("(func (export", &format!("{padding} (func (export"), 1),
    )
    .unwrap();
    let inputs: String = (0..400).chain([6000]).map(|number| format!(" {number}")).collect();
    let words = format!(
        "batch grow.wat --invoke f --tier interpret --lanes 16 --max-memory 1G --results rows --stats-json stats :::{inputs}"
    );
    let finished = on_gpu_without_f64(&words).env("POCL_MEMORY_LIMIT", "1").current_dir(&dir).finish();
    let read = |name| std::fs::read_to_string(dir.path().join(name)).unwrap();
    assert!(read("stats").contains("opencl:0") && read("stats").contains("cpu ("), "{}", read("stats"));
    assert_eq!(read("rows").matches(r#""ok":true"#).count(), 401, "{}", finished.stderr);
    assert!(finished.stderr.contains("has no room for one of them"), "{}", finished.stderr);
}

#[test]
#[ignore = "slow"]
fn samples_are_compiled_for_the_gpu_and_the_cpu() {
    let (cache, words) = (tempfile::tempdir().unwrap(), "target/samples/nbody.wasm 40");
    let finish = |words: String| on_gpu_without_f64(&words).env("GPUWASM_CACHE_DIR", cache.path()).finish();
    assert_eq!(finish(format!("compile {words}")).code, 0);
    for device in ["opencl", "cpu"] {
        let stats = cache.path().join("stats");
        finish(format!("run {words} --device {device} --stats-json {}", stats.display()));
        let stats = json_lines(&std::fs::read_to_string(stats).unwrap()).remove(0);
        assert!(stats["compiled_share"].as_f64().unwrap() > 0.5, "{stats}");
    }
}

#[test]
fn a_wrong_name_for_soft_floats_is_refused() {
    let finished = gpuwasm("run wasm-samples/hello.wat").env("GPUWASM_SOFT_FLOATS", "f32,yes").finish();
    assert!(
        finished.code == 125 && finished.stderr.contains(r#"GPUWASM_SOFT_FLOATS names "yes""#),
        "{finished:?}"
    );
}

/// llvmpipe gets this wrong if it is compiled.
#[test]
#[ignore = "needs another driver"]
fn other_drivers_run_deep_code_right() {
    let level = |n| {
        format!(
            "(if (i32.gt_u (local.get 0) (i32.const {n})) (then (local.set 1 (i32.add (local.get 1) (i32.const 2)))"
        )
    };
    let (opened, closed) = (
        (0..150).map(level).collect::<String>(),
        "(local.set 1 (i32.add (local.get 1) (i32.const 1)))))".repeat(150),
    );
    let source = format!(
        r#"(func (export "f") (param i32) (result i32) (local i32) {opened} {closed} (local.get 1))"#
    );
    let outcomes = run(COMPILED_WARPS.unbuilt_module(source).batch().invoke("f"), with_each(0..150));
    assert!(outcomes.iter().zip(0..).all(|(outcome, n)| outcome.values == [gpuwasm::Value::I32(3 * n)]));
}

//! Building kernels in the background, and the cache of them.

use crate::support::*;
use gpuwasm::{DeviceChoice, Engine, Job, Module, Tier, Value, unstable};
use gpuwasm_compiler::Stores;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const FIB: &str = "run wasm-samples/math.wat --invoke fib 33";

/// Runs the binary with its cache in `dir`, and gives the share of fuel that was compiled.
fn compiled_share(dir: &Path, words: &str) -> f64 {
    let stats = dir.join("stats.json");
    let finished = gpuwasm(words).arg("--stats-json").arg(&stats).env("GPUWASM_CACHE_DIR", dir).finish();
    assert_eq!(finished.parts(), (0, "3524578\n", ""));
    json_lines(&std::fs::read_to_string(stats).unwrap())[0]["compiled_share"].as_f64().unwrap()
}

fn entries(dir: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir.join("entries")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| wanted(path.file_name().unwrap().to_str().unwrap())).collect()
}

#[test]
fn a_later_run_starts_compiled() {
    let dir = tempfile::tempdir().unwrap();
    let starts_build = |_| {
        assert_eq!(compiled_share(dir.path(), FIB), 0.0);
        !entries(dir.path(), |name| name.ends_with(".cl")).is_empty()
    };
    assert!((0..500).any(starts_build));
    // The helper outlives the run, and holds its source locked until it is done.
    for source in entries(dir.path(), |name| name.ends_with(".cl")) {
        _ = std::fs::File::open(source).map(|file| file.lock());
    }
    assert_eq!(compiled_share(dir.path(), FIB), 1.0);
    assert_eq!(compiled_share(dir.path(), &format!("{FIB} --tier interpret")), 0.0);

    let kernels = entries(dir.path(), |name| name.starts_with("kernel"));
    assert_eq!(kernels.len(), 2);
    for damage in
        [|bytes: &mut Vec<u8>| bytes.truncate(bytes.len() / 2), |bytes: &mut Vec<u8>| bytes[1000] ^= 1]
    {
        for path in entries(dir.path(), |_| true) {
            let mut bytes = std::fs::read(&path).unwrap();
            bytes.resize(bytes.len().max(1001), 0);
            damage(&mut bytes);
            std::fs::write(path, bytes).unwrap();
        }
        assert_eq!(compiled_share(dir.path(), &format!("{FIB} --tier compile")), 1.0);
    }
}

#[test]
fn compile_fills_the_cache_and_clear_empties_it() {
    let dir = tempfile::tempdir().unwrap();
    let command = |words| gpuwasm(words).env("GPUWASM_CACHE_DIR", dir.path()).finish();
    assert_eq!(command("cache dir").stdout, format!("{}\n", dir.path().display()));
    assert!(command("compile wasm-samples/math.wat").stderr.starts_with("gpuwasm: compiled 3 function(s)"));
    assert_eq!(compiled_share(dir.path(), FIB), 1.0);
    assert_eq!(dir.path().join("entries").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    for _ in 0..2 {
        assert_eq!(command("cache clear").parts(), (0, "", ""));
    }
    let left =
        std::process::Command::new("find").args([".", "-type", "f"]).current_dir(&dir).output().unwrap();
    assert_eq!(text(&left.stdout), "./stats.json\n", "a file that is not the cache's stays");
}

#[test]
fn a_cache_that_others_can_write_is_not_used() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir(dir.path().join("entries")).unwrap();
    std::fs::set_permissions(dir.path().join("entries"), std::fs::Permissions::from_mode(0o777)).unwrap();
    let finished = gpuwasm(FIB).args(["--tier", "compile"]).env("GPUWASM_CACHE_DIR", dir.path()).finish();
    assert_eq!((finished.code, finished.stdout.as_str()), (0, "3524578\n"));
    assert!(finished.stderr.contains("other users can write"), "{finished:?}");
    assert!(entries(dir.path(), |_| true).is_empty());
}

#[test]
fn the_kernel_changes_under_running_jobs() {
    let dir = tempfile::tempdir().unwrap();
    let engine = Engine::builder().device(DeviceChoice::OpenCl(None)).cache_dir(dir.path()).build().unwrap();
    let module = Module::from_bytes(&engine, read("wasm-samples/math.wat")).unwrap();
    let mut outcomes = module.batch().invoke("fib").run(std::iter::repeat(Job::new().args(["27"])));
    while outcomes.stats().compiled_share < 0.5 {
        assert_eq!(outcomes.next().unwrap().unwrap().values, [Value::I64(196418)]);
        assert!(outcomes.stats().wall_seconds < 600.0, "the hot code never arrived");
    }
    assert!(outcomes.stats().compiled_share < 1.0);
}

#[test]
fn only_a_refused_build_is_remembered_and_any_failure_leaves_jobs_interpreted() {
    let dir = tempfile::tempdir().unwrap();
    let builder = Engine::builder().device(DeviceChoice::OpenCl(None)).cache_dir(dir.path());
    let module = |engine: Engine| Module::from_bytes(&engine, guest("troubles")).unwrap();
    // Gives the share that ran compiled. The build may have to wait for a turn until somebody waits for it.
    let spin_until_built = |engine| {
        let mut instances =
            module(engine).batch().timeout(Duration::from_millis(500)).instantiate(1).unwrap();
        for _ in 0..2 {
            assert_eq!(instances.call("spin", |_| []).unwrap()[0].status, gpuwasm::Status::Timeout);
            instances.settle().unwrap();
        }
        instances.take_stats().compiled_share
    };
    spin_until_built(builder.clone().tier(Tier::Interpret).build().unwrap());

    let attempts = dir.path().join("attempts");
    let crashing = builder
        .clone()
        .build_helper("sh", ["-c", "echo >> \"$0\"; kill -SEGV $$", attempts.to_str().unwrap()]);
    // A build that a signal ended is tried again by the next run, but not by the same one.
    for tried in ["\n", "\n\n"] {
        assert_eq!(spin_until_built(crashing.clone().build().unwrap()), 0.0);
        assert_eq!(std::fs::read_to_string(&attempts).unwrap(), tried);
    }
    let insisting = module(crashing.tier(Tier::Compile).build().unwrap());
    assert_eq!(run_one(insisting.batch().invoke("count"), Job::new().args(["5"])).values, [Value::I32(0)]);
    assert!(insisting.compile().unwrap_err().to_string().contains("SIGSEGV"));

    let script = format!(r#"echo >>"$0"; echo '#error refused' | {} build-kernel "$@""#, BINARY.display());
    let refusing = builder.build_helper("sh", ["-c", &script, attempts.to_str().unwrap()]);
    std::fs::remove_file(&attempts).unwrap();
    for _ in 0..2 {
        assert_eq!(spin_until_built(refusing.clone().build().unwrap()), 0.0);
        assert_eq!(std::fs::read_to_string(&attempts).unwrap(), "\n");
    }
}

#[test]
fn a_function_past_the_limits_of_compiling_is_not_counted() {
    let source = format!("(module (func) (func {} {}))", "loop ".repeat(33), "end ".repeat(33));
    assert_eq!(COMPILED.module(source).compile().unwrap(), 1);
}

#[test]
fn a_helper_holds_none_of_our_descriptors() {
    let dir = tempfile::tempdir().unwrap();
    let (ours, seen) = (dir.path().join("ours"), dir.path().join("seen"));
    let file = std::fs::File::create(&ours).unwrap();
    rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty()).unwrap();
    let builder = Engine::builder().device(DeviceChoice::OpenCl(None)).cache_dir(dir.path());
    let engine = builder
        .build_helper("sh", ["-c", "ls -l /proc/$$/fd > \"$0\"", seen.to_str().unwrap()])
        .build()
        .unwrap();
    assert!(Module::from_bytes(&engine, "(module (func))").unwrap().compile().is_err());
    let open = std::fs::read_to_string(seen).unwrap();
    assert!(open.contains(".cl") && !open.contains(ours.to_str().unwrap()), "{open}");
}

#[test]
fn a_helper_that_cannot_open_the_device_leaves_the_build_to_us() {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"touch "$2/tried"; exec "$0" build-kernel opencl:99 "$2" "$3" "$4""#;
    let builder = Engine::builder().device(DeviceChoice::OpenCl(None)).cache_dir(dir.path());
    let engine = builder.build_helper("sh", ["-c", script, BINARY.to_str().unwrap()]);
    let module = Module::from_bytes(&engine.build().unwrap(), "(module (func))").unwrap();
    assert_eq!(module.compile().unwrap(), 1);
    assert!(dir.path().join("tried").exists());
}

#[test]
fn a_large_module_compiles_only_what_is_hot() {
    let cold = "(drop (i32.add (local.get 0) (i32.const 1)))".repeat(40_000);
    let source = format!(
        r#"(module (func $huge (param i32) {cold})
             (func (export "f") (param i32) (result i32)
               (call $huge (i32.const 0))
               (loop $l (br_if $l (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))
               (local.get 0)))"#
    );
    let module = COMPILED.unbuilt_module(source);
    let (outcomes, stats) = run_with_stats(module.batch().invoke("f"), with_each([2_000_000_000]));
    assert_eq!(
        (&outcomes[0].values[..], gpuwasm::unstable::compiled_functions(&module)),
        (&[Value::I32(0)][..], 1)
    );
    assert!(stats.compiled_share > 0.5, "{stats:?}");
}

/// `$outer` calls `$inner` and a table's first two functions all the time, and `$inner` calls back once in each job.
const CALLER: &str = r#"(module
  (type $step (func (param i32) (result i32)))
  (table 3 3 funcref) (elem (i32.const 0) $double $halve $never)
  (func $double (type $step) (i32.shl (local.get 0) (i32.const 1)))
  (func $halve (type $step) (i32.shr_u (local.get 0) (i32.const 1)))
  (func $never (type $step) (i32.const -1))
  (func $inner (param $n i32) (result i32)
    (if (i32.eq (local.get $n) (i32.const 5000)) (then (return (call $outer (i32.const 3) (i32.const 0)))))
    (local.get $n))
  (func $outer (export "f") (param $n i32) (param $odd i32) (result i32) (local $sum i32)
    (loop $again
      (local.set $sum (i32.add (local.get $sum)
        (call_indirect (type $step) (call $inner (local.get $n))
          (i32.add (i32.and (local.get $n) (i32.const 1)) (local.get $odd)))))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $sum))
  (func (export "_start") (drop (call $outer (i32.const 100000) (i32.const 0)))))"#;

#[test]
fn calls_are_planned_by_how_often_they_were_made() {
    let module = SIM.module(CALLER);
    let trained = unstable::train(&module, indexed(4)).unwrap();
    let source =
        unstable::program(&module).compile(0..6, &trained.call_rates(), Stores::Marked).compiled.source;
    let code_of = |function: u32| {
        source
            .split("Exit ")
            .find(|code| code.split('(').next().unwrap().ends_with(&format!("_{function}")))
            .unwrap()
    };
    let (inner, outer) = (code_of(3), code_of(4));
    assert!(["inline_0(", "inline_1(", "inline_3("].iter().all(|call| outer.contains(call)), "{outer}");
    assert!(!outer.contains("_2("), "a target that was never seen is not guessed: {outer}");
    assert!(
        !inner.contains("_4(") && inner.contains("UNLIKELY(x"),
        "the rare call goes through the dispatcher: {inner}"
    );
}

#[test]
fn a_busy_function_goes_into_the_kernel_with_its_frequent_caller() {
    let module = SIM.module(CALLER);
    let (program, calls) =
        (unstable::program(&module), unstable::train(&module, indexed(4)).unwrap().call_rates());
    let source = |busiest| {
        program.compile_for_warps(0..6, &calls, Stores::Marked, &Default::default(), busiest).compiled.source
    };
    let (plain, with_busy) = (source(&[]), source(&[3]));
    assert!(!plain.contains("IN_KERNEL") && plain.contains("exit = function_4("), "{plain}");
    assert!(
        with_busy.contains("IN_KERNEL Exit function_4(") && !with_busy.contains("exit = function_4("),
        "{with_busy}"
    );
    assert_eq!(with_busy.matches("IN_KERNEL").count(), 1);
}

/// The jobs also make calls that were never counted, and lanes of a warp differ in their callees.
fn planned_calls_change_no_result(config: Config) {
    let jobs = || {
        (0..40)
            .map(|index| Job::new().args([4990 + index / 20 * index, index % 3 / 2].map(|n| n.to_string())))
    };
    let (reference, module) =
        (SIM.module(CALLER), Config(config.0, Tier::Auto, config.2).unbuilt_module(CALLER));
    let expected = run(reference.batch().invoke("f"), jobs());
    unstable::train(&reference, indexed(4)).unwrap().compile_set(&module, (0..6).collect()).unwrap();
    for slice in [3000, 1 << 24] {
        let (outcomes, stats) = run_with_stats(unstable::slice(module.batch().invoke("f"), slice), jobs());
        assert!(outcomes.iter().map(essence).eq(expected.iter().map(essence)), "slices of {slice}");
        assert!(stats.compiled_share > 0.0);
    }
}
test_in!(planned_calls_change_no_result: COMPILED, COMPILED_WARPS, LOCKSTEP, CPU, CPU_LOCKSTEP);

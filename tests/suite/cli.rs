//! The command line.

use crate::support::*;
use serde_json::json;
use std::io::{BufRead, BufReader, Read, Write};

const BY_INDEX: &str = "run tests/guests/by_index.wat";

#[test]
fn sixteen_lanes() {
    let expected: String = (0..16).map(|index| format!("Hello from job {index}\n")).collect();
    for module in ["wasm-samples/hello.wat", "target/samples/hello.wasm"] {
        assert_eq!(gpuwasm(&format!("run {module} --lanes 16")).finish().parts(), (0, &*expected, ""));
    }
}

#[test]
fn arguments_environment_and_stdin() {
    let words =
        "run --env A=1 tests/guests/echo.wat in.txt -5 -1e-3 --env B=x=y --env A=2 --env OURS -- -v --lanes";
    let finished = gpuwasm(words).env("OURS", "é").env("OTHER", "hidden").finish_with(b"input");
    assert_eq!(
        finished.parts(),
        (0, "echo.wat\nin.txt\n-5\n-1e-3\n-v\n--lanes\nB=x=y\nA=2\nOURS=é\ninput", "")
    );

    let input = "0123456789\n".repeat(100_000);
    let output = |index| format!("echo.wat\nGPUWASM_INDEX={index}\nGPUWASM_COUNT=3\n{input}");
    let finished = gpuwasm("run tests/guests/echo.wat --lanes 3").finish_with(input.as_bytes());
    assert!(finished.parts() == (0, &(0..3).map(output).collect::<String>(), ""));
}

#[test]
fn one_job_is_live() {
    let mut child = gpuwasm("run tests/guests/echo.wat").spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "echo.wat");
    writeln!(child.stdin.as_ref().unwrap(), "question").unwrap();
    assert_eq!(lines.next().unwrap(), "question");
    assert!(child.wait().unwrap().success());
}

#[test]
fn stdin_that_no_job_reads_is_not_waited_for() {
    let mut child = gpuwasm("run wasm-samples/hello.wat --lanes 2").spawn().unwrap();
    let _open = child.stdin.take();
    assert!(child.wait().unwrap().success());
}

#[test]
fn invoke() {
    for (words, printed) in [
        ("fib 20 --lanes 2", "6765\n6765\n"),
        ("divmod -7 2", "-3 -1\n"),
        ("divmod 4294967295 -0x1", "1 0\n"),
        ("hypot -.3 0.1", "0.31622776601683794\n"),
        ("hypot 1e100 0", "1e100\n"),
        ("hypot -inf 3", "inf\n"),
    ] {
        assert_eq!(
            gpuwasm(&format!("run wasm-samples/math.wat --invoke {words}")).finish().parts(),
            (0, printed, "")
        );
    }
}

#[test]
fn exit_codes() {
    for (words, code, report) in [
        ("exit 0", 0, ""),
        ("exit 200", 200, ""),
        ("exit 256", 255, ""),
        ("exit -1 --lanes 2", 255, "gpuwasm: 2 jobs (0-1) exited with code -1\n"),
        ("end 2", 134, "gpuwasm: job 0 trapped: integer divide by zero, in divide at 0x"),
        ("end 4 --max-stack 1KiB", 134, "gpuwasm: job 0 trapped: call stack exhausted"),
        ("spin --fuel 1000", 124, "gpuwasm: job 0 ran out of fuel"),
        ("spin --timeout 50ms", 124, "gpuwasm: job 0 timed out"),
        ("end 0 --lanes 2 --max-output 4", 124, "gpuwasm: 2 jobs (0-1) passed the output limit"),
        ("end 0 --max-output 4", 0, ""),
    ] {
        let finished = gpuwasm(&format!("run tests/guests/troubles.wat --invoke {words}")).finish();
        assert!(finished.code == code && finished.stderr.starts_with(report), "{words}: {finished:?}");
        assert_eq!(finished.stderr.is_empty(), report.is_empty(), "{words}: {finished:?}");
    }
}

#[test]
fn wrong_usage() {
    for (words, cause) in [
        ("--verbose", "use '-- --verbose'"),
        ("--lanes 0", "--lanes"),
        ("--max-memory lots", "such as 65536, 512KiB or 64MiB"),
        ("--max-stack 2GiB", "1GiB at most"),
        ("--invoke fib -- -+5", "not a valid i32"),
        ("--timeout soon", "such as 5s"),
        ("--device tpu", "expected auto, opencl"),
        ("--invoke fib", "needs 1 argument(s), not 0"),
        ("--invoke fib 4294967296", "not a valid i32"),
    ] {
        let finished = gpuwasm(&format!("run wasm-samples/math.wat {words}")).finish();
        assert!(finished.code == 2 && finished.stderr.contains(cause), "{words}: {finished:?}");
    }
}

#[test]
fn failures_are_grouped_and_the_first_sets_the_code() {
    let finished = gpuwasm(BY_INDEX).args(["--lanes", "9", "--fuel", "9999"]).finish();
    let report = "\
gpuwasm: job 2 exited with code 2
gpuwasm: job 3 exited with code 3
gpuwasm: 2 jobs (5, 8) trapped: unreachable, in \\u{1b}[31m\\n at 0x108
  job 5:
    0: \\u{1b}[31m\\n at 0x108
    1: _start at 0x15b
gpuwasm: job 7 ran out of fuel (--fuel)
";
    let (causes, rerun) = finished.stderr.split_once("gpuwasm: to rerun job 2 alone:\n").unwrap();
    assert_eq!((finished.code, &*finished.stdout, causes), (2, "012345678", report));
    assert!(rerun.ends_with(" run --only 2 tests/guests/by_index.wat --lanes 9 --fuel 9999\n"), "{rerun}");
}

#[test]
fn stdout_and_stderr_keep_their_order() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut command = gpuwasm("run tests/guests/by_index.wat --invoke both --lanes 2");
    let mut child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    drop(command);
    let mut merged = String::new();
    reader.read_to_string(&mut merged).unwrap();
    assert_eq!((merged.as_str(), child.wait().unwrap().code()), ("abcdeabcde", Some(0)));
}

#[test]
fn results() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("rows.jsonl");
    let command = |extra: &str| {
        gpuwasm(&format!("{BY_INDEX} x --lanes 6 {extra}")).arg("--results").arg(&path).finish()
    };
    assert_eq!(command("").stdout, "012345");
    let written = std::fs::read_to_string(&path).unwrap();
    let mut rows = json_lines(&written);
    rows.sort_by_key(|row| row["index"].as_u64());
    assert_eq!((rows.len(), &rows[0]["ok"], &rows[3]["exit_code"]), (6, &json!(true), &json!(3)));
    assert!(rows[5]["seconds"].take().as_f64().unwrap() > 0.0);
    // Stored rows are matched by their key, so its value is part of the format.
    let expected = json!({
        "v": 2, "index": 5, "id": null, "key": "61dfdf45c4843e9b01ceae30edf74abc", "input": [], "args": ["x"], "ok": false, "status": "trap",
        "exit_code": null, "fuel": 44, "seconds": null, "stdout": "5", "stderr": "",
        "trap": {"kind": "unreachable", "frames": [{"function": "\u{1b}[31m\n", "offset": 264}, {"function": "_start", "offset": 347}]},
        "saw": {"env": {"GPUWASM_COUNT": "6", "GPUWASM_INDEX": "5"}},
    });
    assert_eq!(rows[5], expected);

    let refused = command("");
    assert!(refused.code == 2 && refused.stderr.contains("--overwrite"), "{refused:?}");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), written);
    assert_eq!(command("--overwrite --env A=1").stdout, "012345");
    let rows = json_lines(&std::fs::read_to_string(&path).unwrap());
    assert!(rows.len() == 6 && rows[0]["key"] != expected["key"]);
}

#[test]
fn results_on_stdout() {
    let row = |words: &str, stdin| {
        json_lines(&gpuwasm(&format!("run {words} --results -")).finish_with(stdin).stdout).remove(0)
    };
    let binary = row("tests/guests/echo.wat", b"\xff");
    assert_eq!((binary.get("stdout"), &binary["stdout_base64"]), (None, &json!("ZWNoby53YXQK/w==")));
    let grown = row("tests/guests/troubles.wat --invoke grow 5 --max-memory 128KiB", b"");
    assert_eq!((&grown["values"], &grown["memory_limit_hit"]), (&json!(["1"]), &json!(true)));
    assert_eq!(row("tests/guests/troubles.wat --invoke end 3", b"")["trap"]["address"], 65533);
}

#[test]
fn an_interrupt_keeps_finished_results() {
    let mut child = gpuwasm(BY_INDEX).args(["--lanes", "8", "--results", "-"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.by_ref().take(7).count(), 7);
    assert!(
        std::process::Command::new("kill")
            .args(["-INT", &child.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!((child.wait().unwrap().code(), lines.count()), (Some(130), 0));
}

#[test]
fn a_closed_or_full_stdout_ends_the_run() {
    let mut child = gpuwasm("run wasm-samples/hello.wat --lanes 100000000000").spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(141), ""));

    let finished = gpuwasm("run wasm-samples/hello.wat --results /dev/full").finish();
    assert!(finished.code == 125 && finished.stderr.contains("No space left"), "{finished:?}");
}

#[test]
fn a_closed_stderr_ends_nothing() {
    let mut child = gpuwasm("run tests/guests/by_index.wat --invoke both --lanes 50").spawn().unwrap();
    drop(child.stderr.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(0), &*"ad".repeat(50)));
}

#[test]
fn stats_and_logs() {
    let command = "run wasm-samples/hello.wat --lanes 5 --stats --stats-json /dev/stdout";
    let finished = gpuwasm(command).env("GPUWASM_LOG", "debug").finish();
    assert!(
        finished.stderr.contains("jobs      5 in") && finished.stderr.contains("new group"),
        "{finished:?}"
    );
    let stats = json_lines(finished.stdout.lines().last().unwrap()).remove(0);
    assert!(stats["device"].as_str().unwrap().starts_with("opencl:"), "`auto` picks OpenCL");
    // The device answers an ordinary job's calls by itself.
    assert_eq!([&stats["jobs"], &stats["lanes"], &stats["hypercalls"]], [5, 5, 0]);
    for key in [
        "launches",
        "longest_launch_ms",
        "device_bytes",
        "wall_seconds",
        "build_seconds",
        "device_seconds",
        "transfer_seconds",
        "host_seconds",
    ] {
        assert!(stats[key].as_f64().unwrap() > 0.0, "{key}");
    }
}

#[test]
fn devices() {
    let devices: serde_json::Value =
        serde_json::from_str(&gpuwasm("devices --json").finish().stdout).unwrap();
    assert!(devices[0]["id"] == "cpu" && devices[0]["default"] == true && devices[1]["id"] == "opencl:0");
    assert!(
        devices.as_array().unwrap().iter().any(|device| device["id"] == "sim" && device["default"] == false)
    );
    assert!(gpuwasm("devices").finish().stdout.lines().next().unwrap().ends_with("(default)"));
}

#[test]
fn devices_test_themselves() {
    for layout in ["auto", "interleaved"] {
        let finished =
            gpuwasm(&format!("devices --test --layout {layout}")).env_remove("GPUWASM_DEVICE").finish();
        assert!(finished.code == 0 && finished.stdout.matches(" ok\n").count() >= 25, "{finished:?}");
    }
}

#[test]
fn a_driver_with_no_icd_file_is_found() {
    // The system's own driver, under the name of NVIDIA's.
    let (vendors, libraries) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    INTERPRETED.engine();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let driver = maps
        .split_whitespace()
        .find(|word| word.contains("/libpocl.so") || word.contains("/libintelocl.so"))
        .unwrap();
    std::os::unix::fs::symlink(driver, libraries.path().join("libnvidia-opencl.so.1")).unwrap();
    let search_path =
        std::env::join_paths([libraries.path(), std::path::Path::new(driver).parent().unwrap()]).unwrap();
    let listed = gpuwasm("devices")
        .env("OCL_ICD_VENDORS", vendors.path())
        .env("LD_LIBRARY_PATH", search_path)
        .finish()
        .stdout;
    assert!(listed.contains("\nopencl:0") && listed.contains("has no .icd file"), "{listed}");
}

#[test]
fn with_no_driver() {
    let empty = tempfile::tempdir().unwrap();
    let command =
        |words| gpuwasm(words).env_remove("GPUWASM_DEVICE").env("OCL_ICD_VENDORS", empty.path()).finish();
    assert_eq!(command("run wasm-samples/hello.wat --tier compile").parts(), (0, "Hello from job 0\n", ""));
    assert!(command("devices").stdout.contains("No OpenCL device was found"));
    assert_eq!(command("run wasm-samples/hello.wat --device opencl").code, 125);
    assert_eq!(
        gpuwasm("run wasm-samples/hello.wat").env("GPUWASM_DEVICE", "sim").finish().parts(),
        (0, "Hello from job 0\n", "")
    );
}

#[test]
fn emit() {
    for (stage, mark) in [
        ("ir", "= F64Sqrt("),
        ("bytecode", "F64Sqrt.Unary"),
        ("opencl", " Exit function_2("),
        ("cuda", "#define WARP 32"),
    ] {
        let finished = gpuwasm(&format!("compile wasm-samples/math.wat --emit {stage}")).finish();
        assert!(finished.stdout.contains(mark) && !finished.stdout.contains("divmod"), "{stage}");
    }
}

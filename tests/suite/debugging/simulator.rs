//! The simulator as a debugger: `--debug` and `--trace-calls`.

use super::*;
use serde_json::json;

#[test]
fn debug_shows_each_frames_locals() {
    let folder = Folder::new(GUEST);
    let finished = folder.command("run m.wat --lanes 9 --only 4 --debug --invoke descend 1 7").finish();
    let lines: Vec<_> =
        finished.stderr.lines().map(|line| line.split(" at 0x").next().unwrap().trim()).collect();
    let frames = ["0: divide", "by = 0", "1: middle", "by = 7  twice = 14  half = 0.5"];
    let callers = ["2: descend", "depth = 0  by = 7", "3: descend", "depth = 1  by = 7"];
    assert_eq!(
        (finished.code, &lines[lines.len() - 8..]),
        (134, &[frames, callers].concat()[..]),
        "{}",
        finished.stderr
    );
    let refused = folder.command("run m.wat --debug --device opencl").finish();
    assert_eq!(
        refused.parts(),
        (2, "", "gpuwasm: --debug and --trace-calls need --device sim, not opencl\n")
    );
}

#[test]
fn debug_covers_every_way_to_fail() {
    let folder = Folder::new(
        r#"(module (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32))) (memory (export "memory") 1)
             (func $spin (export "spin") (param $code i32) (local $turns i32) (local v128)
               (if (local.get $code) (then (call $exit (local.get $code))))
               (loop (local.set $turns (i32.add (local.get $turns) (i32.const 1))) (br 0))))"#,
    );
    let frames = |words| {
        rows(&folder.run(&format!("run m.wat --debug --results - --invoke spin {words}")))[0]["frames"]
            .clone()
    };
    assert_eq!(functions(&frames("0 --timeout 10ms")), ["spin"]);
    assert_eq!(frames("3")[0], json!({"function": "proc_exit", "offset": 0, "locals": [["local[0]", "3"]]}));
    // It stops within a turn of its limit, and a turn is six instructions.
    let locals = frames("0 --fuel 6000000")[0]["locals"].clone();
    let turns: i64 = locals[1][1].as_str().unwrap().parse().unwrap();
    assert!((turns - 1_000_000).abs() <= 1 && locals[2] == json!(["local[2]", "0"]), "{locals}");
    let live = folder.run("run m.wat --debug --invoke spin 3");
    assert_eq!(live.code, 3);
    assert_has(&live.stderr, &["job 0 exited with code 3\n    0: proc_exit\n", "code = 3  turns = 0"]);
}

#[test]
fn calls_are_logged_with_arguments_and_results() {
    let folder = Folder::new(format!(
        r#"(module (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
             (memory (export "memory") 1) (data (i32.const 0) "\08\00\00\00\01\00\00\00!") (tag $oops)
             (func $odd {NASTY} (throw $oops))
             (func $swap (param i64 f32) (result f32 i64) (local.get 1) (local.get 0))
             (func $tail (param i64) (result f32 i64) (return_call $swap (local.get 0) (f32.const 1.5)))
             (func $main (export "main") (param i64) (result f32 i64)
               (drop (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16)))
               (block $caught (try_table (catch_all $caught) (call $odd)))
               (call $tail (local.get 0))))"#
    ));
    let odd = r#"\u{1b}[31m\n</text><script>&\"*/;# 7"#;
    let log = |job: i32| {
        let n = job - 5;
        let lines = format!(
            "call main({n})|  hypercall fd_write(1, 0, 1, 16)|  fd_write returns 0|  call {odd}()|  {odd} throws|  \
             call tail({n})|  call swap({n}, 1.5)|  swap returns 1.5, {n}|main returns 1.5, {n}"
        );
        lines.split('|').map(|line| format!("job {job}: {line}\n")).collect::<String>()
    };
    let finished = folder.command("batch m.wat --trace-calls --invoke main ::: -5 -4").finish();
    assert_eq!(finished.parts(), (0, "!1.5 -5\n!1.5 -4\n", &*(log(0) + &log(1))));
}

#[test]
fn a_long_log_loses_no_call() {
    let finished = Folder::new(GUEST).run("run m.wat --trace-calls --invoke descend 5000 9");
    let count = |part| finished.stderr.matches(part).count();
    assert_eq!((&*finished.stdout, count("call descend("), count("descend returns")), ("5030\n", 5001, 5001));
}

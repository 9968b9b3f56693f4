//! WASI calls, good and bad, against what wasmtime 51 does.

use crate::support::*;
use gpuwasm::{Job, Outcome};
use std::time::{SystemTime, UNIX_EPOCH};

/// The call; its arguments, with `L` before one of 64 bits; its errno or trap; the memory from
/// address 64 on, with dots for untouched bytes; and how many bytes went to stderr.
const CALLS: &[(&str, &str, &str, &str, usize)] = &[
    ("fd_fdstat_get", "0 64", "0", "00..0000........02000000000000000200000000000000", 0),
    ("fd_fdstat_get", "1 64", "0", "00..0000........40000000000000004000000000000000", 0),
    ("fd_fdstat_get", "3 64", "8", "", 0),
    ("fd_fdstat_get", "1 68", "unaligned pointer", "", 0),
    ("fd_fdstat_get", "1 65520", "out of bounds memory access", "", 0),
    ("fd_fdstat_get", "3 65536", "8", "", 0),
    ("fd_prestat_get", "3 64", "8", "", 0),
    ("fd_prestat_get", "0 64", "8", "", 0),
    ("fd_seek", "0 L0 1 64", "70", "", 0),
    ("fd_seek", "1 L0 0 64", "70", "", 0),
    ("fd_seek", "1 L0 7 64", "invalid enum or flags value", "", 0),
    ("fd_tell", "1 64", "70", "", 0),
    ("fd_close", "2", "0", "", 0),
    ("fd_close", "3", "8", "", 0),
    ("args_sizes_get", "64 68", "0", "010000000a000000", 0),
    ("args_sizes_get", "65 68", "unaligned pointer", "", 0),
    ("args_sizes_get", "64 65533", "out of bounds memory access", "", 0),
    ("args_get", "64 73", "0", "49000000..........6d61696e2e7761736d00", 0),
    ("args_get", "64 65530", "out of bounds memory access", "", 0),
    ("args_get", "66 80", "unaligned pointer", "", 0),
    ("environ_get", "-1 -1", "0", "", 0),
    ("environ_sizes_get", "64 68", "0", "0000000000000000", 0),
    ("clock_time_get", "2 L0 64", "8", "", 0),
    ("clock_time_get", "4 L0 64", "invalid enum or flags value", "", 0),
    ("clock_time_get", "1 L0 68", "unaligned pointer", "", 0),
    ("clock_res_get", "3 64", "8", "", 0),
    ("random_get", "65530 7", "out of bounds memory access", "", 0),
    ("random_get", "65536 0", "0", "", 0),
    ("random_get", "65537 0", "0", "", 0),
    ("sched_yield", "", "0", "", 0),
    ("fd_read", "0 0 1 64", "0", "03000000........696e70", 0),
    ("fd_read", "1 0 1 64", "8", "", 0),
    ("fd_read", "0 8 1 64", "out of bounds memory access", "", 0),
    ("fd_read", "0 0 2 64", "0", "03000000........696e70", 0),
    ("fd_read", "0 16 2 64", "0", "03000000........696e70", 0),
    ("fd_read", "0 2 1 64", "unaligned pointer", "", 0),
    ("fd_read", "0 65532 1 64", "out of bounds memory access", "", 0),
    ("fd_read", "5 8 1 64", "8", "", 0),
    ("fd_read", "0 0 1 65536", "out of bounds memory access", "", 0),
    ("fd_write", "0 0 1 64", "8", "", 0),
    ("fd_write", "2 0 1 64", "0", "03000000", 3),
    ("fd_write", "2 8 1 64", "out of bounds memory access", "", 0),
    ("fd_write", "2 0 2 64", "0", "03000000", 3),
    ("fd_write", "2 16 2 64", "0", "03000000", 3),
    ("fd_write", "2 -4 0 64", "0", "00000000", 0),
    ("fd_write", "2 65528 2 64", "out of bounds memory access", "", 0),
    ("fd_write", "2 65528 1 64", "0", "00000000", 0),
    ("fd_write", "2 0 9000 64", "0", "03000000", 3),
    ("fd_write", "7 0 1 64", "8", "", 0),
    ("fd_write", "7 8 1 64", "8", "", 0),
    ("fd_write", "2 0 1 66", "unaligned pointer", "", 3),
];

fn call(config: Config, name: &str, args: &str) -> Outcome {
    let typed =
        args.split_whitespace().map(|arg| arg.strip_prefix('L').map_or(("i32", arg), |wide| ("i64", wide)));
    let (types, values): (String, String) =
        typed.map(|(ty, value)| (format!("{ty} "), format!("({ty}.const {value})"))).unzip();
    let source =
        text(&guest("one_call")).replace("NAME", name).replace("TYPES", &types).replace("ARGUMENTS", &values);
    run_one(config.module(source).batch(), Job::new().stdin("input"))
}

fn memory(outcome: &Outcome) -> String {
    let bytes =
        outcome.stdout.iter().map(|&byte| if byte == 0xa5 { "..".into() } else { format!("{byte:02x}") });
    bytes.collect::<String>().trim_end_matches('.').into()
}

#[test]
fn calls_do_what_wasmtime_does() {
    for config in INTERPRETERS {
        for &(name, args, result, written, stderr) in CALLS {
            let outcome = call(config, name, args);
            let ending = outcome
                .trap
                .as_ref()
                .map(|trap| trap.kind.into())
                .or(outcome.exit_code.map(|errno| errno.to_string()));
            let seen = (ending.as_deref(), &*memory(&outcome), outcome.stderr.len());
            assert_eq!(
                seen,
                (Some(result), written, stderr),
                "{name}({args}) in {config:?}: {:?}",
                outcome.message
            );
        }
        let filestat = "00".repeat(17) + &"..".repeat(7) + &"00".repeat(40);
        assert_eq!(memory(&call(config, "fd_filestat_get", "1 64")), filestat);
    }
}

#[test]
fn clocks_and_randomness_are_real() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    let word = |name, args| u64::from_le_bytes(call(INTERPRETED, name, args).stdout[..8].try_into().unwrap());
    let (before, read, after) = (now(), word("clock_time_get", "0 L1 64"), now());
    assert!((before..=after).contains(&read));
    assert!(word("clock_time_get", "1 L1 64") <= now() - after, "the monotonic clock starts with the job");
    assert!((1..=1_000_000_000).contains(&word("clock_res_get", "1 64")));
    assert_ne!(word("random_get", "64 8"), word("random_get", "64 8"));
}

#[test]
fn a_module_must_export_its_memory() {
    let source = r#"(module (import "wasi_snapshot_preview1" "sched_yield" (func $yield (result i32)))
      (memory 1) (func (export "_start") (drop (call $yield))))"#;
    assert_eq!(
        run_one(INTERPRETED.module(source).batch(), Job::new()).trap.unwrap().kind,
        "missing required memory export"
    );
}

#[test]
fn each_job_has_its_own_input() {
    let input = |index: usize| format!("{index},").repeat(index * index * 7);
    let job = |index: usize| {
        Job::new().args([format!("ü{index}"), String::new()]).env("K", index.to_string()).stdin(input(index))
    };
    for config in ALL {
        let batch = config.module(guest("echo")).batch().env("K", "batch").env("ALL", "1");
        for (index, outcome) in run(batch, (0..120).map(job)).iter().enumerate() {
            assert!(
                text(&outcome.stdout) == format!("main.wasm\nü{index}\n\nALL=1\nK={index}\n{}", input(index)),
                "{config:?}"
            );
        }
    }
}

#[test]
fn stdin_that_cannot_be_read_is_an_error_and_not_an_end() {
    let input = gpuwasm::SharedInput::new(std::fs::File::open(root()).unwrap());
    for outcome in run(INTERPRETED.module(guest("echo")).batch(), vec![Job::new().shared_stdin(&input); 2]) {
        assert!(outcome.message.unwrap().starts_with("cannot read stdin: Is a directory"));
    }
}
